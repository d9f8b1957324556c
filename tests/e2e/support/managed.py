"""A daemon whose config file a test rewrites, and clients that keep it busy meanwhile."""

import itertools
import json
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from daemon import Daemon, wait_until
from frames import infer_request
from repositories import ADMIN
from rpcs import stub_of
from serving import parse_model
from wire import JSON_LENGTH, Peer, post

MIB = 1 << 20
ZEROS = {"inputs": [{"name": "x", "shape": [1, 3], "datatype": "FP32", "data": [0, 0, 0]}]}


def heavy_adder(path, amount, mib):
    """Saves a model that answers zeros with `amount`, and has that many MiB of weights."""
    text = """m (float[b, 3] x) => (float[b, 3] y) {
        h = MatMul(x, v) k = MatMul(h, w) top = ReduceMax(k, axes)
        s = Add(x, top) y = Add(s, amount)
    }"""
    v, w = np.ones((3, 1024), np.float32), np.ones((1024, 256 * mib), np.float32)
    model = parse_model(text, v=v, w=w, axes=np.int64([1]), amount=np.float32(amount))
    path.write_bytes(model.SerializeToString())
    return path


class Managed(Daemon):
    def __init__(self, folder, config, *flags, **options):
        self.config = folder / "tensord.conf"
        self.config.write_text(config)
        super().__init__("--config", self.config, *ADMIN, *flags, **options)

    def reload(self, config):
        """Returns what that has logged."""
        start = len(self.log())
        self.config.write_text(config)
        self.process.send_signal(signal.SIGHUP)
        ending = "info: applied |stay in use\n.*info: rescanned"
        wait_until(lambda: re.search(ending, self.log()[start:], re.S), "the reload")
        return self.log()[start:]

    def infer(self, name):
        return self.request("POST", f"/v2/models/{name}/infer", ZEROS)

    def added(self, name):
        reply = self.infer(name)
        assert reply.status == 200, reply.body
        return reply.json()["outputs"][0]["data"][0]

    def load(self, name, **settings):
        return self.admin("POST", f"models/{name}/load", settings)

    def described(self, name):
        return self.admin("GET", f"models/{name}").json()

    def states(self):
        rows = self.admin("GET", "models").json()["models"]
        return {row["name"]: row["state"] for row in rows if row["origin"] != "built-in"}

    def memory(self):
        return self.admin("GET", "status").json()["memory"]


def events_in(text):
    pairs = re.findall(r"^event: (.*)\ndata: (.*)\n\n", text, re.M)
    assert all(json.loads(data)["type"] == name for name, data in pairs)
    return [json.loads(data) for _, data in pairs]


def over_http(daemon, names):
    with Peer(daemon) as peer:
        for name in names:
            peer.send(post(f"/v2/models/{name}/infer", bytes(12), {JSON_LENGTH: 0}))
            reply = peer.reply()
            assert reply.status == 200, reply.body
            yield name, reply.body[-12:]


def over_grpc(daemon, names):
    with stub_of(daemon) as stub:
        for name in names:
            yield name, stub.ModelInfer(infer_request(name, (1, 3))).raw_output_contents[0]


@contextmanager
def busy_clients(daemon, names, count=6):
    """Clients that never retry, and take the models in turn.

    It yields their answers so far, each a name and an amount, and a check that none has failed.
    """

    def work(number):
        turns = itertools.islice(itertools.cycle(names), number, None)
        wanted = itertools.takewhile(lambda _: not done.is_set(), turns)
        for name, data in (over_grpc if number % 3 == 0 else over_http)(daemon, wanted):
            answers.append((name, float(np.frombuffer(data, np.float32)[0])))

    def check():
        for client in clients:
            if client.done():
                client.result()
        return True

    done, answers = threading.Event(), []
    with ThreadPoolExecutor(count) as pool:
        clients = [pool.submit(work, number) for number in range(count)]
        try:
            yield answers, check
        finally:
            done.set()
    check()
