"""Checkpoints with seeded variations of their settings: each gets the answers of
sentence-transformers and transformers, or a refusal that names a setting that we lack.

$TENSORD_FIRST_VARIATION chooses other seeds.
"""

import json
import os
import re
import subprocess
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from daemon import Daemon, failed_start

PEER_PYTHON = Path(__file__).parents[3] / ".venv-peers" / "bin" / "python"
GENERATOR = Path(__file__).with_name("checkpoint_variations.py")
FIRST_SEED = int(os.environ.get("TENSORD_FIRST_VARIATION", 0))
ANSWERED_SHARE = 0.5
JUDGED_SHARE = 5 / 7  # the reference itself fails on about a sixth

# How many of which model types. One that is named twice comes twice as often.
SWEEPS = [
    (700, "bert distilbert roberta xlm-roberta camembert mpnet llama qwen2 qwen3 modernbert "
          "modernbert"),
    (150, "albert deberta-v2 deberta-v2 electra gemma3_text gte nomic_bert"),
]  # fmt: skip

pytestmark = [pytest.mark.full, pytest.mark.unsanitized]

NUMBERS = {
    "/embed": lambda reply: reply,
    "/v1/embeddings": lambda reply: [item["embedding"] for item in reply["data"]],
    "/rerank": lambda reply: [x["score"] for x in sorted(reply, key=lambda x: x["index"])],
    "/predict": lambda reply: [x["score"] for x in sorted(reply, key=lambda x: x["label"])],
}


def numbers_of(route, reply, shape):
    if route != "/embed_sparse":
        return np.array(NUMBERS[route](reply))

    vectors = np.zeros(shape)
    for vector, entries in zip(vectors, reply, strict=True):
        vector[[x["index"] for x in entries]] = [x["value"] for x in entries]
    return vectors


def first_objection(folder, calls):
    """The refusal or the wrong answer that comes first, or None."""
    with ExitStack() as stack:
        try:
            daemon = stack.enter_context(Daemon("--model", f"m={folder}"))
        except AssertionError:
            return failed_start("--model", f"m={folder}").partition("error: ")[2]

        for call in calls:
            reply = daemon.request("POST", call["route"], call["body"])
            if reply.status != 200:
                return reply.body.decode()

            wanted = np.array(call["answer"])
            got = numbers_of(call["route"], reply.json(), wanted.shape)
            if got.shape != wanted.shape or not np.allclose(got, wanted, rtol=1e-4, atol=1e-4):
                return f"wrong: {got.ravel()[-3:]} for {wanted.ravel()[-3:]}"
    return None


def judge(folder):
    """Either "answered", "refused", "no reference", or what is wrong."""
    expected = json.loads((folder / "expected.json").read_text())
    objection = first_objection(folder, expected["calls"])
    if not expected["calls"]:
        return "no reference"
    if not objection:
        return "answered"
    if any(re.search(excuse, objection) for excuse in expected["excuses"]):
        return "refused"
    return f"{objection} {expected['notes']}"


@pytest.mark.parametrize(("count", "model_types"), SWEEPS, ids=["bert...", "albert..."])
def test_each_variation_gets_the_reference_answer_or_a_refusal(tmp_path, count, model_types):
    if not PEER_PYTHON.exists():
        pytest.skip("this needs .venv-peers, which scripts/test --full installs")
    command = [PEER_PYTHON, GENERATOR, tmp_path, str(FIRST_SEED), str(count), *model_types.split()]
    subprocess.run(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}, check=True)

    verdicts = {folder.name: judge(folder) for folder in tmp_path.iterdir()}
    fair = ("answered", "refused", "no reference")
    assert {seed: verdict for seed, verdict in verdicts.items() if verdict not in fair} == {}
    counts = Counter(verdicts.values())
    assert counts["answered"] > ANSWERED_SHARE * count
    assert counts["answered"] + counts["refused"] >= JUDGED_SHARE * count
