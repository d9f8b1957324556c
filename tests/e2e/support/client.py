"""Runs tensorctl for a test, and the loopback servers that stand in for its peers."""

import json
import os
import pty
import re
import subprocess
import threading
from dataclasses import dataclass, field
from http.client import HTTPMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from daemon import PATIENCE_S, TENSORD

TENSORCTL = str(Path(TENSORD).absolute().with_name("tensorctl"))


def environment(extra):
    """This process's variables, less any that name a server, a cache or a token, plus `extra`."""
    ours = ("TENSORD_", "HF_", "HUGGINGFACE_", "HUGGING_FACE_", "TRANSFORMERS_", "XDG_CACHE_HOME")
    return {k: v for k, v in os.environ.items() if not k.startswith(ours)} | (extra or {})


def start(*words, env=None, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([TENSORCTL, *map(str, words)], env=environment(env), **pipes | options)


def run(*words, stdin=b"", status=0, **options):
    """Asserts the exit status, and returns standard output and standard error."""
    with start(*words, **options) as process:
        try:
            output, log = process.communicate(stdin, PATIENCE_S)
        finally:
            process.kill()
    log = log.decode(errors="replace")
    assert process.returncode == status, log
    assert not re.search("Sanitizer|runtime error", log), log
    return (output or b"").decode(), log


def refusal(*words, status=1, **options):
    """The message of a run that must fail."""
    return run(*words, status=status, **options)[1]


def terminal_log(*words, **options):
    """What a run shows when its standard error is a terminal."""
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as screen, open(theirs, "wb", 0) as terminal:
        with start(*words, stderr=terminal, **options) as process:
            assert process.wait(PATIENCE_S) == 0
        terminal.write(b"\0")
        return b"".join(iter(lambda: screen.read(1), b"\0")).decode()


@dataclass
class Request:
    method: str
    path: str
    headers: HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


@dataclass
class Answer:
    body: object = b""  # anything but bytes goes as JSON
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut: int | None = None  # the connection closes after so many bytes of the body


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        self.server.requests.append(request)
        answer = self.server.answer(request)

        body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        self.send_response(answer.status)
        for name, value in ({"Content-Length": len(body)} | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: answer.cut])
        self.close_connection = answer.cut is not None

    do_GET = do_HEAD = do_POST = respond

    def handle_one_request(self):
        try:
            super().handle_one_request()
        except ConnectionError:  # a client that fails leaves in mid-reply
            self.close_connection = True

    def log_message(self, *_):
        pass


class Mock(ThreadingHTTPServer):
    """A context manager. It records each Request, and sends the Answer that `answer` returns."""

    request_queue_size = 64

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer = answer
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
