import manual
import numpy as np
import pytest
from scipy.io import loadmat, savemat
from scipy.io.matlab import MatlabObject
from scipy.special import expit

import freerun as fr
from freerun.errors import FileError, ModelFileError, OptionError

NOTHING = np.zeros((0, 0))
TRANSFER = {"tansig": np.tanh, "logsig": expit, "purelin": lambda n: n}


def cells(rows):
    array = np.empty((len(rows), len(rows[0]) if rows else 1), dtype=object)
    for i, row in enumerate(rows):
        for j, value in enumerate(row):
            array[i, j] = NOTHING if value is None else value
    return array


class Signal:
    """An input or output with its processFcns. Its `constant` rows are removed first."""

    def __init__(self, random, size, functions=("mapminmax",), constant=()):
        self.size, self.kept = size, np.delete(np.arange(size), constant)
        self.steps = [("removeconstantrows", {"keep": self.kept + 1.0, "no_change": not constant})]
        for name in functions:
            gain, offset = random.uniform(0.2, 2, (2, len(self.kept), 1))
            self.steps.append((name, {"gain": gain, "xoffset": offset, "ymin": -1.0, "ymean": 0.5}))
        self.shifts = [-1.0 if name == "mapminmax" else 0.5 for name in functions]

    def apply(self, x):
        x = x[self.kept]
        for (_, settings), shift in zip(self.steps[1:], self.shifts, strict=True):
            x = (x - settings["xoffset"][:, 0]) * settings["gain"][:, 0] + shift
        return x

    def reverse(self, a):
        for (_, settings), shift in zip(self.steps[:0:-1], self.shifts[::-1], strict=True):
            a = (a - shift) / settings["gain"][:, 0] + settings["xoffset"][:, 0]
        x = np.full(self.size, 7.0)
        x[self.kept] = a
        return x

    def fields(self):
        functions, settings = (cells([column]) for column in zip(*self.steps, strict=True))
        ranges = np.full((self.size, 2), 7.0)
        return {"size": float(self.size), "range": ranges, "processFcns": functions, "processSettings": settings}


class Network:
    """A network as MATLAB saves it, and as its documentation says that it computes."""

    def __init__(self, inputs=(2,), feedback="open", transfer=("tansig",), constant=(), early=0):
        random = np.random.default_rng(0)
        self.feedback, self.transfer, self.early = feedback, (*transfer, "purelin"), early
        self.output = Signal(random, 2, ("mapstd", "mapminmax"), constant)
        self.inputs = [Signal(random, size, constant=constant) for size in inputs]
        self.feeds = [(signal, [early, 3]) for signal in self.inputs]
        if feedback:
            self.feeds.append((Signal(random, 2, constant=constant) if feedback == "open" else self.output, [1, 4]))
        sizes = [*range(3, 3 + len(transfer)), len(self.output.kept)]
        self.first = [0.3 * random.standard_normal((sizes[0], 2 * len(s.kept))) for s, _ in self.feeds]
        self.later = [random.standard_normal(shape) for shape in zip(sizes[1:], sizes, strict=False)]
        self.biases = [random.standard_normal((size, 1)) for size in sizes]

    def one_step(self, u, y, row):
        signals = [*np.hsplit(u, np.cumsum([signal.size for signal in self.inputs]))[:-1], y]
        a = sum(
            weights @ np.concatenate([signal.apply(values[row - lag]) for lag in lags])
            for weights, (signal, lags), values in zip(self.first, self.feeds, signals, strict=False)
        )
        for name, weights, bias in zip(self.transfer, [np.eye(len(a)), *self.later], self.biases, strict=True):
            a = TRANSFER[name](weights @ a + bias[:, 0])
        return self.output.reverse(a)

    def fields(self):
        depth, count = len(self.transfer), len(self.feeds) - (self.feedback == "closed")
        weights = {"IW": np.full((depth, count), None), "LW": np.full((depth, depth), None)}
        delays = {name: matrix.copy() for name, matrix in weights.items()}
        links = [("LW", (at + 1, at), matrix, [0]) for at, matrix in enumerate(self.later)]
        for at, (matrix, (_, lags)) in enumerate(zip(self.first, self.feeds, strict=True)):
            place = ("IW", (0, at)) if at < count else ("LW", (0, -1))
            links.append((*place, matrix, np.array(lags) - self.early))
        for name, place, matrix, lags in links:
            weights[name][place] = matrix
            delays[name][place] = {"delays": np.array(lags, float), "weightFcn": "dotprod"}
        feedback = {"feedbackInput": count if self.feedback == "open" else NOTHING, "feedbackDelay": self.early}
        layers = zip(self.transfer, self.biases, strict=True)
        return {
            "sampleTime": 1.0,
            "biasConnect": np.ones((depth, 1), bool),
            "inputConnect": delays["IW"].astype(bool),
            "layerConnect": delays["LW"].astype(bool),
            "outputConnect": np.arange(depth) == depth - 1,
            "inputs": cells([[signal.fields()] for signal, _ in self.feeds[:count]]),
            "outputs": cells([[None] * (depth - 1) + [self.output.fields() | feedback]]),
            "layers": cells([[{"transferFcn": f, "netInputFcn": "netsum", "size": len(b)}] for f, b in layers]),
            "inputWeights": cells(delays["IW"].tolist()),
            "layerWeights": cells(delays["LW"].tolist()),
            "IW": cells(weights["IW"].tolist()),
            "LW": cells(weights["LW"].tolist()),
            "b": cells([[bias] for bias in self.biases]),
        }


