"""Text in, vectors out: /v1/embeddings against sentence-transformers and a FastAPI server."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import openai
from harness import (
    Row,
    alternate,
    free_port,
    peer_server,
    rate_row,
    seconds,
    tensord,
    time_row,
    wrk,
)
from huggingface_hub import hf_hub_download
from minilm import mixed_lengths, model_file

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PEERS = Path(__file__).parent / "peers"

# bench/run gives the peers an environment of their own, since PyTorch is large.
PEER_PYTHON = str(Path(__file__).parents[1] / ".venv-peers" / "bin" / "python")


def mixed_texts(count: int) -> list[str]:
    """Of words that are one token each."""
    vocabulary = Path(hf_hub_download(MODEL, "vocab.txt")).read_text().split()[2000:12000]
    words = [word for word in vocabulary if word.isascii() and word.isalpha()]
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(words, length - 2)) for length in mixed_lengths(count)]


def bulk() -> Iterator[Row]:
    texts = mixed_texts(1000)
    threads = str(len(os.sched_getaffinity(0)))
    command = [PEER_PYTHON, str(PEERS / "encode.py"), MODEL, threads]

    with (
        tensord("--model", MODEL, "--threads", threads) as server,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer,
    ):
        client = openai.OpenAI(base_url=f"http://{server.address}/v1", api_key="none")
        first = client.embeddings.create(model=MODEL, input=texts[0]).data[0].embedding

        def theirs() -> float:
            assert peer.stdin
            assert peer.stdout
            print(json.dumps(texts), file=peer.stdin, flush=True)
            elapsed, vector = json.loads(peer.stdout.readline())
            np.testing.assert_allclose(first, vector, rtol=0, atol=1e-4)
            return float(elapsed)

        figures = alternate(
            lambda: seconds(lambda: client.embeddings.create(model=MODEL, input=texts)), theirs, 5
        )
    yield time_row(f"1,000 mixed texts, {threads} threads", "sentence-transformers", figures)


def queries() -> Iterator[Row]:
    text = "How many people live in Berlin, and how large is the city?"
    body = json.dumps({"model": MODEL, "input": text, "encoding_format": "base64"}).encode()
    threads, port = str(len(os.sched_getaffinity(0))), free_port()
    files = [model_file(), hf_hub_download(MODEL, "tokenizer.json")]
    command = [PEER_PYTHON, str(PEERS / "fastapi_server.py"), *files, threads, str(port)]

    def rate(address: str) -> float:
        figure = wrk(f"http://{address}/v1/embeddings", Path(folder), body)
        time.sleep(1)  # the peer goes on computing for clients that have left
        return figure

    with (
        tempfile.TemporaryDirectory() as folder,
        tensord("--model", MODEL, "--threads", threads) as server,
        peer_server(command, port) as peer,
    ):
        figures = alternate(lambda: rate(server.address), lambda: rate(peer.address), 5)
    work = f"One short text, 64 connections, {threads} threads"
    yield rate_row(work, "FastAPI with ONNX Runtime", figures)
