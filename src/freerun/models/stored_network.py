"""A wired network in the model file."""

from __future__ import annotations

import math
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from freerun import capacity
from freerun.engine.wiring import Activation, Source, Tap, Wiring
from freerun.models.checks import frozen
from freerun.models.disturbance import Disturbance
from freerun.models.member import Member, pack_layers
from freerun.models.structures import check_size

Matrix = list[list[float]]
Count = Annotated[int, Meta(ge=0)]


class StoredDisturbance(Struct, forbid_unknown_fields=True):
    transition: list[Matrix]
    process: list[Matrix]
    initial: list[Matrix]
    sensor: list[float]

    @classmethod
    def of(cls, disturbance: Disturbance) -> StoredDisturbance:
        return cls(*(getattr(disturbance, name).tolist() for name in cls.__struct_fields__))

    def restored(self) -> Disturbance:
        return Disturbance(*(getattr(self, name) for name in self.__struct_fields__))


class _Layer(Struct, forbid_unknown_fields=True):
    activation: Activation | Literal["identity"]
    weights: Matrix
    bias: Annotated[list[float], Meta(min_length=1)]


class StoredNetwork(Struct, forbid_unknown_fields=True, tag_field="kind", tag="network"):
    n_states: Annotated[int, Meta(ge=0, le=capacity.MAX_ORDER)]
    taps: list[tuple[Source, Count, Annotated[int, Meta(ge=0, le=capacity.MAX_LAG)]]]
    layers: Annotated[list[_Layer], Meta(min_length=1)]
    bypass: Matrix | None
    gain: Matrix
    rest: Matrix
    lower: list[float | None]
    upper: list[float | None]
    integrating: list[Count]
    schedule: Annotated[list[Matrix], Meta(min_length=1)] | None = None
    disturbance: StoredDisturbance | None = None

    @classmethod
    def of(cls, member: Member) -> StoredNetwork:
        wiring, parts = member.wiring, member.parts
        names: list[Activation | Literal["identity"]] = [*wiring.activations, "identity"]
        layers = zip(names, member.layers, strict=True)
        lower, upper = ([limit if math.isfinite(limit) else None for limit in side] for side in member.limits.tolist())
        return cls(
            n_states=wiring.n_states,
            taps=[(source, int(channel), int(lag)) for source, channel, lag in wiring.taps],
            layers=[_Layer(name, weights.tolist(), bias.tolist()) for name, (weights, bias) in layers],
            bypass=parts.bypass.tolist() if wiring.hidden and wiring.bypass else None,
            gain=parts.gain.tolist(),
            rest=member.rest.tolist(),
            lower=lower,
            upper=upper,
            integrating=list(member.integrating),
            schedule=None if member.schedule is None else member.schedule.tolist(),
            disturbance=StoredDisturbance.of(member.disturbance) if member.disturbance else None,
        )

    def restored(self, n_inputs: int, n_outputs: int) -> Member:
        wiring = self._wiring(n_inputs, n_outputs)
        parameters = pack_layers(wiring, [(layer.weights, layer.bias) for layer in self.layers])
        parts = wiring.parts(parameters)
        parts.gain[:] = frozen("gain", self.gain, parts.gain.shape)
        if self.bypass is not None:
            parts.bypass[:] = frozen("bypass", self.bypass, parts.bypass.shape)
        sides = (self.lower, -np.inf), (self.upper, np.inf)
        limits = np.array([[unset if value is None else value for value in side] for side, unset in sides])
        schedule = None if self.schedule is None else np.array(self.schedule)
        disturbance = self.disturbance.restored() if self.disturbance else None
        return Member(wiring, parameters, limits, np.array(self.rest), tuple(self.integrating), schedule, disturbance)

    def _wiring(self, n_inputs: int, n_outputs: int) -> Wiring:
        counts = {"input": n_inputs, "output": n_outputs, "residual": n_outputs, "state": self.n_states}
        taps = tuple(Tap(*tap) for tap in self.taps)
        for source, channel, lag in taps:
            if channel >= counts[source] or lag < (source != "input") or (source == "state" and lag > 1):
                raise ValueError(f"there can be no tap on {source} {channel} at lag {lag}")
        *hidden, last = self.layers
        activations = tuple(layer.activation for layer in hidden if layer.activation != "identity")
        if len(activations) != len(hidden) or last.activation != "identity":
            raise ValueError("the last layer, and no other, must be the identity")
        if len(set(taps)) != len(taps) or any(output >= n_outputs for output in self.integrating):
            raise ValueError("a tap is repeated, or an integrating output does not exist")
        widths, bypass = tuple(len(layer.bias) for layer in hidden), self.bypass is not None or not hidden
        return check_size(Wiring(n_inputs, n_outputs, self.n_states, taps, widths, activations, bypass))
