"""A checkpoint's files as people have them, and as they break."""

import json
import shutil
import struct

import numpy as np
import pytest
from checkpoints import assert_unchanged, copy, edit, embed, read_weights, write_weights
from daemon import Daemon, failed_start
from serving import refusal, texts

WORDS = "embeddings.word_embeddings.weight"


@pytest.fixture
def folder(tmp_path):
    return copy("bert-embedder", tmp_path)


def test_files_from_windows(folder):
    for path in folder.rglob("*.json"):
        if path.name != "expected.json":
            path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert_unchanged(folder)


def test_the_oldest_layout_and_names(folder):
    header, data = read_weights(folder)
    renames = {"LayerNorm.weight": "LayerNorm.gamma", "LayerNorm.bias": "LayerNorm.beta"}
    for new, old in renames.items():
        header = {name.replace(new, old): entry for name, entry in header.items()}
    write_weights(folder, header, data)

    (folder / "0_Transformer").mkdir()
    for pattern in ["config.json", "model.safetensors", "tokenizer*", "sentence_bert_config.json"]:
        for path in folder.glob(pattern):
            shutil.move(path, folder / "0_Transformer")
    modules = json.loads((folder / "modules.json").read_text())
    modules[0]["path"] = "0_Transformer"
    (folder / "modules.json").write_text(json.dumps(modules))
    assert_unchanged(folder)


def test_rotary_settings_as_transformers_4_wrote_them(tmp_path):
    folder = copy("llama-sharded-bf16", tmp_path)
    rope = json.loads((folder / "config.json").read_text())["rope_parameters"]
    edit(
        folder / "config.json",
        rope_parameters=None,
        rope_theta=rope.pop("rope_theta"),
        rope_scaling=rope,
    )
    assert_unchanged(folder)


@pytest.mark.parametrize(
    ("sentence", "tokenizer", "limit"), [(20, 9, 20), (None, 9, 9), (999, 9, 48), (None, 1e30, 48)]
)
def test_max_seq_length_outranks_the_tokenizer_but_not_the_positions(
    folder, sentence, tokenizer, limit
):
    edit(folder / "sentence_bert_config.json", max_seq_length=sentence)
    edit(folder / "tokenizer_config.json", model_max_length=tokenizer)
    with Daemon("--model", folder) as daemon:
        message = refusal(daemon.client(), "m", {"text": texts(["a " * 99])}, truncate=False)
    assert f"the model's {limit} tokens" in message


