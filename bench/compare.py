"""Runs tensord and its peers side by side, and prints a table. See docs/benchmarks.md."""

import argparse
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import architectures
import convnets
import embeddings
import encoders
import ensembles
import exports
import generation
import grpc_rate
import guarantees
import images
import kernel_speed
import llama
import load_growth
import minilm
import quantized
import recurrent
import small_requests
import tokenizers_speed
import tracing
import transcription
import trees
from harness import ROOT, Row, selection
from peak import peak_flops
from results import HEADING, Results, table_line

RESULTS = ROOT / "build" / "performance.json"

PARTS: dict[str, Callable[[], Iterator[Row]]] = {
    "bulk": embeddings.bulk,
    "queries": embeddings.queries,
    "onnx": encoders.speed,
    "bf16": encoders.speed_in_bf16,
    "architectures": architectures.speed,
    "int8": quantized.speed_and_accuracy,
    "quantized": quantized.files,
    "llama": llama.embeddings,
    "generation": generation.speed,
    "generation-3b": generation.speed_3b,
    "streams": generation.guarantees,
    "speech": transcription.speed,
    "gemm": kernel_speed.gemm,
    "softmax": kernel_speed.softmax,
    "attention": kernel_speed.attention,
    "memory": guarantees.attention_memory,
    "bits": guarantees.determinism,
    "padded": exports.padded,
    "vision": exports.vision,
    "dynamic": exports.dynamic,
    "images": images.speed,
    "convnets": convnets.speed,
    "trees": trees.speed,
    "lstm": recurrent.lstm,
    "voices": recurrent.voices,
    "start": minilm.start,
    "load": load_growth.growth,
    "rate": small_requests.rate,
    "grpc": grpc_rate.rate,
    "tracing": tracing.cost,
    "ensembles": ensembles.rates,
    "tokenizers": tokenizers_speed.speed,
}
GROUPS = {
    "cpu": [
        "bulk",
        "queries",
        "onnx",
        "int8",
        "llama",
        "gemm",
        "softmax",
        "attention",
        "memory",
        "bits",
    ]
}


def describe_machine() -> str:
    facts = Path("/proc/cpuinfo").read_text()
    name = next(iter(re.findall(r"model name\s*: (.*)", facts)), os.uname().machine)
    vectors = "AVX-512" if "avx512f" in facts else "AVX2" if "avx2" in facts else "no AVX"
    return f"{name}, {vectors}, {len(os.sched_getaffinity(0))} cores"


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"any of {', '.join([*PARTS, *GROUPS])}; all by default"
    )
    add = parser.add_argument
    add("--only", default="", metavar="REGEX", help="only the rows whose work matches")
    add("--rounds", type=int, metavar="N", help="in place of each part's own number")
    add("--save", type=Path, default=RESULTS, metavar="FILE", help="the JSON file to update")
    arguments = parser.parse_args()

    parts = [part for name in arguments.parts or PARTS for part in GROUPS.get(name, [name])]
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part named {', '.join(unknown)}")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    selection.pattern, selection.rounds = arguments.only, arguments.rounds
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"

    measured = Results(describe_machine(), round(peak_flops() / 1e9, 1))
    print(f"{measured.caption()}\n\n{HEADING}", flush=True)
    for part in parts:
        for row in PARTS[part]():
            if selection.wants(row.work):
                print(table_line(row), flush=True)
                measured.rows.append(replace(row, part=part))
                measured.merge_into(arguments.save)


if __name__ == "__main__":
    main()
