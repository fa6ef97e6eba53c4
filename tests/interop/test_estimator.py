import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import freerun as fr

LINEAR = fr.NARX(2, 1, ())


def test_predict_runs_on_from_the_training_data():
    record = fr.plants.get("coupled").record(400, seed=0)
    frame, inputs, outputs = record.to_pandas(), ["u1", "u2"], ["y1", "y2"]
    estimator = fr.Regressor(LINEAR, n_jobs=1).fit(frame[inputs][:300], frame[outputs][:300])
    expected = estimator.model_.simulate(record, warmup=300).y[300:]
    for copy in (estimator, estimator, pickle.loads(pickle.dumps(estimator))):
        np.testing.assert_allclose(copy.predict(frame[inputs][300:]), expected, atol=1e-12)
    assert (estimator.model_.input_names, estimator.model_.output_names) == (("u1", "u2"), ("y1", "y2"))
    with pytest.raises(ValueError, match="same order"):
        estimator.predict(frame[inputs[::-1]])


def test_grid_search_over_a_pipeline_finds_the_true_order_despite_gaps():
    record = fr.plants.get("linear").record(600, seed=0)
    y = pd.Series(record.y[:, 0]).mask(np.arange(600) % 17 == 16)
    pipeline = make_pipeline(StandardScaler(), fr.Regressor(n_jobs=1))
    grid = {"regressor__structure": [fr.NARX(1, 1, ()), LINEAR]}
    search = GridSearchCV(pipeline, grid, cv=TimeSeriesSplit(2), error_score="raise").fit(record.u, y)
    assert search.best_params_ == {"regressor__structure": LINEAR}
    assert search.best_score_ > 0.99
    assert search.predict(record.u[:7]).shape == (7,)


def test_what_is_known_of_the_plant_reaches_the_fit():
    record = fr.plants.get("linear").record(300, seed=0)
    estimator = clone(fr.Regressor(LINEAR, bounds={"y": (0, None)}, n_jobs=1)).fit(record.u, record.y)
    assert estimator.predict(record.u).min() == 0


def test_a_clone_has_the_parameters_and_no_model():
    estimator = fr.Regressor(fr.NARX({"y": 2}, 1, (3,)), horizon=5, seed=3)
    assert clone(estimator).get_params() == estimator.get_params()
    assert set(estimator.get_params()) == set(inspect.signature(fr.fit).parameters) - {"records", "progress"}
    with pytest.raises(NotFittedError):
        clone(estimator).predict(np.zeros((3, 1)))
