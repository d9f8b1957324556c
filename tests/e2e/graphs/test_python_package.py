"""clients/python. What needs PyTorch is `full`, and runs in .venv-peers on a pip-installed copy."""

import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from daemon import Daemon
from serving import BF16, parse_model

ROOT = Path(__file__).parents[3]
PACKAGE = ROOT / "clients" / "python"
PEER_PYTHON = ROOT / ".venv-peers" / "bin" / "python"

sys.path.insert(0, str(PACKAGE))
import tensord  # noqa: E402

NEGATION = parse_model("g (float[n] x) => (float[n] y) { y = Neg(x) }").SerializeToString()
X = np.float32([1, 2, 3])


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in "URL", "ADMIN_URL", "API_KEY", "ADMIN_KEY":
        monkeypatch.delenv(f"TENSORD_{name}", raising=False)


@pytest.fixture(scope="module")
def urls():
    """Those of a daemon's plain listener and of its admin listener."""
    with Daemon("--admin-listen", "127.0.0.1:0") as daemon:
        yield daemon.address, daemon.admin_address


@pytest.fixture
def server(urls):
    return tensord.Server(urls[0], admin_url=urls[1])


def error_of(call, *arguments):
    with pytest.raises(tensord.Error) as caught:
        call(*arguments)
    return caught.value.status, str(caught.value)


def test_an_uploaded_model_serves_any_thread(server):
    assert not server.is_serving("negation")
    server.upload("negation", NEGATION)
    assert server.is_serving("negation")

    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda n: server.infer("negation", {"x": X[:n]}), range(4))
    assert [reply["y"].tolist() for reply in replies] == [[], [-1], [-1, -2], [-1, -2, -3]]


def test_scalars_bfloat16_and_strided_arrays_cross_whole(server):
    text = "g (bfloat16[2,3] a, int64 b) => (bfloat16[2,3] c, int64 d) { c = Neg(a) d = Neg(b) }"
    server.upload("pair", parse_model(text).SerializeToString())
    a = np.arange(6).reshape(3, 2).astype(BF16).T

    reply = server.infer("pair", {"a": a, "b": np.array(7)})
    np.testing.assert_array_equal(reply["c"], -a, strict=True)
    np.testing.assert_array_equal(reply["d"], np.array(-7), strict=True)


def test_refusals_carry_the_servers_words(server):
    status, message = error_of(server.upload, "broken", b"not a model")
    assert (status, "cannot upload 'broken'" in message, "ONNX" in message) == (400, True, True)

    status, message = error_of(server.infer, "absent", {"x": X})
    assert (status, "'absent'" in message) == (404, True)

    with pytest.raises(TypeError, match="'x' is complex64"):
        server.infer("absent", {"x": X.astype(np.complex64)})


def test_keys_go_as_bearer_tokens(tmp_path, monkeypatch):
    (tmp_path / "api").write_text("api-secret-for-the-test\n")
    (tmp_path / "admin").write_text("admin-secret-for-the-test\n")
    with Daemon("--api-key-file", tmp_path / "api", "--admin-key-file", tmp_path / "admin") as d:
        keyless = tensord.Server(d.address)
        assert error_of(keyless.upload, "m", NEGATION)[0] in (401, 403)
        assert error_of(keyless.upload, "m", bytes(32 << 20))[0] in (401, 403)

        tensord.Server(d.address, admin_key="admin-secret-for-the-test").upload("m", NEGATION)
        assert error_of(keyless.infer, "m", {"x": X})[0] == 401

        monkeypatch.setenv("TENSORD_URL", f"http://{d.address}/")
        monkeypatch.setenv("TENSORD_API_KEY", "api-secret-for-the-test")
        assert tensord.Server().infer("m", {"x": X})["y"].tolist() == [-1, -2, -3]


def test_a_server_that_is_down_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        server = tensord.Server(url)
        for status, message in error_of(server.infer, "m", {}), error_of(server.upload, "m", b""):
            assert (status, url in message) == (None, True)

    with pytest.raises(ValueError, match="expected a URL"):
        tensord.Server("ftp://localhost")


# With PyTorch


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder that pip has installed the package in."""
    if not PEER_PYTHON.exists():
        pytest.skip("this needs .venv-peers, which scripts/test --full installs")

    folder = tmp_path_factory.mktemp("package")
    source = shutil.copytree(PACKAGE, folder / "source")  # building litters it
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--target", folder / "site"]
    subprocess.run([PEER_PYTHON, "-m", "pip", "install", "-q", *flags, source], check=True)
    assert (folder / "site" / "tensord" / "py.typed").exists()
    return folder / "site"


def run_with_torch(installed, urls, *words):
    variables = {
        "PYTHONPATH": str(installed),
        "TENSORD_URL": urls[0],
        "TENSORD_ADMIN_URL": urls[1],
        "TORCHINDUCTOR_CACHE_DIR": str(installed.parent / "inductor"),
    }
    result = subprocess.run(
        [PEER_PYTHON, *words], env=os.environ | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.full
def test_the_example_matches_torch_eagerly_and_compiled(installed, urls):
    output = run_with_torch(installed, urls, ROOT / "clients" / "examples" / "graph_op.py")
    assert output.splitlines() == ["eager: matches torch.matmul", "compiled: matches torch.matmul"]


@pytest.mark.full
def test_graph_ops(installed, urls):
    run_with_torch(installed, urls, Path(__file__).with_name("graph_op_cases.py"))
