"""Models that come and go under load."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from daemon import wait_until
from frames import infer_request
from repositories import ZEROS, adder, put, serve
from rpcs import stub_of
from serving import parse_model
from wire import JSON_LENGTH, Peer, post, wait_for_no_memory_held

SWAPS, CLIENTS, CYCLES = 200, 32, 500


def over_http(daemon, done):
    request = post("/v2/models/m/infer", ZEROS["x"].tobytes(), {JSON_LENGTH: 0})
    with Peer(daemon) as peer:
        while not done.is_set():
            peer.send(request)
            reply = peer.reply()
            assert reply.status == 200, reply.body
            yield int(reply.body.split(b'"model_version":"')[1].split(b'"')[0]), reply.body[-12:]


def over_grpc(daemon, done):
    with stub_of(daemon) as stub:
        while not done.is_set():
            reply = stub.ModelInfer(infer_request("m", (1, 3)))
            yield int(reply.model_version), reply.raw_output_contents[0]


@pytest.mark.threads
def test_swapping_versions_under_busy_clients_fails_no_request(tmp_path):
    def work(number):
        versions = []
        for version, data in (over_grpc if number % 4 == 0 else over_http)(daemon, done):
            assert np.frombuffer(data, np.float32).tolist() == [version] * 3
            versions.append(version)
            busy.add(number)
        assert versions == sorted(versions)
        return set(versions)

    put(tmp_path, "m")
    done, busy = threading.Event(), set()
    with serve(tmp_path) as daemon, ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(work, number) for number in range(CLIENTS)]
        try:
            wait_until(
                lambda: len(busy) == CLIENTS or any(c.done() for c in clients), "the clients"
            )
            for version in range(2, SWAPS + 2):
                if version % 2:
                    reply = daemon.admin("PUT", "models/m", adder(version))
                else:
                    put(tmp_path, "m", version)
                    reply = daemon.admin("POST", "models/m/reload")
                assert reply.json()["version"] == str(version)
        finally:
            done.set()

        assert len(set.union(*(client.result() for client in clients))) > SWAPS // 2
        wait_for_no_memory_held(daemon)


@pytest.mark.unsanitized
def test_loading_and_unloading_leaves_memory_and_descriptors_flat(tmp_path):
    text = "m (float[b, 3] x) => (float[b, 256] y) { h = MatMul(x, v) y = MatMul(h, w) }"
    weights = {"v": np.ones((3, 256), np.float32), "w": np.ones((256, 256), np.float32)}
    put(tmp_path, "m", model=parse_model(text, **weights), config="max_batch_size: 8")
    body = {"inputs": [{"name": "x", "shape": [1, 3], "datatype": "FP32", "data": [1, 2, 3]}]}

    def cycle(count):
        for _ in range(count):
            assert daemon.admin("POST", "models/m/reload").status == 200
            assert daemon.request("POST", "/v2/models/m/infer", body).status == 200
            assert daemon.admin("PUT", "models/junk", b"junk").status == 400
            assert daemon.admin("DELETE", "models/m").status == 200

    def descriptors():
        return len(os.listdir(f"/proc/{daemon.pid}/fd"))

    with serve(tmp_path) as daemon:
        opened = descriptors()
        cycle(50)
        resident = daemon.resident_bytes()
        cycle(CYCLES)
        assert daemon.resident_bytes() - resident < 1 << 20
        wait_until(lambda: descriptors() <= opened + 1, "descriptors to close")
