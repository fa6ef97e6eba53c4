import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_models import KINDS, random_model, random_record

import freerun as fr

pytestmark = pytest.mark.filterwarnings("ignore::freerun.LimitWarning")
VERSION_1, VERSION_2 = (Path(__file__).with_name(f"version_{number}.json") for number in (1, 2))


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_model_gives_identical_numbers(kind, tmp_path):
    model = random_model(kind)
    fr.save(model, tmp_path / "model.json")
    loaded, record = fr.load(tmp_path / "model.json"), random_record(model, 80, missing=0.1)
    np.testing.assert_array_equal(loaded.simulate(record).y, model.simulate(record).y)
    np.testing.assert_array_equal(loaded.predict(record, 3).y, model.predict(record, 3).y)
    assert (str(loaded), loaded.structure, loaded.inputs) == (str(model), model.structure, model.inputs)


def test_a_file_of_version_1_opens_whole(tmp_path):
    model = fr.load(VERSION_1)
    forecast = model.forecast(fr.Record([0.2, 0.4, 0.6], [0.3, 0.31, 0.33]), [0.9] * 20, level=0.9)
    np.testing.assert_allclose(
        [forecast.y[-1, 0], forecast.upper[-1, 0]], [1.0442966105184195, 1.1743421133413214], rtol=1e-9
    )
    assert model.baseline is not None and model.summary.trials and model.training.held_out
    fr.save(model, tmp_path / "again.json")
    old, new = (json.loads(path.read_text()) for path in (VERSION_1, tmp_path / "again.json"))
    assert new.pop("version") > old.pop("version") and holds(new, old)


def test_a_file_of_version_2_opens_whole(tmp_path):
    model = fr.load(VERSION_2)
    forecast = model.forecast(fr.Record([0.2, 0.4, 0.6], [3.3, 3.31, 3.33]), [0.9] * 20, level=0.9)
    np.testing.assert_allclose(
        [forecast.y[-1, 0], forecast.upper[-1, 0]], [4.541293270427182, 4.902196615253436], rtol=1e-9
    )
    assert model.members[0].disturbance and model.replicates and model.findings and model.bounds[0] == -9
    fr.save(model, tmp_path / "again.json")
    old, new = (json.loads(path.read_text()) for path in (VERSION_2, tmp_path / "again.json"))
    assert new.pop("version") >= old.pop("version") and holds(new, old)


def holds(new, old):
    """Whether everything in `old` stands in `new`, which may have more fields."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


def test_a_newer_format_is_named(tmp_path):
    (tmp_path / "new.json").write_text('{"format": "freerun-model", "version": 99, "anything": []}')
    with pytest.raises(fr.FreerunError, match=r"version 99, newer"):
        fr.load(tmp_path / "new.json")


@pytest.mark.parametrize("content", [b"", b"[]", b"{}", b"u,y\n1,2\n", b"{\xff\xfe", b'{"a":' + b"[" * 10**5])
def test_other_files_are_refused(content, tmp_path):
    (tmp_path / "other.json").write_bytes(content)
    with pytest.raises(fr.FreerunError, match="not a freerun model file"):
        fr.load(tmp_path / "other.json")


def paths_in(node, path=()):
    children = node.items() if isinstance(node, dict) else enumerate(node[:3]) if isinstance(node, list) else ()
    return [found for key, child in children for found in [(*path, key), *paths_in(child, (*path, key))]]


@settings(max_examples=300)
@given(st.data(), st.sampled_from(["drop", None, -1, 0, 10**6, 1e300, "text", [], [[]], [1, 2], {}]))
def test_any_damage_is_refused_or_harmless(tmp_path_factory, data, damage):
    node = content = json.loads(VERSION_1.read_text())
    *parents, key = data.draw(st.sampled_from(paths_in(content)))
    for parent in parents:
        node = node[parent]
    if damage == "drop":
        del node[key]
    else:
        node[key] = damage
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(json.dumps(content))
    try:
        with np.errstate(all="ignore"):
            response = fr.load(path).simulate(fr.Record(np.ones(60), np.ones(60)), 5, level=0.9)
    except fr.FreerunError:
        return
    assert response.y.shape == response.upper.shape == (60, 1)


def test_a_failed_save_leaves_the_earlier_model(tmp_path, monkeypatch):
    path = tmp_path / "model.json"
    fr.save(random_model("narx"), path)
    before = path.read_bytes()

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(fr.FreerunError, match="No space left"):
        fr.save(random_model("deep"), path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
