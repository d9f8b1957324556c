"""Single kernels of OpenBLAS and PyTorch on one thread: library_kernels.py openblas|pytorch.

A kernel's time leaves out what it costs to call from Python, which is the time of the same call on
2 x 2 operands.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from answering import answer_calls, median_seconds
from numpy.typing import NDArray
from openblas_core import require_native_core
from threadpoolctl import threadpool_info, threadpool_limits

Floats = NDArray[np.float32]
Call = Callable[[], Any]


def aligned(array: NDArray[Any]) -> Floats:
    """A copy that starts on a cache line, in a block so large that NumPy asks for huge pages."""
    huge_page = 2**21
    block = np.empty(array.size + huge_page, np.float32)
    copy = block[-block.ctypes.data % huge_page // 4 :][: array.size].reshape(array.shape)
    copy[...] = array
    return copy


class Library:
    version: str

    def bind(self, kernel: str, *operands: Floats) -> Call:
        raise NotImplementedError

    def describe(self) -> str:
        return self.version

    def load(self, kernel: str, operands: list[Floats]) -> Floats:
        """Chooses what `seconds` times, and gives its result."""
        least = [np.ones((1,) * (x.ndim - 2) + (2, 2), np.float32) for x in operands]
        self.call, self.idle_call = self.bind(kernel, *operands), self.bind(kernel, *least)
        return np.array(np.from_dlpack(self.call()))

    def seconds(self, repeats: int) -> float:
        return median_seconds(self.call, repeats) - median_seconds(self.idle_call, 25)


class OpenBlas(Library):
    """NumPy's copy, which is newer than a distribution's and so knows more processors."""

    def __init__(self) -> None:
        threadpool_limits(1)
        (found,) = (pool for pool in threadpool_info() if pool["internal_api"] == "openblas")
        core = found["architecture"]
        require_native_core(core)
        self.version = f"OpenBLAS {'.'.join(found['version'].split('.')[:3])} ({core})"

    def bind(self, kernel: str, *operands: Floats) -> Call:
        x, weights = operands
        weights = aligned(weights.T).T if kernel == "linear-transposed" else aligned(weights)
        return partial(np.matmul, aligned(x), weights, aligned(x @ weights))


class PyTorch(Library):
    def __init__(self) -> None:
        import torch

        torch.set_num_threads(1)
        torch.set_grad_enabled(False)
        self.torch = torch
        self.version = f"PyTorch {torch.__version__.partition('+')[0]}"

    def bind(self, kernel: str, *operands: Floats) -> Call:
        tensors = [self.torch.from_numpy(aligned(x)) for x in operands]
        if kernel == "softmax":
            out = self.torch.from_numpy(aligned(operands[0]))
            return partial(self.torch.softmax, *tensors, -1, out=out)

        # What scaled_dot_product_attention calls when it does not fall back on plain products.
        flash = self.torch._scaled_dot_product_flash_attention_for_cpu
        return lambda: flash(*tensors)[0]


answer_calls({"openblas": OpenBlas, "pytorch": PyTorch}[sys.argv[1]]())
