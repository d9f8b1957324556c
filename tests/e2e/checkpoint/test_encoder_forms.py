"""The older forms in which encoders are published, and what is refused of them.

test_checkpoints.py compares each architecture with its reference.
"""

import numpy as np
import pytest
from checkpoints import assert_unchanged, copy, edit, embed, read_weights, write_weights
from daemon import Daemon, failed_start
from serving import plan_of

CURRENT_KEYS = ["hidden_size", "num_hidden_layers", "num_attention_heads", "head_dim", "hidden_act",
                "layer_norm_eps", "max_position_embeddings", "rope_parameters"]  # fmt: skip

FIRST_NOMIC = dict.fromkeys(CURRENT_KEYS) | {
    "auto_map": {"AutoModel": "nomic-ai/nomic-bert-2048--modeling_hf_nomic_bert.NomicBertModel"},
    "activation_function": "swiglu",
    "n_embd": 16,
    "n_layer": 2,
    "n_head": 2,
    "layer_norm_epsilon": 1e-12,
    "max_trained_positions": 48,
    "rotary_emb_base": 1000,
    "rotary_emb_fraction": 1.0,
    "rotary_emb_scale_base": None,
    "rotary_scaling_factor": 2,
    "prenorm": False,
    "qkv_proj_bias": False,
}

# NTK scaling by 16, on heads of 8, is a theta that is 16 times as large and a linear factor of 2.
FIRST_GTE = {
    "model_type": "new",
    "architectures": ["NewForSequenceClassification"],
    "auto_map": {"AutoModel": "Alibaba-NLP/new-impl--modeling.NewModel"},
    "pack_qkv": True,
    "position_embedding_type": "rope",
    "rope_parameters": None,
    "rope_scaling": {"type": "ntk", "factor": 16.0},
    "rope_theta": 100,
}


def rename_weights(folder, old, new):
    header, data = read_weights(folder)
    write_weights(folder, {name.replace(old, new): entry for name, entry in header.items()}, data)


def test_nomic_with_the_settings_of_its_first_code(tmp_path):
    folder = copy("nomic-embedder", tmp_path)
    edit(folder / "config.json", **FIRST_NOMIC)
    assert_unchanged(folder)


def test_gte_with_the_settings_of_its_first_code(tmp_path):
    folder = copy("gte-reranker", tmp_path)
    edit(folder / "config.json", **FIRST_GTE)
    rename_weights(folder, "gte.", "new.")
    assert_unchanged(folder)


def test_dynamic_scaling_raises_theta_only_for_a_text_past_the_positions(tmp_path):
    folder = copy("nomic-embedder", tmp_path)
    edit(folder / "sentence_bert_config.json", max_seq_length=96)
    short, long = "the fox", "the lazy dog " * 50
    got = embed(folder, text=[short, long])

    for text, theta, vector in [(short, 1000, got[0]), (long, 1000 * 3 ** (8 / 6), got[1])]:
        edit(folder / "config.json", rope_parameters={"rope_type": "default", "rope_theta": theta})
        np.testing.assert_allclose(vector, embed(folder, text=[text])[0], rtol=0, atol=1e-5)


JINA = {
    "auto_map": {"AutoModel": "jinaai/jina-bert-implementation--modeling_bert.JinaBertModel"},
    "position_embedding_type": "alibi",
}


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("bert-embedder", JINA, "Python code of its own"),
        ("nomic-embedder", {"moe_every_n_layers": 2}, "'moe_every_n_layers' is 2"),
        ("nomic-embedder", {"prenorm": True}, "'prenorm' is true"),
        ("nomic-embedder", {"auto_map": {"AutoModel": "mine.Model"}}, "Python code of its own"),
        ("gte-reranker", {"layer_norm_type": "rms_norm"}, "'layer_norm_type' is \"rms_norm\""),
        ("gte-reranker", {"rope_scaling": {"type": "ntk", "mixed_b": 0.6}}, "'mixed_b' is"),
        ("gte-reranker", {"head_dim": 4}, "the size that config.json gives them"),
        ("albert-masked", {"num_hidden_layers": 10**9}, "'num_hidden_layers' is"),
        ("deberta-v3-reranker", {"max_relative_positions": 3}, "'position_buckets' is 12"),
        ("deberta-v3-reranker", {"position_buckets": 64}, "calls for 128 rows"),
        ("deberta-v3-reranker", {"num_attention_heads": 5}, "do not split into 5 heads"),
        ("deberta-v2-embedder", {"conv_kernel_size": 2}, "'conv_kernel_size' is 2"),
        ("gemma3-embedder", {"sliding_window": 1}, "'sliding_window' is 1"),
    ],
)
def test_what_is_refused_of_the_later_encoders(tmp_path, name, changes, message):
    folder = copy(name, tmp_path)
    edit(folder / "config.json", **changes)
    assert message in failed_start("--model", folder)


def test_deberta_projects_its_distances_at_load(tmp_path):
    folder = copy("deberta-v3-reranker", tmp_path)
    with Daemon("--model", folder, "--log-level", "debug") as daemon:
        ops = [step["op"] for step in plan_of(daemon, "m")]
    layer = ["linear", "relative_attention", "linear", "layer_norm"]
    layer += ["linear", "linear", "layer_norm"]
    assert ops[:15] == ["embedding", *layer, *layer]
