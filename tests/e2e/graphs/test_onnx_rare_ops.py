"""Ops with operands that plain noise does not suit, against ONNX Runtime."""

import json

import numpy as np
import pytest
from daemon import Daemon, run
from serving import (
    infer,
    parse_model,
    queued_together,
    refusal,
    run_session,
    runtime_session,
    same_bits,
    save_model,
)
from tritonclient.utils import np_to_triton_dtype
from wire import one_stream_flags

RNG = np.random.default_rng(0)
TYPES = {"float32": "float", "float64": "double"}
CASES = {}


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def add(name, body, requests, opset=20, **weights):
    """Results whose names begin with y are outputs. An axis is fixed unless the requests differ."""
    ports = []
    for port, x in requests[0].items():
        shapes = zip(*(np.shape(request[port]) for request in requests), strict=True)
        axes = ",".join(str(sizes[0]) if len(set(sizes)) == 1 else "?" for sizes in shapes)
        dtype = np.asarray(x).dtype.name
        ports.append(f"{TYPES.get(dtype, dtype)}{f'[{axes}]' if axes else ''} {port}")

    model = parse_model(f"g ({', '.join(ports)}) => () {{ {body} }}", opset, **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    for result in (result for node in model.graph.node for result in node.output):
        if result.startswith("y"):
            model.graph.output.add(name=result)
    CASES[name] = model, [{k: np.asarray(x) for k, x in each.items()} for each in requests]


def images(**others):
    """Requests with images x, and other inputs that are functions of their sizes."""
    return [
        {"x": normal(n, 4, h, w)} | {name: make(n, h, w) for name, make in others.items()}
        for n, h, w in [(1, 5, 8), (3, 9, 7), (2, 6, 13)]
    ]


def each(x, name, values):
    return [{"x": x, name: value} for value in values]


# Images

for mode in ["linear", "nearest", "cubic"]:
    for padding in ["zeros", "border", "reflection"]:
        for corners in [0, 1]:
            attributes = f'mode="{mode}", padding_mode="{padding}", align_corners={corners}'
            add(
                f"grid-{mode}-{padding}-{corners}",
                f"y = GridSample<{attributes}>(x, g)",
                images(g=lambda n, h, w: normal(n, w, h, 2) * 1.5),
            )
add(
    "grid-3d",
    'y = GridSample<padding_mode="reflection">(x, g)',
    [{"x": normal(n, 300, 3, 1, 4), "g": normal(n, 2, n, 3, 3)} for n in [1, 2]],
)
add(
    "affine-grid",
    "s = Shape(x) y = AffineGrid(t, s) y1 = AffineGrid<align_corners=1>(t, s)",
    images(t=lambda n, h, w: normal(n, 2, 3)),
)


def boxes(n, h, w):
    corners = RNG.uniform(-6, 2 * w, (h, 2))
    return np.float32(np.hstack([corners, corners + RNG.uniform(0, 14, (h, 2))]))


BOXES = images(b=boxes, i=lambda n, h, w: RNG.integers(0, n, h))
for mapping in ["half_pixel", "output_half_pixel"]:
    for mode, samples in [("avg", 0), ("avg", 2), ("max", 1)]:
        add(
            f"roi-{mapping}-{mode}-{samples}",
            f'y = RoiAlign<mode="{mode}", coordinate_transformation_mode="{mapping}", '
            f"sampling_ratio={samples}, output_height=2, output_width=3, spatial_scale=0.5>"
            "(x, b, i)",
            BOXES,
        )
add("roi-10", "y = RoiAlign<output_height=2>(x, b, i)", BOXES, 10)
add(
    "roi-max",
    "y = MaxRoiPool<pooled_shape=[3,2], spatial_scale=0.5>(x, b)",
    images(b=lambda n, h, w: np.float32(np.c_[RNG.integers(0, n, h), boxes(n, h, w).round()])),
)
add(
    "deformed",
    "y = DeformConv<group=2, offset_group=2, pads=[1,0,1,2], dilations=[1,2]>(x, k, o, b, m)",
    images(o=lambda n, h, w: normal(n, 24, h, w), m=lambda n, h, w: normal(n, 12, h, w)),
    k=normal(6, 2, 3, 2),
    b=normal(6),
)
add(
    "col2im",
    "y = Col2Im<strides=[2,1], dilations=[1,2], pads=[1,0,0,2]>(x, s, k)",
    [{"x": normal(n, 12, (h + 1) // 2 * w), "s": [h, w]} for n, h, w in [(1, 4, 5), (2, 7, 3)]],
    k=[2, 2],
)
for name, window in {
    "padded": "kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,1], dilations=[1,2], ceil_mode=1",
    "same": 'kernel_shape=[2,4], strides=[1,2], auto_pad="SAME_LOWER"',
    "by-columns": "kernel_shape=[2,2], storage_order=1",
}.items():
    add(f"maxima-{name}", f"r = Round(x) y, y1 = MaxPool<{window}>(r)", images())
HALVING = "<kernel_shape=[2,2], strides=[2,2]>"
add("unpool", f"p, i = MaxPool{HALVING}(x) s = Shape(x) y = MaxUnpool{HALVING}(p, i, s)", images())
add("global-lp-pool", "y = GlobalLpPool<p=3>(x)", images())
for mode in ["nearest", "linear"]:
    add(
        f"crop-and-resize-{mode}",
        f'y = Resize<mode="{mode}", coordinate_transformation_mode="tf_crop_and_resize", '
        "extrapolation_value=7.0, axes=[2,3]>(x, r, , s)",
        images(r=lambda n, h, w: np.float32(RNG.uniform(-0.3, 1.3, 4))),
        s=[4, 9],
    )

# Numbers

CHANNELS = {name: abs(normal(4)) for name in "sbmv"}
add(
    "batch-norm-training",
    "y, y1, y2 = BatchNormalization<training_mode=1, momentum=0.7>(x, s, b, m, v)",
    images(),
    **CHANNELS,
)
add(
    "batch-norm-by-position",
    "y = BatchNormalization<spatial=0>(x, s, b, m, v)",
    [{"x": normal(n, 3, 2)} for n in [1, 4]],
    7,
    **{name: abs(normal(3, 2)) for name in "sbmv"},
)
add("determinant", "y = Det(x)", [{"x": normal(n, 2, n, n)} for n in [1, 2, 5]])
add("singular", "y = Det(x)", [{"x": np.float32([[0, 1, 2], [0, 3, 4], [0, 5, 7]])}])
add("bit-cast", "y = BitCast<to=6>(x) y1 = BitCast<to=1>(y)", images(), 26)
add("running-product", "y = CumProd<reverse=1, exclusive=1>(x, a)", images(), 26, a=1)
add(
    "integer-products",
    'y = MatMul(x, k) y1 = Einsum<equation="nij,jk->ki">(x, k)',
    [{"x": RNG.integers(-(2**27), 2**27, (n, 2, 5))} for n in [1, 3]],
    k=RNG.integers(-(2**27), 2**27, (5, 3)),
)
add(
    "losses",
    "y, y1 = SoftmaxCrossEntropyLoss<ignore_index=2>(x, t, k) "
    'y2 = NegativeLogLikelihoodLoss<reduction="none">(x, t)',
    images(t=lambda n, h, w: RNG.integers(0, 4, (n, h, w))),
    k=abs(normal(4)),
)
add("reverse", "y = ReverseSequence(x, c)", images(c=lambda n, h, w: RNG.integers(0, n + 1, 4)))
add(
    "retired",
    "y = ImageScaler<scale=0.5, bias=[1.0,2.0,3.0,4.0]>(x) y1 = Affine<alpha=2.0, beta=3.0>(x) "
    "y2 = Crop<border=[1,2,3,1]>(x) y3 = Crop<border=[2,1,0,0], scale=[2,3]>(x) "
    "y4 = Scale<scale=3.0>(x) y5 = ScaledTanh<alpha=2.0, beta=0.5>(x) "
    "y6 = ParametricSoftplus<alpha=2.0, beta=0.5>(x) y7 = DynamicSlice(x, s, e, a)",
    images(),
    9,
    s=[1],
    e=[-1],
    a=[3],
)

# Axes that a request names

X = normal(2, 3, 1, 5)
PAIRS = [[0, 1], [3, 1], [-1, -4], [2, 0]]
for op in ["Sum", "Mean", "Max", "L2", "LogSumExp"]:
    add(
        f"named-{op}",
        f"y = Reduce{op}(x, a) y1 = Reduce{op}<keepdims=0>(x, a)",
        each(X, "a", PAIRS),
    )
add("named-unsqueeze", "y = Unsqueeze(x, a) y1 = Squeeze(y, a)", each(X, "a", [*PAIRS, [5, 4]]))
add("named-cumsum", "y = CumSum(x, a)", each(X, "a", [0, 1, -1]))
add("named-pad", 'y = Pad<mode="edge">(x, p, , a)', each(X, "a", PAIRS), p=[1, 2, 0, 3])
ENDS = [-(2**63), -9, -2, -1, 0, 1, 2, 9, 2**62]
add(
    "named-slice",
    "y = Slice(x, s, e, a, t) y1 = Slice(x, s, e, a)",
    [
        {"x": normal(4, 3, 6, 5), "a": axes, "s": RNG.choice(ENDS, 2), "e": RNG.choice(ENDS, 2)}
        | {"t": RNG.choice([-3, -1, 1, 2, 2**40], 2)}
        for axes in PAIRS * 8
    ],
)

# Layers with a state

STEPS = [(1, 1), (2, 5), (3, 2)]
for domain in ["", "com.microsoft."]:
    add(
        f"{domain}causal-conv",
        f'y, y1 = {domain}CausalConvWithState<activation="silu">(x, k, b, p)',
        [{"x": normal(n, 6, t), "p": normal(n, 6, 3)} for n, t in STEPS],
        27,
        k=normal(6, 1, 4),
        b=normal(6),
    )
    add(
        f"{domain}linear-attention",
        f"y, y1 = {domain}LinearAttention<q_num_heads=4, kv_num_heads=2>(q, k, v, p, d, b)",
        [
            {"q": normal(n, t, 16), "k": normal(n, t, 8) / 2, "v": normal(n, t, 6)}
            | {"p": normal(n, 2, 4, 3), "d": -abs(normal(n, t, 8)), "b": normal(n, t, 2) / 2}
            for n, t in STEPS
        ],
        27,
    )
add(
    "ring-cache",
    'y = TensorScatter<mode="circular">(x, u, i)',
    images(u=lambda n, h, w: normal(n, 4, 3, w), i=lambda n, h, w: RNG.integers(0, 2 * h, n)),
    24,
)

# ONNX Runtime's own

ANGLES = {"c": np.cos(normal(32, 8)), "s": np.sin(normal(32, 8))}


def grouped(lengths, count, room, width=64):
    """`count` new tokens for items that then have these lengths, in a cache with that room."""
    n = len(lengths)
    return {
        "q": normal(n, count, width),
        "k": normal(n, count, 32),
        "v": normal(n, count, 32),
        "pk": normal(n, 2, room, 16),
        "pv": normal(n, 2, room, 16),
        "last": np.int32(lengths) - 1,
        "total": np.int32(max(lengths)),
    }


TURNS = [([5, 5], 5, 0), ([7, 4, 6], 1, 6), ([9], 3, 6), ([3, 5], 1, 12)]
for name, attributes in {
    "plain": "scale=0.3",
    "rotary": "do_rotary=1",
    "interleaved": "do_rotary=1, rotary_interleaved=1",
    "window": "local_window_size=3",
    "capped": "softcap=2.0",
}.items():
    add(
        f"grouped-{name}",
        f"y, y1, y2 = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, {attributes}>"
        f"(q, k, v, pk, pv, last, total{', c, s' * ('rotary' in attributes)})",
        [grouped(*turn) for turn in TURNS],
        **ANGLES,
    )
add(
    "grouped-packed",
    "y, y1, y2 = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>"
    "(q, , , pk, pv, last, total)",
    [grouped(*turn, 128) for turn in TURNS],
)
add(
    "rotary",
    "y = com.microsoft.RotaryEmbedding(x, p, c, s) "
    "y1 = com.microsoft.RotaryEmbedding<interleaved=1, num_heads=2, rotary_embedding_dim=16>"
    "(x, f, c, s)",
    [{"x": normal(n, t, 48), "p": RNG.integers(0, 32, (n, t)), "f": [t]} for n, t in STEPS],
    **ANGLES,
)
add(
    "cached-cross-attention",
    "y = com.microsoft.MultiHeadAttention<num_heads=2>(x, k, v, b)",
    [{"x": normal(n, t, 8), "k": normal(n, 2, 7, 4), "v": normal(n, 2, 7, 4)} for n, t in STEPS],
    b=normal(24),
)
add(
    "fused-conv",
    'y = com.microsoft.FusedConv<activation="HardSigmoid", activation_params=[0.3,0.4]>(x, k, , x)',
    images(),
    k=normal(4, 4, 1, 1),
)
add(
    "others",
    "y = com.microsoft.FusedMatMul<transBatchA=1, transBatchB=1, transB=1>(x, x) "
    "y1 = com.microsoft.UnfoldTensor<dim=2, size=3, step=2>(x) "
    "y2 = com.microsoft.ExpandDims(x, a) y3 = com.microsoft.Trilu<upper=0>(x) "
    "y4 = com.microsoft.GatherND(x, i) y5 = com.microsoft.GridSample(x, g) "
    "y6 = com.microsoft.TransposeMatMul<transA=1>(x, x)",
    images(g=lambda n, h, w: normal(n, 2, 3, 2)),
    a=np.int32(-2),
    i=[[0, 3], [0, 1]],
)
add(
    "distances",
    'y = com.microsoft.CDist<metric="euclidean">(x, k)',
    [{"x": normal(n, 5)} for n in [1, 4]],
    k=normal(3, 5),
)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    paths = {}
    for name, (model, _) in CASES.items():
        (folder / name / "1").mkdir(parents=True)
        paths[name] = save_model(folder / name / "1", "model", model)
    return paths


@pytest.fixture(scope="module")
def server(paths, tmp_path_factory):
    repository = next(iter(paths.values())).parents[2]
    flags = one_stream_flags(tmp_path_factory.mktemp("stream"))
    with Daemon("--model-repository", repository, *flags) as daemon:
        yield daemon


@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime_alone_and_in_a_batch(name, paths, server):
    session = runtime_session(paths[name])
    requests = CASES[name][1]
    with server.client() as client:
        alone = [infer(client, name, inputs) for inputs in requests]
    for inputs, got in zip(requests, alone, strict=True):
        for port, expected in run_session(session, inputs).items():
            tolerance = 2e-5 * (expected.dtype.kind == "f")
            np.testing.assert_allclose(
                got[port], expected, tolerance, tolerance, err_msg=port, strict=True
            )
            assert tolerance or (got[port] == expected).all()

    calls = [lambda client, inputs=inputs: infer(client, name, inputs) for inputs in requests[:4]]
    assert all(map(same_bits, queued_together(server, name, calls), alone))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("roi-10", {"i": [0, 0, 1, 0, 0]}, "out of range"),
        ("roi-10", {"i": [0, 0, -1, 0, 0]}, "out of range"),
        ("roi-10", {"b": np.full((5, 4), np.inf)}, "box 0 is not finite"),
        ("roi-10", {"b": [[0, 0, 1e9, 1e9]] * 5}, "over 1024 pixels long"),
        ("grid-linear-zeros-0", {"x": np.ones((1, 4, 0, 3))}, "an image must have a pixel"),
        ("deformed", {"o": np.ones((1, 24, 8, 5))}, "the result's height and width"),
        ("col2im", {"s": [4, 6]}, "a column for each block"),
        ("determinant", {"x": np.ones((1, 2, 3, 4))}, "must be square"),
        ("losses", {"t": np.full((1, 5, 8), 4)}, "out of range"),
        ("reverse", {"c": [0, 1, 2, 0]}, "out of range"),
        ("reverse", {"c": [0, 1, -1, 0]}, "out of range"),
        ("named-Sum", {"a": [1, -3]}, "an axis is named twice"),
        ("named-Sum", {"a": [1, 4]}, "an axis is out of range"),
        ("named-slice", {"t": [1, 0]}, "a step must not be 0"),
        ("grouped-plain", {"total": 4}, "must count its tokens too"),
        ("grouped-plain", {"total": 6, "last": [5, 6]}, "out of range"),
    ],
)
def test_a_request_that_does_not_fit(server, name, changes, message):
    inputs = CASES[name][1][0]
    changed = {port: np.asarray(x, inputs[port].dtype) for port, x in changes.items()}
    assert message in refusal(server.client(), name, inputs | changed)


@pytest.mark.parametrize("name", CASES)
def test_empty_sizes_and_odd_integers_are_served_or_refused(name, server):
    model, requests = CASES[name]
    rng = np.random.default_rng(0)
    for _ in range(6):
        inputs = []
        emptied = rng.integers(8)
        for port in model.graph.input:
            x = requests[-1][port.name]
            if emptied < x.ndim and not port.type.tensor_type.shape.dim[emptied].dim_value:
                x = x.take([], emptied)
            if x.dtype.kind == "i" and rng.integers(2):
                limits = np.iinfo(x.dtype)
                x = rng.choice(np.array([limits.min, -1, 0, 1, limits.max], x.dtype), x.shape)
            inputs.append(
                {"name": port.name, "datatype": np_to_triton_dtype(x.dtype), "shape": x.shape}
                | {"data": x.ravel().tolist()}
            )
        body = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}})
        reply = server.request("POST", f"/v2/models/{name}/infer", body.encode())
        assert reply.status in (200, 400, 413), reply.error


