"""Decoders in GGUF files: against transformers, against their dequantized weights, and against
llama.cpp, which also vouches for the files that these tests write."""

import json
import re
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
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
from decoder_gguf import GGUF_KEYS, Type, gguf_contents, write_gguf
from decoders import BOS, DECODERS, END, EOS, TEMPLATE
from serving import hub_file

ROOT = Path(__file__).parents[3]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def contents_of(name):
    return gguf_contents(DECODERS[name], GGUF_KEYS[name])


def serve(*paths, flags=()):
    return Daemon(*(f"--model={path}" for path in paths), "--device", "cpu", *flags)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gguf")
    return {name: write_gguf(folder / f"{name}.gguf", contents_of(name)) for name in GGUF_KEYS}


@pytest.fixture(scope="module")
def tiny(files):
    with serve(*files.values()) as daemon:
        yield daemon


# Architectures


@pytest.mark.parametrize("name", GGUF_KEYS)
def test_a_tiny_file_answers_as_its_checkpoint_does_in_transformers(tiny, name):
    assert_scores_a_prompt(tiny, name, references()[name])
    assert_generates(tiny, name, references()[name])


@pytest.mark.parametrize("name", ["llama3", "qwen3", "gemma3", "phi3"])
def test_scaled_positions_are_right_at_4000_tokens(tiny, name):
    assert_scores_a_long_prompt(tiny, name, references()[name])


def test_keys_that_converters_add_and_that_change_nothing(tmp_path):
    idle = {"attention.head_count_kv": [2, 2], "expert_count": 0, "ssm.conv_kernel": 4}
    idle |= {"vision.block_count": 27, "use_parallel_residual": True, "vocab_size": 260}
    with serve(write_gguf(tmp_path / "m.gguf", gguf_contents(DECODERS["qwen2"], idle))) as daemon:
        assert_scores_a_prompt(daemon, "m", references()["qwen2"])


def test_a_file_in_parts(tmp_path):
    write_gguf(tmp_path / "m.gguf", contents_of("qwen2"), split_max_tensors=10)
    with serve(f"m={tmp_path}/m-00001-of-00003.gguf") as daemon:
        assert_scores_a_prompt(daemon, "m", references()["qwen2"])


# Block types

# Where a block has its FP16 scales.
SCALES = {
    Type.Q4_0: [0],
    Type.Q4_1: [0, 2],
    Type.Q5_0: [0],
    Type.Q5_1: [0, 2],
    Type.Q8_0: [0],
    Type.IQ4_NL: [0],
    Type.Q2_K: [80, 82],
    Type.Q3_K: [108],
    Type.Q4_K: [0, 2],
    Type.Q5_K: [0, 2],
    Type.Q6_K: [208],
    Type.IQ4_XS: [0],
}
TYPES = [Type.F16, Type.BF16, Type.MXFP4, *SCALES]
WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1, "head_dim": 64}


