"""Models that load at their first request, and the bounds on memory for loads."""

import gzip
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from chat import openai_client, said
from daemon import failed_start, wait_until
from every_task import FIXTURES
from frames import infer_request
from managed import MIB, ZEROS, Managed, busy_clients, heavy_adder
from repositories import adder, index, put
from rpcs import client_of, stub_of
from speech import chirps, encode, form, write_whisper
from texts import CHECKPOINTS
from wire import Peer, assert_refused, post

EMBEDDER = CHECKPOINTS / "mpnet-embedder"
ON_DEMAND = "load-on-demand = true\n"


@pytest.fixture(scope="module")
def adders(tmp_path_factory):
    """Lines for the models a, b, c and d. They have 4 MiB each, and add 1, 2, 3 and 4."""
    folder = tmp_path_factory.mktemp("adders")
    paths = [heavy_adder(folder / f"{name}.onnx", i + 1, 4) for i, name in enumerate("abcd")]
    return "".join(f"model = {path}\n" for path in paths)


def loaded(daemon):
    return "".join(name for name, state in daemon.states().items() if state == "READY")


def test_every_api_waits_for_its_model(tmp_path, reciter_folder):
    (tmp_path / "add.onnx").write_bytes(adder(1))
    hello, zipped = {"inputs": "hello"}, {"Content-Encoding": "gzip"}
    recording, form_headers = form(encode(chirps(1)), model="m5")
    calls = [
        (EMBEDDER, "/models/m0/embed", gzip.compress(json.dumps(hello).encode()), zipped),
        (EMBEDDER, "/v1/embeddings", {"model": "m1", "input": "hello"}, None),
        (EMBEDDER, "/models/m2", hello, None),
        (EMBEDDER, "/models/m3/tokenize", hello, None),
        (EMBEDDER, "/models/m4/", hello, None),
        (write_whisper(tmp_path / "whisper"), "/v1/audio/transcriptions", recording, form_headers),
        (tmp_path / "add.onnx", "/v2/models/m6/versions/1/infer", ZEROS, None),
        (FIXTURES / "checkpoints/distilbert-classifier", "/models/m7", hello, None),
    ]
    config = ON_DEMAND + "".join(f"model = m{i}={call[0]}\n" for i, call in enumerate(calls))
    config += f"model = chat={reciter_folder}\n"
    config += "".join(f"model = {name}={tmp_path}/add.onnx\n" for name in ("rpc", "stream", "meta"))

    with Managed(tmp_path, config, "--event-loops=2") as daemon, stub_of(daemon) as stub:
        assert set(daemon.states().values()) == {"STANDBY"}
        for _, path, body, headers in calls:
            first, second = (daemon.request("POST", path, body, headers) for _ in range(2))
            assert (first.status, first.body) == (200, second.body)

        chunks = openai_client(daemon).chat.completions.create(
            model="chat", messages=said("Hello"), stream=True, max_tokens=4
        )
        assert list(chunks)[-1].choices[0].finish_reason
        assert stub.ModelInfer(infer_request("rpc", (1, 3))).outputs
        replies = stub.ModelStreamInfer(iter([infer_request("stream", (1, 3))] * 3))
        assert [reply.error_message for reply in replies] == [""] * 3
        with client_of(daemon) as client:
            assert client.get_model_metadata("meta").inputs[0].name == "x"
        assert set(daemon.states().values()) == {"READY"}
        assert daemon.log().count("loaded model") == len(calls) + 4


def test_to_clients_a_model_on_standby_is_ready(tmp_path):
    put(tmp_path / "models", "m", 2)
    with Managed(tmp_path, ON_DEMAND, "--model-repository", tmp_path / "models") as daemon:
        for path in "/v2/models/m/ready", "/models/m/health", "/v1/models/m", "/v2/models/m/stats":
            assert daemon.request("GET", path).status == 200
        with client_of(daemon) as client:
            assert client.is_model_ready("m")
        assert index(daemon, "m") == [(None, "READY", "")]
        assert [model["id"] for model in daemon.request("GET", "/v1/models").json()["data"]] == [
            "m"
        ]
        daemon.reload(ON_DEMAND)
        daemon.admin("POST", "drain")
        assert daemon.infer("m").status == 503
        daemon.admin("DELETE", "drain")
        assert daemon.states() == {"m": "STANDBY"}

        assert_refused(daemon.infer("m/versions/1"), 404, "has no version 1, only 2")
        daemon.admin("DELETE", "models/m")
        assert_refused(daemon.infer("m"), 404, "is unloaded")


