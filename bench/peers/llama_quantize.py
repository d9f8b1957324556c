"""Quantizes a GGUF file as llama.cpp does: llama_quantize.py SOURCE TYPE FILE."""

import ctypes
import sys

from llama_library import llama

source, kind, target = sys.argv[1:]
settings = llama.llama_model_quantize_default_params()
settings.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{kind}")
if llama.llama_model_quantize(source.encode(), target.encode(), ctypes.byref(settings)):
    sys.exit(f"could not quantize {source} to {kind}")
