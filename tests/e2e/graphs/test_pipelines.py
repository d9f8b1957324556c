"""Files from skl2onnx, LightGBM and XGBoost, against ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import tables
import tritonclient.http as triton
from daemon import Daemon
from rpcs import client_of, make_input
from serving import infer, queued_together, run_session, runtime_session, same_bits
from tritonclient.utils import np_to_triton_dtype
from wire import one_stream_flags

FOLDER = Path(__file__).parents[2] / "fixtures" / "pipelines"
PATHS = {path.stem: path for path in sorted(FOLDER.glob("*.onnx"))}
FLAGS = [f"--model={name}={path}" for name, path in PATHS.items()]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Daemon(*FLAGS, *one_stream_flags(tmp_path_factory.mktemp("busy"))) as daemon:
        yield daemon


def rows_for(name, count, seed=1):
    return getattr(tables, name.partition(".")[2])(np.random.default_rng(seed), count)


def as_served(value):
    """ZipMap's maps are rows, and strings are bytes."""
    if isinstance(value, list):
        return np.array([list(row.values()) for row in value], np.float32)
    if value.dtype == object:
        return np.vectorize(str.encode, otypes=[object])(value)
    return value


def expected_of(name, inputs):
    session = runtime_session(PATHS[name])
    return {port: as_served(value) for port, value in run_session(session, inputs).items()}


def assert_agree(got, expected):
    assert got.keys() == expected.keys()
    for port, value in expected.items():
        assert (got[port].dtype, got[port].shape) == (value.dtype, value.shape), port
        if value.dtype.kind == "f":
            np.testing.assert_allclose(got[port], value, 1e-5, 1e-5, err_msg=port)
        else:
            np.testing.assert_array_equal(got[port], value, port)


@pytest.mark.parametrize("name", PATHS)
def test_a_pipeline_agrees_with_onnx_runtime(server, name):
    with server.client() as client:
        for count in [1, 300]:
            inputs = rows_for(name, count)
            assert_agree(infer(client, name, inputs), expected_of(name, inputs))


def splits_of(name):
    """The feature and the threshold of each branch, in the trees that read the input itself."""
    splits = []
    for node in onnx.load(PATHS[name]).graph.node:
        if node.op_type.startswith("TreeEnsemble") and node.input[0] == "x":
            lists = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            nodes = zip(
                lists["nodes_modes"], lists["nodes_featureids"], lists["nodes_values"], strict=True
            )
            splits += [(feature, value) for mode, feature, value in nodes if mode != b"LEAF"]
    return splits


@pytest.mark.parametrize("name", [name for name in PATHS if splits_of(name)])
def test_features_on_and_beside_each_threshold(server, name):
    splits = splits_of(name)
    x = rows_for(name, 4 * len(splits))["x"]
    for rows, (feature, value) in zip(x.reshape(len(splits), 4, -1), splits, strict=True):
        value = x.dtype.type(value)
        around = np.nextafter(value, np.array([-np.inf, np.inf], x.dtype))
        rows[:, feature] = [value, *around, np.nan]
    x[:3] = [[np.inf], [-np.inf], [-0.0]]

    with server.client() as client:
        assert_agree(infer(client, name, {"x": x}), expected_of(name, {"x": x}))


def test_a_forest_whose_trees_tie_picks_the_same_label(server):
    inputs = rows_for("forest.numbers", 2000)
    expected = expected_of("forest.numbers", inputs)
    assert np.isclose(expected["output_probability"][:, 1], 0.5).sum() > 20

    with server.client() as client:
        got = infer(client, "forest.numbers", inputs)
    np.testing.assert_array_equal(got["output_label"], expected["output_label"])
    assert got["output_probability"].tobytes() == expected["output_probability"].tobytes()


@pytest.mark.parametrize(
    "name",
    ["xgboost_three.numbers_with_gaps", "svc_rbf.numbers", "forest.customers", "tf_idf.reviews"],
)
def test_a_row_has_the_same_bits_in_any_batch_and_on_any_threads(server, name):
    inputs = rows_for(name, 3000)
    with (
        Daemon(f"--model={name}={PATHS[name]}", "--threads=3") as daemon,
        daemon.client() as client,
    ):
        whole = infer(client, name, inputs)

    def part(arrays, rows):
        return {port: array[rows] for port, array in arrays.items()}

    parts = [slice(0, 1), slice(1, 8), slice(1490, 1700), slice(2999, 3000)]
    calls = [lambda client, rows=rows: infer(client, name, part(inputs, rows)) for rows in parts]
    for rows, got in zip(parts, queued_together(server, name, calls), strict=True):
        expected = part(whole, rows)
        assert got.pop(label := next(iter(got))).tolist() == expected.pop(label).tolist()
        assert same_bits(got, expected)


def test_strings_come_and_go_as_json_and_over_grpc(server):
    name = "forest.customers"
    inputs = rows_for(name, 20)
    expected = expected_of(name, inputs)
    typed = [(port, array, np_to_triton_dtype(array.dtype)) for port, array in inputs.items()]

    with client_of(server) as client:
        reply = client.infer(name, [make_input(*each) for each in typed])
    assert_agree({port: reply.as_numpy(port) for port in expected}, expected)

    tensors = [
        triton.InferInput(port, array.shape, datatype).set_data_from_numpy(array, binary_data=False)
        for port, array, datatype in typed
    ]
    wanted = [triton.InferRequestedOutput("output_label", binary_data=False)]
    with server.client() as client:
        labels = client.infer(name, tensors, outputs=wanted).as_numpy("output_label")
        metadata = client.get_model_metadata(name)
    assert [label.encode() for label in labels] == expected["output_label"].tolist()
    assert metadata["outputs"] == [
        {"name": "output_label", "datatype": "BYTES", "shape": [-1]},
        {"name": "output_probability", "datatype": "FP32", "shape": [-1, 4]},
    ]


def test_a_request_may_have_no_rows(server):
    with server.client() as client:
        for name in ["forest.customers", "svc_rbf.numbers", "lightgbm_two.numbers_with_gaps"]:
            assert all(len(y) == 0 for y in infer(client, name, rows_for(name, 0)).values())