def test_a_text_request_never_gets_whichever_model_is_loaded(tmp_path):
    one, hello = ON_DEMAND + f"model = a={EMBEDDER}\n", {"inputs": "hello"}
    two = one + f"model = b={EMBEDDER}\n"
    with Managed(tmp_path, one) as daemon:
        assert daemon.request("POST", "/embed", hello).status == 200
        daemon.reload(two)
        assert "several load on demand" in daemon.request("POST", "/embed", hello).error
    with Managed(tmp_path, two, "--default-model=b") as daemon:
        assert daemon.states() == {"a": "STANDBY", "b": "READY"}
        assert daemon.request("POST", "/embed", hello).status == 200


def test_a_broken_model_is_tried_once_until_a_reload(tmp_path):
    assert "cannot open" in failed_start("--load-on-demand", "--model", tmp_path / "m.onnx")
    (tmp_path / "m.onnx").write_bytes(b"junk")
    config = ON_DEMAND + f"model = {tmp_path}/m.onnx"
    with Managed(tmp_path, config) as daemon:
        for _ in range(2):
            assert_refused(daemon.infer("m"), 404, "is broken")
        assert daemon.log().count("cannot load") == 1

        (tmp_path / "m.onnx").write_bytes(adder(1))
        daemon.reload(config)
        assert daemon.added("m") == 1


def test_the_least_recently_used_makes_room_and_a_pinned_model_never(tmp_path, adders):
    config = ON_DEMAND + "memory-budget = 15.5MiB\n" + adders + "[model d]\nload-on-demand = false"
    with Managed(tmp_path, config) as daemon:
        for name, expected in zip("abacab", ["ad", "abd", "abd", "acd", "acd", "abd"], strict=True):
            assert daemon.added(name) == "abc".index(name) + 1
            assert loaded(daemon) == expected
        assert daemon.memory()["evictions"] == daemon.metric("tensord_evictions_total") == 2
        assert 12 * MIB < daemon.metric("tensord_model_bytes") < 15.5 * MIB
        assert 4 * MIB < daemon.described("c")["memory_bytes"] < 5.1 * MIB

        # Nothing is evicted for a load that is refused.
        for mib, status in (12, 503), (16, 413):
            reply = daemon.load("big", source=str(heavy_adder(tmp_path / "big.onnx", 0, mib)))
            assert_refused(reply, status, f"it needs {mib}.0 MiB", "--memory-budget")
        assert loaded(daemon) == "abd"


def test_with_room_for_one_copy_only_a_model_on_demand_can_be_replaced(tmp_path, adders):
    a, b = re.findall("= (.*)", adders)[:2]
    (tmp_path / "junk.onnx").write_bytes(bytes(3 * MIB))
    with Managed(tmp_path, f"memory-budget = 6MiB\nmodel = m={a}") as daemon:
        assert_refused(daemon.load("m", source=b), 503, "--memory-budget")
        assert daemon.added("m") == 1

    with Managed(tmp_path, ON_DEMAND + f"memory-budget = 6MiB\nmodel = m={a}") as daemon:
        with busy_clients(daemon, ["m"], 3) as (answers, check):
            wait_until(lambda: check() and answers, "an answer")
            assert daemon.load("m", source=b).status == 200
            assert daemon.load("m", source=str(tmp_path / "junk.onnx")).status == 400
        assert daemon.added("m") == 2


def test_a_generators_cache_counts_in_full(tmp_path, reciter_folder):
    with Managed(tmp_path, f"memory-budget = 256MiB\nmodel = m={reciter_folder}") as daemon:
        model = daemon.described("m")
        assert 63 * MIB < model["generator"]["cache_limit_bytes"] <= 64 * MIB
        assert model["memory_bytes"] >= 64 * MIB + model["weight_bytes"]
        assert_refused(daemon.load("m", kv_cache_bytes="256MiB"), 413, "--memory-budget")


