"""Rewrites a BERT's ONNX file with ONNX Runtime's own tools: optimize.py HOW SOURCE FILE."""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnxruntime.quantization import (
    CalibrationDataReader,
    QuantType,
    quant_pre_process,
    quantize_dynamic,
    quantize_static,
)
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


class RandomTokens(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self) -> None:
        self.batches = iter(np.random.default_rng(0).integers(1000, 30000, (2, 1, 64)))

    def get_next(self) -> dict[str, Any] | None:
        if (ids := next(self.batches, None)) is None:
            return None
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def quantize_statically(source: str, target: str) -> None:
    """A QDQ file, of the products with weights. With the other ops it would lose its accuracy."""
    graph = onnx.load(source).graph
    weights = {tensor.name for tensor in graph.initializer}
    names = [n.name for n in graph.node if n.op_type == "MatMul" and n.input[1] in weights]
    quantize_static(
        source,
        target,
        RandomTokens(),
        activation_type=QuantType.QUInt8,  # with which ONNX Runtime is fastest on x86
        nodes_to_quantize=names,
        op_types_to_quantize=["MatMul"],
    )


def quantize_weights(accuracy_level: int, source: str, target: str) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(
        onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=accuracy_level
    )
    quantizer.process()
    quantizer.model.save_model_to_file(target)


STEPS: dict[str, Callable[[str, str], None]] = {
    "fuse": fuse,
    "quantize": quantize,
    "prepare-and-quantize": prepare_and_quantize,
    "qdq": quantize_statically,
    "4-bit": partial(quantize_weights, 0),
    "4-bit-int8": partial(quantize_weights, 4),
}
STEPS[sys.argv[1]](*sys.argv[2:])
