"""deploy/haproxy.cfg, in a real HAProxy before three daemons."""

import csv
import itertools
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from daemon import PATIENCE_S, Daemon, wait_until
from deployment import DEPLOY, needs, running
from frames import infer_request
from repositories import put
from rpcs import Code, assert_fails, stub_of
from tritonclient.grpc import service_pb2 as pb
from wire import JSON_LENGTH, Peer, post

pytestmark = needs("haproxy")


class Fleet:
    """The daemons and the proxy. To a client, it stands in for a Daemon."""

    connect, request = Daemon.connect, Daemon.request

    def __init__(self, folder, stack):
        put(folder / "models", "m")
        self.folder = folder
        self.lives = {name: stack.enter_context(ExitStack()) for name in "abc"}
        self.daemons = {}
        for name in self.lives:
            self.start(name, "127.0.0.1:0")
        stack.callback(self.stop_at_once)

        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.address = f"127.0.0.1:{listener.getsockname()[1]}"
        (folder / "haproxy.cfg").write_text(self.configuration())
        words = ["haproxy", "-f", "haproxy.cfg"]
        stack.enter_context(running(folder, words, self.is_whole, stdin=listener))

    def configuration(self):
        """The file as it is shipped, but for its addresses."""
        text = (DEPLOY / "haproxy.cfg").read_text()
        text = re.sub(r"(?m)^( +bind) \S+", r"\1 fd@0", text)
        text = re.sub(
            r"(?m)^( +server (\w+)) \S+", lambda m: f"{m[1]} {self.daemons[m[2]].address}", text
        )
        assert "192.0.2." not in text
        return f"global\n maxconn 200\n stats socket unix@{self.folder}/stats\n{text}"

    def start(self, name, address):
        flags = "--listen", address, "--model-repository", self.folder / "models", "--threads", 1
        daemon = Daemon(*flags, "--shutdown-grace", "3s")
        self.daemons[name] = self.lives[name].enter_context(daemon)

    def restart(self, name):
        self.lives[name].close()
        self.start(name, self.daemons[name].address)
        wait_until(self.is_whole, f"{name} to be taken back")

    def stop_at_once(self):
        with ThreadPoolExecutor() as pool:
            list(pool.map(ExitStack.close, self.lives.values()))

    def servers(self):
        with self.connect(f"unix:{self.folder}/stats") as stats, stats.makefile() as lines:
            stats.sendall(b"show stat\n")
            return [row for row in csv.DictReader(lines) if row["svname"] in self.daemons]

    def is_whole(self):
        return [row["status"] for row in self.servers()] == ["UP"] * 6

    def wait_for_work_everywhere(self, clients):
        """Until each daemon has had more requests by each protocol, or a client has failed."""
        before = [int(row["stot"]) for row in self.servers()]
        wait_until(
            lambda: (
                any(client.done() for client in clients)
                or all(int(r["stot"]) > n + 20 for r, n in zip(self.servers(), before, strict=True))
            ),
            "work for every daemon",
        )


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with ExitStack() as stack:
        yield Fleet(tmp_path_factory.mktemp("fleet"), stack)


@contextmanager
def over_http(fleet):
    def call(x):
        peer.send(post("/v2/models/m/infer", x.tobytes(), {JSON_LENGTH: 0}))
        reply = peer.reply()
        assert reply.status == 200, reply.body
        return reply.body[int(reply.headers[JSON_LENGTH]) :]

    with Peer(fleet) as peer:
        yield call


@contextmanager
def over_grpc(fleet):
    def call(x):
        request = infer_request("m", x.shape)
        request.raw_input_contents[0] = x.tobytes()
        return stub.ModelInfer(request, timeout=PATIENCE_S).raw_output_contents[0]

    with stub_of(fleet) as stub:
        yield call


def test_restarting_each_daemon_under_load_fails_no_request(fleet):
    def work(protocol, rows):
        with protocol(fleet) as call:
            for number in itertools.takewhile(lambda _: not done.wait(0.002), itertools.count()):
                x = np.full((rows, 3), number, np.float32)
                assert call(x) == (x + 1).tobytes()

    done = threading.Event()
    loads = list(itertools.product([over_http, over_grpc], [1, 1, 10_000]))  # too large to retry
    with ThreadPoolExecutor(len(loads)) as pool:
        clients = [pool.submit(work, *load) for load in loads]
        try:
            fleet.wait_for_work_everywhere(clients)
            for name in fleet.lives:
                fleet.restart(name)
                fleet.wait_for_work_everywhere(clients)
        finally:
            done.set()
        for client in clients:
            client.result()

    # The grace period did it, and not the retries.
    assert {(row["wretr"], row["wredis"]) for row in fleet.servers()} == {("0", "0")}


def test_a_stream_is_answered_while_it_is_open(fleet):
    def requests():
        for _ in range(3):
            yield infer_request("m", (1, 3))
            assert answered.acquire(timeout=PATIENCE_S)

    answered, sums = threading.Semaphore(0), []
    with stub_of(fleet) as stub:
        for reply in stub.ModelStreamInfer(requests(), timeout=PATIENCE_S):
            sums.append(np.frombuffer(reply.infer_response.raw_output_contents[0], "f4").sum())
            answered.release()
    assert sums == [3, 3, 3]


def test_changes_to_a_daemon_are_not_passed_on(fleet):
    for path in ("/admin/drain", "/v2/repository/models/m/unload"):
        assert b"administrative rules" in fleet.request("POST", path).body
    assert fleet.request("POST", "/v2/repository/index").status == 200
    with stub_of(fleet) as stub:
        request = pb.RepositoryModelUnloadRequest(model_name="m")
        assert_fails(stub.RepositoryModelUnload, request, Code.PERMISSION_DENIED, "403")
