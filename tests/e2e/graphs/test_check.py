"""`tensord check`, which needs no server."""

import json
import re
from pathlib import Path

import gguf
import numpy as np
import onnx
import pytest
from daemon import run
from decoder_gguf import Type, gguf_contents, write_gguf
from decoders import DECODERS
from plugin_builds import save_custom
from serving import parse_model, run_session, runtime_session, save_model
from test_emulated_gpu import MODULES

FIXTURES = Path(__file__).parents[2] / "fixtures"
BERT = FIXTURES / "exports" / "bert-v4-script-eager-12.onnx"
EMBEDDER = FIXTURES / "checkpoints" / "bert-embedder"
AGAINST_REFERENCE = "against the unfused graph on reference kernels"


def check(*words, status=0, **options):
    """Asserts the exit status, and returns standard output and then standard error."""
    result = run("check", *words, **options)
    report = result.stdout + result.stderr
    assert result.returncode == status, report
    assert not re.search("Sanitizer|runtime error", report), report
    return report


def model(folder, text, **weights):
    return save_model(folder, "m", parse_model(text, **weights))


def npy(folder, name, array):
    """NAME=FILE, for --input or --output."""
    np.save(folder / f"{name}.npy", array)
    return f"{name}={folder / name}.npy"


@pytest.fixture
def negation(tmp_path):
    return model(tmp_path, "g (float[n,3] x) => (float[n,3] y) { y = Neg(x) }")


def test_both_sides_draw_the_same_noise(tmp_path):
    noisy = model(
        tmp_path, "g (float[n,3] x) => (float[n,3] y) { r = RandomNormalLike(x) y = Add(x, r) }"
    )
    assert "y [2,3]: ok" in check(noisy)


def test_an_export_is_described_and_matches_the_reference():
    report = check(BERT, "--device", "cpu", "--threads", 2)
    assert re.search(r"input_ids +INT64 +\[batch,sequence\]", report)
    assert "each position along 'batch' is an item" in report
    assert re.search(r"Plan on cpu, .*2 threads.*: \d+ steps, .* KiB of weights", report)
    assert len(re.findall(r"^ +\d+  attention ", report, re.MULTILINE)) == 2
    assert re.search(r"input_ids \[2,19\]\n.*needs [\d.]+ KiB of workspace", report, re.DOTALL)
    assert AGAINST_REFERENCE in report

    # Two computations that differ, or the judge would be judging itself.
    assert re.search(r"last_hidden_state \[2,19,\d+\]: ok, off by", report)
    assert "MISMATCH" in check(BERT, "--tolerance", 0, status=1)


def as_parameter(path):
    # Whole images on the reference kernels take a sanitizer ten seconds each.
    is_slow = path.stem.startswith(("dinov2", "vit", "resnet", "mobilenet"))
    return pytest.param(path, id=path.stem, marks=[pytest.mark.unsanitized] if is_slow else [])


@pytest.mark.parametrize(
    "path", [as_parameter(path) for path in sorted(BERT.parent.glob("*.onnx"))]
)
def test_every_export_is_checked_with_no_flags(path):
    report = check(path)
    assert re.search(rf"{AGAINST_REFERENCE}\n.*: ok", report)
    assert "NaN" not in report


@pytest.mark.parametrize("name", ["bert-embedder", "mpnet-classifier", "qwen3-reranker"])
def test_a_checkpoint_matches_the_reference(name):
    report = check(FIXTURES / "checkpoints" / name)
    assert re.search(r"text +BYTES +\[-1\]", report)
    assert re.search(rf"{AGAINST_REFERENCE}\n  \w+ \[2,\d+\]: ok", report)


def test_a_causal_checkpoint_is_checked_in_both_roles():
    report = check(FIXTURES / "checkpoints" / "llama-sharded-bf16", "--text", "the fox")
    embedder, generator = report.split("As a generator")
    assert re.search(rf"{AGAINST_REFERENCE}\n  embedding \[1,16\]: ok", embedder)
    assert "at most 48 tokens\n  it has no chat template" in generator
    assert re.search(r"Greedy continuation, of \d+ tokens by \d\n  the fox", generator)
    assert re.search(rf"{AGAINST_REFERENCE}\n  logprobs \[\d+\]: ok, off by", generator)


def test_a_quantized_gguf_file_is_judged_without_the_rounding_of_its_products(tmp_path):
    contents = gguf_contents(DECODERS["qwen2"])
    blocks = gguf.quantize(contents["output.weight"], Type.Q4_0)
    path = write_gguf(tmp_path / "m.gguf", contents | {"output.weight": (Type.Q4_0, blocks)})
    assert re.search(r"logprobs \[\d+\]: ok", check(path))
    assert "MISMATCH" in check(path, "--tolerance", 1e-7, status=1)
    assert "the model generates text: use --text" in check(path, "--dim", "n=2", status=1)


