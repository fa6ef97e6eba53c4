"""The last training of equations whose log has a disturbance."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from freerun.arrays import Mask
from freerun.equations.derivatives import jacobian
from freerun.equations.symbols import Sketch
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Candidate, Task
from freerun.training.estimation.disturbance import fit_disturbance
from freerun.training.estimation.equations.form import EquationForm, form_of
from freerun.training.estimation.equations.probing import Windows
from freerun.training.estimation.equations.recipe import trained_in_part
from freerun.training.estimation.equations.shooting import RUNG, shortest_window
from freerun.training.estimation.equations.uncertainty import white_errors
from freerun.training.estimation.estimate import estimate
from freerun.training.folds import NO_STRETCHES
from freerun.training.runtime.budget import Stage

_ITERATIONS = 10
_AFFORDABLE = 2.0  # the factor by which standard errors may grow


def kept_on_track(candidate: Candidate, data: Dataset, task: Task) -> tuple[Candidate, Task]:
    """Trained on windows, with the disturbance that those leave, if that costs little precision.

    Under feedback a load moves the true states away from a free run's, and no filter of the outputs' errors makes up
    for that where the equations are sharply nonlinear, as friction is. A window's own start does.
    """
    setting, plain = form_of(candidate).setting, replace(task, disturbance=None)
    window = RUNG**2 * shortest_window(data, setting.system.n_states)
    if not len(setting.physics) or RUNG * window > data.typical_length:
        return candidate, task
    stages = [Stage(window, data.n_rows, _ITERATIONS)]
    runs = Windows(estimate(candidate, data, NO_STRETCHES, stages, plain), data, plain, window)
    cells = runs.problem.errors.cells
    nothing = [np.zeros((count, 0)) for count in np.bincount(cells.outputs, minlength=len(data.outputs))]
    own = replace(task, disturbance=fit_disturbance(-runs.residuals, cells, nothing, setting.integrating))
    windowed = estimate(runs.candidate, data, NO_STRETCHES, stages, own)
    before, after = (
        white_errors(Windows(each, data, its, each.horizon)) for each, its in ((candidate, task), (windowed, own))
    )
    return (windowed, own) if np.median(after / before) < _AFFORDABLE else (candidate, task)


def with_offsets_set(candidate: Candidate, data: Dataset, task: Task, horizon: int | None) -> Candidate:
    if not (offsets := _offsets(form_of(candidate))).any():
        return candidate
    moved = trained_in_part(candidate, offsets, data, replace(task, disturbance=None), horizon, _ITERATIONS)
    return replace(candidate, parameters=moved.parameters)


def _offsets(form: EquationForm) -> Mask:
    """The parameters that only add a constant to the equations.

    A disturbance's level does the same, so whitened errors cannot place them. They are set so that the plant's own
    free run carries the log's mean load.
    """
    system, sketch = form.setting.system.keeping(form.recipe.terms), Sketch()
    x, u, numbers = (sketch.arguments(count) for count in (system.n_states, system.n_inputs, system.n_numbers))
    biases = [own.stop - 1 - system.terms[term].layers[-1][0] for term, own in enumerate(system.term_slices)]
    trained = [*form.setting.shared, *form.weights.tolist()]
    rates, outputs = system.evaluate(sketch, x, u, numbers)
    offsets = np.zeros(len(form.free), dtype=bool)
    for at, number in enumerate(trained):
        if number in form.setting.shared or number in biases:
            slopes = [row[0] for row in jacobian(sketch, [*rates, *outputs], [numbers[number]])]
            offsets[at] = min(sketch.function(slopes).read_arguments, default=np.inf) >= len(x) + len(u)
    return offsets
