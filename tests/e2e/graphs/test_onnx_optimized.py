"""Files as ONNX Runtime's optimizer and quantizer write them, against ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from daemon import Daemon
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model
from serving import infer, plan_of, run_session, runtime_session

EXPORTS = Path(__file__).parents[2] / "fixtures" / "exports"


def ops_of(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def optimized(folder, export, **settings):
    options = FusionOptions("bert")
    vars(options).update(settings)
    model = optimize_model(
        str(EXPORTS / f"{export}.onnx"), "bert", optimization_options=options, opt_level=0
    )
    model.save_model_to_file(str(folder / "optimized.onnx"))
    return folder / "optimized.onnx"


def steps_after_matching(path):
    """Compares rows of several lengths with ONNX Runtime, and returns the ops of the plan."""
    session = runtime_session(path)
    rng = np.random.default_rng(0)
    with Daemon("--model", f"m={path}", "--device", "cpu", "--log-level", "debug") as daemon:
        for lengths in [[3], [11, 4, 1]]:
            mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
            arrays = {"input_ids": rng.integers(2, 50, mask.shape), "attention_mask": mask}
            inputs = {
                port.name: arrays[port.name].astype(port.type.removeprefix("tensor(")[:-1])
                for port in session.get_inputs()
            }
            got = infer(daemon.client(), "m", inputs)
            for name, expected in run_session(session, inputs).items():
                np.testing.assert_allclose(
                    got[name], expected, 0, 1e-4 * np.abs(expected).max(), strict=True
                )
        return [step["op"] for step in plan_of(daemon, "m")]


@pytest.mark.parametrize(
    ("export", "settings", "fused"),
    [
        (
            "bert-v4-script-eager-12",
            {},
            {"Attention", "EmbedLayerNormalization", "SkipLayerNormalization", "BiasGelu"},
        ),
        ("bert-v4-script-eager-12", {"attention_mask_format": 0}, {"Attention"}),
        ("bert-v4-script-eager-12", {"use_multi_head_attention": True}, {"MultiHeadAttention"}),
        ("bert-v4-script-eager-12", {"enable_bias_gelu": False}, {"Gelu"}),
        (
            "roberta-v4-script-eager-12",
            {"enable_gelu_approximation": True},
            {"Attention", "FastGelu"},
        ),
    ],
)
def test_optimized_files(tmp_path, export, settings, fused):
    path = optimized(tmp_path, export, **settings)
    ops = ops_of(path)
    assert fused <= set(ops)
    assert steps_after_matching(path).count("attention") == sum("Attention" in op for op in ops)


@pytest.mark.parametrize("weights", [QuantType.QInt8, QuantType.QUInt8])
@pytest.mark.parametrize("per_channel", [False, True])
def test_quantized_files(tmp_path, weights, per_channel):
    # Without `reduce_range`, ONNX Runtime's own sums saturate on some processors.
    path = tmp_path / "quantized.onnx"
    quantize_dynamic(
        EXPORTS / "bert-v5-script-eager-17.onnx",
        path,
        per_channel=per_channel,
        reduce_range=True,
        weight_type=weights,
    )
    assert {"DynamicQuantizeLinear", "DequantizeLinear", "MatMulInteger"} <= set(ops_of(path))
    steps = steps_after_matching(path)
    assert steps.count("quantized_linear") == ops_of(path).count("DynamicQuantizeLinear")
    assert steps.count("byte_grid") == steps.count("quantized_linear")
    assert not {"gelu", "tanh"} & set(steps)


def test_a_file_that_is_optimized_and_then_quantized(tmp_path):
    path = tmp_path / "quantized.onnx"
    quantize_dynamic(
        optimized(tmp_path, "bert-v4-script-eager-12"),
        path,
        reduce_range=True,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
    assert {"QAttention", "QEmbedLayerNormalization"} <= set(ops_of(path))
    assert "quantized_linear" in steps_after_matching(path)
