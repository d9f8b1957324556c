"""A tiny model for each task, named for what it does."""

from pathlib import Path

from speech import write_whisper
from tasks import assemble

FIXTURES = Path(__file__).parents[2] / "fixtures"
READY_MADE = {
    "embed": "checkpoints/mpnet-embedder",
    "rerank": "checkpoints/bert-reranker",
    "classify": "checkpoints/distilbert-classifier",
    "sparse": "retrievers/splade-bert",
    "rewrite": "generators/t5",
    "recognize": "images/resnet-classifier",
    "detect": "images/detr",
    "caption": "images/clip",
    "picture": "images/vit-embedder",
}
IN_PARTS = {
    "entities": "bert.entities",
    "answer": "bert.answers",
    "fill": "bert.masks",
    "judge": "bert.candidates",
}


def flags_for_every_task(folder, reciter_folder):
    sources = {name: FIXTURES / path for name, path in READY_MADE.items()}
    sources |= {name: assemble(model, folder) for name, model in IN_PARTS.items()}
    sources |= {"chat": reciter_folder, "hear": write_whisper(folder / "whisper")}
    return [f"--model={name}={source}" for name, source in sources.items()]
