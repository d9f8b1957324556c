"""The benchmarks' own guards."""

import subprocess
import sys
from pathlib import Path

import pytest

PEERS = Path(__file__).parents[3] / "bench" / "peers"

STAND_IN = """
import sys, unittest.mock
sys.modules[__name__] = unittest.mock.Mock(
    llama_print_system_info=lambda: {info!r}, llama_model_load_from_file=lambda *_: None
)
"""


def start_llama_peer(folder, features):
    """Over a stand-in for the library, which reports these features."""
    info = "CPU : " + "".join(f"{feature} = 1 | " for feature in features)
    (folder / "llama_cpp.py").write_text(STAND_IN.format(info=info.encode()))
    command = [sys.executable, "-B", PEERS / "llama_embed.py", "model.gguf", "1"]
    env = {"PYTHONPATH": str(folder)}
    return subprocess.run(command, env=env, input="", capture_output=True, text=True)


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="there is no AVX2")
def test_llama_cpp_is_timed_only_if_it_uses_the_processor_s_instructions(tmp_path):
    refused = start_llama_peer(tmp_path, ["SSE3", "LLAMAFILE", "OPENMP"])
    assert refused.returncode == 1
    assert "does not use the processor's AVX, AVX2, FMA, F16C" in refused.stderr

    # The stand-in can load no model, so that is how far a build that passes the check gets.
    accepted = start_llama_peer(
        tmp_path, ["SSE3", "AVX", "AVX2", "F16C", "FMA", "AVX512", "AVX512_VNNI"]
    )
    assert accepted.stderr == "llama.cpp could not load model.gguf\n"
