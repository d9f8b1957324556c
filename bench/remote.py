"""Peers that run in processes of their own, where they time themselves, and the files they need.

A library's threads spin for a while after its last call. In its own process that can be seen, and
waited out before the next side's turn.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import ROOT, wait_until_idle

# bench/run gives the peers an environment of their own, since PyTorch is large.
PEER_PYTHON = str(ROOT / ".venv-peers" / "bin" / "python")
PEERS = Path(__file__).parent / "peers"

# glibc then keeps freed memory, as the allocators that PyTorch advises do, so that a peer does not
# fault its results' pages in anew on each call.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**31)}


@dataclass
class Remote:
    process: subprocess.Popen[bytes]

    def call(self, method: str, *arguments: object) -> Any:
        """Returns once the peer's threads are asleep again."""
        assert self.process.stdin
        assert self.process.stdout
        pickle.dump((method, arguments), self.process.stdin)
        self.process.stdin.flush()
        try:
            result = pickle.load(self.process.stdout)
        except EOFError:
            raise RuntimeError(f"the peer has failed: {self.process.args!r}") from None
        wait_until_idle(self.process.pid)
        return result

    def seconds(self, *arguments: object) -> float:
        return float(self.call("seconds", *arguments))


@contextmanager
def remote(script: str, *arguments: object, python: str = PEER_PYTHON) -> Iterator[Remote]:
    """A script in peers/ that ends in answer_calls()."""
    command, pipe = [python, str(PEERS / script), *map(str, arguments)], subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, env=KEEP_MEMORY | os.environ
    ) as process:
        yield Remote(process)


def made(name: str, script: str, *arguments: object, python: str = PEER_PYTHON) -> Path:
    """A file in build/exports. On first use a script in peers/ writes it, to its last argument."""
    path = ROOT / "build" / "exports" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_stem(f"{path.stem}-unfinished")
        command = [python, str(PEERS / script), *map(str, arguments), str(unfinished)]
        subprocess.run(command, check=True, stdout=sys.stderr)
        unfinished.rename(path)
    return path
