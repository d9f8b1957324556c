"""Times the `tokenizers` library in its own process, on one thread: tokenizers_encode.py ROUNDS.

Each line of input is a JSON pair of a tokenizer.json's path and a list of texts. Each line of
output is the library's version, the processor seconds of the best round, and the number of tokens.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import tokenizers


@lru_cache(maxsize=1)
def fastest_call(path: str) -> Callable[[list[str]], Any]:
    library: Any = tokenizers.Tokenizer.from_file(path)
    if hasattr(library, "compile"):  # version 1
        library.padding = library.truncation = None
        getattr(tokenizers, "set_max_threads")(1)  # noqa: B009  (version 0 lacks it)
        encode: Callable[[list[str]], Any] = library.compile().encode_batch
    else:
        library.no_padding()
        library.no_truncation()
        encode = library.encode_batch_fast
    return encode


def time_round(encode: Callable[[list[str]], Any], texts: list[str]) -> tuple[float, int]:
    start = time.process_time()
    encodings = encode(texts)
    return time.process_time() - start, sum(map(len, encodings))


os.environ["TOKENIZERS_PARALLELISM"] = "false"
for line in sys.stdin:
    path, texts = json.loads(line)
    best = min(time_round(fastest_call(path), texts) for _ in range(int(sys.argv[1])))
    print(json.dumps([tokenizers.__version__, *best]), flush=True)
