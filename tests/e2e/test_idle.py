"""Idle connections take little memory, and work as before when they wake."""

import json
import resource
from contextlib import ExitStack

import pytest
from daemon import Daemon, wait_until
from frames import STREAM_INFER, Http2Peer, framed, infer_request
from secure import Secure
from wire import SOFTMAX, Peer, assert_recovers, post, softmax_json

MIB = 1 << 20


def ask(peer):
    if isinstance(peer, Http2Peer):
        reply = peer.post(SOFTMAX, softmax_json())
    else:
        peer.send(post(SOFTMAX, softmax_json()))
        reply = peer.reply()
    assert json.loads(reply.body)["outputs"][0]["data"] == [0.5, 0.5]


@pytest.fixture
def many_descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 12_000:
        pytest.skip(f"only {hard} open files are allowed")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 12_000), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


FULL = pytest.mark.full


@pytest.mark.unsanitized
@pytest.mark.usefixtures("many_descriptors")
@pytest.mark.parametrize(
    ("kind", "has_tls", "count"),
    [
        (Peer, False, 10_000),
        (Http2Peer, False, 400),
        pytest.param(Http2Peer, False, 10_000, marks=FULL),
        pytest.param(Peer, True, 10_000, marks=FULL),
        pytest.param(Http2Peer, True, 10_000, marks=FULL),
    ],
)
def test_idle_connections_cost_under_100_mib_for_10_000(certificates, kind, has_tls, count):
    daemon = Secure(certificates, "--idle-timeout=1h") if has_tls else Daemon("--idle-timeout=1h")
    if has_tls:
        daemon.context.set_ecdh_curve("X25519")  # the quickest, whatever the system prefers
    with daemon:
        with ExitStack() as stack:
            ask(stack.enter_context(kind(daemon)))
            before = daemon.resident_bytes()
            peers = []
            for _ in range(count):
                peers.append(stack.enter_context(kind(daemon)))
                ask(peers[-1])

            allowed = 100 * MIB * count // 10_000
            wait_until(lambda: daemon.resident_bytes() - before < allowed, "memory to be given up")
            assert daemon.metric("tensord_open_connections") > count
            for peer in peers[::50]:
                ask(peer)
        assert_recovers(daemon)


def test_whatever_comes_after_a_rest_finds_the_connection_as_it_was(certificates):
    with Secure(certificates, "--body-timeout=3s") as daemon, ExitStack() as stack:
        old, leaving, told = (stack.enter_context(Peer(daemon)) for _ in range(3))
        new, streaming, stalled, gone = (stack.enter_context(Http2Peer(daemon)) for _ in range(4))
        for peer in old, leaving, told, new, gone:
            ask(peer)
        call = streaming.send(streaming.open_call(STREAM_INFER), framed(infer_request()), end=False)
        unfinished = stalled.send(stalled.open(SOFTMAX), b"{", end=False)
        narrow = stack.enter_context(Http2Peer(daemon, window=16))
        held_up = narrow.send(narrow.open(SOFTMAX), softmax_json())

        assert stalled.reply(unfinished).status == 408  # by when all have rested
        ask(old)
        ask(new)
        assert json.loads(narrow.reply(held_up).body)["outputs"][0]["data"] == [0.5, 0.5]
        replies = streaming.reply(streaming.send(call, framed(infer_request())))
        assert (len(replies.messages()), replies.grpc_status) == (2, 0)
        leaving.close()

        daemon.process.terminate()
        assert told.is_at_end()
        gone.receive_until(lambda: gone.goaway)
