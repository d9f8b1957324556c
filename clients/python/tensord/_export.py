"""Turns a function of tensors into the bytes of an ONNX file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class TensorType:
    """All that an export may depend on, about one input. An axis has a size or a name."""

    dtype: torch.dtype
    shape: tuple[int | str, ...]


class _Module(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.function(*tensors)


def export(
    function: Callable[..., Any],
    inputs: dict[str, TensorType],
    examples: Sequence[torch.Tensor],
    output_names: list[str],
) -> bytes:
    """The examples give the sizes with which the named axes are traced."""
    traced = []
    axes = []
    for kind, example in zip(inputs.values(), examples, strict=True):
        named = {axis: name for axis, name in enumerate(kind.shape) if isinstance(name, str)}
        traced.append(torch.zeros(example.shape, dtype=kind.dtype))
        axes.append({axis: torch.export.Dim(name) for axis, name in named.items()} or None)

    # On its own, the ONNX exporter would quietly fix an axis that the function does not let vary.
    shapes = (tuple(axes),) if any(axes) else None
    program = torch.export.export(_Module(function).eval(), tuple(traced), dynamic_shapes=shapes)

    count = len(program.graph_signature.user_outputs)
    if count != len(output_names):
        raise TypeError(f"the function returns {count} tensors; give graph_op outputs={count}")
    if program.run_decompositions({}).graph_signature.user_inputs_to_mutate:
        raise TypeError("the function changes an input in place, which the caller would not see")

    model = torch.onnx.export(
        program,
        input_names=list(inputs),
        output_names=output_names,
        dynamic_shapes=shapes,
        dynamo=True,
        verbose=False,
    )
    return bytes(model.model_proto.SerializeToString())
