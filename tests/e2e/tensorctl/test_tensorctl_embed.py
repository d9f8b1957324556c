"""tensorctl embed, against a mock whose vectors tell which text they belong to."""

import base64
import json
import os
import resource
import threading
import time
import zlib

import client
import numpy as np
import pytest
from client import Answer, Mock
from daemon import PATIENCE_S, wait_until

TEXTS = ["first", ' "naïve" \\ text\t', "日本語 😀", "a\u2028b\x85c"]
PLAIN = "".join(f"{text}\n" for text in TEXTS)
OBJECTS = "".join(json.dumps({"id": 2**70, "x": float("nan"), "text": t}) + "\n" for t in TEXTS)
STRINGS = "".join(json.dumps(text, ensure_ascii=False) + "\n" for text in TEXTS)
NUMBERED = [f"text {i}" for i in range(100)]


def vector(text, size=5):
    return np.random.default_rng(zlib.crc32(text.encode())).standard_normal(size, np.float32)


def vectors(texts, size=5):
    return np.stack([vector(text, size) for text in texts])


def item(index, values):
    return {"index": index, "embedding": base64.b64encode(np.float32(values).tobytes()).decode()}


def embeddings(request):
    body = request.json()
    assert (request.path, body["encoding_format"]) == ("/v1/embeddings", "base64")
    data = [item(i, vector(t, body.get("dimensions", 5))) for i, t in enumerate(body["input"])]
    truncated = sum(len(text) > 100 for text in body["input"])
    return Answer({"data": data[::-1]}, headers={"Tensord-Truncated-Inputs": truncated})


@pytest.fixture
def server():
    with Mock(embeddings) as mock:
        yield mock


@pytest.fixture
def embed(server, tmp_path):
    """Runs the command in `tmp_path` on a file with this content, or on standard input."""

    def run(content, *flags, name="in.txt", **options):
        if isinstance(content, list):
            content = "\n".join(content)
        if isinstance(content, str):
            content = content.encode()
        if name == "-":
            options["stdin"] = content
        else:
            (tmp_path / name).write_bytes(content)
        return client.run("embed", name, "--url", server.url, *flags, cwd=tmp_path, **options)

    return run


def assert_rows(output, texts, lines=None):
    rows = [json.loads(row) for row in output.splitlines()]
    assert [row["line"] for row in rows] == list(lines or range(1, len(texts) + 1))
    np.testing.assert_array_equal(np.float32([row["embedding"] for row in rows]), vectors(texts))


@pytest.mark.parametrize(
    ("name", "content"),
    [("in.txt", PLAIN), ("in.JSONL", STRINGS), ("-", OBJECTS)],
    ids=["text", "strings", "piped objects"],
)
@pytest.mark.parametrize(
    ("mark", "encoding", "ending"),
    [
        ("", "utf-8", "\n"),
        ("\ufeff", "utf-8", "\r\n"),
        ("", "utf-8", "\r"),
        ("\ufeff", "utf-16-le", "\r\n"),
        ("\ufeff", "utf-16-be", "\n"),
        ("", "utf-16-le", "\n"),
        ("", "utf-16-be", "\r\n"),
    ],
)
def test_encodings_and_line_endings(embed, name, content, mark, encoding, ending):
    output, _ = embed((mark + content.replace("\n", ending)).encode(encoding), name=name)
    assert_rows(output, TEXTS)


