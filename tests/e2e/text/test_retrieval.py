"""Causal rerankers, sparse embedders and multi-vector models, against sentence-transformers."""

import json

import numpy as np
import pytest
from daemon import Daemon, failed_start
from mock_hub import MODEL
from retrievers import (
    CASES,
    DOCUMENTS,
    FOLDER,
    MASK,
    OPTIONS,
    PUBLIC_DOCUMENTS,
    PUBLIC_QUERY,
    QUERIES,
    SENTENCE,
    SPLADE,
    changed_copy,
    make_case,
    make_public,
)
from tasks import client_of
from texts import EMBEDDER, TRUNCATED, answer, bytes_input, model_flags, sigmoid

EXPECTED = json.loads((FOLDER / "expected.json").read_text())
TEXTS = {"query": QUERIES, "document": DOCUMENTS}


def cases(*kinds):
    return [name for name in CASES if name.startswith(kinds)]


def flags(*names):
    return [f"--model={FOLDER / name}" for name in names]


def assert_close(found, expected, bound=1e-4):
    np.testing.assert_allclose(found, np.array(expected, float), rtol=0, atol=bound, strict=True)


def dense(reply, width=32):
    vectors = np.zeros((len(reply), width))
    for vector, elements in zip(vectors, reply, strict=True):
        vector[[e["index"] for e in elements]] = [e["value"] for e in elements]
        assert np.count_nonzero(vector) == len(elements)
    return vectors


def scores_of(daemon, model, query, documents, **options):
    results = answer(daemon, "/rerank", model=model, query=query, texts=documents, **options)
    assert results == sorted(results, key=lambda result: -result["score"])
    return np.array(
        [r["score"] for r in sorted(results, key=lambda result: result["index"])], float
    )


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    parent = tmp_path_factory.mktemp("retrievers")
    models = [f"--model={make_case(name, parent)}" for name in CASES]
    with Daemon(*models, *model_flags("prompted")) as daemon:
        yield daemon


@pytest.mark.parametrize("name", cases("splade"))
def test_sparse_vectors(served, name):
    for task, texts in TEXTS.items():
        reply = answer(served, "/embed_sparse", model=name, inputs=texts, input_type=task)
        expected = EXPECTED[name][task]
        assert_close(dense(reply, len(expected[0])), expected)
        alone = answer(served, "/embed_sparse", model=name, inputs=texts[0], input_type=task)
        assert alone == reply[:1]


@pytest.mark.parametrize("name", cases("colbert"))
def test_token_vectors(served, name):
    for task, texts in TEXTS.items():
        reply = answer(served, "/embed_all", model=name, inputs=texts, input_type=task)
        for found, expected in zip(reply, EXPECTED[name][task], strict=True):
            assert_close(np.array(found, float), expected)
        alone = answer(served, "/embed_all", model=name, inputs=texts[0], input_type=task)
        assert alone == reply[:1]


@pytest.mark.parametrize("name", cases("colbert", "causal"))
def test_scores(served, name):
    for query, expected in zip(QUERIES, EXPECTED[name]["scores"], strict=True):
        scores = scores_of(served, name, query, DOCUMENTS, raw_scores=True)
        assert_close(scores, expected)
        assert scores_of(served, name, query, DOCUMENTS[:1], raw_scores=True)[0] == scores[0]


def test_only_a_logit_goes_through_the_sigmoid(served):
    for name, function in ("causal-qwen3", sigmoid), ("colbert", np.array):
        reply = answer(served, "/v2/rerank", model=name, query=QUERIES[0], documents=DOCUMENTS)
        scores = [result["relevance_score"] for result in reply["results"]]
        assert_close(scores, function(np.sort(EXPECTED[name]["scores"][0])[::-1]))


@pytest.mark.parametrize("name", ["splade-router", "colbert-stanford"])
def test_texts_are_documents_unless_a_request_says_otherwise(served, name):
    def embed(**options):
        return answer(served, f"/models/{name}", inputs=QUERIES, **options)

    assert embed() == embed(input_type="document") != embed(input_type="query")
    assert embed(prompt_name="query") == embed(input_type="query")


@pytest.mark.parametrize("name", ["splade-router", "colbert"])
def test_a_query_with_a_prompt_of_its_own_is_still_a_query(served, tmp_path, name):
    prompts = json.loads((FOLDER / name / OPTIONS).read_text())["prompts"]
    changes = {OPTIONS: {"prompts": prompts | {"other": prompts["query"]}}}
    body = {"inputs": QUERIES, "input_type": "query"}
    with Daemon("--model", changed_copy(name, changes, tmp_path / "m")) as daemon:
        found = answer(daemon, "/", prompt_name="other", **body)
    assert found == answer(served, f"/models/{name}/", **body)


def test_a_special_tokens_spelling_stays_text_in_a_causal_rerankers_template(served):
    def score(word):
        return scores_of(served, "causal-qwen3", f"a {word}", [f"fox {word} dog"])

    assert score("[SEP]") == score("[ SEP ]")


