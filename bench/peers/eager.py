"""Times checkpoints in PyTorch, one after another: eager.py THREADS."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from answering import answer_calls, median_seconds
from export import Embedder
from numpy.typing import NDArray

Inputs = Mapping[str, NDArray[Any]]


class Eager:
    def describe(self) -> str:
        return f"PyTorch {torch.__version__.partition('+')[0]}"

    def load(self, folder: str) -> None:
        self.model = Embedder(folder).eval()

    def answer(self, inputs: Inputs) -> Any:
        with torch.inference_mode():
            return self.model(**{name: torch.from_numpy(x) for name, x in inputs.items()}).numpy()

    def seconds(self, requests: Sequence[Inputs], repeats: int) -> float:
        return median_seconds(lambda: [self.answer(inputs) for inputs in requests], repeats)


torch.set_num_threads(int(sys.argv[1]))
answer_calls(Eager())
