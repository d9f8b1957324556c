"""Rewrites a BERT's ONNX file with ONNX Runtime's own tools: optimize.py HOW SOURCE FILE."""

import sys
import tempfile

import onnx
from onnxruntime.quantization import quant_pre_process, quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model


def fuse(source: str, target: str) -> None:
    model = optimize_model(source, "bert")
    if model.get_nodes_by_op_type("Softmax") or not model.get_nodes_by_op_type("Attention"):
        sys.exit(f"attention was not fused in {source}: {model.get_fused_operator_statistics()}")
    model.save_model_to_file(target)


def quantize(source: str, target: str) -> None:
    """A scale for each channel costs no time, and is far more accurate than the default."""
    fused_outputs = {"DefaultTensorType": onnx.TensorProto.FLOAT}  # their types cannot be inferred
    quantize_dynamic(source, target, per_channel=True, extra_options=fused_outputs)


def prepare_and_quantize(source: str, target: str) -> None:
    with tempfile.NamedTemporaryFile(suffix=".onnx") as prepared:
        quant_pre_process(source, prepared.name, auto_merge=True)
        quantize(prepared.name, target)


STEPS = {"fuse": fuse, "quantize": quantize, "prepare-and-quantize": prepare_and_quantize}
STEPS[sys.argv[1]](*sys.argv[2:])
