"""Tiny decoders of every architecture, with weights from a seed, as checkpoints.

tests/fixtures/make_decoders.py records what transformers makes of each. It imports this, so this
needs nothing but numpy. Token ids below 256 are bytes.
"""

import json
import struct
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

REFERENCES = Path(__file__).parents[2] / "fixtures" / "decoders.json"
SPECIALS = ["<s>", "</s>", "<|end|>", "<|user|>"]
BOS, EOS, END = 256, 257, 258
VOCABULARY = 256 + len(SPECIALS)
TEMPLATE = "{% for m in messages %}<|user|>{{ m.content }}<|end|>{% endfor %}"

# The prompt is longer than every window. Its start and what follows cross LongRoPE's switch.
PROMPT_TOKENS, START_TOKENS, NEW_TOKENS, LONG_TOKENS = 72, 24, 20, 4000
LONG_STRIDE = 100  # of the log-probabilities that are recorded at that length

SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-3,
    "bos_token_id": BOS,
    "eos_token_id": EOS,
    "pad_token_id": None,
}


@dataclass(frozen=True)
class Decoder:
    model_class: str
    config: dict
    biased: tuple = ()  # the projections that have a bias
    head: str = "own"  # or "tied", or "copied" if the file has a tied head twice
    base: str = "model."
    stacks_experts: bool = False
    extras: dict = field(default_factory=dict)  # the shapes of tensors that nothing uses

    @property
    def text(self):
        return self.config.get("text_config", self.config)

    @property
    def family(self):
        return self.config["model_type"].removesuffix("_text")

    @property
    def head_size(self):
        return self.text.get("head_dim") or self.width // self.heads

    @property
    def width(self):
        return self.text.get("n_embd") or self.text["hidden_size"]

    @property
    def heads(self):
        return self.text.get("n_head") or self.text["num_attention_heads"]

    @property
    def layers(self):
        return self.text.get("n_layer") or self.text["num_hidden_layers"]

    def changed(self, **settings):
        return replace(self, config=self.config | settings)


def decoder(model_type, name, settings, **saving):
    return Decoder(f"{name}ForCausalLM", {"model_type": model_type} | SIZES | settings, **saving)


def scaled(kind, **parameters):
    return {"rope_scaling": {"rope_type": kind} | parameters}


QKV = ("q_proj", "k_proj", "v_proj")
ALL_BIASES = (*QKV, "o_proj", "gate_proj", "up_proj", "down_proj")
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
TRAINED = {"original_max_position_embeddings": 32}
FACTORS = {"short_factor": [1.0, 1.5, 2.0], "long_factor": [1.25, 4.0, 9.0]}
KINDS = ["sliding_attention", "full_attention"]
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "head_dim": 16}
GEMMA = {"head_dim": 16, "sliding_window": 9, "query_pre_attn_scalar": 16, "num_hidden_layers": 6}
GPT2 = {"model_type": "gpt2", "n_embd": 32, "n_head": 4, "n_layer": 2, "n_positions": 4096} | {
    key: SIZES[key] for key in ("vocab_size", "bos_token_id", "eos_token_id")
}

