"""Small graphs that try the compiler's shape arithmetic, folding and fusion."""

import subprocess

import numpy as np
import pytest
from daemon import TENSORD, Daemon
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


@pytest.mark.parametrize("hidden", [-1e9, -2e9, -np.inf])
def test_a_weak_fill_competes_with_an_added_mask(tmp_path, hidden):
    model = parse_model(
        """g (float[b,n,4] x, float[b,1,n] mask, bool[n,n] seen) => (float[b,n,4] y) {
            xt = Transpose<perm=[0,2,1]>(x) s = MatMul(x, xt) t = Add(s, mask)
            u = Where(seen, t, fill) p = Softmax(u) y = MatMul(p, x)
        }""",
        fill=np.float32(-1e9),
    )
    mask = np.float32([[[hidden, hidden, 0, 0]]])
    inputs = {"x": normal(1, 4, 4), "mask": mask, "seen": np.tri(4, dtype=bool)}
    ops_after_matching(tmp_path, model, [inputs])


@pytest.mark.parametrize(
    ("op", "weight", "scales", "x", "folds"),
    [
        ("Mul", 2, [3, 0], 1, True),
        ("Mul", 0, [3, 1], 1, True),
        ("Div", 2, [1, 0], 1, False),
        ("Mul", 1e30, [1, 1e30], 1e-30, False),
        ("Mul", 1e-25, [1e25, 1e-25], 1e38, False),
    ],
)
def test_a_scale_joins_the_filters_only_if_they_can_hold_it(tmp_path, op, weight, scales, x, folds):
    model = parse_model(
        f"""g (float[b,2,3] x) => (float[b,2,3] y) {{
            c = Conv(x, w) scaled = {op}(c, k) y = Mul(scaled, x)
        }}""",
        w=np.float32([[[weight], [-weight / 2]]] * 2),
        k=np.float32(scales)[:, None],
    )
    ops = ops_after_matching(tmp_path, model, [{"x": np.full((1, 2, 3), x, np.float32)}])
    assert ("chain" not in ops and ops.count("mul") == 1 and "div" not in ops) == folds, ops


def steps_of(folder, model):
    with Daemon("--model", save_model(folder, "m", model), "--device", "cpu",
                "--log-level", "debug") as daemon:  # fmt: skip
        return {step["op"]: step["kernel"] for step in plan_of(daemon, "m")}


def test_a_broadcast_mask_is_not_searched_for_a_band(tmp_path):
    model = parse_model(
        """g (float[b,500000,4] x) => (float[b,500000,4] y) {
            mask = ConstantOfShape(huge) xt = Transpose<perm=[0,2,1]>(x) s = MatMul(x, xt)
            t = Add(s, mask) p = Softmax(t) y = MatMul(p, x)
        }""",
        huge=[500000, 500000],
    )
    assert "attention" in steps_of(tmp_path, model)


@pytest.mark.parametrize(
    ("ports", "op", "step", "shape", "one"),
    [
        ("(float[b,8192] x) => (float[b,?] y)", "MatMul", "linear", [8192, 8192], np.float32(1)),
        ("(float[b,?] x) => (float[b,?] y)", "MatMul", "linear", [2**22, 1], np.float32(1)),
        ("(float[b,?,1] x) => (float[b,?,1] y)", "Conv", "conv", [8192, 8192, 1], np.float32(1)),
        ("(uint8[b,?] x) => (int32[b,?] y)", "MatMulInteger", "integer_matmul", [8192, 8192],
         np.int8(1)),
    ],
)  # fmt: skip
def test_a_huge_broadcast_weight_is_not_packed(tmp_path, ports, op, step, shape, one):
    model = parse_model(
        f"g {ports} {{ w = Expand(one, shape) y = {op}(x, w) }}", one=one, shape=shape
    )
    assert "reference" in steps_of(tmp_path, model)[step]


def test_weights_that_are_quantized_in_the_graph_are_folded(tmp_path):
    model = parse_model(
        """g (float[b,2048,1] x) => (float[b,2048,1] y) {
            q = QuantizeLinear(w, scale, zero) d = DequantizeLinear(q, scale, zero) y = Conv(x, d)
        }""",
        w=normal(2048, 2048, 1), scale=np.float32(0.25), zero=np.int8(1),
    )  # fmt: skip
    assert ops_after_matching(tmp_path, model, [{"x": normal(1, 2048, 1).round()}]) == ["conv"]


def test_a_range_of_floats_runs_to_a_size(tmp_path):
    model = parse_model(
        """g (float[s] x) => (float[s] y) {
            shape = Shape(x) size = Squeeze(shape) end = Cast<to=1>(size)
            positions = Range(zero, end, one) y = Add(x, positions)
        }""",
        zero=np.float32(0), one=np.float32(1),
    )  # fmt: skip
    ops_after_matching(tmp_path, model, [{"x": normal(s)} for s in (0, 1, 7)])


