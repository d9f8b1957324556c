"""OpenAI's routes, through the stock `openai` client and LangChain's."""

import base64
import re

import numpy as np
import openai
import pytest
from daemon import PATIENCE_S, Daemon
from langchain_openai import OpenAIEmbeddings
from texts import (
    EMBEDDER,
    LONG,
    MODELS,
    TEXTS,
    TRUNCATED,
    assert_same_bits,
    model_flags,
    output_of,
    tokenizer_of,
)

# What LangChain sends for "Hello world": tiktoken's ids.
TIKTOKEN_IDS = [[9906, 1917]]


def settings(daemon):
    url = f"http://{daemon.address}/v1"
    return {"base_url": url, "api_key": "unused", "max_retries": 0, "timeout": PATIENCE_S}


@pytest.fixture(scope="module")
def client(text_daemon):
    with openai.OpenAI(**settings(text_daemon)) as stock:
        yield stock


def vectors(client, texts, model=EMBEDDER, **options):
    data = client.embeddings.create(model=model, input=texts, **options).data
    assert [item.index for item in data] == list(range(len(data)))
    return [item.embedding for item in data]


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_both_encodings_give_the_models_vectors(text_daemon, client, options):
    assert_same_bits(vectors(client, TEXTS, **options), output_of(text_daemon, EMBEDDER, TEXTS))


def test_a_reply_names_its_model_and_counts_tokens(client):
    reply = client.embeddings.create(model=EMBEDDER, input=TEXTS, user="ignored")
    tokens = sum(len(tokenizer_of(EMBEDDER).encode(text)) for text in TEXTS)
    assert (reply.object, reply.model, reply.data[0].object) == ("list", EMBEDDER, "embedding")
    assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (tokens, tokens)


def test_a_string_is_one_input(client):
    assert vectors(client, TEXTS[0]) == vectors(client, TEXTS)[:1]


@pytest.mark.parametrize("dimensions", [1, 2, 3])  # each length of base64's padding
def test_dimensions_cut_a_vector_before_it_is_normalized(client, dimensions):
    cut = np.array(vectors(client, TEXTS))[:, :dimensions]
    options = {"encoding_format": "base64", "extra_body": {"normalize": True}}
    texts = vectors(client, TEXTS, dimensions=dimensions, **options)
    found = [np.frombuffer(base64.b64decode(text, validate=True), "<f4") for text in texts]
    np.testing.assert_allclose(found, cut / np.linalg.norm(cut, axis=1, keepdims=True), atol=1e-6)


@pytest.mark.threads
@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_2048_inputs_come_back_in_order(text_daemon, client, options):
    picks = np.random.default_rng(0).integers(len(TEXTS), size=2048)
    found = vectors(client, [TEXTS[i] for i in picks], **options)
    assert_same_bits(found, output_of(text_daemon, EMBEDDER, TEXTS)[picks])


def test_the_client_can_read_the_count_of_truncated_inputs(client):
    reply = client.embeddings.with_raw_response.create(model=EMBEDDER, input=[LONG, "a", LONG])
    assert reply.headers[TRUNCATED] == "2"


def test_the_text_models_are_listed(client):
    assert [model.id for model in client.models.list()] == list(MODELS)
    model = client.models.retrieve(EMBEDDER)
    assert (model.id, model.object, model.owned_by) == (EMBEDDER, "model", "tensord")
    with pytest.raises(openai.NotFoundError, match="unknown model 'gpt'"):
        client.models.retrieve("gpt")
    with pytest.raises(openai.BadRequestError, match="'softmax' is a model of tensors"):
        client.models.retrieve("softmax")


def test_an_unknown_model_raises_the_clients_own_error(client):
    with pytest.raises(openai.NotFoundError, match=EMBEDDER) as caught:
        vectors(client, "a", model="text-embedding-3-small")
    error = caught.value
    assert (error.type, error.param, error.code) == (
        "invalid_request_error",
        "model",
        "model_not_found",
    )


@pytest.mark.parametrize(
    ("options", "message", "param"),
    [
        ({"input": ["a", None]}, r"input\[1\]: expected a string", "input"),
        ({"input": ["a", 7]}, r"input\[1\]: expected a string", "input"),
        ({"input": [["a"]]}, r"input\[0\]: expected a token id", "input"),
        ({"encoding_format": "hex"}, "expected 'float' or 'base64'", "encoding_format"),
        ({"dimensions": 0}, "expected a whole number from 1 up", "dimensions"),
        ({"dimensions": 2.5}, "expected a whole number from 1 up", "dimensions"),
        ({"dimensions": 100000}, "'dimensions' is 100000, but must be 1 to", None),
        ({"model": "reranker"}, "'reranker' is a reranker, and this route needs an embed", "model"),
    ],
)
def test_a_bad_request_names_its_field(client, options, message, param):
    with pytest.raises(openai.BadRequestError) as caught:
        client.embeddings.create(**{"model": EMBEDDER, "input": "a"} | options)
    assert re.search(message, caught.value.body["message"])
    assert caught.value.param == param


def test_langchain_works_when_it_sends_text(text_daemon):
    options = {"model": EMBEDDER, "check_embedding_ctx_length": False}
    embeddings = OpenAIEmbeddings(**settings(text_daemon), **options)
    expected = output_of(text_daemon, EMBEDDER, TEXTS)
    assert_same_bits(embeddings.embed_documents(TEXTS), expected)
    assert_same_bits(embeddings.embed_query(TEXTS[0]), expected[0])


@pytest.mark.parametrize("ids", [TIKTOKEN_IDS, TIKTOKEN_IDS[0]], ids=["lists", "list"])
def test_token_ids_are_refused_with_the_cure_for_langchain(client, ids):
    with pytest.raises(openai.BadRequestError) as caught:
        vectors(client, ids, model="text-embedding-ada-002")
    assert "check_embedding_ctx_length=False" in caught.value.message
    assert "--allow-token-ids" in caught.value.message


def test_the_models_own_ids_work_once_allowed():
    ids = [tokenizer_of(EMBEDDER).encode(text).ids for text in TEXTS]
    with (
        Daemon(*model_flags(EMBEDDER), "--allow-token-ids") as daemon,
        openai.OpenAI(**settings(daemon)) as client,
    ):
        assert vectors(client, ids) == vectors(client, TEXTS)
        assert vectors(client, ids[0]) == vectors(client, TEXTS[0])
        with pytest.raises(openai.BadRequestError, match="9906 is outside the vocabulary"):
            vectors(client, TIKTOKEN_IDS)
