"""What holds on every route that takes text: refusals in its API's form, limits and fairness."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from daemon import Daemon, wait_until
from serving import hub_file
from texts import EMBEDDER, LONG, QUERY, TRUNCATED, answer, bytes_input, model_flags
from wire import Peer, occupy, one_stream_flags, post, save_slow_model


@dataclass
class Route:
    path: str
    api: str
    key: str
    model: str

    def body(self, texts, **options):
        if self.api == "oip":
            return {"inputs": [bytes_input("text", texts)], "parameters": options}
        if self.path == "/predict" and isinstance(texts, list):
            texts = [[text] for text in texts]
        if self.path in ("/predict", "/tokenize"):  # models of several kinds could answer
            options = {"model": self.model} | options
        return {"query": QUERY, self.key: texts} | options

    def send(self, daemon, texts, **options):
        return daemon.request("POST", self.path, self.body(texts, **options))

    def assert_refused(self, reply, status, *parts, is_empty=False):
        """`status` is the one that OpenAI's API gives."""
        own = {("tei", 400): 400 if is_empty else 422, ("oip", 429): 503}
        assert reply.status == own.get((self.api, status), status), reply.body
        assert reply.headers["Content-Type"] == "application/json"
        assert reply.headers["Retry-After"] == ("1" if status == 429 else None)

        body = reply.json()
        if self.api == "openai":
            body = body.pop("error")
            kind = "rate_limit_error" if status == 429 else "invalid_request_error"
            assert body.pop("type") == kind
            del body["param"], body["code"]
        if self.api == "tei":
            kind = "Overloaded" if status == 429 else "Empty" if is_empty else "Validation"
            assert body.pop("error_type") == kind
        message = body.pop("error" if self.api in ("tei", "oip") else "message")
        assert not body
        for part in parts:
            assert part in message


OWN_PATH = [
    Route("/v1/embeddings", "openai", "input", EMBEDDER),
    Route("/v1/rerank", "cohere", "documents", "reranker"),
    Route("/v2/rerank", "cohere", "documents", "reranker"),
    Route("/embed", "tei", "inputs", EMBEDDER),
    Route("/rerank", "tei", "texts", "reranker"),
    Route("/predict", "tei", "inputs", "reranker"),
]
COHERE_ON_TEI = Route("/rerank", "cohere", "documents", "reranker")
TOKENIZE = Route("/tokenize", "tei", "inputs", EMBEDDER)
OIP = Route(f"/v2/models/{EMBEDDER}/infer", "oip", "data", EMBEDDER)

TEXT_ROUTES = [*OWN_PATH, COHERE_ON_TEI, TOKENIZE]
MODEL_ROUTES = [*OWN_PATH, COHERE_ON_TEI, OIP]


def each(routes):
    return pytest.mark.parametrize("route", routes, ids=lambda route: route.api + route.path)


@each([*TEXT_ROUTES, OIP])
@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        (b"null", "expected a string"),
        (b"12", "expected a string"),
        (b'"caf\xe9"', "expected UTF-8"),
        (b'"\xed\xa0\x80"', "expected UTF-8"),
        (rb'"\ud83d!"', "lone surrogate"),
        (rb'"\ude00"', "lone surrogate"),
    ],
)
def test_a_bad_text_is_refused_by_field_and_index(text_daemon, route, spelling, message):
    body = json.dumps(route.body(["a", "b", "BAD"])).encode().replace(b'"BAD"', spelling)
    reply = text_daemon.request("POST", route.path, body)
    route.assert_refused(reply, 400, f"{route.key}[2]: ", message)


@each(TEXT_ROUTES)
def test_missing_or_misshapen_inputs_are_refused(text_daemon, route):
    route.assert_refused(route.send(text_daemon, []), 400, route.key, "none", is_empty=True)
    for value in (True, 7, {}):
        route.assert_refused(route.send(text_daemon, value), 400, f"{route.key}: expected a")
    if route is not COHERE_ON_TEI:
        route.assert_refused(route.send(text_daemon, None), 400, f'has no "{route.key}"')


@each([*OWN_PATH, TOKENIZE])
def test_the_transports_refusals_take_the_routes_form(text_daemon, route):
    def send(method, body, headers=None):
        return text_daemon.request(method, route.path, body, headers)

    route.assert_refused(send("POST", ""), 400, "expected an object")
    route.assert_refused(send("POST", json.dumps(route.body(["a"])) + "}"), 400, "nothing more")
    route.assert_refused(send("GET", None), 405, "takes POST")
    route.assert_refused(send("POST", "{}", {"Content-Encoding": "br"}), 415, "use gzip")
    route.assert_refused(send("POST", "", {"Content-Length": 1 << 30}), 413, "--max-body-bytes")


@each(TEXT_ROUTES)
def test_a_wrong_model_is_refused_with_the_right_ones(text_daemon, route):
    for name, status in (("nothing", 404), ("softmax", 400)):
        reply = route.send(text_daemon, ["a"], model=name)
        route.assert_refused(reply, status, f"'{name}'", f" are '{route.model}'")
        assert b"matmul" not in reply.body


@each(TEXT_ROUTES)
def test_a_daemon_with_no_text_model_says_so(daemon, route):
    route.assert_refused(route.send(daemon, ["a"], model=None), 404, "none is loaded", "--model")


