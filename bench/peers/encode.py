"""Times sentence-transformers in its own process: encode.py MODEL THREADS.

Each line of input is a JSON list of texts. Each line of output is the seconds that encoding them
took, and the first vector.
"""

import json
import sys
import time

import torch
from sentence_transformers import SentenceTransformer

torch.set_num_threads(int(sys.argv[2]))
model = SentenceTransformer(sys.argv[1], device="cpu")

for line in sys.stdin:
    texts = json.loads(line)
    started = time.perf_counter()
    vectors = model.encode(texts)
    print(json.dumps([time.perf_counter() - started, vectors[0].tolist()]), flush=True)
