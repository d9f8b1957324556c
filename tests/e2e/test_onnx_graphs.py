"""Small graphs that try the compiler's shape arithmetic, folding and fusion."""

import numpy as np
import pytest
from daemon import Daemon
from serving import (
    infer,
    parse_model,
    plan_of,
    refusal,
    run_session,
    runtime_session,
    save_model,
)

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def ops_after_matching(folder, model, requests):
    """Compares each request with ONNX Runtime, and returns the ops of the plan."""
    path = save_model(folder, "m", model)
    session = runtime_session(path)
    with Daemon("--model", path, "--device", "cpu", "--log-level", "debug") as daemon:
        for inputs in requests:
            got = infer(daemon.client(), "m", inputs)
            for name, expected in run_session(session, inputs).items():
                np.testing.assert_allclose(got[name], expected, 1e-5, 1e-5, strict=True)
        return [step["op"] for step in plan_of(daemon, "m")]


def test_a_choice_between_a_size_and_the_largest_number(tmp_path):
    model = parse_model(
        """g (float[s] x, int64[1] n) => (float[?] y, int64[1] z) {
            short = Less(n, five) end = Where(short, n, most) y = Slice(x, zero, end)
            size = Shape(x) long = Less(five, size) z = Where(long, most, size)
        }""",
        five=[5], most=[2**63 - 1], zero=[0],
    )  # fmt: skip
    requests = [{"x": normal(s), "n": np.array([n])} for s in (3, 7) for n in (-1, 2, 9)]
    ops_after_matching(tmp_path, model, requests)


def test_sizes_divide_toward_zero(tmp_path):
    model = parse_model(
        """g (float[s] x) => (float[?] y) {
            size = Shape(x) less = Sub(size, five) end = Div(less, two) y = Slice(x, zero, end)
        }""",
        five=[5], two=[2], zero=[0],
    )  # fmt: skip
    ops_after_matching(tmp_path, model, [{"x": normal(s)} for s in range(10)])


@pytest.mark.parametrize(
    ("masking", "fill"),
    [
        ("t = Where(mask, s, fill)", -1e9),
        ("t = Where(mask, s, fill)", -np.inf),
        ("bias = Where(mask, zero, fill) t = Add(bias, s)", -1e4),
    ],
)
def test_attention_keeps_each_masks_way_with_empty_rows(tmp_path, masking, fill):
    model = parse_model(
        f"""g (float[b,n,4] q, float[b,m,4] k, bool[b,1,m] mask) => (float[b,n,4] y) {{
            kt = Transpose<perm=[0,2,1]>(k) s = MatMul(q, kt) {masking}
            p = Softmax(t) y = MatMul(p, k)
        }}""",
        fill=np.float32(fill),
        zero=np.float32(0),
    )
    # Whole numbers, so that adding -1e4 to a score rounds nothing.
    requests = [
        {
            "q": normal(3, 5, 4).round(),
            "k": normal(3, m, 4).round(),
            "mask": np.tri(3, m, -1, bool)[:, None],
        }
        for m in (6, 0)
    ]
    assert ops_after_matching(tmp_path, model, requests) == ["where", "attention"]


def test_the_tanh_form_of_gelu_joins_its_product(tmp_path):
    numbers = {"half": 0.5, "one": 1, "three": 3, "c": 0.044715, "root": np.sqrt(2 / np.pi)}
    model = parse_model(
        """g (float[n,3] a) => (float[n,5] y) {
            x = MatMul(a, w) h = Mul(x, half) cube = Pow(x, three) small = Mul(cube, c)
            sum = Add(x, small) inner = Mul(sum, root) t = Tanh(inner) u = Add(t, one) y = Mul(h, u)
        }""",
        w=normal(3, 5),
        **{name: np.float32(number) for name, number in numbers.items()},
    )
    assert ops_after_matching(tmp_path, model, [{"a": normal(4, 3)}]) == [
        "pack",
        "linear",
        "unpack",
    ]


def test_an_outer_product_gets_the_one_pass_kernel(tmp_path):
    graph = (
        "g (float[b,m,1] a, float[b,1,n] c) => (float[b,m,n] y) { p = MatMul(a, c) y = Tanh(p) }"
    )
    inputs = {"a": normal(2, 3, 1), "c": normal(2, 1, 9)}
    assert ops_after_matching(tmp_path, parse_model(graph), [inputs]) == ["matmul"]


def test_a_small_file_cannot_make_the_load_compute_without_end(tmp_path):
    doublings = " ".join(f"c{i + 1} = Concat<axis=0>(c{i}, c{i})" for i in range(30))
    model = parse_model(
        f"""g (float[1] x) => (float[1] y) {{
            {doublings} ones = ConstantOfShape(huge)
            a = ReduceSum<keepdims=0>(ones) b = ReduceSum(c30) c = Add(a, b) y = Add(x, c)
        }}""",
        c0=normal(1024),
        huge=[2**20, 2**20],
    )
    with Daemon("--model", save_model(tmp_path, "m", model)) as daemon:
        message = refusal(daemon.client(), "m", {"x": normal(1)}, status=413)
    assert "(--max-workspace-bytes)" in message


def test_a_name_that_stands_twice_in_one_shape(tmp_path):
    model = parse_model("g (float[n,n] x) => (float[n,n] y) { y = Neg(x) }")
    with Daemon("--model", save_model(tmp_path, "m", model)) as daemon:
        message = refusal(daemon.client(), "m", {"x": normal(1, 2)})
    assert message == "input 'x' is [1,2], but the model takes [n,n]"
