"""--precision, against the same models in f32 and against ONNX Runtime's dynamic int8."""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from checkpoints import public_source
from daemon import TENSORD, Daemon, failed_start
from onnxruntime.quantization import quantize_dynamic
from serving import (
    hub_file,
    infer,
    parse_model,
    plan_of,
    queued_together,
    refusal,
    run_session,
    runtime_session,
    same_bits,
    save_model,
    texts,
)
from tokenizers import Tokenizer
from wire import one_stream_flags

FIXTURES = Path(__file__).parents[2] / "fixtures"
CHECKPOINTS = sorted((FIXTURES / "checkpoints").iterdir())
EXPORTS = sorted((FIXTURES / "exports").glob("*.onnx"))
MINILM = "sentence-transformers/all-MiniLM-L6-v2"

MODULES = Path(TENSORD).parent / "tests" / "emulator" / ".libs"
EMULATED = {"TENSORD_MODULE_DIR": str(MODULES)}
needs_emulator = pytest.mark.skipif(not any(MODULES.glob("*.so")), reason="no emulator was built")

# Of the largest value: some dozens of roundings by 2^-11 and 2^-8.
BOUNDS = {"f16": 1e-2, "bf16": 8e-2}

SENTENCES = [
    "How many people live in Berlin?",
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 km².",
    "I forgot my password, and the reset link never arrives.",
    "Mitochondria make most of a cell's ATP by oxidative phosphorylation.",
    "Shares fell on Tuesday after the central bank raised its rate by half a point.",
    "Whisk the eggs with sugar until pale, then fold in the flour and bake for 25 minutes.",
    "The tenant shall give no less than thirty days' written notice.",
    "segmentation fault when calling free() twice on the same pointer",
    "It was a slow, tender film, and I did not want it to end.",
    "cheap flights to Lisbon",
    "Yes.",
    "The glacier has retreated two kilometres since 1950, and has left a lake behind that now "
    "threatens the villages further down the valley.",
]

# Rounding moves short texts the most, since a mean over few tokens hides no token's error.
WORDS = " ".join(SENTENCES).split()
FRAGMENTS = [" ".join(WORDS[i : i + 3]) for i in range(len(WORDS) - 2)]
FRAGMENTS += ["a", "Hello", "42", "?", "Wo ist der Bahnhof?", "中文 and 🙂", "def f(x): return x"]


def cosines(a, b):
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def answer(daemon, model, inputs, **parameters):
    [result] = infer(daemon.client(), model, inputs, **parameters).values()
    return result


def kernels_of(daemon, model, op="linear"):
    return [step["kernel"] for step in plan_of(daemon, model) if step["op"] == op]


def assert_near(got, expected, bound):
    assert got.dtype == expected.dtype
    np.testing.assert_allclose(got, expected, rtol=0, atol=bound * np.nanmax(np.abs(expected)))


def assert_checkpoint_is_near(daemon, folder, bound):
    case = json.loads((folder / "expected.json").read_text())[0]
    inputs = {name: texts(case[name]) for name in ("text", "text_pair") if name in case}
    got = answer(daemon, folder.name, inputs, **case.get("parameters", {}))
    expected = np.array(case["result"], np.float32)
    assert_near(got, expected, bound)
    assert np.abs(got - expected).max() > 1e-5 * np.abs(expected).max(), "it ran in f32"


# 16 bits


@pytest.mark.parametrize("precision", BOUNDS)
def test_every_architecture_runs_in_16_bits(precision):
    flags = [f"--model={folder}" for folder in CHECKPOINTS]
    with Daemon(*flags, "--device", "cpu", env={"TENSORD_PRECISION": precision}) as daemon:
        for folder in CHECKPOINTS:
            assert_checkpoint_is_near(daemon, folder, BOUNDS[precision])


