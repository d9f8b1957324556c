"""ONNX files as people have them, and as they break."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from daemon import Daemon, failed_start, run
from onnx import TensorProto, helper
from serving import infer, parse_model, save_model

EXPORTS = Path(__file__).parents[1] / "fixtures" / "exports"
WEIGHT = np.arange(6, dtype=np.float32).reshape(2, 3)
X = np.array([[1, -2]], np.float32)


def product():
    return parse_model("g (float[n,2] x) => (float[n,3] y) { y = MatMul(x, w) }", w=WEIGHT)


def assert_computes_product(path):
    with Daemon("--model", f"m={path}") as daemon:
        np.testing.assert_array_equal(infer(daemon.client(), "m", {"x": X})["y"], X @ WEIGHT)


def load_error(folder, model):
    path = folder / "broken.onnx"
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return failed_start("--model", path)


def with_external_data(folder, **entries):
    model = product()
    weight = model.graph.initializer[0]
    (folder / "weights.bin").write_bytes(b"odd" + weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in ({"location": "weights.bin", "offset": "3"} | entries).items():
        weight.external_data.add(key=key, value=value)
    return model


def test_external_data_behind_the_links_of_a_hub_cache(tmp_path):
    (tmp_path / "blob").write_bytes(with_external_data(tmp_path).SerializeToString())
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to("../blob")
    (snapshot / "weights.bin").symlink_to("../weights.bin")
    assert_computes_product(snapshot / "model.onnx")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "lost.bin"}, "lost.bin: No such file or directory; the model keeps"),
        ({"location": "a/../../weights.bin"}, "outside the model's folder"),
        ({"location": "/weights.bin"}, "outside the model's folder"),
        ({"location": "."}, "a folder, not a file"),
        ({"offset": "4"}, "weights.bin is truncated"),
        ({"offset": str(2**64 - 1)}, "weights.bin is truncated"),
        ({"offset": "-1"}, "not a count of bytes"),
        ({"length": "20"}, "takes 24 bytes, but has 20"),
    ],
)
def test_wrong_external_data(tmp_path, entries, message):
    assert message in load_error(tmp_path, with_external_data(tmp_path, **entries))


def test_typed_fields_weights_listed_as_inputs_and_unsorted_nodes(tmp_path):
    model = parse_model(
        "g (float[?,2] x, float16[2,3] w) => (float[?,3] y) "
        "{ y = MatMul(x, wide) wide = Cast<to=1>(w) }"
    )
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT16, [2, 3], WEIGHT))
    assert_computes_product(save_model(tmp_path, "old", model))


def test_every_missing_op_is_listed_once(tmp_path):
    model = parse_model(
        """g (float[1] x, bool c) => (float[1] y) {
            a = Unique(x) b = Unique(a) d = com.example.Twist(b)
            y = Loop(, c, d) <body = h (int64 i, bool k) => (bool k, float[1] z) { z = Det(d) }>
        }"""
    )
    message = (
        "is not supported: it uses ops that tensord lacks: Unique, com.example.Twist, Loop, Det\n"
    )
    assert message in load_error(tmp_path, model)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Neg(b) b = Neg(a) y = Add(x, a)", "cycle: 'a' reads 'b' reads 'a'"),
        ("y = Add(x, ghost)", "uses 'ghost', which nothing defines"),
        ("y = Neg(x) y = Abs(x)", "defines 'y' twice"),
        ("y = Add(x)", "Add 'y': it cannot have 1 inputs"),
        ("y = Softmax<temperature=2.0>(x)", "attribute 'temperature' is not supported"),
        ("y = Softmax<axis=1.0>(x)", "attribute 'axis' must be of type INT"),
        ("y = Softmax<axis=2>(x)", "axis 2 is out of range for rank 2"),
        ("y = Cast<to=8>(x)", "the type STRING is not supported"),
        ("y = MatMul(w, w)", "w is [2,3] and w is [2,3]; the first must have as many columns"),
        ("i = Cast<to=7>(x) y = Add(x, i)", "add does not take FP32 and INT64"),
        ("i = Cast<to=7>(x) y = Reshape(w, i)", "its sizes come from 'i'"),
        ("a, y = Dropout(x)", "'y' is an optional output of Dropout"),
    ],
)
def test_wrong_graphs(tmp_path, body, message):
    model = parse_model(f"g (float[n,2] x) => (float[n,2] y) {{ {body} }}", w=WEIGHT)
    assert message in load_error(tmp_path, model)


def test_a_weight_that_lies_about_its_size(tmp_path):
    model = product()
    model.graph.initializer[0].dims[0] = 2**40
    assert "tensor 'w': it is FP32 [1099511627776,3]" in load_error(tmp_path, model)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "run `git lfs pull`"),
        (b"<!DOCTYPE html>", "a web page"),
        (b'{"model_type": "bert"}', "is not an ONNX file"),
    ],
)
def test_files_that_are_something_else(tmp_path, content, message):
    assert message in load_error(tmp_path, content)


def test_truncated_files(tmp_path):
    whole = (EXPORTS / "bert-v4-script-eager-12.onnx").read_bytes()
    for size in [1, 30, len(whole) // 2, len(whole) - 4, len(whole) - 1]:
        assert "truncated" in load_error(tmp_path, whole[:size])


def field(number, payload):
    size, length = len(payload), bytearray()
    while size >= 128:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + payload


def test_a_deeply_nested_file(tmp_path):
    graph = b""
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph)))
    assert "nested more than 64 messages deep" in load_error(tmp_path, field(7, graph))


def test_a_file_of_empty_messages_cannot_take_much_memory(tmp_path):
    attributes = field(1, field(5, b"") * 2_000_000)
    assert "far too many fields" in load_error(tmp_path, field(7, attributes))


def test_a_long_chain_of_nodes(tmp_path):
    nodes = [helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in reversed(range(20_001))]
    ports = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, 2])] for n in ("v0", "v20001")
    ]
    path = save_model(tmp_path, "m", helper.make_model(helper.make_graph(nodes, "g", *ports)))
    with Daemon("--model", path) as daemon:
        np.testing.assert_array_equal(infer(daemon.client(), "m", {"v0": X})["v20001"], -X)


@pytest.mark.parametrize("seed", range(4))
def test_damaged_files_load_or_are_refused(tmp_path, seed):
    source = EXPORTS / "roberta-v5-dynamo-sdpa-20.onnx"
    shutil.copy(f"{source}.data", tmp_path)
    rng = np.random.default_rng(seed)

    # The second model never loads, so the daemon ends by itself either way.
    for _ in range(25):
        model = onnx.load(source, load_external_data=False)
        for node in rng.choice(model.graph.node, 2):
            node.input[rng.integers(len(node.input))] = rng.choice(model.graph.node).output[0]
        damaged = np.frombuffer(model.SerializeToString(), np.uint8).copy()
        damaged[rng.integers(damaged.size, size=seed)] = rng.integers(256, size=seed)

        (tmp_path / "m.onnx").write_bytes(damaged.tobytes())
        result = run("--model", tmp_path / "m.onnx", "--model", f"last={os.devnull}")
        assert result.returncode == 1, result.stderr
        assert "Sanitizer" not in result.stderr
        assert "runtime error" not in result.stderr
