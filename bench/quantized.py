"""`--precision int8` against ONNX Runtime's dynamic int8, and its own quantized files in both."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import tritonclient.http as triton
from encoders import MINILM
from harness import Row, selection
from minilm import real_requests, tokens
from onnx_peer import Floats, Peer, Sides, all_sides, assert_alike, cosine, infer
from remote import made, remote

SHAPES = {(1, 16): 25, (8, 128): 1}  # with the repeats in one turn
TEXTS = 100

# With the step of optimize.py that makes each.
FILES = {
    "dynamic": ("minilm-int8.onnx", "prepare-and-quantize"),
    "QDQ": ("minilm-qdq.onnx", "qdq"),
    "4 bits": ("minilm-4-bit.onnx", "4-bit"),
    "4 bits with int8 inputs": ("minilm-4-bit-int8.onnx", "4-bit-int8"),
}


def quantized_file(kind: str) -> Path:
    name, step = FILES[kind]
    return made(name, "optimize.py", step, MINILM.file())


def peers() -> list[Peer]:
    plain = quantized_file("dynamic")
    fused = made("minilm-fused-int8.onnx", "optimize.py", "quantize", MINILM.fused_file())
    return [Peer("onnxruntime", plain, "int8"), Peer("onnxruntime", fused, "fused int8")]


def accuracy(work: str, sides: Sides) -> Row:
    """The ratio is of the distances from 1. Each text goes alone, which is best for the peer, since
    it has one scale for a whole tensor."""
    requests = real_requests(TEXTS)
    with remote("engines.py", "onnxruntime", MINILM.file(), 1) as reference:
        exact = [reference.call("answer", inputs) for inputs in requests]

    def mean_cosine(answers: Sequence[Floats]) -> float:
        return float(np.mean([cosine(*pair) for pair in zip(answers, exact, strict=True)]))

    ours = mean_cosine(
        list(map(partial(infer, triton.InferenceServerClient(sides.address)), requests))
    )
    theirs = {
        name: mean_cosine([peer.call("answer", inputs) for inputs in requests])
        for name, peer in sides.peers.items()
    }
    ratios = {name: (1 - value) / (1 - ours) for name, value in theirs.items()}
    best = min(ratios, key=ratios.__getitem__)
    return Row(work, f"{ours:.5f}", best, f"{theirs[best]:.5f}", ratios.pop(best), 1.0, ratios)


def speed_and_accuracy() -> Iterator[Row]:
    with all_sides(MINILM.file(), peers(), 1, "--precision=int8") as sides:
        sides.assert_agreement = assert_alike
        for (batch, length), repeats in SHAPES.items():
            if selection.wants(work := f"MiniLM in int8, {batch} x {length}"):
                target = 1.4 if batch > 1 else 1.15
                yield sides.race([tokens(batch, length)], repeats).row(work, target=target)

        if selection.wants(work := f"MiniLM in int8, mean cosine to FP32 on {TEXTS} texts"):
            yield accuracy(work, sides)


def files() -> Iterator[Row]:
    for kind in FILES:
        works = {shape: f"MiniLM's file, {kind}, {shape[0]} x {shape[1]}" for shape in SHAPES}
        if not (wanted := [shape for shape in SHAPES if selection.wants(works[shape])]):
            continue

        path = quantized_file(kind)
        with all_sides(path, [Peer("onnxruntime", path)], 1) as sides:
            sides.assert_agreement = assert_alike
            for shape in wanted:
                yield sides.race([tokens(*shape)], SHAPES[shape]).row(works[shape], target=1.2)
