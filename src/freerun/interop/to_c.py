"""A model as C99: a source file and its header."""

import re
import zlib
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from freerun.engine.runnable import RUNAWAY
from freerun.interop.c_printer import CFunction, literal, table
from freerun.interop.common import check_single, identifier
from freerun.models import ensemble
from freerun.models.dynamics import Dynamics
from freerun.models.equations.integrated import Integrated
from freerun.models.model import Model


def _comment(text: str) -> str:
    """Quoted, and unable to open or close a comment or to form a trigraph."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", r"\\", repr(text))


_TEMPLATES = Environment(
    loader=PackageLoader("freerun.interop"), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
)
_TEMPLATES.filters["comment"] = _comment


def render(template: str, /, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.jinja").render(values)


def c_files(model: Model, stem: str, single: bool = False) -> tuple[str, str]:
    """The source and the header. Functions and macros are named after `stem`."""
    if single:
        check_single(model)
    name, first = identifier(stem), model.members[0]
    members = [_member(number, *share, single) for number, share in enumerate(ensemble.shares(model), 1)]
    scaling = [
        table(f"{role}_{kind}", values, single)
        for role in ("input", "output")
        for kind, values in zip(("offset", "scale"), ensemble.scaling(model, role), strict=True)
        if len(values)
    ]
    if model.bounds is not None:
        scaling += [table("output_lower", model.bounds[0], single), table("output_upper", model.bounds[1], single)]
    code = "".join(member["step"].body + member["correct"].body + member["rest"].body for member in members)
    tables = "".join(text for member in members for text in member["tables"])
    values = {
        "model": model,
        "name": name,
        "NAME": name.upper(),
        "real": "float" if single else "double",
        "number": lambda value: literal(np.float64(value), single),
        "braced": lambda values: "{" + ", ".join(literal(np.float64(value), single) for value in values) + "}",
        "members": members,
        "state_names": [name for name, _ in first.system.all_states] if isinstance(first, Integrated) else [],
        "fingerprint": f"0x{zlib.crc32(repr((code, tables, scaling, model.dt)).encode()):08x}UL",
    }
    header = render("model.h", **values)
    # C leaves the meaning of quotes and backslashes in an #include open, so such a file carries its header.
    includable = stem.isprintable() and not re.search(r"""["'\\]|\?\?""", stem)
    opening = f'#include "{stem}.h"' if includable else header
    return render("model.c", opening=opening, scaling=scaling, code=code, runaway=RUNAWAY, **values), header


def _member(number: int, member: Dynamics, share: range, single: bool) -> dict[str, Any]:
    state, u, y = len(share), member.n_inputs, member.n_outputs
    step = CFunction(f"m{number}", single, state=state, u=u, y=y)
    correct = CFunction(f"m{number}", single, state=state, y=y)
    rest = CFunction(f"m{number}", single, state=state, u=u, y=y)
    member.lower_step(step, *step.arguments[:2])
    member.lower_correct(correct, *correct.arguments)
    member.lower_rest(rest, *rest.arguments[1:])
    return {
        "number": number,
        "start": share.start,
        "description": member.describe(),
        "tables": step.tables + correct.tables + rest.tables,
        "step": step,
        "correct": correct,
        "rest": rest,
    }
