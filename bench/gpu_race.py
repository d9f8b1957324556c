"""The benchmarks of scripts/gpu-check: tensord beside its peers in FP16, with the targets."""

import http.client
import json
import math
import random
import socket
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpu_host import Bundle, Timer, embeddings_body, post_embeddings, words
from gpu_torch import Peer


@dataclass
class Encoder:
    depth: int
    width: int
    shapes: list[tuple[int, int]]  # texts, and the tokens in each


@dataclass
class Sizes:
    samples: int
    bandwidth_elements: int
    attention: list[tuple[tuple[int, int, int, int], bool, float]]  # with the target against cuDNN
    softmax: list[tuple[int, int]]
    outer: tuple[int, int, int]
    minilm: Encoder
    bert_base: Encoder
    mixed_texts: int
    served: tuple[int, int]  # the batch whose device time the server is held to
    clients: int
    load_s: float
    single_requests: int


REAL = Sizes(
    samples=25,
    bandwidth_elements=1 << 29,
    attention=[
        ((1, 32, 64, 16), True, 0.9),
        ((128, 12, 128, 32), False, 1.0),
        ((32, 12, 512, 64), False, 0.9),
        ((4, 16, 4096, 128), False, 0.9),
        ((4, 16, 4096, 128), True, 0.9),
    ],
    softmax=[(1 << 20, 128), (1 << 17, 1024), (1 << 14, 8192), (2560, 50257), (1024, 131072)],
    outer=(4096, 256, 256),
    minilm=Encoder(6, 384, [(1, 16), (1, 128), (32, 128), (256, 128)]),
    bert_base=Encoder(12, 768, [(1, 128), (32, 128), (256, 128), (32, 512)]),
    mixed_texts=256,
    served=(256, 128),
    clients=16,
    load_s=5,
    single_requests=5000,
)

TINY = Sizes(
    samples=1,
    bandwidth_elements=1024,
    attention=[((1, 1, 8, 16), True, 0.9)],
    softmax=[(2, 128)],
    outer=(2, 8, 8),
    minilm=Encoder(1, 24, [(1, 4)]),
    bert_base=Encoder(1, 24, [(2, 4)]),
    mixed_texts=1,
    served=(4, 4),
    clients=2,
    load_s=0.5,
    single_requests=4,
)

SINGLE_TOKENS = 16
SINGLE_TARGET_US = 300


def sizes_of(bundle: Bundle) -> Sizes:
    return TINY if bundle.is_rehearsal else REAL


class Table:
    """Prints each row as it comes, so that a run that is cut short loses nothing."""

    def __init__(self, is_rehearsal: bool) -> None:
        self.is_rehearsal = is_rehearsal
        self.is_met = True
        print(
            "| Work | tensord | Against | Theirs | Ratio | Target | |", "|---" * 7 + "|", sep="\n"
        )

    def add(
        self, work: str, ours: str, peer: str, theirs: str, ratio: float, target: float
    ) -> None:
        verdict = "" if self.is_rehearsal else "met" if ratio >= target else "MISSED"
        self.is_met &= verdict != "MISSED"
        print(f"| {work} | {ours} | {peer} | {theirs} | {ratio:.2f} | {target:.2f} | {verdict} |")

    def add_times(
        self, work: str, ours_us: float, peer: str, theirs_us: float, target: float
    ) -> None:
        self.add(
            work, f"{ours_us:,.1f} us", peer, f"{theirs_us:,.1f} us", theirs_us / ours_us, target
        )


@contextmanager
def racing(bundle: Bundle) -> Iterator[tuple[Sizes, Timer, Peer, Table]]:
    sizes = sizes_of(bundle)
    with bundle.timer(sizes.samples) as timer:
        yield sizes, timer, Peer(bundle.is_rehearsal, sizes.samples), Table(bundle.is_rehearsal)


def attention(bundle: Bundle) -> bool:
    """attention against FlashAttention-2 and cuDNN"""
    with racing(bundle) as (sizes, timer, peer, table):
        for shape, is_causal, cudnn_target in sizes.attention:
            kernel, [ours_us] = timer("attention", *shape, int(is_causal))
            work = f"attention {'x'.join(map(str, shape))}{', causal' * is_causal} ({kernel})"
            for name, backend, target in [
                ("FlashAttention-2", "FLASH_ATTENTION", 1.0),
                ("cuDNN", "CUDNN_ATTENTION", cudnn_target),
            ]:
                table.add_times(
                    work, ours_us, name, peer.attention_us(shape, is_causal, backend), target
                )
    return table.is_met


def memory(bundle: Bundle) -> bool:
    """softmax and the K=1 tanh product against the memory's bandwidth"""
    with racing(bundle) as (sizes, timer, peer, table):
        both, write = peer.bandwidths(sizes.bandwidth_elements)

        def add(work: str, size_bytes: int, ours_us: float, torch_us: float, limit: float) -> None:
            ours, torch = (size_bytes / us for us in [ours_us, torch_us])
            against = f"the bandwidth (PyTorch: {torch / 1e3:,.0f} GB/s)"
            table.add(
                work,
                f"{ours / 1e3:,.0f} GB/s",
                against,
                f"{limit / 1e3:,.0f} GB/s",
                ours / limit,
                0.8,
            )

        for dtype, element_bytes in [("FP16", 2), ("FP32", 4)]:
            for rows, length in sizes.softmax:
                kernel, [ours_us] = timer("softmax", dtype, rows, length)
                work = f"softmax {rows}x{length}, {dtype} ({kernel})"
                add(
                    work,
                    2 * rows * length * element_bytes,
                    ours_us,
                    peer.softmax_us(rows, length, dtype),
                    both,
                )

        kernel, [ours_us] = timer("outer", *sizes.outer)
        work = f"K=1 tanh {'x'.join(map(str, sizes.outer))} ({kernel})"
        add(work, 2 * math.prod(sizes.outer), ours_us, peer.outer_us(*sizes.outer), write)
    return table.is_met


