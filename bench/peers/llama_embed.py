"""Times llama.cpp's embeddings in its own process: llama_embed.py GGUF_FILE THREADS.

Texts are tokenized and put into batches before the clock starts. So what is timed is the least
that any server built on the library would have to do.
"""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

import numpy as np
from answering import answer_calls, median_seconds
from llama_library import OpenBlas, llama
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Tokens = list[int]

MOST_TOKENS = 512  # in a text, and in a batch
MOST_TEXTS = 64  # in a batch


def grouped(texts: list[Tokens], batch_tokens: int) -> list[list[Tokens]]:
    groups = [texts[:1]]
    for text in texts[1:]:
        if len(groups[-1]) < MOST_TEXTS and sum(map(len, groups[-1])) + len(text) <= batch_tokens:
            groups[-1].append(text)
        else:
            groups.append([text])
    return groups


def batch_of(texts: list[Tokens]) -> Any:
    batch = llama.llama_batch_init(sum(map(len, texts)), 0, 1)
    for sequence, text in enumerate(texts):
        for position, token in enumerate(text):
            row = batch.n_tokens
            batch.token[row], batch.pos[row], batch.logits[row] = token, position, True
            batch.n_seq_id[row], batch.seq_id[row][0] = 1, sequence
            batch.n_tokens += 1
    return batch


class Embedder:
    def __init__(self, path: str, threads: int) -> None:
        self.model = llama.llama_model_load_from_file(
            os.fsencode(path), llama.llama_model_default_params()
        )
        if not self.model:
            sys.exit(f"llama.cpp could not load {path}")
        self.width, self.threads = llama.llama_model_n_embd(self.model), threads
        self.openblas = OpenBlas()
        self.contexts = cache(self.create_contexts)
        self.pools = cache(ThreadPoolExecutor)

    def describe(self) -> str:
        return f"llama.cpp {llama.__version__}"

    def tokenize(self, text: str) -> Tokens:
        vocabulary, data = llama.llama_model_get_vocab(self.model), text.encode()
        tokens = (llama.llama_token * MOST_TOKENS)()
        count = llama.llama_tokenize(vocabulary, data, len(data), tokens, MOST_TOKENS, True, False)
        return list(tokens[:count])

    def create_contexts(
        self, count: int, flash_attention: bool, openblas: bool
    ) -> SimpleQueue[Any]:
        settings = llama.llama_context_default_params()
        settings.embeddings = settings.kv_unified = settings.no_perf = True
        settings.n_ctx = settings.n_batch = settings.n_ubatch = MOST_TOKENS
        settings.n_seq_max = MOST_TEXTS
        settings.n_threads = settings.n_threads_batch = self.threads // count
        settings.flash_attn_type = int(flash_attention)

        self.openblas.switch(openblas)
        idle: SimpleQueue[Any] = SimpleQueue()
        for _ in range(count):
            idle.put(llama.llama_init_from_model(self.model, settings))
        return idle

    def encode(self, idle: SimpleQueue[Any], batch: Any) -> Floats:
        """The pooled vectors of the batch's texts, from any context that is free."""
        context = idle.get()
        if llama.llama_encode(context, batch):
            sys.exit("llama_encode failed")
        texts = range(batch.seq_id[batch.n_tokens - 1][0] + 1)
        rows = (llama.llama_get_embeddings_seq(context, text) for text in texts)
        pooled = np.array([np.ctypeslib.as_array(row, [self.width]) for row in rows])
        idle.put(context)
        return pooled

    @contextmanager
    def bind(
        self,
        texts: list[str],
        contexts: int,
        batch_tokens: int,
        flash_attention: bool,
        openblas: bool,
    ) -> Iterator[Callable[[], list[Floats]]]:
        batches = list(map(batch_of, grouped(list(map(self.tokenize, texts)), batch_tokens)))
        encode = partial(self.encode, self.contexts(contexts, flash_attention, openblas))
        yield lambda: list(self.pools(contexts).map(encode, batches))
        for batch in batches:
            llama.llama_batch_free(batch)

    def answer(self, texts: list[str], setting: dict[str, Any]) -> Any:
        with self.bind(texts, **setting) as embed:
            pooled = np.concatenate(embed())
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    def seconds(self, texts: list[str], setting: dict[str, Any]) -> float:
        with self.bind(texts, **setting) as embed:
            return median_seconds(embed, 1)


answer_calls(Embedder(sys.argv[1], int(sys.argv[2])))
