"""Ops at dynamic sizes, which ONNX's own tests never have, against ONNX Runtime."""

import json

import numpy as np
import pytest
from daemon import Daemon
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
from wire import one_stream_flags

RNG = np.random.default_rng(0)
SIZES = [{"n": 1, "h": 5, "w": 8}, {"n": 3, "h": 10, "w": 7}, {"n": 2, "h": 6, "w": 13}]
MODELS = {}


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def add(name, body, inputs="float[n,4,h,w] x", output="float", opset=21, **weights):
    model = parse_model(f"g ({inputs}) => ({output}[] y) {{ {body} }}", opset, **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    MODELS[name] = model


for mode in ["SAME_UPPER", "SAME_LOWER", "VALID"]:
    window = f'auto_pad="{mode}", strides=[2,3]'
    add(f"conv-{mode}", f"y = Conv<{window}, group=2>(x, k, b)", k=normal(6, 2, 2, 4), b=normal(6))
    add(f"transposed-{mode}", f"y = ConvTranspose<{window}, group=2>(x, k)", k=normal(4, 3, 3, 4))
    add(f"average-{mode}", f"y = AveragePool<{window}, kernel_shape=[3,4], count_include_pad=1>(x)")
add("conv-1d", "y = Conv<dilations=[2], pads=[3,0]>(x, k)", "float[n,4,w] x", k=normal(5, 4, 3))
add("conv-3d", "y = Conv<pads=[1,0,1,0,1,1]>(x, k)", "float[n,2,h,3,w] x", k=normal(3, 2, 2, 3, 3))
add("conv-given-filters", "y = Conv(x, k)", "float[n,4,h,w] x, float[w,4,2,2] k")
add(
    "transposed-dilated",
    "y = ConvTranspose<strides=[4,2], dilations=[2,3], pads=[1,0,2,1], output_padding=[3,1]>(x, k)",
    k=normal(4, 2, 5, 2),
)
for pool in ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, ", "LpPool<p=3, "]:
    add(
        f"ceil-{len(MODELS)}",
        f"y = {pool}kernel_shape=[3,2], strides=[2,3], pads=[1,1,1,1], ceil_mode=1>(x)",
    )
add("lrn", "y = LRN<size=3, alpha=0.5>(x)")

for mode in ["constant", "edge", "reflect", "wrap"]:
    add(f"pad-{mode}", f'y = Pad<mode="{mode}">(x, p)', p=[0, 1, 2, -1, 0, 0, -1, 3])
add(
    "pad-to-a-multiple",
    "s = Shape<start=2>(x) r = Mod(s, four) e = Sub(four, r) "
    "p = Concat<axis=0>(z, e) y = Pad(x, p, v, a)",
    four=4,
    z=[0, 0],
    v=np.float32(7),
    a=[2, 3],
)
add("tile", "s = Shape<start=3>(x) r = Concat<axis=0>(a, s) y = Tile(x, r)", a=[1, 2, 1])
PARTS = ", ".join(f"p{i}" for i in range(70))
add(
    "concat-of-many",
    " ".join(f"p{i} = Mul(x, c{i})" for i in range(70)) + f" y = Concat<axis=1>({PARTS})",
    **{f"c{i}": np.float32(i) for i in range(70)},
)
add(
    "concat-of-many-constants",
    f"c = Concat<axis=1>({PARTS}) y = MatMul(x, c)",
    "float[n,4] x",
    **{f"p{i}": normal(4, i % 3 + 1) for i in range(70)},
)
add(
    "concat-of-many-sizes",
    "a = Shape<end=1>(x) b = Shape<start=3>(x) s = Concat<axis=0>(a, o, o, o, b, r) "
    "y = Reshape(x, s)",
    o=[1],
    r=[-1],
)
add("clip-infinities", "r = Round(x) i = Reciprocal(r) y = Clip(i, low)", low=np.float32(-2))
add("reversed-to-the-end", "y = Slice(x, s, e, a, t)", s=[3], e=[2**63 - 1], a=[2], t=[-1])
add("tile-the-batch", "y = Tile(x, r)", r=[2, 1, 1, 1])
add("trilu", "y = Trilu<upper=0>(x, k)", k=-1)
add("trilu-of-the-batch", "y = Trilu(x)", "float[n,w] x")
add("depth-to-space", 'y = DepthToSpace<blocksize=2, mode="CRD">(x)')
add(
    "count-elements",
    "s = Shape<start=1>(x) c = ReduceProd(s) t = Concat<axis=0>(rest, c) y = Reshape(x, t)",
    rest=[-1],
)

for mode in ["nearest", "linear", "cubic"]:
    for mapping in ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]:
        resize = f'Resize<mode="{mode}", coordinate_transformation_mode="{mapping}">'
        add(f"scaled-{mode}-{mapping}", f"y = {resize}(x, , s)", s=np.float32([1, 1, 0.25, 2.5]))
    add(
        f"sized-{mode}",
        "a = Shape<end=2>(x) b = Shape(z) s = Concat<axis=0>(a, b) "
        f'y = Resize<mode="{mode}">(x, , , s)',
        "float[n,4,h,w] x, float[w,h] z",
    )
