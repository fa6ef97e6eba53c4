"""The models' equations in plain NumPy: the slow, obvious twin of the compiled engine."""

import numpy as np

ACTIVATIONS = {"tanh": np.tanh, "logistic": lambda n: 1 / (1 + np.exp(-n))}


def network(layers, activations, regressor):
    a = regressor
    for (weights, bias), name in zip(layers[:-1], activations, strict=True):
        a = ACTIVATIONS[name](bias + weights @ a)
    return layers[-1][1] + layers[-1][0] @ a


def narx(layers, activations, y_lags, u_lags, u, y, warmup, parallel):
    """Both forms. The series-parallel one taps the measurements; the parallel one only those of the warm-up."""
    tapped, result = y.copy(), np.full(y.shape, np.nan)
    for k in range(warmup, len(y)):
        regressor = np.concatenate([[], *(tapped[k - lag] for lag in y_lags), *(u[k - lag] for lag in u_lags)])
        result[k] = network(layers, activations, regressor)
        tapped[k] = result[k] if parallel else np.where(np.isnan(y[k]), result[k], y[k])
    return result


def member_outputs(member, u, y, measured_rows):
    """Any wiring, on scaled signals, from rest at the first row, taking in the first `measured_rows` of y."""
    wiring, parts = member.wiring, member.parts
    level = np.nan_to_num(y[0]) if measured_rows else np.zeros(wiring.n_outputs)
    rest = {"input": u[0], "output": level, "residual": 0 * level, "state": member.rest @ np.r_[u[0], level, 1]}
    past = {source: [value.copy() for _ in range(wiring.longest_lag)] for source, value in rest.items()}
    result, counts = [], np.zeros(wiring.n_outputs, dtype=int)
    transition = member.disturbance.transition if member.disturbance else np.zeros((wiring.n_outputs, 0, 0))
    disturbance = np.zeros(transition.shape[:2])
    for k in range(len(u)):
        past["input"].append(u[k])
        taps = np.array([past[s][wiring.longest_lag + k - lag][channel] for s, channel, lag in wiring.taps])
        computed = network(member.layers, wiring.activations, taps)
        if wiring.hidden and wiring.bypass:
            computed = computed + parts.bypass @ taps
        outputs, states = np.split(computed.clip(*member.limits), [wiring.n_outputs])
        disturbance = np.einsum("jab,jb->ja", transition, disturbance)
        result.append(outputs + disturbance[:, :1].sum(axis=1))
        residual = np.nan_to_num(y[k] - result[-1]) if k < measured_rows else 0 * outputs
        replaced = residual * (member.schedule is None)
        past["output"].append(outputs + replaced)
        past["residual"].append(replaced)
        past["state"].append(states + parts.gain @ replaced)
        for j in np.flatnonzero(~np.isnan(y[k])) if member.schedule is not None and k < measured_rows else ():
            nudge = member.schedule[counts[j], :, j] * (y[k, j] - past["output"][-1][j] - disturbance[j, :1].sum())
            for (source, channel, lag), change in zip(wiring.state[: wiring.n_fed], nudge, strict=False):
                past[source][-lag][channel] += change
            disturbance += nudge[wiring.n_fed :].reshape(disturbance.shape)
            counts[j] = min(counts[j] + 1, len(member.schedule) - 1)
    return np.array(result)


def model_outputs(model, record, measured_rows):
    offset, scale = model.scaling
    u, y = np.hsplit((np.hstack([record.u, record.y]) - offset) / scale, [len(model.inputs)])
    mean = np.mean([member_outputs(member, u, y, measured_rows) for member in model.members], axis=0)
    return offset[len(model.inputs) :] + scale[len(model.inputs) :] * mean
