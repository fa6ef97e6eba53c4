"""Importing MATLAB's `narxnet`, `narnet` and `timedelaynet`, in open or closed loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from freerun.arrays import Array
from freerun.data.channels import Channels
from freerun.data.record import Record
from freerun.engine.wiring import Layer, Source, Tap, Wiring
from freerun.errors import DataError, FreerunError, ModelFileError
from freerun.files import PathLike
from freerun.interop.matlab_file import Processing, cell, numbers, optional_numbers, processing, read_network, text
from freerun.models.member import Member, pack_layers
from freerun.models.model import Model
from freerun.models.structures import NARX, lags_field, wire

_ACTIVATIONS = {"tansig": "tanh", "logsig": "logistic"}


class _Feed(NamedTuple):
    """A weight matrix into the first layer: all kept channels at its first delay, then all at the next."""

    source: Source
    first_channel: int
    processing: Processing
    lags: list[int]
    weights: Array

    @property
    def taps(self) -> list[Tap]:
        channels = (self.first_channel + self.processing.kept).tolist()
        return [Tap(self.source, channel, lag) for lag in self.lags for channel in channels]


def from_matlab(
    path: PathLike, variable: str | None = None, dt: float | None = None,
    input_names: Sequence[str] | None = None, output_names: Sequence[str] | None = None,
) -> Model:  # fmt: skip
    """Read a saved `network` object with its scaling. `variable` chooses one if the file holds several.

    `simulate` then gives MATLAB's closed-loop outputs and `predict` its open-loop ones, whichever form was
    saved. `dt` is in seconds; without it, a `sampleTime` other than MATLAB's default of 1 is taken.
    """
    variable, net = read_network(path, variable)
    try:
        return _model(net, dt, input_names, output_names)
    except DataError:  # about the caller's names or sample time
        raise
    except FreerunError as error:
        raise ModelFileError(f"cannot import {variable!r} from {path}: {error}") from error
    except (ValueError, TypeError, LookupError) as error:
        raise ModelFileError(
            f"cannot import {variable!r} from {path}: the network is untrained or damaged ({error})"
        ) from error


def _model(net: Any, dt: float | None, input_names: Any, output_names: Any) -> Model:
    _check_connections(net)
    activations = _activations(net)
    last = len(activations)
    output = cell(net["outputs"], last)
    outputs = processing(output)
    feeds, inputs = _feeds(net, output, outputs)
    scaling = np.hstack([side.scaling for side in (*inputs, outputs)])
    n_inputs = scaling.shape[1] - outputs.size
    (sample_time,) = optional_numbers(net, "sampleTime") or [1]
    if dt is None and sample_time != 1:
        dt = sample_time
    empty = np.empty((0, n_inputs)), np.empty((0, outputs.size))
    names = Record(*empty, dt, input_names=input_names, output_names=output_names)

    later = [net["LW"][layer + 1, layer] for layer in range(last)]
    hidden = tuple(weights.shape[1] for weights in later)
    y_lags, u_lags = _lags(feeds, "output", names.outputs), _lags(feeds, "input", names.inputs)
    wiring = wire(NARX(y_lags, u_lags, hidden, activations, bypass=False), names.inputs, names.outputs)
    layers = [_first_layer(net, wiring, feeds, scaling)]
    layers += [(weights, _bias(net, layer)) for layer, weights in enumerate(later, 1)]
    layers[-1] = _with_constant_outputs(layers[-1], outputs)
    member = Member.plain(wiring, pack_layers(wiring, layers))
    return Model((member,), names.inputs, names.outputs, scaling, names.dt, wiring.longest_lag)


def _check_connections(net: Any) -> None:
    """Only a chain of layers will do, with delay lines into the first and the output from the last."""
    last = net["layers"].size - 1
    if np.flatnonzero(net["outputConnect"]).tolist() != [last]:
        raise ModelFileError("outputConnect: the last layer, and no other, must be the output")
    for layer, source in np.argwhere(net["inputConnect"]):
        if layer:
            raise ModelFileError(f"IW{{{layer + 1},{source + 1}}} skips a layer, as in cascadeforwardnet")
    for layer, source in np.argwhere(net["layerConnect"]):
        name = f"LW{{{layer + 1},{source + 1}}}"
        if (layer, source) != (0, last) and layer != source + 1:
            raise ModelFileError(f"{name} skips a layer or feeds a hidden one back, as in layrecnet")
        if layer and _delays(net["layerWeights"][layer, source]) != [0]:
            raise ModelFileError(f"{name} has delays between layers, as in distdelaynet")
    for layer in range(last):
        if not net["layerConnect"][layer + 1, layer]:
            raise ModelFileError(f"layerConnect: layer {layer + 1} does not feed layer {layer + 2}")


def _activations(net: Any) -> tuple[str, ...]:
    layers = [cell(net["layers"], at) for at in range(net["layers"].size)]
    for layer in layers:
        _expect(layer, "netInputFcn", ["netsum"])
    _expect(layers[-1], "transferFcn", ["purelin"], " in the output layer")
    hidden = [_expect(layer, "transferFcn", list(_ACTIVATIONS), " in a hidden layer") for layer in layers[:-1]]
    return tuple(_ACTIVATIONS[name] for name in hidden)


def _expect(struct: Any, field: str, supported: list[str], where: str = "") -> str:
    if (name := text(struct[field])) not in supported:
        raise ModelFileError(f"{field} {name!r} is not supported{where}, only {' or '.join(supported)}")
    return name


def _delays(connection: Any) -> list[int]:
    _expect(connection[0, 0], "weightFcn", ["dotprod"])
    return numbers(connection[0, 0]["delays"]).astype(int).tolist()


def _feeds(net: Any, output: Any, outputs: Processing) -> tuple[list[_Feed], list[Processing]]:
    """What the first layer reads, and the processing of each input that is not the fed-back output."""
    (early,) = map(int, optional_numbers(output, "feedbackDelay") or [0])  # removedelay answers this early
    feeds: list[_Feed] = []
    inputs: list[Processing] = []
    for index in range(net["inputs"].size):
        steps = processing(cell(net["inputs"], index))
        fed_back = index + 1 in optional_numbers(output, "feedbackInput")
        if net["inputConnect"][0, index]:
            lags = [delay + early for delay in _delays(net["inputWeights"][0, index])]
            first = 0 if fed_back else sum(side.size for side in inputs)
            feeds.append(_Feed("output" if fed_back else "input", first, steps, lags, net["IW"][0, index]))
        if not fed_back:
            inputs.append(steps)
    if net["layerConnect"][0, -1]:
        if early:
            raise ModelFileError("removedelay or adddelay on a closed loop is not supported; save it without")
        feeds.append(_Feed("output", 0, outputs, _delays(net["layerWeights"][0, -1]), net["LW"][0, -1]))
    if any(lag < 1 for feed in feeds if feed.source == "output" for lag in feed.lags):
        raise ModelFileError("a feedback delay of 0 makes the output depend on itself")
    return feeds, inputs


def _lags(feeds: list[_Feed], source: Source, channels: Channels) -> Any:
    taps = [tap for feed in feeds for tap in feed.taps if tap.source == source]
    sets = [tuple(tap.lag for tap in taps if tap.channel == channel) for channel in range(len(channels))]
    return lags_field(sets, channels)


def _bias(net: Any, layer: int) -> Array:
    if net["biasConnect"].flat[layer]:
        return numbers(net["b"].flat[layer])
    return np.zeros(int(numbers(cell(net["layers"], layer)["size"]).item()))


def _first_layer(net: Any, wiring: Wiring, feeds: list[_Feed], scaling: Array) -> Layer:
    """A model has one scaling for each channel. Where a feed has another, the weights make up for it."""
    bias = _bias(net, 0)
    weights = np.zeros((len(bias), len(wiring.taps)))
    column = {tap: at for at, tap in enumerate(wiring.taps)}
    for feed in feeds:
        for tap, given in zip(feed.taps, feed.weights.T, strict=True):
            offset, scale = scaling[:, tap.channel + wiring.n_inputs * (tap.source == "output")]
            own_offset, own_scale = feed.processing.scaling[:, tap.channel - feed.first_channel]
            weights[:, column[tap]] += given * (scale / own_scale)
            bias = bias + given * ((offset - own_offset) / own_scale)
    return weights, bias


def _with_constant_outputs(layer: Layer, outputs: Processing) -> Layer:
    """An output that removeconstantrows dropped stays at its offset."""
    rows = np.eye(outputs.size)[:, outputs.kept]
    return rows @ layer[0], rows @ layer[1]