@pytest.mark.parametrize(
    ("name", "flags", "content", "texts"),
    [
        ("-", [], "x", ["x"]),
        ("-", [], "\ufeffa\n\ufeffb\n", ["a", "b"]),
        ("-", [], "{curly} prose\n12", ["{curly} prose", "12"]),
        ("-", ["--input-format=text"], '"a"', ['"a"']),
        ("-", ["--input-format=jsonl"], '"a\\n\\u0000"\n""', ["a\n\0", ""]),
        ("in.txt", [], '"a"', ['"a"']),
        ("in.txt", [], "一个人\n两个人\n".encode("utf-16-le"), ["一个人", "两个人"]),
        ("in.txt", [], "一个人\n两个人\n".encode("utf-16-be"), ["一个人", "两个人"]),
        ("in.txt", ["--field=body"], '{"body":"a","text":"b"}', ["a"]),
    ],
)
def test_formats(embed, name, flags, content, texts):
    assert_rows(embed(content, *flags, name=name)[0], texts)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.txt", b"a\r\ncaf\xe9\r\n", "in.txt, line 2: byte 4 (0xE9) is not UTF-8"),
        ("-", b"a\n\n\xed\xa0\x80", "standard input, line 3: byte 1 (0xED) is not UTF-8"),
        ("in.txt", "a\nb".encode("utf-32"), "line 1: it has a NUL"),
        ("in.txt", "a\nb".encode("utf-16")[:-1], "line 2: it has half a UTF-16 character"),
        ("in.txt", "a\n\udc00".encode("utf-16", "surrogatepass"), "line 2: it has half"),
        ("in.txt", "", "in.txt has no texts"),
        ("in.txt", "\ufeff\n \n", "in.txt has no texts"),
        ("in.csv", "id,text\n1,a", "in.csv is a table"),
        ("-", '"a"\n"b"', "line 1: it could be JSON or text in quotes"),
        ("in.jsonl", '"a"\n\n{"text":', "in.jsonl, line 3: "),
        ("in.jsonl", '"a"\n"\\ud800"', "line 2: invalid Unicode"),
        ("in.jsonl", '"a"\nnull', "line 2: it is not a string or an object"),
        ("in.jsonl", '{"text":NaN}', 'line 1: "text" is not a string'),
        ("in.jsonl", '{"id":1,"body":"a"}', 'another of its keys: "id" "body"'),
        ("in.json", '["a","b"]', "turns a list into JSON Lines"),
    ],
)
def test_bad_input_names_its_line(embed, name, content, message):
    assert message in embed(content, name=name, status=1)[1]


def test_a_bad_last_line_shows_before_any_request(embed, server):
    assert "line 101" in embed([*NUMBERED, "\0"], "--batch=1", status=1)[1]
    assert not server.requests


def test_blank_lines_never_shift_rows_unannounced(embed, tmp_path):
    content, out = "a\n\n \nb\n", tmp_path / "out.npy"
    assert_rows(embed(content)[0], ["a", "b"], [1, 4])
    assert "in.txt, line 2: it is blank" in embed(content, "-o", out, status=1)[1]

    embed(content, "-o", out, "--blank-lines=keep")
    np.testing.assert_array_equal(np.load(out), vectors(["a", "", " ", "b"]))
    assert "2 skipped, from line 2" in embed(content, "-o", out, "--blank-lines=skip")[1]
    np.testing.assert_array_equal(np.load(out), vectors("ab"))
    assert "1 skipped, from line 2" in embed('"a"\n\n"c"', "-o", out, name="in.jsonl")[1]
    np.testing.assert_array_equal(np.load(out), vectors("ac"))
    assert embed("a\nd\n\n\n", "-q", "-o", out) == ("", "")
    np.testing.assert_array_equal(np.load(out), vectors("ad"))


@pytest.mark.parametrize("size", [1, 2, 3])
def test_npy_with_a_model_and_dimensions(embed, server, tmp_path, size):
    embed(NUMBERED, "-o", "out.npy", "--batch=10", "--model=a/b", f"--dimensions={size}")
    loaded = np.load(tmp_path / "out.npy")
    np.testing.assert_array_equal(loaded, vectors(NUMBERED, size), strict=True)
    assert [request.json()["model"] for request in server.requests] == ["a/b"] * 10


def test_later_batches_overtake_the_first_but_only_so_many(embed, server):
    seen = []

    def hold_first(request):
        if NUMBERED[0] in request.json()["input"]:
            wait_until(lambda: len(server.requests) >= 3, "three requests in flight")
            time.sleep(0.1)
            seen.append(len(server.requests))
        return embeddings(request)

    server.answer = hold_first
    assert_rows(embed(NUMBERED, "--batch=7", "--concurrency=3", name="-")[0], NUMBERED)
    assert seen == [3]
    assert "model" not in server.requests[0].json()


def test_long_texts_make_smaller_batches_and_are_counted(embed, server):
    texts = [letter * 600_000 for letter in "abc"] + ["d"]
    output, log = embed(texts)
    assert_rows(output, texts)
    assert len(server.requests) == 2
    assert "in.txt: 4 texts in " in log
    assert "truncated 3 of 4 texts" in log


