"""Late sizes, branches and loops: through each API, in batches, and at the limits."""

import json
import subprocess
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import client as tensorctl
import numpy as np
import pytest
import rpcs
from daemon import TENSORD, Daemon, wait_until
from serving import (
    infer,
    parse_model,
    plan_of,
    queued_together,
    refusal,
    run_session,
    runtime_session,
    same_bits,
    save_model,
)
from tritonclient.utils import InferenceServerException
from wire import Peer, one_stream_flags, post, tensor, wait_for_no_memory_held

EXPORTS = Path(__file__).parents[2] / "fixtures" / "dynamic"
RNG = np.random.default_rng(0)
WEIGHTS = {
    "zero": np.float32(0),
    "one": np.float32(1),
    "first": [0],
    "columns": [8],
    "w": RNG.standard_normal((8, 8), np.float32),
}

GRAPHS = {
    "positive": """(float[n] x) => (float[?] y, int64[1,?] at) {
        is = Greater(x, zero) y = Compress(x, is) at = NonZero(is)
    }""",
    # As many rows as the first number says, each the rest of the numbers times the weights.
    "repeat": """(float[9] x) => (float[1,8] y) {
        count, row = Split(x, parts) n = Cast<to=7>(count) shape = Concat<axis=0>(n, columns)
        rows = Expand(row, shape) z = MatMul(rows, w) y = ReduceMax(z, first)
    }""",
    "either": """(float[n,8] x) => (float[?,8] y) {
        sum = ReduceSum<keepdims=0>(x) is = Greater(sum, zero)
        y = If(is) <then_branch = t () => (float[] a) { a = MatMul(x, w) },
                    else_branch = e () => (float[] b) { b = Concat<axis=0>(x, w) }>
    }""",
    # Adds the step until it reaches 1, which a step of 0 never does.
    "climb": """(float[1] step) => (float[1] y, float[?,1] path) {
        start = Mul(step, zero) go = Less(zero, one)
        y, path = Loop(, go, start) <body = b (int64 i, bool c, float[1] v) =>
            (bool[1] again, float[1] next, float[1] seen) {
                next = Add(v, step) again = Less(next, one) seen = Identity(v)
            }>
    }""",
    "spin": """(float[1] step) => (float[1] y) {
        go = Less(zero, one)
        y = Loop(, go, step) <body = b (int64 i, bool c, float[1] v) =>
            (bool[1] again, float[1] next) { next = Add(v, step) again = Less(next, one) }>
    }""",
    "double": """(float[n] x, int64 trips) => (float[?] y) {
        y = Loop(trips, , x) <body = b (int64 i, bool c, float[] v) => (bool d, float[] longer) {
            d = Identity(c) longer = Concat<axis=0>(v, v)
        }>
    }""",
    "pick": """(float[n] x, int64 trips) => (float[?] y, float[?,?] starts) {
        y, starts = Loop(trips, , x) <body = b (int64 i, bool c, float[n] v) =>
            (bool d, float[n] same, float[?] start) {
                d = Identity(c) at = Gather(v, i) same = Add(v, at)
                positive = Greater(v, zero) start = Compress(v, positive)
            }>
    }""",
}


def flags_for(folder, *names):
    for name in names:
        model = parse_model(f"g {GRAPHS[name]}", **WEIGHTS, parts=[1, 8])
        yield from ("--model", save_model(folder, name, model))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("late")


@pytest.fixture(scope="module")
def server(folder):
    limits = "--max-workspace-bytes=32MiB", "--max-output-bytes=4MiB", "--max-loop-trips=1000"
    with Daemon(
        *flags_for(folder, *GRAPHS), *one_stream_flags(folder), *limits, "--log-level=debug"
    ) as daemon:
        yield daemon


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def assert_matches(daemon, path, inputs):
    got = infer(daemon.client(), path.stem, inputs)
    for name, expected in run_session(runtime_session(path), inputs).items():
        np.testing.assert_allclose(got[name], expected, 1e-4, 1e-4, err_msg=name, strict=True)
    return got