def as_blocks(kind, array, rng):
    """The array in that type, or where Python cannot quantize, random blocks of its size."""
    if kind not in SCALES:
        return gguf.quantize(array, kind)

    weights, size_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (array.size // weights, size_bytes), np.uint8)
    signs = rng.choice([-1.0, 1.0], (len(blocks), 1))

    def with_scales(scales):
        for offset in SCALES[kind]:
            blocks[:, offset : offset + 2] = scales.astype(np.float16).view(np.uint8)
        return blocks.reshape(*array.shape[:-1], -1)

    return with_scales(signs * array.std() / gguf.dequantize(with_scales(signs), kind).std())


def write_with_twin(folder, name, contents, type_of):
    """NAME.gguf with its matrices in blocks, and NAME-f32.gguf with what those stand for."""
    rng, packed, plain = np.random.default_rng(0), dict(contents), dict(contents)
    for key, array in contents.items():
        if isinstance(array, np.ndarray) and array.ndim > 1 and "gate_inp" not in key:
            packed[key] = type_of(key), as_blocks(type_of(key), array, rng)
            plain[key] = gguf.dequantize(packed[key][1], type_of(key))
    return write_gguf(folder / f"{name}.gguf", packed), write_gguf(
        folder / f"{name}-f32.gguf", plain
    )


def assert_near_its_twin(daemon, name, bound):
    """Rounding the inputs of products to 8 bits moves a result by about a hundredth."""
    errors = np.abs(score(daemon, name) - score(daemon, f"{name}-f32"))
    assert np.quantile(errors, 0.9) < bound, name


def test_every_block_type_computes_what_its_dequantized_weights_do(tmp_path):
    contents = gguf_contents(DECODERS["mistral-unwindowed"].changed(**WIDE))
    pairs = [write_with_twin(tmp_path, kind.name, contents, lambda _, k=kind: k) for kind in TYPES]
    with serve(*(path for pair in pairs for path in pair)) as daemon:
        for kind in TYPES:
            assert_near_its_twin(daemon, kind.name, 1e-4 if "F16" in kind.name else 0.05)


@pytest.mark.parametrize("name", ["mistral-unwindowed", "mixtral"])
def test_neighbouring_matrices_of_different_types(tmp_path, name):
    def type_of(key):
        return Type.Q6_K if "attn_v" in key or "ffn_up" in key else Type.Q4_K

    contents = gguf_contents(DECODERS[name].changed(**WIDE), GGUF_KEYS[name])
    with serve(*write_with_twin(tmp_path, "m", contents, type_of)) as daemon:
        assert_near_its_twin(daemon, "m", 0.05)


def test_a_precision_quantizes_floats_and_says_that_it_leaves_blocks(tmp_path):
    paths = write_with_twin(tmp_path, "m", contents_of("qwen2"), lambda _: Type.Q4_0)
    with serve(*paths) as usual, serve(*paths, flags=["--precision", "int8"]) as int8:
        assert score(int8, "m").tolist() == score(usual, "m").tolist()
        assert 1e-3 < np.abs(score(int8, "m-f32") - score(usual, "m-f32")).max() < 0.5
    assert int8.log().count("is quantized already") == 1


# Text


def test_the_template_the_sampling_and_the_end_tokens_are_the_file_s(tiny, tmp_path):
    applied = {"temperature": 0.5, "top_k": 9, "top_p": 0.75, "min_p": 0.125}
    contents = contents_of("qwen2") | {
        "tokenizer.chat_template": "{{ bos_token }}" + TEMPLATE,
        "tokenizer.ggml.eot_token_id": 7,
        "tokenizer.ggml.fim_sep_token_id": 8,
        "general.sampling.penalty_repeat": 2.0,
    }
    contents |= {f"general.sampling.{key.removesuffix('erature')}": applied[key] for key in applied}

    with serve(write_gguf(tmp_path / "m.gguf", contents)) as daemon:
        body = {"messages": [{"role": "user", "content": "a</s>"}], "max_tokens": 1}
        reply = daemon.request("POST", "/v1/chat/completions", body)
        assert reply.json()["usage"]["prompt_tokens"] == 3 + len("a</s>")

        fields = {"seed": 3, "max_tokens": 40, "ignore_eos": True}
        assert ids_of(complete(daemon, "m", PROMPT, **fields)) == ids_of(
            complete(tiny, "qwen2", PROMPT, **fields, **applied, repetition_penalty=2)
        )

        reasons = [
            complete(daemon, "m", [1], logit_bias={token: 100}, max_tokens=2)["finish_reason"]
            for token in (EOS, 7, 8, END, BOS)
        ]
        assert reasons == ["stop"] * 4 + ["length"]


@pytest.mark.parametrize(
    ("hints", "applied", "passed_over"),
    [
        ({"penalty_last_n": 64, "sequence": "top_k;temperature", "mirostat": 0}, {}, []),
        ({"temp": -1.0, "penalty_repeat": 2.0, "penalty_last_n": 0}, {"temperature": 0}, []),
        (
            {
                "penalty_repeat": 2.0,
                "penalty_last_n": 64,
                "top_p": 7.0,
                "mirostat": 2,
                "sequence": "x",
            },
            {"repetition_penalty": 2},
            ["penalty_last_n", "top_p", "mirostat", "sequence"],
        ),
    ],
)
def test_no_sampling_hint_fails_the_load(tiny, tmp_path, hints, applied, passed_over):
    contents = contents_of("qwen2") | {f"general.sampling.{key}": hints[key] for key in hints}
    fields = {"seed": 3, "max_tokens": 40, "ignore_eos": True}
    with serve(write_gguf(tmp_path / "m.gguf", contents)) as daemon:
        got = ids_of(complete(daemon, "m", PROMPT, **fields))
    assert got == ids_of(complete(tiny, "qwen2", PROMPT, **fields, **applied))
    assert re.findall(r"'(\w+)' is not applied", daemon.log()) == passed_over


# Refusals


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"general.architecture": "mamba"}, "is 'mamba', and tensord generates with llama, qwen2"),
        ({"general.type": "adapter"}, "its general.type is 'adapter'"),
        ({"llama.block_count": None}, "has no 'block_count'"),
        ({"llama.block_count": 1}, "the weights hold 'blk.1."),
        ({"llama.block_count": 3}, "no tensor 'blk.2.attn_norm.weight'"),
        ({"llama.block_count": 2**30}, "its number of layers is 1073741824"),
        ({"llama.block_count": "two"}, "'block_count' must be a whole number"),
        ({"llama.embedding_length": 2**30}, "is [260,32], and the model's settings call for"),
        ({"llama.attention.head_count": 0}, "'attention.head_count' must be a whole number"),
        ({"llama.attention.head_count_kv": [2, 1]}, "'attention.head_count_kv' is [2,1]"),
        ({"llama.attention.value_length": 4}, "'attention.value_length' is 4"),
        ({"llama.attention.layer_norm_rms_epsilon": float("nan")}, "is not finite"),
        ({"llama.attention.layer_norm_rms_epsilon": None}, "no 'attention.layer_norm_rms_epsilon'"),
        ({"llama.attention.max_alibi_bias": 8.0}, "'attention.max_alibi_bias' is 8.0"),
        ({"llama.rope.dimension_count": 18}, "'rope.dimension_count' is 18"),
        ({"llama.rope.scaling.type": "spiral"}, '"spiral", which tensord lacks'),
        ({"llama.expert_count": 2, "llama.expert_used_count": 1}, "no tensor 'blk.0.ffn_gate_inp"),
        ({"llama.pooling_type": 3}, "makes it an embedder or a reranker"),
        ({"rope_freqs.weight": np.zeros(8, np.float32)}, "give a frequency of inf"),
        ({"rope_freqs.weight": np.ones(9, np.float32)}, "'rope_freqs.weight' is [9]"),
        ({"blk.1.attn_k.weight": None}, "no tensor 'blk.1.attn_k.weight'"),
        ({"blk.0.attn_q_norm.weight": np.ones(16, np.float32)}, "hold 'blk.0.attn_q_norm.weight'"),
        ({"output_norm.weight": (Type.Q8_0, np.zeros(34, np.uint8))}, "only matrices may be"),
        ({"output.weight": (Type.IQ1_S, np.zeros((260, 50), np.uint8))}, "IQ1_S"),
    ],
)
def test_a_lying_or_unknown_file_is_refused_by_name(tmp_path, changes, message):
    path = write_gguf(tmp_path / "m.gguf", contents_of("llama3") | changes)
    assert message in failed_start("--model", path)


