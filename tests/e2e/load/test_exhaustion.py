"""The daemon at the ends of its descriptors and its memory: it refuses clearly, and recovers."""

import http.client
import os
import re
import resource
import select
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import daemon as harness
import h2.errors
import numpy as np
import pytest
from daemon import Daemon, Reply, wait_until
from frames import Http2Peer
from repositories import added, adder, put, rescan, serve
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
CANCEL = h2.errors.ErrorCodes.CANCEL
ZEROS = bytes(60_000_000)


def status_bytes(daemon, field):
    status = Path(f"/proc/{daemon.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) << 10


def outcome_of(peer):
    """A reply, or None if the connection was closed with none."""
    try:
        return peer.reply() if peer.stream.peek(1) else None
    except ConnectionResetError:
        return None


def test_a_low_limit_on_descriptors_lowers_the_limit_on_connections(start_after):
    start_after("ulimit -n 256")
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


@pytest.mark.parametrize("spare", range(3))
def test_models_outlast_changes_that_find_no_descriptors(tmp_path, spare):
    def ask(request):
        operator.sendall(request)
        reply = http.client.HTTPResponse(operator)
        reply.begin()
        return Reply(reply.status, reply.headers, reply.read())

    put(tmp_path, "m")
    local = {"Host": "localhost"}
    with serve(tmp_path) as daemon, daemon.connect(daemon.admin_address) as operator:
        assert ask(LIVE).status == 200
        limits = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
        taken = set(map(int, os.listdir(f"/proc/{daemon.pid}/fd")))
        few = min(set(range(len(taken) + 1)) - taken) + spare
        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (few, limits[1]))

        put(tmp_path, "m", 2)
        rescan(daemon)
        reload = post("/admin/models/m/reload", b"", local)
        upload = post("/admin/models/n", adder(7), local).replace(b"POST", b"PUT", 1)
        assert ask(post("/v2/models/m/infer", bytes(12), {JSON_LENGTH: 0})).status == 200
        for reply in map(ask, (reload, upload)):
            if spare == 0 or reply.status != 200:
                assert_refused(reply, 503, "Too many open files")

        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, limits)
        rescan(daemon)
        assert added(daemon, "m") == 2
        assert daemon.admin("PUT", "models/n", adder(7)).status == 200


def test_clients_of_http2_that_never_read_hold_memory_only_until_they_are_reset():
    body = bytes(16 * MIB)
    with Daemon("--max-inflight-bytes", "64MiB", "--send-timeout", "2s") as daemon:
        with Http2Peer(daemon, makes_room=False, window=1024) as peer:
            headers = {JSON_LENGTH: 0, "Content-Length": len(body)}
            ids = [peer.send(peer.open(SOFTMAX, headers), body) for _ in range(3)]
            first, *_ = replies = [peer.reply(id) for id in ids]
            assert (first.status, len(first.body), first.reset) == (200, 1024, CANCEL)
            for reply in replies:
                assert reply.reset == CANCEL or "--max-inflight-bytes" in reply.error
            wait_for_no_memory_held(daemon)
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


@pytest.mark.parametrize("loops", [1, 3])
def test_a_crowd_of_large_bodies_leaves_room_for_outputs_and_for_small_requests(loops):
    request = raw_softmax(3 * MIB // 4)
    flags = "--max-inflight-bytes", "16MiB", "--event-loops", loops
    with Daemon(*flags) as daemon, ExitStack() as stack:
        peers = [stack.enter_context(Peer(daemon, request[:-1])) for _ in range(4)]

        # The one whose head is read last, which with several loops may be any.
        sockets = [peer.socket for peer in peers]
        (refused,), _, _ = select.select(sockets, [], [], harness.PATIENCE_S)
        assert_refused(peers.pop(sockets.index(refused)).reply(), 503, "--max-inflight-bytes")
        assert daemon.request("POST", SOFTMAX, softmax_json(10_000)).status == 200
        for peer in peers:
            peer.send(request[-1:])
            assert peer.reply().status == 200


def send_floats(daemon, count, cause, together=None):
    """Returns whether they were served. A refusal must name the cause."""
    head = post(SOFTMAX, b"", {JSON_LENGTH: 0, "Content-Length": 4 * count})
    with Peer(daemon, head) as peer:
        if together:
            together.wait(harness.PATIENCE_S)
        with suppress(ConnectionError):  # a refused body is read only for so long
            peer.send(memoryview(ZEROS)[: 4 * count])
        reply = peer.reply()
    if reply.status != 200:
        assert_refused(reply, 503, cause)
        return False
    y = np.frombuffer(reply.body, np.float32, offset=int(reply.headers[JSON_LENGTH]))
    assert (y.size, y.min(), y.max()) == (count, *[pytest.approx(1 / count, rel=1e-5)] * 2)
    return True


def crowd_in(daemon, count, cause):
    """200 clients send that many floats at once. Returns how many were served."""
    together = threading.Barrier(200)
    with ThreadPoolExecutor(together.parties) as pool:
        sends = [pool.submit(send_floats, daemon, count, cause, together) for _ in range(200)]
    assert_recovers(daemon)
    return sum(send.result() for send in sends)


@pytest.mark.full
@pytest.mark.unsanitized
def test_200_clients_send_60_mb_each_to_a_daemon_in_a_cgroup_of_2_gib(memory_group, start_after):
    start_after(f"echo $$ >{memory_group}/cgroup.procs")
    with Daemon() as daemon:
        assert "--max-inflight-bytes is 512 MiB" in daemon.log()
        before = daemon.resident_bytes()

        # The C library keeps the smaller bodies' memory for itself.
        for count in 15_000_000, 2_000_000:
            served = crowd_in(daemon, count, "--max-inflight-bytes")
            peak, now = status_bytes(daemon, "VmHWM"), daemon.resident_bytes()
            print(f"{served} served; {peak // MIB} MiB at most, {now // MIB} MiB now")
            assert 0 < served < 200
            assert peak < before + GIB
            assert send_floats(daemon, count, "")
            assert_recovers(daemon)
        wait_until(lambda: daemon.resident_bytes() < before + 16 * MIB, "the heap to shrink")


@pytest.mark.full
@pytest.mark.unsanitized
def test_200_clients_send_60_mb_each_when_allocations_fail_at_2_gib():
    count = 15_000_000
    with Daemon("--max-inflight-bytes", "64GiB") as daemon:
        assert send_floats(daemon, count, "")
        resource.prlimit(daemon.pid, resource.RLIMIT_DATA, (2 * GIB, 2 * GIB))
        before = daemon.resident_bytes()
        assert crowd_in(daemon, count, "memory") < 200
        assert daemon.resident_bytes() < before + 64 * MIB
        assert send_floats(daemon, count, "")
