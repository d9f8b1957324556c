"""On an idle server, a request either fits or never will, and none is told to try again.

Each test sends ever larger requests across --max-inflight-bytes, so that the limit falls into each
step of serving one in turn.
"""

import gzip
import json

import grpc
import numpy as np
import pytest
from daemon import Daemon
from frames import Http2Peer
from repositories import ADMIN, adder
from rpcs import Code, stub_of
from serving import parse_model, refusal, save_model
from texts import EMBEDDER, bytes_input, model_flags
from tritonclient.grpc.service_pb2 import ModelInferRequest
from wire import SOFTMAX, softmax_json

LIMIT = 1 << 18
FLAG = "--max-inflight-bytes"
SIZES = [int(size) for size in np.geomspace(100, LIMIT, 80)]


@pytest.fixture(scope="module")
def small():
    with Daemon(*model_flags(EMBEDDER, "reranker", "classifier"), FLAG, LIMIT) as daemon:
        yield daemon


def text(size):
    return ("The quick, é fox. " * size)[:size]


def many(size):
    return [text(40)] * (size // 128 + 1)


def classes(size):
    outputs = [{"name": "y", "parameters": {"classification": size}}]
    return json.loads(softmax_json(size, outputs=outputs))


ROUTES = {
    "tokenize": ("/tokenize", lambda n: {"inputs": text(n), "model": EMBEDDER}),
    "tokenize many": ("/tokenize", lambda n: {"inputs": many(n), "model": EMBEDDER}),
    "one word": ("/embed", lambda n: {"inputs": "é" * n}),
    "embed": ("/embed", lambda n: {"inputs": many(n)}),
    "openai": ("/v1/embeddings", lambda n: {"model": EMBEDDER, "input": many(n)}),
    "predict": ("/predict", lambda n: {"inputs": [[t] for t in many(n)], "model": "classifier"}),
    "rerank": ("/rerank", lambda n: {"query": text(n), "texts": many(n), "return_text": True}),
    "cohere": ("/v2/rerank", lambda n: {"model": "reranker", "query": "a", "documents": many(n)}),
    "texts": (f"/v2/models/{EMBEDDER}/infer", lambda n: {"inputs": [bytes_input("text", many(n))]}),
    "tensors": (SOFTMAX, lambda n: json.loads(softmax_json(n))),
    "classes": (SOFTMAX, classes),
}


def assert_fit_then_never(replies):
    assert {reply.status for reply in replies} == {200, 413}, [r.status for r in replies]
    assert replies[0].status == 200


@pytest.mark.parametrize("form", ["plain", "chunked", "gzip"])
@pytest.mark.parametrize("route", ROUTES)
def test_over_http(small, route, form):
    path, make = ROUTES[route]

    def send(size):
        body = json.dumps(make(size)).encode()
        if form == "gzip":
            headers = {"Content-Encoding": "gzip", "Accept-Encoding": "gzip"}
            return small.request("POST", path, gzip.compress(body, 1), headers)
        return small.request("POST", path, iter([body]) if form == "chunked" else body)

    assert_fit_then_never([send(size) for size in SIZES[:: 1 if form == "plain" else 4]])


def test_over_http2_the_headers_count_too(small):
    with Http2Peer(small) as peer:

        def send(size):
            headers = {"padding": "p" * 6000, "Content-Length": size}
            return peer.post(SOFTMAX, softmax_json().ljust(size), headers)

        assert_fit_then_never([send(size) for size in range(LIMIT // 2, LIMIT, 6000)])


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_over_grpc(small, compression):
    codes = set()
    with stub_of(small) as stub:
        for size in SIZES:
            request = ModelInferRequest(model_name="softmax", raw_input_contents=[bytes(4 * size)])
            request.inputs.add(name="x", datatype="FP32", shape=[size])
            try:
                codes.add(stub.ModelInfer.with_call(request, compression=compression)[1].code())
            except grpc.RpcError as error:
                codes.add(error.code())
    assert codes == {Code.OK, Code.RESOURCE_EXHAUSTED}


def test_an_upload_is_not_held_in_memory():
    with Daemon(*ADMIN, FLAG, "1MiB") as daemon:
        reply = daemon.admin("PUT", "models/m", adder(1, padding=16 << 20))
        assert reply.status in (200, 201), reply.body


@pytest.mark.unsanitized
def test_a_workspace_larger_than_the_device_is_not_worth_a_retry(tmp_path):
    model = parse_model("""m (float[1] x, int64[1] shape) => (float[1] y) {
        wide = Expand(x, shape) sums = CumSum(wide, axis) y = ReduceMax(sums)
    }""", axis=np.array(0))  # fmt: skip
    flags = "--max-workspace-bytes", 1 << 52, "--max-item-flops", "1e18", "--device", "cpu"
    with Daemon("--model", save_model(tmp_path, "m", model), *flags) as daemon:
        inputs = {"x": np.ones(1, np.float32), "shape": np.array([1 << 47])}  # past any address
        assert "of workspace, and cpu has" in refusal(daemon.client(), "m", inputs, 413)
