"""Models as PyTorch's exporters write them, against ONNX Runtime."""

import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from daemon import Daemon
from serving import hub_file, infer, plan_of, refusal, run_session, runtime_session, same_bits

ROOT = Path(__file__).parents[3]
FIXTURES = ROOT / "tests" / "fixtures"
FILES = sorted((FIXTURES / "exports").glob("*.onnx"))

CLASSIFIERS = ["bert", "distilbert", "roberta"]
ENCODERS = [*CLASSIFIERS, "mpnet", "xlmr"]
CONVOLUTIONAL = ["mobilenetv2", "resnet"]
TRANSFORMERS = [*ENCODERS, "dinov2", "gpt2", "gpt2past", "vit", "whisper"]


def exports_of(*architectures):
    paths = [path for path in FILES if path.stem.split("-")[0] in architectures]
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def exports():
    flags = [flag for path in FILES for flag in ("--model", path)]
    with Daemon(*flags, "--device", "cpu", "--log-level", "debug") as daemon:
        yield daemon


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(2, 50, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def every_kind_of_mask(length):
    """Five rows: whole, padded on the right, padded on the left, with holes, and all zero."""
    mask = np.ones((5, length), np.int64)
    mask[1, 4:] = 0
    mask[2, :-3] = 0
    mask[3, 1::2] = 0
    mask[4] = 0
    return mask


def sample_inputs(session, batch=5, **sizes):
    """Random inputs, with these sizes for the named dimensions."""
    rng = np.random.default_rng(0)
    sizes |= {"batch": batch, "total": sizes.get("past", 0) + sizes.get("sequence", 0)}
    inputs = {}
    for port in session.get_inputs():
        shape = [sizes.get(size, size) for size in port.shape]
        if port.name == "attention_mask":
            inputs[port.name] = every_kind_of_mask(shape[1])[:batch]
        elif port.name == "input_ids":
            inputs[port.name] = rng.integers(2, 50, shape)
            inputs[port.name][1:2, 4:] = 1  # RoBERTa numbers its positions by this id
        else:
            inputs[port.name] = rng.standard_normal(shape, np.float32)
    return inputs


def assert_matches(daemon, path, session, inputs):
    """All the outputs together, and the last one alone, which may skip padding."""
    expected = run_session(session, inputs)
    for names in {tuple(expected), tuple(expected)[-1:]}:
        for name, got in infer(daemon.client(), path.stem, inputs, names).items():
            tolerance = 1e-4 * np.nanmax(np.abs(expected[name]))
            np.testing.assert_allclose(got, expected[name], 0, tolerance, err_msg=name, strict=True)


def ops_of(daemon, path):
    return [step["op"] for step in plan_of(daemon, path.stem)]


def assert_fused(daemon, path, layers):
    ops = ops_of(daemon, path)
    nodes = [node.op_type for node in onnx.load(path, load_external_data=False).graph.node]
    assert ops.count("attention") == layers
    assert ops.count("conv") == nodes.count("Conv")
    assert not {"softmax", "matmul", "erf", "tanh"} & set(ops[ops.index("linear") :])
    if layers == 0:
        assert [op for op in ops if op not in ("conv", "pool")] == ["reduce", "linear", "unpack"]


@exports_of(*TRANSFORMERS, *CONVOLUTIONAL)
def test_results_match_at_other_shapes_and_under_any_mask(exports, path):
    session = runtime_session(path)
    for sizes in [
        {"sequence": 1, "past": 9, "height": 16, "width": 16},
        {"sequence": 13, "past": 2, "height": 37, "width": 52},
        {"sequence": 38, "past": 0, "height": 24, "width": 8},
        {"sequence": 6, "past": 1, "height": 20, "width": 20, "batch": 1},
    ]:
        assert_matches(exports, path, session, sample_inputs(session, **sizes))


@exports_of(*TRANSFORMERS)
def test_each_attention_layer_is_one_step(exports, path):
    assert_fused(exports, path, layers=2)


@exports_of(*CONVOLUTIONAL)
def test_each_convolution_is_one_step_with_all_that_follows_it(exports, path):
    assert_fused(exports, path, layers=0)


@exports_of(*CLASSIFIERS)
def test_every_form_of_an_encoder_reaches_the_same_plan(exports, path):
    ops = [op for op in ops_of(exports, path) if op not in ("equal", "where")]  # the mask's
    layer = ["linear", "attention", "linear", "layer_norm", "linear", "linear", "layer_norm"]
    head = ["gather", "linear", "linear", "unpack", "unpack"]
    assert ops[-19:] == [*layer, *layer, *head]
    assert "embedding" in ops
    assert "layer_norm" not in ops[:-19]


@exports_of("gpt2", "vit", "whisper")
def test_every_form_of_a_layer_that_norms_first_reaches_the_same_plan(exports, path):
    ops = ops_of(exports, path)
    layer = ["attention", "linear", "add", "layer_norm", "linear", "linear"]
    expected = [*layer, "add", "layer_norm", "linear", *layer, "layer_norm"]
    assert ops[ops.index("attention") :][: len(expected)] == expected


@exports_of(*CLASSIFIERS, "xlmr", "gpt2", "gpt2past")
def test_no_mask_is_spread_over_the_queries(exports, path):
    shapes = re.findall(rf"plan of {path.stem}: .* shape=(\S+)", exports.log())
    spread = [shape for shape in shapes if re.search(r"sequence,(sequence|total|\?)\]", shape)]
    assert shapes

    # This form scores a key that is both padding and in the future lower than one that is either.
    # No flag says that, and a row padded on the left shows it.
    assert bool(spread) == (path.stem == "gpt2-v4-script-eager-12")


@exports_of(*ENCODERS)
def test_padding_is_never_read_unless_an_output_depends_on_it(exports, path):
    pooled = [runtime_session(path).get_outputs()[-1].name]
    inputs = tokens(3, 9)
    inputs["attention_mask"][1, 4:] = 0
    expected = infer(exports.client(), path.stem, inputs, pooled)

    inputs["input_ids"][1, 4:] = 99999
    assert same_bits(infer(exports.client(), path.stem, inputs, pooled), expected)
    assert "index 99999" in refusal(exports.client(), path.stem, inputs)

    short = infer(exports.client(), path.stem, {n: x[1:2, :4] for n, x in inputs.items()}, pooled)
    assert same_bits(short, {name: y[1:2] for name, y in expected.items()})


@exports_of(*TRANSFORMERS, *CONVOLUTIONAL)
def test_rows_are_items_and_keep_their_bits_alone(exports, path):
    inputs = sample_inputs(runtime_session(path), batch=3, sequence=9, past=2, height=20, width=12)
    before = exports.metric("nv_inference_count", model=path.stem)
    together = infer(exports.client(), path.stem, inputs)
    assert exports.metric("nv_inference_count", model=path.stem) == before + 3

    alone = infer(exports.client(), path.stem, {name: x[1:2] for name, x in inputs.items()})
    assert same_bits(alone, {name: y[1:2] for name, y in together.items()})
    assert all(np.abs(y[0] - y[1]).max() > 1e-2 for y in together.values()), "the input is ignored"


@exports_of(*ENCODERS, "gpt2")
def test_a_sequence_past_the_last_position_is_refused(exports, path):
    assert "too long" in refusal(exports.client(), path.stem, tokens(1, 41))


@exports_of("gpt2past")
def test_a_mask_must_cover_the_past_too(exports, path):
    session = runtime_session(path)
    inputs = sample_inputs(session, sequence=4, past=3)
    mask = inputs["attention_mask"]
    assert "too short" in refusal(
        exports.client(), path.stem, inputs | {"attention_mask": mask[:, :6]}
    )
    assert_matches(exports, path, session, inputs | {"attention_mask": np.tile(mask, 2)})


def export_checkpoint(architecture, hub_id):
    """The files of both exporters, which are kept for the next run."""
    python = ROOT / ".venv-peers" / "bin" / "python"
    folder = ROOT / "build" / "exports" / hub_id
    if not (folder / "complete").exists():
        if not python.exists():
            pytest.skip("exporting needs .venv-peers, which scripts/test --full installs")
        hub_file(hub_id, "config.json")
        folder.mkdir(parents=True, exist_ok=True)
        command = [python, FIXTURES / "export_models.py", architecture, hub_id, folder]
        subprocess.run(command, check=True)
        (folder / "complete").touch()
    return sorted(folder.glob("*.onnx"))


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("architecture", "hub_id", "layers"),
    [
        ("distilbert", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", 6),
        ("mpnet", "sentence-transformers/all-mpnet-base-v2", 12),
        ("gpt2past", "distilbert/distilgpt2", 6),
        ("vit", "google/vit-base-patch16-224", 12),
        ("dinov2", "facebook/dinov2-small", 12),
        ("resnet", "microsoft/resnet-50", 0),
        ("whisper", "openai/whisper-tiny", 4),
    ],
)
def test_public_checkpoints(architecture, hub_id, layers):
    paths = export_checkpoint(architecture, hub_id)
    assert len(paths) == 2
    for path in paths:
        session = runtime_session(path)
        batch = 5 if len(session.get_inputs()) > 1 else 1
        inputs = sample_inputs(session, batch, sequence=19, past=3, height=168, width=224)
        with Daemon("--model", path, "--device", "cpu", "--log-level", "debug") as daemon:
            assert_matches(daemon, path, session, inputs)
            assert_fused(daemon, path, layers)