def test_a_point_that_is_nan_or_far_away(server):
    grid = np.float32([[[[np.nan, 0], [np.inf, 0], [0, -1e30]]]])
    inputs = {"x": np.ones((1, 4, 2, 2), np.float32), "g": grid}
    y = infer(server.client(), "grid-linear-zeros-0", inputs)["y"]
    np.testing.assert_array_equal(y[0, 0, 0], [np.nan, 0, 0])


def whole_image_boxes(name, count):
    """Each box covers a million pixels, and gives a few numbers."""
    x = np.ones((1, 4, 1024, 1024), np.float32)
    boxes = np.tile(np.float32([0, 0, 0, 2048, 2048]), (count, 1))
    if name == "roi-max":
        return {"x": x, "b": boxes}
    return {"x": x, "b": boxes[:, 1:].copy(), "i": np.zeros(count, np.int64)}


@pytest.mark.parametrize("name", ["roi-half_pixel-avg-0", "roi-max"])
def test_large_boxes_count_as_work_and_end_with_their_client(paths, name):
    with Daemon("--model", f"{name}={paths[name]}", "--device=cpu", "--threads=1") as daemon:
        with pytest.raises(TimeoutError), daemon.client(network_timeout=1) as impatient:
            infer(impatient, name, whole_image_boxes(name, 50_000))
        with daemon.client(network_timeout=30) as client:
            infer(client, name, CASES[name][1][0])
            assert "--max-item-flops" in refusal(client, name, whole_image_boxes(name, 10**6), 413)


def test_large_constant_boxes_are_not_pooled_at_load(tmp_path):
    model = parse_model(
        "g (float[1] u) => (float[?,?,?,?] y) "
        "{ x = Expand(one, s) b = Expand(box, t) i = Expand(zero, n) y = RoiAlign(x, b, i) }",
        one=np.float32(1),
        s=[1, 1, 1024, 1024],
        box=np.float32([0, 0, 1024, 1024]),
        t=[100_000, 4],
        zero=0,
        n=[100_000],
    )
    result = run("check", "--no-run", save_model(tmp_path, "boxes", model))
    assert result.returncode == 0, result.stderr
    assert "roi_pool" in result.stdout
