"""Several event loops behave as one server."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from daemon import Daemon, wait_until
from frames import Http2Peer
from repositories import ADMIN, put, serve
from secure import Secure, make_certificates
from texts import EMBEDDER, TEXTS, answer, model_flags
from wire import (
    LIVE,
    SOFTMAX,
    Peer,
    assert_refused,
    occupy,
    one_stream_flags,
    post,
    softmax_json,
)

pytestmark = pytest.mark.threads

LOOP_COUNT = 3
LOOPS = "--event-loops", LOOP_COUNT


def fill_loops(daemon, stack, count=LOOP_COUNT):
    """Connections that stay open, so that each goes to another loop."""
    peers = []
    for _ in range(count):
        peers.append(stack.enter_context(Peer(daemon, LIVE)))
        assert peers[-1].reply().status == 200
    return peers


def sockets_by_loop(daemon):
    """How many sockets each of the daemon's epoll sets watches."""
    process = Path(f"/proc/{daemon.pid}")
    kinds = {fd.name: str(fd.readlink()) for fd in (process / "fd").iterdir()}
    counts = []
    for fd in filter(lambda fd: "eventpoll" in kinds[fd], kinds):
        lines = (process / "fdinfo" / fd).read_text().split("\n")
        watched = [line.split()[1] for line in lines if line.startswith("tfd:")]
        counts.append(sum(kinds[each].startswith("socket:") for each in watched))
    return sorted(counts)


@pytest.mark.parametrize("family", ["tcp", "unix"])
def test_connections_are_spread_evenly(tmp_path, family):
    address = "127.0.0.1:0" if family == "tcp" else f"unix:{tmp_path}/socket"
    with Daemon(*LOOPS, "--device", "cpu", "--listen", address) as daemon, ExitStack() as stack:
        fill_loops(daemon, stack, 4 * LOOP_COUNT)
        wait_until(lambda: sockets_by_loop(daemon) == [4, 4, 5], "four each, and the listener")
        with Http2Peer(daemon) as first, Http2Peer(daemon) as second:
            assert first.post(SOFTMAX, softmax_json()).status == 200
            assert second.post(SOFTMAX, softmax_json()).status == 200


def test_every_loop_gives_the_same_answers():
    with Daemon(*LOOPS, *model_flags(EMBEDDER)) as daemon, ThreadPoolExecutor(6) as pool:
        expected = answer(daemon, "/embed", inputs=TEXTS)
        replies = pool.map(lambda _: answer(daemon, "/embed", inputs=TEXTS), range(120))
        assert all(reply == expected for reply in replies)
        assert daemon.metric("nv_inference_request_success", model=EMBEDDER) == 121


def test_the_limit_on_connections_is_for_all_loops_together():
    with Daemon(*LOOPS, "--max-connections", 5) as daemon:
        with ExitStack() as stack:
            fill_loops(daemon, stack, 5)
            with Peer(daemon, LIVE) as excess:
                assert_refused(excess.reply(), 503, "--max-connections")
        wait_until(lambda: daemon.request("GET", "/v2/health/live").status == 200, "room")


def test_any_loop_can_change_the_models(tmp_path):
    put(tmp_path, "m")
    with (
        serve(tmp_path, *LOOPS, "--model-control-mode", "explicit") as daemon,
        ExitStack() as stack,
    ):
        peers = fill_loops(daemon, stack)
        for verb, readiness in ("load", 200), ("unload", 404):
            for peer in peers:
                peer.send(post(f"/v2/repository/models/m/{verb}", b"{}"))
            assert [peer.reply().status for peer in peers] == [200] * LOOP_COUNT
            assert daemon.request("GET", "/v2/models/m/ready").status == readiness


def test_every_loop_speaks_tls_with_the_latest_certificate(tmp_path):
    files = make_certificates(tmp_path)
    with Secure(files, *LOOPS) as daemon, ExitStack() as stack:
        before = fill_loops(daemon, stack)
        for suffix in ".pem", ".key":
            (files / f"second{suffix}").replace(files / f"first{suffix}")
        daemon.reload("/CN=second")

        for peer in fill_loops(daemon, stack):
            assert peer.socket.getpeercert()["subject"][0][0][1] == "second"
        for peer in before:
            peer.send(LIVE)
            assert peer.reply().status == 200


def test_a_stop_waits_for_the_requests_of_other_loops(tmp_path):
    with Daemon(*LOOPS, *ADMIN, *one_stream_flags(tmp_path)) as daemon, ExitStack() as stack:
        first, *others = fill_loops(daemon, stack)
        with occupy(daemon):
            for peer in others:
                peer.send(post(SOFTMAX, softmax_json()))
            wait_until(
                lambda: daemon.admin("GET", "status").json()["requests_in_flight"] == 3, "both"
            )
            daemon.process.terminate()
            assert first.is_at_end()

        assert [peer.reply().status for peer in others] == [200, 200]
        assert all(peer.is_at_end() for peer in others)
        assert daemon.process.wait() == 0


def test_a_second_signal_drops_the_requests_of_other_loops(tmp_path):
    with Daemon(*LOOPS, *one_stream_flags(tmp_path)) as daemon, ExitStack() as stack:
        fill_loops(daemon, stack, 1)
        with occupy(daemon):
            daemon.process.terminate()
            daemon.wait_for_log("finishing the accepted requests")
            daemon.process.send_signal(signal.SIGINT)
            assert daemon.process.wait() == 0
