"""The Open Inference Protocol's routes, with the stock clients and by hand."""

import asyncio
import json

import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio
from tritonclient.utils import InferenceServerException
from wire import (
    JSON_LENGTH,
    ODD_NAME,
    ONNX_TYPES,
    SOFTMAX,
    assert_refused,
    extremes,
    softmax_json,
    tensor,
)

pytestmark = pytest.mark.threads

EXTENSIONS = ["binary_tensor_data", "classification", "model_configuration", "model_repository"]
EXTENSIONS += ["model_repository(unload_dependents)", "parameters", "schedule_policy", "sequence"]
EXTENSIONS += ["statistics"]


def make_input(name, array, datatype="FP32", binary=True):
    result = triton.InferInput(name, list(array.shape), datatype)
    return result.set_data_from_numpy(array, binary_data=binary)


def test_health_and_metadata(daemon):
    client = daemon.client()
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("softmax", "1")
    assert not client.is_model_ready("softmax", "2")
    assert not client.is_model_ready("absent")
    assert daemon.request("GET", "/v2/models/softmax/ready").json() == {"ready": True}
    assert client.get_server_metadata()["extensions"] == EXTENSIONS

    metadata = client.get_model_metadata("bmm_rrr_k1_tanh")
    assert (metadata["name"], metadata["versions"]) == ("bmm_rrr_k1_tanh", ["1"])
    assert [port["name"] for port in metadata["inputs"]] == ["a", "b"]
    assert metadata["outputs"] == [tensor("c", [-1, -1, -1])]


@pytest.mark.parametrize("binary_out", [False, True])
@pytest.mark.parametrize("binary_in", [False, True])
@pytest.mark.parametrize("datatype", [name for name in ONNX_TYPES if name != "BF16"])
def test_every_datatype_comes_back_bit_for_bit(echo, datatype, binary_in, binary_out):
    x = extremes(datatype)
    outputs = [triton.InferRequestedOutput("y", binary_data=binary_out)]
    result = echo.client().infer(datatype, [make_input("x", x, datatype, binary_in)], "", outputs)
    assert ("data" in result.get_output("y")) != binary_out
    assert result.as_numpy("y").tobytes() == x.tobytes()


def test_bf16_is_rounded_from_json_and_read_from_bytes(echo):
    path = "/v2/models/BF16/infer"
    inputs = [tensor(datatype="BF16", data=[1.5, -257.5])]
    assert echo.request("POST", path, {"inputs": inputs}).json()["outputs"] == [
        tensor("y", datatype="BF16", data=[1.5, -258])
    ]
    reply = echo.request("POST", path, b"\xc0\x3f\x81\xc3", {JSON_LENGTH: "0"})
    assert reply.headers["Content-Type"] == "application/octet-stream"
    assert reply.body[int(reply.headers[JSON_LENGTH]) :] == b"\xc0\x3f\x81\xc3"


def test_a_name_may_hold_slashes_spaces_and_quotes(echo):
    client = echo.client()
    assert client.get_model_metadata(ODD_NAME, "1")["name"] == ODD_NAME
    result = client.infer(ODD_NAME, [make_input("x", np.ones(1, np.float32))], request_id="é\n")
    response = result.get_response()
    assert (response["model_name"], response["model_version"]) == (ODD_NAME, "1")
    assert response["id"] == "é\n"
    assert echo.metric("nv_inference_request_success", model=ODD_NAME) == 1


@pytest.mark.parametrize("padding", range(4))
def test_json_and_binary_inputs_mix_at_any_alignment(daemon, padding):
    a = np.arange(6, dtype=np.float32).reshape(2, 3)
    inputs = [make_input("b", a.T, binary=False), make_input("a", a)]
    result = daemon.client().infer("matmul", inputs, request_id="i" * (1 + padding))
    np.testing.assert_array_equal(result.as_numpy("c"), a @ a.T)


def test_nested_data_keys_in_any_order_and_a_byte_order_mark(daemon):
    request = {"parameters": {"axis": 0}, "inputs": [tensor(shape=[1, 2], data=[[3, 4]])]}
    body = json.dumps(request, sort_keys=True, indent=2).encode("utf-8-sig")
    reply = daemon.request("POST", SOFTMAX, body)
    assert reply.json()["outputs"] == [tensor("y", [1, 2], data=[1, 1])]


def test_the_asynchronous_client(daemon):
    async def infer(client, count):
        result = await client.infer("softmax", [make_input("x", np.zeros(count, np.float32))])
        np.testing.assert_allclose(result.as_numpy("y"), np.full(count, 1 / count), rtol=1e-5)

    async def main():
        async with tritonclient.http.aio.InferenceServerClient(daemon.address) as client:
            assert await client.is_server_ready()
            assert (await client.get_model_metadata("softmax"))["name"] == "softmax"
            await asyncio.gather(*(infer(client, 1 + i**3) for i in range(64)))
            with pytest.raises(InferenceServerException, match="unknown model 'absent'"):
                await client.get_model_metadata("absent")

    asyncio.run(main())


