"""Each tensor, module and setting of a checkpoint is applied as in Python, or refused by name.

test_checkpoint_variations.py asks the Python libraries themselves, under --full.
"""

import json

import numpy as np
import pytest
from checkpoints import add_weight, assert_unchanged, copy, edit, embed, list_pooling, read_weights
from daemon import Daemon, failed_start
from serving import refusal, texts
from texts import answer, assert_same_bits, output_of, sigmoid

SENTENCE = "sentence_bert_config.json"
OPTIONS = "config_sentence_transformers.json"


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


@pytest.mark.parametrize(
    ("problem", "function"),
    [
        (None, softmax),
        ("single_label_classification", softmax),
        ("multi_label_classification", sigmoid),
        ("regression", lambda logits: logits),
    ],
)
def test_problem_type_chooses_the_scores(tmp_path, problem, function):
    folder = copy("distilbert-classifier", tmp_path)
    edit(folder / "config.json", problem_type=problem)
    case = json.loads((folder / "expected.json").read_text())[0]
    with Daemon("--model", folder) as daemon:
        reply = answer(daemon, "/predict", inputs=case["text"][1])

    scores = function(np.array(case["result"][1]))
    expected = dict(zip(["bad", "fair", "good"], scores, strict=True))
    assert {item["label"]: item["score"] for item in reply} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("bert-embedder", "linear.weight"),
        ("bert-embedder", "encoder.layer.1.attention.self.distance_embedding.weight"),
        ("qwen2-embedder", "score.weight"),
        ("qwen2-embedder", "layers.0.self_attn.o_proj.bias"),
        ("qwen2-embedder", "layers.0.self_attn.q_norm.weight"),
        ("qwen3-reranker", "score.bias"),
        ("modernbert-embedder", "final_norm.bias"),
        ("distilbert-dense/3_Dense", "linear.bias"),
    ],
)
def test_a_tensor_that_would_be_dropped(tmp_path, name, tensor):
    name, _, module = name.partition("/")
    folder = copy(name, tmp_path)
    add_weight(folder / module, tensor, np.ones(16))
    assert f"the weights hold '{tensor}'" in failed_start("--model", folder)


def test_known_leftovers(tmp_path):
    folder = copy("bert-embedder", tmp_path)
    for tensor in [
        "embeddings.position_ids",
        "cls.predictions.bias",
        "classifier.weight",
        "encoder.layer.2.output.dense.weight",
    ]:
        add_weight(folder, tensor, np.ones(16))
    assert_unchanged(folder)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("distilbert-classifier", {"layer_norm_eps": 0.5}),
        ("distilbert-classifier", {"n_heads": 4, "num_attention_heads": 2}),
        ("llama-sharded-bf16", {"use_sliding_window": True, "max_window_layers": 0}),
        ("llama-sharded-bf16", {"rope_scaling": {}}),
        ("modernbert-embedder", {"local_attention": 64, "sliding_window": 4}),
        ("qwen3-embedder", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}),
    ],
)
def test_settings_that_leave_the_answer_as_it_is(tmp_path, name, changes):
    folder = copy(name, tmp_path)
    edit(folder / "config.json", **changes)
    assert_unchanged(folder)


def reading(output):
    return {"modality_config": {"text": {"method": "forward", "method_output_name": output}}}


@pytest.mark.parametrize(
    ("name", "file", "changes", "message"),
    [
        ("bert-embedder", "config.json", {"is_causal": True}, "'is_causal' is true"),
        ("bert-embedder", "config.json", {"pruned_heads": {"0": [1]}}, "'pruned_heads' is"),
        ("bert-embedder", "config.json", {"transformers_weights": "a"}, "'transformers_weights'"),
        ("bert-embedder", "config.json", {"quantization_config": {}}, "a quantization_config"),
        ("bert-embedder", OPTIONS, {"model_type": "TreeEncoder"}, "'model_type' is"),
        ("bert-embedder", OPTIONS, {"model_type": "CrossEncoder"}, "a CrossEncoder needs scores"),
        ("bert-embedder", SENTENCE, {"transformer_task": "any-to-any"}, "'transformer_task' is"),
        ("bert-embedder", SENTENCE, {"query_length": 8}, "'query_length' is 8"),
        ("bert-embedder", SENTENCE, reading("hidden_states"), "'modality_config' is"),
        ("bert-embedder", SENTENCE, reading("pooler_output"), "'module_output_name' is"),
        ("bert-embedder", "1_Pooling/config.json", {"layer": 2}, "'layer' is 2"),
        ("bert-reranker", "config.json", {"problem_type": "ordinal"}, "'problem_type' is"),
        (
            "camembert-modular-reranker",
            OPTIONS,
            {"activation_fn": "torch.nn.Tanh"},
            "'activation_fn' is",
        ),
        (
            "distilbert-dense",
            "2_Dense/config.json",
            {"activation_function": "mine.ReLU"},
            "'activation_function' is",
        ),
        ("mpnet-embedder", "config.json", {"architectures": ["MyColBERT"]}, "of MyColBERT"),
        ("mpnet-embedder", "tokenizer_config.json", {"chat_template": "{{"}, "template, line 1"),
        ("qwen3-embedder", "config.json", {"rope_scaling": {"type": "longrope"}}, "longrope"),
    ],
)
def test_settings_that_are_refused(tmp_path, name, file, changes, message):
    folder = copy(name, tmp_path)
    edit(folder / file, **changes)
    assert message in failed_start("--model", folder)


