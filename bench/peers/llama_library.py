"""llama.cpp, started, quiet but for errors, and checked to be built for this processor."""

import ctypes
import re
import sys
from pathlib import Path

import llama_cpp as llama
from openblas_core import require_native_core

__all__ = ["OpenBlas", "llama"]

LOG_LEVEL_ERROR = 4

# The instructions that speed it up, as /proc/cpuinfo and as llama.cpp name them.
INSTRUCTIONS = {
    "avx": "AVX",
    "avx2": "AVX2",
    "fma": "FMA",
    "f16c": "F16C",
    "avx512f": "AVX512",
    "avx512_vnni": "AVX512_VNNI",
    "asimddp": "DOTPROD",
    "asimd": "NEON",
    "sve": "SVE",
}


def require_native_build() -> None:
    """A build for an older processor is several times slower, so a ratio to it would mislead."""
    present = Path("/proc/cpuinfo").read_text().split()
    used = re.findall(r"(\w+) = 1", llama.llama_print_system_info().decode())
    if unused := [
        name for flag, name in INSTRUCTIONS.items() if flag in present and name not in used
    ]:
        sys.exit(
            f"this build of llama.cpp does not use the processor's {', '.join(unused)}; "
            "remove .venv-llama, and bench/run will compile it anew"
        )


def print_errors(level: int, text: bytes, _: ctypes.c_void_p) -> None:
    if level == LOG_LEVEL_ERROR:
        sys.stderr.buffer.write(text)


class OpenBlas:
    """llama.cpp's back end for it. The package has no binding for these calls."""

    def __init__(self) -> None:
        self.library = ctypes.CDLL(str(Path(llama.__file__).parent / "lib" / "libllama.so"))
        self.library.openblas_get_corename.restype = ctypes.c_char_p
        self.library.ggml_backend_blas_reg.restype = ctypes.c_void_p
        require_native_core(self.library.openblas_get_corename().decode())

    def switch(self, is_on: bool) -> None:
        """For the contexts that are created from now on."""
        back_end = ctypes.c_void_p(self.library.ggml_backend_blas_reg())
        self.library.ggml_backend_unload(back_end)
        if is_on:
            self.library.ggml_backend_register(back_end)


log_callback = llama.llama_log_callback(print_errors)
llama.llama_log_set(log_callback, None)
llama.llama_backend_init()
require_native_build()
