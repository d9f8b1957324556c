"""Runs the real daemon for a test. $TENSORD names the binary; the default is build/tensord."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import tritonclient.http
from prometheus_client.parser import text_string_to_metric_families

TENSORD = os.environ.get("TENSORD", str(Path(__file__).parents[3] / "build" / "tensord"))

# How long anything may take before a test gives up. Sanitizers on a busy machine are slow.
PATIENCE_S = 120


def wait_until(condition, what):
    """Polls until `condition()` is true, and returns that value."""
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return result


def environment(extra):
    """This process's variables, less those that would configure the daemon, plus `extra`."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("TENSORD_", "OTEL_"))}
    return inherited | {"TENSORD_LISTEN": "127.0.0.1:0"} | (extra or {})


def run(*flags, env=None):
    """Runs a daemon that is expected to exit by itself."""
    return subprocess.run(
        [TENSORD, *map(str, flags)],
        env=environment(env),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=PATIENCE_S,
    )


def failed_start(*flags, env=None):
    """Asserts that the start-up ends with an error, not a crash, and returns the log."""
    result = run(*flags, env=env)
    assert result.returncode in (1, 2), f"exit status {result.returncode}:\n{result.stderr}"
    assert not re.search("Sanitizer|runtime error", result.stderr), result.stderr
    return result.stderr


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body.decode())

    @property
    def error(self):
        """The message of a refusal."""
        assert self.headers["Content-Type"] == "application/json"
        return self.json()["error"]


class Daemon:
    """A context manager. It listens on a free loopback port unless `--listen` says otherwise.

    Leaving the context sends SIGTERM and asserts exit status 0, which a sanitizer's report spoils.
    """

    def __init__(self, *flags, env=None, wait_ready=True, program=None):
        self._command = [program or TENSORD, *map(str, flags)]
        self._env = environment(env)
        self._wait_ready = wait_ready
        self._descriptors = ()

    def __enter__(self):
        self._log = tempfile.NamedTemporaryFile("ab", prefix="tensord-", suffix=".log")
        self.process = subprocess.Popen(
            self._command, env=self._env, stderr=self._log, pass_fds=self._descriptors
        )
        self.pid = self.process.pid
        try:
            self.wait_for_log("info: ready" if self._wait_ready else "info: loading")
        except BaseException:
            self._end()
            raise
        self.addresses = re.findall(r"info: listening on (.+)", self.log())
        admin = re.findall(r"info: admin listening on (.+)", self.log())
        self.address = (self.addresses or admin)[0]
        self.admin_address = admin[0] if admin else None
        return self

    def __exit__(self, *exception):
        try:
            self.process.send_signal(signal.SIGTERM)
            status = self.process.wait(PATIENCE_S)
            assert status == 0, f"exit status {status}:\n{self.log()}"
        finally:
            self._end()

    def _end(self):
        self.process.kill()
        self.process.wait()
        self._last_log = self.log()
        self._log.close()

    def log(self):
        """All that the daemon has written to standard error."""
        if self._log.closed:
            return self._last_log
        return Path(self._log.name).read_text(errors="replace")

    def wait_for_log(self, text):
        wait_until(lambda: self.process.poll() is not None or text in self.log(), repr(text))
        assert text in self.log(), f"exit status {self.process.returncode}:\n{self.log()}"

    def client(self, address=None, **options):
        """A stock client, for the calling thread alone."""
        options = {"network_timeout": PATIENCE_S, "connection_timeout": PATIENCE_S} | options
        return tritonclient.http.InferenceServerClient(address or self.address, **options)

    def connect(self, address=None):
        """A plain socket to the first listener, or to another of `addresses`."""
        address = address or self.address
        if address.startswith("unix:"):
            sock = socket.socket(socket.AF_UNIX)
            sock.settimeout(PATIENCE_S)
            sock.connect(address.removeprefix("unix:"))
            return sock
        host, port = address.rsplit(":", 1)
        return socket.create_connection((host.strip("[]"), int(port)), PATIENCE_S)

    def request(self, method, path, body=None, headers=None, address=None):
        """One request on a connection of its own. A dict as the body goes as JSON."""
        if isinstance(body, dict):
            body = json.dumps(body)
        if isinstance(body, str):
            body = body.encode()
        connection = http.client.HTTPConnection("localhost")
        connection.sock = self.connect(address)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def admin(self, method, path, body=None, headers=None):
        """The same, to /admin/PATH on the first `--admin-listen`."""
        return self.request(method, f"/admin/{path}", body, headers, self.admin_address)

    def metric(self, name, **labels):
        """The sum of the samples of `name` that have these labels. There must be one."""
        # The parser is slow, and a daemon with many models has thousands of lines.
        lines = self.request("GET", "/metrics").body.decode().split("\n")
        text = "".join(f"{line}\n" for line in lines if line.startswith(name))
        values = [
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        assert values, f"no sample of {name} has the labels {labels}"
        return sum(values)

    def resident_bytes(self):
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE")
