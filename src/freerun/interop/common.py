"""What the targets share: optional packages, checks, and names that suit another tool."""

import re
import unicodedata
import zlib

import numpy as np

from freerun.errors import OptionError
from freerun.models.model import Model


def identifier(text: str) -> str:
    """The nearest C identifier. Where characters have no Latin form, a checksum keeps it distinct."""
    decomposed = unicodedata.normalize("NFKD", text)
    plain = decomposed.encode("ascii", "ignore").decode()
    if not all(character.isascii() or unicodedata.combining(character) for character in decomposed):
        plain += f"_{zlib.crc32(ascii(decomposed).encode()):08x}"
    name = re.sub(r"\W+", "_", plain).strip("_")
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def check_single(model: Model) -> None:
    """Refuse a model whose numbers single precision cannot hold."""
    single, scale = np.finfo(np.float32), np.abs(model.scaling[1])
    parts = [model.scaling, *(part for m in model.members for part in (m.parameters, m.limits))]
    largest = max(np.abs(part[np.isfinite(part)]).max(initial=0) for part in parts)
    if largest > float(single.max) or scale.min() < float(single.tiny):
        raise OptionError("this model's weights or scaling are out of single precision's range; use double")
    for name, offset, spread in zip(model.input_names + model.output_names, model.scaling[0], scale, strict=True):
        if abs(offset) * float(single.eps) > 0.01 * spread:
            raise OptionError(
                f"single precision cannot resolve {name!r}, which varies by {spread:.3g} around "
                f"{offset:.6g}; use double"
            )
