"""What to try next, in the terms of the model at hand."""

from __future__ import annotations

from freerun.models.member import Member
from freerun.validation.runs import Case

_ALWAYS = {
    "reached_limit": "Do not trust those rows. Add data from this operating region to the training set.",
    "outside_training_range": "Any model is a guess out there. Add such data to the training set.",
    "weak_excitation": "A good score here proves little. Run an experiment with richer inputs: see freerun excite.",
    "feedback": (
        "It tests the model only at the levels and speeds that the controller asked for. "
        "Before tuning for a faster loop, check the model on steps in the input."
    ),
    "training_data": "Validate on data that the fit has not seen.",
    "disturbance": "No free run can follow it. Where measurements keep arriving, predict over a short horizon.",
    "unconfirmed": "Validate on a longer log, with more and larger moves of the inputs or the set points.",
    "poor_experiment": "Find what differed in it: the operating region, a load, a sensor. If it is typical, fit on it.",
    "narrow_intervals": "This data differs from the training data. Refit with both, to recalibrate.",
    "no_better_than_season": "Train on two seasons or more, or give the season among the output lags (y_lags).",
    "drifts": "If the plant does settle under constant inputs, refit with integrating=[].",
    "shifted_prediction": (
        "Judge the model by a longer horizon. If the signal is oversampled, resample it (dt=, or --dt)."
    ),
    "own_baseline": "If the plant is nonlinear, train on more data, over a wider range.",
    "no_baseline": "A model that fit has trained carries one; fit(data, model) continues from this one.",
    "baseline_diverged": "Compare the model with the last value instead.",
    "not_measured": "Validate on data in which it is measured.",
    "residuals_untested": "Validate on a longer record, or on one with fewer gaps.",
}

_FOR_EQUATIONS = {
    "diverged": "Check the equations' signs, and bound the parameters and states that must stay positive.",
    "poor": "Check the equations and their units, and let a network (fr.Network) stand for the term that is in doubt.",
    "no_better_than_linear": "The equations leave out something that a linear model finds: a lag, perhaps, or a delay.",
    "residual_structure": "Correlation with an input calls for another state, and with its square for a network.",
    "implausible_steady_state": "If the plant would not go there, bound the parameters, or add the missing loss term.",
    "accumulating_error": "Check the terms of the slowest state: a capacity, a leak, an offset of that input.",
    "unused_input": "If it does act, add it to the equations.",
    "thrown_by_measurements": "Bound the states, so that noise cannot take them where the equations do not hold.",
}

_FOR_NETWORKS = {
    "diverged": (
        "Refit with stable=True (--stable), on data that covers these inputs. "
        "If the plant itself is unstable, no free run can follow it: judge the model by its predictions."
    ),
    "poor": "Check that these inputs drive the output, that none is missing, and that the lags cover the dead time.",
    "no_better_than_linear": (
        "A linear model (hidden=(), or --hidden 0) is simpler and extrapolates more safely. "
        "If the plant is nonlinear, train on more data, over a wider range."
    ),
    "residual_structure": (
        "Correlation with an input calls for more lags, and with its square for more hidden units. "
        "Autocorrelation alone may be coloured noise, and harmless."
    ),
    "implausible_steady_state": (
        "If the plant would not go there, log it with the inputs held, or say what you know with bounds= or gains=."
    ),
    "accumulating_error": (
        "If the plant stores what flows in, as charge or a level, give that state with fr.ODE, or refit with "
        "integrating=. If the sensor drifts, a log in which that input's mean differs will show it."
    ),
    "unused_input": "If it does act, log an experiment in which it moves more, or give its lags (u_lags).",
    "thrown_by_measurements": (
        "Noise in the measurements can put this model into a state that it is slow to leave. Refit with more data."
    ),
}

_FOR_LINEAR_NETWORKS = {
    "poor": f"{_FOR_NETWORKS['poor']} This model is linear, and the plant may not be.",
    "no_better_than_linear": "The baseline is in model.baseline. To let fit choose the lags, give it no structure.",
    "residual_structure": (
        "Correlation with an input calls for more lags, and with its square for a nonlinear model. "
        "Autocorrelation alone may be coloured noise, and harmless."
    ),
}

_FOR_SERIES = {
    "poor": "The series' own past tells little of its future. Add the inputs that drive it, if they are logged.",
    "residual_structure": "The past holds more than the model uses: give it more lags (y_lags).",
}

_UNDER_FEEDBACK = "If the training log was taken under feedback too, refit with closed_loop=True."


def advice(code: str, case: Case) -> str:
    if code in _ALWAYS:
        return _ALWAYS[code]
    if code not in ("no_better_than_hold", "large_error", "wrong_response"):
        return _for_this_model(case)[code]
    was_open_loop = all(finding.code != "feedback" for finding in case.model.findings)
    if case.feedback.inputs and was_open_loop:
        return f"{_for_this_model(case)['poor']} {_UNDER_FEEDBACK}"
    return _for_this_model(case)["poor"]


def _for_this_model(case: Case) -> dict[str, str]:
    if not isinstance(case.model.members[0], Member):
        return _FOR_EQUATIONS
    texts = _FOR_NETWORKS | _FOR_LINEAR_NETWORKS if case.is_linear else _FOR_NETWORKS
    return texts if len(case.model.inputs) else texts | _FOR_SERIES
