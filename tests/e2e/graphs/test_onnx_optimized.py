"""Files as ONNX Runtime's optimizer and quantizer write them, against ONNX Runtime."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from daemon import Daemon
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model
from serving import infer, parse_model, plan_of, run_session, runtime_session, save_model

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


@pytest.mark.parametrize("kind", [MatMulBnb4Quantizer.FP4, MatMulBnb4Quantizer.NF4])
def test_weights_of_bitsandbytes(tmp_path, kind):
    quantizer = MatMulBnb4Quantizer(onnx.load(EXPORTS / "bert-v5-script-eager-17.onnx"), kind, 16)
    quantizer.process()
    path = save_model(tmp_path, "quantized", quantizer.model.model)
    assert "MatMulBnb4" in ops_of(path)
    assert "linear" in steps_after_matching(path)


def saved_by_a_session(path, folder):
    """What Optimum's levels O2 and O3 begin with."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "saved.onnx")
    onnxruntime.InferenceSession(str(path), options)
    return folder / "saved.onnx"


def random_inputs(path, rng):
    inputs = {}
    for port in runtime_session(path).get_inputs():
        shape = [
            size if isinstance(size, int) else 2 if i == 0 else 16
            for i, size in enumerate(port.shape)
        ]
        if "float" in port.type:
            inputs[port.name] = rng.standard_normal(shape, np.float32)
        else:
            dtype = port.type.removeprefix("tensor(")[:-1]
            inputs[port.name] = rng.integers(1, 2 if "mask" in port.name else 16, shape, dtype)
    return inputs


def both_results(path):
    """Ours and ONNX Runtime's, for each output."""
    inputs = random_inputs(path, np.random.default_rng(0))
    with Daemon("--model", f"m={path}", "--device", "cpu") as daemon:
        got = infer(daemon.client(), "m", inputs)
    return [(got[name], y) for name, y in run_session(runtime_session(path), inputs).items()]


def small_network(folder):
    """With each op that the static quantizer has a form of its own for."""
    rng = np.random.default_rng(0)
    shapes = {"k": (4, 3, 3, 3), "w": (6, 8), "b": (6,), "v": (6, 5)}
    model = parse_model(
        """g (float[n,3,16,16] x) => (float[n,5] y, float[n,8,7,7] pooled) {
            c = Conv(x, k) a = LeakyRelu<alpha=0.1>(c) s = Sigmoid(a) m = Mul(a, s) d = Add(m, a)
            j = Concat<axis=1>(d, s) pooled = AveragePool<kernel_shape=[2,2], strides=[2,2]>(j)
            g = GlobalAveragePool(pooled) f = Flatten(g) h = Gemm<transB=1>(f, w, b)
            r = LeakyRelu<alpha=0.3>(h) z = MatMul(r, v) y = Softmax(z)
        }""",
        **{name: rng.standard_normal(shape, np.float32) / 3 for name, shape in shapes.items()},
    )
    return save_model(folder, "small", model)


@pytest.mark.parametrize(
    ("export", "fused"),
    [
        (None, {"FusedConv", "FusedGemm"}),
        ("resnet-v5-script-eager-17", {"FusedConv"}),
        ("mobilenetv2-v5-script-eager-17", {"FusedConv"}),
        ("bert-v5-script-eager-17", {"FusedMatMul", "BiasGelu"}),
        ("gpt2-v5-script-eager-17", {"FastGelu"}),
    ],
)
def test_files_that_a_session_saved(tmp_path, export, fused):
    source = EXPORTS / f"{export}.onnx" if export else small_network(tmp_path)
    path = saved_by_a_session(source, tmp_path)
    assert fused <= set(ops_of(path))
    for got, expected in both_results(path):
        np.testing.assert_allclose(got, expected, 0, 1e-4 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize("form", [QuantFormat.QOperator, QuantFormat.QDQ])
def test_statically_quantized_files(tmp_path, form):
    source, path = small_network(tmp_path), tmp_path / "quantized.onnx"
    samples = (random_inputs(source, np.random.default_rng(seed)) for seed in range(4))
    quantize_static(
        source,
        path,
        SimpleNamespace(get_next=lambda: next(samples, None)),
        form,
        reduce_range=True,
        activation_type=QuantType.QUInt8,
    )
    if form == QuantFormat.QDQ:
        path = saved_by_a_session(path, tmp_path)
    ops = [
        "Add",
        "Mul",
        "Sigmoid",
        "LeakyRelu",
        "Concat",
        "AveragePool",
        "GlobalAveragePool",
        "Softmax",
    ]
    assert {"QGemm", *(f"QLinear{op}" for op in ops)} <= set(ops_of(path))

    # A number on the edge between two bytes may go to either.
    for got, expected in both_results(path):
        step = np.diff(np.unique(expected)).min()
        np.testing.assert_allclose(got, expected, 0, 1.01 * step, strict=True)
