"""The four built-in models, through the stock client, against NumPy in float64."""

import itertools
import math
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from daemon import Daemon
from serving import BF16, infer, queued_together, refusal, same_bits
from wire import one_stream_flags

BOUNDS = {np.dtype("float32"): 1e-5, np.dtype("float16"): 2e-3, BF16: 1.5e-2}
ACTIVATIONS = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf, otypes=[float])(x / math.sqrt(2))) / 2,
    "tanh": np.tanh,
}

each_dtype = pytest.mark.parametrize("dtype", BOUNDS, ids=str)


@pytest.fixture
def client(daemon):
    with daemon.client() as client:
        yield client


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def normal(rng, *shape, dtype=np.float32):
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def wide(array):
    return array.astype(np.float64)


def assert_close(got, exact, dtype):
    assert (got.dtype, got.shape) == (dtype, exact.shape)
    rounded = wide(exact.astype(dtype))
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(wide(got)[~finite], rounded[~finite])

    step = float(ml_dtypes.finfo(dtype).smallest_subnormal)
    error = np.maximum(np.abs(wide(got)[finite] - rounded[finite]) - step, 0)
    assert np.linalg.norm(error) <= BOUNDS[np.dtype(dtype)] * np.linalg.norm(rounded[finite])


# matmul


def test_matmul_reference_case(client, rng):
    a, b = normal(rng, 128, 256), normal(rng, 256, 512)
    assert_close(infer(client, "matmul", {"a": a, "b": b})["c"], wide(a) @ wide(b), np.float32)


@each_dtype
@pytest.mark.parametrize("k", [1, 19])
@pytest.mark.parametrize("layout", ["".join(x) for x in itertools.product("rc", repeat=3)])
def test_matmul_layouts_with_bias_and_activation(client, rng, dtype, k, layout):
    def laid_out(x, letter):
        return np.ascontiguousarray(x.swapaxes(-1, -2)) if letter == "c" else x

    a, b = normal(rng, 3, 1, 7, k, dtype=dtype), normal(rng, 2, k, 33, dtype=dtype)
    bias = normal(rng, 33, dtype=dtype)
    inputs = {"a": laid_out(a, layout[0]), "b": laid_out(b, layout[1]), "bias": bias}
    for name, activation in ACTIVATIONS.items():
        c = infer(client, "matmul", inputs, layout=layout, activation=name)["c"]
        assert_close(c, laid_out(activation(wide(a) @ wide(b) + wide(bias)), layout[2]), dtype)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((0, 3), (3, 4)), ((2, 0), (0, 4)), ((2, 3), (3, 0)), ((0, 2, 3), (1, 3, 4))],
)
def test_matmul_of_empty_tensors(client, rng, a_shape, b_shape):
    a, b, bias = normal(rng, *a_shape), normal(rng, *b_shape), normal(rng, b_shape[-1])
    c = infer(client, "matmul", {"a": a, "b": b, "bias": bias})["c"]
    np.testing.assert_array_equal(c, a @ b + bias, strict=True)


@each_dtype
def test_outer_tanh(client, rng, dtype):
    a, b = normal(rng, 3, 13, 1, dtype=dtype), normal(rng, 3, 1, 37, dtype=dtype)
    c = infer(client, "bmm_rrr_k1_tanh", {"a": a, "b": b})["c"]
    assert_close(c, np.tanh(wide(a) * wide(b)), dtype)


# softmax


def softmax(x, axis=-1):
    with np.errstate(invalid="ignore"):
        powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
        return powers / powers.sum(axis, keepdims=True)


@each_dtype
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((128,), -1), ((1,), 0), ((5, 0), 1), ((3, 17, 5), 0), ((3, 17, 5), "-2"), ((2_000_003,), 0)],
)
def test_softmax(client, rng, dtype, shape, axis):
    x = (4 * normal(rng, *shape)).astype(dtype)
    y = infer(client, "softmax", {"x": x}, axis=axis)["y"]
    assert_close(y, softmax(wide(x), int(axis)), dtype)


