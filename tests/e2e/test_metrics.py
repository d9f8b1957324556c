"""/metrics."""

import pytest
from daemon import Daemon, wait_until
from wire import LIVE, SOFTMAX, Peer, post, softmax_json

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