# llama.cpp


def run_in(environment, *command):
    python = ROOT / environment / "bin" / "python"
    if not python.exists():
        pytest.skip(f"this needs {environment}, which bench/run installs")
    subprocess.run([python, *command], check=True)


def ask_llama_cpp(folder, ids, paths):
    """For each file, all log-probabilities after each token."""
    script = Path(__file__).with_name("llama_scores.py")
    run_in(".venv-llama", script, json.dumps(ids), folder / "scores.npz", *paths)
    return list(np.load(folder / "scores.npz").values())


def picked(rows, ids):
    return rows[np.arange(len(ids) - 1), ids[1:]]


@pytest.mark.full
def test_llama_cpp_reads_the_tiny_files_as_we_do(files, tmp_path):
    """It has an FP16 cache, and it leaves out the windows of Mistral and Phi-3."""
    names = [name for name in files if name not in ("mistral", "phi3-windowed")]
    answers = ask_llama_cpp(tmp_path, PROMPT, [files[name] for name in names])
    for name, rows in zip(names, answers, strict=True):
        expected = references()[name]["prompt"]
        np.testing.assert_allclose(picked(rows, PROMPT), expected, rtol=0, atol=0.03, err_msg=name)


def write_dequantized(source, target):
    reader = gguf.GGUFReader(source)
    keys = {key: field.contents() for key, field in reader.fields.items() if "GGUF." not in key}
    tensors = {t.name: gguf.dequantize(t.data, t.tensor_type) for t in reader.tensors}
    return write_gguf(target, keys | tensors)


@pytest.fixture(scope="module")
def smollm2(tmp_path_factory):
    hub_file(SMOLLM2, "model.safetensors")
    path = tmp_path_factory.mktemp("smollm2") / "F16.gguf"
    run_in(".venv-peers", ROOT / "bench/peers/write_decoder.py", SMOLLM2, "F16", path)
    return path


def top_logprobs(daemon, model, ids):
    """After each token but the last: the ids of the 20 likeliest, and their log-probabilities."""
    choice = complete(daemon, model, ids, echo=True, max_tokens=0, logprobs=20)
    return [
        {int(token.removeprefix("token_id:")): value for token, value in row.items()}
        for row in choice["logprobs"]["top_logprobs"][1:]
    ]


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q4_K_M"])
def test_a_quantized_file_diverges_no_more_than_in_llama_cpp(smollm2, tmp_path, kind):
    """The API gives only the likeliest tokens, so this is the Kullback-Leibler divergence over
    those, with all others as one more outcome."""
    path = tmp_path / "m.gguf"
    run_in(".venv-llama", ROOT / "bench/peers/llama_quantize.py", smollm2, kind, path)
    text = (ROOT / "LICENSE").read_text()[:3000]

    with serve(path, write_dequantized(path, tmp_path / "exact.gguf")) as daemon:
        ids = ids_of(complete(daemon, "m", text, echo=True, max_tokens=0))[:512]
        ours, exact = (top_logprobs(daemon, model, ids) for model in ("m", "exact"))
    [theirs] = ask_llama_cpp(tmp_path, ids, [path])

    def divergences(rows):
        for row, truth, seen in zip(rows, exact, ours, strict=False):
            p, q = (np.exp([np.float64(r[i]) for i in truth.keys() & seen]) for r in (truth, row))
            p, q = (np.append(x, max(1 - x.sum(), 1e-6)) for x in (p, q))
            yield (p * np.log(p / q)).sum()

    own, peer = (np.mean([*divergences(rows)]) for rows in (ours, theirs))
    print(f"{kind}: {own:.3g} against llama.cpp's {peer:.3g}")
    assert own <= peer
