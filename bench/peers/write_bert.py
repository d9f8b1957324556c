"""Writes a BERT checkpoint as an ONNX file: write_bert.py HUB_ID FILE.

The graph has the form of transformers 4's exports, which is the one in which ONNX Runtime's
optimizer recognizes attention. It fuses none in what transformers 5 exports.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


class Bert:
    def __init__(self, source: str) -> None:
        self.config = json.loads(Path(hf_hub_download(source, "config.json")).read_text())
        self.weights = {
            name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): array
            for name, array in load_file(hf_hub_download(source, "model.safetensors")).items()
        }
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(self, value: ArrayLike) -> str:
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return f"constant_{len(self.constants) - 1}"

    def linear(self, name: str, x: str) -> str:
        product = self.add("MatMul", x, self.constant(self.weights[f"{name}.weight"].T))
        return self.add("Add", self.constant(self.weights[f"{name}.bias"]), product)

    def norm(self, name: str, x: str, residual: str) -> str:
        factors = (self.constant(self.weights[f"{name}.LayerNorm.{n}"]) for n in ("weight", "bias"))
        total = self.add("Add", x, residual)
        return self.add(
            "LayerNormalization", total, *factors, epsilon=self.config["layer_norm_eps"]
        )

    def embeddings(self) -> str:
        def look_up(table: str, ids: str) -> str:
            rows = self.weights[f"embeddings.{table}_embeddings.weight"]
            return self.add("Gather", self.constant(rows), ids)

        length = self.add("Gather", self.add("Shape", "input_ids"), self.constant(1))
        positions = self.add(
            "Slice",
            self.constant([range(self.config["max_position_embeddings"])]),
            self.constant([0]),
            self.add("Unsqueeze", length, self.constant([0])),
            self.constant([1]),
            self.constant([1]),
        )
        x = self.add("Add", look_up("word", "input_ids"), look_up("token_type", "token_type_ids"))
        return self.norm("embeddings", x, look_up("position", positions))

    def mask(self) -> str:
        x = self.add("Unsqueeze", "attention_mask", self.constant([1]))
        x = self.add("Cast", self.add("Unsqueeze", x, self.constant([2])), to=TensorProto.FLOAT)
        hidden = self.add("Sub", self.constant(1.0), x)
        return self.add("Mul", hidden, self.constant(np.finfo(np.float32).min))

    def attention(self, name: str, x: str, mask: str) -> str:
        width, heads = self.config["hidden_size"], self.config["num_attention_heads"]

        def split(part: str, order: list[int]) -> str:
            shape = self.constant([0, 0, heads, width // heads])
            rows = self.add("Reshape", self.linear(f"{name}.self.{part}", x), shape)
            return self.add("Transpose", rows, perm=order)

        dots = self.add("MatMul", split("query", [0, 2, 1, 3]), split("key", [0, 2, 3, 1]))
        scores = self.add("Add", self.add("Div", dots, self.constant((width / heads) ** 0.5)), mask)
        y = self.add("MatMul", self.add("Softmax", scores, axis=-1), split("value", [0, 2, 1, 3]))
        y = self.add("Transpose", y, perm=[0, 2, 1, 3])
        y = self.add("Reshape", y, self.constant([0, 0, width]))
        return self.norm(f"{name}.output", self.linear(f"{name}.output.dense", y), x)

    def feed_forward(self, name: str, x: str) -> str:
        y = self.linear(f"{name}.intermediate.dense", x)
        erf = self.add("Erf", self.add("Div", y, self.constant(2**0.5)))
        y = self.add("Mul", y, self.add("Add", erf, self.constant(1.0)))
        y = self.add("Mul", y, self.constant(0.5))
        return self.norm(f"{name}.output", self.linear(f"{name}.output.dense", y), x)

    def model(self) -> onnx.ModelProto:
        x, mask = self.embeddings(), self.mask()
        for layer in range(self.config["num_hidden_layers"]):
            x = self.attention(f"encoder.layer.{layer}.attention", x, mask)
            x = self.feed_forward(f"encoder.layer.{layer}", x)

        port, axes = helper.make_tensor_value_info, ["batch", "tokens"]
        inputs = [port(name, TensorProto.INT64, axes) for name in INPUTS]
        output = port(x, TensorProto.FLOAT, [*axes, self.config["hidden_size"]])
        graph = helper.make_graph(self.nodes, "bert", inputs, [output], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


onnx.save_model(Bert(sys.argv[1]).model(), sys.argv[2])
