"""POST /models/NAME for embedders, classifiers and generators, and what all tasks share."""

import gzip
import json

import numpy as np
import pytest
from huggingface_hub.errors import ValidationError
from scripted import ENDLESS, GREETING, GREETING_PIECES, SPLIT
from tasks import client_of, refusal_of
from texts import (
    CHECKPOINTS,
    EMBEDDER,
    LONG,
    MODELS,
    TEXTS,
    TRUNCATED,
    answer,
    assert_same_bits,
    sigmoid,
)

LABELS = ["bad", "fair", "good"]


def recorded(model):
    """What transformers gives for single texts, and for pairs."""
    return json.loads((CHECKPOINTS / MODELS[model] / "expected.json").read_text())


def test_an_embedder_answers_as_on_embed(text_daemon):
    found = client_of(text_daemon, EMBEDDER).feature_extraction(TEXTS, dimensions=4)
    expected = answer(text_daemon, "/embed", inputs=TEXTS, dimensions=4)
    assert_same_bits(found, np.array(expected, np.float32))


@pytest.mark.parametrize(
    ("function", "apply"),
    [(None, lambda x: np.exp(x) / np.exp(x).sum()), ("sigmoid", sigmoid), ("none", lambda x: x)],
)
def test_a_text_gets_the_scores_of_transformers(text_daemon, function, apply):
    client, (case, _) = client_of(text_daemon, "classifier"), recorded("classifier")
    for text, logits in zip(case["text"], np.array(case["result"]), strict=True):
        found = client.text_classification(text, top_k=2, function_to_apply=function)
        best = np.argsort(-logits)[:2]
        assert [element.label for element in found] == [LABELS[i] for i in best]
        assert [element.score for element in found] == pytest.approx(apply(logits)[best], abs=1e-4)


def test_a_reranker_scores_a_list_of_pairs(text_daemon):
    _, case = recorded("reranker")
    pairs = [
        {"text": a, "text_pair": b} for a, b in zip(case["text"], case["text_pair"], strict=True)
    ]
    found = [label["score"] for [label] in answer(text_daemon, "/models/reranker", inputs=pairs)]
    assert found == pytest.approx(sigmoid(np.array(case["result"])[:, 0]), abs=1e-4)


def test_a_long_text_is_cut_with_a_sign_or_refused(text_daemon):
    reply = text_daemon.request("POST", "/models/classifier", {"inputs": [LONG, "a"]})
    assert (len(reply.json()), reply.headers[TRUNCATED]) == (2, "1")
    assert "48" in refusal_of(text_daemon, "classifier", LONG, truncate=False)


def test_a_body_may_be_compressed(text_daemon):
    body, headers = gzip.compress(b'{"inputs": "a"}'), {"Content-Encoding": "gzip"}
    reply = text_daemon.request("POST", "/models/classifier", body, headers)
    assert reply.json() == answer(text_daemon, "/models/classifier", inputs="a")


@pytest.mark.parametrize(
    ("inputs", "parameters", "message"),
    [
        (None, {}, "inputs: this field is required"),
        ([], {}, "inputs: expected at least one"),
        (["a", 1], {}, "inputs[1]: expected a string, found 1"),
        ({"text": "a"}, {}, "inputs.text_pair: this field is required"),
        ("a", {"top_k": 0}, "parameters.top_k: expected a whole number from 1 up, found 0"),
        ("a", {"stride": 3}, "'stride' is not supported here; expected one of: truncate,"),
        ("a", {"function_to_apply": "tanh"}, "'tanh' is not supported; expected 'softmax'"),
        ("a", {"truncate": []}, "parameters.truncate: expected a number, a string, true or"),
        ("a", {"candidate_labels": ["x"]}, "needs a model with the label 'entailment'"),
    ],
)
def test_a_refusal_names_the_field(text_daemon, inputs, parameters, message):
    assert message in refusal_of(text_daemon, "classifier", inputs, **parameters)


@pytest.mark.parametrize("body", [b"", b"\x89PNG\r\n", b'"a"'])
def test_a_text_task_takes_no_file(text_daemon, body):
    reply = text_daemon.request("POST", "/models/classifier", body)
    assert reply.status == 400
    assert "is text-classification, so the body must be JSON" in reply.error


def test_a_model_must_exist_and_have_a_task(text_daemon):
    assert "unknown model 'absent'" in refusal_of(text_daemon, "absent", "a", 404)
    assert "call /v2/models/softmax/infer" in refusal_of(text_daemon, "softmax", "a")


# Text generation


def test_a_generator_continues_a_prompt(reciter):
    client = client_of(reciter, "reciter")
    assert client.text_generation("Hi") == GREETING
    assert client.text_generation("Hi", return_full_text=True, stop=[" world"]) == "HiHello, dear"

    details = client.text_generation("Hi", details=True, max_new_tokens=2).details
    assert (details.finish_reason, details.generated_tokens) == ("length", 2)
    assert [token.text for token in details.tokens] == GREETING_PIECES[:2]
    assert client.text_generation(ENDLESS, details=True).details.generated_tokens == 100


def test_a_stream_has_an_event_for_each_token(reciter):
    client = client_of(reciter, "reciter")
    events = list(client.text_generation("Hi", stream=True, details=True))
    assert [event.token.text for event in events] == [*GREETING_PIECES, ""]
    assert (events[-1].generated_text, events[-1].details.finish_reason) == (GREETING, "eos_token")
    assert "".join(client.text_generation(SPLIT, stream=True)) == "café 🙂"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("option", [{"best_of": 2}, {"max_new_tokens": 0}, {"adapter_id": "a"}])
def test_the_client_raises_its_own_error(reciter, option, stream):
    with pytest.raises(ValidationError, match=next(iter(option))):
        client_of(reciter, "reciter").text_generation("Hi", stream=stream, **option)
