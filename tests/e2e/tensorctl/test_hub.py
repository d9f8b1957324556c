"""How the daemon's loader turns a model id into a folder, with tensorctl as its child."""

import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import client
import pytest
from client import Answer
from daemon import PATIENCE_S, TENSORD, wait_until
from mock_hub import EMBEDDER, MODEL, PLAIN, small_files

RESOLVE = Path(client.TENSORCTL).with_name("hub-resolve")

pytestmark = pytest.mark.skipif(
    not RESOLVE.exists(), reason="`scripts/build test-programs` builds hub-resolve"
)


def start(env, model=MODEL, program=RESOLVE):
    env = client.environment(env)
    return subprocess.Popen([program, model], env=env, stdout=subprocess.PIPE, text=True)


def result(process):
    """The status, as HTTP numbers it, and the folder or the message."""
    output, _ = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == 0
    return output


@pytest.fixture
def alone(hub, tmp_path):
    """Resolves with no tensorctl beside the program, and only this Python script on PATH."""
    program = shutil.copy(RESOLVE, tmp_path)
    folder = tmp_path / "bin"
    folder.mkdir()

    def run(script=None):
        if script:
            (folder / "tensorctl").write_text(f"#!{sys.executable}\nimport os, signal\n{script}")
            (folder / "tensorctl").chmod(0o755)
        return result(start(hub.env | {"PATH": str(folder)}, program=program))

    return run


def test_a_missing_model_is_pulled_once(hub, alone, capfd):
    assert result(start(hub.env | {"PATH": ""})) == f"200 {hub.snapshot}"
    assert hub.cached() == EMBEDDER
    assert "model.safetensors: 300.0 kB" in capfd.readouterr().err

    hub.requests.clear()
    assert alone() == f"200 {hub.snapshot}"
    assert not hub.requests


def write_older_pull(hub, files, absent):
    """A snapshot with no trace of the files that an older tensorctl never asked about."""
    for area, contents in (("snapshots", files), (".no_exist", dict.fromkeys(absent, b""))):
        for name, content in contents.items():
            path = hub.repository / area / hub.commit / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    (hub.repository / "refs").mkdir()
    (hub.repository / "refs" / "main").write_text(hub.commit)


PLAIN_LACKS = [
    "modules.json",
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
]


@pytest.mark.parametrize("is_offline", [False, True])
def test_an_older_pull_of_an_embedder_needs_no_network(hub, is_offline, capfd):
    write_older_pull(hub, EMBEDDER, ["added_tokens.json"])
    assert result(start(hub.offline if is_offline else hub.env)) == f"200 {hub.snapshot}"
    assert not hub.requests
    assert capfd.readouterr().err == ""


def test_an_older_pull_with_no_modules_json_is_completed_once_at_its_own_commit(hub, capfd):
    write_older_pull(hub, PLAIN, PLAIN_LACKS)
    hub.files = PLAIN | small_files("1_Pooling/config.json")
    assert result(start(hub.env)) == f"200 {hub.snapshot}"
    assert hub.cached() == hub.files
    assert len(hub.downloads()) == 1
    assert all(hub.commit in request.path for request in hub.requests)
    assert "warning" not in capfd.readouterr().err

    hub.requests.clear()
    assert result(start(hub.env)) == f"200 {hub.snapshot}"
    assert not hub.requests


@pytest.mark.parametrize("status", [None, 401, 503], ids=["offline", "private", "down"])
def test_it_still_opens_if_the_hub_cannot_be_asked(hub, status, capfd):
    write_older_pull(hub, PLAIN, PLAIN_LACKS)
    hub.tamper = lambda *_: Answer(status=status)
    assert result(start(hub.env if status else hub.offline)) == f"200 {hub.snapshot}"
    assert len(hub.requests) == (1 if status else 0)
    assert f"whether {MODEL} has 1_Pooling/config.json" in capfd.readouterr().err


def test_offline(hub):
    assert f"copy of {MODEL}, and HF_HUB_OFFLINE forbids a download" in result(start(hub.offline))
    assert not hub.requests


def test_the_child_s_reason_is_reported_once(hub, capfd):
    message = result(start(hub.env, "acme/other"))
    assert message.startswith(f"404 cannot pull acme/other: {hub.url} answered 404")
    assert "cannot pull" not in capfd.readouterr().err


def test_a_missing_tensorctl(alone):
    assert "cannot be run from beside this program or from PATH" in alone()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("print('blocked:', list(signal.pthread_sigmask(0, []))); exit(1)", "404 blocked: []"),
        ("exit(3)", f"`tensorctl pull {MODEL}` exited with status 3"),
        ("os.kill(os.getpid(), signal.SIGTERM)", "was ended by signal 15"),
        ("exit(0)", "holds no complete copy"),
    ],
)
def test_a_tensorctl_on_the_path(alone, script, message):
    assert message in alone(script)


@pytest.mark.threads
def test_a_stop_ends_the_child(hub):
    released = threading.Event()
    hub.tamper = lambda *_: released.wait(PATIENCE_S) and None
    process = start(hub.env)
    try:
        wait_until(lambda: hub.requests, "the child's first request")
        process.send_signal(signal.SIGUSR1)
        assert result(process) == f"499 the download of {MODEL} was stopped"
    finally:
        released.set()
    assert len(hub.requests) == 1


def test_the_daemon_does_not_link_libcurl():
    assert b"libcurl.so" in subprocess.check_output(["ldd", client.TENSORCTL])
    assert b"libcurl.so" not in subprocess.check_output(["ldd", TENSORD])
