"""Findings about the logs: can the data prove anything, and what did the training log leave open?"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from freerun.arrays import Array
from freerun.diagnosis import findings as diagnosed
from freerun.diagnosis.excitation import FEWEST_MOVES, count_moves
from freerun.diagnosis.feedback import holds_an_output
from freerun.diagnosis.findings import Finding, Severity
from freerun.diagnosis.fingerprint import shared_part
from freerun.validation.runs import Case

_SEEN_SHARE = 0.1  # less is about what a test log borrows for its warm-up
_NARROW = 0.1  # of the training range
# A test log can make up for these weaknesses of the training log, unless it shares them.
_TESTABLE = ("weak_excitation", "collinear_inputs", "open_gain")


def about_logs(case: Case) -> Iterator[Finding]:
    yield from _about_training_data(case)
    yield from _about_glitches(case)
    yield from _about_feedback(case)
    yield from _about_excitation(case)
    yield from _about_ranges(case)
    yield from diagnosed.about_wrapping(case.log)


def row_count(chosen: np.ndarray) -> str:
    return f"{chosen.sum():,} of {len(chosen):,} rows"


def _about_training_data(case: Case) -> Iterator[Finding]:
    share = shared_part(case.record, case.model.training.fingerprint) if case.model.training else 0.0
    if share > _SEEN_SHARE:
        part = "This is" if share > 1 - _SEEN_SHARE else f"About {round(share, 1):.0%} of this is"
        yield Finding("training_data", "caution", f"{part} data that the model was fitted to, which flatters it.")


def _about_glitches(case: Case) -> Iterator[Finding]:
    is_mostly_faulty = any(2 * len(rows) > len(case.y) for rows in case.glitches.inputs + case.glitches.outputs)
    return diagnosed.about_glitches(case.record, case.glitches, "caution" if is_mostly_faulty else "note")


def _about_feedback(case: Case) -> Iterator[Finding]:
    for channel in case.feedback.inputs:
        name = case.model.input_names[channel]
        if channel in case.feedback.unexcited or holds_an_output(case.u[:, channel], case.y):
            text = (
                f"{name} is little but a controller's reaction, as under a fixed set point. "
                "Such feedback cannot tell a right model from the controller's inverse."
            )
            advice = f"Validate on a log with several changes of the set point, or with a test signal on {name}."
            yield Finding("feedback", "caution", text, name, advice + diagnosed.set_point_advice(case.log, channel))
        else:
            yield Finding("feedback", "note", f"{name} reacts to the outputs: this log was taken under feedback.", name)


def _about_excitation(case: Case) -> Iterator[Finding]:
    found = [*diagnosed.about_excitation(case.log), *_about_levels(case)]
    for finding in found:
        yield replace(finding, severity="caution", advice="" if finding.code == "weak_excitation" else finding.advice)


def _about_levels(case: Case) -> Iterator[Finding]:
    names, training = case.model.input_names, case.model.training
    trained = np.ptp(training.input_range, axis=0) if training else np.zeros(len(names))
    for name, signal, width, moves in zip(names, case.u.T, trained, count_moves(case.log), strict=True):
        low, high = signal.min(), signal.max()
        if moves < FEWEST_MOVES:
            continue
        if high - low < _NARROW * width:
            text = f"{name} covers only {(high - low) / width:.0%} of its training range."
            yield Finding("weak_excitation", "caution", text, name)
        elif not case.is_linear and ((signal == low) | (signal == high)).all():
            text = f"{name} takes only two values, which shows nothing of the behaviour between them."
            yield Finding("weak_excitation", "caution", text, name)


def _about_ranges(case: Case) -> Iterator[Finding]:
    if training := case.model.training:
        read = {channel for member in case.model.members for channel in member.read_inputs}
        for channel, (name, low, high) in enumerate(zip(case.model.input_names, *training.input_range, strict=True)):
            if channel in read:
                yield from _outside(name, case.u[:, channel], low, high)
            else:
                yield Finding("unused_input", "note", f"The model does not read {name}.", name)


def _outside(name: str, signal: Array, low: float, high: float) -> Iterator[Finding]:
    # A second sample of the same random input strays a little past the first one's extremes.
    beyond = np.maximum(low - signal, signal - high)
    if np.mean(beyond > 0.05 * (high - low)) > 0.01 or beyond.max() > 0.25 * (high - low):
        text = (
            f"{name} is outside its training range ({low:.4g} to {high:.4g}) in {row_count(beyond > 0)}: "
            f"it runs from {signal.min():.4g} to {signal.max():.4g}."
        )
        yield Finding("outside_training_range", "caution", text, name)


def from_the_fit(case: Case) -> Iterator[Finding]:
    """The model's own findings. Those that the fit has dealt with, or that this log puts to the test, become notes."""
    inherited = case.model.findings
    weak = (*diagnosed.about_excitation(case.log), *diagnosed.about_gains(case.log)) if inherited else ()
    settled = {"glitches", "feedback", *_TESTABLE} - {finding.code for finding in weak}
    if not weak and not case.feedback.inputs:
        settled.add("uncertain_gain")
    for finding in inherited:
        severity: Severity = "note" if finding.severity == "caution" and finding.code in settled else finding.severity
        yield replace(finding, severity=severity, text=f"In the training log: {finding.text}")
