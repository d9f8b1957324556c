"""The REST routes over HTTP/2, with the limits and the manners that they have over HTTP/1."""

import json
import shutil
import subprocess
from contextlib import ExitStack

import h2.events
import numpy as np
import pytest
from daemon import PATIENCE_S, Daemon, wait_until
from frames import Http2Peer, wait_for_cancellations
from h2.errors import ErrorCodes
from wire import (
    JSON_LENGTH,
    SLOW,
    SOFTMAX,
    occupy,
    one_stream_flags,
    pending,
    softmax_json,
    wait_for_no_memory_held,
)

pytestmark = pytest.mark.threads

RAW = {JSON_LENGTH: 0}


def curl(daemon, path, *options, body=None):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    command = ["curl", "-sS", "--noproxy", "*", "--http2-prior-knowledge", *options]
    command += ["-w", "\n%{http_version} %{http_code}", f"http://{daemon.address}{path}"]
    result = subprocess.run(command, input=body, capture_output=True, timeout=PATIENCE_S)
    assert result.returncode == 0, result.stderr
    return result.stdout.rsplit(b"\n", 1)


def get(peer, path, method="GET", headers=None):
    return peer.reply(peer.open(path, headers, method, end=True))


def test_curl(daemon):
    assert curl(daemon, "/v2/health/live") == [b'{"live":true}', b"2 200"]
    assert curl(daemon, "/v3")[1] == b"2 404"

    body, status = curl(daemon, SOFTMAX, "--data-binary", "@-", body=softmax_json(1 << 15))
    assert status == b"2 200"
    assert body == daemon.request("POST", SOFTMAX, softmax_json(1 << 15)).body


@pytest.mark.parametrize("path", ["/v2", "/v2?a=b", "/v2/models/softmax", "/v3", SOFTMAX])
@pytest.mark.parametrize("method", ["GET", "HEAD"])
def test_a_reply_is_the_same_as_over_http1(daemon, method, path):
    expected = daemon.request(method, path)
    with Http2Peer(daemon) as peer:
        reply = get(peer, path, method)
    assert (int(reply.headers.pop(":status")), reply.body) == (expected.status, expected.body)
    assert reply.headers.pop("x-request-id") != expected.headers["X-Request-Id"]
    del expected.headers["X-Request-Id"]
    assert reply.headers == {name.lower(): value for name, value in expected.headers.items()}


def test_the_preface_may_come_a_byte_at_a_time_and_on_any_listener(tmp_path):
    with Daemon("--listen", "127.0.0.1:0", "--listen", f"unix:{tmp_path}/s") as daemon:
        for address in daemon.addresses:
            with Http2Peer(daemon, address=address) as peer:
                for byte in peer.h2.data_to_send():
                    peer.socket.sendall(bytes([byte]))
                    daemon.request("GET", "/v2")
                assert get(peer, "/v2").status == 200


def test_a_client_that_expects_100_gets_it(daemon):
    with Http2Peer(daemon) as peer:
        id = peer.open(SOFTMAX, {"Expect": "100-continue"})
        go_on = h2.events.InformationalResponseReceived
        peer.receive_until(lambda: any(isinstance(event, go_on) for event in peer.events))
        assert peer.reply(peer.send(id, softmax_json())).status == 200


def test_a_broken_frame_ends_the_connection_with_goaway(daemon):
    with Http2Peer(daemon) as peer:
        peer.send(peer.open(SOFTMAX), b"{", end=False)
        peer.socket.sendall(bytes(9))  # DATA on stream 0
        peer.receive_until(lambda: peer.is_at_end)
        assert peer.goaway.error_code == ErrorCodes.PROTOCOL_ERROR


def test_streams_of_one_connection_queue_together_and_a_reset_cancels_one(tmp_path):
    with Daemon(*one_stream_flags(tmp_path)) as daemon, Http2Peer(daemon) as peer:
        with occupy(daemon):
            ids = [peer.send(peer.open(SLOW, RAW), bytes(8)) for _ in range(5)]
            wait_until(lambda: pending(daemon) == 5, "the requests to queue")
            assert get(peer, "/v2/health/live").status == 200

            peer.reset(ids.pop(2))
            wait_for_cancellations(daemon, 1)
            assert pending(daemon) == 4
        assert [peer.reply(id).status for id in ids] == [200] * 4
        wait_for_no_memory_held(daemon)


def test_a_client_that_leaves_cancels_all_of_its_streams(tmp_path):
    with Daemon(*one_stream_flags(tmp_path)) as daemon, occupy(daemon):
        with Http2Peer(daemon) as peer:
            for _ in range(20):
                peer.send(peer.open(SLOW, RAW), bytes(8))
            wait_until(lambda: pending(daemon) == 20, "the requests to queue")
        wait_for_cancellations(daemon, 20)


def test_a_refusal_ends_its_stream_alone():
    flags = "--max-body-bytes", "1kB", "--max-header-bytes", "4kB"
    with Daemon(*flags) as daemon, Http2Peer(daemon) as peer:
        body = softmax_json().ljust(1000)
        early = peer.reply(peer.open(SOFTMAX, {"Content-Length": 1001}))
        for reply in early, peer.post(SOFTMAX, body + b" "), peer.post(SOFTMAX, bytes(9 << 20)):
            assert reply.status == 413
            assert "limit of 1000 (--max-body-bytes)" in reply.error
        assert early.reset == ErrorCodes.NO_ERROR

        reply = get(peer, "/v2", headers={"a": "b" * 2000, "c": "d" * 2000})
        assert reply.status == 431
        assert "--max-header-bytes" in reply.error

        assert peer.post(SOFTMAX, body, {"a": "b" * 3000}).status == 200
        assert daemon.metric("nv_inference_request_failure") == 3
        wait_for_no_memory_held(daemon)


