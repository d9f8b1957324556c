"""Boosted trees: many rows against ONNX Runtime, and single rows against a trivial model."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from harness import Row, alternate, rate_row, selection, tensord, wrk
from onnx_peer import Floats, Peer, all_sides
from remote import made

LIBRARIES = ["XGBoost", "LightGBM"]
FEATURES = 32


def export(library: str) -> Path:
    return made(f"{library.lower()}-500.onnx", "export_trees.py", library)


def rows(count: int, seed: int) -> Floats:
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((count, FEATURES), np.float32)
    x[rng.random(x.shape) < 0.05] = np.nan
    return x


def bulk(library: str) -> Iterator[Row]:
    for threads in [1, 2]:
        work = f"500 {library} trees, 1,000 rows, {threads} thread{'s' * (threads > 1)}"
        if selection.wants(work):
            path = export(library)
            with all_sides(path, [Peer("onnxruntime", path)], threads) as sides:
                requests = [{"x": rows(1000, seed)} for seed in range(4)]
                yield sides.race(requests, repeats=5).row(work, target=1.5)


def single_rows(library: str) -> Iterator[Row]:
    """Both models take the same request."""
    work = f"500 {library} trees, one row, 64 connections"
    if not selection.wants(work):
        return

    x = rows(1, 0)
    sizes = {"binary_data_size": x.nbytes}
    tensor = {"name": "x", "shape": x.shape, "datatype": "FP32", "parameters": sizes}
    header = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    with tempfile.TemporaryDirectory() as folder, tensord(f"--model=m={export(library)}") as server:

        def rate(model: str) -> float:
            url = f"http://{server.address}/v2/models/{model}/infer"
            body = header + x.tobytes()
            return wrk(url, Path(folder), body, Inference_Header_Content_Length=len(header))

        figures = alternate(partial(rate, "m"), partial(rate, "softmax"), 5)
    yield replace(rate_row(work, "tensord's softmax of that row", figures), target=0.5)


def speed() -> Iterator[Row]:
    for library in LIBRARIES:
        yield from bulk(library)
        yield from single_rows(library)
