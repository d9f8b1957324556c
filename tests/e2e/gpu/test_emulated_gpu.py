"""Whole plans on the CUDA module's own sources, which an emulator runs on the CPU."""

import json
from pathlib import Path

import numpy as np
import pytest
import retrievers
import tasks
from daemon import TENSORD, Daemon
from serving import infer, plan_of, refusal, run_session, runtime_session, texts

FIXTURES = Path(__file__).parents[2] / "fixtures"
MODULES = Path(TENSORD).parent / "tests" / "emulator" / ".libs"

# The first has waves of 32 and cuBLASLt, and the second waves of 64 and only our own kernels.
pytestmark = [
    pytest.mark.parametrize("device", ["cuda:0", "cuda:1"]),
    pytest.mark.skipif(not any(MODULES.glob("*.so")), reason="the emulator was not built"),
]


def emulated(device, *flags):
    env = {"TENSORD_MODULE_DIR": str(MODULES), "TENSORD_KERNEL_CACHE": "none"}
    env["TENSORD_EMULATOR_SEALED"] = "1"
    return Daemon("--device", device, "--log-level", "debug", *flags, env=env)


def assert_computed_on(device, daemon, model):
    on_host = {step["op"] for step in plan_of(daemon, model) if step["device"] != device}
    assert on_host <= {"pack", "unpack", "sizes"}


def test_an_export_runs_wholly_on_the_device(device):
    path = FIXTURES / "exports" / "bert-v4-script-eager-12.onnx"
    ids = np.random.default_rng(0).integers(2, 50, (3, 9))
    inputs = {"input_ids": ids, "attention_mask": np.tril(np.ones_like(ids), 4)}

    with emulated(device, "--model", f"m={path}") as daemon:
        got = infer(daemon.client(), "m", inputs)
        assert_computed_on(device, daemon, "m")
        assert "index 50 in 'input_ids'" in refusal(
            daemon.client(), "m", inputs | {"input_ids": 0 * ids + 50}
        )

    for name, expected in run_session(runtime_session(path), inputs).items():
        np.testing.assert_allclose(got[name], expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["mobilenetv2-v5-dynamo-eager-18", "resnet-v5-script-eager-17"])
def test_a_convolutional_network_runs_wholly_on_the_device(device, name):
    path = FIXTURES / "exports" / f"{name}.onnx"
    inputs = {"pixel_values": np.random.default_rng(0).standard_normal((2, 3, 64, 64), np.float32)}

    with emulated(device, "--model", f"m={path}") as daemon:
        got = infer(daemon.client(), "m", inputs)
        assert_computed_on(device, daemon, "m")

    for output, expected in run_session(runtime_session(path), inputs).items():
        np.testing.assert_allclose(got[output], expected, rtol=0, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize("name", ["mpnet-classifier", "qwen3-embedder"])
def test_a_checkpoint_runs_wholly_on_the_device(device, name):
    folder = FIXTURES / "checkpoints" / name
    case = json.loads((folder / "expected.json").read_text())[0]

    with emulated(device, "--precision", "f32", "--model", folder) as daemon:
        [got] = infer(daemon.client(), name, {"text": texts(case["text"])}).values()
        assert_computed_on(device, daemon, name)
    np.testing.assert_allclose(got, case["result"], rtol=0, atol=1e-4)


def test_the_built_in_models_run_on_the_device(daemon, device):
    x = np.random.default_rng(0).standard_normal((2, 2, 5, 5)).astype(np.float16)
    requests = {
        "matmul": {"a": x, "b": x},
        "bmm_rrr_k1_tanh": {"a": x.reshape(4, 25, 1), "b": x.reshape(4, 1, 25)},
        "softmax": {"x": x},
        "attention": {"q": x, "k": x, "v": x},
    }
    with emulated(device) as gpu:
        for model, inputs in requests.items():
            got = infer(gpu.client(), model, inputs)
            assert_computed_on(device, gpu, model)
            for name, expected in infer(daemon.client(), model, inputs).items():
                np.testing.assert_allclose(got[name], expected, rtol=2e-3, atol=1e-3)


def test_retrievers_run_wholly_on_the_device(device):
    names = "splade-bert", "colbert-stanford"
    expected = json.loads((retrievers.FOLDER / "expected.json").read_text())
    models = [f"--model={retrievers.FOLDER / name}" for name in names]

    with emulated(device, "--precision", "f32", *models) as daemon:
        for name in names:
            inputs = {"text": texts(retrievers.QUERIES)}
            got, *_ = infer(daemon.client(), name, inputs, input_type="query").values()
            np.testing.assert_allclose(got, np.vstack(expected[name]["query"]), rtol=0, atol=1e-4)
            assert_computed_on(device, daemon, name)


def test_a_masked_model_runs_on_the_device_with_masks_and_without(device, tmp_path):
    flags = "--precision", "f32", "--model", tasks.assemble("bert.masks", tmp_path)
    requests = [{port: texts(["a [MASK] in [MASK]", "[MASK]"])} for port in ("text", "masked_text")]
    with emulated(device, *flags) as daemon, Daemon(*flags) as judge:
        assert_computed_on(device, daemon, "bert.masks")
        for inputs, output in zip(requests, ("embedding", "score"), strict=True):
            got, expected = (infer(d.client(), "bert.masks", inputs) for d in (daemon, judge))
            np.testing.assert_allclose(got[output], expected[output], rtol=0, atol=1e-4)


def test_hidden_states_that_nobody_wants_stay_on_the_device(device):
    folder = FIXTURES / "checkpoints" / "bert-embedder"
    with emulated(device, "--precision", "f32", "--model", folder) as daemon:
        steps = [(step["op"], step["device"]) for step in plan_of(daemon, "bert-embedder")]
    assert steps[-4:-2] == [("pack", device), ("download", device)]
