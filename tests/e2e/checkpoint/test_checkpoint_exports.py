"""A checkpoint whose transformer is an ONNX file: which file, inputs and output it is served by."""

import json

import numpy as np
import pytest
from checkpoints import assert_unchanged, copy, edit, embed, list_pooling
from daemon import Daemon, failed_start
from serving import parse_model, run_session, runtime_session, save_model
from tokenizers import Tokenizer

TEXT = "the quick fox"
TABLE = np.random.default_rng(0).standard_normal((96, 16), np.float32)

STATES = """g (int64[b,s] input_ids) => (float[b,s,16] last_hidden_state) {
    last_hidden_state = Gather(table, input_ids)
}"""
POOLED = """g (int64[b,s] input_ids) => (float[b,s,16] token_embeddings, float[b,16] {name}) {{
    token_embeddings = Gather(table, input_ids)
    {name} = ReduceMax <keepdims = 0> (token_embeddings, one)
}}"""


def export(folder, graph, opset=18, table=TABLE):
    """Puts the graph in place of the weights, and returns its file."""
    (folder / "model.safetensors").unlink()
    (folder / "onnx").mkdir()
    model = parse_model(graph, opset, table=table, one=np.array([1]))
    return save_model(folder / "onnx", "model", model)


def ids_of(folder, text=TEXT):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids


def assert_embeds_as(folder, expected):
    np.testing.assert_allclose(embed(folder, text=[TEXT])[0], expected, atol=1e-5)


@pytest.fixture
def bare(tmp_path):
    return copy("mpnet-embedder", tmp_path)


@pytest.mark.parametrize(("name", "pool"), [("sentence_embedding", np.max), ("other", np.mean)])
def test_a_sentence_embedding_is_the_vector(bare, name, pool):
    export(bare, POOLED.format(name=name))
    assert_embeds_as(bare, pool(TABLE[ids_of(bare)], axis=0))


def test_a_sentence_embedding_holds_the_modules(tmp_path):
    folder = copy("bert-embedder", tmp_path)
    edit(folder / "config_sentence_transformers.json", default_prompt_name=None)
    export(folder, POOLED.format(name="sentence_embedding"))
    vector = TABLE[ids_of(folder)].max(axis=0)
    assert_embeds_as(folder, vector / np.linalg.norm(vector))


def test_a_sentence_embedding_cannot_leave_the_prompt_out(tmp_path):
    folder = copy("bert-embedder", tmp_path)
    edit(folder / "1_Pooling/config.json", include_prompt=False)
    export(folder, POOLED.format(name="sentence_embedding"))
    skipped = len(ids_of(folder, "the dog: ")) - 1
    vector = TABLE[ids_of(folder, f"the dog: {TEXT}")[skipped:]].mean(axis=0)
    assert_embeds_as(folder, vector / np.linalg.norm(vector))


@pytest.mark.parametrize(("prompt", "pooled"), [("the", 0), ("the<unk>", 1), ("the</s>", 0)])
def test_a_special_token_that_ends_a_prompt_is_pooled(bare, prompt, pooled):
    """</s> is marked as special in tokenizer.json, but has no role."""
    list_pooling(bare, "mean")
    edit(bare / "1_Pooling/config.json", include_prompt=False)
    edit(bare / "tokenizer.json", post_processor=None)
    settings = {"tokenizer_class": "TokenizersBackend", "unk_token": "<unk>"}
    (bare / "tokenizer_config.json").write_text(json.dumps(settings))
    options = {"prompts": {"query": prompt}, "default_prompt_name": "query"}
    (bare / "config_sentence_transformers.json").write_text(json.dumps(options))
    export(bare, STATES)

    skipped = len(ids_of(bare, prompt)) - pooled
    assert_embeds_as(bare, TABLE[ids_of(bare, prompt + TEXT)[skipped:]].mean(axis=0))


