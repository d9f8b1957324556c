"""One ONNX file in ONNX Runtime or OpenVINO, timed in process: engines.py ENGINE FILE THREADS."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from answering import answer_calls, median_seconds
from numpy.typing import NDArray

Inputs = Mapping[str, NDArray[Any]]
Call = Callable[[], Any]  # gives the model's outputs


class Engine:
    version: str

    def bind(self, inputs: Inputs) -> Call:
        raise NotImplementedError

    def describe(self) -> str:
        return self.version

    def answer(self, inputs: Inputs) -> NDArray[Any]:
        return np.array(self.bind(inputs)()[0])

    def seconds(self, requests: Sequence[Inputs], repeats: int) -> float:
        """For all the requests, one at a time."""
        calls = [self.bind(inputs) for inputs in requests]
        return median_seconds(lambda: [call() for call in calls], repeats)


class OnnxRuntime(Engine):
    """Its defaults are all graph optimizations, and threads that spin between ops."""

    def __init__(self, path: str, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.version = f"ONNX Runtime {onnxruntime.__version__}"

    def bind(self, inputs: Inputs) -> Call:
        return partial(self.session.run, None, inputs)


class OpenVino(Engine):
    """With the hint for latency, and with no copies of inputs or outputs."""

    def __init__(
        self, path: str, threads: int, is_static: bool = False, precision: str = "f32"
    ) -> None:
        # Importing its converter, which is not needed, would send a usage report.
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
        import openvino

        self.core, self.path, self.threads = openvino.Core(), path, threads
        self.is_static, self.precision = is_static, precision
        self.shapes: dict[str, list[int]] | None = None
        self.version = f"OpenVINO {openvino.__version__.partition('-')[0]}"

    def compile(self, shapes: dict[str, list[int]]) -> None:
        model = self.core.read_model(self.path)
        if shapes:
            model.reshape(shapes)
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": self.precision,
            "INFERENCE_NUM_THREADS": self.threads,
            "ENABLE_HYPER_THREADING": True,
        }
        compiled = self.core.compile_model(model, "CPU", settings)
        if (threads := compiled.get_property("INFERENCE_NUM_THREADS")) != self.threads:
            sys.exit(f"OpenVINO took {threads} threads, not {self.threads}")
        self.request, self.shapes = compiled.create_infer_request(), shapes

    def bind(self, inputs: Inputs) -> Call:
        shapes = {name: list(x.shape) for name, x in inputs.items()} if self.is_static else {}
        if shapes != self.shapes:
            self.compile(shapes)
        return partial(self.request.infer, inputs, share_inputs=True, share_outputs=True)


ENGINES: dict[str, Callable[[str, int], Engine]] = {
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
    "openvino-static": partial(OpenVino, is_static=True),
    "openvino-bf16": partial(OpenVino, precision="bf16"),
    "openvino-static-bf16": partial(OpenVino, is_static=True, precision="bf16"),
}
answer_calls(ENGINES[sys.argv[1]](sys.argv[2], int(sys.argv[3])))
