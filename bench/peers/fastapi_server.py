"""The usual Python embedding server: fastapi_server.py ONNX_FILE TOKENIZER_FILE THREADS PORT.

Each request runs on one core, and as many run at once as there are threads, which is the quickest
way to arrange short requests.
"""

import asyncio
import base64
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from tokenizers import Tokenizer

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
tokenizer = Tokenizer.from_file(sys.argv[2])
tokenizer.no_padding()
pool = ThreadPoolExecutor(int(sys.argv[3]))


def embed(text: str) -> str:
    ids = np.array([tokenizer.encode(text).ids])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    vector = session.run(None, inputs)[0][0].mean(0)
    return base64.b64encode(vector / np.linalg.norm(vector)).decode()


async def embeddings(request: Request) -> JSONResponse:
    text = (await request.json())["input"]
    vector = await asyncio.get_running_loop().run_in_executor(pool, embed, text)
    return JSONResponse({"object": "list", "data": [{"index": 0, "embedding": vector}]})


app = FastAPI()
app.add_api_route("/v1/embeddings", embeddings, methods=["POST"])
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[4]), log_level="error", access_log=False)