@contextmanager
def random_encoder(bundle: Bundle, peer: Peer, encoder: Encoder) -> Iterator[tuple[Any, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        yield (
            peer.random_bert(encoder.depth, encoder.width, bundle.embedder, Path(folder)),
            Path(folder),
        )


def mixed_lengths(count: int) -> list[int]:
    """Log-normal around 40 tokens, as queries and passages are."""
    generator = random.Random(0)
    return [
        min(max(int(generator.lognormvariate(math.log(40), 0.7)), 8), 256) for _ in range(count)
    ]


def race_encoder(bundle: Bundle, name: str, encoder: Encoder) -> bool:
    with (
        racing(bundle) as (sizes, timer, peer, table),
        random_encoder(bundle, peer, encoder) as (model, folder),
    ):
        # transformers' time includes its host's part, so ours does too.
        lengths = mixed_lengths(sizes.mixed_texts)
        _, [_, whole_us] = timer("model", folder, *lengths)
        work = f"{name}, {len(lengths)} mixed lengths"
        table.add_times(work, whole_us, "transformers, padded", peer.padded_us(model, lengths), 5)

        ratios = []
        for batch, length in encoder.shapes:
            _, [ours_us, whole_us] = timer("model", folder, *[length] * batch)
            theirs_us = peer.compiled_us(model, batch, length)
            work = f"{name} {batch}x{length} ({whole_us:,.0f} us with the host's part)"
            table.add_times(work, ours_us, "torch.compile in a graph", theirs_us, 1)
            ratios.append(theirs_us / ours_us)
        table.add(
            f"{name}, geometric mean", "", "the same", "", statistics.geometric_mean(ratios), 1.1
        )
    return table.is_met


def minilm(bundle: Bundle) -> bool:
    """MiniLM's shapes, with random weights, against torch.compile and transformers"""
    return race_encoder(bundle, "MiniLM", sizes_of(bundle).minilm)


def bert_base(bundle: Bundle) -> bool:
    """the same for BERT-base"""
    return race_encoder(bundle, "BERT-base", sizes_of(bundle).bert_base)


def tokens_per_second(address: str, sizes: Sizes) -> float:
    """From many clients, each of which keeps a quarter of a batch in flight."""
    batch, length = sizes.served
    body = embeddings_body([words(length - 2, seed) for seed in range(batch // 4)])
    start = time.perf_counter()

    def client(_: int) -> int:
        with closing(http.client.HTTPConnection(address)) as connection:
            tokens: int = json.loads(post_embeddings(connection, body))["usage"]["total_tokens"]
            requests = 1
            while time.perf_counter() < start + sizes.load_s:
                post_embeddings(connection, body)
                requests += 1
        return requests * tokens

    with ThreadPoolExecutor(sizes.clients) as pool:
        return sum(pool.map(client, range(sizes.clients))) / (time.perf_counter() - start)


def median_latency_us(address: str, count: int) -> float:
    """On a bare socket, since http.client alone would take a third of the target."""
    body = embeddings_body([words(SINGLE_TOKENS - 2, 0)])
    request = b"POST /v1/embeddings HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (
        len(body),
        body,
    )
    host, port = address.split(":")
    times = []
    with socket.create_connection((host, int(port))) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(count):
            start = time.perf_counter()
            connection.sendall(request)
            reply = connection.recv(1 << 16)
            if not reply.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"the request failed: {reply!r}")

            head, _, content = reply.partition(b"\r\n\r\n")
            missing = int(head.lower().split(b"content-length:")[1].split()[0]) - len(content)
            if missing > 0:
                connection.recv(missing, socket.MSG_WAITALL)
            times.append((time.perf_counter() - start) * 1e6)
    return statistics.median(times)


def warmed_up(measure: Callable[[], float]) -> float:
    """The second of two runs. In the pause, the profiler times the first one's products."""
    measure()
    time.sleep(3)
    return measure()


def serving(bundle: Bundle) -> bool:
    """BERT-base's throughput through the server, and the latency of one MiniLM request"""
    with racing(bundle) as (sizes, timer, peer, table):
        with bundle.daemon(bundle.embedder) as daemon:
            ours_us = warmed_up(lambda: median_latency_us(daemon.address, sizes.single_requests))
        table.add_times(
            f"one {SINGLE_TOKENS}-token MiniLM request", ours_us, "the target", SINGLE_TARGET_US, 1
        )

        batch, length = sizes.served
        with random_encoder(bundle, peer, sizes.bert_base) as (_, folder):
            _, [device_us, _] = timer("model", folder, *[length] * batch)
            with bundle.daemon(folder) as daemon:
                served = warmed_up(lambda: tokens_per_second(daemon.address, sizes)) / length

        alone = batch / device_us * 1e6
        work = f"BERT-base, texts of {length} tokens through the server"
        table.add(
            work, f"{served:,.0f}/s", "our device time", f"{alone:,.0f}/s", served / alone, 0.85
        )
    return table.is_met