add("antialiased", 'y = Resize<mode="linear", antialias=1, axes=[2,3]>(x, , , s)', s=[3, 4])
add("seven-tenths", 'y = Resize<mode="linear">(x, , s)', s=np.float32([1, 1, 0.7, 1]))
add("upsample", "y = Upsample(x, s)", opset=9, s=np.float32([1, 1, 2, 3]))

add("top-k", "c = Shape<start=2, end=3>(x) k = Sub(c, one) y, i = TopK<axis=2>(x, k)", one=1)
add("top-k-ties", "r = Round(x) v, y = TopK<largest=0>(r, k)", output="int64", k=[5])
add("arg-max-of-the-batch", "y = ArgMax<axis=0>(x)", output="int64")
add("one-hot", "i = ArgMin<axis=1>(x) y = OneHot<axis=1>(i, d, v)", d=4, v=np.float32([-1, 2]))
add(
    "scatter-elements",
    'v, i = TopK<axis=1>(x, k) y = ScatterElements<axis=1, reduction="mul">(x, i, v)',
    k=[2],
)
add("scatter-nd", "u = Gather(x, j) v = Neg(u) y = ScatterND(x, i, v)", i=[[-1]], j=[0])
add("log-softmax", "y = LogSoftmax<axis=2>(x)")
add("instance-norm", "y = InstanceNormalization(x, s, b)", s=normal(4), b=normal(4))
add("group-norm", "y = GroupNormalization<num_groups=2>(x, s, b)", s=normal(4), b=normal(4))
add("rms-norm", "y = RMSNormalization(x, s)", "float[n,h,6] x", opset=23, s=normal(6))

add("einsum-heads", 'y = Einsum<equation="bhid,bhjd->bjhi">(x, x)')
add("einsum-weight", 'y = Einsum<equation="nc...,cd->n...d">(x, k)', k=normal(4, 3))
add(
    "einsum-three",
    'y = Einsum<equation="nchw, cc, wk">(x, k, z)',
    "float[n,4,h,w] x, float[w,2] z",
    k=normal(4, 4),
)
add("einsum-outer", 'y = Einsum<equation="ni,nj->nij">(x, z)', "float[n,h] x, float[n,w] z")

add(
    "stft",
    "t = Tile(x, r) k = HannWindow(size) y = STFT(t, step, k, size)",
    "float[n,w,1] x",
    r=[1, 5, 1],
    size=20,
    step=5,
)
add("stft-complex", "y = STFT<onesided=0>(x, step, , size)", "float[n,w,2] x", size=4, step=3)
add("dft-of-the-batch", "y = DFT<axis=0>(x)", "float[n,h,w,2] x", opset=17)
for window in ["Blackman", "Hamming", "Hann"]:
    add(
        f"window-{window}",
        f"s = Shape(x) c = Gather(s, last) k = {window}Window<periodic=0>(c) y = Mul(x, k)",
        last=-1,
    )
add(
    "mel",
    "k = MelWeightMatrix(bands, size, rate, low, high) y = MatMul(x, k)",
    "float[n,h,201] x",
    bands=80,
    size=400,
    rate=16000,
    low=np.float32(20),
    high=np.float32(7600),
)

PAST = "float[n,4,h,8] q, float[n,2,h,8] k, float[n,2,w,8] p"
add("attention-past", "y, a, b = Attention<is_causal=1>(q, k, k, , p, p)", PAST, opset=23)
add("attention-capped", "y, a, b = Attention<softcap=2.0>(q, k, k, , p, p)", PAST, opset=23)
add(
    "rotary",
    "y = RotaryEmbedding<rotary_embedding_dim=4>(x, c, s)",
    "float[n,3,h,6] x, float[n,h,2] c, float[n,h,2] s",
    opset=23,
)

