"""gRPC with the stock clients, and protobuf over plain HTTP."""

import asyncio
import json
import queue
import shutil
import subprocess
import time

import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio
from daemon import PATIENCE_S, Daemon, wait_until
from frames import infer_request, pb, wait_for_cancellations
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from rpcs import Code, assert_fails, channel_to, client_of, make_input, stub_of
from serving import infer
from texts import EMBEDDER, TEXTS, assert_same_bits, output_of
from tritonclient.grpc import service_pb2_grpc
from tritonclient.utils import InferenceServerException
from wire import (
    ONNX_TYPES,
    SOFTMAX,
    assert_refused,
    extremes,
    occupy,
    one_stream_flags,
    pending,
    save_slow_model,
    wait_for_no_memory_held,
)

pytestmark = pytest.mark.threads

PROTOBUF = {"Content-Type": "application/x-protobuf"}
TYPED_FIELDS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(["INT8", "INT16", "INT32"], "int_contents"),
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], "uint_contents"),
    **{name: f"{name.lower()}_contents" for name in ["INT64", "UINT64", "FP32", "FP64"]},
}


def test_health_and_metadata(daemon):
    with client_of(daemon) as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert client.is_model_ready("softmax")
        assert client.is_model_ready("softmax", "1")
        assert not client.is_model_ready("softmax", "2")
        assert not client.is_model_ready("absent")
        assert client.get_server_metadata(as_json=True) == daemon.request("GET", "/v2").json()

        metadata = client.get_model_metadata("matmul", as_json=True)
        for port in metadata["inputs"] + metadata["outputs"]:
            port["shape"] = [int(size) for size in port["shape"]]
        assert metadata == daemon.request("GET", "/v2/models/matmul").json()
        with pytest.raises(InferenceServerException, match=r"NOT_FOUND.*unknown model 'absent'"):
            client.get_model_metadata("absent")


def test_the_health_service(daemon):
    with channel_to(daemon) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        for service in "", "inference.GRPCInferenceService":
            reply = check(health_pb2.HealthCheckRequest(service=service))
            assert reply.status == reply.SERVING
        assert_fails(check, health_pb2.HealthCheckRequest(service="a"), Code.NOT_FOUND, "'a'")


def test_while_loading_it_is_live_and_not_ready(tmp_path):
    path = save_slow_model(tmp_path)
    flags = [f"--model=m{i}={path}" for i in range(2000)]
    with Daemon(*flags, wait_ready=False) as daemon, channel_to(daemon) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        assert stub.ServerLive(pb.ServerLiveRequest()).live
        assert not stub.ServerReady(pb.ServerReadyRequest()).ready
        assert not stub.ModelReady(pb.ModelReadyRequest(name="m1999")).ready
        assert_fails(stub.ModelInfer, infer_request("m1999"), Code.UNAVAILABLE, "still loading")
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert reply.status == reply.NOT_SERVING


@pytest.mark.parametrize(
    "name",
    [
        "TraceSetting",
        "SystemSharedMemoryStatus",
    ],
)
def test_other_rpcs_are_unimplemented(daemon, name):
    with stub_of(daemon) as stub:
        message = f"{name} is not supported; this service has ModelInfer, "
        assert_fails(
            getattr(stub, name), getattr(pb, f"{name}Request")(), Code.UNIMPLEMENTED, message
        )


@pytest.mark.parametrize("datatype", ONNX_TYPES)
def test_every_datatype_crosses_raw_and_typed_and_returns_raw(echo, datatype):
    array = np.arange(5, dtype=np.uint16) if datatype == "BF16" else extremes(datatype)
    x = {"name": "x", "datatype": datatype, "shape": array.shape}
    requests = [pb.ModelInferRequest(inputs=[x], raw_input_contents=[array.tobytes()])]
    if field := TYPED_FIELDS.get(datatype):
        requests.append(pb.ModelInferRequest(inputs=[x | {"contents": {field: array.tolist()}}]))

    with stub_of(echo) as stub:
        for request in requests:
            request.model_name, request.id = datatype, "é"
            assert stub.ModelInfer(request) == pb.ModelInferResponse(
                model_name=datatype,
                model_version="1",
                id="é",
                outputs=[x | {"name": "y"}],
                raw_output_contents=[array.tobytes()],
            )


@pytest.mark.parametrize("padding", range(4))
def test_several_inputs_at_any_alignment(daemon, padding):
    a, b = np.random.default_rng(1).normal(size=(2, 9, 9)).astype(np.float32)
    with client_of(daemon) as client, daemon.client() as http:
        reply = client.infer(
            "matmul",
            [make_input("a", a), make_input("b", b)],
            outputs=[triton.InferRequestedOutput("c")],
            request_id="i" * padding,
            priority=1,
            timeout=10**9,
        )
        assert_same_bits(reply.as_numpy("c"), infer(http, "matmul", {"a": a, "b": b})["c"])


