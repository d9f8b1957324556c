"""A bundle of scripts/gpu-check, and how to run the programs in it."""

import base64
import http.client
import json
import os
import random
import re
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

DEVICE = "cuda:0"
PROGRAMS = "programs.tar.xz"
START_TIMEOUT_S = 120

# Each is one token in BERT's vocabulary.
SENTENCE = (
    "the quick river runs past an old stone bridge where two children watch small boats carry "
    "grain and wood to a busy market before winter brings ice to every northern town"
)


def words(count: int, seed: int) -> str:
    return " ".join(random.Random(seed).choices(SENTENCE.split(), k=count))


def sample_texts(is_rehearsal: bool) -> list[str]:
    """Of many lengths, on both sides of the kernels' tiles."""
    lengths = [1, 2, 3, 5] if is_rehearsal else [*range(1, 70), 126, 127, 128, 190, 254]
    return [words(length, seed=length) for length in lengths]


def embeddings_body(texts: Sequence[str]) -> bytes:
    return json.dumps({"model": "m", "input": texts, "encoding_format": "base64"}).encode()


def post_embeddings(connection: http.client.HTTPConnection, body: bytes) -> bytes:
    connection.request("POST", "/v1/embeddings", body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    reply = response.read()
    if response.status != http.HTTPStatus.OK:
        raise RuntimeError(f"status {response.status}: {reply!r}")
    return reply


def embed(address: str, texts: Sequence[str]) -> NDArray[np.float32]:
    with closing(http.client.HTTPConnection(address)) as connection:
        reply = json.loads(post_embeddings(connection, embeddings_body(texts)))
    vectors = [base64.b64decode(item["embedding"]) for item in reply["data"]]
    return np.stack([np.frombuffer(vector, np.float32) for vector in vectors])


@dataclass
class Daemon:
    address: str
    log_file: Path

    def log(self) -> str:
        return self.log_file.read_text()


@dataclass
class Timer:
    """A running gpu-bench."""

    process: subprocess.Popen[str]

    def read(self) -> str:
        assert self.process.stdout
        line: str = self.process.stdout.readline()
        if not line:
            raise RuntimeError(f"gpu-bench ended with status {self.process.wait()}")
        return line.strip()

    def __call__(self, *case: object) -> tuple[str, list[float]]:
        """The name of what ran, and its times in microseconds."""
        print(*case, file=self.process.stdin, flush=True)
        name, *times = self.read().split()
        return name, [float(each) for each in times]


class Bundle:
    def __init__(self, folder: Path, kernels: str = "untried") -> None:
        self.folder = folder.resolve()
        self.kernels = kernels
        self.embedder = self.folder / "embedder"
        self.expected = self.folder / "expected.npy"
        self.cache = self.folder / "cache"
        self.deadline = 0.0  # of the stage that is running, by time.monotonic()

        emulator = self.folder / "tests" / "emulator" / ".libs"
        self.is_rehearsal = not (self.folder / ".libs").exists()

        # The module's own path to CUDA's libraries is that of the machine that built it.
        wheels = Path(sysconfig.get_path("purelib")) / "nvidia" / "cu13" / "lib"
        paths = [
            self.folder / "lib",
            os.environ.get("LD_LIBRARY_PATH"),
            "/usr/local/cuda/lib64",
            wheels,
        ]
        self.env = os.environ | {"LD_LIBRARY_PATH": ":".join(str(path) for path in paths if path)}
        if self.is_rehearsal:
            self.env["TENSORD_MODULE_DIR"] = str(emulator)

    @contextmanager
    def daemon(self, model: Path, *flags: str, device: str = DEVICE) -> Iterator[Daemon]:
        """Serves the model as `m` on a free loopback port. Later flags outrank the usual ones."""
        command = [str(self.folder / "tensord"), "--model", f"m={model}", "--device", device]
        command += ["--listen", "127.0.0.1:0", "--kernel-cache", str(self.cache)]
        command += ["--gpu-kernels", self.kernels, *flags]

        with (
            tempfile.NamedTemporaryFile() as log,
            subprocess.Popen(command, env=self.env, stderr=log) as process,
        ):
            try:
                daemon = Daemon("", Path(log.name))
                deadline = time.monotonic() + START_TIMEOUT_S
                while "info: ready" not in daemon.log():
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"tensord did not start:\n{daemon.log()}")
                    time.sleep(0.05)
                daemon.address = re.findall("listening on (.+)", daemon.log())[0]
                yield daemon
            finally:
                process.terminate()

    def bench_command(self, samples: int) -> list[str]:
        return [str(self.folder / "gpu-bench"), DEVICE, self.kernels, str(self.cache), str(samples)]

    @contextmanager
    def timer(self, samples: int) -> Iterator[Timer]:
        pipe = subprocess.PIPE
        with subprocess.Popen(
            self.bench_command(samples), env=self.env, stdin=pipe, stdout=pipe, text=True
        ) as process:
            timer = Timer(process)
            timer.read()  # the GPU
            yield timer
