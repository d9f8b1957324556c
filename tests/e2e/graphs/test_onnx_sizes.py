"""Where a file's sizes come from: the names of axes, floats, and scales. Against ONNX Runtime."""

from itertools import product
from pathlib import Path

import numpy as np
import onnx
import pytest
from daemon import Daemon
from serving import (
    infer,
    parse_model,
    plan_of,
    refusal,
    run_session,
    runtime_session,
    same_bits,
    save_model,
)

EXPORTS = Path(__file__).parents[2] / "fixtures" / "exports"
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


WEIGHTS = {
    **{f"i{n}": np.int32([n]) for n in range(3)},
    **{f"l{n}": np.int64([n]) for n in range(3)},
    **{f"f{n}": np.float32([n]) for n in range(6)},
    "half": np.float32(0.5),
    "tenth": np.float32(0.1),
    "rest": np.float32([-1]),
    "far": np.float32([1e9]),
    "table": normal(64, 4),
    "filters": normal(2, 4, 3),
}
MODELS, REQUESTS = {}, {}


def model_of(inputs, body, opset=18, outputs="float[] y", **weights):
    return parse_model(f"g ({inputs}) => ({outputs}) {{ {body} }}", opset, **WEIGHTS, **weights)


def add(name, inputs, body, shapes, **options):
    """Each of `shapes` is a request, as the shape of each input."""
    MODELS[name] = model = model_of(inputs, body, **options)
    names = [port.name for port in model.graph.input]
    REQUESTS[name] = [{n: normal(*s) for n, s in zip(names, each, strict=True)} for each in shapes]


# One name for several sizes

ONE, TWO = "float[n,n,4] x", "float[n,n,4] x, float[n,n,4] z"
add("within-an-input", ONE, "y = Relu(x)", [[(2, 3, 4)]])
add("flattened", ONE, "y = Flatten<axis=2>(x)", [[(2, 3, 4)]])
add("convolved", "float[n,4,n] x", "y = Conv(x, filters)", [[(2, 4, 9)]])
add("summed", TWO, "y = Add(x, z)", [[(2, 3, 4), (2, 3, 4)]])
add("joined", TWO, "y = Concat<axis=1>(x, z)", [[(2, 3, 4), (2, 5, 4)]])
add("multiplied", "float[n,n] x, float[n,n] z", "y = MatMul(x, z)", [[(2, 3), (3, 5)]])
add(
    "cut-to-the-other",
    "float[n] x, float[n] z",
    "s = Shape(z) a = Slice(x, l0, s) y = Add(a, z)",
    [[(5,), (3,)]],
)
add(
    "two-towers",
    "float[b,s] x, float[b,s] z",
    "y = Relu(x) w = Neg(z)",
    [[(2, 3), (4, 5)]],
    outputs="float[b,s] y, float[b,s] w",
)

# Sizes that pass through floats, from `n`, the length of x, to `end`

LENGTH = "s = Shape(x) narrow = Cast<to=6>(s) real = Cast<to=1>(narrow) n = Slice(real, i1, i2)"
ENDS = {
    "as-it-is": "end = Identity(n)",
    "halved": "h = Mul(n, half) end = Floor(h)",
    "truncated": "h = Mul(n, half) end = Sub(h, f3)",
    "rounded-up": "h = Div(n, f3) end = Ceil(h)",
    "rounded-down-below-0": "m = Sub(n, f5) h = Div(m, f3) end = Floor(h)",
    "clipped": "a = Min(n, far) end = Max(a, f2)",
    "chosen": "c = Less(n, f4) end = Where(c, n, rest)",
    "gathered": "both = Concat<axis=0>(f1, real) end = Gather(both, l2)",
    "counted": "end = ReduceProd(real)",
    "through-integers": "a = Cast<to=7>(n) b = Div(a, l2) c = Cast<to=1>(b) end = Add(c, f1)",
}
SLICE = "count = Cast<to=6>(end) y = Slice(table, i0, count, i0)"
for name, end in ENDS.items():
    add(name, "float[b,n] x", f"{LENGTH} {end} {SLICE}", [[(2, n)] for n in range(9)])
add(
    "reshaped",
    "float[b,n] x",
    f"{LENGTH} t = Concat<axis=0>(n, rest) u = Cast<to=7>(t) y = Reshape(x, u)",
    [[(2, 3)]],
)

# Resizing

IMAGE, IMAGES = "float[1,1,h,w] x", [[(1, 1, h, h + 3)] for h in (7, 10, 14)]
for mode in ["nearest", "linear"]:
    upsample = f'y = Upsample<mode="{mode}", scales=[1.0,1.0,2.0,1.5]>(x)'
    add(f"upsample-7-{mode}", IMAGE, upsample, IMAGES, opset=7)
    for op, opset, scales in [("Upsample", 9, [3, 1.7]), ("Resize", 10, [0.6, 2.5])]:
        body, scales = f'y = {op}<mode="{mode}">(x, scales)', np.float32([1, 1, *scales])
        add(f"{op}-{opset}-{mode}", IMAGE, body, IMAGES, opset=opset, scales=scales)

