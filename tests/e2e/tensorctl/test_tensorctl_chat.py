"""tensorctl chat."""

import json
import os
import pty
import signal
import threading

import pytest
import scripted
from client import Answer, Mock, refusal, run, start
from daemon import PATIENCE_S
from scripted import GREETING


def chat(daemon, *words, **options):
    return run("chat", "--url", daemon.address, *words, **options)


def test_a_prompt_comes_from_the_words_or_from_standard_input(reciter):
    assert chat(reciter, "Hi", "there") == (GREETING + "\n", "")
    assert chat(reciter, "-m", "reciter", stdin=b"a\r\nb%\r\n")[0] == "café 🙂\n"


def test_a_reply_that_is_cut_short_says_so(reciter):
    output, log = chat(reciter, "--max-tokens=2", "--temperature=0", "Hi")
    assert output == "Hello, dear\n"
    assert "--max-tokens" in log


def test_reasoning_goes_to_standard_error(reciter):
    assert chat(reciter, scripted.THOUGHT) == ("It makes four.\n", "Two and two.\n")
    assert chat(reciter, "-q", scripted.THOUGHT) == ("It makes four.\n", "")


def test_a_reply_cannot_steer_the_terminal(reciter):
    assert chat(reciter, scripted.ESCAPES)[0] == "red\ufffd[31m\ufffd]0;title\ufffd\ufffd\n\tend\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-m", "other", "Hi"], "404: unknown model 'other'"),
        (["x" * 3000], "maximum context length"),
        (["--temperature=warm", "Hi"], "--temperature takes a number"),
        ([os.fsdecode(b"\xff")], "the prompt is not UTF-8"),
        ([], "the prompt is empty"),
    ],
)
def test_mistakes_are_named(reciter, words, message):
    assert message in refusal("chat", "--url", reciter.address, *words)


def delta(text):
    return b"data: %s\n\n" % json.dumps({"choices": [{"delta": {"content": text}}]}).encode()


DONE = b"data: [DONE]\n\n"


def test_the_request_has_the_system_message_and_standard_input_in_its_place():
    answers = [Answer(b"busy", 429), Answer(b":\n" + delta("ok") + DONE)]
    with Mock(lambda _: answers.pop(0)) as mock:
        words = "chat", "--url", mock.url, "-s", "Be brief.", "Sum", "up:", "-"
        assert run(*words, stdin="a\nb\n".encode("utf-16"))[0] == "ok\n"
    assert mock.requests[-1].json()["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Sum up:\n\na\nb"},
    ]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (Answer(delta("a")), "broke off before its end"),
        (Answer(delta("a") + DONE, cut=len(delta("a"))), "http://127.0.0.1"),
        (Answer(delta("a") + b'data: {"error":{"message":"no memory"}}\n\n'), "off: no memory"),
    ],
)
def test_a_reply_that_breaks_off_fails_and_is_not_retried(answer, message):
    with Mock(lambda _: answer) as mock:
        output, log = run("chat", "--url", mock.url, "Hi", status=1)
    assert (output, len(mock.requests)) == ("a\n", 1)
    assert message in log


def test_at_a_terminal_it_keeps_the_history():
    is_waiting, is_released = threading.Event(), threading.Event()

    def respond(request):
        text = request.json()["messages"][-1]["content"]
        if text == "slow":
            is_waiting.set()
            is_released.wait(PATIENCE_S)
        return Answer({"error": "no"}, 400) if text == "bad" else Answer(delta(text.upper()) + DONE)

    ours, theirs = pty.openpty()
    with open(ours, "wb", 0) as keyboard, open(theirs, "rb", 0) as terminal, Mock(respond) as mock:
        with start("chat", "--url", mock.url, stdin=terminal) as process:
            keyboard.write(b"one\nbad\n\ntwo\nslow\n/clear\nthree\n\x04")
            assert is_waiting.wait(PATIENCE_S)
            process.send_signal(signal.SIGINT)
            output, log = process.communicate(timeout=PATIENCE_S)
        is_released.set()

    assert (process.returncode, output) == (0, b"ONE\nTWO\nTHREE\n")
    assert b"400: no" in log
    assert [[m["content"] for m in request.json()["messages"]] for request in mock.requests] == [
        ["one"],
        ["one", "ONE", "bad"],
        ["one", "ONE", "two"],
        ["one", "ONE", "two", "TWO", "slow"],
        ["three"],
    ]
