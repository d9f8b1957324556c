"""LSTM, GRU and RNN at dynamic sizes, as written by hand and as exported, against ONNX Runtime."""

import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from daemon import Daemon, failed_start
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic
from serving import (
    infer,
    plan_of,
    queued_together,
    refusal,
    run_session,
    runtime_session,
    same_bits,
    save_model,
)
from wire import one_stream_flags

EXPORTS = sorted((Path(__file__).parents[2] / "fixtures" / "recurrent").glob("*.onnx"))
FEATURES = 6
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}

# How many of alpha and beta each takes.
ACTIVATIONS = {
    "Sigmoid": 0, "Tanh": 0, "Relu": 0, "Softsign": 0, "Softplus": 0, "LeakyRelu": 1, "Elu": 1,
    "ThresholdedRelu": 1, "HardSigmoid": 2, "Affine": 2, "ScaledTanh": 2,
}  # fmt: skip


def layer(op, units, optional=(), dtype=np.float32, **attributes):
    """One node with random weights. `optional` names the other operands that it has."""
    rng = np.random.default_rng(units)
    directions = 1 + (attributes.get("direction") == "bidirectional")
    width, kind = GATES[op] * units, helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    order = slice(None, None, -1 if attributes.get("layout") else 1)
    state = [*[directions, "batch"][order], units]

    shapes = {"w": [width, FEATURES], "r": [width, units], "b": [2 * width], "p": [3 * units]}
    ports = {
        "x": (kind, [*["steps", "batch"][order], FEATURES]),
        "lengths": (TensorProto.INT32, ["batch"]),
        "h": (kind, state),
        "c": (kind, state),
    }
    names = ["x", "w", "r", "b", "lengths", "h", "c", "p"][: 8 if op == "LSTM" else 6]
    operands = [name if name in ("x", "w", "r", *optional) else "" for name in names]
    outputs = ["y", "last_h", "last_c"][: 3 if op == "LSTM" else 2]

    def weight(name):
        numbers = rng.uniform(-1, 1, [directions, *shapes[name]]) / np.sqrt(units + FEATURES)
        return numpy_helper.from_array(numbers.astype(dtype), name)

    graph = helper.make_graph(
        [helper.make_node(op, operands, outputs, hidden_size=units, **attributes)],
        "layer",
        [helper.make_tensor_value_info(name, *ports[name]) for name in operands if name in ports],
        [helper.make_tensor_value_info(name, kind, None) for name in outputs],
        [weight(name) for name in operands if name in shapes],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 14)])


def random_layer(seed):
    rng = random.Random(seed)
    op = list(GATES)[seed % 3]
    attributes = {"direction": rng.choice(["forward", "reverse", "bidirectional"])}
    if op != "RNN":
        attributes["input_forget" if op == "LSTM" else "linear_before_reset"] = rng.randrange(2)
    if rng.random() < 0.3:
        attributes["clip"] = 0.4

    if rng.random() < 0.5:
        count = FUNCTIONS[op] * (1 + (attributes["direction"] == "bidirectional"))
        names = attributes["activations"] = rng.choices(list(ACTIVATIONS), k=count)
        for needs, name in enumerate(["activation_alpha", "activation_beta"]):
            takers = [each for each in names if ACTIVATIONS[each] > needs or op == "RNN"]
            if takers:
                attributes[name] = [rng.uniform(0.2, 0.6) for _ in takers]

    optional = [name for name in ["b", "lengths", "h", "c", "p"] if rng.random() < 0.6]
    return layer(op, rng.choice([1, 5, 16, 37]), optional, **attributes)