def test_a_checkpoint_matches_given_vectors(tmp_path):
    case = json.loads((EMBEDDER / "expected.json").read_text())[0]
    words = [EMBEDDER, *(f"--text={text}" for text in case["text"]), "--output"]
    vectors = np.float32(case["result"])
    assert "against the given ones" in check(*words, npy(tmp_path, "embedding", vectors))
    assert "MISMATCH" in check(*words, npy(tmp_path, "embedding", -vectors), status=1)


def test_a_hub_id_is_found_in_the_cache(tmp_path):
    repository = tmp_path / "hub" / "models--org--tiny"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text("a" * 40)
    (repository / "snapshots").mkdir()
    (repository / "snapshots" / ("a" * 40)).symlink_to(EMBEDDER)

    env = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    assert re.search(r"embedding \[2,\d+\]: ok", check("org/tiny", env=env))


def test_all_missing_ops_are_listed(tmp_path):
    text = "g (float[2] x) => (float[2] y) { a = test.First(x) y = com.example.Second(a) }"
    report = check(save_custom(tmp_path, "m", text), status=1)
    assert "is not supported: it uses ops that tensord lacks: test.First, com.example.Sec" in report
    assert "No such file" in check(tmp_path / "absent.onnx", status=1)


def test_no_run_only_describes():
    report = check(BERT, "--no-run", "--dim", "batch=7", "--dim=sequence=5")
    assert "input_ids [7,5]" in report
    assert "of workspace" in report
    assert "Outputs on" not in report


# Generated inputs


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (
            "g (float[batch,num_channels,height,width] x) => (float[?,?,?,?] y) { y = Neg(x) }",
            "x [2,3,224,224]",
        ),
        (
            "g (float[n,k] x) => (float[n,?] y) { y = MatMul(x, table) }",
            "x [2,3]",
        ),
        (
            """g (float[n,past] a, float[n,new] b, float[n,total] c) => (float[n,?] y) {
                joined = Concat<axis = 1>(a, b)
                y = Add(joined, c) }""",
            "c [2,38]",
        ),
        (
            "g (float[4,6] x, int64[2] shape) => (float[?,?] y) { y = Reshape(x, shape) }",
            "y [1,24]: ok",
        ),
        (
            """g (int32[n,k] ids) => (float[n,k,5] y) {
                wide = Cast<to = 7>(ids)
                y = Gather(table, wide) }""",
            "y [2,19,5]: ok",
        ),
        ("g (float[n,k] x) => (float[n,k] y) { y = Log(x) }", "values are NaN or infinite"),
    ],
    ids=["hints", "guard", "sum", "shape", "indices", "nan"],
)
def test_generated_inputs_suit_the_model(tmp_path, text, shown):
    table = np.arange(15, dtype=np.float32).reshape(3, 5)
    assert shown in check(model(tmp_path, text, table=table))


def test_generated_inputs_fit_the_given_ones(tmp_path):
    ids = npy(tmp_path, "input_ids", np.ones((3, 4), np.int64))
    assert "attention_mask [3,4]" in check(BERT, "--input", ids)


def test_the_seed_chooses_the_inputs(tmp_path):
    path = model(tmp_path, "g (float[n,999] x) => (float[n,999] y) { y = Log(x) }")
    counts = [re.search(r"(\d+) expected values", check(path, "--seed", s))[1] for s in (1, 1, 2)]
    assert counts[0] == counts[1] != counts[2]


def test_sizes_that_the_model_refuses_are_explained():
    report = check(BERT, "--dim", "sequence=9999", status=1)
    assert "9999" in report
    assert "These inputs were generated" in report
    assert "it has 'batch', 'sequence'" in check(BERT, "--dim", "length=3", status=1)


# Given inputs and outputs


def write_data_set(folder, inputs, outputs):
    folder.mkdir()
    for kind, arrays in ("input", inputs), ("output", outputs):
        for i, array in enumerate(arrays):
            onnx.save_tensor(onnx.numpy_helper.from_array(array), folder / f"{kind}_{i}.pb")
    return f"--data-set={folder}"


def test_data_sets_from_onnx_runtime_match(tmp_path):
    session = runtime_session(BERT)
    flags = []
    for i, shape in enumerate([(1, 4), (3, 11)]):
        ids = np.random.default_rng(i).integers(2, 50, shape)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        outputs = run_session(session, inputs)
        flags.append(write_data_set(tmp_path / str(i), inputs.values(), outputs.values()))
    assert len(re.findall(r"last_hidden_state \[.*: ok", check(BERT, *flags))) == 2


@pytest.mark.parametrize("name", ["test_single_relu_model", "test_expand_shape_model3"])
def test_onnxs_own_data_sets_match(name):
    folder = Path(onnx.__file__).parent / "backend" / "test" / "data" / "simple" / name
    assert "ok, equal" in check(folder / "model.onnx", "--data-set", folder / "test_data_set_0")


def test_a_data_set_must_fit_the_model(negation, tmp_path):
    x = np.ones((1, 3), np.float32)
    assert "output_0.pb" in check(negation, write_data_set(tmp_path / "a", [x], []), status=1)
    report = check(negation, write_data_set(tmp_path / "b", [x, x], [-x]), status=1)
    assert "input_1.pb is one too many" in report