@pytest.mark.parametrize("fmod", [0, 1])
def test_rolling_along_a_dynamic_axis(tmp_path, fmod):
    model = parse_model(
        f"""g (float[s] x) => (float[s] y) {{
            size = Shape(x) at = Mod<fmod={fmod}>(shift, size)
            head = Slice(x, zero, at) tail = Slice(x, at, size) y = Concat<axis=0>(tail, head)
        }}""",
        shift=[-2], zero=[0],
    )  # fmt: skip
    ops_after_matching(tmp_path, model, [{"x": normal(s)} for s in range(1, 6)])


@pytest.mark.parametrize(("scale", "bias"), [((3, 4), (4,)), ((4,), (2, 1, 4)), ((1, 4), (1, 4))])
def test_a_layer_norm_whose_rows_have_scales_of_their_own(tmp_path, scale, bias):
    model = parse_model(
        "g (float[b,3,4] x) => (float[b,3,4] y) { y = LayerNormalization(x, scale, bias) }",
        scale=normal(*scale),
        bias=normal(*bias),
    )
    ops_after_matching(tmp_path, model, [{"x": normal(2, 3, 4)}])


def embeddings_model(terms, outputs="float[b,s,8] y"):
    return parse_model(
        f"""g (int64[b,s] i, int32[b,s] j, int64[s] k, float[b,s,8] x) => ({outputs}) {{
            u = Gather(words, i) v = Gather(kinds, j) w = Gather(places, k)
            {terms} y = LayerNormalization(z, scale, bias)
        }}""",
        words=normal(9, 8), kinds=normal(2, 8), places=normal(5, 8),
        scale=normal(8), bias=normal(8),
    )  # fmt: skip


def embeddings_request(b, s):
    return {
        "i": RNG.integers(-9, 9, (b, s)),
        "j": RNG.integers(0, 2, (b, s), np.int32),
        "k": np.arange(s),
        "x": normal(b, s, 8),
    }


@pytest.mark.parametrize(
    ("terms", "ops"),
    [
        ("z = Identity(u)", "embedding"),
        ("z = Add(x, u)", "embedding"),
        ("t = Add(u, v) z = Add(t, bias)", "embedding embedding"),
        ("t = Add(w, v) z = Add(u, t)", "gather embedding embedding"),
        ("t = Add(u, x) r = Add(scale, v) z = Add(t, r)", "add embedding embedding"),
        ("z = Add(w, x)", "gather add layer_norm"),  # w has no row for each of x's
        ("z = Add(u, u)", "gather layer_norm"),
    ],
)
def test_look_ups_are_fused_with_their_sum_and_its_norm(tmp_path, terms, ops):
    requests = [embeddings_request(*shape) for shape in [(3, 5), (1, 1), (2, 0)]]
    steps = ops_after_matching(tmp_path, embeddings_model(terms), requests)
    assert [op for op in steps if op not in ("pack", "unpack")] == ops.split()


def test_a_sum_of_look_ups_that_is_read_again_stays(tmp_path):
    model = embeddings_model("z = Add(u, v)", "float[b,s,8] y, float[b,s,8] z")
    assert "embedding" not in ops_after_matching(tmp_path, model, [embeddings_request(2, 3)])


@pytest.mark.parametrize(("name", "table"), [("i", "'words' has 9"), ("j", "'kinds' has 2")])
def test_a_bad_index_of_a_fused_look_up_names_its_input_and_table(tmp_path, name, table):
    path = save_model(tmp_path, "m", embeddings_model("z = Add(u, v)"))
    request = embeddings_request(2, 3)
    request[name][1, 1] = 11
    with Daemon("--model", path) as daemon:
        assert f"index 11 in '{name}' is out of range: {table} entries" in str(
            refusal(daemon.client(), "m", request)
        )


def test_a_transposed_conv_that_cannot_fill_its_same_size_is_refused(tmp_path):
    model = parse_model(
        """g (float[b,1,n] x) => (float[b,1,?] y) {
            y = ConvTranspose<auto_pad="SAME_UPPER", strides=[3]>(x, w)
        }""",
        w=normal(1, 1, 2),
    )
    command = [TENSORD, "check", save_model(tmp_path, "m", model)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode != 0
    assert "a kernel smaller than its stride" in result.stderr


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


def test_equal_columns_of_a_weight_tie_and_an_infinity_stays_one(tmp_path):
    twins, x = normal(128, 128), normal(8, 128)
    twins[:, 64:] = twins[:, 63::-1]
    x[2, 3] = np.inf
    weights = {"twins": twins, "w": normal(128, 128)}
    flags = []
    for name, w in weights.items():
        model = parse_model("g (float[n,128] x) => (float[n,128] y) { y = MatMul(x, w) }", w=w)
        flags += ["--model", save_model(tmp_path, name, model)]

    with Daemon(*flags, "--device", "cpu", env={"TENSORD_CPU_PAIRS": "1"}) as daemon:
        y = {name: infer(daemon.client(), name, {"x": x})["y"] for name in weights}
    np.testing.assert_array_equal(y["twins"][:, 64:], y["twins"][:, 63::-1])
    np.testing.assert_array_equal(y["w"][2], np.inf * weights["w"][3])