@pytest.mark.parametrize(("x", "y"), [([3, -1, 0, 4], [3, 4]), ([-2], [])])
def test_a_late_shape_reaches_every_api(server, tmp_path, x, y):
    array = np.float32(x)
    assert infer(server.client(), "positive", {"x": array})["y"].tolist() == y

    with rpcs.client_of(server) as client:
        reply = client.infer("positive", [rpcs.make_input("x", array)])
    assert (reply.as_numpy("y").tolist(), reply.as_numpy("at").shape) == (y, (1, len(y)))

    request = tmp_path / "request.json"
    request.write_text(json.dumps({"inputs": [tensor(shape=[len(x)], data=x)]}))
    printed, _ = tensorctl.run(
        "infer", f"--url=http://{server.address}", "--model", "positive", request
    )
    answered = server.request("POST", "/v2/models/positive/infer", request.read_bytes()).json()
    for reply in (json.loads(printed), answered):
        assert [output["shape"] for output in reply["outputs"]] == [[len(y)], [1, len(y)]]
        assert reply["outputs"][0]["data"] == y

    ports = server.client().get_model_metadata("positive")["outputs"]
    assert [port["shape"] for port in ports] == [[-1], [1, -1]]


def test_check_runs_them_and_shows_each_body(folder, server):
    def check(name, *flags):
        command = [TENSORD, "check", *flags, folder / f"{name}.onnx"]
        return subprocess.check_output(command, text=True)

    assert "resolve" in check("positive")
    assert "Then-branch of If 'y'" in check("either")
    assert "Body of Loop 'y'" in check("double", "--no-run")


def outcome(client, model, inputs):
    try:
        return infer(client, model, inputs)
    except InferenceServerException as error:
        return error.status(), error.message()


def in_one_batch(server, model, requests):
    """What each request gets, which must be what it gets alone."""
    batches = server.metric("nv_inference_exec_count", model=model)
    calls = [partial(outcome, model=model, inputs=inputs) for inputs in requests]
    together = queued_together(server, model, calls)
    assert server.metric("nv_inference_exec_count", model=model) - batches < len(requests)

    for call, got in zip(calls, together, strict=True):
        alone = call(server.client())
        assert got == alone if isinstance(alone, tuple) else same_bits(got, alone)
    return together


def test_a_batch_takes_both_branches(server, folder):
    requests = [{"x": normal(rows, 8) + (-1) ** rows} for rows in range(1, 7)]
    answers = in_one_batch(server, "either", requests)
    assert [len(answer["y"]) for answer in answers] == [9, 2, 11, 4, 13, 6]
    assert_matches(server, folder / "either.onnx", requests[1])


def test_a_size_over_the_limit_fails_alone_and_large_ones_take_turns(server):
    rows = [3, 4e5, 1e15, 4e5, -5, 4e5, 1e7, 7]
    answers = in_one_batch(server, "repeat", [{"x": np.float32([n, *normal(8)])} for n in rows])
    answers = dict(zip(rows, answers, strict=True))
    assert [answers[count][0] for count in (-5, 1e7, 1e15)] == ["400", "413", "413"]
    assert "no dimension may be negative" in answers[-5][1]
    assert "the limit is 33554432 (--max-workspace-bytes)" in answers[1e7][1]
    assert [answers[count]["y"].shape for count in (3, 7, 4e5)] == [(1, 8)] * 3


def test_loops_of_different_lengths_share_a_batch_with_an_endless_one(server):
    steps = [0.5, 0, 1 / 64, 2]
    answers = in_one_batch(server, "climb", [{"step": np.float32([step])} for step in steps])
    assert answers.pop(1) == (
        "413",
        "Loop 'y': the request's loops need more than 1000 trips, which is the limit "
        "(--max-loop-trips)",
    )
    assert [answer["path"].shape for answer in answers] == [(2, 1), (64, 1), (1, 1)]


def test_what_a_loop_carries_is_bounded(server):
    def doubled(trips):
        return {"x": np.float32([1]), "trips": np.array(trips)}

    client = server.client()
    assert infer(client, "double", doubled(-3))["y"].shape == (1,)
    assert infer(client, "double", doubled(10))["y"].shape == (1024,)
    assert "--max-output-bytes" in refusal(client, "double", doubled(21), 413)
    assert "--max-workspace-bytes" in refusal(client, "double", doubled(100), 413)


def test_a_count_over_the_limit_is_refused_before_the_first_trip(server):
    # The second trip would read past the end of x.
    inputs = {"x": np.float32([1]), "trips": np.array(1001)}
    assert "--max-loop-trips" in refusal(server.client(), "pick", inputs, 413)
    assert "out of range" in refusal(server.client(), "pick", inputs | {"trips": np.array(1000)})