DECODERS = {
    "llama3": decoder(
        "llama",
        "Llama",
        {"rope_theta": 500.0, "head_dim": 16} | scaled("llama3", **LLAMA3, **TRAINED),
    ),
    "llama-biased": decoder(
        "llama",
        "Llama",
        {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}
        | {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 2000.0}},
        biased=ALL_BIASES,
        head="tied",
        extras={"model.layers.0.self_attn.rotary_emb.inv_freq": [4]},
    ),
    "mistral": decoder("mistral", "Mistral", {"sliding_window": 37}),
    "mistral-unwindowed": decoder("mistral", "Mistral", {"sliding_window": None}),
    "ministral": decoder(
        "mistral", "Mistral", {"sliding_window": 5, "layer_types": KINDS, "head_dim": 8}
    ),
    "mixtral": decoder("mixtral", "Mixtral", {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "mixtral-stacked": decoder(
        "mixtral",
        "Mixtral",
        {"num_local_experts": 3, "num_experts_per_tok": 1, "sliding_window": 11},
        stacks_experts=True,
    ),
    "qwen2": decoder("qwen2", "Qwen2", {"sliding_window": 4, "max_window_layers": 0}, biased=QKV),
    "qwen2-windowed": decoder(
        "qwen2",
        "Qwen2",
        {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1},
        biased=QKV,
    ),
    "qwen3": decoder(
        "qwen3",
        "Qwen3",
        {"head_dim": 16, "tie_word_embeddings": True}
        | scaled("yarn", factor=4.0, original_max_position_embeddings=1024),
        head="copied",
    ),
    "qwen3-untied": decoder("qwen3", "Qwen3", {"head_dim": 8, "tie_word_embeddings": True}),
    "qwen3-moe": decoder("qwen3_moe", "Qwen3Moe", EXPERTS | {"norm_topk_prob": True}),
    "qwen3-moe-mixed": decoder(
        "qwen3_moe",
        "Qwen3Moe",
        EXPERTS
        | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]}
        | {"use_sliding_window": True, "sliding_window": 13},
    ),
    "gemma3": decoder(
        "gemma3_text",
        "Gemma3",
        GEMMA | {"final_logit_softcapping": 4.0} | scaled("linear", factor=8.0),
        head="tied",
    ),
    "gemma3-by-layer": decoder(
        "gemma3_text",
        "Gemma3",
        GEMMA
        | {"num_hidden_layers": 2, "layer_types": KINDS, "query_pre_attn_scalar": 5}
        | {
            "rope_parameters": {
                "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
                "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 7000.0},
            }
        },
        head="tied",
    ),
    "gemma3-multimodal": Decoder(
        "Gemma3ForConditionalGeneration",
        {
            "model_type": "gemma3",
            "eos_token_id": [EOS, END],
            "text_config": {"model_type": "gemma3_text", "sliding_window_pattern": 2}
            | {key: SIZES[key] for key in ("vocab_size", "hidden_size", "intermediate_size")}
            | {"num_hidden_layers": 2, "sliding_window": 9, "head_dim": 8}
            | {"num_attention_heads": 8, "num_key_value_heads": 4},
            "vision_config": {"model_type": "siglip_vision_model", "num_hidden_layers": 1}
            | {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1},
        },
        head="tied",
        base="language_model.model.",
        extras={"multi_modal_projector.mm_soft_emb_norm.weight": [8]},
    ),
    "phi3": decoder(
        "phi3",
        "Phi3",
        {"partial_rotary_factor": 0.75, "rope_scaling": {"type": "longrope"} | FACTORS}
        | {"auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"}}
        | TRAINED,
    ),
    "phi3-windowed": decoder("phi3", "Phi3", {"sliding_window": 15}),
    "smollm3": decoder("smollm3", "SmolLM3", {"num_hidden_layers": 4}, head="tied"),
    "smollm3-listed": decoder(
        "smollm3",
        "SmolLM3",
        {"no_rope_layers": [0, 1], "use_sliding_window": True, "sliding_window": 6},
        head="tied",
    ),
    "granite": decoder(
        "granite",
        "Granite",
        {"embedding_multiplier": 3.0, "residual_multiplier": 0.4}
        | {"attention_multiplier": 0.2, "logits_scaling": 1.5},
    ),
    "gpt2": Decoder("GPT2LMHeadModel", GPT2, head="tied", base="", extras={"h.0.attn.bias": [1]}),
    "gpt2-scaled": Decoder(
        "GPT2LMHeadModel",
        GPT2
        | {"n_inner": 48, "scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True}
        | {"activation_function": "gelu", "tie_word_embeddings": False},
        base="transformer.",
    ),
}


def token_ids(count):
    return np.random.RandomState(count).randint(0, 256, count).tolist()


# Weights


def gpt2_shapes(model):
    width, inner = model.width, model.text.get("n_inner", 4 * model.width)
    matrices = {"attn.c_attn": [width, 3 * width], "attn.c_proj": [width, width]}
    matrices |= {"mlp.c_fc": [width, inner], "mlp.c_proj": [inner, width]}
    layer = matrices | {"ln_1": [width], "ln_2": [width]}
    parts = {f"h.{i}.{name}": layer[name] for i in range(model.layers) for name in layer}
    parts["ln_f"] = [width]
    return (
        {"wte.weight": [VOCABULARY, width], "wpe.weight": [model.text["n_positions"], width]}
        | {f"{name}.weight": shape for name, shape in parts.items()}
        | {f"{name}.bias": shape[-1:] for name, shape in parts.items()}
    )


