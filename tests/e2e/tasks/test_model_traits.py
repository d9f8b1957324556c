"""What /admin/models and /v1/models tell of each model."""

import json

import pytest
from daemon import Daemon
from encoder_decoders import GENERATORS, write_checkpoint
from tasks import assemble
from texts import CHECKPOINTS

KEYS = ["task", "pooling", "width", "limits", "precision"]


def texts_of(tokens):
    return {"input_tokens": tokens, "request_texts": 7}


EXPECTED = {
    "bert-embedder": ["feature-extraction", "mean", 16, texts_of(48), "f32"],
    "bert-reranker": ["text-ranking", None, None, texts_of(48), "f32"],
    "bert.entities": ["token-classification", None, None, texts_of(96), "f32"],
    "bert.answers": ["question-answering", None, None, texts_of(96), "f32"],
    "bert.masks": ["fill-mask", "mean", 8, texts_of(96), "f32"],
    "llama-sharded-bf16": [
        "text-generation",
        "last_token",
        16,
        texts_of(48) | {"context_tokens": 48},
        "auto",
    ],
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    parent = tmp_path_factory.mktemp("traits")
    folders = [assemble(name, parent) if "." in name else CHECKPOINTS / name for name in EXPECTED]
    flags = "--max-request-texts=7", "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"
    with Daemon(*flags, *(f"--model={folder}" for folder in folders)) as daemon:
        yield daemon


def traits_of(entry):
    return [entry.get(key) for key in KEYS]


def test_openais_list_has_each_model_with_a_task(served):
    listed = served.request("GET", "/v1/models").json()["data"]
    assert {entry["id"]: traits_of(entry) for entry in listed} == EXPECTED
    for entry in listed:
        assert served.request("GET", f"/v1/models/{entry['id']}").json() == entry


def test_the_admins_list_has_the_same(served):
    listed = {entry["name"]: entry for entry in served.admin("GET", "models").json()["models"]}
    assert traits_of(listed["softmax"]) == [None, None, None, None, "auto"]
    for name, traits in EXPECTED.items():
        assert traits_of(listed[name]) == traits
        assert traits_of(served.admin("GET", f"models/{name}").json()) == traits


def test_the_precision_is_the_one_in_effect():
    with Daemon("--precision=int8", f"--model={CHECKPOINTS / 'bert-embedder'}") as daemon:
        assert daemon.request("GET", "/v1/models/bert-embedder").json()["precision"] == "int8"


def test_a_model_of_images_shows_their_limit():
    folders = [CHECKPOINTS.parent / "images" / name for name in ("clip", "detr", "vit-embedder")]
    with Daemon("--max-image-pixels=999", *(f"--model={folder}" for folder in folders)) as daemon:
        listed = {
            entry["id"]: entry for entry in daemon.request("GET", "/v1/models").json()["data"]
        }

    config = json.loads((folders[2] / "config.json").read_text())
    assert listed["vit-embedder"]["width"] == config["hidden_size"]
    assert traits_of(listed["detr"]) == [
        "object-detection",
        None,
        None,
        {"image_pixels": 999},
        "f32",
    ]
    assert listed["clip"]["task"] == "zero-shot-image-classification"
    assert set(listed["clip"]["limits"]) == {"input_tokens", "request_texts", "image_pixels"}


def test_an_encoder_decoder_shows_the_limit_of_each_side(tmp_path):
    bart = GENERATORS["bart"]
    write_checkpoint(tmp_path / "bart", bart)
    with Daemon("--model", tmp_path / "bart") as daemon:
        limits = daemon.request("GET", "/v1/models/bart").json()["limits"]
    positions = bart.config["max_position_embeddings"]
    assert limits == {"input_tokens": positions, "context_tokens": positions}
