"""What the compiler proves about masks and padding, and what it must not, against ONNX Runtime."""

import re

import numpy as np
import pytest
from daemon import Daemon
from serving import infer, parse_model, refusal, run_session, runtime_session, save_model

LOWEST = np.finfo(np.float32).min
RNG = np.random.default_rng(0)
BAND = np.triu(np.tril(np.ones((16, 16), bool)), -2)

WEIGHTS = {
    "table": RNG.standard_normal((20, 4), np.float32),
    "relative": RNG.standard_normal((16, 16), np.float32),
    "hides_row": np.where(np.arange(16) == 0, LOWEST, 0).astype(np.float32)[:, None],
    "band": BAND,
    "almost_band": BAND ^ (np.arange(256).reshape(16, 16) == 3 * 16 + 9),
    "lowest": LOWEST,
    "minus_inf": np.float32("-inf"),
    "gentle": np.float32(-4),
    "weak": np.float32(-1e9),
    "f0": np.float32(0),
    "f1": np.float32(1),
    **{f"i{n}": np.int64(n) for n in range(3)},
    **{f"v{n}": np.array([n]) for n in range(3)},
    "last": np.int64(-1),
    "v01": np.array([0, 1]),
    "v00": np.array([0, 0]),
}

# One layer of self-attention under `bias`, and then `y` from its result `h`. The input that hides
# keys has no telling name, and comes after one that has.
TEMPLATE = """
g (int64[batch,length] attention_mask, int64[batch,length] ids, int64[batch,length] other)
    => (float[batch,?] y) {{
    x = Gather(table, ids)
    length = Shape<start = 1>(ids)
    size = Squeeze(length)
    j = Range(i0, size, i1)
    i = Unsqueeze(j, v1)
    square = Concat<axis = 0>(length, length)
    flat = Cast<to = 9>(other)
    real = Unsqueeze(flat, v1)
    column = Unsqueeze(flat, v2)
    weights = Cast<to = 1>(column)
    {bias}
    xt = Transpose<perm = [0, 2, 1]>(x)
    scores = MatMul(x, xt)
    masked = Add(scores, bias)
    p = Softmax(masked)
    h = MatMul(p, x)
    {head}
}}"""

KEY_MASK = "bias = Where(real, f0, lowest)"
FIRST = "y = Gather<axis = 1>(h, i0)"
SUM = "kept = Mul(h, weights) y = ReduceSum<keepdims = 0>(kept, v1)"
EVERY_TOKEN = "y = Flatten(h)"


def masked(seen, fill="lowest"):
    return f"{seen} both = And(seen, real) bias = Where(both, f0, {fill})"


CAUSAL = "seen = LessOrEqual(j, i)"
WINDOW = "d = Sub(i, j) far = Abs(d)"

# The bias, and whether it comes down to flags and at most one number for each key.
MASKS = {
    "causal": (masked(CAUSAL), True),
    "causal_at_minus_inf": (masked(CAUSAL, "minus_inf"), True),
    "causal_alone": (f"{CAUSAL} bias = Where(seen, f0, lowest)", True),
    "causal_by_its_opposite": (masked("future = Less(i, j) seen = Not(future)"), True),
    "causal_as_a_product": (
        f"{CAUSAL} a = Cast<to = 1>(seen) b = Cast<to = 1>(real) c = Mul(a, b)"
        " d = Sub(f1, c) bias = Mul(d, lowest)",
        True,
    ),
    "future_only": (masked("seen = LessOrEqual(i, j)"), True),
    "sliding": (
        masked("a = LessOrEqual(j, i) k = Sub(i, i2) b = Less(k, j) seen = And(a, b)"),
        True,
    ),
    "window": (masked(f"{WINDOW} seen = LessOrEqual(far, i2)"), True),
    "strict_window": (masked(f"{WINDOW} seen = Less(far, i2)"), True),
    "window_by_its_opposite": (masked(f"{WINDOW} out = Less(i2, far) seen = Not(out)"), True),
    "constant_band": (masked("seen = Slice(band, v00, square, v01)"), True),
    "all_but_a_window": (masked(f"{WINDOW} seen = Less(i1, far)"), False),
    "strictly_causal": (masked("seen = Less(j, i)"), False),
    "almost_a_band": (masked("seen = Slice(almost_band, v00, square, v01)"), False),
    "every_other_key": (masked("k = Mul(j, i2) seen = LessOrEqual(k, i)"), False),
    "gentle": (masked(CAUSAL, "gentle"), False),
    "prefix": (f"{CAUSAL} either = Or(seen, real) bias = Where(either, f0, lowest)", False),
    "two_fills": (
        f"{CAUSAL} a = Where(seen, f0, lowest) b = Where(real, f0, lowest) bias = Add(a, b)",
        False,
    ),
}


def key_mask_plus(term):
    return f"keys = Where(real, f0, lowest) {term} bias = Add(keys, term)"