def test_a_template_repeats_a_query_only_up_to_a_limit(served):
    body = {"query": "fox " * 2**18, "texts": ["a"] * 257}
    reply = served.request("POST", "/models/causal-qwen3/rerank", body)
    assert (reply.status, "for each of 257 documents" in reply.error) == (413, True)
    assert len(answer(served, "/models/causal-llama/rerank", **body)) == 257


def test_max_sim_takes_queries_and_documents_through_a_template_each_in_its_way(tmp_path):
    message = {"method": "forward", "method_output_name": "last_hidden_state", "format": "flat"}
    changes = {SENTENCE: {"query_expansion": None, "modality_config": {"message": message}}}
    folder = changed_copy("colbert", changes, tmp_path / "m")
    (folder / "chat_template.jinja").write_text(
        "the lazy dog {{ messages[-1].content }} {{ 'open' if task == 'query' else 'stay' }}"
    )
    with Daemon("--model", folder) as daemon:
        [query] = answer(daemon, "/embed_all", inputs=QUERIES[-1], input_type="query")
        [document] = answer(daemon, "/embed_all", inputs=DOCUMENTS[-1])
        expected = (np.array(query) @ np.array(document).T).max(axis=1).sum()
        assert_close(scores_of(daemon, None, QUERIES[-1], DOCUMENTS[-1:]), [expected])

        cut = scores_of(daemon, None, "fox", DOCUMENTS[:1], max_tokens_per_doc=2)
        assert cut == scores_of(daemon, None, "fox", ["The quick"])


def test_a_query_that_skips_the_network_may_be_empty(served):
    assert answer(served, "/embed_sparse", model="splade-router", inputs="", task="query") == [[]]


def test_max_sim_tells_of_cut_documents_and_takes_a_limit_for_them(served):
    body = {"model": "colbert-stanford", "query": QUERIES[0], "texts": DOCUMENTS}
    assert served.request("POST", "/rerank", body).headers[TRUNCATED] == "1"
    assert "16 tokens" in served.request("POST", "/rerank", body | {"truncate": False}).error

    cut = scores_of(served, "colbert-stanford", "fox", DOCUMENTS[:1], max_tokens_per_doc=2)
    assert cut == scores_of(served, "colbert-stanford", "fox", ["The quick"])


def test_an_embedder_shows_its_hidden_states(served):
    reply = answer(served, "/embed_all", model="prompted", inputs=QUERIES[:2])
    for found, expected in zip(reply, EXPECTED["qwen3-embedder"]["tokens"], strict=True):
        assert_close(np.array(found), expected)


def test_tritons_clients_get_the_tokens_of_all_texts_end_to_end(served):
    reply = answer(served, "/v2/models/colbert/infer", inputs=[bytes_input("text", DOCUMENTS)])
    vectors, counts = reply["outputs"]
    expected = EXPECTED["colbert"]["document"]
    assert counts["data"] == [len(rows) for rows in expected]
    assert_close(np.reshape(vectors["data"], vectors["shape"]), np.concatenate(expected))


def test_the_stock_client_extracts_token_vectors(served):
    found = client_of(served, "colbert").feature_extraction(QUERIES[0], prompt_name="query")
    assert_close(found[0].astype(float), EXPECTED["colbert"]["query"][0])


@pytest.mark.parametrize(
    ("route", "model", "more", "message"),
    [
        ("embed", "splade-bert", {}, "is a sparse embedder, and this route needs an embedder"),
        ("embed", "colbert", {}, "is an embedder of tokens, and this route needs an embedder"),
        ("embed_sparse", "prompted", {}, "this route needs a sparse embedder"),
        ("embed_all", "causal-llama", {}, "this route needs an embedder of tokens"),
        ("embed_all", "colbert", {"dimensions": 2}, "dimensions: this field is not supported"),
        ("embed_sparse", "splade-router", {"inputs": [99], "task": "query"}, "token id 99"),
        ("embed_all", "colbert", {"inputs": [99]}, "token id 99"),
    ],
)
def test_requests_that_are_refused(served, route, model, more, message):
    reply = served.request("POST", f"/{route}", {"model": model, "inputs": "a"} | more)
    assert (reply.status, message in reply.error) == (422, True), reply.error


def test_a_hybrid_search_needs_no_names():
    with Daemon(*model_flags(EMBEDDER), *flags("splade-bert", "colbert")) as daemon:
        assert len(answer(daemon, "/embed", inputs="a")) == 1
        sparse = answer(daemon, "/embed_sparse", inputs=DOCUMENTS)
        assert_close(dense(sparse), EXPECTED["splade-bert"]["document"])
        scores = scores_of(daemon, None, QUERIES[0], DOCUMENTS)
        assert_close(scores, EXPECTED["colbert"]["scores"][0])
        assert "several could answer" in daemon.request("POST", "/embed_all", {"inputs": "a"}).error

        info = daemon.request("GET", "/models/splade-bert/info").json()
        assert info["model_type"] == {"embedding": {"pooling": "splade"}}