@each([*OWN_PATH, COHERE_ON_TEI])
def test_a_request_counts_for_the_model_that_answers(text_daemon, route):
    before = text_daemon.metric("nv_inference_request_success", model=route.model)
    assert route.send(text_daemon, ["a"]).status == 200
    assert text_daemon.metric("nv_inference_request_success", model=route.model) == before + 1


@each(MODEL_ROUTES)
def test_truncation_is_counted_or_refused(text_daemon, route):
    assert route.send(text_daemon, ["a"], truncate=False).headers[TRUNCATED] == "0"
    assert route.send(text_daemon, ["a", LONG, LONG]).headers[TRUNCATED] == "2"
    reply = route.send(text_daemon, ["a", LONG], truncate=False)
    route.assert_refused(reply, 400, "input 1", "'truncate' is false")


@each(MODEL_ROUTES)
def test_a_text_of_4_mb_is_truncated(text_daemon, route):
    reply = route.send(text_daemon, ["word " * 800_000])
    assert (reply.status, reply.headers[TRUNCATED]) == (200, "1")


@each([*TEXT_ROUTES, OIP])
def test_a_request_holds_at_most_2048_texts(text_daemon, route):
    route.assert_refused(route.send(text_daemon, ["a"] * 2049), 413, "2048 (--max-request-texts)")


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    """One stream, and room for one waiting request of two texts."""
    flags = *one_stream_flags(tmp_path_factory.mktemp("slow")), *model_flags(EMBEDDER, "reranker")
    with Daemon(*flags, "--max-queue-requests=1", "--max-request-texts=2") as daemon:
        yield daemon


def peer_for(daemon, route, texts):
    return Peer(daemon, post(route.path, json.dumps(route.body(texts)).encode()))


def wait_for_pending(daemon, model, count):
    def pending():
        return daemon.metric("nv_inference_pending_request_count", model=model)

    wait_until(lambda: pending() == count, f"{count} requests in the queue")


@each([*TEXT_ROUTES, OIP])
def test_the_limit_on_texts_is_an_option(cramped, route):
    assert route.send(cramped, ["a"] * 2).status == 200
    route.assert_refused(route.send(cramped, ["a"] * 3), 413, "2 (--max-request-texts)")


@pytest.mark.threads
@each(MODEL_ROUTES)
def test_a_full_queue_asks_for_a_retry(cramped, route):
    with occupy(cramped) as blocker, peer_for(cramped, route, ["a"]) as waiting:
        wait_for_pending(cramped, route.model, 1)
        route.assert_refused(route.send(cramped, ["a"]), 429, "--max-queue-requests")
        assert TOKENIZE.send(cramped, ["a"]).status == 200
        blocker.close()
        assert waiting.reply().status == 200


def test_while_models_load_every_route_asks_for_a_retry(tmp_path):
    path = save_slow_model(tmp_path)
    flags = *(f"--model=m{i}={path}" for i in range(2000)), *model_flags(EMBEDDER, "reranker")
    with Daemon(*flags, wait_ready=False) as daemon:
        for route in TEXT_ROUTES:
            route.assert_refused(route.send(daemon, ["a"], model=None), 429, "still loading")
            route.assert_refused(route.send(daemon, ["a"], model=route.model), 429, "still loading")
        TOKENIZE.assert_refused(daemon.request("GET", "/info"), 429, "still loading")
        assert daemon.request("GET", "/v1/models").json() == {"object": "list", "data": []}

        health = daemon.request("GET", "/health")
        assert (health.status, health.json()["error_type"]) == (503, "Unhealthy")


def minilm_folder():
    names = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    names += ["modules.json", "sentence_bert_config.json", "1_Pooling/config.json"]
    paths = [hub_file("sentence-transformers/all-MiniLM-L6-v2", name) for name in names]
    return Path(paths[0]).parent


def test_a_short_query_does_not_wait_for_2048_long_texts():
    """Each long text fills a batch, and all of them would take a real model minutes."""
    route = OWN_PATH[0]
    flags = f"--model=minilm={minilm_folder()}", "--device=cpu", "--threads=1"
    with Daemon(*flags, "--max-batch-tokens=256") as daemon:
        alone = answer(daemon, route.path, input=QUERY)

        def batches():
            return daemon.metric("nv_inference_exec_count", model="minilm")

        with peer_for(daemon, route, [LONG] * 2048):
            before = wait_until(lambda: batches() > 1 and batches(), "the long texts to start")
            assert answer(daemon, route.path, input=QUERY) == alone
            assert batches() - before < 100
            assert daemon.metric("nv_inference_count", model="minilm") == 2

        wait_until(lambda: daemon.metric("tensord_inflight_bytes") == 0, "the rest to be dropped")
        assert batches() < 2048


@pytest.mark.threads
@each([OWN_PATH[0], TOKENIZE])
def test_clients_that_leave_at_any_stage_leave_nothing_behind(text_daemon, route):
    for count in (1, 8, 64, 256) * 4:
        peer_for(text_daemon, route, [LONG] * count).close()

    assert route.send(text_daemon, ["a"]).status == 200
    wait_until(lambda: text_daemon.metric("tensord_inflight_bytes") == 0, "the memory to return")