def test_softmax_of_extreme_rows(client):
    inf, nan = np.inf, np.nan
    x = np.array([[3e38, 3e38], [-inf, -3e38], [-inf, -inf], [1, inf], [1, nan]], np.float32)
    expected = [[0.5, 0.5], [0, 1], [nan, nan], [nan, nan], [nan, nan]]
    np.testing.assert_array_equal(infer(client, "softmax", {"x": x})["y"], expected)


# attention


def philox(counters, seed):
    """Philox4x32-10 of 64-bit counters: an array with a last axis of 4."""
    low, shift = np.uint64(0xFFFFFFFF), np.uint64(32)
    x = [counters & low, counters >> shift, np.zeros_like(counters), np.zeros_like(counters)]
    for round_ in range(10):
        key0 = np.uint64((seed + round_ * 0x9E3779B9) % 2**32)
        key1 = np.uint64(((seed >> 32) + round_ * 0xBB67AE85) % 2**32)
        p, q = x[0] * np.uint64(0xD2511F53), x[2] * np.uint64(0xCD9E8D57)
        x = [(q >> shift) ^ x[1] ^ key0, q & low, (p >> shift) ^ x[3] ^ key1, p & low]
    return np.stack(x, -1)


def attention(q, k, v, bias=0.0, **options):
    q, k, v = wide(q), *(wide(x).repeat(q.shape[1] // k.shape[1], 1) for x in (k, v))
    batch, heads, queries, _ = q.shape
    keys = k.shape[2]
    causal = options.get("causal", "none")

    ahead = np.arange(keys) - np.arange(queries)[:, None]
    ahead -= keys - queries if causal == "bottom_right" else 0
    visible = (ahead <= 0) | (causal in ("none", False))
    for sign, side in ((-1, "window_left"), (1, "window_right")):
        if options.get(side, -1) >= 0:
            visible &= sign * ahead <= options[side]

    scale = float(options.get("scale", q.shape[3] ** -0.5))
    scores = np.where(visible, scale * q @ k.swapaxes(2, 3) + bias, -np.inf)
    lse = np.logaddexp.reduce(scores, -1, initial=-np.inf)

    p, groups = options.get("dropout_p", 0), -(-keys // 4)
    counters = np.arange(batch * heads * queries * groups, dtype=np.uint64)
    numbers = philox(counters + np.uint64(options.get("offset", 0)), int(options.get("seed", 0)))
    keep = numbers.reshape(batch, heads, queries, 4 * groups)[..., :keys] >= int(p * 2**32)
    return {"out": keep * np.nan_to_num(softmax(scores)) @ v / (1 - p), "lse": lse, "keep": keep}


def test_attention_reference_case(client):
    bits = {"q": 0x3A51, "k": 0x3BB4, "v": 0x3B01}
    inputs = {n: np.full((1, 32, 64, 16), b, np.uint16).view(np.float16) for n, b in bits.items()}
    reply = infer(client, "attention", inputs, scale=0.25, causal=True)

    assert list(reply) == ["out", "lse"]
    assert (reply["out"] == 0.87548828125).all()
    expected = np.broadcast_to(3.041004 + np.log(np.arange(64) + 1), (1, 32, 64))
    assert_close(reply["lse"], expected, np.float32)


@each_dtype
@pytest.mark.parametrize(("queries", "keys"), [(70, 133), (45, 18), (3, 0)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": "top_left", "scale": "0.3"},
        {"causal": "bottom_right", "window_left": 9},
        {"causal": False, "window_left": 2, "window_right": 40},
        {"dropout_p": 0.3, "seed": str(2**64 - 5), "offset": 2**64 - 100, "causal": True},
    ],
    ids=str,
)
def test_attention_options(client, rng, dtype, queries, keys, options):
    inputs = {
        "q": normal(rng, 2, 6, queries, 24, dtype=dtype),
        "k": normal(rng, 2, 2, keys, 24, dtype=dtype),
        "v": normal(rng, 2, 2, keys, 9, dtype=dtype),
        "bias": normal(rng, 6, queries, keys, dtype=dtype),
    }
    inputs["bias"][1, 2] = -np.inf
    expected = attention(**inputs | {"bias": wide(inputs["bias"])}, **options)

    reply = infer(client, "attention", inputs, ["dropout_mask", "lse", "out"], **options)
    assert_close(reply["out"], expected["out"], dtype)
    assert_close(reply["lse"], expected["lse"], np.float32)
    np.testing.assert_array_equal(reply["dropout_mask"], expected["keep"], strict=True)


def test_attention_with_the_sequence_before_the_heads(client, rng):
    inputs = {name: normal(rng, 2, 11, 3, 256) for name in "qkv"}
    expected = attention(*(x.swapaxes(1, 2) for x in inputs.values()))

    reply = infer(client, "attention", inputs, layout="bshd")
    assert_close(reply["out"], expected["out"].swapaxes(1, 2), np.float32)
    assert_close(reply["lse"], expected["lse"], np.float32)
    assert same_bits(
        infer(client, "attention", inputs, ["lse"], layout="bshd"), {"lse": reply["lse"]}
    )


# Refusals

QKV = {"q": (1, 4, 5, 8), "k": (1, 2, 6, 8), "v": (1, 2, 6, 8)}


@pytest.mark.parametrize(
    ("model", "shapes", "parameters", "message"),
    [
        (
            "matmul",
            {"a": (128, 256), "b": (255, 512)},
            {},
            "matmul: a is [128,256] and b is [255,512]; a's last dimension must equal b's first",
        ),
        ("matmul", {"a": (3,), "b": (3, 2)}, {}, "both must have rank 2 or more"),
        ("matmul", {"a": (2, 4, 3), "b": (3, 3, 2)}, {}, "[2,4,3] and b is [3,3,2]; they do not"),
        ("matmul", {"a": (2, 3), "b": (3, 4), "bias": (3,)}, {}, "bias is [3]"),
        ("matmul", {"a": (2, 3), "b": (3, 4)}, {"layout": "rr"}, "'rr', but must be one of rrr,"),
        ("matmul", {"a": (2, 3), "b": (3, 4)}, {"activation": 1}, "none, relu, gelu, tanh"),
        ("matmul", {"a": (2, 3)}, {}, "input 'b' is missing"),
        ("matmul", {"a": (2, 3), "B": (3, 4)}, {}, "no input 'B'; its inputs are 'a', 'b', 'bias'"),
        ("bmm_rrr_k1_tanh", {"a": (4, 1), "b": (1, 4)}, {}, "[4,1] and b is [1,4]; both must"),
        ("bmm_rrr_k1_tanh", {"a": (1, 4, 1), "b": (2, 1, 4)}, {}, "batch sizes must be equal"),
        ("bmm_rrr_k1_tanh", {"a": (1, 4, 2), "b": (1, 2, 4)}, {}, "b is [1,2,4]; K must be 1"),
        ("softmax", {"x": ()}, {}, "rank 1 or more"),
        ("softmax", {"x": (2, 3)}, {"axis": 2}, "x is [2,3], which has no axis 2"),
        ("softmax", {"x": (2, 3)}, {"axis": 0.5}, "'0.5', but must be a whole number"),
        ("attention", QKV | {"q": (4, 5, 8)}, {}, "q is [4,5,8], but must have rank 4"),
        ("attention", QKV | {"q": (1, 3, 5, 8)}, {}, "a multiple of the key heads"),
        ("attention", QKV | {"q": (2, 4, 5, 8)}, {}, "batch sizes must be equal"),
        ("attention", QKV | {"v": (1, 2, 7, 8)}, {}, "v is [1,2,7,8]; their lengths"),
        ("attention", QKV | {"v": (1, 2, 6, 257)}, {}, "head size must be 1 to 256"),
        ("attention", QKV | {"v": (1, 2, 6, 0)}, {}, "head size must be 1 to 256"),
        ("attention", QKV | {"bias": (6, 5)}, {}, "bias is [6,5] and the scores"),
        ("attention", QKV, {"layout": "bshd"}, "q is [1,4,5,8] and k is [1,2,6,8]"),
        ("attention", QKV, {"dropout_p": 1}, "must be in [0,1)"),
        ("attention", QKV, {"seed": -1}, "from 0 to 2^64 - 1"),
        ("attention", QKV, {"scale": "nan"}, "a finite number"),
        ("attention", QKV, {"scale": 1e300}, "must fit in FP32"),
        ("attention", QKV, {"window_left": -2}, "-1 for no bound"),
        ("attention", QKV, {"causal": "yes"}, "top_left, bottom_right"),
    ],
)
def test_refusals_name_the_cause(client, model, shapes, parameters, message):
    inputs = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    assert message in refusal(client, model, inputs, **parameters)


def test_only_one_float_type_is_taken(client):
    a = np.zeros((2, 2), np.float32)
    assert "a is FP32 and b is FP16" in refusal(client, "matmul", {"a": a, "b": a.astype("f2")})
    assert "x has datatype INT32" in refusal(client, "softmax", {"x": a.astype(np.int32)})


def test_a_small_request_for_a_huge_product_is_refused(client):
    inputs = {"a": np.zeros((100_000, 0), np.float32), "b": np.zeros((0, 100_000), np.float32)}
    message = refusal(client, "matmul", inputs, status=413)
    assert "[100000,100000]" in message
    assert "40000000000 bytes" in message
    assert "--max-output-bytes" in message


def test_a_long_step_ends_once_its_client_has_left():
    # Hours of work, in one step.
    x = np.zeros((1, 1, 4_000_000, 1), np.float16)
    with Daemon("--device", "cpu", "--threads", 1, "--max-item-flops", "1e16") as daemon:
        with pytest.raises(TimeoutError), daemon.client(network_timeout=1) as impatient:
            infer(impatient, "attention", {"q": x, "k": x, "v": x})
        assert infer(daemon.client(), "softmax", {"x": x[0, 0, 0]})["y"] == 1


def test_an_empty_tensor_is_one_item_however_long(daemon, client):
    before = daemon.metric("nv_inference_exec_count", model="softmax")
    assert infer(client, "softmax", {"x": np.zeros((2**47, 0), np.float32)})["y"].size == 0
    assert daemon.metric("nv_inference_exec_count", model="softmax") == before + 1


# Batching


def random_request(model, rng):
    b, m, n, k = (int(size) for size in rng.integers(1, [4, 150, 150, 70]))
    if model == "matmul":
        return {"a": normal(rng, b, m, k + 1), "b": normal(rng, k + 1, n)}, {"activation": "gelu"}
    if model == "bmm_rrr_k1_tanh":
        return {"a": normal(rng, b, m, 1), "b": normal(rng, b, 1, n)}, {}
    if model == "softmax":
        return {"x": normal(rng, m, n)}, {}
    inputs = {"q": normal(rng, b, 2, m, k), "k": normal(rng, b, 1, n, k)}
    options = {"causal": bool(m % 2), "dropout_p": n % 2 / 4, "seed": k}
    return inputs | {"v": normal(rng, b, 1, n, 16)}, options


@pytest.mark.threads
@pytest.mark.parametrize("model", ["matmul", "bmm_rrr_k1_tanh", "softmax", "attention"])
def test_a_batch_computes_what_each_request_would_alone(tmp_path, rng, model):
    requests = [random_request(model, rng) for _ in range(64)]
    calls = [partial(infer, model=model, inputs=i, **options) for i, options in requests]

    with Daemon(*one_stream_flags(tmp_path)) as daemon, daemon.client() as client:
        together = queued_together(daemon, model, calls)
        assert daemon.metric("nv_inference_exec_count", model=model) <= len(calls) / 4
        assert all(map(same_bits, together, (call(client) for call in calls)))
