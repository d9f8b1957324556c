"""The files of deploy/, and the programs that they are written for."""

import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from daemon import PATIENCE_S, wait_until

ROOT = Path(__file__).parents[3]
DEPLOY = ROOT / "deploy"


def needs(*programs):
    """The marks of a module whose tests run these."""
    missing = [program for program in programs if not shutil.which(program)]
    return [pytest.mark.full, pytest.mark.skipif(bool(missing), reason=f"needs {missing}")]


def attempt(*words, timeout=PATIENCE_S, **options):
    """The exit status, and all that was printed."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    result = subprocess.run([*map(str, words)], text=True, timeout=timeout, **pipes, **options)
    return result.returncode, result.stdout


def succeed(*words, **options):
    status, output = attempt(*words, **options)
    assert status == 0, output
    return output


def free_addresses(count):
    """For programs that cannot say which port they picked."""
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]
    for each in sockets:
        each.close()
    return addresses


@contextmanager
def running(folder, words, is_ready, **options):
    """Runs a server in `folder`. Until it is up, `is_ready` may also raise OSError."""

    def has_started():
        assert process.poll() is None, log.read_text()
        try:
            return is_ready()
        except OSError:
            return False

    log = folder / f"{Path(words[0]).name}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(words, cwd=folder, stdout=output, stderr=output, **options)
    try:
        wait_until(has_started, f"{words[0]} to start")
        yield process
    finally:
        process.kill()
        process.wait()


def files_in(folder):
    """As a MockHub takes them."""
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}