def saved(folder, **networks):
    objects = {}
    for name, fields in networks.items():
        objects[name] = MatlabObject(np.empty((1, 1), [(key, object) for key in fields]), "network")
        for key, value in fields.items():
            objects[name][key][0, 0] = value
    savemat(folder / "net.mat", objects | {"data": np.eye(2)})
    return folder / "net.mat"


@pytest.mark.parametrize("feedback", ["open", "closed"])
@pytest.mark.parametrize(
    "options", [{}, {"inputs": ()}, {"inputs": (1, 3)}, {"transfer": ("logsig", "tansig", "tansig")}, {"transfer": ()}]
)
def test_narx_and_nar(tmp_path, feedback, options):
    assert_computes_alike(tmp_path, Network(feedback=feedback, **options))


@pytest.mark.parametrize(
    "options", [{"feedback": None}, {"constant": (0,)}, {"constant": (1,), "feedback": "closed"}, {"early": 1}]
)
def test_time_delay_constant_rows_and_removedelay(tmp_path, options):
    assert_computes_alike(tmp_path, Network(**options))


def assert_computes_alike(folder, net):
    model, random = fr.from_matlab(saved(folder, net=net.fields())), np.random.default_rng(1)
    u, y = random.standard_normal((20, len(model.inputs))), random.standard_normal((20, 2))
    record = fr.Record(u, y)
    np.testing.assert_allclose(model.predict(record).y[4:], [net.one_step(u, y, k) for k in range(4, 20)], 1e-11)
    for row in range(4, 20):
        y[row] = net.one_step(u, y, row)
    np.testing.assert_allclose(model.simulate(record, warmup=4).y[4:], y[4:], 1e-10)


def with_ranges_for_gains(signal):
    """Store the same maps as MATLAB did in 2010, after a fixunknowns that found nothing to fix."""
    fields = signal.fields()
    for step, (name, settings) in enumerate(signal.steps[1:], 1):
        offset, gain = settings["xoffset"], settings["gain"]
        fields["processSettings"][0, step] = {
            "mapminmax": {"xmin": offset, "xmax": offset + 3 / gain, "ymin": -1.0, "ymax": 2.0},
            "mapstd": {"xmean": offset, "xstd": 3 / gain, "ymean": 0.5, "ystd": 3.0},
        }[name]
    for field, first in (("processFcns", "fixunknowns"), ("processSettings", {"unknown": NOTHING})):
        fields[field] = cells([[first, *fields[field][0]]])
    return fields


@pytest.mark.parametrize("feedback", ["open", "closed"])
def test_a_release_that_stored_ranges_and_no_gain(tmp_path, feedback):
    net = Network(feedback=feedback)
    for signal in {net.output, *(signal for signal, _ in net.feeds)}:
        signal.fields = with_ranges_for_gains(signal).copy
    assert_computes_alike(tmp_path, net)


def test_a_row_with_no_range_passes_unchanged(tmp_path):
    net = Network()
    (signal,) = net.inputs
    signal.steps[1][1]["gain"][0], signal.steps[1][1]["xoffset"][0] = 1.0, -1.0
    fields = with_ranges_for_gains(signal)
    fields["processSettings"][0, 2] |= {
        name: np.vstack([7.0, fields["processSettings"][0, 2][name][1]]) for name in ("xmin", "xmax")
    }
    signal.fields = fields.copy
    assert_computes_alike(tmp_path, net)


def test_a_release_before_narxnet_has_no_sample_time_or_feedback_fields(tmp_path):
    net = Network(feedback="closed")
    fields = net.fields()
    del fields["sampleTime"], fields["outputs"][0, -1]["feedbackInput"], fields["outputs"][0, -1]["feedbackDelay"]
    net.fields = lambda: fields
    assert_computes_alike(tmp_path, net)


def test_a_layer_without_bias(tmp_path):
    net = Network()
    fields = net.fields()
    net.biases[0][:], fields["biasConnect"][0], fields["b"][0, 0] = 0.0, False, NOTHING
    net.fields = lambda: fields
    assert_computes_alike(tmp_path, net)


