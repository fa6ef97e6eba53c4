"""A wired network's `step`, `correct` and `rest` in the lowered operations, in scaled units."""

from __future__ import annotations

import numpy as np

from freerun.arrays import Array
from freerun.engine.program import Network
from freerun.engine.wiring import Source, Tap
from freerun.models.operations import Operations, Pick, Term, Vector, picks


def step(ops: Operations, network: Network, state: Vector, u: Vector) -> tuple[Vector, Vector]:
    wiring = network.wiring
    known: dict[Tap, Pick] = {tap: (state, at) for at, tap in enumerate(wiring.state)}
    known |= {Tap("input", channel, 0): (u, channel) for channel in range(wiring.n_inputs)}
    computed = ops.clip(_layers(ops, network, known), *network.limits)
    known |= {Tap(*line, 0): (computed, at) for at, line in enumerate(list(wiring.lines)[: wiring.n_computed])}
    disturbances, counts = _tail(network)
    tail: list[Pick] = []
    if disturbances:
        moved = _advanced_disturbance(ops, network, ops.select("disturbance", picks(state, disturbances)))
        plant = ops.select("plant", picks(computed, range(wiring.n_outputs)))
        y = ops.add("y", plant, ops.select("added", picks(moved, _leading_states(network))), 1)
        tail += picks(moved, range(len(disturbances)))
    else:
        y = ops.select("y", picks(computed, range(wiring.n_outputs)))
    if counts:
        tail += picks(_counts(ops, network, state), range(len(counts)))
    # Every value ages by one lag. Present residuals are not known, so they enter as zeros.
    return ops.select("state", [known.get(tap._replace(lag=tap.lag - 1)) for tap in wiring.state] + tail), y


def _layers(ops: Operations, network: Network, known: dict[Tap, Pick]) -> Vector:
    wiring, parts = network.wiring, network.wiring.parts(network.parameters)
    column = {tap: at for at, tap in enumerate(wiring.taps)}
    # In the state's order the taps come in long runs. A constant network reads one value, with no weight.
    tapped = [tap for tap in known if tap in column] or [wiring.state[0]]
    taps = ops.select("taps", [known[tap] for tap in tapped])

    def on_taps(weights: Array) -> Term:
        return weights[:, [column[tap] for tap in tapped]] if column else np.zeros((len(weights), 1)), taps

    layer = None
    for number, (weights, bias) in enumerate(parts.hidden):
        term = (weights, layer) if number else on_taps(weights)
        layer = ops.layer(f"layer{number + 1}", bias, term, wiring.activations[number])
    terms = [(parts.readout, layer)] if parts.hidden else []
    return ops.affine("computed", parts.bias, [*terms, on_taps(parts.bypass)] if wiring.bypass else terms)


def _tail(network: Network) -> tuple[range, range]:
    """Find where the state holds the disturbance's states, and the counts of measurements."""
    start = len(network.wiring.state)
    split = start + network.disturbance.shape[0] * network.disturbance.shape[1]
    return range(start, split), range(split, network.state_size)


def _leading_states(network: Network) -> range:
    """Find the disturbance's states that add to the outputs."""
    n_outputs, order, _ = network.disturbance.shape
    return range(0, n_outputs * order, order)


def _advanced_disturbance(ops: Operations, network: Network, states: Vector) -> Vector:
    n_outputs, order, _ = network.disturbance.shape
    joint = np.einsum("ab,aij->aibj", np.eye(n_outputs), network.disturbance).reshape(n_outputs * order, -1)
    return ops.affine("moved", np.zeros(len(joint)), [(joint, states)])


def _counts(ops: Operations, network: Network, state: Vector) -> Vector:
    stored = ops.select("stored_counts", picks(state, _tail(network)[1]))
    return ops.count("counts", stored, None, len(network.gains) - 1)


def correct(ops: Operations, network: Network, state: Vector, y: Vector) -> Vector:
    wiring = network.wiring
    kept: dict[Tap, Pick] = {tap: (state, at) for at, tap in enumerate(wiring.state)}

    def newest(name: str, source: Source, count: int) -> Vector:
        return ops.select(name, [kept.get(Tap(source, channel, 1)) for channel in range(count)])

    predicted = newest("predicted", "output", wiring.n_outputs)
    changed: dict[Source, Vector] = {"output": ops.fill("outputs", y, predicted)}
    if wiring.columns("residual"):
        errors = ops.add("errors", y, predicted, -1)
        changed["residual"] = ops.fill("residuals", errors, newest("earlier", "residual", wiring.n_outputs))
    if wiring.n_states:
        innovation = ops.add("innovation", changed["output"], predicted, -1)
        nudge = ops.affine("nudge", np.zeros(wiring.n_states), [(wiring.parts(network.parameters).gain, innovation)])
        changed["state"] = ops.add("corrected", newest("hidden", "state", wiring.n_states), nudge, 1)
    renewed = [
        (changed[tap.source], tap.channel) if tap.lag == 1 and tap.source in changed else kept[tap]
        for tap in wiring.state
    ]
    return ops.select("state", renewed)


def correct_on_schedule(ops: Operations, network: Network, state: Vector, y: Vector) -> Vector:
    wiring, (disturbances, _) = network.wiring, _tail(network)
    counts = _counts(ops, network, state)
    corrected = ops.select("estimate", picks(state, [*range(wiring.n_fed), *disturbances]))
    for output in range(wiring.n_outputs):  # in turn, so that sensors may also report one at a time
        reach = np.zeros((1, network.gains.shape[1]))
        reach[0, wiring.state.index(Tap("output", output, 1))] = 1.0
        if disturbances:
            reach[0, wiring.n_fed + _leading_states(network)[output]] = 1.0
        predicted = ops.affine(f"predicted{output}", np.zeros(1), [(reach, corrected)])
        error = ops.add(f"error{output}", ops.select(f"measured{output}", [(y, output)]), predicted, -1)
        innovation, count = (
            ops.fill(f"innovation{output}", error, None),
            ops.select(f"count{output}", [(counts, output)]),
        )
        nudge = ops.scheduled(f"nudge{output}", network.gains[:, :, output], count, innovation)
        corrected = ops.add(f"estimate{output}", corrected, nudge, 1)
    renewed = picks(corrected, range(wiring.n_fed)) + picks(state, range(wiring.n_fed, len(wiring.state)))
    renewed += picks(corrected, range(wiring.n_fed, wiring.n_fed + len(disturbances)))
    counted = ops.count("counted", counts, y, len(network.gains) - 1)
    return ops.select("state", renewed + picks(counted, range(wiring.n_outputs)))


def rest(ops: Operations, network: Network, rest_map: Array, u: Vector, y: Vector) -> Vector:
    wiring = network.wiring
    levels: dict[Source, Vector] = {"input": u, "output": ops.fill("outputs", y, None)}
    if wiring.n_states:
        on_u, on_y, constant = np.hsplit(rest_map, [wiring.n_inputs, -1])
        terms = [term for term in ((on_u, u), (on_y, levels["output"])) if term[0].size]
        levels["state"] = ops.affine("hidden", constant[:, 0], terms)
    lines = [(levels[source], channel) if source in levels else None for source, channel, _ in wiring.state]
    return ops.select("state", lines + [None] * network.tail_size)
