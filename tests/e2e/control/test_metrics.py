"""/metrics."""

import pytest
from daemon import Daemon, wait_until
from repositories import put, serve
from serving import parse_model, save_model
from wire import (
    LIVE,
    SLOW,
    SOFTMAX,
    Peer,
    occupy,
    one_stream_flags,
    pending,
    post,
    slow_request,
    softmax_json,
    tensor,
)

pytestmark = pytest.mark.threads


def test_each_request_is_counted_once_under_its_model():
    with Daemon("--max-body-bytes", "1MiB") as daemon:
        for _ in range(3):
            assert daemon.request("POST", SOFTMAX, softmax_json(10_000)).status == 200
        assert daemon.request("POST", SOFTMAX, b"{").status == 400
        assert daemon.request("POST", SOFTMAX, b"{}", {"Content-Encoding": "br"}).status == 415
        assert daemon.request("POST", SOFTMAX, bytes(2 << 20)).status == 413

        def count(name):
            return daemon.metric(f"nv_inference_{name}", model="softmax", version="1")

        assert count("request_success") == count("count") == count("exec_count") == 3
        assert count("request_failure") == 3
        assert count("pending_request_count") == 0
        assert count("request_duration_us") >= count("compute_infer_duration_us") > 0
        assert count("request_duration_us") >= count("queue_duration_us")
        assert daemon.metric("nv_inference_request_success", model="matmul") == 0


def test_gauges_follow_connections_and_their_memory():
    with Daemon() as daemon:
        with Peer(daemon, LIVE), Peer(daemon, post(SOFTMAX, bytes(100_000))[:-1]):
            wait_until(lambda: daemon.metric("tensord_open_connections") == 3, "three connections")
            wait_until(lambda: daemon.metric("tensord_inflight_bytes") >= 100_000, "the body")
        wait_until(lambda: daemon.metric("tensord_open_connections") == 1, "one connection")
        assert daemon.metric("tensord_inflight_bytes") == 0


def test_failures_have_tritons_reasons(tmp_path):
    def reasons(model):
        return [
            daemon.metric("nv_inference_request_failure", model=model, version="1", reason=reason)
            for reason in ("REJECTED", "CANCELED", "BACKEND", "OTHER")
        ]

    model = parse_model("m (float[2] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
    flags = "--model", save_model(tmp_path, "pick", model), "--max-queue-requests", 1
    with Daemon(*one_stream_flags(tmp_path), *flags) as daemon:
        assert reasons("pick") == [0, 0, 0, 0]
        inputs = [tensor(data=[1, 2]), tensor("i", [1], "INT64", data=[7])]
        assert daemon.request("POST", "/v2/models/pick/infer", {"inputs": inputs}).status == 400
        assert reasons("pick") == [0, 0, 1, 0]
        assert daemon.request("POST", "/v2/models/pick/infer", {"inputs": []}).status == 400
        assert reasons("pick") == [0, 0, 1, 1]

        with occupy(daemon):
            late = {"inputs": [tensor(shape=[1, 1], data=[1])], "parameters": {"timeout": 1}}
            assert "timeout expired" in daemon.request("POST", SLOW, late).error
            with Peer(daemon, slow_request(2)):
                wait_until(lambda: pending(daemon) == 1, "the request to queue")
                assert daemon.metric("vllm:num_requests_waiting") == 1
                assert daemon.metric("vllm:num_requests_running") == 1
                assert daemon.metric("tensord_running_requests", model="slow") == 1
                assert "queue is full" in daemon.request("POST", SLOW, late).error
            wait_until(lambda: reasons("slow") == [2, 1, 0, 0], "the cancellation")

            (stats,) = daemon.request("GET", "/v2/models/slow/stats").json()["model_stats"]
            assert stats["inference_stats"]["fail"]["count"] == 3


def test_metric_tags_become_labels_as_in_triton(tmp_path):
    tags = [("team", "old"), ("team", 'a \\"b\\"'), ("no-label", "x"), ("split", "a\\nb")]
    put(
        tmp_path, "m", config="".join(f'metric_tags {{ key: "{k}" value: "{v}" }}' for k, v in tags)
    )
    with serve(tmp_path) as daemon:
        page = daemon.request("GET", "/metrics").body.decode()
        assert 'nv_inference_count{model="m",version="1",_team="a \\"b\\""} 0\n' in page
        assert daemon.metric("nv_inference_request_failure", _team='a "b"', reason="OTHER") == 0
        config = daemon.request("GET", "/v2/models/m/config").json()
        assert config["metric_tags"] == {"team": 'a "b"'}
        assert "the metric tag 'no-label' is skipped" in daemon.log()
