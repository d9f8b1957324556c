"""Times sentence-transformers in its own process: encode.py MODEL THREADS."""

import sys
from typing import Any

import sentence_transformers
import torch
from answering import answer_calls, median_seconds


class Encoder:
    def __init__(self, source: str, threads: int) -> None:
        torch.set_num_threads(threads)
        self.model = sentence_transformers.SentenceTransformer(source, device="cpu")

    def describe(self) -> str:
        return f"sentence-transformers {sentence_transformers.__version__}"

    def answer(self, texts: list[str]) -> Any:
        return self.model.encode(texts)

    def seconds(self, texts: list[str]) -> float:
        return median_seconds(lambda: self.model.encode(texts), 1)


answer_calls(Encoder(sys.argv[1], int(sys.argv[2])))
