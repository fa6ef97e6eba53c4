"""The model file: versioned JSON, checked in full when it is read."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from freerun import capacity
from freerun.data.channels import Channels
from freerun.diagnosis.findings import Finding
from freerun.errors import FileError, ModelFileError
from freerun.files import MODEL_FILE, PathLike, replacing
from freerun.models import ensemble
from freerun.models.account import Summary, Training
from freerun.models.checks import frozen
from freerun.models.dynamics import Dynamics
from freerun.models.equations.integrated import Integrated
from freerun.models.equations.stored import StoredEquations
from freerun.models.member import wired
from freerun.models.model import Model, check_model
from freerun.models.stored_network import StoredNetwork

FORMAT = "freerun-model"
VERSION = 2

_Members = Annotated[list[StoredNetwork | StoredEquations], Meta(min_length=1, max_length=capacity.MAX_MEMBERS)]


class _Channels(Struct, forbid_unknown_fields=True):
    names: Annotated[list[str], Meta(max_length=capacity.MAX_CHANNELS)]
    named: bool
    offset: list[float]
    scale: list[float]


class _Header(Struct):
    format: str
    version: Annotated[int, Meta(ge=1)]


class _File(_Header, forbid_unknown_fields=True):
    dt: Annotated[float, Meta(gt=0)] | None
    warmup: Annotated[int, Meta(ge=0, le=capacity.MAX_SAMPLES)]
    inputs: _Channels
    outputs: _Channels
    members: _Members
    baseline: _Members | None
    replicates: Annotated[list[_Members], Meta(max_length=capacity.MAX_MEMBERS)]
    bounds: tuple[list[float | None], list[float | None]] | None
    findings: tuple[Finding, ...]
    training: Training | None
    summary: Summary | None


def save(model: Model, path: PathLike, *, force: bool = False) -> None:
    """Write the model. If that fails, an earlier file at `path` is left as it was.

    An existing file that is read-only, or is not a model, is replaced only with `force=True`.
    """
    check_model(model, "save")
    inputs, outputs = (
        _Channels(list(side.names), side.named, *ensemble.scaling(model, role).tolist())
        for side, role in ((model.inputs, "input"), (model.outputs, "output"))
    )
    content = _File(
        FORMAT, VERSION, model.dt, model.warmup, inputs, outputs,
        members=_stored(model),
        baseline=_stored(model.baseline) if model.baseline else None,
        replicates=[_stored(replicate) for replicate in model.replicates],
        bounds=None if model.bounds is None else model.bounds.tolist(),  # JSON writes an infinity as null
        findings=model.findings,
        training=model.training,
        summary=msgspec.structs.replace(model.summary, timings={}) if model.summary else None,
    )  # fmt: skip
    with replacing(path, MODEL_FILE, force) as scratch:
        scratch.write_bytes(msgspec.json.format(msgspec.json.encode(content), indent=0) + b"\n")


def load(path: PathLike) -> Model:
    """Read a model file. Nothing in it is ever run as code."""
    try:
        with Path(path).expanduser().open("rb") as file:
            text = file.read() if b"{" in file.peek(1)[:100] else b""
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error
    if not text:
        raise ModelFileError(f"{path} is not a freerun model file, which is JSON. Is it the data?")
    try:
        text = text.decode("utf-8-sig").encode()
        header = msgspec.json.decode(text, type=_Header)
        if header.format != FORMAT:
            raise ValueError(f"its format is {header.format!r}")
        if header.version == 1:
            return _model(msgspec.convert(_from_version_1(msgspec.json.decode(text)), _File))
        if header.version == VERSION:
            return _model(msgspec.json.decode(text, type=_File))
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise ModelFileError(f"{path} is damaged or is not a freerun model file: {error}") from error
    raise ModelFileError(
        f"{path} has format version {header.version}, newer than this freerun's {VERSION}; upgrade freerun"
    )


def _from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """It had no replicates, bounds or findings, and an empty list for no baseline. Its members are all networks."""
    for members in (content.get("members"), content.get("baseline")):
        for member in members if isinstance(members, list) else ():
            if isinstance(member, dict):  # anything else is damage, which the check of the result names
                member["kind"] = "network"
    return content | {"baseline": content.get("baseline") or None, "replicates": [], "bounds": None, "findings": []}


def _stored(model: Model) -> _Members:
    return [
        StoredEquations.of(member) if isinstance(member, Integrated) else StoredNetwork.of(wired(member, "saving"))
        for member in model.members
    ]


def _restored_bounds(lower: list[float | None], upper: list[float | None]) -> Any:
    return [[none if end is None else end for end in side] for side, none in ((lower, -np.inf), (upper, np.inf))]


def _check_training(training: Training, n_inputs: int, n_outputs: int) -> None:
    frozen("input_range", training.input_range, (2, n_inputs))
    frozen("output_range", training.output_range, (2, n_outputs))
    if training.time_constant < 0 or (training.season is not None and training.season < 1):
        raise ValueError("the time constant and the season cannot be negative")
    for score in training.held_out:
        frozen("held_out", [score.model, score.linear, score.hold, score.spread], (4, n_outputs), finite=False)
    if table := training.calibration:
        frozen("widths", table.widths, (len(table.horizons), len(table.levels), n_outputs))
        frozen("growth", table.growth, (n_outputs,))
        if (
            not table.horizons
            or not table.levels
            or min(table.horizons) < 1
            or not all(0 < p < 1 for p in table.levels)
        ):
            raise ValueError("the calibration needs positive horizons, and levels between 0 and 1")


def _model(content: _File) -> Model:
    sides = content.inputs, content.outputs
    inputs, outputs = (Channels(tuple(side.names), side.named) for side in sides)
    counts = len(inputs), capacity.whole_number("the number of outputs", len(outputs), 1)
    scaling = np.hstack([frozen("scaling", [side.offset, side.scale], (2, len(side.names))) for side in sides])
    if content.training:
        _check_training(content.training, *counts)

    def restored(member: StoredNetwork | StoredEquations) -> Dynamics:
        if isinstance(member, StoredEquations):
            return member.restored(len(inputs), scaling, content.dt)
        return member.restored(*counts)

    def bare(stored: _Members) -> Model:
        return Model(tuple(map(restored, stored)), inputs, outputs, scaling, content.dt, content.warmup)

    return replace(
        bare(content.members),
        bounds=None if content.bounds is None else _restored_bounds(*content.bounds),
        findings=content.findings,
        summary=content.summary,
        training=content.training,
        baseline=bare(content.baseline) if content.baseline else None,
        replicates=tuple(map(bare, content.replicates)),
    )