@pytest.mark.parametrize(
    ("field", "place", "change", "message"),
    [
        ("layers", (0, 0), {"transferFcn": "poslin"}, "transferFcn 'poslin' is not supported in a hidden"),
        ("layers", (1, 0), {"transferFcn": "tansig"}, "'tansig' is not supported in the output layer"),
        ("layers", (0, 0), {"netInputFcn": "netprod"}, "netprod"),
        ("inputWeights", (0, 0), {"weightFcn": "dist"}, "weightFcn 'dist'"),
        ("inputWeights", (0, 1), {"delays": [0.0, 1.0]}, "feedback delay of 0"),
        ("inputWeights", (0, 0), {"delays": [1.0]}, "damaged"),
        ("layerWeights", (1, 0), {"delays": [0.0, 1.0]}, "distdelaynet"),
        ("inputs", (0, 0), {"processFcns": cells([["removeconstantrows", "processpca"]])}, "'processpca'"),
        ("inputs", (0, 0), {"size": 0.0}, "never trained"),
        ("layerConnect", (0, 0), True, r"LW\{1,1\}.*layrecnet"),
        ("layerConnect", (1, 0), False, "does not feed"),
        ("inputConnect", (1, 0), True, r"IW\{2,1\}.*cascadeforwardnet"),
        ("outputConnect", 0, True, "outputConnect"),
        ("b", (1, 0), np.full((2, 1), np.nan), "finite"),
    ],
)
def test_anything_else_is_refused_by_name(tmp_path, field, place, change, message):
    fields = Network().fields()
    fields[field][place] = fields[field][place] | change if isinstance(change, dict) else change
    with pytest.raises(ModelFileError, match=f"cannot import 'net' from .*{message}"):
        fr.from_matlab(saved(tmp_path, net=fields))


def test_variable_names_and_sample_time(tmp_path):
    path = saved(tmp_path, a=Network().fields(), b=Network(inputs=(1,)).fields() | {"sampleTime": 0.5})
    for variable in (None, "data"):
        with pytest.raises(OptionError, match="'a', 'b'"):
            fr.from_matlab(path, variable)
    assert (fr.from_matlab(path, "a").dt, fr.from_matlab(path, "b").dt) == (None, 0.5)
    model = fr.from_matlab(path, "b", dt=2.0, input_names=["pump"], output_names=["level", "flow"])
    assert (model.dt, model.input_names, model.output_names) == (2.0, ("pump",), ("level", "flow"))
    assert model.structure == fr.NARX([1, 4], [0, 3], (3,), bypass=False)
    with pytest.raises(fr.DataError, match="needs 2 distinct"):
        fr.from_matlab(path, "a", input_names=["pump"])


def test_the_manuals_example_trains_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    imported = fr.from_matlab(saved(tmp_path, net=Network(inputs=(1,)).fields()))
    u = np.random.default_rng(0).standard_normal((300, 1))
    y = 1.1 * imported.simulate(fr.Record(u), warmup=0).y
    names = {"fr": fr, "record": fr.Record(u, y, dt=0.5)}
    exec(manual.example("migrating.md", "from_matlab"), names)
    before, after = (np.nanstd(model.simulate(fr.Record(u, y)).y - y) for model in (imported, names["model"]))
    assert after < 0.5 * before


def test_files_that_hold_no_network(tmp_path):
    path = saved(tmp_path, net=Network().fields())
    whole, hdf5 = path.read_bytes(), b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM"
    for content, message in [(b"", "not a MAT"), (b"u,y\n" * 99, "not a MAT"), (whole[:900], "damaged"), (hdf5, "-v7")]:
        path.write_bytes(content)
        with pytest.raises(ModelFileError, match=message):
            fr.from_matlab(path)
    with pytest.raises(ModelFileError, match="no network object; its variables are 'data'"):
        fr.from_matlab(saved(tmp_path))
    with pytest.raises(FileError, match="cannot read"):
        fr.from_matlab(tmp_path / "absent.mat")


def test_reproduces_matlabs_own_closed_loop_errors(real_data):
    model, data = (fr.from_matlab(real_data / "matlab/market_net.mat"), loadmat(real_data / "matlab/market_data.mat"))
    (expected,) = (v.ravel() for k, v in loadmat(real_data / "matlab/market_mse.mat").items() if k[0] != "_")
    record = fr.Record(data["input_indices"][268:536, [0, 1, 2, 4]], data["target_indices"][268:536, 1])
    windows = [record[first : first + 36] for first in range(242)]
    squares = [((model.simulate(window).y - window.y) ** 2)[26:, 0] for window in windows]
    errors = [np.mean([row[:steps] for row in squares[: 243 - steps]]) for steps in range(1, 11)]
    np.testing.assert_allclose(errors, expected, rtol=1e-11)


def test_open_and_closed_loop_files_give_one_model(real_data):
    opened, closed = (fr.from_matlab(real_data / f"matlab/small_{form}.mat") for form in ("open", "closed"))
    assert opened.structure == closed.structure == fr.NARX(2, 2, (10,), bypass=False)
    np.testing.assert_array_equal(opened.members[0].parameters, closed.members[0].parameters)
    np.testing.assert_array_equal(opened.scaling, closed.scaling)