@pytest.mark.unsanitized
@pytest.mark.parametrize("precision", ["f32", "int8"])
def test_a_model_counts_for_what_its_load_took(tmp_path, precision):
    source = str(heavy_adder(tmp_path / "m.onnx", 0, 32))
    with Managed(tmp_path, "") as daemon:
        daemon.load("first", source=source, precision=precision)
        before = daemon.resident_bytes()
        counted = daemon.load("m", source=source, precision=precision).json()["memory_bytes"]
        assert abs(daemon.resident_bytes() - before - counted) < MIB


def test_waiting_requests_are_bounded_and_may_leave(tmp_path, hub):
    """A download for the config file holds up the loader."""
    (tmp_path / "m.onnx").write_bytes(adder(1))
    config = ON_DEMAND + f"max-queue-requests = 2\nmodel = {tmp_path}/m.onnx\n"
    request = post("/v2/models/m/infer", json.dumps(ZEROS).encode())
    with Managed(tmp_path, config, env=hub.env) as daemon, ThreadPoolExecutor(1) as pool:
        with hub.held():
            reload = pool.submit(daemon.reload, config + "model = acme/absent")
            wait_until(lambda: hub.requests, "the download")
            peers = [Peer(daemon, request) for _ in range(2)]
            wait_until(lambda: daemon.admin("GET", "status").json()["connections"] >= 3, "peers")
            assert_refused(daemon.infer("m"), 503, "2 requests are waiting", "--max-queue-requests")
            peers[0].close()
            daemon.admin("POST", "drain")
        with peers[1] as peer:
            assert peer.reply().status == 200
        reload.result()


@pytest.mark.parametrize(
    "count",
    [
        pytest.param(10, marks=pytest.mark.threads),
        pytest.param(100, marks=[pytest.mark.full, pytest.mark.unsanitized]),
    ],
)
def test_evictions_under_load_lose_no_request_and_keep_to_the_budget(tmp_path, count):
    def has_evicted():
        memory = daemon.memory()
        assert memory["model_bytes"] <= budget
        resident.append(daemon.resident_bytes())
        return check() and memory["evictions"] >= count

    mib = 16 if count >= 100 else 2
    budget, resident = int(2.5 * mib * MIB), []
    paths = [heavy_adder(tmp_path / f"{name}.onnx", i, mib) for i, name in enumerate("abcd")]
    config = ON_DEMAND + f"memory-budget = {budget}\n" + "".join(f"model = {p}\n" for p in paths)
    with Managed(tmp_path, config, "--event-loops=2") as daemon:
        empty = daemon.resident_bytes()
        with busy_clients(daemon, "abcd") as (answers, check):
            wait_until(has_evicted, "the evictions")
        assert set(answers) == {(name, i) for i, name in enumerate("abcd")}

        quarter, peak = len(resident) // 4, peak_bytes(daemon)
        early, late = max(resident[:quarter]), max(resident[-quarter:])
        print(f"{len(answers)} requests; MiB:", *(r >> 20 for r in (empty, early, late, peak)))
        if count >= 100:
            assert peak < empty + budget
            assert late < early + 2 * MIB


def peak_bytes(daemon):
    return (
        int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[1]) << 10
    )


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize("memory_group", [128 * MIB], indirect=True)
def test_a_load_is_refused_before_the_kernel_would_kill_it(tmp_path, memory_group, start_after):
    start_after(f"echo $$ >{memory_group}/cgroup.procs")
    small, large, huge = (heavy_adder(tmp_path / f"{n}.onnx", n, n) for n in (60, 80, 140))
    with Managed(tmp_path, f"model = m={small}") as daemon:
        assert_refused(daemon.load("n", source=str(large)), 503, "does not fit in memory")
        assert_refused(daemon.load("n", source=str(huge)), 413, "of the 128 MiB")
        assert daemon.added("m") == 60

    with Managed(tmp_path, ON_DEMAND + f"model = m={small}\nmodel = n={large}") as daemon:
        assert [daemon.added(name) for name in "mnm"] == [60, 80, 60]
        assert daemon.memory()["evictions"] == 2
    assert "does not fit in memory" in failed_start("--model", huge)
