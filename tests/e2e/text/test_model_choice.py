"""Which model answers a text request: the one it names, the default, or the only one."""

import pytest
from daemon import PATIENCE_S, Daemon, failed_start
from huggingface_hub import InferenceClient
from repositories import ADMIN
from texts import (
    CHECKPOINTS,
    EMBEDDER,
    QUERY,
    TEXTS,
    answer,
    assert_same_bits,
    model_flags,
    output_of,
)
from wire import save_slow_model

RERANKERS = *model_flags("reranker"), f"--model=second={CHECKPOINTS / 'bert-reranker'}"
MODELS = *RERANKERS, *model_flags(EMBEDDER, "prompted", "classifier")
BODY = {"input": "a", "inputs": "a", "query": QUERY, "texts": TEXTS}
COHERE = {"query": QUERY, "documents": TEXTS}


@pytest.fixture(scope="module")
def several():
    with Daemon(*MODELS) as daemon:
        yield daemon


def who_answers(daemon, path, body=BODY):
    def counts():
        names = "reranker", "second", EMBEDDER, "prompted", "classifier"
        return {name: daemon.metric("nv_inference_request_success", model=name) for name in names}

    before = counts()
    answer(daemon, path, **body)
    (name,) = (name for name, count in counts().items() if count > before[name])
    return name


@pytest.mark.parametrize(
    ("path", "body", "names"),
    [
        ("/v1/embeddings", BODY, "embedders are 'tiny/embedder', 'prompted'"),
        ("/embed", BODY, "embedders are 'tiny/embedder', 'prompted'"),
        ("/embed", BODY | {"model": ""}, "embedders are 'tiny/embedder', 'prompted'"),
        ("/rerank", BODY, "rerankers are 'reranker', 'second'"),
        ("/rerank", COHERE, "rerankers are 'reranker', 'second'"),
        ("/v2/rerank", COHERE, "rerankers are 'reranker', 'second'"),
        ("/predict", BODY, "classifiers are 'reranker', 'second', 'classifier'"),
        ("/tokenize", BODY, "text models are 'reranker', 'second', 'tiny/embedder', "),
        ("/info", None, "text models are 'reranker', 'second', 'tiny/embedder', "),
    ],
)
def test_a_request_that_names_none_of_several_is_told_them(several, path, body, names):
    reply = several.request("POST" if body else "GET", path, body)
    assert reply.status == 400
    assert names in reply.body.decode()
    assert "--default-model" in reply.body.decode()


def test_each_kind_has_its_default():
    defaults = [f"--default-model={name}" for name in ("second", "classifier", "prompted")]
    with Daemon(*MODELS, *defaults) as daemon:
        assert who_answers(daemon, "/embed") == who_answers(daemon, "/v1/embeddings") == "prompted"
        assert who_answers(daemon, "/rerank") == "second"
        assert who_answers(daemon, "/v1/rerank", COHERE) == "second"
        assert who_answers(daemon, "/predict") == "classifier"
        assert who_answers(daemon, "/embed", BODY | {"model": EMBEDDER}) == EMBEDDER
        assert daemon.request("POST", "/tokenize", BODY).status == 400


def test_a_single_default_answers_wherever_it_can():
    with Daemon(*MODELS, "--default-model=second") as daemon:
        assert who_answers(daemon, "/predict") == "second"
        assert daemon.request("GET", "/info").json()["model_id"] == "second"
        assert daemon.request("POST", "/embed", BODY).status == 400