def one(**fields):
    return {"inputs": [tensor(**{"data": [1, 2]} | fields)]}


BAD_REQUESTS = [
    (b"", "expected an object at byte 0 of the JSON, found its end"),
    (b'{"inputs":[{"name":"x",}]}', "input 'x': expected a string at byte 23"),
    (b'{"inputs":a\xff\xe2\x82}', "found 'a\ufffd\ufffd\ufffd}'"),
    (b'{"x":' + b"[" * 100_000, "limit of 64 (--max-json-depth)"),
    (b'{"inputs":[],"inputs":[]}', '"inputs" comes twice'),
    (softmax_json().decode().encode("utf-16"), "UTF-16"),
    (softmax_json() + b"}", "expected nothing more"),
    ({}, 'has no "inputs"'),
    ({"inputs": []}, "input 'x' is missing"),
    ({"inputs": [{"shape": []}]}, 'inputs[0]: the object at byte 12 of the JSON has no "name"'),
    ({"inputs": one()["inputs"] * 2}, "input 'x' is given twice"),
    (one(name="z"), "'z'"),
    (one(datatype="float32"), "the datatype 'float32' is not one of BOOL, UINT8"),
    (one(datatype="INT32"), "INT32"),
    (one(shape=[], data=[1]), "rank"),
    (one(shape=[1] * 9), "rank is over the limit of 8"),
    (one(shape=[-2]), "shape [-2] has a negative dimension"),
    (one(shape=[2**32, 2**32]), "overflows"),
    (one(shape=[2**64]), "18446744073709551616 at byte 36 of the JSON does not fit in INT64"),
    (one(shape=[10**10]), "shape [10000000000] has 10000000000 elements, but the data has 2"),
    (one(data=[1, "2"]), "expected a number"),
    (one(data=[1, 1e39]), "does not fit in FP32"),
    (one(data=None), "expected either data or binary_data_size, found neither"),
    (one(parameters={"binary_data_size": 8}), "found both"),
    (one() | {"outputs": [{"name": "z"}]}, "'z'"),
    (one() | {"outputs": [{"name": "y", "parameters": {"classification": -1}}]}, "UINT64"),
    (one() | {"parameters": {"axis": [0]}}, "parameter 'axis': expected a number, a string"),
]


@pytest.mark.parametrize(("body", "message"), BAD_REQUESTS, ids=range(len(BAD_REQUESTS)))
def test_a_bad_request_is_refused_with_its_cause(daemon, body, message):
    assert_refused(daemon.request("POST", SOFTMAX, body), 400, message)


@pytest.mark.parametrize(
    ("declared", "sent", "length", "message"),
    [
        (7, 7, None, "input 'x': FP32 [2] takes 8 bytes, but the binary data has 7"),
        (8, 7, None, "binary_data_size is 8, but only 7 bytes are left"),
        (8, 9, None, "9 bytes follow the JSON, but the binary inputs take only 8"),
        (-8, 8, None, "does not fit in UINT64"),
        (8, 8, "999", "is 999, but the body has only"),
        (8, 8, "-1", "must be a number of bytes, not '-1'"),
        (8, 8, "5", "at byte 5 of the JSON, found its end"),
    ],
)
def test_a_wrong_byte_count_is_refused(daemon, declared, sent, length, message):
    head = json.dumps(one(data=None, parameters={"binary_data_size": declared})).encode()
    reply = daemon.request("POST", SOFTMAX, head + bytes(sent), {JSON_LENGTH: length or len(head)})
    assert_refused(reply, 400, message)


@pytest.mark.parametrize(
    ("path", "headers", "status", "message"),
    [
        ("/v3", {}, 404, "no route for POST /v3"),
        ("/v2/models/absent/infer", {}, 404, "unknown model 'absent'; the models are"),
        ("/v2/models/%ff/infer", {}, 404, "unknown model '\ufffd'"),
        ("/v2/models/%f/infer", {}, 400, "percent-encoding"),
        ("/v2/models/softmax/versions/2/infer", {}, 404, "has no version 2"),
        ("/v2/models/matmul/infer", {JSON_LENGTH: 0}, 400, "model 'matmul' takes 2"),
        (SOFTMAX, {"Content-Encoding": "br"}, 415, "'br' is not supported"),
        (SOFTMAX, {"Content-Encoding": "gzip"}, 400, "malformed gzip data"),
        (SOFTMAX, {"Content-Type": "application/grpc"}, 415, "gRPC has its own paths"),
    ],
)
def test_a_wrong_path_or_header_is_refused(daemon, path, headers, status, message):
    assert_refused(daemon.request("POST", path, softmax_json(), headers), status, message)


@pytest.mark.parametrize(
    ("method", "path", "allowed"), [("GET", SOFTMAX, "POST"), ("PUT", "/v2", "GET, HEAD")]
)
def test_a_wrong_method_is_told_the_right_ones(daemon, method, path, allowed):
    reply = daemon.request(method, path)
    assert_refused(reply, 405, f"takes {allowed}, not {method}")
    assert reply.headers["Allow"] == allowed