BYTES = RNG.integers(0, 256, (4, 4, 3, 3), np.uint8)
add(
    "integer-conv",
    "q, s, z = DynamicQuantizeLinear(x) y = ConvInteger<pads=[1,1,1,1]>(q, k, z, o)",
    output="int32",
    k=BYTES,
    o=np.uint8(100),
)
add(
    "integer-matmul",
    "q, s, z = DynamicQuantizeLinear(x) y = MatMulInteger(q, k, z, o)",
    "float[n,h,16] x",
    "int32",
    k=BYTES.reshape(16, 9),
    o=BYTES[0, 0].ravel(),
)

# ONNX Runtime's own ops, in forms that its optimizer does not write for our exports.
WIDE = "float[n,h,8] x"
MASK = "r = ReduceMax<keepdims=0>(z, last) c = Cast<to=6>(r) m = Min(c, one) "
MASKED = {"last": [-1], "one": np.int32(1)}
add("quick-gelu", "y = com.microsoft.QuickGelu(x)")
add("fast-gelu", "y = com.microsoft.FastGelu(x, b)", WIDE, b=normal(8))
add("fused-matmul", "y = com.microsoft.FusedMatMul<transA=1, alpha=0.5>(x, x)")
add("simplified-norm", "y = SimplifiedLayerNormalization(x, s)", WIDE, s=normal(8))
add(
    "skip-simplified-norm",
    "a, , , b = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, x, s, s) "
    "y = Add(a, b)",
    WIDE,
    s=normal(8),
)
add(
    "packed-attention-past",
    "y, k = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, k3, b, , p)",
    f"{WIDE}, float[2,n,2,w,4] p",
    k3=normal(8, 24) / 3,
    b=normal(24),
)
add(
    "packed-attention-widths",
    MASK + "y = com.microsoft.Attention<num_heads=2, qkv_hidden_sizes=[4,4,6]>(x, k, b, m)",
    f"{WIDE}, float[n,h,h,20] z",
    k=normal(8, 14) / 3,
    b=normal(14),
    **MASKED,
)
add(
    "multi-head-attention",
    MASK + "y = com.microsoft.MultiHeadAttention<num_heads=2>(x, k, k, b, m, s)",
    f"{WIDE}, float[n,w,8] k, float[n,w,20] z, float[1,2,h,w] s",
    b=normal(24),
    **MASKED,
)
for product, operands in [
    ("DynamicQuantizeMatMul", "x, k, t, o, b"),
    ("MatMulIntegerToFloat", "q, k, s, t, z, o, b"),
]:
    add(
        product,
        f"q, s, z = DynamicQuantizeLinear(x) y = com.microsoft.{product}({operands})",
        "float[n,h,16] x",
        k=BYTES.reshape(16, 9),
        t=normal(9) / 256,
        o=BYTES[0, 0].ravel(),
        b=normal(9),
    )


def branch(name, body):
    return f"{name}_branch = {name} () => (float[] {name}_y) {{ {body.replace('@', f'{name}_y')} }}"


def either(then, otherwise):
    return f"y = If(c) <{branch('then', then)}, {branch('else', otherwise)}>"


IS_TALL = "a = Shape<start=2, end=3>(x) b = Shape<start=3>(x) c = Greater(a, b) "
add(
    "if-on-data",
    "s = ReduceSum(x) c = Less(s, zero) " + either("@ = Neg(x)", "@ = Mul(x, s)"),
    zero=np.float32(0),
)
add(
    "if-on-shapes", IS_TALL + either("@ = Transpose<perm=[0,1,3,2]>(x)", "@ = Concat<axis=2>(x, x)")
)
add(
    "if-on-a-fixed-size",
    "a = Shape<start=1, end=2>(x) c = Equal(a, one) " + either("@ = Flatten(x)", "@ = Abs(x)"),
    one=[1],
)


def sample(session, sizes):
    return {
        port.name: normal(*(sizes.get(size, size) for size in port.shape))
        for port in session.get_inputs()
    }


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ops")
    return {name: save_model(folder, name, model) for name, model in MODELS.items()}


