"""Triton's extensions: statistics, classification, compression and the schedule policy."""

import gzip
import json
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http as triton
from daemon import Daemon, wait_until
from frames import infer_request, pb
from google.protobuf import json_format
from repositories import ZEROS, put, serve
from rpcs import Code, assert_fails, client_of, make_input, stub_of
from serving import concurrently, infer, refusal, texts
from texts import config_of
from wire import (
    JSON_LENGTH,
    SOFTMAX,
    Peer,
    assert_refused,
    occupy,
    one_stream_flags,
    post,
    softmax_json,
    tensor,
)

pytestmark = pytest.mark.threads


def test_statistics_count_requests_items_and_batches(tmp_path):
    put(tmp_path, "m")
    with serve(tmp_path) as daemon, daemon.client() as http, client_of(daemon) as grpc:
        for rows in 2, 2, 5:
            infer(http, "m", {"x": np.zeros((rows, 3), np.float32)})
        refusal(http, "m", {"x": np.zeros(4, np.float32)})

        (stats,) = http.get_inference_statistics("m", "1")["model_stats"]
        assert (stats["inference_count"], stats["execution_count"]) == (9, 3)
        assert abs(stats.pop("last_inference") / 1000 - time.time()) < 3600
        counts = {name: duration["count"] for name, duration in stats["inference_stats"].items()}
        assert counts == {"fail": 1, "cache_hit": 0, "cache_miss": 0} | dict.fromkeys(
            ["success", "queue", "compute_input", "compute_infer", "compute_output"], 3
        )
        sizes = [(b["batch_size"], b["compute_infer"]["count"]) for b in stats["batch_stats"]]
        assert sizes == [(2, 2), (5, 1)]

        (same,) = grpc.get_inference_statistics("m").model_stats
        same.last_inference = 0
        assert same == json_format.ParseDict(stats, pb.ModelStatistics())
        assert len(http.get_inference_statistics()["model_stats"]) == 5
        assert len(grpc.get_inference_statistics().model_stats) == 5
        assert_refused(daemon.request("GET", "/v2/models/m/versions/2/stats"), 404, "no version 2")

        buckets = {
            le: daemon.metric("tensord_batch_items_bucket", model="m", le=le) for le in "1246"
        }
        assert buckets == {"1": 0, "2": 2, "4": 2, "6": 3}
        assert daemon.metric("tensord_batch_items_sum", model="m") == 9
        for name in "queue", "compute":
            assert daemon.metric(f"tensord_{name}_seconds_bucket", model="m", le="+Inf") == 3


@pytest.mark.parametrize("form", ["json", "binary", "grpc"])
def test_classes_are_best_first_for_each_row(daemon, form):
    x = np.log(np.float32([[1, 5, 2, 2], [4, 3, 2, 1]]))
    if form == "grpc":
        wanted = tritonclient.grpc.InferRequestedOutput("y", class_count=3)
        with client_of(daemon) as client:
            reply = client.infer("softmax", [make_input("x", x)], outputs=[wanted])
    else:
        wanted = triton.InferRequestedOutput("y", form == "binary", class_count=3)
        with daemon.client() as client:
            given = triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)
            reply = client.infer("softmax", [given], outputs=[wanted])

    assert reply.as_numpy("y").astype(str).tolist() == [
        ["0.500000:1", "0.200000:2", "0.200000:3"],
        ["0.400000:0", "0.300000:1", "0.200000:2"],
    ]


@pytest.mark.parametrize(
    ("datatype", "data", "classes"),
    [
        ("FP32", [float("nan"), -1.5, 2], ["2.000000:2", "-1.500000:1", "nan:0"]),
        ("UINT64", [1, 2**64 - 1], [f"{2**64 - 1}:1", "1:0"]),
        ("INT8", list(range(-9, 9)) * 99, [f"8:{17 + 18 * i}" for i in range(5)]),
        ("INT32", [], []),
    ],
)
def test_classes_of_other_types(echo, datatype, data, classes):
    inputs = [tensor(shape=[len(data)], datatype=datatype, data=data)]
    body = {"inputs": inputs, "outputs": [{"name": "y", "parameters": {"classification": 5}}]}
    (output,) = echo.request("POST", f"/v2/models/{datatype}/infer", body).json()["outputs"]
    assert (output["datatype"], output["shape"], output["data"]) == (
        "BYTES",
        [len(classes)],
        classes,
    )


