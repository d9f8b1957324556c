"""MiniLM's ONNX file, inputs for it, and how soon it gives a first answer."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from importlib.metadata import version
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import tritonclient.http as triton
from harness import Row, race, tensord
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx_peer import Inputs, infer
from tokenizers import Tokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

# Prints its resident pages once it has an answer.
FIRST_ANSWER = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
session.run(None, {port.name: numpy.ones((1, 16), "int64") for port in session.get_inputs()})
print(open("/proc/self/statm").read().split()[1], flush=True)
"""


def model_file() -> str:
    return str(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def mixed_lengths(count: int) -> list[int]:
    """Log-normal with a median of 40, as real texts are."""
    lengths = np.random.default_rng(0).lognormal(np.log(40), 0.7, count)
    return [int(length) for length in lengths.clip(8, 256)]


def inputs_for(ids: NDArray[Any]) -> Inputs:
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def tokens(batch: int, length: int) -> Inputs:
    return inputs_for(np.random.default_rng(length).integers(1000, 30000, (batch, length)))


def real_texts(count: int) -> list[str]:
    """Paragraphs of Python's own documentation."""
    paragraphs = {text for topic in topics.values() for text in topic.split("\n\n")}
    prose = sorted(text for text in paragraphs if text[:1].isalpha() and 20 < len(text) < 800)
    return [prose[i] for i in np.random.default_rng(0).permutation(len(prose))[:count]]


def real_requests(count: int) -> list[Inputs]:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return [inputs_for(np.array([tokenizer.encode(text).ids])) for text in real_texts(count)]


def start() -> Iterator[Row]:
    path = model_file()
    resident_mib = {}

    def ours() -> float:
        started = time.perf_counter()
        with tensord("--model", f"m={path}") as server:
            infer(triton.InferenceServerClient(server.address), tokens(1, 16))
            resident_mib["ours"] = server.resident_mib()
            return time.perf_counter() - started

    def theirs() -> float:
        started = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-c", FIRST_ANSWER, path], stdout=subprocess.PIPE
        ) as peer:
            assert peer.stdout
            resident_mib["theirs"] = (
                int(peer.stdout.readline()) * os.sysconf("SC_PAGE_SIZE") / 2**20
            )
            return time.perf_counter() - started

    peer = f"Python with ONNX Runtime {version('onnxruntime')}"
    yield race(ours, {peer: theirs}, 9).row("From exec to MiniLM's first answer")

    mine, peers = resident_mib["ours"], resident_mib["theirs"]
    work = f"Resident memory then, with {os.path.getsize(path) / 2**20:.0f} MiB of weights"
    yield Row(work, f"{mine:.0f} MiB", peer, f"{peers:.0f} MiB", peers / mine)
