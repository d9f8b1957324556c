"""Embeddings requests against llama.cpp's server, with the same weights in FP32."""

import os
import re
import shutil
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from urllib.error import HTTPError

import numpy as np
from embeddings import QUERY, client_of, mixed_texts, query_rate, vectors
from harness import (
    START_TIMEOUT_S,
    Row,
    Server,
    alternate,
    free_port,
    peer_server,
    race,
    rate_row,
    seconds,
    selection,
    skip,
    tensord,
    wait_until_idle,
)
from minilm import MODEL
from remote import made

PROGRAM = "llama-server"
FLAGS = ["--embeddings", "--device", "none", "--offline", "--log-disable", "--cache-ram", "0"]

# Of 1 to 32 slots, eight were the fastest for both kinds of work. Each holds 512 tokens.
SLOTS = ["--parallel", "8", "--ctx-size", "4096"]

# Its GELU and its attention round to 16-bit floats.
TOLERANCE = 1e-3


def wait_until_loaded(server: Server) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(HTTPError), urllib.request.urlopen(f"http://{server.address}/health"):
            return
        time.sleep(0.05)
    raise RuntimeError(f"{PROGRAM} did not load the model")


@contextmanager
def llama_server(threads: int) -> Iterator[Server]:
    path, port = made("minilm.gguf", "write_gguf.py", MODEL), free_port()
    command = [PROGRAM, "--model", str(path), "--threads", str(threads), *FLAGS, *SLOTS]
    with peer_server([*command, "--host", "127.0.0.1", "--port", str(port)], port) as server:
        wait_until_loaded(server)
        yield server


def bulk_seconds(server: Server, texts: list[str]) -> float:
    elapsed = seconds(partial(client_of(server).embeddings.create, model=MODEL, input=texts))
    wait_until_idle(server.pid)
    return elapsed


def embeddings() -> Iterator[Row]:
    if not shutil.which(PROGRAM):
        skip(f"{PROGRAM} is not on PATH; bench/run installs it where there is micromamba")
        return

    banner = subprocess.check_output([PROGRAM, "--version"], stderr=subprocess.STDOUT, text=True)
    name = f"{PROGRAM} {re.findall(r'version: .*[(](.+)[)]', banner)[0]}"
    threads, texts = len(os.sched_getaffinity(0)), mixed_texts(200)

    with (
        tensord("--model", MODEL, "--threads", str(threads)) as ours,
        llama_server(threads) as peer,
    ):
        for sample in [QUERY], texts[:32]:
            np.testing.assert_allclose(vectors(ours, sample), vectors(peer, sample), 0, TOLERANCE)

        if selection.wants(work := f"One short text, 64 connections, {threads} threads"):
            figures = alternate(partial(query_rate, ours), partial(query_rate, peer), 5)
            yield rate_row(work, name, figures)

        if selection.wants(work := f"{len(texts)} mixed texts, {threads} threads"):
            theirs = {name: partial(bulk_seconds, peer, texts)}
            yield race(partial(bulk_seconds, ours, texts), theirs, 5).row(work)
