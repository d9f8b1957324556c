"""What the benchmarks share: servers to measure, alternating runs, and the table's rows."""

import os
import re
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[1]
TENSORD = os.environ.get("TENSORD", str(ROOT / "build" / "tensord"))
START_TIMEOUT_S = 120
IDLE_TIMEOUT_S = 30


@dataclass
class Selection:
    """What the command line narrows a run to."""

    pattern: str = ""
    rounds: int | None = None

    def wants(self, work: str) -> bool:
        return re.search(self.pattern, work) is not None


selection = Selection()


@dataclass
class Row:
    work: str
    ours: str
    peer: str
    theirs: str
    ratio: float  # above 1, tensord is ahead
    target: float | None = None  # the least ratio that we aim for
    slower_peers: dict[str, float] = field(default_factory=dict)  # the ratio to each
    part: str = ""


class StartFailure(RuntimeError):
    pass


def skip(reason: str) -> None:
    print(f"skipped: {reason}", file=sys.stderr)


@dataclass
class Server:
    pid: int
    address: str

    def resident_mib(self) -> float:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20

    def peak_resident_kib(self) -> int:
        return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0])


@contextmanager
def running(
    command: Sequence[str], stderr: int | None = None, env: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, text=True, stderr=stderr, env=env) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def tensord(*flags: str, variables: Mapping[str, str] | None = None) -> Iterator[Server]:
    """The daemon on the CPU and on a free loopback port, once it is ready."""
    command = [TENSORD, "--listen", "127.0.0.1:0", "--device", "cpu", *flags]
    env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    with running(command, subprocess.PIPE, {**env, **(variables or {})}) as process:
        assert process.stderr
        log = ""
        for line in process.stderr:
            log += line
            if line.endswith("info: ready\n"):
                yield Server(process.pid, re.findall("listening on (.+)", log)[0])
                return
        raise StartFailure(f"tensord did not start:\n{log}")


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
            raise StartFailure(f"{command[0]} did not start")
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


def is_computing(pid: int) -> bool:
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            if (thread / "stat").read_text().rpartition(") ")[2].startswith("R"):
                return True
    return False


def wait_until_idle(pid: int) -> None:
    """Until all threads of the process have been seen asleep three times in a row."""
    deadline, sightings = time.monotonic() + IDLE_TIMEOUT_S, 0
    while sightings < 3:
        if time.monotonic() > deadline:
            raise RuntimeError(f"process {pid} is still computing after {IDLE_TIMEOUT_S} s")
        time.sleep(0.001)
        sightings = 0 if is_computing(pid) else sightings + 1


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median time of that many runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def take_turns(sides: Sequence[Callable[[], float]], rounds: int) -> list[list[float]]:
    """Each side's figure in each round.

    A machine's speed drifts within seconds, so the sides take turns, and take turns to go first.
    A first round warms all up and is dropped.
    """
    figures: list[list[float]] = [[] for _ in sides]
    for first in range(1 + (selection.rounds or rounds)):
        for turn in range(first, first + len(sides)):
            figures[turn % len(sides)].append(sides[turn % len(sides)]())
    return [side[1:] for side in figures]


def median_ratio(tops: Sequence[float], bottoms: Sequence[float]) -> float:
    return statistics.median(top / bottom for top, bottom in zip(tops, bottoms, strict=True))


def alternate(
    ours: Callable[[], float], theirs: Callable[[], float], pairs: int
) -> tuple[float, float, float]:
    """Each side's median figure, and the median of ours / theirs within a pair."""
    mine, peers = take_turns([ours, theirs], pairs)
    return statistics.median(mine), statistics.median(peers), median_ratio(mine, peers)


def show_time(seconds: float) -> str:
    return f"{seconds * 1e3:,.1f} ms" if seconds >= 2e-3 else f"{seconds * 1e6:,.0f} µs"


@dataclass
class Race:
    """The seconds that each side took in each round."""

    ours: list[float]
    peers: dict[str, list[float]]

    def row(
        self, work: str, show: Callable[[float], str] = show_time, target: float | None = None
    ) -> Row:
        """Against the best peer, which is the one that gives the lowest ratio."""
        ratios = {name: median_ratio(times, self.ours) for name, times in self.peers.items()}
        best = min(ratios, key=ratios.__getitem__)
        ours, theirs = (show(statistics.median(times)) for times in (self.ours, self.peers[best]))
        return Row(work, ours, best, theirs, ratios.pop(best), target, ratios)


def race(ours: Callable[[], float], peers: Mapping[str, Callable[[], float]], rounds: int) -> Race:
    mine, *theirs = take_turns([ours, *peers.values()], rounds)
    return Race(mine, dict(zip(peers, theirs, strict=True)))


def rate_row(work: str, peer: str, figures: tuple[float, float, float]) -> Row:
    ours, theirs, ratio = figures
    return Row(work, f"{ours:,.0f}/s", peer, f"{theirs:,.0f}/s", ratio)


def wrk(url: str, folder: Path, body: bytes | None = None, **headers: object) -> float:
    """Requests a second over 64 connections for two seconds, all of which must succeed."""
    options = [f"--header={name.replace('_', '-')}: {value}" for name, value in headers.items()]
    if body is not None:
        script = folder / "post.lua"
        escaped = "".join(f"\\{byte:03}" for byte in body)
        script.write_text(f'wrk.method = "POST"\nwrk.body = "{escaped}"\n')
        options.append(f"--script={script}")
    return run_wrk(url, *options)


def run_wrk(url: str, *options: str) -> float:
    command = ["wrk", "--threads=1", "--connections=64", "--duration=2s", "--timeout=10s", url]
    report = subprocess.run([*command, *options], capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(f"some requests failed:\n{report}")
    return float(re.findall(r"Requests/sec:\s+(\S+)", report)[0])
