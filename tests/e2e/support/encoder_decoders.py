"""Tiny encoder-decoders, with weights from a seed, as checkpoints.

tests/fixtures/make_encoder_decoders.py records what transformers makes of each. They have the
tokenizer of decoders.py, which here ends each text with EOS.
"""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from decoders import (
    BOS,
    END,
    EOS,
    VOCABULARY,
    random_tensor,
    write_json,
    write_safetensors,
    write_tokenizer,
)

REFERENCES = Path(__file__).parents[2] / "fixtures" / "encoder_decoders.json"
WIDTH = 32
NEW_TOKENS = 70  # more than two pages, and than any distance that has its own bucket

# One fills two pages exactly, with its end token.
SOURCES = [
    "Hi",
    "Forty-two boats left the harbour at dawn, and all but one came.",
    "ebb, flow " * 15,
]

SEARCHES = {
    "greedy": {"num_beams": 1, "no_repeat_ngram_size": 2, "min_length": 20, "max_length": 50},
    "plain": {"num_beams": 3, "max_new_tokens": 12},
    "long": {"num_beams": 4, "no_repeat_ngram_size": 2, "min_length": 68, "max_length": 80},
    "early": {"num_beams": 4, "early_stopping": True, "length_penalty": 2.0, "max_length": 40},
    "never": {"num_beams": 2, "early_stopping": "never", "min_new_tokens": 3, "max_length": 40},
    "short": {"num_beams": 5, "length_penalty": -0.5, "min_length": 6, "max_length": 40},
    "penalized": {"num_beams": 2, "repetition_penalty": 1.7, "max_length": 40},
}


@dataclass(frozen=True)
class EncoderDecoder:
    model_class: str
    config: dict
    tables: tuple = ("shared",)  # the matrices with a row for each token, which all differ
    copies: tuple = ()  # of the first of those
    leftovers: tuple = ()

    def changed(self, **settings):
        return replace(self, config=self.config | settings)


