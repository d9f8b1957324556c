"""Runs tensord and its peers side by side, and prints the table of docs/performance.md."""

import argparse
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import embeddings
import exports
import grpc_rate
import load_growth
import minilm
import small_requests
import tokenizers_speed
from harness import Row

PARTS: dict[str, Callable[[], Iterator[Row]]] = {
    "bulk": embeddings.bulk,
    "queries": embeddings.queries,
    "onnx": minilm.speed,
    "padded": exports.padded,
    "vision": exports.vision,
    "start": minilm.start,
    "load": load_growth.growth,
    "rate": small_requests.rate,
    "grpc": grpc_rate.rate,
    "tokenizers": tokenizers_speed.speed,
}


def describe_machine() -> str:
    facts = Path("/proc/cpuinfo").read_text()
    name = next(iter(re.findall(r"model name\s*: (.*)", facts)), os.uname().machine)
    vectors = "AVX-512" if "avx512f" in facts else "AVX2" if "avx2" in facts else "no AVX"
    return f"{name}, {vectors}, {len(os.sched_getaffinity(0))} cores"


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part named {', '.join(unknown)}")

    print(f"{describe_machine()}\n")
    print("| Work | tensord | Peer | Its figure | Ratio |\n|---|--:|---|--:|--:|")
    for part in parts:
        for row in PARTS[part]():
            print(row, flush=True)


if __name__ == "__main__":
    main()