@pytest.mark.parametrize("axis", [{"int64_param": -2}, {"uint64_param": 0}])
def test_parameters_reach_the_model(daemon, axis):
    parameters = {"axis": axis, "unknown": {"double_param": 0.5}, "empty": {}}
    with stub_of(daemon) as stub:
        reply = stub.ModelInfer(infer_request(shape=(4, 2), parameters=parameters))
    assert reply.raw_output_contents == [np.full(8, 0.25, np.float32).tobytes()]


def test_texts_cross_raw_and_typed(text_daemon):
    parameters = {"normalize": False, "dimensions": 4, "truncation_direction": "left"}
    expected = output_of(text_daemon, EMBEDDER, TEXTS, **parameters)
    texts = [text.encode() for text in TEXTS]
    with client_of(text_daemon) as client:
        raw = make_input("text", np.array(texts, object), "BYTES")
        reply = client.infer(EMBEDDER, [raw], parameters=parameters)
        assert_same_bits(reply.as_numpy("embedding"), expected)

    typed = {"name": "text", "datatype": "BYTES", "shape": [len(texts)]}
    typed["contents"] = {"bytes_contents": texts}
    with stub_of(text_daemon) as stub:
        reply = stub.ModelInfer(pb.ModelInferRequest(model_name=EMBEDDER, inputs=[typed]))
        assert reply.raw_output_contents == [output_of(text_daemon, EMBEDDER, TEXTS).tobytes()]


@pytest.mark.parametrize(
    ("changes", "raw", "message"),
    [
        ({}, [bytes(7)], "input 'x': FP32 [2] takes 8 bytes, but the binary data has 7"),
        ({}, [bytes(8)] * 2, "inputs has 1 entries, but raw_input_contents has 2"),
        ({}, [], "shape [2] has 2 elements, but fp32_contents has 0"),
        ({"contents": {"fp32_contents": [1, 2]}}, [bytes(8)], "found both"),
        ({"contents": {"int_contents": [1, 2]}}, [], "goes in fp32_contents, not in int_contents"),
        ({"datatype": "INT8", "contents": {"int_contents": [1, 128]}}, [], "element 1 is 128"),
        ({"datatype": "FP16"}, [], "FP16 has no typed contents"),
        ({"datatype": "FLOAT"}, [bytes(8)], "'FLOAT' is not one of"),
        ({"datatype": "BYTES"}, [b"\xff" * 8], "element 0 runs past"),
        ({"shape": [1] * 9}, [bytes(4)], "9 dimensions"),
        ({"shape": [-1]}, [b""], "[-1]"),
        ({"name": "z"}, [bytes(8)], "'z'"),
    ],
)
def test_a_bad_input_is_an_invalid_argument(daemon, changes, raw, message):
    x = {"name": "x", "datatype": "FP32", "shape": [2]} | changes
    request = pb.ModelInferRequest(model_name="softmax", inputs=[x], raw_input_contents=raw)
    failures = daemon.metric("nv_inference_request_failure")
    with stub_of(daemon) as stub:
        assert_fails(stub.ModelInfer, request, Code.INVALID_ARGUMENT, message)
    assert daemon.metric("nv_inference_request_failure") == failures + 1


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_32_mb_cross_both_ways(echo, compression):
    array = np.arange(8 << 20, dtype=np.int32) >> (12 if compression else 0)
    with client_of(echo) as client:
        inputs = [make_input("x", array, "INT32")]
        reply = client.infer("INT32", inputs, compression_algorithm=compression)
    assert np.array_equal(reply.as_numpy("y"), array)


def test_a_large_tensor_is_held_once():
    with Daemon("--max-inflight-bytes", "9MiB") as daemon, stub_of(daemon) as stub:
        for padding in range(4):
            reply = stub.ModelInfer(infer_request(shape=[1 << 20], id="i" * padding))
            assert len(reply.raw_output_contents[0]) == 4 << 20


def test_a_message_over_the_limit_exhausts_a_resource():
    with Daemon("--max-body-bytes", "1kB") as daemon, stub_of(daemon) as stub:
        request = infer_request(shape=[3 << 20])
        assert_fails(stub.ModelInfer, request, Code.RESOURCE_EXHAUSTED, "--max-body-bytes")


def test_a_stream_answers_in_order_and_outlives_a_failed_request(echo):
    results = queue.Queue()
    sizes = [1 << 20 if i % 100 == 0 else i for i in range(300)]
    with client_of(echo) as client:
        client.start_stream(lambda result, error: results.put(error or result))
        for i, size in enumerate(sizes):
            x = make_input("x", np.full(size, i, np.float32))
            model = "absent" if i == 7 else "FP32"
            client.async_stream_infer(
                model, [x], request_id=str(i), enable_empty_final_response=True
            )

        for i, size in enumerate(sizes):
            result = results.get(timeout=PATIENCE_S)
            if i == 7:
                assert "unknown model 'absent'" in result.message()
            else:
                assert result.get_response().id == str(i)
                assert np.array_equal(result.as_numpy("y"), np.full(size, i))


