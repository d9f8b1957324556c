"""The tiny decoders as GGUF files, by the conventions of llama.cpp's converter."""

import re

import gguf
import numpy as np
from decoders import BOS, EOS, FACTORS, SPECIALS, byte_tokens, make_weights

Type = gguf.GGMLQuantizationType
ARCHITECTURES = {"mistral": "llama", "mixtral": "llama", "qwen3_moe": "qwen3moe"}
INTERLEAVED = ("llama", "granite", "smollm3")


def llama3_divisors():
    turns = 32 * 500.0 ** -np.arange(0, 1, 1 / 8) / (2 * np.pi)
    kept = np.clip((turns - 1) / 3, 0, 1)
    return np.float32(1 / (kept + (1 - kept) / 8))


def scaling(kind, factor):
    return {"rope.scaling.type": kind, "rope.scaling.factor": factor}


EXPERTS = {"expert_count": 4, "expert_used_count": 2}

# What each has besides its sizes. An array is a tensor.
GGUF_KEYS = {
    "llama3": {"rope.freq_base": 500.0, "rope_freqs.weight": llama3_divisors()},
    "llama-biased": {"rope.freq_base": 2000.0} | scaling("linear", 2.0),
    "mistral": {"attention.sliding_window": 37},
    "mistral-unwindowed": {},
    "mixtral": {"rope.freq_base": 1e6} | EXPERTS,
    "qwen2": {},
    "qwen3": {"rope.scaling.original_context_length": 1024} | scaling("yarn", 4.0),
    "qwen3-moe": {"expert_feed_forward_length": 32} | EXPERTS,
    "gemma3": {"rope.freq_base": 1e6, "attention.sliding_window": 9, "final_logit_softcapping": 4.0}
    | scaling("linear", 8.0),
    "phi3": {
        "rope.dimension_count": 6,
        "rope.scaling.original_context_length": 32,
        "rope.scaling.attn_factor": float(np.sqrt(1 + np.log(4096 / 32) / np.log(32))),
        "attention.sliding_window": 0,
        "rope_factors_short.weight": np.float32(FACTORS["short_factor"]),
        "rope_factors_long.weight": np.float32(FACTORS["long_factor"]),
    },
    "phi3-windowed": {"attention.sliding_window": 15},
    "smollm3": {"rope.freq_base": 2e6},
    "granite": {"embedding_scale": 3.0, "residual_scale": 0.4}
    | {"attention.scale": 0.2, "logit_scale": 1.5},
    "gpt2": {},
}


def architecture_of(model):
    return ARCHITECTURES.get(model.family, model.family)


def size_keys(model):
    config = model.text
    keys = {
        "context_length": 4096,
        "embedding_length": model.width,
        "feed_forward_length": config.get("intermediate_size", 4 * model.width),
        "block_count": model.layers,
        "attention.head_count": model.heads,
    }
    if model.family == "gpt2":
        return keys | {"attention.layer_norm_epsilon": 1e-5}
    return keys | {
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": model.head_size,
        "attention.value_length": model.head_size,
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
    }


def stack_experts(weights):
    stacked = {}
    for name, array in weights.items():
        stacked.setdefault(re.sub(r"experts\.\d+", "experts", name), []).append(array)
    return {name: np.stack(all) if "experts" in name else all[0] for name, all in stacked.items()}


def convert_tensors(model):
    architecture = architecture_of(model)
    [number] = [key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture]
    names = gguf.get_tensor_name_map(number, model.layers)

    tensors = {}
    for name, array in stack_experts(make_weights(model)).items():
        if architecture in INTERLEAVED and re.search("[qk]_proj", name):
            halves = array.reshape(-1, 2, model.head_size // 2, *array.shape[1:])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        if architecture == "gemma3" and name.endswith("norm.weight"):
            array = array + 1
        if architecture == "gpt2" and ".c_" in name:
            array = array.T

        name = name.replace("block_sparse_moe.experts", "feed_forward.experts")
        base = "" if name.startswith("lm_head") or "feed_forward." in name else model.base
        tensors[names.get_name(base + name, (".weight", ".bias"))] = np.ascontiguousarray(array)
    return tensors


def add_key(writer, key, value):
    kind = gguf.GGUFValueType.get_type(value)
    is_count = kind == gguf.GGUFValueType.INT32 and value >= 0
    writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if is_count else kind)


def gguf_contents(model, more=None):
    """Its keys and tensors in one dict, for a test to change. Blocks are (type, bytes)."""
    architecture = architecture_of(model)
    own = size_keys(model) | (more or {})
    return (
        {"general.architecture": architecture}
        | {key if key.endswith(".weight") else f"{architecture}.{key}": own[key] for key in own}
        | {
            "tokenizer.ggml.model": "gpt2",
            "tokenizer.ggml.pre": "gpt-2",
            "tokenizer.ggml.tokens": [*byte_tokens()[:255], "zz", *SPECIALS],  # no text has 0xff
            "tokenizer.ggml.token_type": [1] * 256 + [3] * len(SPECIALS),
            "tokenizer.ggml.merges": ["z z"],
            "tokenizer.ggml.bos_token_id": BOS,
            "tokenizer.ggml.eos_token_id": EOS,
            "tokenizer.ggml.add_bos_token": False,
        }
        | convert_tensors(model)
    )


def write_gguf(path, contents, **options):
    """An entry of None is left out."""
    contents = {key: value for key, value in contents.items() if value is not None}
    writer = gguf.GGUFWriter(path, contents.pop("general.architecture"), **options)
    for key, value in contents.items():
        if isinstance(value, tuple):
            writer.add_tensor(key, value[1], raw_dtype=value[0])
        elif isinstance(value, np.ndarray):
            writer.add_tensor(key, value)
        else:
            add_key(writer, key, value)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
