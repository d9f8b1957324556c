"""Static embeddings against sentence-transformers, whose results are in tests/fixtures."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from checkpoints import add_weight, edit, read_weights, write_weights
from daemon import Daemon, failed_start
from serving import infer, refusal, same_bits, texts

FIXTURES = Path(__file__).parents[2] / "fixtures" / "static_embeddings"
NAMES = ["plain", "model2vec"]


@pytest.fixture(scope="module")
def daemon():
    with Daemon(*(f"--model={FIXTURES / name}" for name in NAMES)) as daemon:
        yield daemon


def vectors(daemon, name, inputs, **parameters):
    return infer(daemon.client(), name, {"text": texts(inputs)}, **parameters)


@pytest.mark.parametrize("name", NAMES)
def test_static_vectors_are_the_librarys(daemon, name):
    for case in json.loads((FIXTURES / name / "expected.json").read_text()):
        got = vectors(daemon, name, case["text"], **case["parameters"])["embedding"]
        np.testing.assert_allclose(got, case["result"], rtol=0, atol=1e-5)

        for text, vector in zip(case["text"], got, strict=True):
            alone = vectors(daemon, name, [text], **case["parameters"])
            assert same_bits(alone, {"embedding": vector[None]})


def test_a_static_model_takes_long_texts_unless_its_tokenizer_cuts_them(daemon):
    long = vectors(daemon, "plain", ["a " * 100_000], truncate=False)
    np.testing.assert_allclose(
        long["embedding"], vectors(daemon, "plain", ["a"])["embedding"], 1e-6
    )

    message = refusal(daemon.client(), "model2vec", {"text": texts(["a " * 21])}, truncate=False)
    assert "the model's 20 tokens" in message


def retype(name, dtype):
    def spoil(folder):
        header, data = read_weights(folder)
        header[name]["dtype"] = dtype
        write_weights(folder, header, data)

    return spoil


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: add_weight(folder, "bias", np.ones(16)), "the weights hold 'bias'"),
        (retype("embeddings", "I8"), "tensor 'embeddings' is I8"),
        (retype("mapping", "F32"), "must hold I32 or I64"),
        (retype("mapping", "I64"), "must hold I32 or I64"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "has no tokenizer.json"),
        (lambda folder: (folder / "model.safetensors").unlink(), "has no model.safetensors"),
        (lambda folder: edit(folder / "tokenizer.json", truncation={"max_length": 0}), "of 0"),
        (lambda folder: edit(folder / "tokenizer.json", normalizer={"type": "Odd"}), "Odd"),
    ],
)
def test_what_is_refused_of_a_static_model(tmp_path, spoil, message):
    folder = shutil.copytree(FIXTURES / "model2vec", tmp_path / "m")
    spoil(folder)
    assert message in failed_start("--model", folder)