EVERYTHING = ["b", "lengths", "h", "c", "p"]
LAYERS = {f"random-{seed}": random_layer(seed) for seed in range(90)}
WIDE = {
    "wide-lstm": layer("LSTM", 200, EVERYTHING, direction="bidirectional"),
    "wide-gru": layer("GRU", 300, EVERYTHING),
}
FORMS = {
    f"{op}-{name}": layer(op, 9, EVERYTHING, direction="bidirectional", **options)
    for op in GATES
    for name, options in {
        "plain": {},
        "batch-first": {"layout": 1},
        "half": {"dtype": np.float16},
        "double": {"dtype": np.float64},
    }.items()
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recurrent")
    paths = {name: save_model(folder, name, m) for name, m in (LAYERS | WIDE | FORMS).items()}
    for name, is_per_channel in [("quantized", False), ("quantized-per-channel", True)]:
        paths[name] = folder / f"{name}.onnx"
        quantize_dynamic(paths["LSTM-plain"], paths[name], per_channel=is_per_channel)
    return paths | {path.stem: path for path in EXPORTS}


@pytest.fixture(scope="module")
def server(files):
    flags = [flag for path in files.values() for flag in ("--model", path)]
    with Daemon(*flags, "--device=cpu", "--threads=3", "--log-level=debug") as daemon:
        yield daemon


def sample(path, batch, steps, shortest=0):
    """Random inputs. The first sequence is whole, and the others have any length."""
    rng = np.random.default_rng(steps)
    inputs = {}
    for port in onnx.load(path).graph.input:
        tensor = port.type.tensor_type
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [
            dim.dim_value
            or {"batch": batch, "steps": steps}.get(dim.dim_param, [batch, steps][i % 2])
            for i, dim in enumerate(tensor.shape.dim)
        ]
        if port.name == "lengths":
            numbers = np.r_[steps, rng.integers(shortest, steps + 1, batch - 1)]
        elif port.name == "ids":
            numbers = rng.integers(1, 50, shape)
            numbers[1:, steps // 2 + 1 :] = 0
        else:
            numbers = rng.standard_normal(shape)
        inputs[port.name] = numbers.astype(dtype)
    return inputs


def assert_agree(got, expected, tolerance=1e-5):
    assert got.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(
            got[name], array, tolerance, tolerance, err_msg=name, strict=True
        )


@pytest.mark.parametrize("name", LAYERS | WIDE)
def test_a_layer_agrees_with_onnx_runtime(server, files, name):
    session = runtime_session(files[name])
    for batch, steps in [(1, 1), (6, 5)]:
        inputs = sample(files[name], batch, steps)
        assert_agree(infer(server.client(), name, inputs), run_session(session, inputs))
    assert all(step["kernel"] != "reference" for step in plan_of(server, name))


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_an_export_agrees_with_onnx_runtime(server, path):
    session = runtime_session(path)
    for batch, steps in [(1, 1), (3, 5), (4, 23)]:
        inputs = sample(path, batch, steps, shortest=1)
        assert_agree(infer(server.client(), path.stem, inputs), run_session(session, inputs))


def test_nothing_is_copied_between_two_layers(server):
    ops = [step["op"] for step in plan_of(server, "lstm-script")]
    assert ops[ops.index("lstm") :][:3] == ["lstm", "linear", "lstm"]


def test_weights_that_a_loop_hands_on_are_packed_as_constants(server):
    ops = [step["op"] for step in plan_of(server, "masked-keras")]
    assert "loop" in ops
    assert "matmul" not in ops


@pytest.mark.parametrize("op", GATES)
def test_layouts_and_types_that_onnx_runtime_lacks_give_the_same(server, files, op):
    inputs = sample(files[f"{op}-plain"], 3, 4)
    expected = run_session(runtime_session(files[f"{op}-plain"]), inputs)

    swapped = {name: x.swapaxes(0, 1).copy() if x.ndim > 1 else x for name, x in inputs.items()}
    assert_agree(
        infer(server.client(), f"{op}-batch-first", swapped),
        {name: np.moveaxis(y, -2, 0) for name, y in expected.items()},
    )
    for form, dtype, tolerance in [("half", np.float16, 3e-3), ("double", np.float64, 1e-5)]:
        cast = {name: x if name == "lengths" else x.astype(dtype) for name, x in inputs.items()}
        wanted = {name: y.astype(dtype) for name, y in expected.items()}
        assert_agree(infer(server.client(), f"{op}-{form}", cast), wanted, tolerance)


@pytest.mark.parametrize("name", ["quantized", "quantized-per-channel"])
def test_a_quantized_lstm_is_closer_to_its_original_than_in_onnx_runtime(server, files, name):
    assert "DynamicQuantizeLSTM" in [node.op_type for node in onnx.load(files[name]).graph.node]
    inputs = sample(files[name], 8, 9)
    original = run_session(runtime_session(files["LSTM-plain"]), inputs)["y"]
    theirs = run_session(runtime_session(files[name]), inputs)["y"]
    ours = infer(server.client(), name, inputs)["y"]
    assert np.linalg.norm(ours - original) < np.linalg.norm(theirs - original)


@pytest.mark.parametrize("name", WIDE)
def test_mixed_lengths_in_one_batch_have_the_bits_that_they_have_alone(
    server, files, tmp_path, name
):
    requests = [sample(files[name], 1 + i % 3, steps) for i, steps in enumerate([7, 1, 30, 12, 2])]
    calls = [lambda client, inputs=inputs: infer(client, name, inputs) for inputs in requests]
    with Daemon("--model", files[name], *one_stream_flags(tmp_path)) as one_thread:
        together = queued_together(one_thread, name, calls)
        assert one_thread.metric("nv_inference_exec_count", model=name) == 1

    for call, got in zip(calls, together, strict=True):
        assert same_bits(call(server.client()), got)


@pytest.mark.parametrize("length", [-1, 5])
def test_a_length_out_of_range_is_refused(server, files, length):
    inputs = sample(files["GRU-plain"], 2, 4)
    inputs["lengths"][1] = length
    message = refusal(server.client(), "GRU-plain", inputs)
    assert f"a sequence's length is {length}, but must be from 0 to its 4 positions" in message


def test_no_positions_give_zero_states(server, files):
    got = infer(server.client(), "LSTM-plain", sample(files["LSTM-plain"], 2, 0))
    assert got["y"].shape == (0, 2, 2, 9)
    assert got["last_h"].shape == got["last_c"].shape == (2, 2, 9)
    assert not got["last_h"].any()
    assert not got["last_c"].any()


@pytest.mark.parametrize("shape", [(1, 2), (2, 54)])
def test_biases_of_the_wrong_shape_are_refused(tmp_path, shape):
    model = layer("GRU", 9, ["b"], linear_before_reset=1)
    model.graph.initializer[-1].CopyFrom(numpy_helper.from_array(np.ones(shape, np.float32), "b"))
    message = failed_start("--model", save_model(tmp_path, "gru", model))
    assert "two biases for each gate of each unit" in message
