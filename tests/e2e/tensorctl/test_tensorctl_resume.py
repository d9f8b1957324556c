"""tensorctl embed after an interruption, and when the model behind the name changes."""

import json
import os
import random
import resource
import shutil
import signal
import threading

import client
import numpy as np
import pytest
from client import Answer, Mock
from daemon import PATIENCE_S, Daemon, wait_until
from test_changing_files import FINGERPRINT, overwrite
from test_tensorctl_embed import NUMBERED, assert_rows, embeddings, vectors
from texts import CHECKPOINTS, answer

FORMATS = ["out.npy", "out.jsonl"]
FLAGS = ["--batch=10", "--concurrency=1", "--retries=0"]
CHANGED = "the model has changed"


class Job:
    """A run over NUMBERED, against a mock that `fault(first_text)` can make answer otherwise."""

    def __init__(self, folder, server):
        self.folder, self.server = folder, server
        self.fingerprint = "one"
        self.fault = lambda text: None
        self.write_input(NUMBERED)
        server.answer = self.answer

    def write_input(self, lines):
        (self.folder / "in.txt").write_text("\n".join(lines))

    def answer(self, request):
        reply = self.fault(request.json()["input"][0]) or embeddings(request)
        if self.fingerprint:
            reply.headers[FINGERPRINT] = self.fingerprint
        return reply

    def words(self, out, *flags, source="in.txt"):
        return "embed", source, "-o", out, "--url", self.server.url, *FLAGS, *flags

    def run(self, out, *flags, source="in.txt", **options):
        self.server.requests.clear()
        return client.run(*self.words(out, *flags, source=source), cwd=self.folder, **options)[1]

    def interrupt(self, out, *flags, at="text 60", **options):
        self.fault = lambda text: text == at and Answer(status=503)
        log = self.run(out, *flags, status=1, **options)
        self.fault = lambda text: None
        return log

    def sent(self):
        return [text for request in self.server.requests for text in request.json()["input"]]

    def files(self):
        return {path.name: path.read_bytes() for path in self.folder.iterdir()}

    def assert_whole(self, out):
        if out.endswith(".npy"):
            np.testing.assert_array_equal(
                np.load(self.folder / out), vectors(NUMBERED), strict=True
            )
            assert (self.folder / out).stat().st_size == 128 + vectors(NUMBERED).nbytes
        else:
            assert_rows((self.folder / out).read_text(), NUMBERED)
        assert sorted(self.files()) == ["in.txt", out]


@pytest.fixture
def job(tmp_path):
    with Mock(None) as server:
        yield Job(tmp_path, server)


@pytest.mark.parametrize("out", FORMATS)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_costs_one_batch_and_no_older_output(job, out, number):
    def default_interrupt():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    (job.folder / out).write_text("old")
    released = threading.Event()
    job.fault = lambda text: text == "text 60" and released.wait(PATIENCE_S) and None
    with client.start(*job.words(out), cwd=job.folder, preexec_fn=default_interrupt) as process:
        try:
            wait_until(lambda: "text 60" in job.sent(), "six batches to be written")
            assert f"another run is writing {out}" in job.run(out, "--resume", status=1)
            process.send_signal(number)
            assert process.wait(PATIENCE_S) == -number
        finally:
            released.set()
    assert (job.folder / out).read_text() == "old"

    assert "resuming after 50 texts" in job.run(out, "--resume", "--batch=7", "--concurrency=3")
    assert sorted(job.sent()) == NUMBERED[50:]
    job.assert_whole(out)


@pytest.mark.parametrize("out", FORMATS)
def test_a_server_that_stays_away_twice(job, out):
    assert "kept for --resume" in job.interrupt(out, "--resume", at="text 30")
    job.interrupt(out, "--resume", at="text 80")
    assert sorted(job.files()) == ["in.txt", f"{out}.journal", f"{out}.partial"]
    job.run(out, "--resume")
    assert job.sent() == NUMBERED[70:]
    job.assert_whole(out)


@pytest.mark.parametrize("out", FORMATS)
def test_a_write_that_fails_midway(job, out):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2001, 2001))

    assert "File too large" in job.run(out, preexec_fn=limit, status=1)
    job.run(out, "--resume")
    assert NUMBERED[0] not in job.sent()
    job.assert_whole(out)


def test_numpy_cannot_read_a_partial_file_and_it_is_as_private_as_the_output(job):
    (job.folder / "out.npy").touch(0o600)
    job.interrupt("out.npy")
    with pytest.raises(ValueError, match="pickle"):
        np.load(job.folder / "out.npy.partial")
    assert (job.folder / "out.npy.partial").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("out", FORMATS)
def test_any_damage_to_the_two_files_still_gives_the_right_rows(job, out):
    job.interrupt(out)
    left = {name: content for name, content in job.files().items() if name != "in.txt"}
    rng = random.Random(0)
    for _ in range(25):
        for name, content in left.items():
            at = rng.randrange(len(content))
            flipped = content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :]
            forms = [content, content[:at], flipped, content + rng.randbytes(at)]
            (job.folder / name).write_bytes(rng.choice(forms))
        job.run(out, "--resume")
        job.assert_whole(out)


