"""tensorctl's command line, and its single calls."""

import json
import socket

import client
import numpy as np
import pytest
from client import Answer, Mock
from daemon import Daemon
from mock_hub import MODEL
from texts import CHECKPOINTS

SOFTMAX = json.dumps(
    {"inputs": [{"name": "x", "shape": [2], "datatype": "FP32", "data": [0, np.log(3)]}]}, indent=1
)


def longest_first(request):
    body = request.json()
    assert request.path == "/v1/rerank"
    scores = [(len(text) / 10, index) for index, text in enumerate(body["documents"])]
    results = [{"index": i, "relevance_score": score} for score, i in sorted(scores, reverse=True)]
    return Answer({"results": results[: body.get("top_n")]})


@pytest.fixture
def server():
    with Mock(longest_first) as mock:
        yield mock


def test_help_and_version():
    assert client.run("--version")[0].startswith("tensorctl 0.")
    for command in ("pull", "embed", "rerank", "infer"):
        assert command in client.run("--help")[0]
        text = client.run(command, "--help")[0]
        assert f"Usage: tensorctl {command}" in text
        assert ("--url" in text) == (command != "pull")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "no command"),
        (["push"], "unknown command 'push'"),
        (["embed"], "embed takes FILE, but has 0 arguments"),
        (["embed", "-", "--fast"], "unknown option --fast"),
        (["embed", "-", "--model"], "--model needs a value"),
        (["embed", "-", "--top=1"], "embed takes no --top"),
        (["embed", "-", "--batch=0"], "--batch takes a number from 1 to 2048, not '0'"),
        (["embed", "-", "--batch=2k"], "not '2k'"),
        (["embed", "-", "--blank-lines=ski"], "--blank-lines takes skip|keep, not 'ski'"),
        (["rerank", "q", "-5 degrees"], "put -- before"),
    ],
)
def test_usage_errors(server, words, message):
    assert message in client.refusal(*words, env={"TENSORD_URL": server.url}, status=2)


def test_rerank_of_arguments(server):
    words = ["rerank", "--url", server.url, "--model=m", "--", "q", "a", "-b\tb", "cc"]
    assert client.run(*words)[0] == "0.400000\t2\t-b b\n0.200000\t3\tcc\n0.100000\t1\ta\n"
    assert server.requests[0].json() == {
        "query": "q",
        "documents": ["a", "-b\tb", "cc"],
        "model": "m",
    }


def test_rerank_of_a_file_gives_line_numbers(server):
    words = ["rerank", "q", "--documents=-", "--top=1", "--url", server.url]
    assert client.run(*words, stdin=b"a\n\nbb\n")[0] == "0.200000\t3\tbb\n"
    reply = json.loads(client.run(*words, "--json", stdin=b"a\n\nbb\n")[0])
    assert reply == {"results": [{"index": 1, "relevance_score": 0.2}]}


def test_rerank_refusals(server):
    words = ["rerank", "--url", server.url, "q"]
    assert "give either documents" in client.refusal(*words)
    assert "document 2 is not UTF-8" in client.refusal(*words, "a", "\udce9")
    server.answer = lambda _: Answer({"results": [{"index": 1, "relevance_score": 1}]})
    assert "no valid index" in client.refusal(*words, "a")
    server.answer = lambda _: Answer({"message": "not a reranker"}, 400)
    assert "answered 400: not a reranker" in client.refusal(*words, "a")


@pytest.mark.parametrize("form", ["http://{}/", "http://{}/v1", "{}"])
def test_forms_of_the_url(server, form):
    url = form.format(server.url.removeprefix("http://"))
    with Mock(lambda _: Answer(status=500)) as proxy:
        env = {"TENSORD_URL": url, "http_proxy": proxy.url, "no_proxy": ""}
        assert client.run("rerank", "q", "a", env=env)[0] == "0.100000\t1\ta\n"


@pytest.mark.parametrize("words", [["embed", "-"], ["rerank", "q", "a"]])
def test_no_server(words):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        log = client.refusal(*words, "--url", url, stdin=b"a")
    assert log.startswith(f"tensorctl: cannot connect to {url}; start tensord")


def test_infer_escapes_the_name_and_sends_the_json_untouched(server):
    server.answer = lambda request: Answer(request.body)
    body = "[NaN, 18446744073709551615]\n"
    words = ["infer", "--url", server.url, "-m", "org/a b?"]
    assert client.run(*words, stdin=body.encode())[0] == body
    assert server.requests[0].path == "/v2/models/org/a%20b%3F/infer"


def test_infer_against_the_daemon(tmp_path):
    (tmp_path / "request.json").write_text(SOFTMAX, "utf-16")
    url = f"unix:{tmp_path}/s"
    with Daemon("--listen", url):
        words = ["infer", "--url", url]
        for source in ([], ["-"], [tmp_path / "request.json"]):
            output, _ = client.run(*words, "-m", "softmax", *source, stdin=SOFTMAX.encode())
            assert json.loads(output)["outputs"][0]["data"] == pytest.approx([0.25, 0.75])

        log = client.refusal(*words, "-m", "other", stdin=SOFTMAX.encode())
        assert "answered 404" in log
        assert "other" in log
        assert "infer needs --model" in client.refusal(*words)
        assert "standard input is empty" in client.refusal(*words, "-m", "softmax")


def test_a_pulled_model_embeds_and_a_folder_reranks(hub, tmp_path):
    folder = CHECKPOINTS / "bert-embedder"
    paths = [path for path in folder.rglob("*") if path.is_file()]
    hub.files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    texts = ["one café", "", "word " * 1000, "two"]

    with Daemon("--model", MODEL, "--model", CHECKPOINTS / "bert-reranker", env=hub.env) as daemon:
        flags = ["--url", daemon.address]
        words = ["embed", "-", "-o", tmp_path / "out.npy", "--blank-lines=keep", "--batch=3"]
        _, log = client.run(*words, *flags, stdin="\r\n".join(texts).encode("utf-16"))
        reply = daemon.request("POST", "/v1/embeddings", {"input": texts}).json()
        expected = np.float32([row["embedding"] for row in reply["data"]])
        np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected)
        assert "truncated 1 of 4 texts" in log

        output, _ = client.run("rerank", "q", *texts, *flags)
        reply = daemon.request("POST", "/v1/rerank", {"query": "q", "documents": texts}).json()
        numbers = [int(line.split("\t")[1]) for line in output.splitlines()]
        assert numbers == [result["index"] + 1 for result in reply["results"]]
