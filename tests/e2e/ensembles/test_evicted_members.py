"""Ensembles and sequences where models load at their first request, and are evicted."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from frames import infer_request
from onnx import helper, load_from_string, numpy_helper
from pipelines import (
    chain,
    ensemble,
    fold_config,
    fold_model,
    folded,
    number,
    port,
    put_ensemble,
    send,
    step,
    stream_to,
)
from repositories import ZEROS, added, adder, admin_client, put, serve
from rpcs import client_of, stub_of
from serving import parse_model, refusal
from wire import wait_for_no_memory_held

pytestmark = pytest.mark.threads

FLAGS = "--load-on-demand", "--memory-budget=1000000"


def heavy(model):
    """Makes its first constant the maximum of so many copies that two such models fit."""
    constant = model.graph.initializer[0]
    value = numpy_helper.to_array(constant)
    node = helper.make_node("ReduceMax", ["copies"], [constant.name], keepdims=0)
    constant.CopyFrom(numpy_helper.from_array(np.full(400_000 // value.itemsize, value), "copies"))
    model.graph.node.insert(0, node)
    return model


@pytest.fixture
def models(tmp_path):
    for name, amount in {"a": 1, "b": 10, "c": 100, "d": 1000}.items():
        put(tmp_path, name, model=heavy(load_from_string(adder(amount))))
    fold = heavy(fold_model())
    put(tmp_path, "fold", model=fold, config=fold_config())
    put(tmp_path, "brief", model=fold, config=fold_config(idle_us=500_000))

    put_ensemble(tmp_path, "ab", chain("a", "b"))
    put_ensemble(tmp_path, "outer", chain("ab", "a"))
    put_ensemble(tmp_path, "cd", chain("c", "d"))
    put_ensemble(tmp_path, "abc", chain("a", "b", "c"))
    ports = (
        "max_batch_size: 1 " + port("input", "x", "-1", "INT64") + port("output", "y", "1", "INT64")
    )
    put_ensemble(tmp_path, "piped", ensemble(step("fold", "x=x", "y=y"), ports=ports))

    same = "same (int64[b, n] x) => (int64[b, n] y) { y = Mul(x, one) }"
    put(tmp_path, "same", model=heavy(parse_model(same, one=np.int64(1))))
    steps = step("same", "x=x", "y=t"), step("brief", "x=t", "y=y")
    put_ensemble(tmp_path, "hasty", ensemble(*steps, ports=ports))
    return tmp_path


def loaded(daemon):
    rows = daemon.admin("GET", "models").json()["models"]
    return {row["name"] for row in rows if row["state"] == "READY" and row["origin"] != "built-in"}


def test_an_ensemble_wakes_with_its_members_and_rests_when_one_is_evicted(models):
    with serve(models, *FLAGS) as daemon, daemon.client() as client:
        assert added(daemon, "outer") == 12
        assert loaded(daemon) == {"outer", "ab", "a", "b"}
        assert added(daemon, "c") == 100
        assert loaded(daemon) == {"a", "c"}
        assert client.is_model_ready("outer")

        # `a` has gone unused the longest, and must not make room for `b`.
        assert added(daemon, "ab") == 11
        assert loaded(daemon) == {"ab", "a", "b"}
        assert "--memory-budget" in refusal(client, "abc", ZEROS, 503)


def test_an_ensemble_that_stays_loaded_keeps_its_members(models):
    with serve(models, *FLAGS) as daemon, daemon.client() as client:
        assert daemon.admin("POST", "models/ab/load", {"load-on-demand": False}).status == 200
        assert "--memory-budget" in refusal(client, "c", ZEROS, 503)
        assert loaded(daemon) == {"ab", "a", "b"}


def test_a_request_does_not_load_a_member_that_was_unloaded(models):
    with serve(models, *FLAGS) as daemon, admin_client(daemon) as client:
        client.unload_model("b")
        assert "model 'b' is unloaded" in refusal(client, "ab", ZEROS, 404)
        client.load_model("b")
        assert added(daemon, "ab") == 11


@pytest.mark.parametrize("name", ["ab", "b"])
def test_the_admin_apis_load_of_an_ensemble_or_its_member_brings_it_back(models, name):
    with serve(models, *FLAGS) as daemon, daemon.client() as client:
        daemon.admin("DELETE", "models/b")
        assert "model 'b' is unloaded" in refusal(client, "ab", ZEROS, 404)
        assert daemon.admin("POST", f"models/{name}/load").status == 200
        assert added(daemon, "ab") == 11

        daemon.admin("DELETE", "models/b")
        assert daemon.admin("POST", f"models/{name}/load").status == 200
        assert added(daemon, "ab") == 11


def test_a_sequence_does_not_expire_for_its_models_eviction(models):
    with serve(models, *FLAGS) as daemon, client_of(daemon) as client:
        send(client, "brief", 1, 1, start=True)
        added(daemon, "cd")
        assert "brief" not in loaded(daemon)
        time.sleep(0.6)
        assert send(client, "brief", 1, 1) == 4


def test_nor_for_that_of_another_member_of_its_ensemble(models):
    with serve(models, *FLAGS) as daemon, client_of(daemon) as client:
        send(client, "hasty", 1, 1, start=True)
        added(daemon, "c")
        assert loaded(daemon) == {"brief", "c"}
        time.sleep(0.6)
        assert send(client, "hasty", 1, 1) == 4


def test_evictions_lose_no_request_and_keep_each_stream_in_order(models):
    def call(name):
        with stub_of(daemon) as stub:
            first = stub.ModelInfer(infer_request(name, (1, 3)))
            while not done.is_set():
                assert stub.ModelInfer(infer_request(name, (1, 3))) == first

    def stream(name):
        total = 0
        with stream_to(daemon) as (client, next_reply):
            for round_number in range(10):
                for value in range(6):
                    marks = {"sequence_id": name, "sequence_start": round_number == value == 0}
                    client.async_stream_infer(
                        name, number(value, 20_000 if value == 1 else 1), **marks
                    )
                expected = folded(range(6), state=total)
                assert [next_reply().as_numpy("y").item() for _ in expected] == expected
                total = expected[-1]
                assert added(daemon, "cd") == 1100

    done = threading.Event()
    with serve(models, *FLAGS, "--event-loops=2") as daemon, ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(call, name) for name in ("outer", "cd")]
        try:
            list(pool.map(stream, ["fold", "piped"]))
        finally:
            done.set()
        for caller in callers:
            caller.result()
        assert daemon.log().count("unloading model 'fold'") >= 10
        wait_for_no_memory_held(daemon)
