"""BYTES tensors in the Open Inference Protocol."""

import json
import struct

import numpy as np
import pytest
import tritonclient.http as triton
from daemon import Daemon
from onnx import TensorProto, helper
from serving import infer, refusal
from texts import EMBEDDER, TEXTS, TRUNCATED, assert_same_bits, output_of
from wire import JSON_LENGTH, assert_refused, save_model, tensor

INFER = f"/v2/models/{EMBEDDER}/infer"


def objects(texts):
    return np.array([text.encode() for text in texts], object)


@pytest.mark.parametrize("is_binary", [True, False])
@pytest.mark.parametrize("shape", [[len(TEXTS)], [len(TEXTS), 1]])
def test_the_stock_client_sends_texts(text_daemon, is_binary, shape):
    texts = triton.InferInput("text", shape, "BYTES")
    texts.set_data_from_numpy(objects(TEXTS).reshape(shape), binary_data=is_binary)
    with text_daemon.client() as client:
        found = client.infer(EMBEDDER, [texts]).as_numpy("embedding")
    assert_same_bits(found, output_of(text_daemon, EMBEDDER, TEXTS))


def test_two_binary_inputs_make_pairs(text_daemon):
    inputs = {"text": objects(TEXTS), "text_pair": objects(TEXTS[::-1])}
    with text_daemon.client() as client:
        found = infer(client, "reranker", inputs)["logits"]
    assert_same_bits(found, output_of(text_daemon, "reranker", TEXTS, TEXTS[::-1]))


def test_a_raw_body_is_one_text(text_daemon):
    reply = text_daemon.request("POST", INFER, TEXTS[2], {JSON_LENGTH: 0})
    found = np.frombuffer(reply.body[int(reply.headers[JSON_LENGTH]) :], np.float32)
    assert_same_bits(found, output_of(text_daemon, EMBEDDER, TEXTS)[2])
    assert reply.headers[TRUNCATED] == "0"


def element(text):
    return struct.pack("<I", len(text)) + text


@pytest.mark.parametrize(
    ("count", "data", "message"),
    [
        (1, b"abc", "takes at least 4 bytes"),
        (1 << 40, element(b"a"), "a 4-byte length before each element"),
        (1, b"plain text", "element 0 runs past the 10 bytes"),
        (1, b"\xff\xff\xff\xff", "element 0 runs past"),
        (2, element(b"abcd") + b"\0\0", "element 1 runs past"),
        (1, element(b"a") * 2, "ends after 5 bytes, but the binary data has 10"),
        (2, element(b"a") + element(b"caf\xe9"), "input 1"),
        (0, b"", "no texts"),
    ],
)
def test_bad_binary_data_is_refused(text_daemon, count, data, message):
    texts = tensor("text", [count], "BYTES", parameters={"binary_data_size": len(data)})
    head = json.dumps({"inputs": [texts]}).encode()
    reply = text_daemon.request("POST", INFER, head + data, {JSON_LENGTH: len(head)})
    assert_refused(reply, 400, message)


def test_a_text_model_refuses_numbers(text_daemon):
    with text_daemon.client() as client:
        assert "takes BYTES" in refusal(client, EMBEDDER, {"text": np.zeros(2, np.float32)})


def test_a_built_in_model_refuses_bytes(daemon):
    texts, numbers = objects(["a"]).reshape(1, 1), np.zeros((1, 1), np.float32)
    with daemon.client() as client:
        assert "x has datatype BYTES" in refusal(client, "softmax", {"x": texts})
        assert "b is BYTES" in refusal(client, "matmul", {"a": numbers, "b": texts})


def test_an_onnx_model_refuses_bytes(tmp_path):
    ports = [[(name, TensorProto.FLOAT, ["n"])] for name in "xy"]
    path = save_model(tmp_path / "relu.onnx", [helper.make_node("Relu", ["x"], ["y"])], *ports)
    with Daemon("--model", path) as daemon, daemon.client() as client:
        assert "BYTES" in refusal(client, "relu", {"x": objects(["a"] * 3000)})
