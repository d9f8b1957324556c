"""Limits, time-outs, overload, and clients that leave."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from daemon import Daemon, wait_until
from wire import (
    LIVE,
    SOFTMAX,
    Peer,
    assert_refused,
    occupy,
    one_stream_flags,
    pending,
    post,
    raw_softmax,
    slow_request,
    softmax_json,
    tensor,
    wait_for_no_memory_held,
)

pytestmark = pytest.mark.threads


def outer_product(size):
    inputs = [tensor("a", [size, 1], data=[1] * size), tensor("b", [1, size], data=[1] * size)]
    return "POST", "/v2/models/matmul/infer", {"inputs": inputs}


def test_a_body_may_reach_its_limit_and_not_pass_it():
    with Daemon("--max-body-bytes", "1kB") as daemon:
        body = softmax_json().ljust(1000)
        assert daemon.request("POST", SOFTMAX, body).status == 200
        assert daemon.request("POST", SOFTMAX, iter([body])).status == 200

        limit = "limit of 1000 (--max-body-bytes)"
        assert_refused(daemon.request("POST", SOFTMAX, body + b" "), 413, "1001 bytes", limit)
        assert_refused(daemon.request("POST", SOFTMAX, iter([body, b" "])), 413, limit)

        # This client reads only once it has sent everything.
        assert_refused(daemon.request("POST", SOFTMAX, bytes(30 << 20)), 413, limit)

        with Peer(daemon, post(SOFTMAX, bytes(1001), {"Expect": "100-continue"})[:-1001]) as peer:
            assert_refused(peer.reply(), 413, limit)


def test_headers_may_reach_their_limit_and_not_pass_it():
    with Daemon("--max-header-bytes", len(LIVE)) as daemon, Peer(daemon, LIVE) as peer:
        assert peer.reply().status == 200
        peer.send(LIVE.replace(b"Host:", b"Host: "))
        assert_refused(peer.reply(), 431, "--max-header-bytes")


def test_a_small_request_for_a_40_gb_product_is_refused(daemon):
    assert_refused(daemon.request(*outer_product(100_000)), 413, "--max-output-bytes")


def test_requests_share_one_memory_limit_which_health_is_outside_of():
    with Daemon("--max-inflight-bytes", "1MiB") as daemon:
        flag = "--max-inflight-bytes"
        assert_refused(daemon.request("POST", SOFTMAX, bytes(2 << 20)), 413, flag)
        # The output fits, and its JSON does not.
        assert_refused(daemon.request(*outer_product(400)), 413, flag)

        with Peer(daemon, post(SOFTMAX, bytes((1 << 20) - 1))[:-1]):
            wait_until(lambda: daemon.metric("tensord_inflight_bytes") == 1 << 20, "the body")
            assert_refused(daemon.request("POST", SOFTMAX, softmax_json()), 503, flag)
            assert daemon.request("GET", "/v2/health/ready").status == 200

        wait_for_no_memory_held(daemon)
        assert daemon.request("POST", SOFTMAX, softmax_json()).status == 200


def test_a_connection_over_the_limit_is_told_so():
    with Daemon("--max-connections", 1) as daemon:
        with Peer(daemon, LIVE) as first:
            assert first.reply().status == 200
            assert_refused(daemon.request("GET", "/v2"), 503, "--max-connections")
        wait_until(lambda: daemon.request("GET", "/v2").status == 200, "a free place")


@pytest.mark.parametrize(
    ("flag", "sent"), [("--header-timeout", LIVE[:-1]), ("--body-timeout", raw_softmax(9)[:-1])]
)
def test_a_stalled_request_times_out(flag, sent):
    with Daemon(flag, "50ms") as daemon, Peer(daemon, sent) as peer:
        assert_refused(peer.reply(), 408, f"50 ms ({flag})")
        assert peer.is_at_end()


def test_an_idle_connection_times_out():
    with Daemon("--idle-timeout", "50ms") as daemon, Peer(daemon) as peer:
        assert peer.is_at_end()


def test_a_client_that_does_not_read_is_dropped():
    with Daemon("--send-timeout", "50ms") as daemon, Peer(daemon, raw_softmax(8 << 20)) as peer:
        wait_until(lambda: daemon.metric("nv_inference_request_success") == 1, "the reply")
        wait_for_no_memory_held(daemon)
        reply = peer.reply()
        assert len(reply.body) < int(reply.headers["Content-Length"])


def test_a_client_that_does_not_read_is_not_served_further():
    request = raw_softmax(1 << 16)
    with Daemon() as daemon, Peer(daemon) as peer:
        peer.socket.settimeout(1)
        with pytest.raises(socket.timeout):
            peer.send(request * 400)
        assert daemon.metric("tensord_inflight_bytes") < 4 * len(request)


@pytest.mark.parametrize("sent_ahead", [b"", LIVE])
def test_a_client_that_leaves_cancels_its_request(tmp_path, sent_ahead):
    with Daemon(*one_stream_flags(tmp_path)) as daemon:
        with occupy(daemon):
            with Peer(daemon, slow_request(2) + sent_ahead):
                wait_until(lambda: pending(daemon) == 1, "the request to queue")
            wait_until(lambda: daemon.metric("tensord_requests_cancelled_total") == 1, "the first")
            assert pending(daemon) == 0

        wait_until(lambda: daemon.metric("tensord_requests_cancelled_total") == 2, "the second")
        wait_for_no_memory_held(daemon)
        assert daemon.metric("nv_inference_request_failure") == 2
        assert daemon.metric("nv_inference_request_failure", reason="CANCELED") == 2


def test_clients_that_leave_at_any_moment_leave_nothing_behind():
    requests = [raw_softmax(128), raw_softmax(1 << 18), post(SOFTMAX, softmax_json(30_000))]
    with Daemon() as daemon:
        for i in range(150):
            request = requests[i % 3]
            with Peer(daemon, request[: len(request) // 2] if i % 5 == 0 else request):
                for _ in range(i % 4):
                    daemon.request("GET", "/v2")
        wait_until(lambda: daemon.metric("tensord_open_connections") == 1, "connections to close")
        wait_for_no_memory_held(daemon)


def test_ten_times_the_queue_gets_200_or_503_while_health_answers(tmp_path):
    with Daemon(*one_stream_flags(tmp_path), "--max-queue-requests", 4) as daemon, ExitStack() as s:
        with occupy(daemon):
            peers = [s.enter_context(Peer(daemon, slow_request(2))) for _ in range(40)]
            wait_until(lambda: daemon.metric("nv_inference_request_failure") == 36, "refusals")
            assert daemon.request("GET", "/v2/health/ready").status == 200

        refusals = [reply for peer in peers if (reply := peer.reply()).status != 200]
        assert len(refusals) == 36
        for reply in refusals:
            assert_refused(reply, 503, "--max-queue-requests")


def serve_softmaxes(daemon, count):
    def serve_share(_):
        with Peer(daemon) as peer:
            for _ in range(count // 200):
                peer.send(raw_softmax(128) * 50)
                assert all(peer.reply().status == 200 for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve_share, range(4)))


@pytest.mark.unsanitized
def test_memory_is_flat_over_100_000_requests():
    with Daemon() as daemon:
        serve_softmaxes(daemon, 2000)
        before = daemon.resident_bytes()
        serve_softmaxes(daemon, 100_000)
        assert daemon.resident_bytes() - before < 1 << 20


@pytest.mark.unsanitized
def test_an_idle_connection_holds_little_memory():
    count = 800
    with Daemon() as daemon, ExitStack() as stack:
        before = daemon.resident_bytes()
        for _ in range(count):
            assert stack.enter_context(Peer(daemon, LIVE)).reply().status == 200
        assert daemon.resident_bytes() - before < count * 2048