def test_the_pooler_as_the_vector(tmp_path):
    classifier = copy("bert-reranker", tmp_path / "classifier")
    folder = copy("bert-reranker", tmp_path)
    list_pooling(folder, "mean")
    modules = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps(modules[:1]))
    pooler = reading("pooler_output") | {"module_output_name": "sentence_embedding"}
    (folder / SENTENCE).write_text(json.dumps(pooler))

    header, data = read_weights(folder)
    weight, bias = (
        np.frombuffer(data[slice(*header[f"classifier.{part}"]["data_offsets"])], np.float32)
        for part in ("weight", "bias")
    )
    logits = embed(classifier, text=["the fox"])[:, 0]
    np.testing.assert_allclose(embed(folder, text=["the fox"]) @ weight + bias, logits, atol=1e-5)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "cls"}, "sets 'pooling_mode'"),
        ("2_Dense/config.json", {}, "has 2_Dense, but no modules.json"),
        (SENTENCE, {"max_seq_length": 9}, "sets 'max_seq_length'"),
        (OPTIONS, {"truncate_dim": 4}, "sets 'truncate_dim'"),
        ("1_Pooling/config.json", {"pooling_mode_mean_tokens": True}, None),
        (SENTENCE, {"max_seq_length": 512, "do_lower_case": False}, None),
    ],
)
def test_files_of_sentence_transformers_without_modules_json(tmp_path, file, content, message):
    folder = copy("mpnet-embedder", tmp_path)
    (folder / file).parent.mkdir(exist_ok=True)
    (folder / file).write_text(json.dumps(content))
    if message:
        assert message in failed_start("--model", folder)
    else:
        assert_unchanged(folder)


def test_a_modules_json_that_is_a_broken_link(tmp_path):
    folder = copy("mpnet-embedder", tmp_path)
    (folder / "modules.json").symlink_to("lost")
    assert "modules.json" in failed_start("--model", folder)


def test_rotary_positions_do_not_bound_max_seq_length(tmp_path):
    folder = copy("qwen3-embedder", tmp_path)
    edit(folder / SENTENCE, max_seq_length=70)
    with Daemon("--model", folder) as daemon:
        message = refusal(daemon.client(), "m", {"text": texts(["a " * 99])}, truncate=False)
    assert "the model's 70 tokens" in message


def test_roberta_takes_token_types_if_its_tokenizer_gives_them(tmp_path):
    folder = copy("xlm-roberta-reranker", tmp_path)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["post_processor"]["pair"][-1]["SpecialToken"]["type_id"] = 1
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    without = embed(folder, text=["fox"], text_pair=["dog"])

    edit(folder / "tokenizer_config.json", model_input_names=["input_ids", "token_type_ids"])
    assert abs(embed(folder, text=["fox"], text_pair=["dog"]) - without) > 1e-3


def test_truncate_dim_cuts_the_finished_vector_unless_a_unit_one_is_asked_for(tmp_path):
    folder = copy("bert-embedder", tmp_path)
    start = embed(folder, text=["fox"])[:, :4]
    edit(folder / OPTIONS, truncate_dim=4)
    with Daemon("--model", folder) as daemon:
        as_saved = answer(daemon, "/v1/embeddings", input="fox")["data"][0]["embedding"]
        unit = answer(daemon, "/embed", inputs="fox")
    np.testing.assert_array_equal(np.float32([as_saved]), start)
    np.testing.assert_allclose(unit, start / np.linalg.norm(start), atol=1e-6)


def test_a_default_prompt_does_not_stand_in_for_the_query_prompt(tmp_path):
    folder = copy("bert-embedder", tmp_path)
    edit(folder / OPTIONS, prompts={"passage": "the dog: ", "none": ""})
    with Daemon("--model", folder) as daemon:
        plain = output_of(daemon, "m", ["fox"], prompt_name="none")
        assert_same_bits(output_of(daemon, "m", ["fox"], input_type="query"), plain)
        reply = answer(daemon, "/v1/embeddings", input="fox", input_type="search_query")
    assert_same_bits([reply["data"][0]["embedding"]], plain)
