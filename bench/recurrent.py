"""Recurrent networks through the socket, against ONNX Runtime in process."""

from collections.abc import Iterator

import numpy as np
from harness import Row, selection
from onnx_peer import Inputs, Peer, all_sides
from remote import made

THREADS = [(1, "1 thread"), (2, "2 threads")]


def words(count: int) -> Inputs:
    return {"ids": np.random.default_rng(count).integers(0, 10000, (1, count))}


def lstm() -> Iterator[Row]:
    mixed = [words(count) for count in np.random.default_rng(0).integers(20, 300, 16)]
    for units in (256, 512):
        for threads, label in THREADS:
            one = f"Two-layer LSTM of {units} units, one request of 128 steps, {label}"
            many = f"Two-layer LSTM of {units} units, 16 requests of 20 to 300 steps, {label}"
            if not (selection.wants(one) or selection.wants(many)):
                continue

            path = made(f"lstm-{units}.onnx", "export_lstm.py", units)
            with all_sides(path, [Peer("onnxruntime", path)], threads) as sides:
                if selection.wants(one):
                    yield sides.race([words(128)], repeats=5).row(one, target=1.1)
                if selection.wants(many):
                    yield sides.race_at_once(mixed).row(many, target=2.0)
