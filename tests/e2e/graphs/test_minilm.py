"""The unmodified ONNX file of Xenova/all-MiniLM-L6-v2, against ONNX Runtime."""

import os
import shutil
from functools import partial

import numpy as np
import onnx
import pytest
from daemon import Daemon
from serving import (
    concurrently,
    hub_file,
    infer,
    parse_model,
    plan_of,
    queued_together,
    refusal,
    run_session,
    runtime_session,
    same_bits,
    save_model,
)
from wire import one_stream_flags

MIB = 1 << 20


@pytest.fixture(scope="module")
def path():
    return hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@pytest.fixture(scope="module")
def minilm(path, tmp_path_factory):
    # Under a sanitizer, these tests queue more work than the default allows.
    flags = *one_stream_flags(tmp_path_factory.mktemp("slow")), "--max-queue-seconds=0"
    with Daemon("--model", f"minilm={path}", "--log-level", "debug", *flags) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def session(path):
    return runtime_session(path)


def tokens(batch, length, seed=0):
    rng = np.random.default_rng([batch, length, seed])
    return {
        "input_ids": rng.integers(0, 30522, (batch, length)),
        "attention_mask": np.ones((batch, length), np.int64),
        "token_type_ids": rng.integers(0, 2, (batch, length)),
    }


def assert_matches(daemon, session, inputs):
    with daemon.client() as client:
        got = infer(client, "minilm", inputs)["last_hidden_state"]
    expected = run_session(session, inputs)["last_hidden_state"]
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4, strict=True)


def test_metadata(minilm):
    metadata = minilm.client().get_model_metadata("minilm")
    assert metadata["inputs"][0] == {"name": "input_ids", "datatype": "INT64", "shape": [-1, -1]}
    assert metadata["outputs"] == [
        {"name": "last_hidden_state", "datatype": "FP32", "shape": [-1, -1, 384]}
    ]


@pytest.mark.parametrize("length", [1, 2, 7, 16, 63, 64, 65, 129, 511, 512])
def test_lengths(minilm, session, length):
    assert_matches(minilm, session, tokens(1, length))


@pytest.mark.full
@pytest.mark.unsanitized
def test_every_length(minilm, session):
    for length in range(1, 513):
        assert_matches(minilm, session, tokens(1, length))


def test_masks_padded_on_either_side_with_holes_or_all_zero(minilm, session):
    inputs = tokens(7, 100)
    mask = inputs["attention_mask"]
    mask[1, 9:] = 0
    mask[2, :80] = 0
    mask[3] = np.random.default_rng(0).integers(0, 2, 100)
    mask[4] = 0
    mask[5] = np.arange(100) == 70
    mask[6, 3] = 2
    assert_matches(minilm, session, inputs)


@pytest.mark.parametrize("shape", [(0, 5), (2, 0)])
def test_empty_inputs_give_empty_outputs(minilm, shape):
    reply = infer(minilm.client(), "minilm", tokens(*shape))
    assert reply["last_hidden_state"].shape == (*shape, 384)


def test_each_layer_is_seven_steps(minilm):
    steps = plan_of(minilm, "minilm")
    layer = ["linear", "attention", "linear", "layer_norm", "linear", "linear", "layer_norm"]
    assert [step["op"] for step in steps[-43:]] == [*layer * 6, "unpack"]
    assert all(step["layout"] == "packed" for step in steps[-43:] if step["op"] == "linear")
    assert all(step["kernel"] != "reference" for step in steps[-43:])
    assert len(steps) <= 43 + 9


MEAN_POOLING = """
g () => (float[batch_size, 384] mean) {
    column = Unsqueeze<axes = [2]>(attention_mask)
    weights = Cast<to = 1>(column)
    kept = Mul(last_hidden_state, weights)
    sum = ReduceSum<axes = [1], keepdims = 0>(kept)
    count = ReduceSum<axes = [1], keepdims = 0>(weights)
    mean = Div(sum, count)
}"""