def test_a_text_classifier_knows_its_labels(text_daemon):
    labels = config_of("classifier")["id2label"]
    text = triton.InferInput("text", [1], "BYTES").set_data_from_numpy(texts(["a good film"]))
    with text_daemon.client() as client:
        wanted = triton.InferRequestedOutput("logits", class_count=1)
        (best,) = client.infer("classifier", [text], outputs=[wanted]).as_numpy("logits")[0]
    _, number, label = best.decode().split(":")
    assert label == labels[number]


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
@pytest.mark.parametrize("count", [3, 1 << 20])
def test_the_stock_client_compresses_both_ways(echo, algorithm, count):
    array = np.random.default_rng(0).integers(0, 1 << 20, count, np.int32)
    x = triton.InferInput("x", [count], "INT32").set_data_from_numpy(array)
    with echo.client() as client:
        reply = client.infer(
            "INT32",
            [x],
            request_compression_algorithm=algorithm,
            response_compression_algorithm=algorithm,
        )
    np.testing.assert_array_equal(reply.as_numpy("y"), array)


@pytest.mark.parametrize(
    ("accepted", "chosen"),
    [
        ("deflate, gzip, br", "gzip"),
        ("gzip;q=0.5, DEFLATE", "deflate"),
        ("gzip; q=0, *", "deflate"),
        ("identity, br, gzipped", None),
    ],
)
def test_only_results_are_compressed_and_as_the_client_prefers(daemon, accepted, chosen):
    headers = {"Accept-Encoding": accepted}
    reply = daemon.request("POST", SOFTMAX, softmax_json(), headers)
    assert reply.headers["Content-Encoding"] == chosen
    body = {"gzip": gzip.decompress, "deflate": zlib.decompress, None: bytes}[chosen](reply.body)
    assert json.loads(body)["outputs"][0]["data"] == [0.5, 0.5]

    assert_refused(daemon.request("POST", SOFTMAX, b"{", headers), 400)
    assert daemon.request("GET", "/v2/models/softmax", None, headers).json()["name"] == "softmax"


def test_protobuf_and_text_bodies_may_be_compressed(text_daemon):
    headers = {"Content-Encoding": "gzip", "Accept-Encoding": "gzip"}
    reply = text_daemon.request("POST", "/embed", gzip.compress(b'{"inputs":"hi"}'), headers)
    assert reply.json() == text_daemon.request("POST", "/embed", {"inputs": "hi"}).json()

    body = gzip.compress(infer_request().SerializeToString())
    reply = text_daemon.request(
        "POST", SOFTMAX, body, headers | {"Content-Type": "application/x-protobuf"}
    )
    assert pb.ModelInferResponse.FromString(gzip.decompress(reply.body)).model_name == "softmax"


def test_the_limit_on_bodies_holds_after_inflating():
    with Daemon("--max-body-bytes", "64KiB") as daemon:
        headers = {"Content-Encoding": "deflate", JSON_LENGTH: 0}
        reply = daemon.request("POST", SOFTMAX, zlib.compress(bytes(1 << 20)), headers)
        assert_refused(reply, 413, "inflates", "--max-body-bytes")


POLICIES = {
    "plain": "",
    "brief": "dynamic_batching { default_queue_policy { default_timeout_microseconds: 1000 } }",
    "firm": "dynamic_batching { default_queue_policy { max_queue_size: 1 } }",
    "patient": "max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 3600000000 }",
    "wide": "instance_group [ { count: 1 }, { kind: KIND_CPU count: 50 } ]",
}


def serve_policies(folder, *names, threads=1):
    for name in names:
        put(folder / "models", name, config=POLICIES[name])
    return serve(folder / "models", *one_stream_flags(folder), "--threads", threads)