IDS = {"vocab_size": VOCABULARY, "eos_token_id": EOS, "pad_token_id": END}
T5 = IDS | {"model_type": "t5", "decoder_start_token_id": END, "d_model": WIDTH, "d_kv": 12}
T5 |= {"d_ff": 64, "num_layers": 2, "num_heads": 4, "layer_norm_epsilon": 1e-3}
BART = IDS | {"model_type": "bart", "decoder_start_token_id": EOS, "bos_token_id": BOS}
BART |= {"d_model": WIDTH, "max_position_embeddings": 160, "forced_eos_token_id": EOS}
BART |= {"encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 64}
BART |= {"decoder_layers": 3, "decoder_attention_heads": 4, "decoder_ffn_dim": 48}
GATED = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
GATED |= {"num_layers": 4, "num_decoder_layers": 3}
BUCKETS = {"relative_attention_num_buckets": 12, "relative_attention_max_distance": 50}
LABELS = {"id2label": dict(enumerate(["contradiction", "neutral", "entailment"]))}

GENERATORS = {
    "t5": EncoderDecoder(
        "T5ForConditionalGeneration",
        T5,
        leftovers=("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight",),
    ),
    "flan": EncoderDecoder(
        "T5ForConditionalGeneration",
        T5 | GATED | BUCKETS,
        tables=("shared", "lm_head"),
        copies=("encoder.embed_tokens", "decoder.embed_tokens"),
    ),
    "flan-resaved": EncoderDecoder(
        "T5ForConditionalGeneration",
        T5 | GATED | {"tie_word_embeddings": True, "scale_decoder_outputs": False},
        tables=("shared", "lm_head"),
    ),
    "mt5": EncoderDecoder(
        "MT5ForConditionalGeneration", T5 | {"model_type": "mt5"}, tables=("shared", "lm_head")
    ),
    "bart": EncoderDecoder(
        "BartForConditionalGeneration",
        BART | {"forced_bos_token_id": BOS},
        tables=("model.decoder.embed_tokens",),
    ),
    "bart-untied": EncoderDecoder(
        "BartForConditionalGeneration",
        BART
        | {"scale_embedding": True, "activation_function": "relu", "tie_word_embeddings": False},
        tables=(
            "model.shared",
            "model.encoder.embed_tokens",
            "model.decoder.embed_tokens",
            "lm_head",
        ),
    ),
}
CLASSIFIER = EncoderDecoder(
    "BartForSequenceClassification",
    BART | LABELS,
    tables=("model.shared",),
    leftovers=("model.encoder.version", "model.decoder.version"),
)
EMBEDDER = EncoderDecoder("BartModel", BART)

ARTICLE = (
    "The lighthouse on Gull Rock will be switched off next spring, the harbour board said on "
    "Monday. It has stood three miles from the coast since 1884, and its lamp has failed only "
    "twice. The board says that ships now steer by satellite, and that repairs would cost more "
    "than two million pounds. Fishermen have asked it to think again, since small boats often "
    "lose their signal under the cliffs. A public meeting will be held in the town hall on Friday."
)
SENTENCE = "The keeper climbed the stairs every evening and lit the lamp."
PAIR = (SENTENCE, "Somebody lit a lamp.")


def source_ids(text):
    return [*text.encode(), EOS]


def text_of(ids):
    return bytes(token for token in ids if token < BOS).decode(errors="replace")


def t5_shapes(config):
    inner, heads = config["d_ff"], config["num_heads"]
    is_gated = config["model_type"] == "mt5" or "gated" in config.get("feed_forward_proj", "")
    attention = dict.fromkeys("qkv", (heads * config["d_kv"], WIDTH))
    attention["o"] = (WIDTH, heads * config["d_kv"])
    mlp = dict.fromkeys(["wi_0", "wi_1"] if is_gated else ["wi"], (inner, WIDTH))
    mlp["wo"] = (WIDTH, inner)

    shapes = {}
    for stack in ("encoder", "decoder"):
        blocks = {"SelfAttention": attention, "EncDecAttention": attention, "DenseReluDense": mlp}
        if stack == "encoder":
            del blocks["EncDecAttention"]
        for layer in range(config.get(f"num_{stack}_layers", config["num_layers"])):
            for number, (block, parts) in enumerate(blocks.items()):
                prefix = f"{stack}.block.{layer}.layer.{number}"
                shapes |= {f"{prefix}.{block}.{name}": parts[name] for name in parts}
                shapes[f"{prefix}.layer_norm"] = (WIDTH,)
        distances = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"
        shapes[distances] = (config.get("relative_attention_num_buckets", 32), heads)
        shapes[f"{stack}.final_layer_norm"] = (WIDTH,)
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def bart_shapes(model):
    config, base = model.config, "" if model.model_class == "BartModel" else "model."
    biased, shapes = {}, {}
    for stack in ("encoder", "decoder"):
        inner = config[f"{stack}_ffn_dim"]
        parts = {"fc1": (inner, WIDTH), "fc2": (WIDTH, inner), "final_layer_norm": (WIDTH,)}
        for block in ["self_attn", "encoder_attn"][: 1 + (stack == "decoder")]:
            parts |= {f"{block}.{name}_proj": (WIDTH, WIDTH) for name in ("q", "k", "v", "out")}
            parts[f"{block}_layer_norm"] = (WIDTH,)
        for layer in range(config[f"{stack}_layers"]):
            biased |= {f"{base}{stack}.layers.{layer}.{name}": parts[name] for name in parts}
        biased[f"{base}{stack}.layernorm_embedding"] = (WIDTH,)
        positions = config["max_position_embeddings"] + 2
        shapes[f"{base}{stack}.embed_positions.weight"] = (positions, WIDTH)

    if "Classification" in model.model_class:
        biased["classification_head.dense"] = (WIDTH, WIDTH)
        biased["classification_head.out_proj"] = (len(config["id2label"]), WIDTH)
    if "Generation" in model.model_class:
        shapes["final_logits_bias"] = (1, VOCABULARY)
    shapes |= {f"{name}.weight": shape for name, shape in biased.items()}
    return shapes | {f"{name}.bias": shape[:1] for name, shape in biased.items()}


def make_weights(model):
    """The end token is made likely enough for some replies to end by it."""
    is_bart = model.config["model_type"] == "bart"
    shapes = bart_shapes(model) if is_bart else t5_shapes(model.config)
    shapes |= {f"{name}.weight": (VOCABULARY, WIDTH) for name in model.tables}
    shapes |= dict.fromkeys(model.leftovers, (1,))
    weights = {name: random_tensor(name, shape) for name, shape in shapes.items()}

    if "final_logits_bias" in weights:
        weights["final_logits_bias"][0, EOS] += 2.5
    elif "lm_head.weight" in weights:
        weights["lm_head.weight"][EOS] *= 2.5
    return weights | {
        f"{name}.weight": weights[f"{model.tables[0]}.weight"] for name in model.copies
    }


def write_checkpoint(folder, model, weights=None):
    folder.mkdir(parents=True)
    write_json(folder / "config.json", model.config | {"architectures": [model.model_class]})
    write_safetensors(folder / "model.safetensors", weights or make_weights(model))

    write_tokenizer(folder)
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    end = {"SpecialToken": {"id": "</s>", "type_id": 0}}
    ending = {
        "type": "TemplateProcessing",
        "single": [first, end],
        "pair": [first, end, second, end],
        "special_tokens": {"</s>": {"id": "</s>", "ids": [EOS], "tokens": ["</s>"]}},
    }
    path = folder / "tokenizer.json"
    write_json(path, json.loads(path.read_text()) | {"post_processor": ending})
    return folder


def write_smallest():
    """The one that is committed, for the fuzzer, the manual and the failing allocations."""
    sizes = {"num_layers": 1, "num_heads": 2, "d_kv": 4, "d_ff": 8}
    tasks = {"translation_en_to_de": {"prefix": "de: ", "min_length": 3, "early_stopping": "never"}}
    model = EncoderDecoder(
        "T5ForConditionalGeneration", T5 | sizes | BUCKETS | {"task_specific_params": tasks}
    )
    folder = REFERENCES.parent / "generators" / "t5"
    shutil.rmtree(folder, ignore_errors=True)
    weights = {name: array.astype("float16") for name, array in make_weights(model).items()}
    write_checkpoint(folder, model, weights)

    search = {"num_beams": 2, "no_repeat_ngram_size": 2, "length_penalty": 2.0, "max_length": 9}
    write_json(folder / "generation_config.json", search | {"forced_eos_token_id": EOS})
