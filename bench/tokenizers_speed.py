"""Our tokenizers against two versions of the `tokenizers` library, each on one thread.

The texts are the paragraphs of Python's own documentation. Both sides give ids without offsets,
the library through its fastest call, and the best of several rounds counts. So each side's cache
of words is warm. Times are processor time, which a busy machine disturbs less.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

from harness import TENSORD, Row, alternate
from huggingface_hub import snapshot_download

MODELS = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/roberta-base",
    "answerdotai/ModernBERT-base",
    "FacebookAI/xlm-roberta-base",
]
ROUNDS = 5
PAIRS = 3

DRIVER = Path(TENSORD).parent / "tokenize"
PEER = Path(__file__).parent / "peers" / "tokenizers_encode.py"
PEER_PYTHONS = [sys.executable, str(Path(__file__).parents[1] / ".venv-tokenizers/bin/python")]


def compare(name: str, python: str, texts: list[str]) -> Row:
    folder = Path(snapshot_download(name, allow_patterns=["tokenizer*.json", "config.json"]))
    requests = "".join(json.dumps({"first": text}) + "\n" for text in texts)
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    token_counts: set[int] = set()
    version = ""

    def ours() -> float:
        command = [str(DRIVER), str(folder), str(ROUNDS)]
        reply = json.loads(subprocess.check_output(command, input=requests, text=True))
        token_counts.add(reply["tokens"])
        return megabytes / float(reply["encode_s"])

    def theirs() -> float:
        nonlocal version
        assert peer.stdin
        assert peer.stdout
        print(json.dumps([str(folder / "tokenizer.json"), texts]), file=peer.stdin, flush=True)
        version, seconds, token_count = json.loads(peer.stdout.readline())
        token_counts.add(token_count)
        return megabytes / float(seconds)

    pipe = subprocess.PIPE
    with subprocess.Popen([python, PEER, str(ROUNDS)], stdin=pipe, stdout=pipe, text=True) as peer:
        mine, peers, ratio = alternate(ours, theirs, PAIRS)
    if len(token_counts) > 1:
        raise RuntimeError(f"{name}: the sides disagree on the number of tokens: {token_counts}")

    work = f"Tokenizing for {name.partition('/')[2]}, 1 thread"
    return Row(work, f"{mine:.1f} MB/s", f"tokenizers {version}", f"{peers:.1f} MB/s", ratio)


def speed() -> Iterator[Row]:
    texts = [text for topic in topics.values() for text in topic.split("\n\n") if text.strip()]
    for name in MODELS:
        for python in PEER_PYTHONS:
            yield compare(name, python, texts)
