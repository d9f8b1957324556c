"""What idle connections cost in memory."""

import json
import resource
from contextlib import ExitStack

import pytest
from daemon import Daemon
from frames import Http2Peer
from secure import Secure
from wire import SOFTMAX, Peer, assert_recovers, post, softmax_json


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
    ("kind", "has_tls", "most_kib"),
    [
        (Peer, False, 1),
        pytest.param(Http2Peer, False, 25, marks=FULL),
        pytest.param(Peer, True, 18, marks=FULL),
        pytest.param(Http2Peer, True, 48, marks=FULL),
    ],
)
def test_what_each_of_10_000_idle_connections_costs(certificates, kind, has_tls, most_kib):
    count = 10_000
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

            each_kib = (daemon.resident_bytes() - before) / count / 1024
            print(f"{each_kib:.1f} KiB each")
            assert each_kib < most_kib
            assert daemon.metric("tensord_open_connections") > count
            for peer in peers[::50]:
                ask(peer)
        assert_recovers(daemon)
