"""Scores tokens with llama.cpp: llama_scores.py IDS_AS_JSON RESULT.npz FILE.gguf...

For each file, the result has all log-probabilities after each token. Run it in .venv-llama.

The batches are small, so that it computes with its own kernels, as it does when it generates. A
build with BLAS hands larger ones to that, dequantized.
"""

import json
import sys

import numpy as np
from llama_cpp import Llama

ids, results = json.loads(sys.argv[1]), []
for path in sys.argv[3:]:
    model = Llama(
        path, n_ctx=512, n_batch=16, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False
    )
    model.eval(ids)
    results.append(Llama.logits_to_logprobs(model.scores[: len(ids)]))
    model.close()
np.savez(sys.argv[2], *results)