def test_streams_count_against_the_memory_limit_and_health_does_not():
    with Daemon("--max-inflight-bytes", "1MiB") as daemon, Http2Peer(daemon) as hog:
        id = hog.open(SOFTMAX, {"Content-Length": (1 << 20) - 1})
        wait_until(lambda: daemon.metric("tensord_inflight_bytes") == 1 << 20, "the body")
        with Http2Peer(daemon) as peer:
            reply = peer.post(SOFTMAX, softmax_json())
            assert (reply.status, reply.headers["retry-after"]) == (503, "1")
            assert "--max-inflight-bytes" in reply.error
            assert get(peer, "/v2/health/ready").status == 200

            ids = [peer.open(SOFTMAX) for _ in range(20)]
            assert peer.reply(ids[-1]).reset == ErrorCodes.REFUSED_STREAM
        hog.reset(id)
        wait_for_no_memory_held(daemon)


def test_a_stalled_body_times_out():
    with Daemon("--body-timeout", "50ms") as daemon, Http2Peer(daemon) as peer:
        reply = peer.reply(peer.send(peer.open(SOFTMAX), b"{", end=False))
        assert reply.status == 408
        assert "50 ms (--body-timeout)" in reply.error


def test_stalled_headers_time_out():
    with Daemon("--header-timeout", "500ms") as daemon, Http2Peer(daemon) as peer:
        peer.ping()
        fields = {":method": "GET", ":scheme": "http", ":authority": "localhost", ":path": "/v2"}
        peer.h2.send_headers(1, list(fields.items()))
        peer.socket.sendall(peer.h2.data_to_send()[:-1])
        assert peer.reply(1).status == 408
        assert "500 ms (--header-timeout)" in peer.streams[1].error


def test_an_idle_connection_gets_goaway():
    with Daemon("--idle-timeout", "500ms") as daemon, Http2Peer(daemon) as peer:
        peer.receive_until(lambda: peer.is_at_end)
        assert peer.goaway.error_code == ErrorCodes.NO_ERROR


def test_a_stream_whose_window_stays_shut_is_reset():
    with Daemon("--send-timeout", "50ms") as daemon, Http2Peer(daemon, makes_room=False) as peer:
        assert peer.post(SOFTMAX, bytes(1 << 18), RAW).reset == ErrorCodes.CANCEL
        wait_for_no_memory_held(daemon)


def test_a_client_that_does_not_read_its_socket_is_dropped():
    with Daemon("--send-timeout", "50ms") as daemon, Http2Peer(daemon, window=1 << 30) as peer:
        a = {"name": "a", "shape": [2000, 1], "datatype": "FP32", "data": [1] * 2000}
        b = a | {"name": "b", "shape": [1, 2000]}
        body = json.dumps({"inputs": [a, b], "parameters": {"binary_data_output": True}})
        peer.send(peer.open("/v2/models/matmul/infer"), body.encode())
        wait_until(lambda: daemon.metric("nv_inference_request_success") == 1, "the reply")
        wait_until(lambda: daemon.metric("tensord_open_connections") == 1, "the close")
        wait_for_no_memory_held(daemon)


def test_a_signal_sends_goaway_and_finishes_accepted_streams(tmp_path):
    with Daemon(*one_stream_flags(tmp_path)) as daemon:
        with Http2Peer(daemon) as peer, Http2Peer(daemon) as idle:
            with occupy(daemon):
                sending = peer.send(peer.open(SOFTMAX, RAW), bytes(4), end=False)
                queued = peer.send(peer.open(SLOW, RAW), bytes(8))
                wait_until(lambda: pending(daemon) == 1, "the request to queue")
                idle.ping()

                daemon.process.terminate()
                idle.receive_until(lambda: idle.is_at_end)
                peer.receive_until(lambda: peer.goaway)
                assert (idle.goaway.last_stream_id, peer.goaway.last_stream_id) == (0, queued)
                peer.send(sending, bytes(4))

            assert peer.reply(queued).status == 200
            assert peer.reply(sending).body.endswith(np.float32([0.5, 0.5]).tobytes())
            peer.receive_until(lambda: peer.is_at_end)
        daemon.process.wait(PATIENCE_S)


def test_a_second_signal_drops_the_streams(tmp_path):
    with Daemon(*one_stream_flags(tmp_path)) as daemon, Http2Peer(daemon) as peer, occupy(daemon):
        peer.send(peer.open(SLOW, RAW), bytes(8))
        wait_until(lambda: pending(daemon) == 1, "the request to queue")
        daemon.process.terminate()
        peer.receive_until(lambda: peer.goaway)
        daemon.process.terminate()
        daemon.process.wait(PATIENCE_S)


@pytest.mark.unsanitized
def test_an_idle_connection_holds_little_memory():
    count = 300
    with Daemon() as daemon, ExitStack() as stack:
        before = daemon.resident_bytes()
        for _ in range(count):
            assert get(stack.enter_context(Http2Peer(daemon)), "/v2").status == 200
        assert daemon.resident_bytes() - before < count * 24 * 1024
