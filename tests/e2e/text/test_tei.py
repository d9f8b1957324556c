"""The routes of Text Embeddings Inference, but for /rerank."""

from itertools import accumulate

import numpy as np
import pytest
from daemon import PATIENCE_S, Daemon, run
from huggingface_hub import InferenceClient
from texts import (
    EMBEDDER,
    LONG,
    QUERY,
    TEXTS,
    answer,
    assert_same_bits,
    config_of,
    model_flags,
    output_of,
    sigmoid,
    tokenizer_of,
)


def test_embed_nests_even_one_input(text_daemon):
    expected = output_of(text_daemon, EMBEDDER, TEXTS, normalize=True)
    assert_same_bits(answer(text_daemon, "/embed", inputs=TEXTS), expected)
    assert_same_bits(answer(text_daemon, "/embed", inputs=TEXTS[0]), expected[:1])


def test_embed_takes_token_ids(text_daemon):
    ids = [tokenizer_of(EMBEDDER).encode(text).ids for text in TEXTS]
    expected = answer(text_daemon, "/embed", inputs=TEXTS)
    assert answer(text_daemon, "/embed", inputs=ids) == expected
    assert answer(text_daemon, "/embed", inputs=ids[0]) == expected[:1]


@pytest.mark.parametrize(
    "options",
    [{"normalize": False}, {"dimensions": 5}, {"prompt_name": "query"}]
    + [{"truncation_direction": side} for side in ("Left", "left")],
    ids=str,
)
def test_each_option_reaches_the_model(text_daemon, options):
    found = answer(text_daemon, "/embed", model="prompted", inputs=[LONG], **options)
    expected = output_of(text_daemon, "prompted", [LONG], **{"normalize": True} | options)
    assert_same_bits(found, expected)
    assert found != answer(text_daemon, "/embed", model="prompted", inputs=[LONG])


def test_hugging_faces_client_embeds(text_daemon):
    url = f"http://{text_daemon.address}/embed"
    client = InferenceClient(url, token="unused", timeout=PATIENCE_S)
    options = {"normalize": False, "truncation_direction": "left", "dimensions": 5}
    found = client.feature_extraction(LONG, **options)
    assert_same_bits(found, output_of(text_daemon, EMBEDDER, [LONG], **options))


def assert_prediction(found, scores):
    labels = config_of("classifier")["id2label"]
    order = np.argsort(-scores)
    assert [entry["label"] for entry in found] == [labels[str(i)] for i in order]
    np.testing.assert_allclose([entry["score"] for entry in found], scores[order], rtol=1e-6)


def softmax(logits):
    powers = np.exp(logits.astype(np.float64))
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize("inputs", [QUERY, [QUERY], [QUERY, TEXTS[0]], [QUERY, ""]], ids=str)
def test_predict_takes_a_flat_list_as_one_text_or_one_pair(text_daemon, inputs):
    pairs = inputs[1:] if isinstance(inputs, list) else None
    (logits,) = output_of(text_daemon, "classifier", [QUERY], pairs)
    request = {"model": "classifier", "inputs": inputs}
    assert_prediction(answer(text_daemon, "/predict", **request), softmax(logits))
    assert_prediction(answer(text_daemon, "/predict", **request, raw_scores=True), logits)


@pytest.mark.parametrize("columns", [[TEXTS[:1]], [TEXTS], [TEXTS, TEXTS[::-1]]])
def test_predict_nests_a_batch(text_daemon, columns):
    inputs = list(zip(*columns, strict=True))
    found = answer(text_daemon, "/predict", model="classifier", inputs=inputs)
    expected = softmax(output_of(text_daemon, "classifier", *columns))
    for prediction, scores in zip(found, expected, strict=True):
        assert_prediction(prediction, scores)


def test_predict_gives_a_sigmoid_for_one_label(text_daemon):
    (entry,) = answer(text_daemon, "/predict", model="reranker", inputs=[QUERY, "a"])
    logits = output_of(text_daemon, "reranker", [QUERY], ["a"])
    assert entry["score"] == pytest.approx(sigmoid(logits).item())


