"""Graphs, epilogues, the profiler and faults, on the emulator, whose journal shows what it ran."""

import json
import re
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from daemon import Daemon, wait_until
from serving import (
    concurrently,
    infer,
    parse_model,
    plan_of,
    refusal,
    run_session,
    runtime_session,
    save_model,
    texts,
)
from test_emulated_gpu import FIXTURES, MODULES

pytestmark = pytest.mark.skipif(not any(MODULES.glob("*.so")), reason="the emulator was not built")

BERT = FIXTURES / "exports" / "bert-v4-script-eager-12.onnx"

# The emulator's numbers for cuBLASLt's epilogues, and for the fastest of its algorithms.
BIAS, GELU = 4, 32
FASTEST = 1


class Gpu:
    """The files that steer the emulator."""

    def __init__(self, folder):
        self.folder = folder
        self.journal = folder / "journal"

    @contextmanager
    def daemon(self, *flags, device="cuda:0", cache="none", **env):
        env |= {"TENSORD_MODULE_DIR": str(MODULES), "TENSORD_EMULATOR_FAULTS": str(self.folder)}
        flags += ("--device", device, "--log-level", "debug", "--kernel-cache", cache)
        with Daemon(*flags, env=env) as daemon:
            self.journal.write_text("")
            yield daemon
        assert "illegal" not in self.journal.read_text()

    def during(self, call):
        """The call's result, and the lines that the journal gained meanwhile."""
        start = self.journal.stat().st_size
        return call(), self.journal.read_text()[start:]

    def until_replayed(self, call):
        """Repeats the call until a graph that is already there serves it, and gives all results."""
        results = []
        for _ in range(40):
            result, journal = self.during(call)
            results.append(result)
            if "graph launch" in journal and "capture" not in journal:
                return results
        pytest.fail("no graph was replayed")


@pytest.fixture
def gpu(tmp_path):
    return Gpu(tmp_path)


