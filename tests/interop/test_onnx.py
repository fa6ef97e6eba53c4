import json

import numpy as np
import onnx
import onnxruntime
import pytest
from deployed import assert_follows_library
from known_equations import tangled_model
from random_models import EXPORTED_KINDS, random_model, random_record, renamed

import freerun as fr


def session(model, folder, precision="double", function="step"):
    (path,) = fr.export(model, folder / f"{function}.onnx", precision, function=function)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


@pytest.mark.parametrize(
    ("kind", "precision"), [*((kind, "double") for kind in [*EXPORTED_KINDS, "equations"]), ("ensemble", "single")]
)
def test_follows_the_library(kind, precision, tmp_path):
    model = tangled_model() if kind == "equations" else random_model(kind)
    dtype, tolerance = (np.float64, 1e-11) if precision == "double" else (np.float32, 2e-5)
    step, correct, rest = (session(model, tmp_path, precision, name) for name in ("step", "correct", "rest"))

    def call(graph, **vectors):
        return [rows[0] for rows in graph.run(None, {key: np.array([v], dtype) for key, v in vectors.items()})]

    assert_follows_library(
        model,
        lambda state, u: call(step, state=state, u=u),
        lambda state, y: call(correct, state=state, y=y)[0],
        lambda u, y: call(rest, u=u, y=y)[0],
        tolerance,
    )


@pytest.mark.parametrize("kind", ["ensemble", "no_taps_linear"])
def test_rows_of_a_batch_are_separate_runs(kind, tmp_path):
    model = random_model(kind)
    record = random_record(model, 7)
    states = np.array([model.rest(u, y) for u, y in zip(record.u, record.y, strict=True)])
    after, y = session(model, tmp_path).run(["next_state", "y"], {"state": states, "u": record.u})
    for row, state in enumerate(states):
        stepper = model.stepper(state)
        np.testing.assert_allclose(y[row], stepper.step(record.u[row]), rtol=1e-12)
        np.testing.assert_allclose(after[row], stepper.state, atol=1e-12)


def test_interface_and_metadata(tmp_path):
    graph = session(renamed(random_model("narx"), ['valve "a", %'], ["T [°C]\n"]), tmp_path)
    ports = [(port.name, port.type, port.shape) for port in graph.get_inputs() + graph.get_outputs()]
    sizes = {"state": 8, "u": 1, "next_state": 8, "y": 1}
    assert ports == [(name, "tensor(double)", ["batch", size]) for name, size in sizes.items()]
    facts = {key: json.loads(value) for key, value in graph.get_modelmeta().custom_metadata_map.items()}
    assert facts == {"input_names": ['valve "a", %'], "output_names": ["T [°C]\n"], "dt": 0.1, "warmup": 4}
