"""Minimal Debian systems in folders, which scripts/in-debian makes, enters and boots."""

import ctypes
import functools
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from daemon import PATIENCE_S, Daemon, wait_until
from deployment import ROOT, attempt, needs, succeed
from test_checkpoints import MINILM, reference

BUILD_PATIENCE_S = 3600
APT = "DEBIAN_FRONTEND=noninteractive apt-get --yes -qq"
CLONE_NEWNET = 0x40000000

needs_root = [
    *needs("apt-get", "unshare", "nsenter"),
    pytest.mark.unsanitized,
    pytest.mark.skipif(os.geteuid() != 0, reason="needs root, for namespaces"),
]


def require_namespaces():
    status, output = attempt("unshare", "--mount", "--pid", "--net", "--cgroup", "--fork", "true")
    if status != 0:
        pytest.skip(output)


@functools.cache
def example():
    """A text, and sentence-transformers' embedding of it."""
    case = reference(MINILM)[0]
    return case["text"][1], case["result"][1]


def assert_embeds(server, **options):
    text, expected = example()
    reply = server.request("POST", "/embed", {"inputs": text}, **options)
    assert reply.status == 200, reply.body
    np.testing.assert_allclose(reply.json(), [expected], rtol=0, atol=1e-4)


class System:
    """Shares this machine's network, and so its package mirror."""

    def __init__(self, folder):
        self.folder = folder
        self.launcher = [ROOT / "scripts" / "in-debian", "--root", folder]

    def path(self, inside):
        return self.folder / inside.lstrip("/")

    def shell(self, line, *options):
        return succeed(*self.launcher, *options, "sh", "-ec", line, timeout=BUILD_PATIENCE_S)

    @contextmanager
    def booted(self):
        with subprocess.Popen([*self.launcher, "--boot"]) as process:
            try:
                yield Machine(self, process)
            finally:
                process.terminate()


@contextmanager
def new_system(folder):
    """Removed afterwards, since pytest would keep its gigabyte for three runs."""
    require_namespaces()
    try:
        yield System(folder)
    finally:
        shutil.rmtree(folder)


def children_of(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


class Machine:
    """A booted system, with a loopback of its own. To a client, it stands in for a Daemon."""

    address = "127.0.0.1:8000"
    request = Daemon.request

    def __init__(self, system, process):
        def find_systemd():
            assert process.poll() is None, "the system did not boot"
            try:
                pids = [pid for child in children_of(process.pid) for pid in children_of(child)]
                return [p for p in pids if Path(f"/proc/{p}/root/run/systemd/private").exists()]
            except (FileNotFoundError, ProcessLookupError):
                return None

        self.path = system.path
        [self.init] = wait_until(find_systemd, "systemd to start")
        assert os.readlink(f"/proc/{self.init}/ns/net") != os.readlink("/proc/self/ns/net")
        assert self.shell("systemctl is-system-running --wait") == "running"

    def attempt(self, line):
        words = "nsenter", "--all", "--target", self.init, "sh", "-ec", line
        return attempt(*words, env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})

    def shell(self, line):
        status, output = self.attempt(line)
        assert status == 0, output + self.attempt("journalctl --lines=30")[1]
        return output.strip()

    def on_network(self, function, *arguments):
        """Calls it on a thread whose new sockets are the machine's."""

        def call():
            with open(f"/proc/{self.init}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
            return function(*arguments)

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(call).result(PATIENCE_S)

    def connect(self, address=None):
        return self.on_network(Daemon.connect, self, address)