def test_a_failure_on_a_stream_has_its_id_and_stays_utf8(daemon):
    with stub_of(daemon) as stub:
        requests = [infer_request("中" * 100, id="a"), infer_request(id="b")]
        failed, served = stub.ModelStreamInfer(iter(requests))
    assert (failed.infer_response.id, served.infer_response.id) == ("a", "b")
    assert "unknown model '中" in failed.error_message
    assert not served.error_message


def test_the_aio_client(daemon):
    x = make_input("x", np.zeros(4, np.float32))

    async def requests():
        for _ in range(3):
            yield {"model_name": "softmax", "inputs": [x]}

    async def work():
        async with client_of(daemon, tritonclient.grpc.aio) as client:
            assert await client.is_server_ready()
            replies = await asyncio.gather(*(client.infer("softmax", [x]) for _ in range(200)))
            return replies + [reply async for reply, _ in client.stream_infer(requests())]

    assert [reply.as_numpy("y").tolist() for reply in asyncio.run(work())] == [[0.25] * 4] * 203


def test_cancelling_takes_work_out_of_the_queue_and_a_full_one_is_unavailable(tmp_path):
    flags = *one_stream_flags(tmp_path), "--max-queue-requests", 3
    request = infer_request("slow", (2, 1))
    with Daemon(*flags) as daemon, stub_of(daemon) as stub, occupy(daemon):
        calls = stub.ModelInfer.future(request), stub.ModelStreamInfer(iter([request] * 2))
        wait_until(lambda: pending(daemon) == 3, "the requests to queue")
        assert_fails(stub.ModelInfer, request, Code.UNAVAILABLE, "--max-queue-requests")

        for call in calls:
            call.cancel()
        wait_for_cancellations(daemon, 3)
        assert pending(daemon) == 0


def test_deadlines_around_the_service_time_leave_nothing_behind():
    request = infer_request(shape=[20_000])
    with Daemon() as daemon, stub_of(daemon) as stub:
        expected = stub.ModelInfer(request)
        started = time.monotonic()
        stub.ModelInfer(request)
        service_s = time.monotonic() - started

        for factors in np.geomspace(0.1, 30, 400).reshape(8, -1).T:
            calls = [stub.ModelInfer.future(request, timeout=service_s * f) for f in factors]
            for call in calls:
                assert call.code() == Code.DEADLINE_EXCEEDED or call.result() == expected
        assert stub.ModelInfer(request) == expected
        wait_for_no_memory_held(daemon)


def fields_of(message):
    return {(f.name, f.number, f.type, f.is_repeated) for f in message.fields}


def test_reflection_describes_what_the_stock_schemas_do(daemon):
    with channel_to(daemon) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        pool = DescriptorPool(database)
        services = [pool.FindServiceByName(name) for name in database.get_services()]
        with pytest.raises(KeyError):
            pool.FindMessageTypeByName("inference.ModelInfe")
        assert [service.name for service in services] == [
            "GRPCInferenceService",
            "Health",
            "ServerReflection",
        ]

    for service, stock in zip(services[:2], [pb, health_pb2], strict=True):
        for message in service.file.message_types_by_name.values():
            theirs = stock.DESCRIPTOR.pool.FindMessageTypeByName(message.full_name)
            assert fields_of(message) <= fields_of(theirs)
            for nested in message.nested_types:
                assert fields_of(nested) <= fields_of(theirs.nested_types_by_name[nested.name])


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_grpcurl(daemon):
    def grpcurl(*arguments, data=None):
        options = ["-plaintext", *(["-d", json.dumps(data)] if data else [])]
        command = ["grpcurl", *options, daemon.address, *arguments]
        return subprocess.check_output(command, text=True, timeout=PATIENCE_S)

    assert "inference.GRPCInferenceService\n" in grpcurl("list")
    assert "rpc ModelStreamInfer ( stream" in grpcurl("describe")
    assert "string datatype = 2" in grpcurl(
        "describe", "inference.ModelInferRequest.InferInputTensor"
    )
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}

    x = {"name": "x", "datatype": "FP32", "shape": [1], "contents": {"fp32_contents": [3]}}
    request = {"model_name": "softmax", "inputs": [x]}
    assert '"AACAPw=="' in grpcurl("inference.GRPCInferenceService/ModelInfer", data=request)


def test_protobuf_over_plain_http(daemon):
    def post(request):
        return daemon.request("POST", SOFTMAX, request.SerializeToString(), PROTOBUF)

    with stub_of(daemon) as stub:
        expected = stub.ModelInfer(infer_request(id="7"))
    for name in "softmax", "":
        reply = post(infer_request(name, id="7"))
        assert (reply.status, reply.headers["Content-Type"]) == (200, "application/x-protobuf")
        assert pb.ModelInferResponse.FromString(reply.body) == expected

    assert_refused(post(infer_request("matmul")), 400, "'softmax', but model_name is 'matmul'")
    assert_refused(daemon.request("POST", SOFTMAX, b"{}", PROTOBUF), 400, "malformed protobuf")
