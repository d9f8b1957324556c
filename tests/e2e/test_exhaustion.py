"""The daemon at the ends of its descriptors and its memory: it refuses clearly, and recovers."""

import os
import re
import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import daemon as harness
import numpy as np
import pytest
from daemon import TENSORD, Daemon
from wire import (
    JSON_LENGTH,
    LIVE,
    SOFTMAX,
    Peer,
    assert_recovers,
    assert_refused,
    post,
    raw_softmax,
    softmax_json,
    wait_for_no_memory_held,
)

MIB, GIB = 1 << 20, 1 << 30


def status_bytes(daemon, field):
    status = Path(f"/proc/{daemon.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) << 10


def outcome_of(peer):
    """A reply, or None if the connection was closed with none."""
    try:
        return peer.reply() if peer.stream.peek(1) else None
    except ConnectionResetError:
        return None


def test_a_low_limit_on_descriptors_lowers_the_limit_on_connections(tmp_path, monkeypatch):
    script = tmp_path / "limited"
    script.write_text(f'#!/bin/sh\nulimit -n 256\nexec "{TENSORD}" "$@"\n')
    script.chmod(0o700)
    monkeypatch.setattr(harness, "TENSORD", str(script))

    with Daemon() as daemon:
        fitting = int(re.search(r"lowers --max-connections to (\d+)", daemon.log())[1])
        with ExitStack() as stack:
            peers = [stack.enter_context(Peer(daemon, LIVE)) for _ in range(fitting)]
            assert {peer.reply().status for peer in peers} == {200}
            for _ in range(300):
                assert_refused(daemon.request("GET", "/v2"), 503, "--max-connections")

            # A crowd that stays may be more than there are descriptors to refuse with.
            crowd = [stack.enter_context(Peer(daemon, LIVE)) for _ in range(300)]
            assert {reply.status for reply in map(outcome_of, crowd) if reply} == {503}
            peers[0].send(LIVE)
            assert peers[0].reply().status == 200
        assert_recovers(daemon)


def test_with_no_descriptor_left_a_new_client_is_turned_away_and_old_ones_are_served():
    with Daemon() as daemon:
        with Peer(daemon, LIVE) as old, ExitStack() as stack:
            assert old.reply().status == 200
            limits = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
            few = len(os.listdir(f"/proc/{daemon.pid}/fd")) + 5
            resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (few, limits[1]))

            outcomes = [outcome_of(stack.enter_context(Peer(daemon, LIVE))) for _ in range(50)]
            assert outcomes[0].status == 200
            assert outcomes[-1] is None
            old.send(raw_softmax(8))
            assert old.reply().status == 200
            resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, limits)
        assert_recovers(daemon)


def test_clients_that_never_read_hold_memory_only_until_they_are_dropped():
    request = raw_softmax(4 * MIB)
    with Daemon("--max-inflight-bytes", "64MiB", "--send-timeout", "2s") as daemon:
        with ExitStack() as stack:
            peers = [stack.enter_context(Peer(daemon, request)) for _ in range(12)]
            assert daemon.request("GET", "/v2/health/ready").status == 200
            wait_for_no_memory_held(daemon)
            with Peer(daemon, request) as reader:
                assert len(reader.reply().body) > 16 * MIB

            replies = [peer.reply() for peer in peers]
        assert {reply.status for reply in replies} == {200, 503}
        for reply in replies:
            if reply.status == 200:
                assert len(reply.body) < int(reply.headers["Content-Length"])
            else:
                assert_refused(reply, 503, "--max-inflight-bytes")
        assert_recovers(daemon)


@pytest.mark.unsanitized
def test_the_first_large_request_may_come_when_memory_is_short():
    with Daemon() as daemon:
        limit = status_bytes(daemon, "VmData") + 6 * MIB
        resource.prlimit(daemon.pid, resource.RLIMIT_DATA, (limit, limit))
        with Peer(daemon, post(SOFTMAX, softmax_json(200_000))) as peer:
            assert peer.reply().status in (200, 503)


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize("is_the_kernels", [False, True], ids=["max-inflight-bytes", "rlimit"])
def test_200_clients_send_60_mb_each_under_a_cap_of_2_gib(is_the_kernels):
    clients, count = 200, 15_000_000
    request = memoryview(post(SOFTMAX, bytes(4 * count), {JSON_LENGTH: 0}))

    def is_served(together=None):
        with Peer(daemon, request[:MIB]) as peer:
            if together:
                together.wait(harness.PATIENCE_S)
            with suppress(ConnectionError):  # a refused body is read only for so long
                peer.send(request[MIB:])
            reply = peer.reply()
        if reply.status != 200:
            assert_refused(reply, 503, "memory" if is_the_kernels else "--max-inflight-bytes")
            return False
        y = np.frombuffer(reply.body, np.float32, offset=int(reply.headers[JSON_LENGTH]))
        assert (y.size, y.min(), y.max()) == (count, *[pytest.approx(1 / count, rel=1e-5)] * 2)
        return True

    with Daemon("--max-inflight-bytes", "64GiB" if is_the_kernels else "2GiB") as daemon:
        assert is_served()
        if is_the_kernels:
            resource.prlimit(daemon.pid, resource.RLIMIT_DATA, (2 * GIB, 2 * GIB))
        before = daemon.resident_bytes()
        with ThreadPoolExecutor(clients) as pool:
            served = sum(pool.map(is_served, [threading.Barrier(clients)] * clients))
        assert served < clients
        assert status_bytes(daemon, "VmHWM") < before + 2 * GIB

        assert_recovers(daemon)
        assert daemon.resident_bytes() < before + 64 * MIB
        assert is_served()