def test_busy_replies_and_lost_connections_are_retried(embed, server):
    faults = [Answer(status=429), Answer(status=503), Answer(b"{}", cut=1)]
    server.answer = lambda request: faults.pop() if faults else embeddings(request)
    assert_rows(embed(NUMBERED, "--batch=10", "--concurrency=1")[0], NUMBERED)
    assert len(server.requests) == 13


def test_retry_after_is_obeyed_until_the_retries_run_out(embed, server):
    times = []

    def refuse(_):
        times.append(time.monotonic())
        return Answer({"error": {"message": "queue full"}}, 429, {"Retry-After": 1})

    server.answer = refuse
    assert "answered 429: queue full" in embed("a", "--retries=1", status=1)[1]
    first, second = times
    assert second - first >= 1


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (Answer({"error": {"message": "no\x1b good"}}, 400), "the server answered 400: no  good"),
        (Answer(b"<html>", 500), "the server answered 500: <html>"),
        (Answer(b""), "the reply is not JSON"),
        (Answer({"data": [item(0, [1] * 5)]}), "the reply has 1 embeddings for 2 texts"),
        (Answer({"data": [item(0, [1] * 5)] * 2}), "item 1 of the reply lacks"),
        (Answer({"data": [item(-1, [1] * 5)] * 2}), "item 0 of the reply lacks"),
        (Answer({"data": [item(i, [1]) for i in (0, 1)]}), "an embedding has 1 values"),
        (Answer({"data": [item(i, []) for i in (0, 1)]}), "an embedding is not f32"),
        (Answer({"data": [item(i, [np.nan] * 5) for i in (0, 1)]}), "an embedding has a value"),
    ],
)
def test_a_failure_names_its_lines_and_keeps_the_old_output(
    embed, server, tmp_path, answer, message
):
    server.answer = lambda request: answer if b"text 8" in request.body else embeddings(request)
    (tmp_path / "out.npy").write_text("old")
    log = embed(NUMBERED[:20], "--batch=2", "-o", "out.npy", status=1)[1]
    assert f"in.txt, lines 9 to 10: {message}" in log
    assert (tmp_path / "out.npy").read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["in.txt", "out.npy"]


def test_a_killed_run_leaves_no_output(server, tmp_path):
    out = tmp_path / "out.jsonl"
    with client.start("embed", "-", "--url", server.url, "-o", out, "--batch=1") as process:
        process.stdin.write(b"a\n" * 100)
        process.stdin.flush()
        wait_until(lambda: len(server.requests) > 50, "rows to be written")
        process.kill()
        process.wait(PATIENCE_S)
    assert not out.exists()


def test_a_failed_write_leaves_no_output(embed, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    for name in ("out.npy", "out.jsonl"):
        log = embed(NUMBERED, "-o", name, preexec_fn=limit, status=1)[1]
        assert f"cannot write {name}: File too large" in log
    assert os.listdir(tmp_path) == ["in.txt"]
    with open("/dev/full", "wb") as full:
        assert "the disk is full" in embed("a", stdout=full, status=1)[1]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("out.npz", "must end in .npy or .jsonl"),
        ("./in.jsonl", "would replace the input"),
        ("no/out.npy", "cannot write no/out.npy: No such file"),
    ],
)
def test_a_bad_output_is_refused_at_once(embed, server, name, message):
    assert message in embed('"a"', "-o", name, name="in.jsonl", status=1)[1]
    assert not server.requests


def test_a_link_a_mode_and_a_pipe_survive_as_the_output(embed, tmp_path):
    real, link, pipe = (tmp_path / f"{name}.jsonl" for name in ("real", "link", "pipe"))
    real.touch(0o600)
    link.symlink_to(real)
    embed("a", "-o", link)
    assert_rows(real.read_text(), "a")
    assert real.stat().st_mode & 0o777 == 0o600

    os.mkfifo(pipe)
    read = []
    reader = threading.Thread(target=lambda: read.append(pipe.read_text()), daemon=True)
    reader.start()
    embed("b", "-o", pipe)
    reader.join(PATIENCE_S)
    assert_rows(read[0], "b")


def test_a_terminal_gets_a_bar_with_the_total(server, tmp_path):
    (tmp_path / "in").write_text("a\nb\n")
    log = client.terminal_log("embed", "in", "-o", "out.npy", "--url", server.url, cwd=tmp_path)
    assert "] 0% of 2 texts" in log
