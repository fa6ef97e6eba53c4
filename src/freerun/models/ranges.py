"""The ranges within which a model is at home, and the operating point in their middle."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from freerun.arrays import Array
from freerun.data.channels import find_name, quoted
from freerun.errors import OptionError
from freerun.models.alignment import one_sample
from freerun.models.ensemble import Ensemble, scaling


def usual_range(model: Ensemble, role: str) -> Array:
    """The lowest and highest inputs or outputs in training. A model that was not fitted has only its scaling."""
    offset, scale = scaling(model, role)
    if model.training is None:
        return np.array([offset - np.abs(scale), offset + np.abs(scale)])
    return np.array(model.training.input_range if role == "input" else model.training.output_range)


def usual_span(model: Ensemble, role: str) -> Array:
    """The width of each range, which is never zero."""
    widths = np.ptp(usual_range(model, role), axis=0)
    return np.where(widths > 0, widths, np.abs(scaling(model, role)[1]))


def operating_inputs(model: Ensemble, u: Any) -> Array:
    """The given inputs. For None, and for those that a dict leaves out, the middle of the training range."""
    if not len(model.inputs):
        raise OptionError("the model has no inputs, so it has no gains, step responses or frequency response")
    middle = usual_range(model, "input").mean(axis=0)
    if isinstance(u, Mapping):
        for name, value in u.items():
            at = find_name(str(name), model.input_names)
            if at is None:
                raise OptionError(f"u names {name!r}, which is not one of {quoted(model.input_names)}")
            middle[at] = one_sample(model, [value] * len(middle), "input")[at]
        return middle
    return middle if u is None else one_sample(model, u, "input")
