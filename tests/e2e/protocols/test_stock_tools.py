"""KServe's clients and perf_analyzer, which live in an environment of their own."""

import os
import subprocess
from pathlib import Path

import pytest
from daemon import PATIENCE_S
from pipelines import chain, put_ensemble, put_fold
from repositories import put, serve

HERE = Path(__file__).parent
CLIENTS = HERE.parents[2] / ".venv-clients"

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not CLIENTS.exists(), reason="scripts/test --full installs the clients"),
]


@pytest.fixture
def served(tmp_path):
    put(tmp_path, "m", config="max_batch_size: 8 dynamic_batching {}")
    put_ensemble(tmp_path, "chain", chain("m", "m"))
    put_fold(tmp_path)
    with serve(tmp_path) as daemon:
        yield daemon


def run(*command):
    libraries = ":".join(map(str, CLIENTS.glob("lib/*/site-packages/nvidia/cuda_runtime/lib")))
    env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    env["LD_LIBRARY_PATH"] = libraries
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE_S)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_kserve(served):
    output = run(CLIENTS / "bin/python", HERE / "kserve_calls.py", served.address)
    assert output.splitlines()[:6] == ["[[2.0, 3.0, 4.0]]"] * 6
    assert "unknown model 'absent'" in output


@pytest.mark.skipif(not (CLIENTS / "bin/perf_analyzer").exists(), reason="it did not install")
@pytest.mark.parametrize("options", ["-i http", "-i grpc", "-i grpc --streaming --async"])
def test_perf_analyzer(served, options):
    load = "-m m -b 2 --concurrency-range 4 --measurement-interval 200 --stability-percentage 999"
    output = run(CLIENTS / "bin/perf_analyzer", "-u", served.address, *f"{load} {options}".split())
    assert "Successful request count" in output
    assert served.metric("nv_inference_request_success", model="m") > 0

    # It leaves with requests in flight, and those count as cancelled.
    for reason in "REJECTED", "BACKEND", "OTHER":
        assert served.metric("nv_inference_request_failure", reason=reason) == 0


@pytest.mark.skipif(not (CLIENTS / "bin/perf_analyzer").exists(), reason="it did not install")
@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ("-m chain -i http", "Composing models:"),
        ("-m chain -i grpc", "Composing models:"),
        ("-m fold --shape x:2 --input-data zero -i http --sync", "Sequence count"),
        ("-m fold --shape x:2 --input-data zero -i grpc --streaming", "Sequence count"),
    ],
)
def test_perf_analyzer_knows_ensembles_and_sequences(served, options, shown):
    load = "--concurrency-range 4 --measurement-interval 200 --stability-percentage 999"
    output = run(CLIENTS / "bin/perf_analyzer", "-u", served.address, *f"{load} {options}".split())
    assert shown in output
    for reason in "REJECTED", "BACKEND", "OTHER":
        assert served.metric("nv_inference_request_failure", reason=reason) == 0
