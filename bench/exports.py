"""Public checkpoints as PyTorch exports them, against ONNX Runtime in process."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

import numpy as np
from harness import Row, selection
from minilm import MODEL, mixed_lengths
from onnx_peer import Inputs, Peer, Sides, all_sides
from remote import made

CLASSIFIERS = {"ViT-base": "google/vit-base-patch16-224", "ResNet-50": "microsoft/resnet-50"}


def both_sides(kind: str, source: str, threads: int) -> AbstractContextManager[Sides]:
    path = made(f"{source.split('/')[-1]}.onnx", "export.py", kind, source)
    return all_sides(path, [Peer("onnxruntime", path)], threads)


def vision() -> Iterator[Row]:
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    for name, source in CLASSIFIERS.items():
        for threads, label in [(1, "1 thread"), (2, "2 threads")]:
            if selection.wants(work := f"{name}, one image, {label}"):
                with both_sides("classifier", source, threads) as sides:
                    yield sides.race([{"pixel_values": image}], repeats=3).row(work)


def padded() -> Iterator[Row]:
    """Eight requests, since the gain on any one follows from its longest text."""
    requests = []
    for lengths in np.reshape(mixed_lengths(8 * 32), (8, 32)):
        mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
        ids = np.random.default_rng(0).integers(1000, 30000, mask.shape) * mask
        requests.append({"input_ids": ids, "attention_mask": mask})

    padding = np.median([1 - inputs["attention_mask"].mean() for inputs in requests])
    work = f"Pooled MiniLM, 32 mixed texts in one request, {padding:.0%} padding"
    with both_sides("embedder", MODEL, 1) as sides:
        yield sides.race(requests, rounds=len(requests)).row(work)


def dynamic() -> Iterator[Row]:
    """Models with sizes that depend on their data."""
    rng = np.random.default_rng(0)
    ids = np.array([[0, *rng.integers(4, 30000, 40), 2, 2, *rng.integers(4, 30000, 6), 2]])
    works: dict[str, tuple[str, Inputs]] = {
        "SSD on ResNet-18 with NMS inside, one image": (
            "detector",
            {"image": rng.random((3, 320, 320), np.float32)},
        ),
        "BART-large-MNLI, one pair of 50 tokens": (
            "facebook/bart-large-mnli",
            {"input_ids": ids, "attention_mask": np.ones_like(ids)},
        ),
    }
    for work, (source, inputs) in works.items():
        if selection.wants(work):
            path = made(f"{source.split('/')[-1]}.onnx", "export_dynamic.py", source)
            with all_sides(path, [Peer("onnxruntime", path)], 1) as sides:
                yield sides.race([inputs], repeats=3).row(work, target=1.0)
