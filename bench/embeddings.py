"""Text in, vectors out: /v1/embeddings against sentence-transformers and a FastAPI server."""

import json
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import openai
from harness import (
    Row,
    Server,
    alternate,
    free_port,
    peer_server,
    race,
    rate_row,
    seconds,
    tensord,
    wait_until_idle,
    wrk,
)
from huggingface_hub import hf_hub_download
from minilm import MODEL, mixed_lengths, model_file
from onnx_peer import Floats, assert_close
from remote import PEER_PYTHON, PEERS, remote

QUERY = "How many people live in Berlin, and how large is the city?"


def mixed_texts(count: int) -> list[str]:
    """Of words that are one token each."""
    vocabulary = Path(hf_hub_download(MODEL, "vocab.txt")).read_text().split()[2000:12000]
    words = [word for word in vocabulary if word.isascii() and word.isalpha()]
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(words, length - 2)) for length in mixed_lengths(count)]


def client_of(server: Server) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"http://{server.address}/v1", api_key="none")


def vectors(server: Server, texts: list[str]) -> Floats:
    reply = client_of(server).embeddings.create(model=MODEL, input=texts)
    return np.array([item.embedding for item in reply.data], np.float32)


def bulk() -> Iterator[Row]:
    texts = mixed_texts(1000)
    threads = str(len(os.sched_getaffinity(0)))

    with (
        tensord("--model", MODEL, "--threads", threads) as server,
        remote("encode.py", MODEL, threads) as peer,
    ):
        embed = partial(client_of(server).embeddings.create, model=MODEL, input=texts)
        assert_close(vectors(server, texts[:32]), peer.call("answer", texts[:32]))
        peers = {peer.call("describe"): lambda: peer.seconds(texts)}
        outcome = race(lambda: seconds(embed), peers, 5)
    yield outcome.row(f"1,000 mixed texts, {threads} threads", target=1.35)


def query_rate(server: Server) -> float:
    body = json.dumps({"model": MODEL, "input": QUERY, "encoding_format": "base64"}).encode()
    with tempfile.TemporaryDirectory() as folder:
        rate = wrk(f"http://{server.address}/v1/embeddings", Path(folder), body)
    wait_until_idle(server.pid)  # the peers go on computing for clients that have left
    return rate


def queries() -> Iterator[Row]:
    threads, port = str(len(os.sched_getaffinity(0))), free_port()
    files = [model_file(), hf_hub_download(MODEL, "tokenizer.json")]
    command = [PEER_PYTHON, str(PEERS / "fastapi_server.py"), *files, threads, str(port)]

    with (
        tensord("--model", MODEL, "--threads", threads) as server,
        peer_server(command, port) as peer,
    ):
        figures = alternate(partial(query_rate, server), partial(query_rate, peer), 5)
    work = f"One short text, 64 connections, {threads} threads"
    yield rate_row(work, "FastAPI with ONNX Runtime", figures)
