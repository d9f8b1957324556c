"""Calls to POST /models/NAME, and the checkpoints and answers of tests/fixtures/tasks."""

import json
import shutil
from pathlib import Path

from huggingface_hub import InferenceClient

FOLDER = Path(__file__).parents[2] / "fixtures" / "tasks"
TINY = sorted(path.parent.name for path in FOLDER.glob("*/config.json"))


def client_of(daemon, model):
    return InferenceClient(model=f"http://{daemon.address}/models/{model}")


def refusal_of(daemon, model, inputs, status=400, **parameters):
    """The message with which a request is refused."""
    reply = daemon.request("POST", f"/models/{model}", {"inputs": inputs, "parameters": parameters})
    assert reply.status == status, reply.body
    assert reply.json()["error_type"] == "validation"
    return reply.error


def recording_of(model):
    """What is known about the model, and the pipeline's reply to each of its cases."""
    lines = (FOLDER / f"{model.split('/')[-1]}.jsonl").read_bytes().splitlines()
    about, *replies = map(json.loads, lines)
    return about, replies


def assemble(model, parent):
    """The tiny checkpoints share their tokenizers. This makes a whole folder of one."""
    for part in (model, recording_of(model)[0]["tokenizer"]):
        shutil.copytree(FOLDER / part, parent / model, dirs_exist_ok=True)
    return parent / model
