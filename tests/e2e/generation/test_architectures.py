"""Checkpoints of each decoder against transformers, whose results are in tests/fixtures, and what
their files may and may not say."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from checkpoints import edit, list_pooling
from daemon import Daemon, failed_start
from decoder_checks import (
    PROMPT,
    assert_generates,
    assert_scores_a_long_prompt,
    assert_scores_a_prompt,
    complete,
    ids_of,
    references,
    score,
)
from decoders import (
    DECODERS,
    END,
    EOS,
    TEMPLATE,
    make_weights,
    tensor_shapes,
    write_checkpoint,
    write_json,
)
from ml_dtypes import bfloat16
from serving import hub_file, infer, plan_of, texts
from test_precision import EMULATED, needs_emulator

LLAMA = DECODERS["llama3"]
SENTENCES = {"text": texts(["a few words", "and then some more words than those"])}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    root = tmp_path_factory.mktemp("decoders")
    folders = [write_checkpoint(root / name, model) for name, model in DECODERS.items()]
    flags = [f"--model={folder}" for folder in folders]
    with Daemon(*flags, "--device", "cpu", "--log-level", "debug") as daemon:
        yield daemon


def serve(folder, *flags):
    return Daemon("--model", f"m={folder}", "--device", "cpu", *flags)


# Answers


@pytest.mark.parametrize("name", DECODERS)
def test_a_tiny_decoder_answers_as_in_transformers(tiny, name):
    assert_scores_a_prompt(tiny, name, references()[name])
    assert_generates(tiny, name, references()[name])


@pytest.mark.parametrize("name", DECODERS)
def test_a_tiny_decoder_is_right_at_4000_tokens(tiny, name):
    assert_scores_a_long_prompt(tiny, name, references()[name])


@pytest.mark.parametrize("name", ["gemma3", "gpt2", "qwen3-moe", "smollm3"])
def test_a_token_has_the_same_bits_in_a_prompt_as_when_it_is_generated(tiny, name):
    choice = complete(tiny, name, PROMPT[:30], max_tokens=8, seed=1, ignore_eos=True)
    scored = score(tiny, name, PROMPT[:30] + ids_of(choice))
    assert scored[-8:].tolist() == choice["logprobs"]["token_logprobs"]


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_public_decoder_answers_as_in_transformers(name):
    hub_file(name, "config.json")
    expected = references()[name]
    story, length = expected["ids"], expected["long_tokens"]
    with serve(name) as daemon:
        assert_scores_a_prompt(daemon, "m", expected, story)
        assert_generates(daemon, "m", expected, story)
        assert_scores_a_long_prompt(daemon, "m", expected, (story * length)[:length])


def test_a_layer_takes_few_steps(tiny):
    ops = [step["op"] for step in plan_of(tiny, "mistral")]
    attention = ["block_linear", "rope", "rope", "cache_write", "paged_attention"]
    rest = ["block_linear", "add", "rms_norm", "block_linear", "chain", "block_linear", "add"]
    assert ops[ops.index("rope") :] == [
        *attention[1:],
        *rest,
        "rms_norm",
        *attention,
        *["gather", "gather"],
        *rest,
        *["rms_norm", "block_linear", "unpack"],
    ]


# Weights


def test_matrices_of_several_types_give_what_their_fp32_copies_do(tmp_path):
    types = {"q_proj": bfloat16, "v_proj": np.float16, "up_proj": np.float64, "norm": bfloat16}
    mixed = {
        name: array.astype(types.get(name.split(".")[-2], np.float32))
        for name, array in make_weights(LLAMA).items()
    }
    wide = {name: array.astype(np.float32) for name, array in mixed.items()}
    other = write_checkpoint(tmp_path / "wide", LLAMA, wide)
    with serve(write_checkpoint(tmp_path / "m", LLAMA, mixed), "--model", other) as daemon:
        np.testing.assert_allclose(score(daemon, "m"), score(daemon, "wide"), rtol=0, atol=1e-5)


def test_a_tied_matrix_may_be_saved_as_the_head(tmp_path):
    model = DECODERS["smollm3"]
    weights = make_weights(model)
    weights["lm_head.weight"] = weights.pop("embed_tokens.weight")
    with serve(write_checkpoint(tmp_path / "m", model, weights)) as daemon:
        assert_scores_a_prompt(daemon, "m", references()["smollm3"])


@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [("f32", 0, 1e-4), ("f16", 1e-4, 0.02), ("bf16", 1e-3, 0.1), ("int8", 1e-3, 0.25)],
)
def test_a_precision_rounds_the_matrices(tmp_path, precision, least, most):
    names = ["llama3", "gpt2", "mixtral-stacked"]
    flags = [f"--model={write_checkpoint(tmp_path / name, DECODERS[name])}" for name in names]
    with Daemon(*flags, "--device", "cpu", "--precision", precision) as daemon:
        for name in names:
            errors = np.abs(score(daemon, name) - references()[name]["prompt"])
            assert least <= np.quantile(errors, 0.9) < most, name


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("mistral", {"layers.1.mlp.up_proj.weight": None}, "no tensor 'model.layers.1.mlp.up_proj"),
        ("mistral", {"lm_head.weight": None}, "no tensor 'lm_head.weight'"),
        ("mistral", {"lm_head.bias": [260]}, "the weights hold 'lm_head.bias'"),
        ("mistral", {"layers.0.self_attn.q_proj.bias": [32]}, "hold 'model.layers.0.self_attn.q_"),
        ("mistral", {"norm.weight": [31]}, "'model.norm.weight' is [31], and the model's settings"),
        ("phi3", {"layers.0.self_attn.qkv_proj.weight": [32, 64]}, "is [32,64], and the model's"),
        ("mixtral", {"layers.1.block_sparse_moe.experts.3.w3.weight": [63, 32]}, "for [64,32]"),
        ("gpt2", {"h.0.attn.c_attn.bias": [32]}, "is [32], and the model's settings call for [96]"),
    ],
)
def test_a_wrong_tensor_is_named(tmp_path, name, changes, message):
    weights = make_weights(DECODERS[name])
    weights |= {key: shape and np.ones(shape, np.float32) for key, shape in changes.items()}
    weights = {key: array for key, array in weights.items() if array is not None}
    assert message in failed_start(
        "--model", write_checkpoint(tmp_path / "m", DECODERS[name], weights)
    )


# Settings


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("mistral", {"model_type": "falcon"}, "'falcon', and tensord generates with llama, mis"),
        ("mistral", {"auto_map": {"AutoModelForCausalLM": "a.B"}}, "Python code of its own"),
        ("mistral", {"quantization_config": {"bits": 4}}, "a quantization_config"),
        ("mistral", {"is_causal": False}, "'is_causal' is false"),
        ("mistral", {"hidden_act": "mish"}, "'hidden_act' is \"mish\""),
        ("mistral", {"rope_scaling": {"rope_type": "spiral"}}, "'rope_type' is \"spiral\""),
        ("mistral", {"rope_theta": -1}, "its rope settings give a frequency of"),
        ("mistral", {"num_hidden_layers": 2**31 - 1}, "its number of layers is 2147483647"),
        ("mistral", {"num_attention_heads": 0}, "'num_attention_heads' must be a whole number"),
        ("mistral", {"num_key_value_heads": 3}, "4 heads cannot share 3 key heads"),
        ("mistral", {"head_dim": 512}, "its head size is 512"),
        ("mistral", {"vocab_size": 2**31 - 1}, "settings call for [2147483647,32]"),
        ("mistral", {"eos_token_id": "</s>"}, "'eos_token_id' must be a whole number or a list"),
        ("mixtral", {"num_experts_per_tok": 5}, "experts for a token is 5, and must be 1 to 4"),
        ("phi3", {"partial_rotary_factor": 1}, "'short_factor' must list 4 numbers"),
        ("smollm3", {"no_rope_layers": [1]}, "'no_rope_layers' must list 0 or 1 for each layer"),
        ("gpt2", {"add_cross_attention": True}, "'add_cross_attention' is true"),
    ],
)
def test_a_setting_that_we_lack_is_named(tmp_path, name, changes, message):
    model = DECODERS[name]
    folder = write_checkpoint(tmp_path / "m", model)
    edit(folder / "config.json", **changes)
    assert message in failed_start("--model", folder)


def test_a_gemma_that_attends_both_ways_only_embeds(tmp_path):
    folder = write_checkpoint(tmp_path / "m", DECODERS["gemma3"])
    edit(folder / "config.json", use_bidirectional_attention=True)
    with Daemon("--model", folder) as daemon:
        refusal = daemon.request("POST", "/v1/completions", {"model": "m", "prompt": [5, 6]})
        assert b"'use_bidirectional_attention' is true" in refusal.body
        assert daemon.request("POST", "/embed", {"inputs": [5, 6]}).status == 200


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_beams": 4}, "'num_beams' is 4"),
        ({"suppress_tokens": [3]}, "'suppress_tokens' is [3]"),
        ({"no_repeat_ngram_size": 2}, "'no_repeat_ngram_size' is 2"),
        ({"top_p": 1.5}, "'top_p' is 1.5, which is out of range"),
    ],
)
def test_a_way_of_generating_that_we_lack_is_named(tmp_path, settings, message):
    folder = write_checkpoint(tmp_path / "m", DECODERS["mistral"])
    write_json(folder / "generation_config.json", settings)
    assert f"generation_config.json: {message}" in failed_start("--model", folder)


def test_sampling_follows_generation_config(tmp_path):
    applied = {"temperature": 0.6, "top_k": 9, "top_p": 0.9, "min_p": 0.1, "repetition_penalty": 2}
    applied |= {"presence_penalty": -2, "frequency_penalty": -1}
    neutral = {"num_beams": 1, "typical_p": 1.0, "bad_words_ids": None, "max_new_tokens": 2048}
    files = {"plain": neutral, "tuned": applied, "greedy": applied | {"do_sample": False}}
    for name, settings in files.items():
        folder = write_checkpoint(tmp_path / name, DECODERS["mistral"])
        write_json(folder / "generation_config.json", settings)
    edit(tmp_path / "plain/config.json", **applied)
    edit(write_checkpoint(tmp_path / "older", DECODERS["mistral"]) / "config.json", **applied)

    with Daemon(*(f"--model={tmp_path / name}" for name in [*files, "older"])) as daemon:

        def sample(model, **fields):
            return ids_of(complete(daemon, model, PROMPT, seed=3, max_tokens=40, **fields))

        assert sample("plain") == sample("plain", temperature=1, top_k=0) != sample("tuned")
        assert sample("tuned") == sample("older") == sample("plain", **applied)
        assert sample("greedy") == sample("plain", **applied | {"temperature": 0})


def test_every_end_token_of_every_file_ends_a_reply(tmp_path):
    folder = write_checkpoint(tmp_path / "m", DECODERS["mistral"].changed(eos_token_id=[7, -1]))
    write_json(folder / "generation_config.json", {"eos_token_id": END})
    with serve(folder) as daemon:
        reasons = [
            complete(daemon, "m", [1], logit_bias={token: 100}, max_tokens=2)["finish_reason"]
            for token in (7, END, EOS, 8)
        ]
    assert reasons == ["stop", "stop", "stop", "length"]


def test_yarn_lengthens_the_context(tmp_path):
    scaling = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 16}
    model = DECODERS["mistral"].changed(max_position_embeddings=16, rope_scaling=scaling)
    with serve(write_checkpoint(tmp_path / "m", model)) as daemon:
        choice = complete(daemon, "m", PROMPT[:20], max_tokens=99, ignore_eos=True)
    assert len(ids_of(choice)) == 12


# Roles


def shown_inputs(daemon, model):
    return [port["name"] for port in daemon.client().get_model_metadata(model)["inputs"]]


@pytest.mark.parametrize("name", ["llama3", "llama-biased", "qwen2-windowed", "qwen3"])
def test_a_generator_embeds_as_its_checkpoint_does_alone(tiny, tmp_path, name):
    folder = write_checkpoint(tmp_path / "m", DECODERS[name])
    list_pooling(folder, "lasttoken")
    with serve(folder) as daemon:
        [alone] = infer(daemon.client(), "m", SENTENCES).values()
        assert daemon.request("POST", "/v1/completions", {"prompt": "a"}).status >= 400

    [shared] = infer(tiny.client(), name, SENTENCES).values()
    np.testing.assert_allclose(shared, alone, rtol=0, atol=1e-4)


def test_triton_shows_the_generator_only_of_a_chat_model(tiny, tmp_path):
    with serve(write_checkpoint(tmp_path / "m", LLAMA, template=TEMPLATE)) as daemon:
        assert "text_input" in shown_inputs(daemon, "m")
        body = {"messages": [{"role": "user", "content": "ab"}], "max_tokens": 1}
        reply = daemon.request("POST", "/v1/chat/completions", body)
        assert reply.json()["usage"]["prompt_tokens"] == 4
    assert "text" in shown_inputs(tiny, "llama3")
    assert "text_input" in shown_inputs(tiny, "mistral")


@needs_emulator
def test_on_a_gpu_the_embedder_runs_there_and_the_generator_on_the_cpu(tiny, tmp_path):
    flags = ["--device", "cuda:1", "--log-level", "debug"]
    with Daemon("--model", write_checkpoint(tmp_path / "m", LLAMA), *flags, env=EMULATED) as daemon:
        assert score(daemon, "m").tolist() == score(tiny, "llama3").tolist()
        [got] = infer(daemon.client(), "m", SENTENCES).values()
        devices = {step["op"]: step["device"] for step in plan_of(daemon, "m")}

    assert devices["linear"] == "cuda:1"
    [expected] = infer(tiny.client(), "llama3", SENTENCES).values()
    np.testing.assert_allclose(got, expected, rtol=0, atol=0.03)


def test_a_model_keeps_the_role_that_loads(tmp_path):
    embeds = write_checkpoint(tmp_path / "embeds", LLAMA)
    write_json(embeds / "generation_config.json", {"num_beams": 2})
    generates = write_checkpoint(tmp_path / "generates", LLAMA)
    write_json(generates / "sentence_bert_config.json", {"max_seq_length": 9})

    with Daemon("--model", embeds, "--model", generates) as daemon:
        assert infer(daemon.client(), "embeds", SENTENCES)["embedding"].shape == (2, 32)
        assert_scores_a_prompt(daemon, "generates", references()["llama3"])
    assert f"'embeds' embeds, but cannot generate: {embeds}/generation_config" in daemon.log()
    assert f"'generates' generates, but cannot embed: {generates}/sentence_bert" in daemon.log()


def test_a_refusal_says_why_a_model_does_not_generate(tmp_path):
    folder = write_checkpoint(tmp_path / "m", LLAMA, template=TEMPLATE)
    write_json(folder / "generation_config.json", {"no_repeat_ngram_size": 3})
    with serve(folder) as daemon:
        for fields, status in [({"model": "m"}, 400), ({}, 404)]:
            reply = daemon.request("POST", "/v1/completions", {"prompt": "a", **fields})
            assert reply.status == status
            assert re.search(b"'m' embeds, but cannot generate: .*ngram_size' is 3", reply.body)

        reply = daemon.request("POST", "/v2/models/m/generate", {"text_input": "a"})
        assert reply.status == 400
        assert re.search(b"embeds, but cannot generate: .*ngram_size' is 3", reply.body)


def test_a_decoder_with_no_head_is_no_generator(tmp_path):
    folder = write_checkpoint(tmp_path / "m", replace(LLAMA, model_class="LlamaModel", head="tied"))
    with serve(folder) as daemon:
        assert daemon.request("POST", "/v1/completions", {"prompt": "a"}).status >= 400
        assert infer(daemon.client(), "m", SENTENCES)["embedding"].shape == (2, 32)
    assert "cannot generate" not in daemon.log()


@pytest.mark.unsanitized
def test_both_roles_and_a_tied_head_share_one_copy_of_the_weights(tmp_path):
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "vocab_size": 20000}
    model = DECODERS["qwen3"].changed(**sizes)
    weights = {
        name: np.full(shape, 0.01, np.float32) for name, shape in tensor_shapes(model).items()
    }
    once_bytes = sum(array.nbytes for array in weights.values())
    weights["lm_head.weight"] = weights["embed_tokens.weight"]

    with serve(write_checkpoint(tmp_path / "m", model, weights), "--threads", "2") as daemon:
        infer(daemon.client(), "m", SENTENCES)
        complete(daemon, "m", [1, 2], max_tokens=2)
        status = Path(f"/proc/{daemon.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 < once_bytes + (30 << 20)
