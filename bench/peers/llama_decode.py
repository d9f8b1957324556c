"""Times llama.cpp's decoder in its own process: llama_decode.py GGUF_FILE THREADS.

It only computes logits, and does no sampling, detokenizing or HTTP. So what is timed is the least
that any server built on the library would have to do.
"""

import sys
import time
from functools import cache

from answering import answer_calls
from llama_library import OpenBlas, llama

BATCH_TOKENS = 2048
PAGE_TOKENS = 256  # its cache comes in these


class Context:
    """So many sequences, which all have one length."""

    def __init__(self, model: object, threads: int, streams: int, tokens: int, flash: bool) -> None:
        settings = llama.llama_context_default_params()
        settings.n_ctx, settings.n_seq_max = streams * tokens, streams
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash)
        self.context = llama.llama_init_from_model(model, settings)
        self.batch = llama.llama_batch_init(BATCH_TOKENS, 0, 1)
        self.streams, self.length = streams, 0

    def extend(self, tokens: int) -> None:
        """Adds so many to each sequence in one batch, and computes each one's last logits."""
        batch = self.batch
        batch.n_tokens = self.streams * tokens
        for row in range(batch.n_tokens):
            stream, offset = divmod(row, tokens)
            batch.pos[row] = self.length + offset
            batch.token[row] = 1000 + (batch.pos[row] * 7919 + stream * 131) % 30000
            batch.n_seq_id[row], batch.seq_id[row][0] = 1, stream
            batch.logits[row] = offset == tokens - 1

        if llama.llama_decode(self.context, batch):
            raise RuntimeError("llama_decode failed")
        llama.llama_synchronize(self.context)
        self.length += tokens

    def seek(self, length: int) -> None:
        llama.llama_memory_seq_rm(llama.llama_get_memory(self.context), -1, length, -1)
        self.length = min(self.length, length)
        if self.length < length:
            self.extend(length - self.length)


class Decoder:
    def __init__(self, path: str, threads: int) -> None:
        self.model = llama.llama_model_load_from_file(
            path.encode(), llama.llama_model_default_params()
        )
        self.threads, self.openblas = threads, OpenBlas()
        self.context = cache(self.create_context)

    def create_context(self, streams: int, tokens: int, flash: bool, openblas: bool) -> Context:
        self.openblas.switch(openblas)
        return Context(self.model, self.threads, streams, tokens, flash)

    def seconds(
        self, streams: int, depth: int, tokens: int, steps: int, flash: bool, openblas: bool
    ) -> float:
        """For so many steps of `tokens` each, after `depth` of them."""
        pages = -(-(depth + tokens * steps) // PAGE_TOKENS)
        context = self.context(streams, pages * PAGE_TOKENS, flash, openblas)
        context.seek(depth)

        start = time.perf_counter()
        for _ in range(steps):
            context.extend(tokens)
        return time.perf_counter() - start


answer_calls(Decoder(sys.argv[1], int(sys.argv[2])))
