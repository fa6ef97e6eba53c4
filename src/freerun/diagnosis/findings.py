"""What a log cannot support, in plain words, with what to do about it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal, get_args

import msgspec
import numpy as np

from freerun.arrays import Array
from freerun.data.record import Record
from freerun.diagnosis import excitation
from freerun.diagnosis.feedback import Feedback
from freerun.diagnosis.glitches import Glitches

Severity = Literal["failure", "caution", "note"]

_RICHER = "Run an experiment with richer inputs: see freerun excite."


class Finding(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`code` is a stable name for programs. `channel` is the output or input concerned, if any."""

    code: str
    severity: Severity
    text: str
    channel: str | None = None
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.text} {self.advice}".strip()


def gravest_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity)))


def log_findings(record: Record, glitches: Glitches, feedback: Feedback) -> tuple[Finding, ...]:
    """List the findings on a training log, the gravest first. `record` may come with or without its glitches."""
    cleaned = glitches.removed_from(record)
    return gravest_first(
        [
            *about_glitches(record, glitches),
            *_about_feedback(record, feedback),
            *about_excitation(cleaned),
            *about_gains(cleaned),
            *about_wrapping(cleaned),
        ]
    )


def about_glitches(record: Record, glitches: Glitches, severity: Severity = "caution") -> Iterator[Finding]:
    for name, text in glitches.sentences(record):
        yield Finding("glitches", severity, text, name, "Check the sensor and the logger at those rows.")


def _about_feedback(record: Record, feedback: Feedback) -> Iterator[Finding]:
    for channel in feedback.inputs:
        name = record.input_names[channel]
        if channel in feedback.unexcited:
            text = (
                f"{name} is wholly a controller's reaction, as under a fixed set point. "
                "Such feedback shows the controller, and cannot identify the plant."
            )
            advice = f"Log a period with several changes of the set point, or add a test signal to {name}."
            yield Finding("feedback", "failure", text, name, advice + set_point_advice(record, channel))
        else:
            text = f"{name} reacts to the outputs: the log was taken under feedback, and tells less of the plant."
            advice = "More and larger changes of the set point make the model more certain."
            yield Finding("feedback", "caution", text, name, advice)


def set_point_advice(record: Record, channel: int) -> str:
    """A set point among the inputs explains all the moves of the controller's `channel`, however much it varies."""
    others = [at for at, count in enumerate(excitation.count_moves(record)) if count and at != channel]
    return " If another input is the controller's set point, leave it out: it does not act on the plant." * bool(others)


def about_excitation(record: Record) -> Iterator[Finding]:
    names, moves = record.input_names, excitation.count_moves(record)
    for name, signal, count in zip(names, record.u.T, moves, strict=True):
        if not count:
            text = f"{name} is constant, so the log does not show its effect."
            yield Finding("weak_excitation", "note" if any(moves) else "caution", text, name, _RICHER)
        elif count < excitation.FEWEST_MOVES:
            times = "once" if count == 1 else f"{count} times"
            text = f"{name} changes only {times}, which shows little of the behaviour at other levels."
            yield Finding("weak_excitation", "note", text, name, _RICHER)
        elif excitation.is_narrowband(signal):
            text = f"{name} is little more than one sine or one slow drift, which shows the plant at one frequency."
            yield Finding("weak_excitation", "caution", text, name, _RICHER)
    for channels in excitation.collinear_inputs(record):
        *others, last = (names[channel] for channel in channels)
        text = f"{', '.join(others)} and {last} move together, so their effects cannot be told apart."
        yield Finding("collinear_inputs", "caution", text, last, "Move them independently, or leave one out.")


def about_gains(record: Record) -> Iterator[Finding]:
    advice = "Hold the inputs until the outputs settle, or say what you know with gains= or integrating=."
    for output in excitation.unsettled_outputs(record):
        name = record.output_names[output]
        text = f"{name} never comes close to settling, so the log leaves its steady-state gain open."
        yield Finding("open_gain", "caution", text, name, advice)
    for channel in excitation.inputs_without_slow_moves(record):
        name = record.input_names[channel]
        text = f"{name} only alternates faster than the plant settles, so the log leaves its steady-state gain open."
        yield Finding("open_gain", "caution", text, name, advice)


def about_wrapping(record: Record) -> Iterator[Finding]:
    for name, signal in zip(record.output_names, record.y.T, strict=True):
        if count := _count_wraps(signal, record.breaks):
            text = f"{name} jumps across its whole range {count:,} time(s) and carries on, like an angle that wraps."
            advice = "Unwrap it (numpy.unwrap), or fit its sine and cosine."
            yield Finding("wrapping", "caution", text, name, advice)


def _count_wraps(signal: Array, breaks: tuple[int, ...]) -> int:
    """Jumps from one end of the range to the other, in a signal that otherwise passes through it in small steps."""
    known = signal[~np.isnan(signal)]
    if len(known) < 20 or not np.ptp(known):
        return 0
    steps = np.abs(np.delete(np.diff(signal), np.array(breaks, np.intp) - 1)) / np.ptp(known)
    is_spread_out = np.histogram(known, 5)[0].all()
    if not is_spread_out or ((steps > 0.3) & (steps < 0.7)).any():
        return 0
    return int(np.count_nonzero(steps >= 0.7))