def test_bad_data_in_a_body_fails_its_own_request(server):
    rows = [([1, 2], 2), ([1, 2], 3), ([5, -1], 2), ([1], 0)]
    good, past_the_end, ragged, empty = in_one_batch(
        server, "pick", [{"x": np.float32(x), "trips": np.array(trips)} for x, trips in rows]
    )
    assert good["starts"].tolist() == [[1, 2], [2, 3]]
    assert past_the_end[0] == ragged[0] == "400"
    assert "'start' is [1,2] in trip 1" in ragged[1]
    assert empty["starts"].shape == (0, 0)


def test_computed_work_is_bounded(tmp_path):
    with Daemon(*flags_for(tmp_path, "repeat"), "--max-item-flops=1e8") as daemon:
        assert infer(daemon.client(), "repeat", {"x": np.float32([5] * 9)})["y"].shape == (1, 8)
        message = refusal(daemon.client(), "repeat", {"x": np.float32([1e6] * 9)}, 413)
        assert "--max-item-flops" in message


@pytest.mark.parametrize("threads", [1, 2])
def test_endless_loops_let_other_models_answer_and_end_with_their_clients(tmp_path, threads):
    flags = (
        "--admin-listen=127.0.0.1:0",
        "--listen=127.0.0.1:0",
        "--device=cpu",
        f"--threads={threads}",
        "--max-loop-trips=1e15",
    )
    endless = json.dumps({"inputs": [tensor("step", [1], data=[0])]}).encode()

    def running():
        return daemon.admin("GET", "devices").json()["devices"][0]["busy_streams"]

    with Daemon(*flags_for(tmp_path, "spin", "either"), *flags) as daemon:
        with ExitStack() as peers:
            for streams in range(1, threads + 1):
                peers.enter_context(Peer(daemon, post("/v2/models/spin/infer", endless)))
                wait_until(lambda streams=streams: running() == streams, "the loop to start")

            for _ in range(3):
                assert infer(daemon.client(), "either", {"x": normal(64, 8) + 1})["y"].shape == (
                    64,
                    8,
                )
            assert running() == threads

        wait_until(lambda: running() == 0, "the loops to end")
        wait_for_no_memory_held(daemon)
        assert infer(daemon.client(), "spin", {"step": np.float32([0.25])})["y"] == [1]


def test_only_what_is_unknown_of_a_shape_is_late(server):
    steps = [(step["op"], step["layout"]) for step in plan_of(server, "repeat")]
    assert [op for op, _ in steps].count("resolve") == 1
    assert ("linear", "packed") in steps


@pytest.mark.parametrize("centered", [0, 1])
def test_suppression_agrees_on_ties_and_flipped_boxes(tmp_path, centered):
    path = save_model(tmp_path, "m", parse_model(f"""
        g (float[b,n,4] boxes, float[b,c,n] scores, int64[1] most, float[1] overlap, float[1] least)
        => (int64[?,3] y) {{
            y = NonMaxSuppression<center_point_box={centered}>(boxes, scores, most, overlap, least)
        }}"""))  # fmt: skip
    with Daemon("--model", path) as daemon:
        for count, most, overlap in [
            (1, 9, 0.5),
            (3, 9, 1),
            (200, 5, 0.25),
            (200, 2**40, 0.5),
            (7, 0, 0),
        ]:
            inputs = {
                "boxes": RNG.integers(0, 9, (2, count, 4)).astype(np.float32),
                "scores": RNG.integers(0, 9, (2, 3, count)).astype(np.float32),
                "most": np.array([most]),
                "overlap": np.float32([overlap]),
                "least": np.float32([2]),
            }
            assert_matches(daemon, path, inputs)
        message = refusal(daemon.client(), "m", inputs | {"overlap": np.float32([1.5])})
        assert "overlap is 1.5, but must be from 0 to 1" in message


@pytest.mark.parametrize(
    ("opset", "mode"), [(10, "nearest"), (10, "linear"), (18, "nearest"), (18, "linear")]
)
def test_resize_by_computed_scales(tmp_path, opset, mode):
    path = save_model(tmp_path, "m", parse_model(f"""
        g (float[1,2,h,w] x, float[2] given) => (float[1,2,?,?] y) {{
            scales = Concat<axis=0>(same, given)
            y = Resize<mode="{mode}">(x, {"," * (opset > 10)} scales)
        }}""", opset, same=np.float32([1, 1])))  # fmt: skip
    with Daemon("--model", path) as daemon:
        for scales in ([2, 3], [0.7, 1.5], [1.05, 1], [1 / 3, 0.6]):
            assert_matches(daemon, path, {"x": normal(1, 2, 10, 9), "given": np.float32(scales)})
        inputs = {"x": normal(1, 2, 3, 3), "given": np.float32([np.nan, 1])}
        assert "a scale must be from" in refusal(daemon.client(), "m", inputs)


