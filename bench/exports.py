"""Public checkpoints as PyTorch exports them, against ONNX Runtime in process."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import Row
from minilm import mixed_lengths
from onnx_peer import both_sides

ROOT = Path(__file__).parents[1]
CLASSIFIERS = {"ViT-base": "google/vit-base-patch16-224", "ResNet-50": "microsoft/resnet-50"}


def exported(kind: str, source: str) -> Path:
    """The checkpoint's ONNX file, which is made on first use."""
    path = ROOT / "build" / "exports" / f"{source.split('/')[-1]}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        python, script = ROOT / ".venv-peers/bin/python", ROOT / "bench/peers/export.py"
        subprocess.run([python, script, kind, source, path], check=True, stdout=sys.stderr)
    return path


def vision() -> Iterator[Row]:
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    for name, source in CLASSIFIERS.items():
        for threads, label in [(1, "1 thread"), (2, "2 threads")]:
            with both_sides(exported("classifier", source), threads) as sides:
                yield sides.race(
                    f"{name}, one image, {label}", [{"pixel_values": image}], repeats=3
                )


def padded() -> Iterator[Row]:
    """Eight requests, since the gain on any one follows from its longest text."""
    requests = []
    for lengths in np.reshape(mixed_lengths(8 * 32), (8, 32)):
        mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
        ids = np.random.default_rng(0).integers(1000, 30000, mask.shape) * mask
        requests.append({"input_ids": ids, "attention_mask": mask})

    padding = np.median([1 - inputs["attention_mask"].mean() for inputs in requests])
    work = f"Pooled MiniLM, 32 mixed texts in one request, {padding:.0%} padding"
    with both_sides(exported("embedder", "sentence-transformers/all-MiniLM-L6-v2"), 1) as sides:
        yield sides.race(work, requests, pairs=len(requests))
