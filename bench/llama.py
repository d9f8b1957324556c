"""Embeddings against llama.cpp, compiled for this processor, with the same weights in FP32.

The peer is called in process, so it pays nothing for HTTP or for tokenizing. Which of its settings
are fastest depends on the processor and on the texts, so each row searches for them first.
"""

import os
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import compress, product

import numpy as np
from embeddings import QUERY, client_of, mixed_texts, query_rate, vectors
from harness import ROOT, Race, Row, Server, race, seconds, selection, take_turns, tensord
from minilm import MODEL
from remote import Remote, made, remote

PYTHON = str(ROOT / ".venv-llama" / "bin" / "python")

# Its attention spans a whole batch, so a larger one is not always faster. A text that is longer
# than this has a batch to itself.
BATCH_TOKENS = [1, 128, 256, 512]

QUERIES = 512
MIXED_TEXTS = 200

SEARCH_TEXTS = 64
SEARCH_ROUNDS = 3

# The search is short and so noisy. This many of its best settings are raced.
FINALISTS = 3
ROUNDS = 5

# Its GELU and its flash attention round to 16-bit floats.
TOLERANCE = 1e-3


@dataclass
class Setting:
    contexts: int  # which compute at once, and divide the threads
    batch_tokens: int
    flash_attention: bool
    openblas: bool

    def __str__(self) -> str:
        contexts = "1 context" if self.contexts == 1 else f"{self.contexts} contexts"
        batch = f"batches of {self.batch_tokens}" if self.batch_tokens > 1 else "no batches"
        extras = compress(["flash", "OpenBLAS"], [self.flash_attention, self.openblas])
        return ", ".join([contexts, batch, *extras])


@dataclass
class Sides:
    ours: Server
    peer: Remote
    threads: int

    def peer_seconds(self, setting: Setting, texts: list[str]) -> float:
        return self.peer.seconds(texts, vars(setting))

    def best_settings(self, texts: list[str]) -> list[Setting]:
        choices = product(sorted({1, self.threads}), BATCH_TOKENS, [False, True], [False, True])
        settings = [Setting(*choice) for choice in choices]
        trials = [partial(self.peer_seconds, each, texts[:SEARCH_TEXTS]) for each in settings]
        times = map(statistics.median, take_turns(trials, SEARCH_ROUNDS))
        ranking = sorted(zip(times, settings, strict=True), key=lambda pair: pair[0])
        return [setting for _, setting in ranking[:FINALISTS]]

    def race(self, texts: list[str], our_seconds: Callable[[], float]) -> Race:
        """Against the peer's best settings, each of which must give our vectors."""
        name, expected = self.peer.call("describe"), vectors(self.ours, texts)
        peers = {}
        for setting in self.best_settings(texts):
            found = self.peer.call("answer", texts, vars(setting))
            np.testing.assert_allclose(found, expected, rtol=0, atol=TOLERANCE)
            peers[f"{name}, {setting}"] = partial(self.peer_seconds, setting, texts)
        return race(our_seconds, peers, ROUNDS)

    def queries(self, count: int) -> Race:
        """The peer has all the queries at hand, as if its server's queue were always full."""
        return self.race([QUERY] * count, lambda: count / query_rate(self.ours))

    def bulk(self, texts: list[str]) -> Race:
        embed = partial(client_of(self.ours).embeddings.create, model=MODEL, input=texts)
        return self.race(texts, partial(seconds, embed))


def embeddings() -> Iterator[Row]:
    threads, path = len(os.sched_getaffinity(0)), made("minilm.gguf", "write_gguf.py", MODEL)
    with (
        tensord("--model", MODEL, "--threads", str(threads)) as ours,
        remote("llama_embed.py", path, threads, python=PYTHON) as peer,
    ):
        sides = Sides(ours, peer, threads)
        if selection.wants(work := f"One short text, 64 connections, {threads} threads"):
            yield sides.queries(QUERIES).row(work, lambda elapsed: f"{QUERIES / elapsed:,.0f}/s")
        if selection.wants(work := f"{MIXED_TEXTS} mixed texts, {threads} threads"):
            yield sides.bulk(mixed_texts(MIXED_TEXTS)).row(work)