def token_inputs(rows, length, seed=0):
    ids = np.random.default_rng(seed).integers(2, 50, (rows, length))
    return {"input_ids": ids, "attention_mask": np.tril(np.ones_like(ids), length // 2)}


def assert_like_runtime(got, path, inputs, tolerance=1e-4):
    for name, expected in run_session(runtime_session(path), inputs).items():
        np.testing.assert_allclose(got[name], expected, rtol=0, atol=tolerance)


def layer(folder, activation="y = Relu(sum)", dtype=np.float32):
    """A model of one product with its bias, and an input for it."""
    random = np.random.default_rng(0)
    w, b, x = (random.standard_normal(shape).astype(dtype) for shape in [(8, 16), 16, (5, 8)])
    name = {np.float32: "float", np.float16: "float16"}[dtype]
    text = f"""g ({name}[n,8] x) => ({name}[n,16] y) {{
        product = MatMul(x, w) sum = Add(product, b) {activation} }}"""
    return save_model(folder, "m", parse_model(text, opset=20, w=w, b=b)), {"x": x}


# Graphs


@pytest.mark.parametrize("device", ["cuda:0", "cuda:1"])
def test_the_shapes_of_a_bucket_share_its_graph(gpu, device):
    with gpu.daemon("--model", f"m={BERT}", device=device) as daemon:
        # 33 to 36 tokens are one bucket.
        for seed, shape in enumerate([(6, 6), (5, 7), (3, 11), (2, 17)]):
            inputs = token_inputs(*shape, seed)
            for got in gpu.until_replayed(partial(infer, daemon.client(), "m", inputs)):
                assert_like_runtime(got, BERT, inputs)
    assert set(re.findall(r"recorded a graph for (\d+) rows", daemon.log())) == {"36"}


def test_a_bad_index_in_a_replay_fails_that_request_only(gpu):
    inputs = token_inputs(2, 5)
    bad = inputs | {"input_ids": 0 * inputs["input_ids"] + 50}
    with gpu.daemon("--model", f"m={BERT}") as daemon:
        for message in gpu.until_replayed(partial(refusal, daemon.client(), "m", bad)):
            assert "index 50 in 'input_ids'" in message
        for got in gpu.until_replayed(partial(infer, daemon.client(), "m", inputs)):
            assert_like_runtime(got, BERT, inputs)


def test_graphs_are_made_anew_once_the_workspace_has_grown(gpu, tmp_path):
    path, small = layer(tmp_path)
    with gpu.daemon("--model", path) as daemon:
        for rows in [50, 500, 2000]:
            for got in gpu.until_replayed(partial(infer, daemon.client(), "m", small)):
                assert_like_runtime(got, path, small)

            large = {"x": np.resize(small["x"], (rows, 8))}
            for got in gpu.until_replayed(partial(infer, daemon.client(), "m", large)):
                assert_like_runtime(got, path, large)
    assert daemon.log().count("recorded a graph for 5 rows") >= 3


def test_filler_rows_are_computed_and_never_returned(gpu, tmp_path):
    path, inputs = layer(tmp_path)
    with gpu.daemon("--model", path) as daemon:
        for rows in [72, 65]:
            inputs = {"x": np.resize(inputs["x"], (rows, 8))}
            for got in gpu.until_replayed(partial(infer, daemon.client(), "m", inputs)):
                assert_like_runtime(got, path, inputs)
        assert "product rows=72" in gpu.journal.read_text().splitlines()[-1]


def test_a_gather_never_runs_in_the_place_of_one_that_was_empty(gpu, tmp_path):
    text = """g (float[n,8] x, int64[a] i, int64[b] j)
        => (float[n,8] y, float[a,8] p, float[b,8] q) {
        first = Gather(w, i) p = Neg(first)
        second = Gather(w, j) q = Neg(second)
        once = MatMul(x, w) twice = MatMul(once, w) y = MatMul(twice, w) }"""
    w = np.random.default_rng(0).standard_normal((8, 8), np.float32) / 4
    path = save_model(tmp_path, "m", parse_model(text, w=w))
    with gpu.daemon("--model", path) as daemon:
        for i, j in [([], [1]), ([2], [])]:
            inputs = {"x": w[:3], "i": np.array(i, np.int64), "j": np.array(j, np.int64)}
            for got in gpu.until_replayed(partial(infer, daemon.client(), "m", inputs)):
                assert_like_runtime(got, path, inputs)


def test_the_oldest_graph_makes_way(gpu, tmp_path):
    path, inputs = layer(tmp_path)
    flags = [f"--model=m{i}={path}" for i in range(9)]
    with gpu.daemon(*flags) as daemon:
        client = daemon.client()
        expected = infer(client, "m0", {"x": np.resize(inputs["x"], (16, 8))})["y"]
        for model, rows in [(i, rows) for rows in range(16, 0, -1) for i in range(9)] + [(0, 16)]:
            call = partial(infer, client, f"m{model}", {"x": np.resize(inputs["x"], (rows, 8))})
            np.testing.assert_array_equal(gpu.until_replayed(call)[-1]["y"], expected[:rows])
    assert re.findall(r"recorded a graph for (\d+) rows", daemon.log())[-1] == "16"


@pytest.mark.parametrize("name", ["bert-embedder", "qwen3-embedder"])
def test_mixed_texts_from_many_clients_share_graphs(gpu, name):
    folder = FIXTURES / "checkpoints" / name
    case = json.loads((folder / "expected.json").read_text())[0]

    def embed(index, client):
        return infer(client, name, {"text": texts([case["text"][index]])})["embedding"][0]

    indices = [i % min(3, len(case["text"])) for i in range(24)]
    with gpu.daemon("--precision", "f32", "--model", folder) as daemon:
        gpu.until_replayed(partial(embed, 0, daemon.client()))
        got = concurrently(daemon, [partial(embed, i) for i in indices], clients=3)
    np.testing.assert_allclose(got, np.array(case["result"])[indices], rtol=0, atol=1e-4)


def test_a_batch_launches_directly_if_its_capture_fails(gpu, tmp_path):
    path, inputs = layer(tmp_path)
    (tmp_path / "nograph-0").touch()
    with gpu.daemon("--model", path) as daemon:
        for _ in range(64):
            assert_like_runtime(infer(daemon.client(), "m", inputs), path, inputs)

    journal = gpu.journal.read_text()
    assert "graph launch" not in journal
    assert 1 <= journal.count("capture failed") <= 20
    assert "launching 5 rows directly" in daemon.log()


# Products


@pytest.mark.parametrize(
    ("activation", "dtype", "epilogue"),
    [
        ("y = Relu(sum)", np.float32, BIAS),
        ('y = Gelu<approximate="tanh">(sum)', np.float16, BIAS | GELU),
        ('y = Gelu<approximate="tanh">(sum)', np.float32, BIAS),
        ("y = Gelu(sum)", np.float32, BIAS),
    ],
)
def test_the_library_applies_what_it_can(gpu, tmp_path, activation, dtype, epilogue):
    path, inputs = layer(tmp_path, activation, dtype)
    with gpu.daemon("--model", path) as daemon:
        got, journal = gpu.during(partial(infer, daemon.client(), "m", inputs))
    assert journal == f"product rows=5 algorithm=0 epilogue={epilogue} tf32=0\n"
    assert_like_runtime(got, path, inputs, tolerance=16 * np.finfo(dtype).eps)


def test_tf32_is_used_when_it_is_asked_for(gpu, tmp_path):
    path, inputs = layer(tmp_path)
    with gpu.daemon("--precision", "tf32", "--model", path) as daemon:
        got, journal = gpu.during(partial(infer, daemon.client(), "m", inputs))
    assert "tf32=1" in journal
    assert_like_runtime(got, path, inputs, tolerance=2**-6)


def test_the_portable_kernels_can_be_forced(gpu):
    inputs = token_inputs(2, 5)
    with gpu.daemon("--gpu-kernels", "portable", "--model", f"m={BERT}") as daemon:
        assert_like_runtime(infer(daemon.client(), "m", inputs), BERT, inputs)
        assert not {step["kernel"] for step in plan_of(daemon, "m")} & {"blas", "mma"}
    assert "product" not in gpu.journal.read_text()


# The profiler


def wait_for_findings(gpu, daemon, inputs):
    """Until a graph runs the fastest algorithm."""

    def is_fastest():
        _, journal = gpu.during(partial(infer, daemon.client(), "m", inputs))
        return re.fullmatch(f"graph launch\nproduct rows=5 algorithm={FASTEST} .*\n", journal)

    gpu.until_replayed(partial(infer, daemon.client(), "m", inputs))
    wait_until(lambda: re.search("profiler (timed|read) [1-9]", daemon.log()), "the profiler")
    wait_until(is_fastest, "the fastest algorithm")


def test_the_profiler_finds_the_fastest_algorithm_and_remembers_it(gpu, tmp_path):
    path, inputs = layer(tmp_path)
    cache = tmp_path / "new" / "folder"

    def log_of_a_run(**env):
        with gpu.daemon("--model", path, cache=cache, **env) as daemon:
            wait_for_findings(gpu, daemon, inputs)
            assert_like_runtime(infer(daemon.client(), "m", inputs), path, inputs)
        return daemon.log()

    assert "warning" not in log_of_a_run()
    [file] = cache.iterdir()

    assert "the profiler read" in log_of_a_run()
    assert "rows=5 algorithm=2" not in gpu.journal.read_text()

    assert "is of another driver or build" in log_of_a_run(TENSORD_EMULATOR_DRIVER="2")
    assert list(cache.iterdir()) == [file]


def test_the_profiler_never_waits_for_the_whole_gpu(gpu, tmp_path):
    """That would hold it up behind the batches, and spoil their captures."""
    path, inputs = layer(tmp_path)
    with gpu.daemon("--model", path, cache=tmp_path / "cache") as daemon:
        wait_for_findings(gpu, daemon, inputs)
        assert "whole GPU" not in gpu.journal.read_text()


def test_the_library_chooses_where_the_fastest_algorithm_refuses(gpu, tmp_path):
    path, inputs = layer(tmp_path)
    with gpu.daemon("--model", path, cache=tmp_path / "cache") as daemon:

        def run(rows):
            """Too many for a graph, which would round them up."""
            large = {"x": np.resize(inputs["x"], (rows, 8))}
            return gpu.during(partial(infer, daemon.client(), "m", large))[1]

        run(4098)
        daemon.wait_for_log("the profiler timed 1 ")
        assert f"product rows=4098 algorithm={FASTEST} " in run(4098)
        assert "product rows=4097 algorithm=0 " in run(4097)


def test_nothing_wins_against_a_favourite_that_was_not_timed(gpu, tmp_path):
    path, inputs = layer(tmp_path)
    with gpu.daemon("--model", path, cache=tmp_path / "cache") as daemon:
        (tmp_path / "spoilt-0").touch()
        infer(daemon.client(), "m", inputs)
        daemon.wait_for_log("the profiler timed")
    assert "the profiler timed 0 products" in daemon.log()


@pytest.mark.parametrize(
    "damage", [lambda kept: b"", lambda kept: kept[:-1], lambda kept: kept[:-64] + b"\7" * 64]
)
def test_a_damaged_cache_is_discarded(gpu, tmp_path, damage):
    path, inputs = layer(tmp_path)
    with gpu.daemon("--model", path, cache=tmp_path / "cache") as daemon:
        wait_for_findings(gpu, daemon, inputs)
    [file] = (tmp_path / "cache").iterdir()
    file.write_bytes(damaged := damage(file.read_bytes()))

    with gpu.daemon("--model", path, cache=tmp_path / "cache") as daemon:
        wait_for_findings(gpu, daemon, inputs)
    assert f"warning: cuda:0: the profiler starts afresh: {file} is damaged" in daemon.log()
    assert file.read_bytes() != damaged


def test_a_cache_that_cannot_be_written_costs_only_a_warning(gpu, tmp_path):
    path, inputs = layer(tmp_path)
    with gpu.daemon("--model", path, cache=path / "below-a-file") as daemon:
        wait_for_findings(gpu, daemon, inputs)
    assert "the profiler's findings are not kept: cannot write" in daemon.log()


# Faults


def test_running_out_of_memory_fails_that_batch_alone(gpu, tmp_path):
    path, inputs = layer(tmp_path)
    large = {"x": np.resize(inputs["x"], (5000, 8))}
    with gpu.daemon("--model", path) as daemon:
        client = daemon.client()
        gpu.until_replayed(partial(infer, client, "m", inputs))

        (tmp_path / "full-0").touch()
        assert "out of memory" in refusal(client, "m", large, status=503)
        (tmp_path / "full-0").unlink()

        assert_like_runtime(infer(client, "m", large), path, large)
        for got in gpu.until_replayed(partial(infer, client, "m", inputs)):
            assert_like_runtime(got, path, inputs)


def test_running_out_of_memory_fails_that_load_alone_and_leaks_nothing(gpu, tmp_path):
    version = tmp_path / "repository" / "bert" / "1"
    version.mkdir(parents=True)
    (version / "model.onnx").write_bytes(BERT.read_bytes())
    path, inputs = layer(tmp_path)

    flags = ["--model-repository", version.parents[1], "--model-control-mode", "explicit"]
    with gpu.daemon(*flags, "--model", path, "--admin-listen", "127.0.0.1:0") as daemon:
        client = daemon.client()

        def control(action):
            url = f"/v2/repository/models/bert/{action}"
            return daemon.request("POST", url, address=daemon.admin_address)

        def used_bytes():
            devices = daemon.admin("GET", "devices").json()["devices"]
            [device] = [each for each in devices if each["name"] == "cuda:0"]
            assert not device["lost"]
            return device["memory"]["used_bytes"]

        gpu.until_replayed(partial(infer, client, "m", inputs))
        before = used_bytes()
        assert control("load").status == 200
        needed = used_bytes() - before
        assert control("unload").status == 200
        wait_until(lambda: used_bytes() == before, "the weights to be freed")

        # At the first weight, at some in the middle, and at the last.
        for room in [0, needed // 3, 2 * needed // 3, needed - 1]:
            (tmp_path / "full-0").write_text(str(before + room))
            assert "cuda:0: allocating memory: out of memory" in control("load").error
            assert used_bytes() == before
            assert not client.is_model_ready("bert")
            assert_like_runtime(infer(client, "m", inputs), path, inputs)

        (tmp_path / "full-0").unlink()
        assert control("load").status == 200
        tokens = token_inputs(2, 5)
        assert_like_runtime(infer(client, "bert", tokens), BERT, tokens)


@pytest.mark.parametrize("fault", ["lost", "contained"])
@pytest.mark.parametrize("is_replaying", [False, True])
def test_a_lost_gpu_fails_its_requests_and_the_daemon_still_stops(
    gpu, tmp_path, is_replaying, fault
):
    path, inputs = layer(tmp_path)
    with gpu.daemon("--model", path, cache=tmp_path / "cache") as daemon:
        if is_replaying:
            gpu.until_replayed(partial(infer, daemon.client(), "m", inputs))
        (tmp_path / f"{fault}-0").touch()
        for _ in range(3):
            assert "lost" in refusal(daemon.client(), "m", inputs, status=503)