def export_inputs(session):
    """Three rows: whole, padded on the right, and padded on the left."""
    rng = np.random.default_rng(0)
    sizes = {"batch": 3, "sequence": 9, "past": 2, "total": 11, "height": 24, "width": 24}
    inputs = {}
    for port in session.get_inputs():
        shape = [sizes.get(size, size) for size in port.shape]
        if port.name == "attention_mask":
            mask = inputs[port.name] = np.ones(shape, np.int64)
            mask[1, 5:] = mask[2, 1:3] = 0
        elif port.name == "input_ids":
            inputs[port.name] = rng.integers(2, 50, shape)
        else:
            inputs[port.name] = rng.standard_normal(shape, np.float32)
    return inputs


@pytest.mark.parametrize("precision", BOUNDS)
def test_every_export_runs_in_16_bits_and_keeps_its_types(precision):
    flags = [f"--model={path}" for path in EXPORTS]
    with Daemon(*flags, "--device", "cpu", "--precision", precision) as daemon:
        for path in EXPORTS:
            session = runtime_session(path)
            inputs = export_inputs(session)
            got = infer(daemon.client(), path.stem, inputs)

            # Its random filters amplify any error, from layer to layer.
            bound = BOUNDS[precision] * (3 if path.stem.startswith("mobilenet") else 1)
            for name, expected in run_session(session, inputs).items():
                assert_near(got[name], expected, bound)


def test_squares_and_angles_stay_in_f32(tmp_path):
    """Under FP16 the squares would overflow, and the positions would be rounded to even ones."""
    text = """g (float[n,2] x, float[n,1] position) => (float[n,2] y) {
        h = MatMul(x, w) squares = Mul(h, h) mean = ReduceMean(squares, last) root = Sqrt(mean)
        unit = Div(h, root) angles = MatMul(position, rates) turn = Cos(angles) y = Mul(unit, turn)
    }"""
    weights = {"w": np.eye(2, dtype=np.float32), "rates": np.float32([[1, 0.5]]), "last": [1]}
    path = save_model(tmp_path, "m", parse_model(text, **weights))
    inputs = {"x": np.float32([[3000, -4000]]), "position": np.float32([[3001]])}
    with Daemon("--model", path, "--device", "cpu", "--precision", "f16") as daemon:
        got = answer(daemon, "m", inputs)
    assert_near(got, run_session(runtime_session(path), inputs)["y"], 2e-3)


def two_products(folder, kind, dtype):
    """x * 1000 / 1000, whose middle overflows FP16 for an x of 100."""
    text = f"g ({kind}[n,2] x) => ({kind}[n,2] y) {{ h = MatMul(x, up) y = MatMul(h, down) }}"
    weights = {"up": 1000 * np.eye(2, dtype=dtype), "down": np.eye(2, dtype=dtype) / 1000}
    return save_model(folder, "m", parse_model(text, **weights))


def test_an_overflow_of_fp16_is_an_error_that_names_bf16(tmp_path):
    path = two_products(tmp_path, "float", np.float32)
    with Daemon("--model", path, "--device", "cpu", "--precision", "f16") as daemon:
        assert_near(answer(daemon, "m", {"x": np.float32([[1, 2]])}), np.float32([[1, 2]]), 1e-3)
        message = refusal(daemon.client(), "m", {"x": np.float32([[100, 2]])})
    assert "output 'y' is not finite" in message
    assert "--precision bf16" in message


@pytest.mark.parametrize(("precision", "bound"), [("f32", 1e-3), ("bf16", 2e-2)])
def test_a_file_in_fp16_can_be_given_more_range(tmp_path, precision, bound):
    path = two_products(tmp_path, "float16", np.float16)
    x = np.float16([[100, 2]])
    with Daemon("--model", path, "--device", "cpu", "--precision", precision) as daemon:
        assert_near(answer(daemon, "m", {"x": x}), x, bound)


def test_tf32_is_f32_on_the_cpu():
    folder = FIXTURES / "checkpoints" / "bert-embedder"
    results = []
    for precision in ["auto", "f32", "tf32"]:
        with Daemon("--model", f"m={folder}", "--device=cpu", "--precision", precision) as daemon:
            results.append(answer(daemon, "m", {"text": texts(SENTENCES)}).tobytes())
    assert len(set(results)) == 1


