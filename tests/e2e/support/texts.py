"""Tiny text models, and plain calls to them, for the tests of the text routes."""

import json
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

CHECKPOINTS = Path(__file__).parents[2] / "fixtures" / "checkpoints"
MODELS = {
    "tiny/embedder": "mpnet-embedder",
    "reranker": "bert-reranker",
    "classifier": "distilbert-classifier",
    "prompted": "qwen3-embedder",
}
EMBEDDER = "tiny/embedder"
TRUNCATED = "Tensord-Truncated-Inputs"

TEXTS = ["the quick brown fox", "a", "Café, 中文 and 🙂", "one\0two", "", "it was a very good film"]
QUERY = "what is it"
LONG = "the first words " + "and so on " * 300 + "until the last"


def model_flags(*names):
    return [f"--model={name}={CHECKPOINTS / MODELS[name]}" for name in names or MODELS]


def tokenizer_of(name):
    tokenizer = Tokenizer.from_file(str(CHECKPOINTS / MODELS[name] / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def answer(daemon, path, **body):
    """The JSON of a reply that must succeed."""
    reply = daemon.request("POST", path, body)
    assert reply.status == 200, reply.body
    assert reply.headers["Content-Type"] == "application/json"
    return reply.json()


def bytes_input(name, texts):
    return {"name": name, "shape": [len(texts)], "datatype": "BYTES", "data": texts}


def output_of(daemon, model, texts, pairs=None, **parameters):
    """What the model computes, by the Open Inference Protocol: the other routes must agree."""
    inputs = [bytes_input("text", texts), *([bytes_input("text_pair", pairs)] if pairs else [])]
    reply = answer(daemon, f"/v2/models/{model}/infer", inputs=inputs, parameters=parameters)
    (output,) = reply["outputs"]
    return np.array(output["data"], np.float32).reshape(output["shape"])


def assert_same_bits(found, expected):
    np.testing.assert_array_equal(np.array(found, np.float32), expected, strict=True)


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits.astype(np.float64)))


def ranking_of(daemon, documents):
    """The documents' indices and logits for QUERY, best first."""
    logits = output_of(daemon, "reranker", [QUERY] * len(documents), documents)[:, 0]
    order = np.argsort(-logits, kind="stable")
    return order.tolist(), logits[order]


def config_of(name, file="config.json"):
    return json.loads((CHECKPOINTS / MODELS[name] / file).read_text())
