"""Generation through HTTP, against llama.cpp in process, with the same GGUF file.

Speculation is off, and no timed token comes from the cache. Both sides have a sequence's earlier
tokens at hand before the clock starts, so that only the steps after them are timed.
"""

import json
import os
import secrets
import statistics
import threading
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import minilm
import numpy as np
from embeddings import QUERY
from harness import Row, Server, race, seconds, selection, show_time, tensord
from llama import PYTHON
from remote import Remote, made, remote

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
THREADS = len(os.sched_getaffinity(0))
TYPES = ["Q8_0", "Q4_0", "Q4_K_M"]
MIB = 2**20

EDITING_TASK = """Repeat this function exactly, but rename `items` to `values`.

def summarize(items):
    if not items:
        raise ValueError("there is nothing to summarize")
    ordered = sorted(items)
    middle = len(ordered) // 2
    median = ordered[middle] if len(ordered) % 2 else (ordered[middle - 1] + ordered[middle]) / 2
    mean = sum(items) / len(items)
    return {"count": len(items), "mean": mean, "median": median, "largest": ordered[-1]}
"""


@dataclass
class Work:
    name: str
    streams: int
    depth: int  # whole pages of tokens that come before the timed ones
    tokens: int  # in each step
    steps: int
    targets: dict[str, float]


WORKS = [
    Work("a prompt of 512 tokens", 1, 0, 512, 1, {"Q8_0": 1.5, "Q4_K_M": 1.5}),
    Work("one stream", 1, 32, 1, 48, {"Q8_0": 1.15, "Q4_0": 1.4, "Q4_K_M": 1.4}),
    Work("one stream after 2,048 tokens", 1, 2048, 1, 24, dict.fromkeys(TYPES, 1.5)),
    Work("16 streams", 16, 32, 1, 16, dict.fromkeys(TYPES, 1.5)),
]


def quantized_file(kind: str) -> Path:
    source = made("smollm2-F16.gguf", "write_decoder.py", MODEL, "F16")
    return made(f"smollm2-{kind}.gguf", "llama_quantize.py", source, kind, python=PYTHON)


def serving(path: Path, *flags: str) -> AbstractContextManager[Server]:
    return tensord("--model", f"chat={path}", "--threads", str(THREADS), *flags)


def post(server: Server, route: str, **body: object) -> bytes:
    url = f"http://{server.address}/v1/{route}"
    request = urllib.request.Request(url, json.dumps(body).encode())
    request.add_header("Content-Type", "application/json")
    with urllib.request.urlopen(request) as reply:
        return bytes(reply.read())


def complete(server: Server, stream: int, length: int, steps: int, salt: str) -> Any:
    """Streams so many tokens after a prompt of that length, and returns the usage."""
    prompt = [1000 + (position * 7919 + stream * 131) % 30000 for position in range(length)]
    options = {"stream": True, "stream_options": {"include_usage": True}, "ignore_eos": True}
    events = post(
        server, "completions", prompt=prompt, max_tokens=steps, cache_salt=salt, **options
    )
    return json.loads(events.split(b"data: ")[-2])["usage"]