def request_for(model, rows=1, **parameters):
    body = {"inputs": [tensor(shape=[rows, 3], data=[0] * 3 * rows)], "parameters": parameters}
    return post(f"/v2/models/{model}/infer", json.dumps(body).encode())


def wait_for_waiting(daemon, model, count):
    name = "nv_inference_pending_request_count"
    wait_until(lambda: daemon.metric(name, model=model) == count, "requests to queue")


def test_a_request_that_times_out_in_the_queue_is_never_computed(tmp_path):
    with serve_policies(tmp_path, "plain", "brief") as daemon, daemon.client() as client:
        with occupy(daemon), stub_of(daemon) as stub:
            assert "timeout expired" in refusal(client, "brief", ZEROS, 503)
            with Peer(daemon, request_for("plain", timeout=1000)) as peer:
                assert_refused(peer.reply(), 503, "timeout expired")
            request = infer_request("plain", (1, 3), parameters={"timeout": {"int64_param": 1000}})
            assert_fails(stub.ModelInfer, request, Code.DEADLINE_EXCEEDED, "timeout expired")

        assert daemon.metric("nv_inference_exec_count", model="brief") == 0
        assert daemon.metric("nv_inference_exec_count", model="plain") == 0
        with Peer(daemon, request_for("plain", priority=-1)) as peer:
            assert_refused(peer.reply(), 400, "parameter 'priority' is '-1'")


def test_a_configured_queue_has_its_size_and_takes_no_timeout_from_requests(tmp_path):
    with serve_policies(tmp_path, "firm") as daemon, daemon.client() as client:
        with occupy(daemon):
            first = Peer(daemon, request_for("firm", timeout=1))
            wait_for_waiting(daemon, "firm", 1)
            assert "max_queue_size" in refusal(client, "firm", ZEROS, 503)
        with first:
            assert first.reply().status == 200


def test_priorities_get_batches_of_their_own_in_order(tmp_path):
    with serve_policies(tmp_path, "plain") as daemon, ThreadPoolExecutor(1) as pool:
        with occupy(daemon):
            peers = []
            for rows, priority in (1, 3), (2, 0), (4, 1), (8, 1):
                peers.append(Peer(daemon, request_for("plain", rows, priority=priority)))
                wait_for_waiting(daemon, "plain", len(peers))
            trace = pool.submit(daemon.admin, "GET", "trace?seconds=60")
            daemon.wait_for_log("tracing")

        for peer in peers:
            with peer:
                assert peer.reply().status == 200
        daemon.process.terminate()
        events = trace.result().json()["traceEvents"]
        daemon.process.wait()

    batches = [
        e["args"]["detail"] for e in events if (e.get("cat"), e["name"]) == ("batch", "plain")
    ]
    assert batches == ["12 items", "2 items", "1 items"]


def test_a_delay_gathers_a_full_batch_on_an_idle_device(tmp_path):
    with serve_policies(tmp_path, "patient") as daemon:
        concurrently(daemon, [lambda client: infer(client, "patient", ZEROS)] * 8, 4)
        assert daemon.metric("nv_inference_exec_count", model="patient") == 2


def test_unloading_ends_a_delay(tmp_path):
    with (
        serve_policies(tmp_path, "patient") as daemon,
        Peer(daemon, request_for("patient")) as peer,
    ):
        wait_for_waiting(daemon, "patient", 1)
        assert daemon.admin("DELETE", "models/patient").status == 200
        assert peer.reply().status == 200


def test_every_reply_on_a_stream_is_marked_final(daemon):
    with stub_of(daemon) as stub:
        replies = list(stub.ModelStreamInfer(iter([infer_request(), infer_request("absent")])))
    assert [r.infer_response.parameters["triton_final_response"].bool_param for r in replies] == [
        True
    ] * 2


def test_instances_are_streams_up_to_the_threads(tmp_path):
    with serve_policies(tmp_path, "wide", threads=3) as daemon:
        assert daemon.admin("GET", "devices").json()["devices"][0]["streams"] == 3
        with occupy(daemon), daemon.client() as client:
            assert infer(client, "wide", ZEROS)["y"].tolist() == [[1, 1, 1]]