def test_a_default_multi_vector_model_embeds_and_reranks():
    with Daemon(*flags("colbert-pylate", "colbert"), "--default-model=colbert") as daemon:
        assert answer(daemon, "/", inputs="a") == answer(daemon, "/models/colbert/", inputs="a")
        scores = scores_of(daemon, None, QUERIES[0], DOCUMENTS)
        assert_close(scores, EXPECTED["colbert"]["scores"][0])


def test_token_vectors_count_towards_the_limit_on_outputs():
    with Daemon(*flags("colbert"), "--max-output-bytes=1000") as daemon:
        reply = daemon.request("POST", "/embed_all", {"inputs": DOCUMENTS[-1:] * 2})
    assert (reply.status, "--max-output-bytes" in reply.error) == (413, True)


@pytest.mark.parametrize("precision", ["f16", "bf16", "int8"])
def test_other_precisions_come_close(precision):
    names = "splade-bert", "colbert-stanford", "causal-qwen3"
    with Daemon(*flags(*names), "--device=cpu", f"--precision={precision}") as daemon:
        sparse = dense(answer(daemon, "/embed_sparse", inputs=DOCUMENTS))
        assert_close(sparse, EXPECTED["splade-bert"]["document"], 0.1)
        for name in names[1:]:
            scores = scores_of(daemon, name, QUERIES[0], DOCUMENTS, raw_scores=True)
            assert_close(scores, EXPECTED[name]["scores"][0], 0.2)


def expanding(**settings):
    return {SENTENCE: {"query_expansion": {"strategy": "fixed", "length": 8} | settings}}


SCORE = "1_LogitScore/config.json"
QUERY_ROUTE = "query_0_SparseStaticEmbedding"


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("splade-bert", {SPLADE: {"pooling_strategy": "mean"}}, "'pooling_strategy' is"),
        ("splade-bert", {SPLADE: {"activation_function": "gelu"}}, "'activation_function' is"),
        ("splade-roberta", {"config.json": {"model_type": "llama"}}, "of a masked language model"),
        ("splade-router", {OPTIONS: {"model_type": None}}, "follows a Router only"),
        ("splade-router", {"router_config.json": None}, "follows a Router only"),
        ("splade-router", {f"{QUERY_ROUTE}/config.json": {"path": "idf.json"}}, "'path' is"),
        ("splade-router", {f"{QUERY_ROUTE}/model.safetensors": None}, QUERY_ROUTE),
        ("colbert", expanding(length=500), "500 tokens"),
        ("colbert", expanding(token="absent"), "with absent, which its tokenizer lacks"),
        ("colbert", expanding(strategy="max"), "'strategy' is"),
        ("colbert", {MASK: {"skiplist_words": [1]}}, "must be a list of strings"),
        ("colbert", {"modules.json": None}, "restore that file"),
        ("colbert", {"tokenizer_config.json": {"padding_side": "left"}}, "'padding_side' is"),
        ("causal-llama", {SCORE: {"true_token_id": None}}, "has no 'true_token_id'"),
        ("causal-llama", {SCORE: {"false_token_id": 32}}, "has no row 32"),
        ("causal-llama", {"config.json": {"model_type": "bert"}}, "of a causal language model"),
    ],
)
def test_files_that_are_refused(tmp_path, name, changes, message):
    assert message in failed_start("--model", changed_copy(name, changes, tmp_path / "m"))


@pytest.mark.parametrize("name", ["splade-router", "colbert-stanford", "colbert", "causal-qwen3"])
def test_all_that_they_need_comes_from_the_hub(served, hub, name):
    paths = [path for path in (FOLDER / name).rglob("*") if path.is_file()]
    hub.files = {str(path.relative_to(FOLDER / name)): path.read_bytes() for path in paths}
    body = {"inputs": DOCUMENTS, "input_type": "query", "query": "a fox", "texts": DOCUMENTS}
    with Daemon("--model", MODEL, env=hub.env) as daemon:
        assert answer(daemon, "/", **body) == answer(served, f"/models/{name}/", **body)


@pytest.mark.full
def test_public_weights(tmp_path):
    expected = EXPECTED["public"]
    with Daemon(*(f"--model={name}={make_public(name, tmp_path)}" for name in expected)) as daemon:
        [query] = answer(daemon, "/embed_all", inputs=PUBLIC_QUERY, input_type="query")
        assert_close(np.array(query)[:, ::16], expected["colbert"]["query"])
        scores = scores_of(daemon, "colbert", PUBLIC_QUERY, PUBLIC_DOCUMENTS)
        assert_close(scores, expected["colbert"]["scores"])

        sparse = dense(answer(daemon, "/embed_sparse", inputs=PUBLIC_DOCUMENTS), 30522)
        assert_close(sparse[:, ::101], expected["splade"])
        logits = scores_of(daemon, "causal", PUBLIC_QUERY, PUBLIC_DOCUMENTS, raw_scores=True)
        assert_close(logits, expected["causal"])
