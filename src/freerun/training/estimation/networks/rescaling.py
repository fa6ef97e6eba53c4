"""Changing the units that a network works in."""

from dataclasses import replace

import numpy as np

from freerun.arrays import Array
from freerun.models.member import Member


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
