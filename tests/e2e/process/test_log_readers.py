"""Standard streams that are closed, and readers of the log that lag, stop or leave."""

import fcntl
import json
import os
import pty
import re
import socket
import subprocess
import termios
import tty
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from daemon import PATIENCE_S, TENSORD, Daemon, environment, wait_until
from mock_hub import MODEL
from wire import SOFTMAX, Peer, softmax_json

pytestmark = pytest.mark.threads

DROPPED = "tensord_log_lines_dropped_total"


@contextmanager
def started(folder, log, *flags, shell=()):
    """A daemon that is asked whether it is ready, since its log may say nothing."""
    daemon = Daemon()
    daemon.address = f"unix:{folder}/socket"
    command = [*shell, TENSORD, "--listen", daemon.address, "--access-log", *flags]

    def is_ready():
        assert daemon.process.poll() is None
        with suppress(OSError):
            return daemon.request("GET", "/v2/health/ready").status == 200

    with subprocess.Popen(command, env=environment({}), stderr=log) as daemon.process:
        try:
            wait_until(is_ready, "readiness")
            yield daemon
        finally:
            daemon.process.kill()


def stop(daemon):
    daemon.process.terminate()
    assert daemon.process.wait(PATIENCE_S) == 0


def make_requests(daemon, count):
    """Each has its number as its id, and a line of about 500 bytes in the log."""
    request = f"GET /{'p' * 300} HTTP/1.1\r\nHost: localhost\r\nX-Request-Id: n{{:0120}}\r\n\r\n"
    with Peer(daemon) as peer:
        for first in range(0, count, 50):
            peer.send("".join(request.format(first + i) for i in range(50)).encode())
            for _ in range(50):
                assert peer.reply().status == 404


def numbers_in(log):
    return [int(number) for number in re.findall(r"\bn(\d{120})\b", log)]


@contextmanager
def channel(kind):
    """A file to read from, and one for the daemon, which takes little or nothing unread."""
    if kind == "socket":
        ours, theirs = (end.detach() for end in socket.socketpair())
    elif kind == "terminal":
        ours, theirs = pty.openpty()
        tty.setraw(theirs)
    else:
        ours, theirs = os.pipe()
        fcntl.fcntl(theirs, fcntl.F_SETPIPE_SZ, 4096)
        os.set_blocking(theirs, kind == "pipe")
    with open(ours, "rb", 0) as reader, open(theirs, "wb", 0) as writer:
        yield reader, writer


def read_until(reader, last_words):
    log = bytearray()
    while last_words not in log[-200:]:
        log += reader.read(1 << 16)
    return log.decode()


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_streams_do_no_harm(tmp_path, closed):
    with started(tmp_path, None, shell=["sh", "-c", f'exec "$@" {closed}', "sh"]) as daemon:
        assert daemon.request("POST", SOFTMAX, softmax_json()).status == 200
        stop(daemon)


@pytest.mark.parametrize("kind", ["pipe", "non-blocking pipe", "socket", "terminal"])
def test_a_reader_that_lags_gets_every_line_in_order_and_the_last_words(tmp_path, kind):
    with channel(kind) as (reader, writer), started(tmp_path, writer) as daemon:
        make_requests(daemon, 1000)
        assert daemon.metric(DROPPED) == 0
        assert os.get_blocking(writer.fileno()) == (kind != "non-blocking pipe")

        daemon.process.terminate()
        wait_until(lambda: not (tmp_path / "socket").exists(), "the listener to close")
        assert numbers_in(read_until(reader, b"info: stopped\n")) == list(range(1000))
        assert daemon.process.wait(PATIENCE_S) == 0


def test_a_reader_that_has_stopped_costs_the_oldest_lines_which_are_counted(tmp_path):
    count = 20_000
    with channel("pipe") as (reader, writer), started(tmp_path, writer, "--log-format=json") as d:
        make_requests(d, count)
        dropped = d.metric(DROPPED)
        assert dropped > 0
        with ThreadPoolExecutor(1) as background:
            reading = background.submit(read_until, reader, b'"stopped"}\n')
            stop(d)
        log = reading.result()

    (report,) = [line for line in map(json.loads, log.splitlines()) if line["level"] == "error"]
    assert report["message"] == "the log could not be written"
    before, after = map(numbers_in, log.split(report["message"]))
    assert before == list(range(len(before)))
    assert after == list(range(count - len(after), count))
    assert dropped <= report["lines"] == count - len(before) - len(after)


def test_a_terminal_that_is_stopped_throughout_holds_up_neither_start_nor_exit(tmp_path):
    with channel("terminal") as (_, writer):
        termios.tcflow(writer, termios.TCOOFF)
        with started(tmp_path, writer) as daemon:
            make_requests(daemon, 100)
            stop(daemon)


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_download_shows_its_bar_on_a_terminal_but_never_waits_for_it(hub, is_stopped):
    command = [TENSORD, "--listen=127.0.0.1:0", "--model", MODEL]
    with channel("terminal") as (reader, writer):
        if is_stopped:
            termios.tcflow(writer, termios.TCOOFF)
        with subprocess.Popen(command, env=environment(hub.env), stderr=writer) as process:
            try:
                wait_until((hub.repository / "refs" / "main").exists, "the download")
                assert os.get_blocking(writer.fileno())
                assert is_stopped or b"\r\033[K" in reader.read(1 << 16)
            finally:
                process.kill()


def test_a_reader_that_has_left_costs_every_line(tmp_path):
    with channel("pipe") as (reader, writer):
        reader.close()
        with started(tmp_path, writer) as daemon:
            make_requests(daemon, 100)
            wait_until(lambda: daemon.metric(DROPPED) > 100, "the lines to be counted")
            stop(daemon)
