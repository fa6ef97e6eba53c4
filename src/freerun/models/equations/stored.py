"""Equations in the model file. The graph is data: reading it runs nothing, and every node is checked."""

from __future__ import annotations

import math
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from freerun import capacity
from freerun.arrays import Array
from freerun.equations.graph import ARITY, Function, Node
from freerun.equations.integrator import Sampling
from freerun.equations.structure import Network, Parameter, State
from freerun.equations.system import System, Term
from freerun.models.checks import frozen
from freerun.models.equations.estimates import Estimates
from freerun.models.equations.integrated import Integrated, Noise
from freerun.models.stored_network import Count, Matrix, StoredDisturbance

Bound = float | None


class StoredEquations(Struct, forbid_unknown_fields=True, tag_field="kind", tag="equations"):
    states: Annotated[list[tuple[str, Bound, Bound, Bound, Bound]], Meta(min_length=1)]  # guess, bounds, initial
    parameters: list[tuple[str, float, Bound, Bound, bool, bool]]  # guess, bounds, fixed, per experiment
    networks: list[tuple[str, Annotated[int, Meta(ge=1)], list[int]]]  # inputs, hidden layers
    nodes: Annotated[list[tuple[str, list[Count], float]], Meta(max_length=capacity.MAX_OPERATIONS)]
    results: list[Count]
    numbers: list[float]
    hold: str
    delays: list[Count]
    substeps: Count
    typical: Matrix
    lower: list[Bound]
    upper: list[Bound]
    integrating: list[Count]
    noise: tuple[list[float], list[float], list[float]] | None  # process, sensor, misfit
    disturbance: StoredDisturbance | None
    estimates: Estimates | None

    @classmethod
    def of(cls, member: Integrated) -> StoredEquations:
        system, sampling, noise = member.system, member.sampling, member.noise
        lower, upper = ([limit if math.isfinite(limit) else None for limit in side] for side in member.limits.tolist())
        return cls(
            states=[(name, s.guess, s.lower, s.upper, s.initial) for name, s in system.states],
            parameters=[(name, p.guess, p.lower, p.upper, p.fixed, p.per_experiment) for name, p in system.parameters],
            networks=[(name, n_inputs, list(hidden)) for name, n_inputs, hidden in system.terms],
            nodes=[(name, list(operands), float(value)) for name, operands, value in system.function.nodes],
            results=list(system.function.results),
            numbers=member.parameters.tolist(),
            hold=sampling.hold,
            delays=list(sampling.delays),
            substeps=sampling.substeps,
            typical=member.typical.tolist(),
            lower=lower,
            upper=upper,
            integrating=list(member.integrating),
            noise=(noise.process.tolist(), noise.sensor.tolist(), noise.misfit.tolist()) if noise else None,
            disturbance=StoredDisturbance.of(member.disturbance) if member.disturbance else None,
            estimates=member.estimates,
        )

    def restored(self, n_inputs: int, scaling: Array, dt: float | None) -> Integrated:
        if dt is None:
            raise ValueError("equations need a sample time")
        system = self._system(n_inputs)
        if system.n_outputs != scaling.shape[1] - n_inputs:
            raise ValueError("the graph must give a derivative for each state, and then each output")
        if self.estimates:
            _check_estimates(self.estimates, system)
        sides = (self.lower, -np.inf), (self.upper, np.inf)
        limits = np.array([[unset if value is None else value for value in side] for side, unset in sides])
        return Integrated(
            system, Sampling(dt, self.hold, tuple(self.delays), self.substeps), np.array(self.numbers), scaling,
            np.array(self.typical), limits, tuple(self.integrating),
            Noise(*map(np.array, self.noise)) if self.noise else None,
            self.disturbance.restored() if self.disturbance else None, self.estimates,
        )  # fmt: skip

    def _system(self, n_inputs: int) -> System:
        states = tuple((name, State(*spec)) for name, *spec in self.states)
        parameters = tuple((name, Parameter(*spec)) for name, *spec in self.parameters)  # type: ignore[arg-type]
        terms = tuple(Term(name, count, Network(tuple(hidden)).hidden) for name, count, hidden in self.networks)
        for group in states, parameters + terms:
            if len({named[0] for named in group}) < len(group):
                raise ValueError("a name in the equations is repeated")
        nodes = tuple(Node(name, tuple(operands), value) for name, operands, value in self.nodes)
        function = Function(len(states) + n_inputs + len(parameters), nodes, tuple(self.results))
        _check_graph(function, terms)
        return System(states, parameters, terms, n_inputs, function, function.count("switch"))


def _check_graph(function: Function, terms: tuple[Term, ...]) -> None:
    counts = {"argument": function.n_arguments, "network": len(terms), "switch": function.count("switch")}
    arities = ARITY | {"constant": 0, "argument": 0, "switch": 1}
    for number, (operation, operands, value) in enumerate(function.nodes):
        count = counts.get(operation)
        if count is not None and not (value.is_integer() and 0 <= value < count):
            raise ValueError(f"node {number} names the {operation} {value:g}, which does not exist")
        arity = terms[int(value)].n_inputs if operation == "network" else arities.get(operation)
        if arity != len(operands) or any(operand >= number for operand in operands):
            raise ValueError(f"node {number}, {operation!r}, is no known operation on earlier nodes")
    if len({node.value for node in function.nodes if node.operation == "network"}) < len(terms):
        raise ValueError("a network is never called")
    if any(result >= len(function.nodes) for result in function.results):
        raise ValueError("a result of the graph does not exist")


def _check_estimates(estimates: Estimates, system: System) -> None:
    counts = len(estimates.std), len(estimates.experiments), len(estimates.visited)
    named = {*estimates.on_bound, *(at for group in estimates.confounded for at in group)}
    if (
        counts != (len(system.parameters), len(system.carried), len(system.terms))
        or any(len(own.values) != len(own.std) for own in estimates.experiments)
        or not named <= set(range(len(system.parameters)))
    ):
        raise ValueError("the estimates do not fit the parameters and networks")
    for visited, term in zip(estimates.visited, system.terms, strict=True):
        frozen("visited", [visited.lowest, visited.median, visited.highest], (3, term.n_inputs))
