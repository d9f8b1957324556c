"""HTTP/1 itself, over plain sockets."""

import socket
import threading

import pytest
from wire import LIVE, SOFTMAX, Peer, assert_refused, post, raw_softmax, softmax_json

pytestmark = pytest.mark.threads

POST = f"POST {SOFTMAX} HTTP/1.1\r\nHost: localhost\r\n".encode()
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"


def assert_halves(reply):
    assert reply.status == 200, reply.body
    assert reply.json()["outputs"][0]["data"] == [0.5, 0.5]


def test_a_connection_outlives_replies_refusals_and_stray_line_breaks(daemon):
    with Peer(daemon) as peer:
        for _ in range(3):
            peer.send(post(SOFTMAX, softmax_json()) + b"\r\n")
            assert_halves(peer.reply())
            peer.send(post(SOFTMAX, b"{"))
            assert peer.reply().status == 400


def test_pipelined_replies_come_in_order(daemon):
    count = 2000
    requests = b"".join(post(SOFTMAX, softmax_json(id=str(i))) + LIVE for i in range(count))
    with Peer(daemon) as peer:
        sender = threading.Thread(target=peer.send, args=[requests])
        sender.start()
        for i in range(count):
            assert peer.reply().json()["id"] == str(i)
            assert peer.reply().json() == {"live": True}
        sender.join()


def test_a_chunked_request_may_come_a_byte_at_a_time(daemon):
    body = softmax_json()
    chunks = b"".join(b"%x;note=1\r\n%s\r\n" % (len(part), part) for part in (body[:9], body[9:]))
    with Peer(daemon) as peer:
        peer.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in CHUNKED + chunks + b"0\r\nContent-Encoding: trailer\r\n\r\n":
            peer.send(bytes([byte]))
            # A round trip on another connection, so that the daemon reads the byte alone.
            daemon.request("GET", "/v2/health/live")
        assert_halves(peer.reply())


def test_a_large_chunked_body_is_joined(daemon):
    body = softmax_json(100_000)
    chunks = (body[i : i + 1000] for i in range(0, len(body), 1000))
    assert daemon.request("POST", SOFTMAX, chunks).json()["outputs"][0]["shape"] == [100_000]


def test_expect_continue_is_answered_before_the_body(daemon):
    body = softmax_json()
    with Peer(daemon, post(SOFTMAX, body, {"Expect": "100-Continue"})[: -len(body)]) as peer:
        assert peer.reply(has_body=False).status == 100
        peer.send(body)
        assert_halves(peer.reply())


def test_head_has_a_length_and_no_body(daemon):
    with Peer(daemon, LIVE.replace(b"GET", b"HEAD") + LIVE) as peer:
        length = peer.reply(has_body=False).headers["Content-Length"]
        assert len(peer.reply().body) == int(length)


def test_http_1_0_closes_unless_asked_not_to(daemon):
    with Peer(daemon, b"GET /v2 HTTP/1.0\r\nConnection: keep-alive\r\n\r\n") as peer:
        assert peer.reply().headers["Connection"] == "keep-alive"
        peer.send(b"GET /v2 HTTP/1.0\r\n\r\n")
        assert peer.reply().headers["Connection"] == "close"
        assert peer.is_at_end()


@pytest.mark.parametrize(
    ("target", "headers"),
    [
        (SOFTMAX + "?trace=1", {}),
        ("http://t" + SOFTMAX, {}),
        (SOFTMAX, {"Empty": "", "Content-Encoding": " identity \t"}),
        (SOFTMAX, {"Cookie": "c" * 30_000}),
        (SOFTMAX, {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c"}),
    ],
)
def test_unusual_but_legal_heads(daemon, target, headers):
    with Peer(daemon, post(target, softmax_json(), headers) + LIVE) as peer:
        assert_halves(peer.reply())
        assert peer.reply().status == 200


def test_a_client_that_has_shut_down_its_sending_side_gets_its_replies(daemon):
    with Peer(daemon, raw_softmax(1 << 20) + post(SOFTMAX, softmax_json())) as peer:
        peer.socket.shutdown(socket.SHUT_WR)
        assert len(peer.reply().body) > 4 << 20
        assert_halves(peer.reply())
        assert peer.is_at_end()


@pytest.mark.parametrize(
    ("data", "status", "message"),
    [
        (b"hello there\r\n\r\n", 400, "malformed HTTP"),
        (b"PRI * HTTP/2.0\r\n\r\nMS\r\n\r\n", 400, "malformed HTTP"),
        (b"GET /v2 HTTP/2.0\r\n\r\n", 400, "HTTP/2.0 is not supported"),
        (POST + b"A: b\r\n c\r\n\r\n", 400, "folded"),
        (POST + b"A : b\r\n\r\n", 400, "malformed HTTP"),
        (POST + b": b\r\n\r\n", 400, "malformed HTTP"),
        (POST + b"A: b\rC: d\r\n\r\n", 400, "malformed HTTP"),
        (POST + b"A:\rC: d\r\n\r\n", 400, "malformed HTTP"),
        (POST + b"A: b\nC: d\r\n\r\n", 400, "malformed HTTP"),
        (POST + b"A\r\n\r\n", 400, "malformed HTTP"),
        (POST + b"A: b\0c\r\n\r\n", 400, "malformed HTTP"),
        (POST + b"Content-Length: -1\r\n\r\n", 400, "Content-Length"),
        (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400, "Content-Length"),
        (POST + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400, "Content-Length"),
        (POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n", 400, "Transfer-Encoding"),
        (CHUNKED + b"zz\r\n", 400, "chunk size"),
        (CHUNKED + b"1\r\naXX0\r\n\r\n", 400, "malformed HTTP"),
        (POST + b"Expect: miracles\r\n\r\n", 417, "100-continue"),
    ],
)
def test_a_malformed_request_is_refused_and_ends_the_connection(daemon, data, status, message):
    with Peer(daemon, data + LIVE) as peer:
        assert_refused(peer.reply(), status, message)
        assert peer.is_at_end()