@pytest.mark.parametrize(
    ("path", "inputs", "status", "message"),
    [
        ("/predict", ["a", "b", "c"], 422, 'a batch is [["a"],["b"],...]'),
        ("/predict", [["a"], ["b", "c"]], 422, "inputs[1]: single texts and pairs cannot share"),
        ("/predict", [["a", "b"], ["c"]], 422, "inputs[1]: single texts and pairs cannot share"),
        ("/predict", [["a"], []], 400, "inputs[1]: expected one text or a pair, found none"),
        ("/embed", [[5], []], 400, "inputs[1]: expected at least one token id"),
        ("/embed", [[5], "a"], 422, "inputs[1]: expected an array"),
        ("/embed", [5, 1.5], 422, "inputs: 1.5 at byte"),
        ("/embed", [-1], 422, "token id -1 is outside the vocabulary"),
    ],
)
def test_inputs_of_the_wrong_form_are_refused(text_daemon, path, inputs, status, message):
    reply = text_daemon.request("POST", path, {"inputs": inputs})
    assert reply.status == status
    assert message in reply.error


def expected_tokens(model, text, add_special_tokens):
    encoding = tokenizer_of(model).encode(text, add_special_tokens=add_special_tokens)
    columns = encoding.ids, encoding.tokens, encoding.special_tokens_mask, encoding.offsets
    offsets = [0, *accumulate(len(character.encode()) for character in text)]
    for token_id, token, is_special, (start, stop) in zip(*columns, strict=True):
        place = {"start": offsets[start], "stop": offsets[stop]}
        if is_special:
            place = dict.fromkeys(place)
        spelling = token if is_special else text[start:stop]
        yield {"id": token_id, "text": spelling, "special": bool(is_special)} | place


@pytest.mark.threads
@pytest.mark.parametrize("adds", [True, False])
@pytest.mark.parametrize("model", [EMBEDDER, "prompted"])
def test_tokenize_shows_whole_texts_with_byte_offsets(text_daemon, model, adds):
    texts = [*TEXTS, LONG]
    found = answer(text_daemon, "/tokenize", model=model, inputs=texts, add_special_tokens=adds)
    assert found == [list(expected_tokens(model, text, adds)) for text in texts]


@pytest.mark.threads
def test_tokenize_gives_the_same_in_many_slices(text_daemon):
    texts = [QUERY, (QUERY + " ") * 500, "a" + " " * 140_000 + QUERY, ""]
    found = answer(text_daemon, "/tokenize", model=EMBEDDER, inputs=texts)
    assert found == [list(expected_tokens(EMBEDDER, text, True)) for text in texts]


def test_tokenize_nests_one_input_and_is_no_inference(text_daemon):
    before = text_daemon.metric("nv_inference_request_success")
    found = answer(text_daemon, "/tokenize", inputs=QUERY)
    assert found == [list(expected_tokens(EMBEDDER, QUERY, True))]
    assert text_daemon.metric("nv_inference_request_success") == before


@pytest.mark.parametrize(
    ("model", "kind"),
    [(EMBEDDER, "embedding"), ("reranker", "reranker"), ("classifier", "classifier")],
)
def test_info_describes_the_only_text_model(model, kind):
    limits = "--max-batch-tokens=777", "--max-request-texts=9", "--max-queue-requests=55"
    with Daemon(*model_flags(model), *limits) as daemon:
        info = daemon.request("GET", "/info").json()
        assert daemon.request("GET", "/health").status == 200

    labels = config_of(model).get("id2label", {})
    details = {"id2label": labels, "label2id": {label: int(i) for i, label in labels.items()}}
    assert info.pop("tokenization_workers") >= 1
    assert info == dict.fromkeys(["model_sha", "max_batch_requests", "sha", "docker_label"]) | {
        "model_id": model,
        "served_model_name": model,
        "max_concurrent_requests": 55,
        "model_dtype": "float32",
        "model_type": {kind: {"pooling": "mean"} if kind == "embedding" else details},
        "max_input_length": config_of(model, "tokenizer_config.json")["model_max_length"],
        "max_batch_tokens": 777,
        "max_client_batch_size": 9,
        "auto_truncate": True,
        "version": run("--version").stdout.split()[-1],
    }


