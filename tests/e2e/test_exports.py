"""BERT, DistilBERT and RoBERTa as PyTorch's exporters write them, against ONNX Runtime."""

from pathlib import Path

import numpy as np
import pytest
from daemon import Daemon
from serving import infer, plan_of, refusal, run_session, runtime_session, same_bits

FILES = sorted((Path(__file__).parents[1] / "fixtures" / "exports").glob("*.onnx"))

pytestmark = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def exports():
    flags = [flag for path in FILES for flag in ("--model", path)]
    with Daemon(*flags, "--device", "cpu", "--log-level", "debug") as daemon:
        yield daemon


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(2, 50, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


@pytest.mark.parametrize("length", [1, 13, 38])
def test_results_match_under_any_mask(exports, path, length):
    inputs = tokens(5, length)
    inputs["attention_mask"][1, 4:] = 0
    inputs["input_ids"][1, 4:] = 1
    inputs["attention_mask"][2, :-3] = 0
    inputs["attention_mask"][3, 1::2] = 0
    inputs["attention_mask"][4] = 0

    got = infer(exports.client(), path.stem, inputs)
    for name, expected in run_session(runtime_session(path), inputs).items():
        np.testing.assert_allclose(got[name], expected, rtol=0, atol=1e-4, strict=True)


def test_every_form_reaches_the_same_plan(exports, path):
    ops = [step["op"] for step in plan_of(exports, path.stem) if step["op"] != "where"]
    layer = ["linear", "attention", "linear", "layer_norm", "linear", "linear", "layer_norm"]
    head = ["gather", "linear", "linear", "unpack", "unpack"]
    assert ops[-19:] == [*layer, *layer, *head]
    assert "sequence,sequence" not in exports.log(), "a mask was spread over the queries"


def test_rows_are_items_and_keep_their_bits_alone(exports, path):
    inputs = tokens(3, 9)
    before = exports.metric("nv_inference_count", model=path.stem)
    together = infer(exports.client(), path.stem, inputs)
    assert exports.metric("nv_inference_count", model=path.stem) == before + 3

    alone = infer(exports.client(), path.stem, {name: x[2:] for name, x in inputs.items()})
    assert same_bits(alone, {name: y[2:] for name, y in together.items()})


def test_a_sequence_past_the_last_position_is_refused(exports, path):
    assert "too long" in refusal(exports.client(), path.stem, tokens(1, 41))
