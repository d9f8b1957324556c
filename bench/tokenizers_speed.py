"""Times our tokenizers against the `tokenizers` library, each on one thread.

    python bench/tokenizers_speed.py [--driver build/tokenize] [HUB ID...]

The texts are the paragraphs of Python's own documentation. Both sides give ids without offsets,
the library through its fastest call, and the best of several rounds counts. So the library's word
cache is warm. We have none. Times are processor time, which a busy machine disturbs less.
"""

import argparse
import json
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import tokenizers
from huggingface_hub import snapshot_download

MODELS = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/roberta-base",
    "answerdotai/ModernBERT-base",
    "FacebookAI/xlm-roberta-base",
]
ROUNDS = 7


def time_ours(driver: Path, folder: Path, requests: list[dict[str, Any]]) -> dict[str, float]:
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    reply = subprocess.check_output([driver, folder, str(ROUNDS)], input=lines, text=True)
    result: dict[str, float] = json.loads(reply)
    return result


def best_time(call: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        start = time.process_time()
        result = call()
        times.append(time.process_time() - start)
        del result
    return min(times)


def library_encoder(path: Path) -> Callable[[list[str]], Any]:
    library: Any = tokenizers.Tokenizer.from_file(str(path))
    if hasattr(library, "compile"):  # version 1
        library.padding = library.truncation = None
        getattr(tokenizers, "set_max_threads")(1)  # noqa: B009  (version 0 lacks it)
        encode: Callable[[list[str]], Any] = library.compile().encode_batch
    else:
        library.no_padding()
        library.no_truncation()
        encode = library.encode_batch_fast
    return encode


def compare(driver: Path, name: str, texts: list[str]) -> str:
    folder = Path(snapshot_download(name, allow_patterns=["tokenizer*.json", "config.json"]))
    start = time.process_time()
    encode = library_encoder(folder / "tokenizer.json")
    library_load_s = time.process_time() - start
    library_s = best_time(lambda: encode(texts))

    ours = time_ours(driver, folder, [{"first": text} for text in texts])
    library_tokens = sum(len(encoding) for encoding in encode(texts))
    if ours["tokens"] != library_tokens:
        raise SystemExit(f"{name}: {ours['tokens']} tokens, but the library has {library_tokens}")

    long_text = (" ".join(texts) * 20)[:4_000_000]
    truncated = time_ours(driver, folder, [{"first": long_text, "max": 512}])

    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    return (
        f"| {name} | {megabytes / ours['encode_s']:.1f} | {megabytes / library_s:.1f} "
        f"| {library_s / ours['encode_s']:.2f} | {ours['load_s']:.2f} | {library_load_s:.2f} "
        f"| {truncated['encode_s'] * 1000:.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--driver", type=Path, default=Path(__file__).parents[1] / "build/tokenize")
    parser.add_argument("models", nargs="*", default=MODELS)
    arguments = parser.parse_args()

    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    texts = [text for topic in topics.values() for text in topic.split("\n\n") if text.strip()]
    print(f"tokenizers {tokenizers.__version__}, {len(texts)} texts\n")
    print("| Model | MB/s | Library | Ratio | Load, s | Library | 4 MB to 512 tokens, ms |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.models:
        print(compare(arguments.driver, name, texts), flush=True)


if __name__ == "__main__":
    main()