@pytest.fixture(scope="module")
def server(paths, tmp_path_factory):
    flags = [flag for path in paths.values() for flag in ("--model", path)]
    with Daemon(*flags, *one_stream_flags(tmp_path_factory.mktemp("stream"))) as daemon:
        yield daemon


@pytest.mark.parametrize("name", MODELS)
def test_matches_onnx_runtime_alone_and_in_a_batch(name, paths, server):
    session = runtime_session(paths[name])
    requests = [sample(session, sizes) for sizes in SIZES]
    with server.client() as client:
        alone = [infer(client, name, inputs) for inputs in requests]
    for inputs, got in zip(requests, alone, strict=True):
        np.testing.assert_allclose(
            got["y"], run_session(session, inputs)["y"], 2e-5, 2e-5, strict=True
        )

    calls = [lambda client, inputs=inputs: infer(client, name, inputs) for inputs in requests]
    assert all(map(same_bits, queued_together(server, name, calls), alone))


@pytest.mark.full
@pytest.mark.parametrize("name", MODELS)
def test_a_request_that_may_be_cut_into_batches_gives_the_same(name, paths, server):
    inputs = sample(runtime_session(paths[name]), {"n": 10_000, "h": 5, "w": 8})
    flags = "--model", paths[name], "--device", "cpu", "--max-batch-tokens", 1
    with Daemon(*flags) as cutting, server.client() as client:
        assert same_bits(infer(cutting.client(), name, inputs), infer(client, name, inputs))


@pytest.mark.parametrize("name", MODELS)
def test_tiny_and_empty_sizes_are_served_or_refused(name, paths, server):
    session = runtime_session(paths[name])
    for n, h, w in [(0, 5, 8), (1, 0, 8), (1, 5, 0), (2, 1, 1), (0, 0, 0)]:
        inputs = sample(session, {"n": n, "h": h, "w": w})
        body = {
            "inputs": [
                {"name": port, "datatype": "FP32", "shape": x.shape, "data": x.ravel().tolist()}
                for port, x in inputs.items()
            ],
            "parameters": {"binary_data_output": True},
        }
        reply = server.request("POST", f"/v2/models/{name}/infer", json.dumps(body).encode())
        assert reply.status in (200, 400), reply.error


@pytest.mark.parametrize(
    ("body", "numbers", "message"),
    [
        ("y = Pad(x, i)", [-3, -3], "no dimension may be negative"),
        ("y = Pad(x, i)", [2**63 - 1, -(2**63)], "its padding is too large"),
        ('y = Pad<mode="wrap">(x, i)', [-5, 2], "an empty axis has nothing to pad with"),
        ('y = Pad<mode="edge">(x, i)', [-6, 9], "more is cut off than there is"),
        ("y, j = TopK(x, i)", [6], "as many elements as are picked"),
        ("y, j = TopK(x, i)", [-1], "as many elements as are picked"),
        ("y = Tile(x, i)", [-1], "no dimension may be negative"),
        ("y = Resize(x, , , i)", [-2], "no new size may be negative"),
        ("u = Cast<to=1>(i) y = ScatterElements(x, i, u)", [0, 5], "out of range"),
        ("y = ScatterElements(x, i, x)", [0, 1], "the updates must have the shape"),
    ],
)
def test_numbers_in_a_request_that_do_not_fit(tmp_path, body, numbers, message):
    model = parse_model(f"g (float[n] x, int64[{len(numbers)}] i) => (float[?] y) {{ {body} }}")
    with Daemon("--model", save_model(tmp_path, "m", model)) as daemon:
        assert message in refusal(daemon.client(), "m", {"x": normal(5), "i": np.array(numbers)})


@pytest.mark.parametrize(("declared", "served", "refused"), [("[n]", 1, 3), ("[n,w]", 3, 1)])
def test_an_if_that_decides_a_rank_serves_the_declared_one(tmp_path, declared, served, refused):
    body = "a = Shape<start=1>(x) c = Equal(a, one) " + either(
        "@ = Squeeze(x, one)", "@ = Identity(x)"
    )
    path = save_model(
        tmp_path, "m", parse_model(f"g (float[n,w] x) => (float{declared} y) {{ {body} }}", one=[1])
    )
    inputs = {"x": normal(2, served)}
    with Daemon("--model", path) as daemon:
        assert same_bits(
            infer(daemon.client(), "m", inputs), run_session(runtime_session(path), inputs)
        )
        assert "picks a branch" in refusal(daemon.client(), "m", {"x": normal(2, refused)})
