"""LangChain's and LlamaIndex's classes for TEI, which live in an environment of their own."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from daemon import Daemon
from texts import EMBEDDER, QUERY, assert_same_bits, model_flags, output_of, ranking_of, sigmoid

HERE = Path(__file__).parent
PYTHON = HERE.parents[2] / ".venv-frameworks" / "bin" / "python"
TEXTS = ["the quick brown fox", "Café, 中文 and 🙂", "it was a very good film"]


@pytest.mark.full
@pytest.mark.skipif(not PYTHON.exists(), reason="scripts/test --full installs the frameworks")
def test_they_embed_and_rerank():
    env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    with Daemon(*model_flags(EMBEDDER, "reranker")) as daemon:
        command = [PYTHON, HERE / "framework_calls.py", f"http://{daemon.address}", QUERY, *TEXTS]
        found = json.loads(subprocess.check_output(command, env=env, timeout=120))
        vectors = output_of(daemon, EMBEDDER, TEXTS, normalize=True)
        order, logits = ranking_of(daemon, TEXTS)

    assert_same_bits(found["embeddings"], np.stack([vectors] * 3))
    best, scores = zip(*found["best"], strict=True)
    assert list(best) == [TEXTS[i] for i in order[:2]]
    np.testing.assert_allclose(scores, sigmoid(logits[:2]), atol=1e-6)
