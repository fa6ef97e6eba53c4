"""Taking an existing model back into training."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from freerun.arrays import Array
from freerun.models.member import Member
from freerun.training.candidate import Candidate
from freerun.training.dataset import Dataset
from freerun.training.recipes import Space
from freerun.training.stability import SLOWEST_POLE, LinearPath
from freerun.training.starts import form_of, pole_margin
from freerun.training.stress import respond


def rescaled(member: Member, old: Array, new: Array) -> Member:
    """The same network, for signals scaled by `new` instead of `old`."""
    wiring, parameters = member.wiring, member.parameters.copy()
    factor, shift = new[1] / old[1], (new[0] - old[0]) / old[1]  # old signal = factor * new signal + shift
    outputs = slice(wiring.n_inputs, None)
    tap_factors, tap_shifts = np.ones(len(wiring.taps)), np.zeros(len(wiring.taps))
    for column, (source, channel, _) in enumerate(wiring.taps):
        if source != "state":
            signal = channel + wiring.n_inputs * (source != "input")
            tap_factors[column], tap_shifts[column] = factor[signal], shift[signal] * (source != "residual")
    parts = wiring.parts(parameters)
    for matrix, bias in parts.hidden[:1] + [(parts.bypass, parts.bias)] * wiring.bypass:
        bias += matrix @ tap_shifts
        matrix *= tap_factors
    parts.bias[: wiring.n_outputs] -= shift[outputs]
    for matrix in (parts.bias[:, None], parts.readout, parts.bypass):
        matrix[: wiring.n_outputs] /= factor[outputs, None]
    parts.gain[:] *= factor[outputs]
    rest = np.column_stack([member.rest[:, :-1] * factor, member.rest[:, -1] + member.rest[:, :-1] @ shift])
    return replace(Member.plain(wiring, parameters), rest=rest, integrating=member.integrating)


def _recalibrated(member: Member, sample: Dataset) -> Member:
    """With each output given the data's level and spread, where that halves its error.

    After a change of a sensor's zero or unit, it would otherwise start on a limit or saturate its units, and
    either leaves no gradient.
    """
    wiring, settled = member.wiring, slice(len(sample.u) // 2, None)
    y, measured = respond(member, sample.u[None])[0][0, settled], sample.y[settled]
    spread, wanted = y.std(axis=0), measured.std(axis=0)
    alike = ((y - y.mean(axis=0)) * (measured - measured.mean(axis=0))).mean(axis=0) > 0.5 * spread * wanted
    factor = np.divide(spread, wanted, out=np.ones_like(spread), where=alike)
    shift = y.mean(axis=0) - factor * measured.mean(axis=0)
    before, after = (np.linalg.norm(each - measured, axis=0) for each in (y, (y - shift) / factor))
    changed = np.setdiff1d(np.flatnonzero(after < 0.5 * before), member.integrating).astype(np.int64)
    same = np.repeat([[0.0], [1.0]], wiring.n_inputs + wiring.n_outputs, axis=1)
    matched = same.copy()
    matched[:, wiring.n_inputs + changed] = shift[changed], factor[changed]
    return rescaled(member, same, matched)


def resumed(member: Member, scaling: Array, space: Space) -> Candidate:
    """A candidate that starts at the member's weights, and is regularised towards them."""
    data, wiring = space.data, member.wiring
    member = rescaled(member, scaling, data.scaling)
    recipe = space.recipe_for(wiring, member.integrating, curriculum=not wiring.n_states)
    sample = data.sample(wiring.longest_lag)
    if LinearPath(wiring, len(member.integrating)).radii(member.parameters)[0] >= SLOWEST_POLE:
        recipe = replace(recipe, stable_path=False)
    elif data.varying_inputs:
        member = _recalibrated(member, sample)
    form = form_of(recipe, data, sample.tapped(wiring.taps, sample.rows_after(wiring.longest_lag)))
    parameters, inverse = member.parameters.copy(), np.linalg.pinv(form.basis)
    parts = wiring.parts(parameters)
    parts.bypass[:] -= form.anchor
    for matrix in parts.on_taps:
        matrix[:] = matrix @ inverse
    return Candidate(
        form, parameters, member.rest, parameters, pole_margin(form, parameters, data), horizon=space.horizon
    )