def test_a_result_that_is_not_finite_is_an_error(folder):
    header, data = read_weights(folder)
    start = header["encoder.layer.1.output.LayerNorm.bias"]["data_offsets"][0]
    write_weights(folder, header, data[:start] + struct.pack("<f", np.inf) + data[start + 4 :])
    with Daemon("--model", folder) as daemon:
        message = refusal(daemon.client(), "m", {"text": texts(["a"])}, status=500)
    assert message == "input 0: the model's result is not finite"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": [96, 17]}, "it is F32 [96,17], which takes 6528 bytes, but has 6144"),
        ({"shape": [2**40, 2**40]}, "overflows"),
        ({"shape": [-96, -16]}, "negative dimension"),
        ({"data_offsets": [2**62, 2**62 + 6144]}, "model.safetensors is truncated"),
        ({"data_offsets": [6144, 0]}, "two data_offsets in order"),
        ({"data_offsets": [4, 6148]}, "two tensors overlap"),
        ({"dtype": "F8_E4M3"}, "use a checkpoint that is not quantized"),
        ({"shape": [48, 32]}, "they do not broadcast"),
        (None, "the weights have no tensor"),
    ],
)
def test_a_lying_header(folder, change, message):
    header, data = read_weights(folder)
    entry = header.pop(WORDS)
    write_weights(folder, header | ({WORDS: entry | change} if change else {}), data)
    assert message in failed_start("--model", folder)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: whole[:5], "is truncated"),
        (lambda whole: whole[:100], "is truncated"),
        (lambda whole: whole[:-1], "is truncated"),
        (lambda whole: b"\xff" * 8 + whole[8:], "its header claims 18446744073709551615 bytes"),
        (lambda whole: whole[:8] + b"[" + whole[9:], "has a damaged header"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_damaged_weights(folder, damage, message):
    path = folder / "model.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    assert message in failed_start("--model", folder)


def test_a_missing_shard(tmp_path):
    folder = copy("llama-sharded-bf16", tmp_path)
    shard = next(folder.glob("model-00002*"))
    shard.unlink()
    assert f"cannot open {shard}" in failed_start("--model", folder)


def test_pickle_weights(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert "save it again with save_pretrained()" in failed_start("--model", folder)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"model_type": "t5"}, "qwen3, and no other; export it to ONNX"),
        ("config.json", {"auto_map": {"AutoModel": "a.B"}}, "Python code of its own"),
        ("config.json", {"position_embedding_type": "alibi"}, 'is "alibi", which tensord lacks'),
        ("config.json", {"hidden_act": "mish"}, "'hidden_act' is \"mish\""),
        ("config.json", {"num_attention_heads": 3}, "do not split into 3 heads"),
        ("config.json", {"num_attention_heads": 0}, "must be a whole number from 1 up"),
        ("config.json", {"num_hidden_layers": None}, "config.json has no 'num_hidden_layers'"),
        ("config.json", {"num_hidden_layers": 2**30}, "no tensor 'encoder.layer.2."),
        ("config.json", {"layer_norm_eps": "small"}, "'layer_norm_eps' must be a number"),
        ("sentence_bert_config.json", {"tokenizer_args": {"a": 1}}, "'tokenizer_args' is {"),
        ("sentence_bert_config.json", {"modality_config": {"message": {}}}, "'modality_config' is"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "'pooling_mode' is \"median\""),
        (
            "config_sentence_transformers.json",
            {"default_prompt_name": "x"},
            "not among its prompts",
        ),
    ],
)
def test_settings_that_cannot_be_honoured(folder, file, changes, message):
    edit(folder / file, **changes)
    assert message in failed_start("--model", folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"type": "sentence_transformers.models.LSTM"}, 'models.LSTM", which tensord lacks'),
        ({"type": "sentence_transformers.models.Dense"}, "its Dense takes sentence_embedding"),
        ({"path": "../1_Pooling"}, "outside the model's folder"),
        ({"path": "lost"}, "lost/config.json is missing"),
    ],
)
def test_modules_that_cannot_be_honoured(folder, change, message):
    modules = json.loads((folder / "modules.json").read_text())
    modules[1] |= change
    (folder / "modules.json").write_text(json.dumps(modules))
    assert message in failed_start("--model", folder)


@pytest.mark.parametrize(
    ("head", "message"),
    [("MultipleChoice", "chooses among texts"), ("TokenClassification", "'pre_classifier.")],
)
def test_another_head_is_not_served_as_an_embedder(head, message, tmp_path):
    folder = copy("distilbert-classifier", tmp_path)
    edit(folder / "config.json", architectures=[f"DistilBertFor{head}"])
    assert message in failed_start("--model", folder)


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ("config.json", "has no config.json"),
        ("model.safetensors", "has no model.safetensors, model.onnx"),
        ("tokenizer.json", "tokenizer.json"),
    ],
)
def test_a_missing_file(folder, lost, message):
    (folder / lost).unlink()
    assert message in failed_start("--model", folder)


def test_the_settings_file_under_an_old_name(folder):
    edit(folder / "sentence_bert_config.json", max_seq_length=12)
    expected = embed(folder, text=["fox " * 30])
    (folder / "sentence_bert_config.json").rename(folder / "sentence_distilbert_config.json")
    np.testing.assert_array_equal(embed(folder, text=["fox " * 30]), expected)


def test_a_tokenizer_that_gives_no_token_types(tmp_path):
    folder = copy("bert-reranker", tmp_path)
    edit(folder / "tokenizer_config.json", model_input_names=["input_ids", "attention_mask"])
    pair = embed(folder, text=["fox"], text_pair=["dog"])
    np.testing.assert_array_equal(pair, embed(folder, text=["fox </s> dog"]))


def test_an_adapter(folder):
    (folder / "adapter_config.json").write_text("{}")
    assert "merge_and_unload()" in failed_start("--model", folder)