@pytest.mark.parametrize(
    ("precision", "dtype"), [("f16", "float16"), ("bf16", "bfloat16"), ("int8", "int8")]
)
def test_info_tells_what_the_model_computes_in(precision, dtype):
    with Daemon(*model_flags(EMBEDDER), "--device=cpu", "--precision", precision) as daemon:
        assert daemon.request("GET", "/info").json()["model_dtype"] == dtype


def test_similarity_gives_cosines_to_the_stock_client(text_daemon):
    source, *others = output_of(text_daemon, "prompted", [QUERY, *TEXTS], normalize=True)
    for path in "/similarity", "", "/":
        client = InferenceClient(model=f"http://{text_daemon.address}/models/prompted{path}")
        found = client.sentence_similarity(QUERY, TEXTS)
        np.testing.assert_allclose(found, np.dot(others, source), atol=1e-6)


@pytest.mark.parametrize(
    ("inputs", "parameters", "status", "message"),
    [
        ({"source_sentence": "a", "sentences": []}, {}, 400, "expected at least one text"),
        ({"sentences": ["a"]}, {}, 422, "source_sentence"),
        ({"source_sentence": "a", "sentences": [LONG]}, {"truncate": False}, 422, "is longer"),
        ({"source_sentence": "a", "sentences": ["b"]}, {"prompt_name": "x"}, 422, "no prompt 'x'"),
        ({"source_sentence": "a", "sentences": ["b"]}, {"top_k": 1}, 422, "'top_k' is not"),
    ],
)
def test_similarities_that_are_refused(text_daemon, inputs, parameters, status, message):
    body = {"model": EMBEDDER, "inputs": inputs, "parameters": parameters}
    reply = text_daemon.request("POST", "/similarity", body)
    assert (reply.status, message in reply.error) == (status, True), reply.error


@pytest.mark.parametrize("skips", [True, False, None])
def test_decode_is_the_tokenizers(text_daemon, skips):
    tokenizer = tokenizer_of("reranker")
    ids = [tokenizer.encode(text).ids for text in TEXTS]
    expected = tokenizer.decode_batch(ids, skip_special_tokens=skips is not False)
    body = {"model": "reranker", "skip_special_tokens": skips}
    assert answer(text_daemon, "/decode", ids=ids, **body) == expected
    assert answer(text_daemon, "/decode", ids=ids[0], **body) == expected[:1]


@pytest.mark.parametrize(
    ("ids", "status", "message"),
    [([], 400, "at least one"), ([-1], 422, "outside the vocabulary"), ("a", 422, "an array")],
)
def test_ids_that_cannot_be_decoded(text_daemon, ids, status, message):
    reply = text_daemon.request("POST", "/models/reranker/decode", {"ids": ids})
    assert (reply.status, message in reply.error) == (status, True), reply.error


@pytest.mark.parametrize(
    ("model", "route"), [(EMBEDDER, "embed"), ("reranker", "rerank"), ("classifier", "predict")]
)
def test_the_root_is_the_models_own_route(text_daemon, model, route):
    body = {"inputs": "a", "query": QUERY, "texts": TEXTS}
    expected = answer(text_daemon, f"/models/{model}/{route}", **body)
    assert answer(text_daemon, f"/models/{model}/", **body) == expected
    with Daemon(*model_flags(model)) as daemon:
        assert answer(daemon, "/", **body) == expected


def test_openais_route_has_teis_paths_too(text_daemon):
    expected = answer(text_daemon, "/v1/embeddings", model=EMBEDDER, input=TEXTS)
    assert answer(text_daemon, "/embeddings", model=EMBEDDER, input=TEXTS) == expected
    for path in "embeddings", "v1/embeddings":
        assert answer(text_daemon, f"/models/{EMBEDDER}/{path}", input=TEXTS) == expected
