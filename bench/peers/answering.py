"""A peer's end of remote.py: calls arrive pickled on stdin, and their results leave on stdout."""

import os
import pickle
import statistics
import sys
import time
from collections.abc import Callable

# Libraries print, so the replies take stdout for themselves.
REPLIES = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)


def answer_calls(peer: object) -> None:
    while True:
        try:
            method, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        pickle.dump(getattr(peer, method)(*arguments), REPLIES)
        REPLIES.flush()


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