def test_a_scan_of_opset_8_has_a_length_for_each_row(tmp_path):
    path = save_model(tmp_path, "m", parse_model("""
        g (int64[b] lengths, float[b,2] start, float[b,n,2] x) => (float[] last, float[] y) {
            last, y = Scan<num_scan_inputs=1, directions=[1], body = f (float[2] sum, float[2] row)
                => (float[2] next, float[2] seen) { next = Add(sum, row) seen = Neg(next) }
            >(lengths, start, x)
        }""", 8))  # fmt: skip
    with Daemon("--model", path) as daemon:
        inputs = {"lengths": np.array([4, 1, 2]), "start": normal(3, 2), "x": normal(3, 4, 2)}
        assert_matches(daemon, path, inputs)
        assert "longer than" in refusal(daemon.client(), "m", inputs | {"lengths": np.full(3, 5)})


@pytest.mark.parametrize("joining", ["axis=0", "axis=1", "axis=-1, new_axis=1"])
@pytest.mark.parametrize("parts", ["", ", sizes"])
def test_splitting_to_a_sequence_and_joining_it(tmp_path, joining, parts):
    path = save_model(tmp_path, "m", parse_model(f"""
        g (float[r,c] x, int64[k] sizes) => (float[] y) {{
            items = SplitToSequence<axis=1>(x{parts}) y = ConcatFromSequence<{joining}>(items)
        }}"""))  # fmt: skip
    sizes = np.array([1, 0, 5] if joining == "axis=1" else [2, 2, 2])
    with Daemon("--model", path) as daemon:
        assert_matches(daemon, path, {"x": normal(3, 6), "sizes": sizes})
        for wrong in ([2, 2], [7, -1]) if parts else ():
            inputs = {"x": normal(3, 6), "sizes": np.array(wrong)}
            assert "must add up" in refusal(daemon.client(), "m", inputs)


def test_a_branch_that_is_not_taken_is_not_held_to_the_limits(tmp_path):
    path = save_model(tmp_path, "m", parse_model("""
        g (int64 n) => (int64[?] y) {
            is_small = Less(n, most)
            y = If(is_small) <then_branch = t () => (int64[] a) { a = Range(zero, n, one) },
                              else_branch = e () => (int64[] b) { b = Range(zero, most, one) }>
        }""", zero=0, one=1, most=9))  # fmt: skip
    with Daemon("--model", path) as daemon:
        for n in (3, 2**40):
            assert_matches(daemon, path, {"n": np.array(n)})


def test_a_long_chain_of_else_ifs_loads(tmp_path):
    chain = "y0 = Neg(x)"
    for i in range(1, 19):
        chain = f"""k{i} = Constant<value_float={i}.0>() is{i} = Greater(c, k{i})
            y{i} = If(is{i}) <then_branch = t () => (float[] a{i}) {{ a{i} = Mul(x, k{i}) }},
                              else_branch = e () => (float[] y{i - 1}) {{ {chain} }}>"""
    model = parse_model(f"g (float[n] x, float c) => (float[n] y18) {{ {chain} }}")
    path = save_model(tmp_path, "m", model)
    with Daemon("--model", path) as daemon:
        for c in (0, 3.5, 17.5, 30):
            assert_matches(daemon, path, {"x": normal(3), "c": np.array(c, np.float32)})


def test_an_empty_optional_stays_empty_through_a_loop(tmp_path):
    path = save_model(tmp_path, "m", parse_model("""
        g (int64 trips) => (bool y) {
            none = Optional<type=seq(float[])>()
            last = Loop(trips, , none) <body = b (int64 i, bool c, optional(seq(float[])) v) =>
                (bool d, optional(seq(float[])) same) { d = Identity(c) same = Identity(v) }>
            y = OptionalHasElement(last)
        }"""))  # fmt: skip
    with Daemon("--model", path) as daemon:
        for trips in (0, 2):
            assert not assert_matches(daemon, path, {"trips": np.array(trips)})["y"]


