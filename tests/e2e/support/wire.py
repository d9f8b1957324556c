"""Requests as bytes, replies from plain sockets, and small models, for the tests of the server."""

import http.client
import json

import numpy as np
import onnx
from daemon import Reply, wait_until
from onnx import TensorProto, helper
from tritonclient.utils import triton_to_np_dtype

JSON_LENGTH = "Inference-Header-Content-Length"
SOFTMAX = "/v2/models/softmax/infer"
SLOW = "/v2/models/slow/infer"
LIVE = b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"

INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
ONNX_TYPES = {name: getattr(TensorProto, name) for name in ["BOOL", *INTEGERS]} | {
    "FP16": TensorProto.FLOAT16,
    "BF16": TensorProto.BFLOAT16,
    "FP32": TensorProto.FLOAT,
    "FP64": TensorProto.DOUBLE,
}
ODD_NAME = 'org/é "m"'


def extremes(datatype):
    dtype = triton_to_np_dtype(datatype)
    if datatype == "BOOL":
        return np.array([True, False, True])
    if datatype in INTEGERS:
        info = np.iinfo(dtype)
        return np.array([info.min, info.max, info.max - 1, 0, 1], dtype)
    info = np.finfo(dtype)
    special = [np.nan, np.inf, -np.inf, -0.0, info.max, info.smallest_subnormal]
    return np.array([*special, *np.random.default_rng(1).normal(size=5000)], dtype)


def tensor(name="x", shape=(2,), datatype="FP32", **rest):
    return {"name": name, "shape": list(shape), "datatype": datatype} | rest


def softmax_json(count=2, **rest):
    return json.dumps({"inputs": [tensor(shape=[count], data=[0] * count)]} | rest).encode()


def post(path, body, headers=None):
    fields = {"Host": "localhost", "Content-Length": len(body)} | (headers or {})
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + body


def raw_softmax(count):
    """A request whose reply is as large as itself."""
    return post(SOFTMAX, np.zeros(count, np.float32).tobytes(), {JSON_LENGTH: 0})


def slow_request(size):
    return post(SLOW, np.zeros(size, np.float32).tobytes(), {JSON_LENGTH: 0})


class Peer:
    """A client's end of one connection."""

    def __init__(self, daemon, first_bytes=b""):
        self.socket = daemon.connect()
        self.stream = self.socket.makefile("rb")
        self.send(first_bytes)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self.stream.close()
        self.socket.close()

    def send(self, data):
        if data:
            self.socket.sendall(data)

    def reply(self, has_body=True):
        version, status, _ = self.stream.readline().split(b" ", 2)
        assert version == b"HTTP/1.1"
        headers = http.client.parse_headers(self.stream)
        length = int(headers["Content-Length"]) if has_body else 0
        return Reply(int(status), headers, self.stream.read(length))

    def is_at_end(self):
        return self.stream.read(1) == b""


def assert_refused(reply, status, *parts):
    assert reply.status == status, reply.body
    for part in parts:
        assert part in reply.error
    if status == 503:
        assert reply.headers["Retry-After"] == "1"


def save_model(path, nodes, inputs, outputs):
    """`inputs` and `outputs` are lists of (name, ONNX type, shape)."""
    inputs, outputs = ([helper.make_tensor_value_info(*p) for p in ps] for ps in (inputs, outputs))
    graph = helper.make_graph(nodes, "test", inputs, outputs)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def echo_flags(folder):
    """Serves an identity for each datatype, named after it, and FP32's again as ODD_NAME."""
    flags = []
    for name, kind in ONNX_TYPES.items():
        nodes = [helper.make_node("Identity", ["x"], ["y"])]
        ports = [("x", kind, ["n"])], [("y", kind, ["n"])]
        flags += ["--model", save_model(folder / f"{name}.onnx", nodes, *ports)]
    return *flags, "--model", f"{ODD_NAME}={folder}/FP32.onnx"


def save_slow_model(folder):
    """A chain of a thousand products of size n, from an input of only n floats."""
    nodes = [
        helper.make_node("Transpose", ["x"], ["row"]),
        helper.make_node("MatMul", ["x", "row"], ["p0"]),
        *(helper.make_node("MatMul", [f"p{i}", "p0"], [f"p{i + 1}"]) for i in range(1000)),
    ]
    ports = [("x", TensorProto.FLOAT, ["n", 1])], [("p1000", TensorProto.FLOAT, ["n", "n"])]
    return save_model(folder / "slow.onnx", nodes, *ports)


def one_stream_flags(folder):
    """For a daemon that `occupy` can hold up."""
    return "--model", save_slow_model(folder), "--device=cpu", "--threads=1", "--yield-after=1h"


def wait_for_no_memory_held(daemon):
    wait_until(lambda: daemon.metric("tensord_inflight_bytes") == 0, "memory to be returned")


def assert_recovers(daemon):
    wait_until(lambda: daemon.request("GET", "/v2").status == 200, "a free place")
    wait_until(lambda: daemon.metric("tensord_open_connections") == 1, "connections to close")
    wait_for_no_memory_held(daemon)
    assert daemon.request("POST", SOFTMAX, softmax_json()).json()["outputs"][0]["data"] == [0.5] * 2


def pending(daemon):
    return daemon.metric("nv_inference_pending_request_count", model="slow")


def occupy(daemon):
    """Keeps the daemon computing until the peer that this returns is closed."""
    size = 1024
    peer = Peer(daemon, slow_request(size))
    wait_until(lambda: daemon.metric("tensord_inflight_bytes") > 4 * size * size, "its output")
    wait_until(lambda: pending(daemon) == 0, "the long request to start")
    return peer
