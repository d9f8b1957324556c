"""A field of a text request that would change the answer is applied or refused."""

import json
import shutil

import cohere
import httpx
import openai
import pytest
from daemon import PATIENCE_S, Daemon
from texts import CHECKPOINTS, LONG, MODELS, QUERY, TEXTS, answer, tokenizer_of

TEXT = "the quick brown fox"
PROMPTS = {
    "bare": {},
    "both": {"query": "what ", "document": "a good ", "passage": "so on "},
    "passages": {"query": "what ", "passage": "so on "},
    "own": {"query": "what ", "search_query": "last ", "clustering": "film ", "sts": "first "},
    "default": {"query": "", "document": "a good ", "usual": "words "},
}


@pytest.fixture(scope="module")
def prompted(tmp_path_factory):
    """One embedder under each name of PROMPTS, with those prompts."""
    folder = tmp_path_factory.mktemp("prompted")
    for name, prompts in PROMPTS.items():
        shutil.copytree(CHECKPOINTS / MODELS["prompted"], folder / name)
        config = {
            "prompts": prompts,
            "default_prompt_name": "usual" if "usual" in prompts else None,
        }
        (folder / name / "config_sentence_transformers.json").write_text(json.dumps(config))
    with Daemon(*(f"--model={folder / name}" for name in PROMPTS)) as daemon:
        yield daemon


def vector(daemon, text=TEXT, **fields):
    return answer(daemon, "/v1/embeddings", input=text, **fields)["data"][0]["embedding"]


@pytest.mark.parametrize(
    ("model", "words", "prompt"),
    [
        ("both", ["query", "search_query", "retrieval.query"], "what "),
        ("both", ["document", "search_document", "retrieval.passage"], "a good "),
        ("both", ["passage"], "so on "),
        ("both", ["classification", "clustering", "separation", "text-matching"], ""),
        ("bare", ["query", "document", "passage", "clustering"], ""),
        ("passages", ["document"], ""),  # as encode_document() has it
        ("own", ["search_query"], "last "),
        ("own", ["clustering"], "film "),
        ("own", ["sts"], "first "),
        ("default", ["query"], ""),
        ("default", ["passage"], "a good "),
        ("default", ["clustering"], "words "),
    ],
)
def test_the_type_of_an_input_picks_its_prompt(prompted, model, words, prompt):
    expected = vector(prompted, prompt + TEXT, model="bare")
    assert (expected == vector(prompted, model="bare")) == (prompt == "")
    for fields in ({key: word} for key in ("input_type", "task") for word in words):
        assert vector(prompted, model=model, **fields) == expected
    tei = {"inputs": TEXT, "input_type": words[0]}
    assert answer(prompted, f"/models/{model}/embed", **tei) == answer(
        prompted, "/models/bare/embed", inputs=prompt + TEXT
    )


def test_a_named_prompt_outranks_the_type(prompted):
    found = vector(prompted, model="both", input_type="query", prompt_name="passage")
    assert found == vector(prompted, "so on " + TEXT, model="bare")


def test_an_unknown_type_raises_the_clients_own_error(prompted):
    with (
        openai.OpenAI(base_url=f"http://{prompted.address}/v1", api_key="unused") as client,
        pytest.raises(openai.BadRequestError, match="input_type: 'image' is unknown") as caught,
    ):
        client.embeddings.create(model="both", input=TEXT, extra_body={"input_type": "image"})
    assert caught.value.param == "input_type"


@pytest.mark.parametrize("key", ["input_type", "prompt_name"])
def test_a_prompt_cannot_go_before_token_ids(prompted, key):
    reply = prompted.request("POST", "/models/both/embed", {"inputs": [5, 6], key: "query"})
    assert reply.status == 422
    assert reply.error.startswith(f"{key}: the prompt 'query' cannot go before token ids")


def test_tokenize_adds_a_prompt_that_is_named(prompted):
    path = "/models/both/tokenize"
    found = answer(prompted, path, inputs=TEXT, prompt_name="query")
    assert found == answer(prompted, path, inputs="what " + TEXT)
    reply = prompted.request("POST", path, {"inputs": TEXT, "prompt_name": "absent"})
    assert "has no prompt 'absent'" in reply.error


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"output_dimension": 3}, {"dimensions": 3}),
        ({"output_dimension": 3, "dimensions": 3}, {"dimensions": 3}),
        ({"normalized": True}, {"normalize": True}),
        ({"normalized": False}, {"normalize": False}),
        ({"embedding_type": "base64"}, {"encoding_format": "base64"}),
        ({"truncate": "START"}, {"truncation_direction": "left"}),
        ({"truncate": "END"}, {"truncation_direction": "right"}),
        ({"truncate": "NONE"}, {"truncate": False}),
        ({"truncation": False}, {"truncate": False}),
        ({"embedding_type": ["float"], "output_dtype": "float", "late_chunking": False}, {}),
        ({"parameters": {}, "add_special_tokens": True, "input_type": None, "user": "u"}, {}),
    ],
    ids=str,
)
def test_other_apis_spellings_mean_the_same(text_daemon, theirs, ours):
    def reply(fields):
        return text_daemon.request("POST", "/v1/embeddings", {"input": LONG} | fields).body

    assert reply(theirs) == reply(ours)


