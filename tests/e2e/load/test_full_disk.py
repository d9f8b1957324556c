"""Uploads, the log and the hub's cache on a small disk that fills up, and is then cleared."""

import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import client
import pytest
from daemon import Daemon, failed_start
from mock_hub import EMBEDDER, MODEL, MockHub
from repositories import ADMIN, added, adder, put, serve, tree
from wire import SOFTMAX, assert_refused, softmax_json


@pytest.fixture
def disk(tmp_path):
    """2 MiB, mounted in the namespace of a process that lasts as long as the test."""
    script = f"mount -t tmpfs -o size=2m small {tmp_path} && echo mounted && exec cat"
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("cannot mount in a namespace")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}")


@contextmanager
def filled(disk, but_for=0):
    with open(disk / ".filler", "wb", buffering=0) as filler:
        assert filler.write(bytes(4 << 20)) <= 2 << 20
        filler.truncate(filler.tell() - but_for)
    yield
    (disk / ".filler").unlink()


@pytest.mark.parametrize("room", [0, 1 << 16])
def test_an_upload_is_refused_and_leaves_nothing_behind(disk, room):
    put(disk, "m")
    model = adder(2, padding=1 << 20)
    with serve(disk) as daemon:
        with filled(disk, but_for=room):
            before = tree(disk)
            for name in "m", "new":
                assert_refused(daemon.admin("PUT", f"models/{name}", model), 503, "No space left")
            assert tree(disk) == before
            assert added(daemon, "m") == 1

        assert daemon.admin("PUT", "models/m", model).status == 200
        assert added(daemon, "m") == 2


def test_so_is_one_with_no_repository_while_traces_need_no_disk(disk):
    with Daemon(*ADMIN, env={"TMPDIR": str(disk)}) as daemon:
        with filled(disk):
            assert_refused(daemon.admin("PUT", "models/m", adder(1)), 503, "No space left")
            assert daemon.admin("GET", "trace?seconds=0.01").json()["traceEvents"]
        assert daemon.admin("PUT", "models/m", adder(1)).status == 200


def test_requests_are_served_with_no_room_for_the_log_which_then_counts_its_losses(
    disk, monkeypatch
):
    def serve_requests(count):
        for _ in range(count):
            assert daemon.request("POST", SOFTMAX, softmax_json()).status == 200

    monkeypatch.setattr(tempfile, "tempdir", str(disk))
    with Daemon("--access-log") as daemon:
        with filled(disk):
            serve_requests(100)
        serve_requests(1)

    written = re.findall(r"(?m)^\S+ info: request .* duration_us=\d+$", daemon.log())
    (lost,) = re.findall(r"(?m)^\S+ error: the log could not be written lines=(\d+)$", daemon.log())
    assert int(lost) > 0
    assert len(written) + int(lost) in (101, 102)  # the cut may fall in a line's last number


def test_a_download_into_the_cache_says_so_and_works_later(disk):
    with MockHub(disk / "home") as hub:
        with filled(disk, but_for=1 << 17):
            assert "kB is free" in failed_start("--model", MODEL, env=hub.env)
        client.run("pull", MODEL, env=hub.env)
        assert hub.cached() == EMBEDDER
