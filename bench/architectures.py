"""A checkpoint of each further encoder in FP32, against the best of ONNX Runtime and PyTorch.

They have the shapes of public models, and random weights.
"""

import http.client
import json
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from embeddings import client_of, mixed_texts
from harness import Race, Row, pinned, race, seconds, selection, tensord
from onnx_peer import Floats, Peer, Sides, all_sides, assert_close
from remote import Remote, made, remote

TARGET = 1.15
ROUNDS = 11

# The lengths to time, by the names of peers/write_encoder.py.
LENGTHS = {
    "DeBERTa-v3-xsmall": [16, 128, 512],
    "ELECTRA-small": [16, 128],
    "ALBERT-base": [16, 128],
    "NomicBERT": [16, 128],
    "GTE-base": [16, 128],
    "EmbeddingGemma": [16, 128],
}


def checkpoint(name: str) -> Path:
    return made(f"random-{name}", "write_encoder.py", name)


def race_one_text(sides: Sides, length: int) -> Race:
    ids = np.random.default_rng(0).integers(1000, 30000, (1, length))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    body = json.dumps({"inputs": ids.tolist()})
    repeats = 3 if length <= 16 else 1

    with closing(http.client.HTTPConnection(sides.address)) as connection:

        def embed() -> Floats:
            connection.request("POST", "/embed", body, {"Content-Type": "application/json"})
            return np.array(json.load(connection.getresponse()), np.float32)

        sides.check(inputs, embed())
        peers = {
            name: partial(peer.seconds, [inputs], repeats) for name, peer in sides.peers.items()
        }
        return race(lambda: seconds(embed, repeats), peers, ROUNDS)


def transformer(name: str, pytorch: Remote) -> Iterator[Row]:
    works = {f"{name}, 1 x {length}": length for length in LENGTHS[name]}
    if not any(map(selection.wants, works)):
        return

    folder = checkpoint(name)
    export = made(f"random-{name}.onnx", "export.py", "embedder", folder)
    pytorch.call("load", str(folder))
    with all_sides(folder, [Peer("onnxruntime", export)], 1) as sides:
        sides.peers[pytorch.call("describe")] = pytorch
        for work in filter(selection.wants, works):
            yield race_one_text(sides, works[work]).row(work, target=TARGET)


def static() -> Race:
    """From texts, since tokenizing is most of the work."""
    folder, texts = checkpoint("static"), mixed_texts(1000)
    with (
        tensord(f"--model=m={folder}", "--threads=1") as server,
        remote("encode.py", folder, 1) as peer,
    ):
        embed = partial(client_of(server).embeddings.create, model="m", input=texts)
        vectors = np.array([item.embedding for item in embed().data], np.float32)
        assert_close(vectors, peer.call("answer", texts))
        peers = {peer.call("describe"): lambda: peer.seconds(texts)}
        return race(lambda: seconds(embed), peers, ROUNDS)


def speed() -> Iterator[Row]:
    with pinned(1):
        with remote("eager.py", 1) as pytorch:
            for name in LENGTHS:
                yield from transformer(name, pytorch)
        if selection.wants(work := "Static embeddings, 1,000 mixed texts"):
            yield static().row(work, target=TARGET)
