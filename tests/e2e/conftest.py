import os
from contextlib import ExitStack
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.register_assert_rewrite("chat", "client", "daemon")

from daemon import TENSORD, Daemon  # noqa: E402  (after the line above, so that its asserts explain)
from mock_hub import MockHub  # noqa: E402
from scripted import write_checkpoint  # noqa: E402
from secure import make_certificates  # noqa: E402
from texts import EMBEDDER, model_flags  # noqa: E402
from wire import echo_flags  # noqa: E402


@pytest.fixture(scope="session")
def daemon():
    """A daemon with no flags, shared by all tests: compare its counters before and after."""
    with Daemon() as running:
        yield running


@pytest.fixture
def hub(tmp_path):
    """A model hub on loopback, and an empty cache."""
    with MockHub(tmp_path / "home") as running:
        yield running


@pytest.fixture(scope="session")
def text_daemon():
    """Likewise, with the tiny text models. /predict must name one of its two."""
    with Daemon(*model_flags(), "--default-model", EMBEDDER) as running:
        yield running


@pytest.fixture(scope="session")
def reciter_folder(tmp_path_factory):
    """The checkpoint of support/scripted.py."""
    return write_checkpoint(tmp_path_factory.mktemp("scripted") / "reciter")


@pytest.fixture(scope="session")
def reciter(reciter_folder):
    """A shared daemon that serves it, as "reciter"."""
    with Daemon("--model", reciter_folder) as running:
        yield running


@pytest.fixture(scope="session")
def echo(tmp_path_factory):
    """Likewise, with an identity for each datatype."""
    with Daemon(*echo_flags(tmp_path_factory.mktemp("echo"))) as running:
        yield running


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A folder of them, with their keys."""
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def start_after(tmp_path, monkeypatch):
    """Has a shell run a command, and then become the daemon."""

    def arrange(command):
        script = tmp_path / "limited"
        script.write_text(f'#!/bin/sh -e\n{command}\nexec "{TENSORD}" "$@"\n')
        script.chmod(0o700)
        monkeypatch.setattr("daemon.TENSORD", str(script))

    return arrange


@pytest.fixture
def memory_group(request):
    """A cgroup inside this process's own, whose limits therefore still hold. By default 2 GiB."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    groups = dict(line.split(":", 2)[1:] for line in lines)
    is_old = "memory" in groups
    parent = f"memory{groups['memory']}" if is_old else groups[""]
    folder = Path(f"/sys/fs/cgroup/{parent}/tensord-test-{os.getpid()}")
    with ExitStack() as stack:
        try:
            folder.mkdir()
            stack.callback(folder.rmdir)
            (folder / ("memory.limit_in_bytes" if is_old else "memory.max")).write_text(
                str(getattr(request, "param", 2 << 30))
            )
        except OSError as error:
            pytest.skip(f"cannot make a cgroup: {error}")
        yield folder