@cache
def read_bandwidth() -> float:
    """The most bytes a second that all threads together read from memory."""
    arrays = [np.ones(256 * MIB // 4, np.float32) for _ in range(THREADS)]
    with ThreadPoolExecutor(THREADS) as pool:
        times = [seconds(lambda: list(pool.map(np.max, arrays))) for _ in range(20)]
    return sum(array.nbytes for array in arrays) / min(times)


def our_seconds(server: Server, work: Work) -> float:
    salt = work.name if work.depth else secrets.token_hex()

    def run(steps: int) -> list[Any]:
        one = partial(complete, server, length=work.depth + work.tokens, steps=steps, salt=salt)
        return list(pool.map(one, range(work.streams)))

    with ThreadPoolExecutor(work.streams) as pool:
        if work.depth:
            run(1)
        start = time.perf_counter()
        usages = run(work.steps)
        elapsed = time.perf_counter() - start

    for usage in usages:
        assert usage["prompt_tokens_details"]["cached_tokens"] == work.depth
        assert usage["completion_tokens"] == work.steps
    return elapsed


def race_work(ours: Server, peer: Remote, path: Path, work: Work, title: str, kind: str) -> Row:
    def show(elapsed: float) -> str:
        rate = f"{work.streams * work.tokens * work.steps / elapsed:,.1f} tokens/s"
        share = work.steps * path.stat().st_size / elapsed / read_bandwidth()
        return f"{rate} ({share:.0%} of {read_bandwidth() / 1e9:.0f} GB/s)" if work.depth else rate

    shape = work.streams, work.depth, work.tokens, work.steps
    peers = {
        "llama.cpp": partial(peer.seconds, *shape, False, False),
        "llama.cpp, flash": partial(peer.seconds, *shape, True, False),
    }
    if work.tokens > 1:  # it takes only large batches
        peers["llama.cpp, flash, OpenBLAS"] = partial(peer.seconds, *shape, True, True)
    return race(partial(our_seconds, ours, work), peers, 3).row(title, show, work.targets.get(kind))


def race_file(name: str, kind: str, path: Path, works: list[Work]) -> Iterator[Row]:
    with (
        serving(path, "--max-draft-tokens", "0") as ours,
        remote("llama_decode.py", path, THREADS, python=PYTHON) as peer,
    ):
        for work in works:
            if selection.wants(title := f"{name} {kind}, {work.name}"):
                yield race_work(ours, peer, path, work, title, kind)


def speed() -> Iterator[Row]:
    for kind in TYPES:
        yield from race_file("SmolLM2-360M", kind, quantized_file(kind), WORKS)


def speed_3b() -> Iterator[Row]:
    works = [
        replace(work, steps=-(-work.steps // 4), targets=dict.fromkeys(TYPES, 1.0))
        for work in WORKS
    ]
    for kind in TYPES:
        if any(selection.wants(f"3B {kind}, {work.name}") for work in works):
            path = made(f"random-3b-{kind}.gguf", "write_decoder.py", MODEL, kind)
            yield from race_file("3B", kind, path, works)


def cache_bytes(server: Server) -> float:
    with urllib.request.urlopen(f"http://{server.address}/metrics") as reply:
        lines = reply.read().decode().splitlines()
    names = "tensord_kv_cache_used_bytes", "tensord_kv_cache_idle_bytes"
    return sum(float(line.split()[-1]) for line in lines if line.startswith(names))


def memory_row(path: Path) -> Row:
    with serving(path) as server, ThreadPoolExecutor(16) as pool:
        complete(server, 0, 2048, 32, "")
        list(pool.map(partial(complete, server, length=200, steps=32, salt=""), range(1, 17)))
        peak_mib = server.peak_resident_kib() / 1024
        beyond = peak_mib - (path.stat().st_size + cache_bytes(server)) / MIB
    work = "Peak memory beyond the file and the cache"
    return Row(work, f"{beyond:.0f} MiB", "the bound", "60 MiB", 60 / beyond, 1)


def query_row(path: Path) -> Row:
    def times() -> list[float]:
        taken = []
        for _ in range(300):
            time.sleep(0.02)
            taken.append(seconds(partial(post, server, "embeddings", input=QUERY)))
        return taken

    def keep_streaming(stream: int) -> None:
        while not is_over.is_set():
            complete(server, stream, 16, 48 + stream, secrets.token_hex())

    is_over = threading.Event()
    with serving(path, "--model", minilm.MODEL) as server, ThreadPoolExecutor(8) as pool:
        alone = statistics.median(times())
        streams = pool.map(keep_streaming, range(8))
        beside = float(np.percentile(times(), 99))
        is_over.set()
        list(streams)

    work, bound = "An embedding query during 8 streams, p99", alone + 0.1
    return Row(work, show_time(beside), "alone, plus 100 ms", show_time(bound), bound / beside, 1)


def speculation_row(path: Path) -> Row:
    def edit(server: Server) -> Any:
        messages = [{"role": "user", "content": EDITING_TASK}]
        reply = post(server, "chat/completions", messages=messages, temperature=0, max_tokens=128)
        return json.loads(reply)["choices"]

    with serving(path) as guessing, serving(path, "--max-draft-tokens", "0") as plain:
        assert edit(guessing) == edit(plain)
        peers = {"tensord with none": partial(seconds, partial(edit, plain))}
        outcome = race(partial(seconds, partial(edit, guessing)), peers, 3)
    return outcome.row("Speculation on an editing task, Q8_0")


def guarantees() -> Iterator[Row]:
    for row in memory_row, query_row, speculation_row:
        yield row(quantized_file("Q8_0"))
