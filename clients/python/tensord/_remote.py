"""A function of tensors that the server computes, and the PyTorch op that calls it."""

import hashlib
import inspect
import itertools
import re
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray

from tensord._decorator import DynamicAxes, Function, Op
from tensord._export import TensorType, export
from tensord._server import Error, Server

# PyTorch traces a dynamic axis as if it were never 0 or 1, so those sizes get exports of their own.
LEAST_DYNAMIC_SIZE = 2

# Tracing patches PyTorch for the whole process.
_EXPORTING = threading.Lock()


def _to_array(tensor: torch.Tensor) -> NDArray[Any]:
    """NumPy has no bfloat16 of its own, so those bits cross as integers."""
    is_bfloat16 = tensor.dtype == torch.bfloat16
    array: NDArray[Any] = (tensor.view(torch.int16) if is_bfloat16 else tensor).numpy(force=True)
    return array.view(ml_dtypes.bfloat16) if is_bfloat16 else array


def _to_tensor(array: NDArray[Any]) -> torch.Tensor:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.tensor(array)


def _parameter_names(function: Function) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    if any(p.kind not in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters):
        raise TypeError("graph_op needs a function of a fixed number of positional tensors")
    return [parameter.name for parameter in parameters]


@dataclass(frozen=True)
class _Model:
    """Named after its bytes, so that processes share it, and a changed function is a new one."""

    name: str
    onnx_bytes: bytes


class RemoteFunction:
    def __init__(self, function: Function, outputs: int, dynamic: DynamicAxes, server: Server):
        self.name = re.sub(r"\W", "", getattr(function, "__name__", ""), flags=re.ASCII) or "graph"
        self.input_names = _parameter_names(function)
        self.output_names = [f"output_{i}" for i in range(outputs)]
        if outputs < 1:
            raise ValueError(f"outputs is {outputs}, but an op needs one at least")
        if unknown := dynamic.keys() - set(self.input_names):
            raise ValueError(f"dynamic names {sorted(unknown)}, which {self.name}() does not take")

        self._function = function
        self._dynamic = dynamic
        self._server = server
        self._models: dict[tuple[TensorType, ...], _Model] = {}
        self._lock = threading.Lock()

    def run(self, outputs: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor]) -> None:
        arrays = dict(zip(self.input_names, map(_to_array, inputs), strict=True))
        reply = self._infer(self._model_for(inputs), arrays)
        results = [_to_tensor(reply[name]) for name in self.output_names]

        # copy_() would broadcast and convert.
        for i, (output, result) in enumerate(zip(outputs, results, strict=True)):
            if (output.dtype, output.shape) != (result.dtype, result.shape):
                raise ValueError(
                    f"{self.name}: output {i} is {output.dtype} {list(output.shape)}, "
                    f"but the function gives {result.dtype} {list(result.shape)}"
                )
        for output, result in zip(outputs, results, strict=True):
            output.copy_(result)

    def _type_of(self, name: str, tensor: torch.Tensor) -> TensorType:
        shape: list[int | str] = list(tensor.shape)
        for axis, axis_name in self._dynamic.get(name, {}).items():
            if not -len(shape) <= axis < len(shape):
                raise ValueError(
                    f"{self.name}: {name} is {list(tensor.shape)}, with no axis {axis}"
                )
            if tensor.shape[axis] >= LEAST_DYNAMIC_SIZE:
                shape[axis] = axis_name
        return TensorType(tensor.dtype, tuple(shape))

    def _model_for(self, inputs: Sequence[torch.Tensor]) -> _Model:
        key = tuple(map(self._type_of, self.input_names, inputs))
        with self._lock:
            if key not in self._models:
                self._models[key] = self._export(key, inputs)
            return self._models[key]

    def _export(self, types: Sequence[TensorType], inputs: Sequence[torch.Tensor]) -> _Model:
        # Inside an op, this thread's dispatcher is in no state to trace, so a fresh one does it.
        named = dict(zip(self.input_names, types, strict=True))
        with _EXPORTING, ThreadPoolExecutor(1) as fresh:
            data = fresh.submit(export, self._function, named, inputs, self.output_names).result()
        return _Model(f"{self.name}-{hashlib.sha256(data).hexdigest()[:16]}", data)

    def _infer(self, model: _Model, arrays: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Uploads when the server lacks the model: at first, and after it has restarted."""
        try:
            return self._server.infer(model.name, arrays)
        except Error as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

        with self._lock:
            if not self._server.is_serving(model.name):
                self._server.upload(model.name, model.onnx_bytes)
        return self._server.infer(model.name, arrays)


def define_op(remote: RemoteFunction) -> Op:
    count = len(remote.output_names)
    parameters = [f"Tensor(a{i}!) {name}" for i, name in enumerate(remote.output_names)]
    parameters += [f"Tensor {name}" for name in remote.input_names]

    # Defining a name again would take the earlier function's op away from its callers.
    names = itertools.chain([remote.name], (f"{remote.name}_{i}" for i in itertools.count(2)))
    name = next(name for name in names if not hasattr(torch.ops.tensord, name))

    op: Op = torch.library.custom_op(
        f"tensord::{name}",
        lambda *tensors: remote.run(tensors[:count], tensors[count:]),
        mutates_args=remote.output_names,
        schema=f"({', '.join(parameters)}) -> ()",
    )
    return op
