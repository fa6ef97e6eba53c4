"""What a user asks for: a family of model and, optionally, its size."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from numbers import Integral
from typing import Any, NoReturn, get_args

from freerun.capacity import MAX_LAG, MAX_ORDER, MAX_WEIGHTS, whole_number
from freerun.data.channels import Channels, find_name, quoted
from freerun.engine.wiring import Activation, Source, Tap, Wiring
from freerun.errors import OptionError

Lags = int | Sequence[int] | Mapping[str, int | Sequence[int]]
LagSets = list[tuple[int, ...]]  # one for each channel


class LagsByChannel(dict[str, tuple[int, ...]]):
    """A dict that cannot change, so that structures stay immutable and hashable."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a structure's lags cannot be changed")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


@dataclass(frozen=True)
class NARX:
    """A network on past outputs, inputs and, with `e_lags`, past residuals (NARMAX).

    An integer n means lags 1 to n, a list means exactly those lags, and a dict gives lags by channel name.
    Fields left at None are chosen from the data. `hidden=()` is a linear model, and `bypass=False` drops
    the linear path around the hidden layers.
    """

    y_lags: Lags | None = None
    u_lags: Lags | None = None
    hidden: Sequence[int] | None = None
    activation: str | Sequence[str] = "tanh"
    e_lags: Lags = 0
    bypass: bool = True

    def __post_init__(self) -> None:
        _normalise(self, y_lags=1, u_lags=0, e_lags=1)


@dataclass(frozen=True)
class StateSpace:
    """x(k+1) = f(x(k), u(k)) and y(k) = g(x(k), u(k)), with f and g sharing their hidden layers.

    Fields left at None are chosen from the data. `u_lags` puts delayed inputs in the place of u(k), for dead
    times; it is [0] when `order` and `hidden` are both given.
    """

    order: int | None = None
    hidden: Sequence[int] | None = None
    activation: str | Sequence[str] = "tanh"
    u_lags: Lags | None = None
    bypass: bool = True

    def __post_init__(self) -> None:
        if self.order is not None:
            object.__setattr__(self, "order", whole_number("order", self.order, 1, MAX_ORDER))
            if self.hidden is not None and self.u_lags is None:
                object.__setattr__(self, "u_lags", [0])
        _normalise(self, u_lags=0)


Structure = NARX | StateSpace


def _normalise(structure: Structure, **least_lags: int) -> None:
    fields: dict[str, Any] = {name: _lags(name, getattr(structure, name), least) for name, least in least_lags.items()}
    if structure.hidden is not None:
        widths = structure.hidden if isinstance(structure.hidden, Iterable) else [structure.hidden]
        fields["hidden"] = tuple(whole_number("a hidden layer's width", w, 1, MAX_WEIGHTS) for w in widths)
    given = structure.activation
    names = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(name in get_args(Activation) for name in names):
        raise OptionError(f"activation must be 'tanh' or 'logistic', got {given!r}")
    if not isinstance(given, str) and len(names) != len(fields.get("hidden", ())):
        raise OptionError(f"activation needs one name for each layer of hidden={structure.hidden}")
    fields["activation"] = names if len(set(names)) > 1 else (*names, "tanh")[0]
    for name, value in fields.items():
        object.__setattr__(structure, name, value)


def _lags(name: str, lags: Any, least: int) -> Any:
    if lags is None:
        return None
    if isinstance(lags, Mapping):
        return LagsByChannel({str(key): _lag_set(name, value, least) for key, value in lags.items()})
    return _lag_set(name, lags, least)


def _lag_set(name: str, lags: Any, least: int) -> tuple[int, ...]:
    if isinstance(lags, Integral) or not isinstance(lags, Iterable):
        return tuple(range(1, whole_number(name, lags, 0, MAX_LAG) + 1))
    return tuple(sorted({whole_number(f"each lag in {name}", lag, least, MAX_LAG) for lag in lags}))


def lag_sets(name: str, lags: Any, channels: Channels) -> LagSets:
    """A structure's field as lags for each channel."""
    if not isinstance(lags, Mapping):
        return [lags or ()] * len(channels)
    found = {find_name(key, channels.names): value for key, value in lags.items()}
    if len(lags) != len(channels) or set(found) != set(range(len(channels))):
        raise OptionError(
            f"{name} names {quoted(list(lags))}, but needs lags (0 for none) for exactly {quoted(channels.names)}"
        )
    return [found[channel] for channel in range(len(channels))]