# The bias, the head, and whether padding is skipped.
POOLED = {
    "first_token": (KEY_MASK, FIRST, True),
    "sum": (KEY_MASK, SUM, True),
    "sum_under_a_causal_mask": (f"{CAUSAL} bias = Where(seen, f0, lowest)", SUM, True),
    "sum_under_a_window": (MASKS["window"][0], SUM, True),
    "maximum": (KEY_MASK, "k = Where(column, h, lowest) y = ReduceMax<keepdims = 0>(k, v1)", True),
    "maximum_over_a_weak_fill": (KEY_MASK, "low = Add(h, weak) lower = Add(low, weak) "
                                 "k = Where(column, lower, weak) y = ReduceMax<keepdims=0>(k, v1)",
                                 False),
    "running_sum": (KEY_MASK, f"c = CumSum(h, i1) {SUM.replace('(h,', '(c,')}", True),
    "position_bias": (key_mask_plus("term = Slice(relative, v00, square, v01)"), SUM, True),
    "no_key_mask": ("bias = Slice(relative, v00, square, v01)", SUM, False),
    "gentle_key_mask": ("bias = Where(real, f0, gentle)", SUM, False),
    "inverted_key_mask": ("bias = Where(real, lowest, f0)", SUM, False),
    "query_mask": ("bias = Where(column, f0, lowest)", SUM, False),
    "a_row_sees_no_key": (key_mask_plus("term = Slice(hides_row, v0, length, v0)"), SUM, False),
    "last_token": (KEY_MASK, "y = Gather<axis = 1>(h, last)", False),
    "sum_of_all": (KEY_MASK, "y = ReduceSum<keepdims = 0>(h, v1)", False),
    "mean_over_the_length": (KEY_MASK, SUM.replace("ReduceSum", "ReduceMean"), False),
    "maximum_with_zeros": (KEY_MASK, SUM.replace("ReduceSum", "ReduceMax"), False),
    "reverse_sum": (KEY_MASK, "c = CumSum<reverse = 1>(h, i1) y = Gather<axis = 1>(c, i0)", False),
    "softmax_over_positions": (KEY_MASK, "c = Softmax<axis = 1>(h) y = Gather<axis = 1>(c, i0)",
                               False),
    "length_as_a_number": (KEY_MASK, "c = Gather<axis = 1>(h, i0) n = Cast<to = 1>(length) "
                                     "y = Div(c, n)", False),
    "every_token": (KEY_MASK, EVERY_TOKEN, False),
}  # fmt: skip

GRAPHS = {name: (bias, EVERY_TOKEN) for name, (bias, _) in MASKS.items()}
GRAPHS |= {name: (bias, head) for name, (bias, head, _) in POOLED.items()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("masks")
    for name, (bias, head) in GRAPHS.items():
        save_model(folder, name, parse_model(TEMPLATE.format(bias=bias, head=head), **WEIGHTS))
    return folder


@pytest.fixture(scope="module")
def server(folder):
    flags = [flag for path in folder.iterdir() for flag in ("--model", path)]
    with Daemon(*flags, "--device", "cpu", "--log-level", "debug") as daemon:
        yield daemon


def request_with(mask):
    ids = np.random.default_rng(mask.size).integers(0, 20, mask.shape)
    return {"attention_mask": np.ones_like(ids), "ids": ids, "other": mask}


def assert_matches(server, folder, name, inputs):
    expected = run_session(runtime_session(folder / f"{name}.onnx"), inputs)["y"]
    got = infer(server.client(), name, inputs)["y"]
    np.testing.assert_allclose(got, expected, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize("name", GRAPHS)
def test_results_match_under_every_mask_of_six_positions(server, folder, name):
    masks = np.arange(64)[:, None] >> np.arange(6) & 1
    assert_matches(server, folder, name, request_with(masks))
    assert_matches(server, folder, name, request_with(2 * masks[:8]))
    assert_matches(server, folder, name, request_with(np.tri(16, dtype=np.int64)))


@pytest.mark.parametrize("name", MASKS)
def test_only_what_is_proven_leaves_the_bias(server, name):
    steps = "\n".join(re.findall(rf"plan of {name}: .*", server.log()))
    assert "op=attention" in steps
    assert ("length,length]" not in steps) == MASKS[name][1]


@pytest.mark.parametrize("name", POOLED)
def test_padding_is_read_only_where_it_could_matter(server, name):
    inputs = request_with(np.array([[1, 1, 0, 0], [1, 1, 1, 1], [1, 1, 1, 1], [1, 0, 0, 0]]))
    expected = infer(server.client(), name, inputs)["y"]
    inputs["ids"][inputs["other"] == 0] = 99
    if POOLED[name][2]:
        np.testing.assert_array_equal(infer(server.client(), name, inputs)["y"], expected)
    else:
        assert "index 99" in refusal(server.client(), name, inputs)


def test_a_bad_token_before_the_padding_is_still_refused(server):
    inputs = request_with(np.array([[1, 1, 1], [1, 1, 0]]))
    inputs["ids"][1, 1] = 99
    assert "index 99 in 'ids'" in refusal(server.client(), "sum", inputs)


@pytest.mark.parametrize("rows", [1000, 20000])
def test_more_rows_than_a_batch_holds(server, folder, rows):
    lengths = RNG.integers(0, 4, (rows, 1))
    assert_matches(server, folder, "sum", request_with((np.arange(3) < lengths).astype(np.int64)))


def test_a_request_with_no_rows(server):
    assert infer(server.client(), "sum", request_with(np.ones((0, 3), int)))["y"].shape == (0, 4)
