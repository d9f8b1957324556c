"""Reranking in Cohere's form, through the stock `cohere` client, and in TEI's."""

import cohere
import httpx
import numpy as np
import pytest
from daemon import PATIENCE_S
from texts import (
    EMBEDDER,
    QUERY,
    TEXTS,
    answer,
    assert_same_bits,
    ranking_of,
    sigmoid,
    tokenizer_of,
)


@pytest.fixture(scope="module")
def clients(text_daemon):
    with httpx.Client(timeout=PATIENCE_S) as transport:
        settings = {"base_url": f"http://{text_daemon.address}", "httpx_client": transport}
        yield {1: cohere.Client("unused", **settings), 2: cohere.ClientV2("unused", **settings)}


def rerank(client, **options):
    return client.rerank(**{"model": "reranker", "query": QUERY, "documents": TEXTS} | options)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("top_n", [None, 2, 100])
def test_documents_come_best_first(text_daemon, clients, version, top_n):
    order, logits = ranking_of(text_daemon, TEXTS)
    results = rerank(clients[version], top_n=top_n).results
    assert [result.index for result in results] == order[:top_n]
    scores = [result.relevance_score for result in results]
    np.testing.assert_allclose(scores, sigmoid(logits[:top_n]), rtol=1e-6)


def test_documents_may_be_objects_and_come_back_if_asked_for(text_daemon, clients):
    documents = [{"text": text, "title": "ignored"} for text in TEXTS[:3]] + TEXTS[3:]
    reply = rerank(clients[1], documents=documents, return_documents=True, rank_fields=["text"])
    order, _ = ranking_of(text_daemon, TEXTS)
    assert [result.document.text for result in reply.results] == [TEXTS[i] for i in order]


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank", "/rerank"])
def test_the_reply_has_coheres_keys_and_no_null_document(text_daemon, path):
    first, second = (answer(text_daemon, path, query=QUERY, documents=TEXTS) for _ in range(2))
    tokens = sum(len(tokenizer_of("reranker").encode(QUERY, text)) for text in TEXTS)
    assert first.pop("id") != second.pop("id")
    assert first == second
    assert all(result.keys() == {"index", "relevance_score"} for result in first.pop("results"))
    assert first == {"model": "reranker", "usage": {"total_tokens": tokens}}


def test_a_generous_limit_for_each_document_changes_nothing(clients):
    assert rerank(clients[2], max_tokens_per_doc=4096).results == rerank(clients[2]).results


@pytest.mark.parametrize(
    ("version", "options", "message"),
    [
        (1, {"documents": [{"title": "a"}]}, "documents[0]: the object at byte"),
        (1, {"rank_fields": ["title"]}, "rank_fields: only 'text' is ranked, not 'title'"),
        (2, {"documents": ["a", 5]}, "documents[1]: expected a string"),
        (2, {"top_n": 0}, "top_n: expected a whole number from 1 up"),
        (2, {"max_tokens_per_doc": 0}, "max_tokens_per_doc: expected a whole number from 1 up"),
        (2, {"model": EMBEDDER}, "needs a reranker; the rerankers are 'reranker'"),
        (2, {"model": "classifier"}, "'classifier' is a classifier, and this route needs a rerank"),
    ],
)
def test_a_bad_request_raises_the_clients_own_error(clients, version, options, message):
    with pytest.raises(cohere.BadRequestError) as caught:
        rerank(clients[version], **options)
    assert message in caught.value.body["message"]


def test_an_unknown_model_raises_the_clients_own_error(clients):
    with pytest.raises(cohere.NotFoundError, match="the rerankers are 'reranker'"):
        rerank(clients[2], model="rerank-v3.5")


def test_teis_form_gives_scores_or_logits(text_daemon):
    order, logits = ranking_of(text_daemon, TEXTS)
    results = answer(text_daemon, "/rerank", query=QUERY, texts=TEXTS)
    assert all(result.keys() == {"index", "score"} for result in results)
    assert [result["index"] for result in results] == order
    np.testing.assert_allclose([result["score"] for result in results], sigmoid(logits), rtol=1e-6)

    raw = answer(text_daemon, "/rerank", query=QUERY, texts=TEXTS, raw_scores=True)
    assert_same_bits([result["score"] for result in raw], logits)


@pytest.mark.threads
def test_many_texts_come_back_and_equal_scores_keep_their_order(text_daemon):
    texts = [text * 8 for text in TEXTS] * 100
    results = answer(text_daemon, "/rerank", query=QUERY, texts=texts, return_text=True)
    order, _ = ranking_of(text_daemon, texts)
    assert [(result["index"], result["text"]) for result in results] == [
        (i, texts[i]) for i in order
    ]


def test_coheres_form_on_teis_path_gets_coheres_errors(text_daemon):
    reply = text_daemon.request("POST", "/rerank", {"query": 5, "documents": ["a"]})
    assert reply.status == 400
    assert reply.json()["message"].startswith("query: expected a string")