def test_a_tensor_in_typed_fields_is_read(negation, tmp_path):
    onnx.save_tensor(onnx.helper.make_tensor("x", 1, [1, 3], [1, 2, 3]), tmp_path / "x.pb")
    y = npy(tmp_path, "y", np.float32([[-1, -2, -3]]))
    assert "ok, equal" in check(negation, "--input", f"x={tmp_path}/x.pb", "--output", y)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float16", "float64"])
def test_npy_files_of_any_type_and_order_are_read(tmp_path, dtype):
    name = {"float64": "double"}.get(dtype, dtype)
    path = model(tmp_path, f"g ({name}[2,3,4] x) => ({name}[2,3,4] y) {{ y = Identity(x) }}")
    x = (np.arange(24) % 5).reshape(2, 3, 4).astype(dtype)
    words = [path, "--input", npy(tmp_path, "x", np.asfortranarray(x)), "--output"]
    assert "ok, equal" in check(*words, npy(tmp_path, "y", x))
    assert "MISMATCH" in check(*words, npy(tmp_path, "y", x[::-1]), status=1)


@pytest.mark.parametrize(
    ("y", "status", "shown"),
    [
        ([[-1, -2, -100.005]], 0, "ok, off by 5.0e-05 of the largest value (tolerance 0.0001)"),
        ([[-1, -2.5, -100]], 1, "MISMATCH in 1 of 3 elements: [0,1] is -2, expected -2.5"),
        ([[np.nan, -2, -100]], 1, "[0,0] is -1, expected nan"),
        ([[-1, -2, -np.inf]], 1, "[0,2] is -100, expected -inf"),
        ([-1, -2, -100], 1, "MISMATCH: it is FP32 [1,3], expected FP32 [3]"),
    ],
)
def test_a_mismatch_is_located(negation, tmp_path, y, status, shown):
    x = npy(tmp_path, "x", np.float32([[1, 2, 100]]))
    y = npy(tmp_path, "y", np.float32(y))
    assert shown in check(negation, "--input", x, "--output", y, status=status)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda data: data[:7], "it ends within its header"),
        (lambda data: data[:40], "it ends within its header"),
        (lambda data: data[:-1], "it is FP32 [1,3], which takes 12 bytes, but has 11"),
        (lambda data: data.replace(b"<f4", b">f4"), "its type is '>f4'"),
        (lambda data: data.replace(b"(1, 3)", b"(-1,3)"), "its shape is not a tuple"),
        (lambda data: data.replace(b"<f4", b"<i4"), "input 'x' has datatype INT32"),
        (lambda _: b"", "neither a .npy file nor an ONNX tensor"),
        (lambda _: b"1,2,3\n", "neither a .npy file nor an ONNX tensor"),
    ],
)
def test_a_bad_tensor_file_is_refused(negation, tmp_path, spoil, reason):
    x = npy(tmp_path, "x", np.ones((1, 3), np.float32))
    (tmp_path / "x.npy").write_bytes(spoil((tmp_path / "x.npy").read_bytes()))
    assert reason in check(negation, "--input", x, status=1)


def test_names_must_be_the_models(negation, tmp_path):
    y = npy(tmp_path, "y", np.ones((1, 3), np.float32))
    assert "no such input; it has 'x'" in check(negation, "--input", y, status=1)
    assert "input 'x' is missing" in check(negation, "--output", y, status=1)
    assert "use --input, not --text" in check(negation, "--text", "hello", status=1)


# Devices and usage


@pytest.mark.skipif(not any(MODULES.glob("*.so")), reason="the emulator was not built")
def test_each_device_is_checked():
    flags = ["--device", "cuda:1", "--device", "cpu", "--dim", "sequence=5"]
    report = check(BERT, *flags, env={"TENSORD_MODULE_DIR": str(MODULES)})
    assert re.findall(r"Outputs on (\S+),", report) == ["cuda:1", "cpu"]


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ([], "name a model"),
        (["a", "b"], "expected one model, found 'a' and 'b'"),
        (["a", "--listen=x"], "unknown flag '--listen=x'"),
        (["a", "--threads"], "--threads needs a value"),
        (["a", "--threads", "-1"], "--threads: expected a whole number"),
        (["a", "--dim", "n"], "--dim: expected NAME=N"),
        (["a", "--tolerance", "NaN"], "--tolerance: expected a number"),
        (["a", "--no-run=1"], "--no-run takes no value"),
        (["a", "--data-set", "d", "--dim", "n=1"], "cannot go with it"),
    ],
)
def test_wrong_usage_is_explained(words, reason):
    assert reason in check(*words, status=2)


def test_every_flag_is_documented():
    page = (Path(__file__).parents[3] / "docs" / "check.md").read_text()
    flags = re.findall(r"^  (--[\w-]+)", check("--help"), re.MULTILINE)
    assert "--op-plugin" in flags
    assert [flag for flag in flags if f"`{flag}" not in page] == ["--help"]
