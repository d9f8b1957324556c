"""What the benchmarks share: servers to measure, alternating runs, and the table's rows."""

import os
import re
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

TENSORD = os.environ.get("TENSORD", str(Path(__file__).parents[1] / "build" / "tensord"))
START_TIMEOUT_S = 120


@dataclass
class Row:
    work: str
    ours: str
    peer: str
    theirs: str
    ratio: float  # above 1, tensord is ahead

    def __str__(self) -> str:
        return f"| {self.work} | {self.ours} | {self.peer} | {self.theirs} | {self.ratio:.2f} |"


@dataclass
class Server:
    pid: int
    address: str

    def resident_mib(self) -> float:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


@contextmanager
def running(command: Sequence[str], stderr: int | None = None) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, text=True, stderr=stderr) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def tensord(*flags: str) -> Iterator[Server]:
    """The daemon on the CPU and on a free loopback port, once it is ready."""
    command = [TENSORD, "--listen", "127.0.0.1:0", "--device", "cpu", *flags]
    with running(command, stderr=subprocess.PIPE) as process:
        assert process.stderr
        log = ""
        for line in process.stderr:
            log += line
            if line.endswith("info: ready\n"):
                yield Server(process.pid, re.findall("listening on (.+)", log)[0])
                return
        raise RuntimeError(f"tensord did not start:\n{log}")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def peer_server(command: Sequence[str], port: int) -> Iterator[Server]:
    """Another server, once it accepts connections on that loopback port."""
    with running(command) as process:
        deadline = time.monotonic() + START_TIMEOUT_S
        while process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        else:
            raise RuntimeError(f"{command[0]} did not start")
        yield Server(process.pid, f"127.0.0.1:{port}")


@contextmanager
def pinned(cores: int) -> Iterator[None]:
    """Confines this thread, and the threads and processes that it starts, to that many cores."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median time of that many runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def alternate(
    ours: Callable[[], float], theirs: Callable[[], float], pairs: int
) -> tuple[float, float, float]:
    """Each side's median figure, and the median of ours / theirs within a pair.

    A machine's speed drifts within seconds, so the sides take turns, and take turns to go first.
    A first pair warms both up and is dropped.
    """
    results = []
    for pair in range(pairs + 1):
        first, second = (ours(), theirs()) if pair % 2 else reversed((theirs(), ours()))
        results.append((first, second, first / second))
    mine, peers, ratios = zip(*results[1:], strict=True)
    return statistics.median(mine), statistics.median(peers), statistics.median(ratios)


def time_row(work: str, peer: str, figures: tuple[float, float, float]) -> Row:
    ours, theirs, ratio = figures
    return Row(work, f"{ours * 1e3:,.1f} ms", peer, f"{theirs * 1e3:,.1f} ms", 1 / ratio)


def rate_row(work: str, peer: str, figures: tuple[float, float, float]) -> Row:
    ours, theirs, ratio = figures
    return Row(work, f"{ours:,.0f}/s", peer, f"{theirs:,.0f}/s", ratio)


def wrk(url: str, folder: Path, body: bytes | None = None, **headers: object) -> float:
    """Requests a second over 64 connections for two seconds, all of which must succeed."""
    command = ["wrk", "--threads=1", "--connections=64", "--duration=2s", "--timeout=10s", url]
    command += [f"--header={name.replace('_', '-')}: {value}" for name, value in headers.items()]
    if body is not None:
        script = folder / "post.lua"
        escaped = "".join(f"\\{byte:03}" for byte in body)
        script.write_text(f'wrk.method = "POST"\nwrk.body = "{escaped}"\n')
        command.append(f"--script={script}")

    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(f"some requests failed:\n{report}")
    return float(re.findall(r"Requests/sec:\s+(\S+)", report)[0])