def test_no_other_model_stands_in_for_a_default_that_is_unloaded():
    with Daemon(*ADMIN, *MODELS, "--default-model=prompted") as daemon:
        assert daemon.admin("DELETE", "models/prompted").status == 200
        reply = daemon.request("POST", "/embed", BODY)
        assert (reply.status, reply.error) == (404, "model 'prompted' is unloaded")
        assert daemon.request("GET", "/models/prompted/health").status == 404

        assert daemon.admin("POST", "models/prompted/reload").status == 200
        assert who_answers(daemon, "/embed") == "prompted"


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["absent"], "'absent' is not among the models"),
        (["softmax"], "model 'softmax' is a model of tensors"),
        (["reranker", "second"], "'reranker' and 'second' are both rerankers"),
        (["empty"], "model 'empty' is broken"),
    ],
)
def test_a_default_that_cannot_serve_stops_the_start(tmp_path, names, message):
    (tmp_path / "empty" / "1").mkdir(parents=True)
    (tmp_path / "empty" / "1" / "model.onnx").touch()
    flags = "--model-repository", tmp_path, *(f"--default-model={name}" for name in names)
    assert f"--default-model: {message}" in failed_start(*RERANKERS, *flags)


@pytest.mark.parametrize("flags", [[], ["--default-model=prompted"]])
def test_the_first_model_to_load_is_not_taken_for_the_only_one(tmp_path, flags):
    path = save_slow_model(tmp_path)
    slow = (f"--model=m{i}={path}" for i in range(2000))
    models = *model_flags(EMBEDDER), *slow, *model_flags("prompted")
    with Daemon(*models, *flags, wait_ready=False) as daemon:
        daemon.wait_for_log(f"model '{EMBEDDER}'")
        reply = daemon.request("POST", "/embed", BODY)
        if "info: ready" in daemon.log():
            pytest.skip("the models loaded before the request came")
        assert reply.status == 429
        assert "still loading" in reply.error


@pytest.mark.parametrize(("model", "status"), [("llama", 422), (None, 404)])
def test_reranking_with_a_causal_language_model_says_what_is_missing(model, status):
    with Daemon(f"--model=llama={CHECKPOINTS / 'llama-sharded-bf16'}") as daemon:
        reply = daemon.request("POST", "/rerank", BODY | {"model": model})
    assert reply.status == status
    for part in "'llama'", "causal language model", "with a logitscore, reranks":
        assert part in reply.error.lower()


@pytest.mark.parametrize(
    ("model", "route", "body"),
    [
        (EMBEDDER, "embed", BODY),
        ("prompted", "embed", BODY),
        ("second", "rerank", BODY),
        ("classifier", "predict", BODY),
        ("prompted", "tokenize", BODY),
    ],
)
def test_a_path_names_the_model(several, model, route, body):
    path = f"/models/{model}/{route}"
    expected = answer(several, f"/{route}", **body, model=model)
    assert answer(several, path, **body) == expected
    assert answer(several, path, **body, model=model) == expected

    reply = several.request("POST", path, body | {"model": "reranker"})
    assert reply.status == 422
    assert reply.error == f"model: the body names 'reranker', but the path names '{model}'"


def test_coheres_form_works_under_a_models_path(several):
    assert answer(several, "/models/second/rerank", **COHERE)["model"] == "second"


def test_hugging_faces_client_needs_only_a_url(several):
    base = f"http://{several.address}/models/{EMBEDDER}"
    client = InferenceClient(base, provider="hf-inference", token="unused", timeout=PATIENCE_S)
    assert client.get_endpoint_info()["model_id"] == EMBEDDER
    assert client.health_check()

    client = InferenceClient(f"{base}/embed", token="unused", timeout=PATIENCE_S)
    expected = output_of(several, EMBEDDER, TEXTS, normalize=True)
    assert_same_bits(client.feature_extraction(TEXTS), expected)


def test_a_path_with_a_wrong_model_is_refused(several):
    assert several.request("GET", "/models/tiny%2Fembedder/info").status == 200
    assert several.request("GET", "/models/absent/info").status == 404
    assert "is a reranker" in several.request("POST", "/models/second/embed", BODY).error
    assert "no version" in several.request("POST", "/models/second/versions/1/rerank", BODY).error

    health = several.request("GET", "/models/absent/health")
    assert (health.status, health.error) == (404, "that model is not loaded")