def test_a_pooling_folder_without_modules_json(bare):
    export(bare, STATES)
    (bare / "1_Pooling").mkdir()
    (bare / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    assert_embeds_as(bare, TABLE[ids_of(bare)[0]])


@pytest.mark.parametrize("changes", [{"model_type": "other"}, {"auto_map": {"AutoModel": "a.B"}}])
def test_an_export_beside_weights_that_cannot_be_built(bare, changes):
    weights = (bare / "model.safetensors").read_bytes()
    export(bare, STATES)
    (bare / "model.safetensors").write_bytes(weights)
    assert_unchanged(bare)

    edit(bare / "config.json", **changes)
    assert_embeds_as(bare, TABLE[ids_of(bare)].mean(axis=0))


def test_a_decoder_gets_an_empty_cache(tmp_path):
    folder = copy("qwen2-embedder", tmp_path)
    key, value = '"past_key_values.0.key"', '"past_key_values.0.value"'
    graph = f"""g (int64[b,s] input_ids, float[b,2,past,8] {key}, float[b,2,past,8] {value})
        => (float[b,s,16] last_hidden_state) {{
        x = Gather(table, input_ids)
        last_hidden_state, keys, values = Attention
            <q_num_heads = 2, kv_num_heads = 2, is_causal = 1> (x, x, x, "", {key}, {value})
    }}"""
    session = runtime_session(export(folder, graph, 23))

    empty = dict.fromkeys([key.strip('"'), value.strip('"')], np.zeros((1, 2, 0, 8), np.float32))
    states = run_session(session, {"input_ids": np.array([ids_of(folder)])} | empty)
    assert_embeds_as(folder, states["last_hidden_state"][0].mean(axis=0))


def test_positions_start_after_those_that_the_architecture_reserves(bare):
    graph = """g (int64[b,s] input_ids, int64[b,s] position_ids) => (float[b,s,16] states) {
        states = Gather(table, position_ids)
    }"""
    export(bare, graph)
    assert_embeds_as(bare, TABLE[2 : 2 + len(ids_of(bare))].mean(axis=0))


@pytest.mark.parametrize(
    ("inputs", "output", "body", "message"),
    [
        ("", "y", "t = Transpose(input_ids) y = Gather(table, t)", "gives [s,16] for a text"),
        ("", "logits", "logits = Gather(table, input_ids)", "no output of hidden states"),
        (", int64 task_id", "y", "y = Gather(table, input_ids)", "its input 'task_id' is []"),
        (
            ", float[b,2,64,8] past_key_values",
            "y",
            "y = Gather(table, input_ids)",
            "its input 'past_key_values' is [b,2,64,8]",
        ),
    ],
)
def test_an_export_that_no_text_can_run(bare, inputs, output, body, message):
    export(bare, f"g (int64[b,s] input_ids{inputs}) => (float[?,?,16] {output}) {{ {body} }}")
    assert message in failed_start("--model", bare)


@pytest.mark.parametrize(
    ("stored", "under_auto", "under_f32"),
    [
        (np.float32, "float32", "float32"),
        (np.float16, "float16", "float32"),
        (np.int8, "int8", "int8"),
    ],
)
def test_info_and_the_fingerprint_follow_the_type_of_an_export(bare, stored, under_auto, under_f32):
    graph = """g (int64[b,s] input_ids) => (float[b,s,16] last_hidden_state) {
        rows = Gather(table, input_ids)
        last_hidden_state = Cast <to = 1> (rows)
    }"""
    export(bare, graph, table=TABLE.astype(stored))

    fingerprints = set()
    for precision, dtype in ("auto", under_auto), ("f32", under_f32):
        with Daemon("--model", bare, "--device=cpu", "--precision", precision) as daemon:
            assert daemon.request("GET", "/info").json()["model_dtype"] == dtype
            reply = daemon.request("POST", "/embed", {"inputs": TEXT})
            fingerprints.add(reply.headers["Tensord-Model-Fingerprint"])
    assert len(fingerprints) == len({under_auto, under_f32})
