"""Channel names, and how one set of channels is matched to another."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from freerun.errors import DataError

_LAST_BRACKET = re.compile(r"(?<=\S)\s*[(\[{]([^()\[\]{}]*)[)\]}]\s*$")


def _folded(text: str) -> str:
    return re.sub(r"[\s_]+", "", text).casefold()


def _parts(name: str) -> list[str]:
    """The stem, and then what stands in each bracket after it: an index, a unit."""
    brackets: list[str] = []
    while found := _LAST_BRACKET.search(name):
        brackets.insert(0, re.sub(r"°|º|deg(rees?)?(?=[cfk])", "", _folded(found[1])))
        name = name[: found.start()]
    return [_folded(name), *filter(None, brackets)]


def _agree(name: str, other: str) -> bool:
    return all(a == b for a, b in zip(_parts(name), _parts(other), strict=False))


def find_name(wanted: str, names: Sequence[str]) -> int | None:
    """Position of `wanted` in `names`, forgiving case, spaces and a unit that only one side gives."""
    matches = (
        [i for i, name in enumerate(names) if name == wanted]
        or [i for i, name in enumerate(names) if _folded(name) == _folded(wanted)]
        or [i for i, name in enumerate(names) if _agree(name, wanted)]
    )
    if len(matches) > 1:
        raise DataError(f"{wanted!r} could mean any of {quoted([names[i] for i in matches])}")
    return matches[0] if matches else None


def refuse_other_units(names: Sequence[str], others: Sequence[str]) -> None:
    """`level [cm]` and `level [m]` are one signal in two units, which no renaming makes alike."""
    for name in (name for name in names if not any(_agree(name, other) for other in others)):
        for other in (other for other in others if not any(_agree(other, name) for name in names)):
            (*stem, unit), (*other_stem, other_unit) = _parts(name), _parts(other)
            if stem and stem == other_stem and not (unit + other_unit).isdecimal():
                raise DataError(f"the units of {name!r} and {other!r} differ; convert one of them, and rename it")


def quoted(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names)) or "none"


@dataclass(frozen=True)
class Channels:
    """The inputs or the outputs of a record or model. `named` is False for made-up names."""

    names: tuple[str, ...]
    named: bool = True

    @classmethod
    def unnamed(cls, letter: str, count: int) -> "Channels":
        return cls((letter,) if count == 1 else tuple(f"{letter}{i + 1}" for i in range(count)), named=False)

    def __len__(self) -> int:
        return len(self.names)

    def positions_in(self, offered: "Channels", role: str) -> list[int]:
        """Find where each of these channels stands in `offered`: by name if both have names, else by position."""
        if self.named and offered.named:
            found = [find_name(name, offered.names) for name in self.names]
            if None not in found and len(set(found)) == len(found):
                return [position for position in found if position is not None]
            refuse_other_units(self.names, offered.names)
            if len(offered) == len(self):
                raise DataError(
                    f"expected the {role} names {quoted(self.names)}, but the data has {quoted(offered.names)}. "
                    f"If they are the same signals, rename them with record.replace({role}_names=...)"
                )
        elif len(offered) == len(self):
            return list(range(len(self)))
        raise DataError(
            f"expected {len(self)} {role} channel(s) ({quoted(self.names)}), "
            f"but the data has {len(offered)} ({quoted(offered.names)})"
        )