@pytest.mark.parametrize(
    ("lines", "flags", "fingerprint", "message"),
    [
        (["other", *NUMBERED[1:]], [], "one", "the texts are not what they were"),
        ([*NUMBERED[:-1], "other"], [], "one", "the texts are not what they were"),
        (NUMBERED[:20], [], "one", "the texts are not what they were"),
        (["", *NUMBERED], [], "one", "the texts are not what they were"),
        (NUMBERED, ["--dimensions=5"], "one", "--dimensions is not what it was"),
        (NUMBERED, [], "two", CHANGED),
        (NUMBERED, [], None, f"--resume needs the header {FINGERPRINT}"),
    ],
)
def test_a_change_is_refused_and_loses_nothing(job, lines, flags, fingerprint, message):
    job.interrupt("out.jsonl")
    job.write_input(lines)
    job.fingerprint = fingerprint
    before = job.files()
    assert message in job.run("out.jsonl", "--resume", *flags, status=1)
    assert job.files() == before


def test_another_field_is_refused(job):
    job.write_input(json.dumps({"a": text, "b": text.upper()}) for text in NUMBERED)
    job.interrupt("out.npy", "--field=a")
    assert "the texts are not" in job.run("out.npy", "--resume", "--field=b", status=1)


def test_standard_input_is_checked_as_far_as_it_has_rows(job):
    def piped(lines):
        return {"source": "-", "stdin": "\n".join(lines).encode(), "status": 1}

    job.interrupt("out.npy", source="-", stdin=piped(NUMBERED)["stdin"])
    assert "the texts are not" in job.run("out.npy", "--resume", **piped(NUMBERED[1:]))
    assert "ends sooner" in job.run("out.npy", "--resume", **piped(NUMBERED[:50]))
    job.run("out.npy", "--resume", **piped(NUMBERED) | {"status": 0})
    assert job.sent() == NUMBERED[50:]
    job.assert_whole("out.npy")


def test_without_the_flag_it_starts_over_but_only_once_the_server_answers(job):
    job.interrupt("out.npy")
    before = job.files()
    job.interrupt("out.npy", at="text 0")
    assert job.files() == before

    job.fingerprint = "two"
    assert "starting over" in job.run("out.npy")
    assert job.sent() == NUMBERED
    job.assert_whole("out.npy")


def test_the_count_of_truncated_texts_spans_both_runs(job):
    job.write_input(["long" * 50, *NUMBERED[1:-1], "long" * 50])
    job.interrupt("out.npy")
    assert "truncated 2 of 100 texts" in job.run("out.npy", "--resume")


def test_closed_streams_put_no_message_into_the_output(job):
    job.interrupt("out.jsonl")
    job.run("out.jsonl", "--resume", preexec_fn=lambda: os.closerange(0, 3))
    assert job.sent() == NUMBERED[50:]
    job.assert_whole("out.jsonl")


def test_a_stream_cannot_be_resumed(job):
    for out in ("-", os.devnull):
        assert "it needs --output, with a regular file" in job.run(out, "--resume", status=1)


@pytest.mark.parametrize("fingerprint", ["two", None])
def test_no_row_of_another_model_reaches_standard_output(job, fingerprint):
    job.fault = lambda text: text == "text 30" and setattr(job, "fingerprint", fingerprint)
    output, log = client.run(*job.words("-"), cwd=job.folder, status=1)
    assert f"lines 31 to 40: {CHANGED}" in log
    assert_rows(output, NUMBERED[:30])


def test_a_reload_of_other_weights_stops_a_run_and_the_first_weights_finish_it(tmp_path):
    original = CHECKPOINTS / "bert-embedder"
    folder = shutil.copytree(original, tmp_path / "m")
    out = tmp_path / "out.npy"
    lines = [f"{text}\n".encode() for text in NUMBERED]

    def words(daemon):
        return "embed", "-", "-o", out, "--url", f"http://{daemon.address}", *FLAGS

    with (
        Daemon("--model", folder, "--admin-listen=127.0.0.1:0") as daemon,
        client.start(*words(daemon)) as process,
    ):
        process.stdin.write(b"".join(lines[:35]))
        process.stdin.flush()
        journal = tmp_path / "out.npy.journal"
        wait_until(lambda: journal.exists() and journal.stat().st_size, "a batch to be written")
        overwrite(folder / "model.safetensors")
        assert daemon.admin("POST", "models/m/reload").status == 200
        _, log = process.communicate(b"".join(lines[35:]), PATIENCE_S)
    assert process.returncode == 1
    assert CHANGED in log.decode()
    assert not out.exists()

    with Daemon("--model", original) as daemon:
        client.run(*words(daemon), "--resume", stdin=b"".join(lines))
        expected = [
            row["embedding"] for row in answer(daemon, "/v1/embeddings", input=NUMBERED)["data"]
        ]
    np.testing.assert_array_equal(np.load(out), np.float32(expected))