BODIES = {
    "/v1/embeddings": {"input": TEXT},
    "/embed": {"inputs": TEXT},
    "/predict": {"inputs": TEXT, "model": "classifier"},
    "/rerank": {"query": QUERY, "texts": TEXTS},
    "/v1/rerank": {"query": QUERY, "documents": [*TEXTS, LONG]},
}


@pytest.mark.parametrize(
    ("path", "fields", "message"),
    [
        ("/v1/embeddings", {"late_chunking": True}, "only false"),
        ("/v1/embeddings", {"return_multivector": True}, "only false"),
        ("/v1/embeddings", {"add_special_tokens": False}, "only true"),
        ("/v1/embeddings", {"output_dtype": "int8"}, "only 'float'"),
        ("/v1/embeddings", {"embedding_types": ["ubinary"]}, "only 'float'"),
        ("/v1/embeddings", {"embedding_type": "binary"}, "expected 'float' or 'base64'"),
        ("/v1/embeddings", {"embedding_type": ["float", "binary"]}, "expected no second value"),
        ("/v1/embeddings", {"truncate": "MIDDLE"}, "expected true, false, 'NONE'"),
        ("/v1/embeddings", {"truncate_prompt_tokens": 5}, "this field is not supported"),
        ("/v1/embeddings", {"dimensions": 3, "output_dimension": 4}, "an earlier field"),
        ("/v1/embeddings", {"input_type": "query", "task": "passage"}, "an earlier field"),
        ("/embed", {"truncation_direction": "right", "truncate": "START"}, "an earlier field"),
        ("/embed", {"encoding_format": "base64"}, "only 'float'"),
        ("/embed", {"parameters": {"normalize": False}}, "'normalize' is not supported"),
        ("/predict", {"parameters": {"function_to_apply": "none"}}, "'function_to_apply' is not"),
        ("/predict", {"top_k": 1}, "this field is not supported"),
        ("/rerank", {"documents": ["a"]}, "this field is not supported"),
        ("/rerank", {"instruction": "be brief"}, "this field is not supported"),
        ("/v1/rerank", {"top_n": 1, "top_k": 2}, "an earlier field"),
        ("/v1/rerank", {"return_embeddings": True}, "only false"),
        ("/v1/rerank", {"relevant_spans": {"mode": "enabled"}}, "only the mode 'disabled'"),
        ("/v1/rerank", {"max_chunks_per_doc": 2}, "a document is too long"),
    ],
    ids=str,
)
def test_what_cannot_be_applied_is_refused_by_name(text_daemon, path, fields, message):
    reply = text_daemon.request("POST", path, BODIES[path] | fields)
    assert reply.status == (400 if path.startswith("/v1") else 422)
    assert f"{list(fields)[-1]}: {message}" in reply.body.decode()


@pytest.mark.parametrize(
    "fields",
    [
        {"documents": TEXTS, "max_chunks_per_doc": 10},
        {"documents": [LONG], "max_chunks_per_doc": 1},
        {"documents": TEXTS, "relevant_spans": {"mode": "disabled"}, "priority": 3},
    ],
    ids=["chunks", "one chunk", "spans"],
)
def test_a_setting_that_changes_no_score_is_taken(text_daemon, fields):
    plain = answer(text_daemon, "/v1/rerank", query=QUERY, documents=fields["documents"])
    assert answer(text_daemon, "/v1/rerank", query=QUERY, **fields)["results"] == plain["results"]


@pytest.mark.parametrize("key", ["top_n", "top_k"])
def test_teis_reranking_takes_a_count_too(text_daemon, key):
    whole = answer(text_daemon, "/rerank", **BODIES["/rerank"])
    assert answer(text_daemon, "/rerank", **BODIES["/rerank"], **{key: 2}) == whole[:2]


def test_each_document_is_cut_to_coheres_limit(text_daemon):
    start = "the quick"
    count = len(tokenizer_of("reranker").encode(start, add_special_tokens=False))
    with httpx.Client(timeout=PATIENCE_S) as transport:
        url = f"http://{text_daemon.address}"
        client = cohere.ClientV2("unused", base_url=url, httpx_client=transport)

        def results(documents, **options):
            return client.rerank(
                model="reranker", query=QUERY, documents=documents, **options
            ).results

        assert results([TEXT, "a"], max_tokens_per_doc=count) == results([start, "a"])
        assert results([TEXT, "a"]) != results([start, "a"])