def test_pooled_rows_cost_only_their_real_tokens(path, tmp_path):
    model, head = onnx.load(path), parse_model(MEAN_POOLING, opset=11).graph
    model.graph.node.extend(head.node)
    model.graph.output.extend(head.output)
    pooled = save_model(tmp_path, "pooled", model)

    lengths = np.array([[48], [3], [17], [1], [9], [30], [5], [12]])
    inputs = tokens(8, 48) | {"attention_mask": (np.arange(48) < lengths).astype(np.int64)}
    with Daemon("--model", pooled, "--device", "cpu", "--max-batch-tokens", 150) as daemon:
        got = infer(daemon.client(), "pooled", inputs, ["mean"])["mean"]
        assert daemon.metric("nv_inference_exec_count", model="pooled") == 1

        infer(daemon.client(), "pooled", inputs, ["last_hidden_state"])
        assert daemon.metric("nv_inference_exec_count", model="pooled") >= 1 + 3

    expected = run_session(runtime_session(pooled), inputs)["mean"]
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-5, strict=True)


def test_the_file_is_never_read_again(path, tmp_path):
    copy = shutil.copy(path, tmp_path / "minilm.onnx")
    with Daemon("--model", copy) as daemon, daemon.client() as client:
        before = infer(client, "minilm", tokens(1, 9))
        os.truncate(copy, 0)
        assert same_bits(infer(client, "minilm", tokens(1, 9)), before)


@pytest.mark.threads
def test_mixed_lengths_form_batches_and_keep_their_bits(minilm, path):
    calls = [
        partial(infer, model="minilm", inputs=tokens(1 + i % 2, 1 + i // 2)) for i in range(64)
    ]
    before = minilm.metric("nv_inference_exec_count", model="minilm")
    together = concurrently(minilm, calls)
    assert minilm.metric("nv_inference_exec_count", model="minilm") - before <= len(calls) / 2

    # Alone, and on another number of threads.
    with Daemon("--model", f"minilm={path}", "--device", "cpu", "--threads", 3) as other:
        assert all(map(same_bits, together, concurrently(other, calls, clients=1)))


def changed(inputs, name, at, value):
    inputs[name][at] = value
    return inputs


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (changed(tokens(2, 5), "input_ids", (1, 2), 30522), "index 30522 in 'input_ids' is out of"),
        (changed(tokens(1, 5), "input_ids", (0, 0), -(2**63)), "has 30522 entries"),
        (changed(tokens(1, 5), "token_type_ids", (0, 4), 2), "index 2 in 'token_type_ids'"),
        (tokens(1, 513), "too long: the model takes a sequence_length of at most 512"),
        (tokens(1, 5) | {"attention_mask": np.ones((1, 6), int)}, "sequence_length must be equal"),
        (tokens(1, 5) | {"input_ids": np.ones((1, 5), "i4")}, "INT32, but the model takes INT64"),
        (tokens(1, 5) | {"input_ids": np.ones(5, int)}, "of rank 1, but the model takes rank 2"),
    ],
)
def test_bad_inputs_are_refused(minilm, inputs, message):
    assert message in refusal(minilm.client(), "minilm", inputs)


@pytest.mark.threads
def test_a_bad_token_fails_only_its_own_request(minilm):
    good = [partial(infer, model="minilm", inputs=tokens(1, 3 + i)) for i in range(4)]
    bad = partial(refusal, model="minilm", inputs=changed(tokens(1, 6), "input_ids", (0, 1), 99999))

    before = minilm.metric("nv_inference_exec_count", model="minilm")
    results = queued_together(minilm, "minilm", [*good[:2], bad, *good[2:]])
    assert minilm.metric("nv_inference_exec_count", model="minilm") == before + 1

    assert "index 99999" in results.pop(2)
    assert all(map(same_bits, results, concurrently(minilm, good, clients=1)))


@pytest.mark.unsanitized
def test_memory_after_load_is_little_more_than_the_weights(path):
    with Daemon("--model", path, "--device", "cpu") as daemon:
        assert daemon.resident_bytes() < os.path.getsize(path) + 40 * MIB
