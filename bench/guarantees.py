"""What speed must not cost: the same bits in any batch, and attention in linear memory."""

from collections.abc import Iterator

import numpy as np
import tritonclient.http as triton
from embeddings import vectors
from harness import Row, StartFailure, selection, skip, tensord
from minilm import MODEL, real_texts
from onnx_peer import Floats, infer

PRECISIONS = ["f32", "int8", "bf16"]
THREADS = [1, 2, 3]
TEXTS = 32

LENGTHS = (512, 5120)
HEADS, HEAD_SIZE = 12, 64


def same_bits(work: str, precision: str) -> Row:
    texts = real_texts(TEXTS)
    batched: list[Floats] = []
    for threads in THREADS:
        with tensord(
            f"--model={MODEL}", f"--precision={precision}", f"--threads={threads}"
        ) as server:
            if not batched:
                alone = np.concatenate([vectors(server, [text]) for text in texts])
            batched += [vectors(server, texts), vectors(server, texts[::-1])[::-1]]

    same = int((np.stack(batched).view(np.uint32) == alone.view(np.uint32)).all((0, 2)).sum())
    return Row(work, f"{same}", "tensord, each text alone", f"{TEXTS}", same / TEXTS, 1.0)


def determinism() -> Iterator[Row]:
    for precision in PRECISIONS:
        work = f"Texts with the same bits in batches on 1 to {THREADS[-1]} threads, {precision}"
        if selection.wants(work):
            try:
                yield same_bits(work, precision)
            except StartFailure as failure:
                if precision != "bf16":  # which not every processor has
                    raise
                skip(f"{precision}: {failure}")


def attention_kib(length: int) -> float:
    """What one request adds to a new daemon's peak, for each token."""

    def attend(tokens: int) -> None:
        x = np.random.default_rng(0).standard_normal((1, HEADS, tokens, HEAD_SIZE), np.float32)
        infer(triton.InferenceServerClient(server.address), dict.fromkeys("qkv", x), "attention")

    with tensord() as server:
        attend(1)
        before = server.peak_resident_kib()
        attend(length)
        return (server.peak_resident_kib() - before) / length


def attention_memory() -> Iterator[Row]:
    """A ratio of 1 is linear growth. Stored scores would make it about 0.15."""
    few, many = map(attention_kib, LENGTHS)
    work = f"Attention over {LENGTHS[1]:,} tokens, memory for each"
    yield Row(work, f"{many:.1f} KiB", f"tensord, for {LENGTHS[0]}", f"{few:.1f} KiB", few / many)
