"""How the daemon uses its threads: the CPU's streams, and none of them while it is idle."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from daemon import Daemon, wait_until
from repositories import ADMIN
from texts import EMBEDDER, LONG, TEXTS, answer, model_flags
from wire import occupy, save_slow_model

pytestmark = pytest.mark.threads


def on_cpu(threads, *flags):
    return Daemon(*ADMIN, "--device", "cpu", "--threads", threads, *model_flags(EMBEDDER), *flags)


def activity(daemon):
    """For each of its threads: its context switches, and its ticks of processor time."""
    found = {}
    for task in Path(f"/proc/{daemon.pid}/task").iterdir():
        switches = [line for line in (task / "status").read_text().split("\n") if "ctxt" in line]
        name, _, rest = (task / "stat").read_text().partition("(")[2].rpartition(")")
        found[name, task.name] = switches, rest.split()[11:13]
    return found


def is_still_for(daemon, seconds):
    before = activity(daemon)
    time.sleep(seconds)
    # ThreadSanitizer's own thread, which has the process's name too, wakes ten times a second.
    stirred = [task for task, now in activity(daemon).items() if now != before.get(task)]
    return len(stirred) <= ("libtsan" in Path(f"/proc/{daemon.pid}/maps").read_text())


def test_an_idle_daemon_is_never_woken():
    with on_cpu(4) as daemon:
        answer(daemon, "/embed", inputs=[LONG] * 64)
        wait_until(lambda: is_still_for(daemon, 0.3), "the last request's end")
        assert is_still_for(daemon, 1.5)


def test_results_have_the_same_bits_on_any_threads_and_streams():
    batches = [[*TEXTS[i % 6 :], *[LONG] * i] for i in range(24)]
    with on_cpu(1) as daemon:
        alone = [answer(daemon, "/embed", inputs=texts) for texts in batches]

    with on_cpu(5, "--max-batch-tokens", 32) as daemon, ThreadPoolExecutor(6) as pool:
        together = pool.map(lambda texts: answer(daemon, "/embed", inputs=texts), batches)
        assert list(together) == alone


def test_a_short_request_gets_a_core_while_a_long_one_runs(tmp_path):
    with on_cpu(2, "--model", save_slow_model(tmp_path)) as daemon, occupy(daemon):
        assert len(answer(daemon, "/embed", inputs="a")) == 1
        (cpu,) = daemon.admin("GET", "devices").json()["devices"]
        assert (cpu["streams"], cpu["busy_streams"]) == (2, 1)