add(
    "barely-scaled",
    IMAGE,
    'y = Resize<mode="linear">(x, , scales)',
    [[(1, 1, 5, 5)], [(1, 1, 5, 12)]],
    scales=np.float32([1, 1, 1.1, 1.1]),
)
add(
    "tensorflows-nearest",
    IMAGE,
    'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">'
    "(x, roi, scales)",
    IMAGES,
    opset=11,
    roi=np.float32([]),
    scales=np.float32([1, 1, 0.6, 2.5]),
)

NEAREST = {
    f"{mapping}-{rounding}": model_of(
        "float[n] x, int64[1] size",
        f'y = Resize<coordinate_transformation_mode="{mapping}", nearest_mode="{rounding}">'
        "(x, , , size)",
    )
    for mapping in ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for rounding in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sizes")
    return {name: save_model(folder, name, model) for name, model in (MODELS | NEAREST).items()}


@pytest.fixture(scope="module")
def server(paths):
    with Daemon(*[flag for path in paths.values() for flag in ("--model", path)]) as daemon:
        yield daemon


def assert_matches(daemon, path, requests):
    session = runtime_session(path)
    with daemon.client() as client:
        for inputs in requests:
            got = infer(client, path.stem, inputs)
            for name, expected in run_session(session, inputs).items():
                np.testing.assert_allclose(got[name], expected, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize("name", MODELS)
def test_matches_onnx_runtime(server, paths, name):
    assert_matches(server, paths[name], REQUESTS[name])


@pytest.mark.parametrize("name", NEAREST)
def test_the_nearest_pixel_on_a_boundary_is_onnx_runtimes(server, paths, name):
    requests = [
        {"x": np.arange(n, dtype=np.float32), "size": np.array([size])}
        for n, size in product([7, 14, 26, 30, 38], [1, 2, 9, 12, 19, 38, 39, 64])
    ]
    assert_matches(server, paths[name], requests)


def test_queries_and_documents_may_differ_in_number_and_length(tmp_path):
    model = model_of(
        "int64[b,s] queries, int64[b,s] documents",
        """q = Gather(table, queries) d = Gather(table, documents)
        u = ReduceSum<keepdims=0>(q, l1) v = ReduceSum<keepdims=0>(d, l1)
        y = Gemm<transB=1>(u, v)""",
    )
    path = save_model(tmp_path, "m", model)
    inputs = {"queries": RNG.integers(0, 64, (2, 3)), "documents": RNG.integers(0, 64, (5, 9))}
    with Daemon("--model", path) as daemon:
        assert_matches(daemon, path, [inputs])


def test_axes_of_one_name_that_the_graph_lines_up_must_be_equal(server):
    message = refusal(server.client(), "summed", {"x": normal(2, 3, 4), "z": normal(5, 3, 4)})
    assert message == "input 'x' is [2,3,4] and input 'z' is [5,3,4]; their n must be equal"


def test_a_square_input(tmp_path):
    model = model_of("float[n,n] x", "y = MatMul(x, x)")
    with Daemon("--model", save_model(tmp_path, "m", model)) as daemon:
        message = refusal(daemon.client(), "m", {"x": normal(1, 2)})
    assert message == "input 'x' is [1,2], but the model takes [n,n]"


@pytest.mark.parametrize("export", ["bert-v4-script-sdpa-14", "bert-v5-dynamo-sdpa-20"])
def test_an_encoder_keeps_its_plan_if_all_its_axes_have_one_name(tmp_path, export):
    model = onnx.load(EXPORTS / f"{export}.onnx")
    named = save_model(tmp_path, "named", model)
    del model.graph.value_info[:]
    for port in [*model.graph.input, *model.graph.output]:
        for size in port.type.tensor_type.shape.dim:
            if size.dim_param:
                size.dim_param = "free"
    free = save_model(tmp_path, "free", model)

    inputs = {"input_ids": RNG.integers(2, 50, (3, 7)), "attention_mask": np.tri(3, 7, 3, int)}
    with Daemon("--model", named, "--model", free, "--log-level", "debug") as daemon:
        assert_matches(daemon, free, [inputs])
        assert daemon.metric("nv_inference_count", model="free") == 3
        ops = [[step["op"] for step in plan_of(daemon, name)] for name in ("named", "free")]
    assert ops[0] == ops[1]


def test_a_size_too_large_for_its_floats_is_refused(tmp_path):
    body = f"s = Shape(x) end = Cast<to=10>(s) {SLICE}"
    with Daemon("--model", save_model(tmp_path, "m", model_of("float[n] x", body))) as daemon:
        assert infer(daemon.client(), "m", {"x": normal(2048)})["y"].shape == (64, 4)
        assert "small enough to stay exact" in refusal(daemon.client(), "m", {"x": normal(2049)})


@pytest.mark.parametrize("end", ["end = Mul(n, tenth)", "h = Div(n, f3) end = Mul(h, f3)"])
def test_a_size_that_depends_on_rounding_is_computed(tmp_path, end):
    path = save_model(tmp_path, "m", model_of("float[b,n] x", f"{LENGTH} {end} {SLICE}"))
    session = runtime_session(path)
    with Daemon("--model", path) as daemon:
        for length in (1, 10, 29, 30, 50):
            inputs = {"x": normal(1, length)}
            assert same_bits(infer(daemon.client(), "m", inputs), run_session(session, inputs))
