"""PUT /admin/models/NAME."""

import fcntl
import os
import resource
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from daemon import PATIENCE_S, Daemon, wait_until
from repositories import ADMIN, added, adder, index, put, rescan, serve, tree
from serving import parse_model
from wire import assert_refused, wait_for_no_memory_held

pytestmark = pytest.mark.threads

CURL_FORMS = {
    "length": ["-T", "big.onnx"],
    "chunked": ["-T", "-"],
    "http2": ["--http2-prior-knowledge", "-T", "big.onnx"],
}


def curl(daemon, folder, name, *options):
    command = [
        "curl",
        "-sS",
        "--noproxy",
        "*",
        *options,
        f"{daemon.admin_address}/admin/models/{name}",
    ]
    with open(folder / "big.onnx", "rb") as file:
        return subprocess.check_output(
            command, stdin=file, cwd=folder, text=True, timeout=PATIENCE_S
        )


def unnamed_files(daemon):
    """The sizes of the files that the daemon has open and that no folder lists."""
    sizes = []
    for link in Path(f"/proc/{daemon.pid}/fd").iterdir():
        try:
            if int(link.name) > 2 and os.readlink(link).endswith("(deleted)"):
                sizes.append(link.stat().st_size)
        except FileNotFoundError:
            continue
    return sizes


def begin_upload(daemon, name):
    connection = daemon.connect(daemon.admin_address)
    head = f"PUT /admin/models/{name} HTTP/1.1\r\nContent-Length: {1 << 30}\r\n\r\n"
    connection.sendall(head.encode() + bytes(1 << 20))
    wait_until(lambda: unnamed_files(daemon) == [1 << 20], "the bytes to reach the disk")
    return connection


@pytest.mark.parametrize("form", CURL_FORMS)
def test_curl_streams_a_file_larger_than_the_memory_for_requests(tmp_path, form):
    model = adder(7, padding=48 << 20)
    (tmp_path / "big.onnx").write_bytes(model)
    put(tmp_path / "models", "m", 4)
    with serve(
        tmp_path / "models", "--max-inflight-bytes=24MiB", "--max-body-bytes=1KiB"
    ) as daemon:
        assert '"version": "5"' in curl(daemon, tmp_path, "m", *CURL_FORMS[form])
        assert added(daemon, "m") == 7
        assert index(daemon, "m") == [("5", "READY", "")]
        wait_for_no_memory_held(daemon)

        rescan(daemon)
        assert daemon.log().count("loaded model 'm'") == 2

    stored = tree(tmp_path / "models")
    assert stored.keys() == {"m", "m/4", "m/4/model.onnx", "m/5", "m/5/model.onnx"}
    assert stored["m/5/model.onnx"] == model


@pytest.mark.parametrize("form", CURL_FORMS)
def test_the_limit_and_a_disk_that_takes_no_more_are_named(tmp_path, form):
    (tmp_path / "big.onnx").write_bytes(adder(1, padding=8 << 20))
    with Daemon(*ADMIN, "--max-upload-bytes=1MiB") as daemon:
        assert "--max-upload-bytes" in curl(daemon, tmp_path, "m", *CURL_FORMS[form])

    with Daemon(*ADMIN) as daemon:
        resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        assert "File too large" in curl(daemon, tmp_path, "m", *CURL_FORMS[form])
        assert daemon.admin("PUT", "models/m", adder(1)).status == 200


def test_an_upload_outlasts_a_restart_only_in_a_repository(tmp_path):
    with serve(tmp_path) as daemon:
        assert daemon.admin("PUT", "models/m", adder(3)).json()["origin"] == "repository"
        assert daemon.admin("DELETE", "models/m").status == 200
    with serve(tmp_path) as daemon:
        assert added(daemon, "m") == 3

    (tmp_path / "temporary").mkdir()
    with Daemon(*ADMIN, env={"TMPDIR": str(tmp_path / "temporary")}) as daemon:
        for version in 1, 2:
            assert daemon.admin("PUT", "models/org/m", adder(version)).json()["origin"] == "upload"
        assert added(daemon, "org/m", 2) == 2
        assert_refused(daemon.admin("POST", "models/org/m/reload"), 400, "upload it again")
        assert daemon.admin("DELETE", "models/org/m").status == 200
        assert index(daemon, "org/m") == []
        assert tree(tmp_path / "temporary") == {}


