"""Hidden keys that are not finite, causal masks over unequal lengths, and an empty past."""

import numpy as np
import pytest
from daemon import Daemon
from serving import infer, parse_model, plan_of, refusal, run_session, runtime_session, save_model

RNG = np.random.default_rng(0)
HEADS = "float[b,2,n,8] q, float[b,2,m,8] k, float[b,2,m,8] v"
JOINED = "float[b,n,16] q, float[b,m,16] k, float[b,m,16] v"
PAST = "float[b,2,p,8] pk, float[b,2,p,8] pv"
WEIGHTS = {
    "minus_inf": np.float32("-inf"),
    "lowest": np.finfo(np.float32).min,
    "weak": np.float32(-1e9),
    "zero": np.float32(0),
}
MODELS = {}


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def add(name, inputs, body, opset=24):
    model = parse_model(f"g ({inputs}) => (float[] y) {{ {body} }}", opset, **WEIGHTS)
    model.opset_import.add(domain="com.microsoft", version=1)
    MODELS[name] = model


def spelled_out(masking):
    return f"""kt = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, kt) {masking}
        p = Softmax(t) y = MatMul(p, v)"""


KEY_MASK, FULL_MASK = f"{HEADS}, bool[b,1,1,m] mask", f"{HEADS}, bool[b,1,n,m] mask"
for fill in ["minus_inf", "lowest", "weak"]:
    add(f"where-{fill}", KEY_MASK, spelled_out(f"t = Where(mask, s, {fill})"))
add("where-for-each-query", FULL_MASK, spelled_out("t = Where(mask, s, lowest)"))
add("masked-fill", KEY_MASK, spelled_out("hidden = Not(mask) t = Where(hidden, lowest, s)"))
add("boolean", FULL_MASK, "y = Attention(q, k, v, mask)")
add("boolean-capped", FULL_MASK, "y = Attention<softcap=3.0>(q, k, v, mask)")
OVERWRITING = list(MODELS)

add("added", KEY_MASK, spelled_out("bias = Where(mask, zero, lowest) t = Add(s, bias)"))
COUNTED = {"counted": "", "counted-causal": "<is_causal=1>", "counted-capped": "<softcap=3.0>"}
for name, attributes in COUNTED.items():
    add(name, f"{HEADS}, int64[b] used", f"y = Attention{attributes}(q, k, v, , , , used)")

UNIDIRECTIONAL = "com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>"
add("unidirectional", JOINED, f"y = {UNIDIRECTIONAL}(q, k, v)")
add("lone-query", JOINED.replace(",n,", ",1,"), f"y = {UNIDIRECTIONAL}(q, k, v)")
add("with-past", f"{JOINED}, {PAST}", f"y, a, c = {UNIDIRECTIONAL}(q, k, v, , , , pk, pv)")

DECODER = f"float[b,2,n,8] x, {PAST}"
CACHED = "@, a@, c@ = Attention<is_causal=1>(x, x, x, , pk, pv)"
add("decoder", DECODER, CACHED.replace("@", "y"))
add(
    "merged-decoder",
    f"{DECODER}, float[b,1,n,m] mask, bool[1] use_cache_branch",
    f"""y = If(use_cache_branch) <
        then_branch = t () => (float[] cached) {{ {CACHED.replace("@", "cached")} }},
        else_branch = e () => (float[] first) {{ first = Attention(x, x, x, mask) }}>""",
    opset=23,
)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("attention")
    return {name: save_model(folder, name, model) for name, model in MODELS.items()}


@pytest.fixture(scope="module")
def server(paths):
    flags = [flag for path in paths.values() for flag in ("--model", path)]
    with Daemon(*flags, "--log-level", "debug") as daemon:
        yield daemon


def assert_matches(server, paths, name, inputs, sent=None):
    """The daemon's answer to `sent` is ONNX Runtime's to the inputs."""
    expected = run_session(runtime_session(paths[name]), inputs)["y"]
    got = infer(server.client(), name, sent or inputs)["y"]
    np.testing.assert_allclose(got, expected, 1e-5, 1e-5, strict=True)


def heads(queries=5, keys=9):
    return {"q": normal(2, 2, queries, 8), "k": normal(2, 2, keys, 8), "v": normal(2, 2, keys, 8)}


def masked_heads(name):
    rows = MODELS[name].graph.input[3].type.tensor_type.shape.dim[2].dim_value or 5
    return heads() | {"mask": np.broadcast_to(np.arange(9) < 6, (2, 1, rows, 9)).copy()}


def poisoned(inputs, names, poison):
    """Keys 6 to 8."""
    copies = {name: inputs[name].copy() for name in names}
    for copy in copies.values():
        copy[:, :, 6:, 1] = poison
    return inputs | copies


@pytest.mark.parametrize("poison", [np.nan, np.inf, 1e38])
@pytest.mark.parametrize("name", OVERWRITING)
def test_what_a_hidden_key_holds_stays_out(server, paths, name, poison):
    inputs = masked_heads(name)
    assert_matches(server, paths, name, inputs, poisoned(inputs, "k", poison))
    assert ("attention" in [step["op"] for step in plan_of(server, name)]) != ("capped" in name)


@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_a_hidden_key_stays_out_in_16_bits_too(paths, precision):
    inputs = masked_heads("where-lowest")
    with Daemon("--model", f"m={paths['where-lowest']}", "--precision", precision) as daemon:
        clean = infer(daemon.client(), "m", inputs)["y"]
        got = infer(daemon.client(), "m", poisoned(inputs, "k", np.nan))["y"]
    assert np.isfinite(got).all()
    np.testing.assert_array_equal(got, clean)


@pytest.mark.parametrize(("name", "operand"), [("added", "k"), ("where-lowest", "v")])
def test_a_nan_that_the_file_lets_through_comes_through(server, paths, name, operand):
    inputs = poisoned(masked_heads(name), operand, np.nan)
    assert np.isnan(infer(server.client(), name, inputs)["y"]).any()
    assert_matches(server, paths, name, inputs)


@pytest.mark.parametrize("name", COUNTED)
def test_unused_room_in_a_cache_may_hold_anything(server, paths, name):
    inputs = heads(queries=3) | {"used": np.array([6, 4])}
    assert_matches(server, paths, name, inputs, poisoned(inputs, "kv", np.nan))


@pytest.mark.parametrize(("queries", "keys"), [(1, 5), (2, 5), (4, 4), (5, 2), (3, 1)])
def test_a_unidirectional_mask_over_unequal_lengths(server, paths, queries, keys):
    inputs = {"q": normal(2, queries, 16), "k": normal(2, keys, 16), "v": normal(2, keys, 16)}
    assert_matches(server, paths, "unidirectional", inputs)
    assert_matches(server, paths, "lone-query", inputs | {"q": normal(2, 1, 16)})
    past = {"pk": normal(2, 2, 3, 8), "pv": normal(2, 2, 3, 8)}
    assert_matches(server, paths, "with-past", inputs | past)


def test_a_past_may_be_empty(server, paths):
    inputs = {"x": normal(2, 2, 4, 8), "pk": normal(2, 2, 0, 8), "pv": normal(2, 2, 0, 8)}
    assert_matches(server, paths, "decoder", inputs)

    inputs |= {"mask": normal(2, 1, 4, 4), "use_cache_branch": np.array([False])}
    assert_matches(server, paths, "merged-decoder", inputs)
    inputs["use_cache_branch"] = np.array([True])
    assert "it must be false" in refusal(server.client(), "merged-decoder", inputs)
