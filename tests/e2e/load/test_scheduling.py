"""Short work passes long work, and what would wait too long is refused.

The long work here would take minutes, so each test only asks what ends while it is still running.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest
from daemon import Daemon, wait_until
from serving import concurrently, infer, parse_model, same_bits, save_model
from wire import (
    SOFTMAX,
    Peer,
    assert_refused,
    occupy,
    pending,
    post,
    save_slow_model,
    slow_request,
    softmax_json,
)

pytestmark = pytest.mark.threads

ATTENTION = "/v2/models/attention/infer"


def slow_daemon(folder, threads, *flags):
    return Daemon(
        "--model", save_slow_model(folder), "--device=cpu", f"--threads={threads}", *flags
    )


def begun_batches(daemon):
    return daemon.metric("nv_inference_exec_count")


@pytest.mark.parametrize("threads", [1, 2])
def test_a_short_request_passes_long_batches_on_every_stream(tmp_path, threads):
    with slow_daemon(tmp_path, threads) as daemon, ExitStack() as stack:
        for _ in range(threads):
            stack.enter_context(Peer(daemon, slow_request(1024)))
        wait_until(lambda: begun_batches(daemon) == threads, "the long requests to start")

        for _ in range(5):
            assert daemon.request("POST", SOFTMAX, softmax_json()).status == 200
        assert daemon.metric("nv_inference_request_success", model="slow") == 0


def test_a_short_request_gets_in_within_one_long_step():
    shape = [1, 1, 1_000_000, 1]
    tensors = [
        {"name": name, "shape": shape, "datatype": "FP32", "data": [0] * shape[2]} for name in "qkv"
    ]
    request = post(ATTENTION, json.dumps({"inputs": tensors}).encode())
    with Daemon("--device=cpu", "--threads=1") as daemon, Peer(daemon, request):
        wait_until(lambda: begun_batches(daemon) == 1, "the long request to start")
        assert daemon.request("POST", SOFTMAX, softmax_json()).status == 200
        assert daemon.metric("nv_inference_request_success", model="attention") == 0


@pytest.mark.unsanitized
@pytest.mark.parametrize("threads", [1, 2])
def test_a_batch_that_is_suspended_again_and_again_keeps_its_bits(tmp_path, threads):
    rng = np.random.default_rng(0)
    weight = rng.standard_normal((1024, 1024), np.float32) / 32
    graph = """g (float[n,1024] x) => (float[n,n] y) {
        a = MatMul(x, w)
        t = Transpose(a)
        y = MatMul(a, t)
    }"""
    path = save_model(tmp_path, "m", parse_model(graph, w=weight))
    inputs = {"x": rng.standard_normal((3000, 1024), np.float32)}

    flags = "--model", path, "--device=cpu", f"--threads={threads}", "--yield-after=0"
    with Daemon(*flags) as daemon, ThreadPoolExecutor(2) as pool:
        alone = infer(daemon.client(), "m", inputs)
        long = [
            pool.submit(concurrently, daemon, [partial(infer, model="m", inputs=inputs)], 1)
            for _ in range(2)
        ]
        while not all(call.done() for call in long):
            assert daemon.request("POST", SOFTMAX, softmax_json()).status == 200
        assert all(same_bits(call.result()[0], alone) for call in long)


def test_a_request_that_would_wait_too_long_is_refused_and_a_short_one_is_not(tmp_path):
    with slow_daemon(tmp_path, 1, "--max-queue-seconds=1") as daemon, occupy(daemon):
        with Peer(daemon, slow_request(1024)):
            wait_until(lambda: pending(daemon) == 1, "an empty queue to admit it")
            with Peer(daemon, slow_request(1024)) as third:
                assert_refused(third.reply(), 503, "would wait about", "--max-queue-seconds")
            with Peer(daemon, slow_request(2)) as short:
                assert short.reply().status == 200
        assert daemon.metric("nv_inference_request_failure", model="slow", reason="REJECTED") == 1
