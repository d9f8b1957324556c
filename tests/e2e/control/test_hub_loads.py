"""Loading a hub's model through the admin API."""

import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import client
import pytest
from daemon import PATIENCE_S, wait_until
from deployment import files_in
from managed import Managed, events_in
from mock_hub import MODEL
from repositories import adder
from texts import CHECKPOINTS
from wire import Peer, assert_refused, post

WEIGHTS = "model.safetensors"
LOAD_STREAM = f"/admin/models/{MODEL}/load_stream"


@pytest.fixture(autouse=True)
def _real_files(hub):
    hub.files = files_in(CHECKPOINTS / "mpnet-embedder")


def assert_embeds(daemon, name=MODEL):
    assert daemon.request("POST", "/v1/embeddings", {"model": name, "input": "a"}).status == 200


def test_without_the_option_only_the_cache_is_used(tmp_path, hub):
    with Managed(tmp_path, "", env=hub.env) as daemon:
        assert_refused(daemon.load(MODEL), 403, "not in the Hugging Face cache", "--allow-pull")
        assert_refused(daemon.load("m", source=MODEL), 403, "--allow-pull")
        assert (hub.requests, daemon.states()) == ([], {})

        client.run("pull", MODEL, env=hub.env)
        hub.requests.clear()
        assert daemon.load(MODEL).status == 200
        assert_embeds(daemon)
        assert not hub.requests


def test_one_curl_call_loads_it_and_reports_progress(tmp_path, hub, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(adder(1))
    with Managed(tmp_path, "allow-pull = true", env=hub.env) as daemon:
        command = ["curl", "-sSN", "--noproxy", "*", "-XPOST", daemon.admin_address + LOAD_STREAM]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as curl:
            with hub.held(WEIGHTS):
                text = next(line for line in curl.stdout if WEIGHTS in line)
                progress = daemon.described(MODEL)["progress"]
                assert daemon.states() == {MODEL: "LOADING"}
                assert daemon.load("other", source="m.onnx").status == 200
            events = events_in(f"event: progress\n{text}{curl.stdout.read()}")

        size = len(hub.files[WEIGHTS])
        assert progress == {
            "phase": "downloading",
            "file": WEIGHTS,
            "done_bytes": 0,
            "total_bytes": size,
        }
        assert events[0] == {"type": "progress"} | progress
        assert (events[-1]["type"], events[-1]["model"]["state"]) == ("loaded", "READY")
        assert_embeds(daemon)

        assert_refused(daemon.load("acme/absent"), 400, "answered 404")
        assert "acme/absent" not in daemon.states()


def test_a_download_outlasts_its_client_but_not_the_daemon(tmp_path, hub):
    with Managed(tmp_path, "allow-pull = true", env=hub.env) as daemon:
        daemon.address = daemon.admin_address
        with hub.held(WEIGHTS), Peer(daemon, post(LOAD_STREAM, b"", {"Host": "localhost"})):
            wait_until(lambda: hub.downloads(WEIGHTS), "the download")
        wait_until(lambda: daemon.states() == {MODEL: "READY"}, "the load")

        hub.requests.clear()
        with hub.held(), ThreadPoolExecutor(1) as pool:
            reply = pool.submit(daemon.load, "acme/other")
            wait_until(lambda: hub.requests, "the second download")
            daemon.process.terminate()
            assert "was stopped" in reply.result().error
            assert daemon.process.wait(PATIENCE_S) == 0


@contextmanager
def puller(path, hub):
    """Starts `tensorctl puller` for each connection, as tensord-pull.socket does."""
    variables = [f"--setenv={name}={value}" for name, value in hub.env.items()]
    command = ["systemd-socket-activate", "--accept", "--inetd", f"--listen={path}", *variables]
    with subprocess.Popen([*command, client.TENSORCTL, "puller"]) as activator:
        try:
            wait_until(path.exists, "the socket")
            yield
        finally:
            activator.terminate()


@pytest.mark.skipif(not shutil.which("systemd-socket-activate"), reason="systemd is not installed")
def test_a_service_downloads_for_a_daemon_that_cannot_reach_the_hub(tmp_path, hub):
    path = tmp_path / "pull"
    with (
        client.Mock(lambda _: client.Answer(status=403)) as decoy,
        Managed(
            tmp_path,
            f"allow-pull = true\npull-socket = {path}",
            env=hub.env | {"HF_ENDPOINT": decoy.url},
        ) as daemon,
    ):
        assert_refused(daemon.load(MODEL), 503, "--pull-socket")
        with puller(path, hub):
            assert_refused(daemon.load("acme/absent"), 400, "answered 404")
            assert daemon.load("m", source=MODEL).status == 200
        assert_embeds(daemon, "m")
        assert not decoy.requests


@pytest.mark.parametrize(
    ("line", "message"), [(b"../x\n", "../x"), (b"a" * 5000, "expected a line"), (b"", "a line")]
)
def test_the_puller_takes_only_an_id(hub, line, message):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(line)
        ours.shutdown(socket.SHUT_WR)
        process = client.start("puller", env=hub.env, stdin=theirs)
        assert message in process.communicate(timeout=PATIENCE_S)[0].decode()
    assert (process.returncode, hub.requests) == (1, [])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_the_puller_refuses_another_user(hub):
    os.seteuid(65534)
    try:
        ours, theirs = socket.socketpair()
    finally:
        os.seteuid(0)
    with ours, theirs:
        ours.sendall(f"{MODEL}\n".encode())
        process = client.start("puller", env=hub.env, stdin=theirs)
        assert b"only its own user" in process.communicate(timeout=PATIENCE_S)[0]
    assert not hub.requests
