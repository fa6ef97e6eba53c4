"""The report's section on a model of equations: its parameters, its learned terms and its hidden states."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from freerun.data.plotting import Timeline, distinct_labels, name_axes
from freerun.models.equations.estimates import Visited
from freerun.models.equations.integrated import Integrated
from freerun.models.equations.results import LearnedTerm
from freerun.models.model import Model
from freerun.validation.canvas import BLUE, FULL_WIDTH, MODEL, MOST_OUTPUTS, grid, label
from freerun.validation.runs import Case
from freerun.validation.tables import Table

_COLUMNS, _POINTS = 3, 200
_MOST_ROWS = 20_000  # of the record, for the hidden states


class Section(NamedTuple):
    parameters: Table
    idle: list[str]  # the networks that are zero
    figures: dict[str, Figure]


def section(case: Case) -> Section | None:
    model, member = case.model, case.model.members[0]
    if not isinstance(member, Integrated):
        return None
    drawn = {"terms": learned_terms(model, member), "states": hidden_states(case, member)}
    idle = [name for name, network in model.networks.items() if not network.kept]
    return Section(parameter_table(model, member), idle, {name: figure for name, figure in drawn.items() if figure})


def parameter_table(model: Model, member: Integrated) -> Table:
    specs, estimates = member.system.parameters, member.estimates
    remarks = {name: "fixed" for name, spec in specs if spec.fixed}
    remarks |= {name: "mean of the experiments" for name, spec in specs if spec.per_experiment}
    if estimates:
        remarks |= {specs[at][0]: "on its bound" for at in estimates.on_bound}
        remarks |= {specs[at][0]: "not determined" for group in estimates.confounded for at in group}
    rows = []
    for name, value, std in model.parameters.itertuples():
        spread = (
            [f"{std:.2g}", f"{value - 1.96 * std:.4g} to {value + 1.96 * std:.4g}"] if 0 < std < np.inf else ["-"] * 2
        )
        rows.append([name, f"{value:.5g}", *spread, remarks.get(name, "")])
    return Table(["parameter", "value", "standard error", "95% interval", ""], rows)


def learned_terms(model: Model, member: Integrated) -> Figure | None:
    """A panel for each input of each network."""
    networks = [
        (at, each, each.visited) for at, each in enumerate(model.networks.values()) if each.kept and each.visited
    ]
    panels = [(*network, along) for network in networks for along in range(network[1].term.n_inputs)][:MOST_OUTPUTS]
    if not panels:
        return None
    columns = min(max(len(panels), 2), _COLUMNS)
    figure, axes = grid([2.2] * -(-len(panels) // columns), columns, top=0.25)
    for ax, (number, network, visited, along) in zip(axes.flat, panels, strict=False):
        _draw_term(ax, network, visited, along)
        label(ax, _input_name(model, member, number, along), network.term.name)
    for ax in axes.flat[len(panels) :]:
        ax.set_visible(False)
    return figure


def _draw_term(ax: Axes, network: LearnedTerm, visited: Visited, along: int) -> None:
    values = np.linspace(visited.lowest[along], visited.highest[along], _POINTS)
    ax.plot(values, network(*visited.median[:along], values, *visited.median[along + 1 :]), color=BLUE, linewidth=1.6)


def _input_name(model: Model, member: Integrated, term: int, position: int) -> str:
    """That of a state or an input, if that is all that the network is given there."""
    nodes, names = member.system.function.nodes, [*(name for name, _ in member.system.states), *model.input_names]
    given = {nodes[node.operands[position]] for node in nodes if (node.operation, node.value) == ("network", term)}
    plain = [names[int(node.value)] for node in given if node.operation == "argument" and node.value < len(names)]
    return ", ".join(sorted(plain)) if len(plain) == len(given) else f"input {position + 1}"


def hidden_states(case: Case, member: Integrated) -> Figure | None:
    system, record = member.system, case.record[:_MOST_ROWS]
    hidden = [at for at in range(system.n_states) if at not in system.measured][:MOST_OUTPUTS]
    if not hidden:
        return None
    states = case.model.states(record).iloc[:, hidden]
    figure, table = grid([1.2] * len(hidden), 1, gap=0.35, top=0.35, sharex=True)
    timeline = Timeline.of(record.index, case.model.dt, record.breaks)
    for ax, name, values in zip(
        table[:, 0], distinct_labels(list(states), FULL_WIDTH), states.to_numpy().T, strict=True
    ):
        values = np.where(np.isfinite(values), values, np.nan)
        for first, _ in record.spans:  # the estimates have yet to settle there
            values[first : first + min(case.model.warmup, len(record) // 2)] = np.nan
        timeline.trace(ax, values, **MODEL)
        name_axes(ax, name)
    timeline.finish(table[:, 0])
    return figure
