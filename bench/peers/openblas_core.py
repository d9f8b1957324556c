"""Stops a peer whose OpenBLAS has not recognized the processor."""

import sys
from pathlib import Path

# OpenBLAS falls back on one of these where it does not know the processor.
CORES_WITHOUT_FMA = {"prescott", "katmai", "core2", "nehalem", "sandybridge"}


def require_native_core(core: str) -> None:
    if core.lower() in CORES_WITHOUT_FMA and "avx2" in Path("/proc/cpuinfo").read_text():
        sys.exit(f"OpenBLAS took this processor for {core}; set OPENBLAS_CORETYPE")
