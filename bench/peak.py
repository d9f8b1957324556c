"""The FMA peak of one core, and times as a share of it."""

import subprocess
from collections.abc import Callable
from functools import cache
from pathlib import Path

from harness import TENSORD, show_time

KERNEL_TURNS = Path(TENSORD).parent / "kernel-turns"


@cache
def peak_flops() -> float:
    """In FP32, for the best instruction set here, or 0 where it cannot be measured."""
    return max(float(subprocess.check_output([KERNEL_TURNS, "peak"])) for _ in range(5))


def time_and_flops(flops: float, threads: int = 1) -> Callable[[float], str]:
    def show(seconds: float) -> str:
        share = f", {flops / seconds / (threads * peak_flops()):.0%}" if peak_flops() else ""
        return f"{show_time(seconds)} ({flops / seconds / 1e9:.0f} GFLOP/s{share})"

    return show