def mlp_shapes(model, layer):
    config, width = model.text, model.width
    count = config.get("num_experts") or config.get("num_local_experts")
    is_dense = layer in config.get("mlp_only_layers", [])
    if not count or is_dense or (layer + 1) % config.get("decoder_sparse_step", 1):
        inner = config["intermediate_size"]
        ups = {"gate_up": 2 * inner} if model.family == "phi3" else {"gate": inner, "up": inner}
        shapes = {f"mlp.{name}_proj.weight": [rows, width] for name, rows in ups.items()}
        return shapes | {"mlp.down_proj.weight": [width, inner]}

    inner = config.get("moe_intermediate_size", config["intermediate_size"])
    if model.stacks_experts:
        return {
            "mlp.gate.weight": [count, width],
            "mlp.experts.gate_up_proj": [count, 2 * inner, width],
            "mlp.experts.down_proj": [count, width, inner],
        }

    is_mixtral = model.family == "mixtral"
    block = "block_sparse_moe" if is_mixtral else "mlp"
    gate, up, down = ("w1", "w3", "w2") if is_mixtral else ("gate_proj", "up_proj", "down_proj")
    expert = {gate: [inner, width], up: [inner, width], down: [width, inner]}
    return {f"{block}.gate.weight": [count, width]} | {
        f"{block}.experts.{i}.{name}.weight": expert[name] for i in range(count) for name in expert
    }


def layer_shapes(model, layer):
    width, family = model.width, model.family
    queries = model.heads * model.head_size
    keys = model.text["num_key_value_heads"] * model.head_size
    rows = {"qkv": queries + 2 * keys} if family == "phi3" else {"q": queries, "k": keys, "v": keys}
    parts = {f"self_attn.{name}_proj": [count, width] for name, count in rows.items()}
    parts["self_attn.o_proj"] = [width, queries]

    norms = ["input", "post_attention"]
    norms += ["pre_feedforward", "post_feedforward"] * (family == "gemma3")
    parts |= {f"{name}_layernorm": [width] for name in norms}
    if family in ("qwen3", "qwen3_moe", "gemma3"):
        parts |= {f"self_attn.{name}_norm": [model.head_size] for name in "qk"}

    shapes = {f"{name}.weight": shape for name, shape in parts.items()} | mlp_shapes(model, layer)
    return shapes | {
        name.replace(".weight", ".bias"): shape[:1]
        for name, shape in shapes.items()
        if name.split(".")[-2] in model.biased
    }


def tensor_shapes(model):
    """Of the decoder itself, without the base of their names."""
    if model.family == "gpt2":
        return gpt2_shapes(model)
    embedding = [model.text["vocab_size"], model.width]
    return {"embed_tokens.weight": embedding, "norm.weight": [model.width]} | {
        f"layers.{layer}.{name}": shape
        for layer in range(model.layers)
        for name, shape in layer_shapes(model, layer).items()
    }


def random_tensor(name, shape):
    """Large enough that attention is uneven and every weight moves the logits. numpy has promised
    never to change this generator."""
    noise = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    if len(shape) > 1:
        return np.float32(1.2 * noise / np.sqrt(shape[-1]))
    return np.float32(0.2 * noise + name.endswith(".weight"))


def make_weights(model):
    """The decoder's tensors without their base, and the head if the file has one."""
    weights = {name: random_tensor(name, shape) for name, shape in tensor_shapes(model).items()}
    embedding = next(iter(weights.values()))
    if model.head != "tied":
        own = random_tensor("lm_head.weight", embedding.shape)
        weights["lm_head.weight"] = own if model.head == "own" else embedding
    return weights


# Files


def byte_tokens():
    """How a byte-level vocabulary spells each byte."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    return [chr(byte if byte in printable else 256 + others.index(byte)) for byte in range(256)]


def write_json(path, content):
    path.write_text(json.dumps(content))


def write_tokenizer(folder):
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    vocabulary = {token: i for i, token in enumerate(byte_tokens())}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": 256 + i, "content": text, "special": True} | flags
            for i, text in enumerate(SPECIALS)
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    write_json(folder / "tokenizer.json", tokenizer)
    roles = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>", "unk_token": "</s>"}
    write_json(
        folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"} | roles
    )


def write_safetensors(path, tensors):
    types = {"float64": "F64", "float32": "F32", "float16": "F16", "bfloat16": "BF16"}
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, array in tensors.items():
        offsets = [end, end := end + array.nbytes]
        header[name] = {
            "dtype": types[array.dtype.name],
            "shape": array.shape,
            "data_offsets": offsets,
        }
    text = json.dumps(header).encode()
    data = b"".join(array.tobytes() for array in tensors.values())
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_checkpoint(folder, model, weights=None, template=None):
    """`weights` replace those of make_weights()."""
    folder.mkdir(parents=True)
    write_json(folder / "config.json", model.config | {"architectures": [model.model_class]})
    write_tokenizer(folder)
    if template:
        (folder / "chat_template.jinja").write_text(template)

    tensors = {
        name if name.startswith("lm_head") else model.base + name: array
        for name, array in (weights or make_weights(model)).items()
    }
    extras = {name: random_tensor(name, shape) for name, shape in model.extras.items()}
    write_safetensors(folder / "model.safetensors", tensors | extras)
    return folder