def test_uploads_at_once_get_a_version_each(tmp_path):
    with serve(tmp_path) as daemon, ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda i: daemon.admin("PUT", "models/m", adder(i)), range(8)))
    stored = [(tmp_path / "m" / r.json()["version"] / "model.onnx").read_bytes() for r in replies]
    assert stored == [adder(i) for i in range(8)]


def test_a_refused_upload_changes_nothing(tmp_path):
    text = "m (float[b, 3] x) => (float[b, 3] y) { y = Add(x, w) }"
    options = {"save_as_external_data": True, "size_threshold": 0, "location": "w.data"}
    onnx.save(parse_model(text, w=np.ones(3, np.float32)), tmp_path / "split.onnx", **options)
    other = parse_model("m (float[b] z) => (float[b] y) { y = Neg(z) }").SerializeToString()

    models = tmp_path / "models"
    put(models, "m", config='input { name: "x" dims: [-1, 3] }')
    put(models, "pinned", config="version_policy { specific { versions: 1 } }")
    before = tree(tmp_path)
    with serve(models) as daemon:
        for name, body, cause in [
            ("m", b"", "the body is empty"),
            ("m", adder(2)[:50], "the upload"),
            ("new", b"<!DOCTYPE html>", "the upload is not"),
            ("m", (tmp_path / "split.onnx").read_bytes(), "--model-repository"),
            ("m", other, "config.pbtxt:1:7: input 'x'"),
            ("pinned", adder(2), "which the version policy does not serve"),
            ("softmax", adder(2), "is a built-in model"),
            ("../escaped", adder(2), "may not hold '/'"),
            ("%2E%2E", adder(2), "start with '.'"),
            ("n" * 300, adder(2), "1 to 200 bytes"),
        ]:
            reply = daemon.admin("PUT", f"models/{name}", body)
            assert_refused(reply, 400, cause)
            assert "/proc" not in reply.error
        assert index(daemon, "m") == [("1", "READY", "")]
        assert index(daemon, "new") == []
    assert tree(tmp_path) == before


def test_a_client_that_leaves_or_stalls_leaves_nothing(tmp_path):
    with serve(tmp_path, "--body-timeout=1s") as daemon:
        begin_upload(daemon, "m").close()
        wait_until(lambda: unnamed_files(daemon) == [], "the file to go")
        with begin_upload(daemon, "m") as connection:
            assert connection.recv(100).startswith(b"HTTP/1.1 408")
        wait_until(lambda: unnamed_files(daemon) == [], "the file to go")
    assert tree(tmp_path) == {}


@pytest.mark.parametrize("name", ["m", "new"])
def test_a_kill_during_an_upload_leaves_the_repository_as_it_was(tmp_path, name):
    put(tmp_path, "m")
    before = tree(tmp_path)

    def kill_midway():
        with serve(tmp_path) as daemon, begin_upload(daemon, name):
            daemon.process.send_signal(signal.SIGKILL)
            daemon.process.wait()

    with pytest.raises(AssertionError, match="exit status -9"):
        kill_midway()
    assert tree(tmp_path) == before
    with serve(tmp_path) as daemon:
        assert added(daemon, "m") == 1


def test_what_a_kill_leaves_in_the_last_moment_is_swept_up_unless_it_is_in_use(tmp_path):
    put(tmp_path, "m")
    put(tmp_path / ".upload-inuse0", "model")
    before = tree(tmp_path)
    put(tmp_path / ".upload-abc123", "model")
    put(tmp_path / "m" / ".upload-abc123", "model", 2)

    in_use = os.open(tmp_path / ".upload-inuse0", os.O_RDONLY)
    fcntl.flock(in_use, fcntl.LOCK_EX)
    with serve(tmp_path):
        assert tree(tmp_path) == before
    os.close(in_use)