def lags_field(sets: LagSets, channels: Channels) -> Lags:
    """The inverse of `lag_sets`."""
    return dict(zip(channels.names, sets, strict=True)) if len(set(sets)) > 1 else (*sets, ())[0]


def _taps(source: Source, sets: LagSets) -> list[Tap]:
    pairs = sorted((lag, channel) for channel, lags in enumerate(sets) for lag in lags)
    return [Tap(source, channel, lag) for lag, channel in pairs]


def wire(structure: Structure, inputs: Channels, outputs: Channels, integrating: Sequence[int] = ()) -> Wiring:
    """Lay out a fully given structure. `integrating` outputs tap their own last value."""
    if isinstance(structure, NARX):
        y_lags, e_lags = (lag_sets(name, getattr(structure, name), outputs) for name in ("y_lags", "e_lags"))
        order = 0
    else:
        y_lags, e_lags, order = [()] * len(outputs), [], structure.order or 0
    y_lags = [tuple({1, *lags}) if j in integrating else lags for j, lags in enumerate(y_lags)]
    taps = _taps("output", y_lags) + _taps("input", lag_sets("u_lags", structure.u_lags, inputs))
    taps += _taps("residual", e_lags) + _taps("state", [(1,)] * order)
    hidden, names = tuple(structure.hidden or ()), structure.activation
    activations: Any = (names,) * len(hidden) if isinstance(names, str) else tuple(names)
    bypass = bool(structure.bypass) or not hidden
    return Wiring(len(inputs), len(outputs), order, tuple(taps), hidden, activations, bypass)


def check_size(wiring: Wiring) -> Wiring:
    whole_number("the number of weights", wiring.n_weights, most=MAX_WEIGHTS)
    return wiring


def structure_of(wiring: Wiring, inputs: Channels, outputs: Channels) -> Structure:
    def lags(source: Source, channels: Channels) -> Lags:
        taps = [tap for tap in wiring.taps if tap.source == source]
        sets = [tuple(tap.lag for tap in taps if tap.channel == c) for c in range(len(channels))]
        return lags_field(sets, channels)

    hidden, activations, u_lags = wiring.hidden, wiring.activations, lags("input", inputs)
    if wiring.n_states:
        return StateSpace(wiring.n_states, hidden, activations, u_lags, wiring.bypass)
    return NARX(lags("output", outputs), u_lags, hidden, activations, lags("residual", outputs), wiring.bypass)


def tap_name(tap: Tap, inputs: Channels, outputs: Channels) -> str:
    """Such as `pump(k-3)`. A hidden state's lag 1 is its value at k, as state-space equations write it."""
    if tap.source == "state":
        return f"x{tap.channel + 1}(k)"
    name = (inputs if tap.source == "input" else outputs).names[tap.channel]
    when = f"(k-{tap.lag})" if tap.lag else "(k)"
    return f"e[{name}]{when}" if tap.source == "residual" else name + when


def tap_names(wiring: Wiring, inputs: Channels, outputs: Channels) -> str:
    """All of them, signal by signal, with a long run of lags given by its ends."""
    names = []
    for signal in dict.fromkeys(tap[:2] for tap in wiring.taps):
        taps = [tap for tap in wiring.taps if tap[:2] == signal]
        for _, pairs in groupby(enumerate(taps), key=lambda pair: pair[1].lag - pair[0]):
            run = [tap_name(tap, inputs, outputs) for _, tap in pairs]
            names += run if len(run) <= 6 else [f"{run[0]} to {run[-1]}"]
    return ", ".join(names) or "none"


def describe(wiring: Wiring) -> str:
    """The family and size, in a few words."""
    if not wiring.taps:
        return "constant"
    if wiring.n_states:
        family = f"state space of order {wiring.n_states}"
    else:
        fed, driven = (len(wiring.columns(source)) for source in ("output", "input"))
        name = ("NARX" if wiring.n_inputs else "NAR") if fed else "time-delay network"
        family = f"{'NARMAX' if wiring.columns('residual') else name} on {fed}+{driven} taps"
    layers = " and ".join(f"{n} {name}" for n, name in zip(wiring.hidden, wiring.activations, strict=True))
    return f"{family}, {layers} units" if layers else f"linear {family}"