def test_an_unknown_precision_is_refused():
    assert "expected auto|f32|tf32|f16|bf16|int8, found 'fp8'" in failed_start("--precision=fp8")


# GPUs


@needs_emulator
@pytest.mark.parametrize("device", ["cuda:0", "cuda:1"])
def test_a_checkpoint_runs_in_fp16_on_a_gpu(device):
    folders = [FIXTURES / "checkpoints" / name for name in ["mpnet-classifier", "qwen3-embedder"]]
    flags = [f"--model={folder}" for folder in folders]
    with Daemon(*flags, "--device", device, "--log-level", "debug", env=EMULATED) as daemon:
        for folder in folders:
            assert_checkpoint_is_near(daemon, folder, BOUNDS["f16"])
            steps = plan_of(daemon, folder.name)
            on_host = {step["op"] for step in steps if step["device"] != device}
            assert on_host <= {"pack", "unpack", "sizes"}


@needs_emulator
def test_a_checkpoint_that_overflows_on_a_gpu_names_bf16_and_runs_in_it(tmp_path):
    source = FIXTURES / "checkpoints" / "bert-embedder"
    for entry in source.iterdir():
        if entry.name != "model.safetensors":
            (tmp_path / entry.name).symlink_to(entry)

    data = bytearray((source / "model.safetensors").read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    first, end = json.loads(data[8:start])["encoder.layer.0.output.dense.weight"]["data_offsets"]
    np.frombuffer(data, np.float32, (end - first) // 4, start + first)[:] *= 1e7
    (tmp_path / "model.safetensors").write_bytes(data)

    flags = ["--model", f"m={tmp_path}", "--device", "cuda:1"]
    inputs = {"text": texts(["the quick fox"])}
    with Daemon(*flags, env=EMULATED) as daemon:
        assert "--precision bf16" in refusal(daemon.client(), "m", inputs, status=500)
    with Daemon(*flags, "--precision", "bf16", env=EMULATED) as daemon:
        assert np.isfinite(answer(daemon, "m", inputs)).all()


@needs_emulator
def test_int8_on_a_gpu_is_refused():
    flags = ["--model", CHECKPOINTS[0], "--device", "cuda:1", "--precision", "int8"]
    assert "int8 runs only on the CPU" in failed_start(*flags, env=EMULATED)


# int8


def minilm_requests():
    tokenizer = Tokenizer.from_file(hub_file(MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    for sentence in SENTENCES:
        ids = np.array([tokenizer.encode(sentence).ids])
        yield {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}


@pytest.mark.unsanitized
def test_int8_is_closer_to_f32_than_onnx_runtime_s_is(tmp_path):
    path = hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    requests = list(minilm_requests())

    def embeddings(run):
        return np.array([run(inputs)["last_hidden_state"][0].mean(0) for inputs in requests])

    exact = embeddings(partial(run_session, runtime_session(path)))
    with Daemon(f"--model=m={path}", "--device=cpu", "--precision=int8") as daemon:
        ours = cosines(embeddings(partial(infer, daemon.client(), "m")), exact)

    # Its most accurate form. The default has one scale for a whole weight.
    quantize_dynamic(path, tmp_path / "int8.onnx", per_channel=True)
    session = runtime_session(tmp_path / "int8.onnx")
    theirs = cosines(embeddings(partial(run_session, session)), exact)
    assert ours.mean() >= theirs.mean()
    assert 0.998 < ours.mean() < 0.99999


@pytest.mark.unsanitized
@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_a_text_keeps_its_bits_in_any_batch_and_on_any_threads(tmp_path, precision):
    hub_file(MINILM, "config.json")
    flags = ["--model", f"m={MINILM}", "--precision", precision]
    with Daemon(*flags, "--device", "cpu", "--threads", "3", "--log-level", "debug") as daemon:
        alone = [infer(daemon.client(), "m", {"text": texts([text])}) for text in SENTENCES]
        in_bytes = [kernel.startswith("int8") for kernel in kernels_of(daemon, "m")]
        assert in_bytes == [precision == "int8"] * 24

    with Daemon(*flags, *one_stream_flags(tmp_path)) as daemon:
        calls = [partial(infer, model="m", inputs={"text": texts(SENTENCES[i:])}) for i in (0, 7)]
        results = queued_together(daemon, "m", calls)
    for rows, first in zip(results, (0, 7), strict=True):
        for i, row in enumerate(rows["embedding"]):
            assert same_bits({"embedding": row[None]}, alone[first + i])


def answers_in(precisions, name, inputs):
    hub_file(name, "config.json")
    with tempfile.TemporaryDirectory() as folder:
        model = f"m={public_source(name, Path(folder))}"
        for precision in precisions:
            with Daemon("--model", model, "--device", "cpu", "--precision", precision) as daemon:
                yield answer(daemon, "m", inputs)


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
        "intfloat/e5-small-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "answerdotai/ModernBERT-base",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ],
)
def test_int8_survives_the_outliers_of_public_embedders(name):
    exact, ours = answers_in(["f32", "int8"], name, {"text": texts(SENTENCES)})
    assert cosines(ours, exact).min() > 0.995


@pytest.mark.full
@pytest.mark.unsanitized
def test_int8_keeps_a_reranker_s_scores():
    inputs = {"text": texts(SENTENCES[:1] * len(SENTENCES)), "text_pair": texts(SENTENCES)}
    exact, ours = answers_in(["f32", "int8"], "cross-encoder/ms-marco-MiniLM-L6-v2", inputs)
    assert_near(ours, exact, 1e-2)


@pytest.mark.unsanitized
def test_folding_quantized_weights_keeps_no_copy_of_each_step(tmp_path):
    layers = 20
    body = " ".join(
        f"q{i} = QuantizeLinear(w{i}, s, z) d{i} = DequantizeLinear(q{i}, s, z) "
        f"x{i + 1} = MatMul(x{i}, d{i})"
        for i in range(layers)
    )
    weights = {f"w{i}": np.full((768, 768), i, np.float32) for i in range(layers)}
    text = f"g (float[b,768] x0) => (float[b,768] x{layers}) {{ {body} }}"
    path = save_model(tmp_path, "m", parse_model(text, s=np.float32(0.1), z=np.int8(1), **weights))

    with Daemon("--model", path, "--device", "cpu") as daemon:
        status = Path(f"/proc/{daemon.pid}/status").read_text()
    peak_kib = int(status.partition("VmHWM:")[2].split()[0])
    assert peak_kib * 1024 < 4 * path.stat().st_size


# The manual's table

# For each precision: the least mean cosine with f32, and the least cosine of any one text.
ENCODER_COSINES = {"int8": (0.998, 0.99), "bf16": (0.9999, 0.999), "f16": (0.99999, 0.9999)}
LEAST_COSINES = {
    MINILM: ENCODER_COSINES,
    "intfloat/e5-small-v2": ENCODER_COSINES,
    "sentence-transformers/all-mpnet-base-v2": ENCODER_COSINES,
    "google-bert/bert-base-uncased": ENCODER_COSINES,
    "FacebookAI/roberta-base": ENCODER_COSINES,
    "HuggingFaceTB/SmolLM2-135M-Instruct": {
        "int8": (0.997, 0.98),
        "bf16": (0.9997, 0.99),
        "f16": (0.9999, 0.995),
    },
    "answerdotai/ModernBERT-base": {
        "int8": (0.99, 0.85),
        "bf16": (0.997, 0.9),
        "f16": (0.9999, 0.99),
    },
}


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize("name", LEAST_COSINES)
def test_embeddings_are_as_accurate_as_the_manual_says(name):
    bounds = LEAST_COSINES[name]
    exact, *rounded = answers_in(["f32", *bounds], name, {"text": texts(SENTENCES + FRAGMENTS)})
    for (precision, (mean, worst)), ours in zip(bounds.items(), rounded, strict=True):
        found = cosines(ours.astype(np.float64), exact.astype(np.float64))
        print(f"{name} in {precision}: mean {found.mean():.6f}, worst {found.min():.6f}")
        assert not np.array_equal(ours, exact), "it ran in f32"
        assert found.mean() > mean
        assert found.min() > worst