def test_a_loop_does_not_copy_a_sequence_that_it_only_reads(tmp_path):
    path = save_model(tmp_path, "m", parse_model("""
        g (float[n,1024] x) => (float[?] y) {
            rows = SplitToSequence(x) n = SequenceLength(rows)
            last, y = Loop(n, , rows) <body = b (int64 i, bool c, seq(float[]) v) =>
                (bool d, seq(float[]) same, float top) {
                    d = Identity(c) same = Identity(v)
                    row = SequenceAt(v, i) top = ReduceMax<keepdims=0>(row)
                }>
        }"""))  # fmt: skip
    # The sequence takes 1 MiB, and as much again while it is put together.
    with Daemon("--model", path, "--max-workspace-bytes=2560KiB") as daemon:
        assert_matches(daemon, path, {"x": normal(256, 1024)})


def test_a_sequence_too_long_for_a_list(tmp_path):
    path = save_model(tmp_path, "m", parse_model(f"""
        g (float[n] a, float[m] b) => (float[?] y, float[?] last) {{
            items = SequenceConstruct({", ".join("ab" * 150)})
            y = ConcatFromSequence<axis=0>(items) last = SequenceAt(items, end)
        }}""", end=-1))  # fmt: skip
    with Daemon("--model", path) as daemon:
        assert_matches(daemon, path, {"a": normal(2), "b": normal(3)})


@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique_strings(tmp_path, is_sorted):
    path = save_model(tmp_path, "m", parse_model(f"""
        g (string[n] x) => (string[?] y, int64[?] firsts, int64[?] groups, int64[?] counts) {{
            y, firsts, groups, counts = Unique<sorted={is_sorted}>(x)
        }}"""))  # fmt: skip
    inputs = {"x": np.array(["b", "é", "ab", "", "a", "b", "", "z"], object)}
    with Daemon("--model", path) as daemon:
        got = infer(daemon.client(), "m", inputs)
    got["y"] = [string.decode() for string in got["y"]]
    for name, expected in run_session(runtime_session(path), inputs).items():
        assert list(got[name]) == list(expected), name


def test_attention_is_fused_inside_a_branch(tmp_path):
    path = save_model(tmp_path, "m", parse_model("""
        g (float[b,n,8] x, float[b,1,n] mask, bool attends) => (float[b,n,8] y) {
            y = If(attends) <else_branch = e () => (float[] same) { same = Neg(x) },
                then_branch = t () => (float[] mixed) {
                    q = MatMul(x, w) k = Transpose<perm=[0,2,1]>(x) s = MatMul(q, k)
                    t = Add(s, mask) p = Softmax(t) mixed = MatMul(p, x)
                }>
        }""", w=WEIGHTS["w"]))  # fmt: skip
    with Daemon("--model", path, "--device=cpu", "--log-level=debug") as daemon:
        for attends in (True, False):
            inputs = {"x": normal(2, 5, 8), "mask": normal(2, 1, 5), "attends": np.array(attends)}
            assert_matches(daemon, path, inputs)
        assert "attention" in [step["op"] for step in plan_of(daemon, "m")]


def test_an_optional_input_may_be_left_out(tmp_path):
    path = save_model(tmp_path, "m", parse_model("""
        g (optional(float[k,2]) past, float[n,2] x) => (float[?,2] y) {
            has = OptionalHasElement(past)
            y = If(has) <else_branch = e () => (float[] b) { b = Neg(x) },
                then_branch = t () => (float[] a) {
                    before = OptionalGetElement(past) a = Concat<axis=0>(before, x)
                }>
        }"""))  # fmt: skip
    with Daemon("--model", path) as daemon:
        assert_matches(daemon, path, {"x": normal(3, 2)})
        assert_matches(daemon, path, {"x": normal(3, 2), "past": normal(4, 2)})
    subprocess.run([TENSORD, "check", path], check=True, capture_output=True)


@pytest.fixture(scope="module")
def exports():
    with Daemon(*(f"--model={path}" for path in EXPORTS.glob("*.onnx"))) as daemon:
        yield daemon


def test_bart_classifies_by_its_last_end_token(exports):
    ids = np.array([[0, 9, 2, 2, 7, 8, 5, 4, 2], [0, 3, 4, 2, 2, 6, 2, 1, 1]])
    for rows in (ids, ids[1:, :7]):
        inputs = {"input_ids": rows, "attention_mask": (rows != 1).astype(np.int64)}
        assert_matches(exports, EXPORTS / "bart.onnx", inputs)


def test_a_detector_with_suppression_inside(exports):
    images = [RNG.random((3, *size), np.float32) for size in [(64, 64), (40, 90), (100, 30)]]
    answers = [assert_matches(exports, EXPORTS / "detector.onnx", {"image": x}) for x in images]
    assert len({len(answer["boxes"]) for answer in answers}) > 1
