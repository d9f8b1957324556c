"""Writes tiny checkpoints whose settings vary by a seed, with the Python libraries' answers.

    .venv-peers/bin/python checkpoint_variations.py FOLDER FIRST_SEED COUNT MODEL_TYPE...

Each FOLDER/SEED gets an expected.json. Its `calls` are requests with their right answers, and are
none if the reference itself rejects the files. Its `excuses` are the words by which tensord may
name a setting that it refuses; with none, it has to answer.
"""

import json
import logging
import random
import string
import sys
import warnings
from pathlib import Path

import numpy as np
import tokenizers as tk
import torch
import transformers as tf
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer, SparseEncoder
from sentence_transformers.sentence_transformer import modules
from sentence_transformers.sparse_encoder.modules import SpladePooling

WIDTH, POSITIONS = 16, 40
WORDS = ["the", "cat", "dog", "sat", "ran", "on", "a", "red", "mat", "The", "Cat", "yes", "no"]
TEXTS = ["The Cat sat on a red mat", "a dog [SEP] ran, x [PAD] y", "cat " * 30 + "the dog " * 20]
QUERY = "a red Cat"

# The content of a message is a string for the first two, and a list of parts for the last.
TEMPLATES = [
    "{% for m in messages %}{{ m.role }} : {{ m.content }} [SEP] {% endfor %}",
    "{{ task }} {{ messages | reverse | join(' ', 'content') }} {{ pad_token }} no"
    "{{ ' yes' if add_generation_prompt }}",
    "{% for m in messages %}{{ m.role[0] }} {{ m.content[0].text | trim }} . {% endfor %}a [SEP]",
]
TEMPLATE_CHANCE = 0.15

BERTS = ["bert", "distilbert", "roberta", "xlm-roberta", "camembert", "mpnet"]
DECODERS = ["llama", "qwen2", "qwen3", "gemma3_text"]
MASKED_HEADS = ["albert", "deberta-v2", "electra", "gte", "nomic_bert"]
POOLINGS = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
YARN = {"rope_type": "yarn", "factor": 4.0}
SCALINGS = [
    {"rope_type": "linear", "factor": 3.0},
    {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    YARN,
    YARN | {"original_max_position_embeddings": 10, "beta_fast": 2.0, "beta_slow": 0.1},
    YARN | {"attention_factor": 1.5},
    YARN | {"mscale": 2.0, "mscale_all_dim": 0.5},
    YARN | {"truncate": False, "beta_slow": 0.3},
    {"rope_type": "dynamic", "factor": 2.0},
]

# Written into any architecture's config.json, whether or not it reads them. With each goes what a
# refusal may say; a switch for a bias leaves tensors over, or lacks some.
CONFIG_EDITS = [
    ({"layer_norm_eps": 0.3}, None),
    ({"norm_eps": 0.3}, None),
    ({"rms_norm_eps": 0.3}, None),
    ({"num_hidden_layers": 1, "layer_types": None}, None),
    ({"num_attention_heads": 1}, "heads|reshape|elements"),
    ({"sliding_window": 3}, None),
    ({"use_sliding_window": True, "max_window_layers": 0, "layer_types": None}, None),
    ({"local_attention": 4}, None),
    ({"global_attn_every_n_layers": 1, "layer_types": None}, None),
    ({"rope_theta": 50.0}, None),
    ({"original_max_position_embeddings": 6}, None),
    ({"partial_rotary_factor": 0.5}, None),
    ({"rope_scaling": {"type": "linear", "factor": 2.0}}, "rope_scaling"),
    ({"rope_scaling": {}}, "rope_scaling"),
    ({"pad_token_id": 3}, None),
    ({"hidden_act": "relu", "activation": "relu", "hidden_activation": "relu"}, None),
    ({"hidden_act": "mish"}, "hidden_act"),
    ({"is_causal": False}, None),
    ({"is_causal": True}, "is_causal"),
    ({"is_decoder": True}, "is_decoder"),
    ({"attention_bias": False}, r"\.bias"),
    ({"attention_bias": True}, None),
    ({"mlp_bias": False, "norm_bias": False, "classifier_bias": False}, r"\.bias"),
    ({"position_embedding_type": "relative_key"}, "position_embedding_type"),
    ({"max_position_embeddings": None}, "positions"),
    ({"architectures": None}, "the weights hold"),
    ({"transformers_weights": "other.safetensors"}, "transformers_weights"),
    ({"auto_map": {"AutoModel": "mine.Model"}}, "auto_map"),
]


class Variation:
    def __init__(self, folder, seed, model_types):
        self.folder, self.random = folder, random.Random(seed)
        self.excuses, self.notes = [], []
        self.model_type = self.pick(model_types)
        torch.manual_seed(seed)

    def pick(self, choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def excuse(self, words):
        self.excuses += [words] if words else []

    def read(self, file):
        path = self.folder / file
        return json.loads(path.read_text()) if path.exists() else {}

    def edit(self, file, changes, excuse=None):
        """A change to None removes the key."""
        content = self.read(file) | changes
        kept = {key: value for key, value in content.items() if changes.get(key, 0) is not None}
        (self.folder / file).write_text(json.dumps(kept))
        self.notes.append(f"{file}: {changes}")
        self.excuse(excuse)


def make_tokenizer(variation):
    letters = string.ascii_letters + string.punctuation
    tokens = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *WORDS, *letters]
    vocabulary = {token: i for i, token in enumerate(dict.fromkeys(tokens))}
    if variation.model_type in ("bert", "distilbert") and variation.chance(0.5):
        kind = variation.pick([tf.BertTokenizer, tf.DistilBertTokenizer])
        return kind(vocab=vocabulary, do_lower_case=variation.chance(0.5))
    if variation.model_type == "qwen2":  # whose class transformers always takes
        tokens = ["[CLS]", "[PAD]", *sorted(tk.pre_tokenizers.ByteLevel.alphabet())]
        vocabulary = {token: i for i, token in enumerate(tokens)}
        return tf.Qwen2Tokenizer(vocab=vocabulary, merges=[], pad_token="[PAD]")

    backend = tk.Tokenizer(tk.models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.pre_tokenizer = tk.pre_tokenizers.BertPreTokenizer()
    if variation.chance(0.8):
        backend.post_processor = tk.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    names = ["input_ids", "attention_mask", *["token_type_ids"] * variation.chance(0.5)]
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="[PAD]", sep_token="[SEP]", model_input_names=names
    )


def rope_parameters(variation):
    scaling = variation.pick(SCALINGS) if variation.chance(0.7) else {"rope_type": "default"}
    if "truncate" in scaling and variation.model_type in ("modernbert", "gemma3_text"):
        variation.excuse("truncate")
    return scaling | {"rope_theta": variation.pick([100.0, 10000.0])}


def deberta_settings(variation):
    pick, chance = variation.pick, variation.chance
    return {
        "relative_attention": chance(0.9),
        "pos_att_type": pick(["p2c|c2p", ["c2p", "p2c"], ["c2p"], "p2c", None]),
        "position_buckets": pick([-1, 8, 13, 64]),
        "max_relative_positions": pick([-1, -1, 20, 100]),
        "norm_rel_ebd": pick(["none", "layer_norm"]),
        "share_att_key": chance(0.5),
        "position_biased_input": chance(0.3),
        "conv_kernel_size": pick([0, 0, 3, 5]),
        "conv_groups": pick([1, 2]),
        "pooler_hidden_size": WIDTH,
        "pooler_hidden_act": pick(["gelu", "tanh"]),
        "legacy": chance(0.5),
    }


def gemma_settings(variation):
    kinds = ["sliding_attention", "full_attention"]
    return {
        "use_bidirectional_attention": True,
        "sliding_window": variation.pick([6, 9, 128]),
        "layer_types": [variation.pick(kinds), variation.pick(kinds)],
        "query_pre_attn_scalar": variation.pick([8, 20]),
        "num_key_value_heads": variation.pick([1, 2]),
        "head_dim": variation.pick([8, 12]),
        "rope_parameters": {kind: rope_parameters(variation) for kind in kinds},
    }


def architecture_settings(variation):
    pick, chance, model_type = variation.pick, variation.chance, variation.model_type
    activation = pick(["gelu", "gelu_new", "gelu_accurate", "relu", "silu", "tanh"])
    if model_type == "distilbert":
        return {"hidden_dim": 24, "activation": activation, "sinusoidal_pos_embds": chance(0.3)}
    if model_type in BERTS:
        return {"hidden_act": activation, "type_vocab_size": pick([1, 2, 2])}
    if model_type == "gemma3_text":
        return gemma_settings(variation) | {"hidden_activation": activation}

    common = {"hidden_act": activation}
    if model_type in ("albert", "electra", "deberta-v2"):
        common |= {"embedding_size": pick([8, WIDTH]), "type_vocab_size": pick([2, 3])}
    if model_type == "electra":
        return common
    if model_type == "albert":
        return common | {"num_hidden_groups": pick([1, 2]), "inner_group_num": pick([1, 2])}
    if model_type == "deberta-v2":
        return common | deberta_settings(variation) | {"type_vocab_size": pick([0, 2])}
    if model_type in ("gte", "nomic_bert"):
        rope = rope_parameters(variation)
        return common | {"rope_parameters": rope, "type_vocab_size": pick([1, 2, 2])}

    biases = {key: chance(0.3) for key in ["attention_bias", "mlp_bias"]}
    if model_type == "modernbert":
        kinds = ["full_attention", "sliding_attention"]
        return biases | {
            "hidden_activation": activation,
            "classifier_activation": pick(["gelu", "silu"]),
            "classifier_pooling": pick(["cls", "mean"]),
            "norm_bias": chance(0.3),
            "classifier_bias": chance(0.3),
            "local_attention": pick([6, 9, 128]),
            "rope_parameters": {kind: rope_parameters(variation) for kind in kinds},
        }

    sliding = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": pick([0, 1])}
    return (
        biases
        | (sliding if chance(0.4) else {})
        | ({"is_causal": False} if chance(0.3) else {})
        | {"hidden_act": activation, "num_key_value_heads": pick([1, 2]), "head_dim": pick([8, 12])}
        | {"rope_parameters": rope_parameters(variation)}
    )


def save_transformer(variation, model_class, **settings):
    tokenizer = make_tokenizer(variation)
    sizes = {"hidden_size": WIDTH, "intermediate_size": 24, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "max_position_embeddings": POSITIONS}
    ids = {"vocab_size": len(tokenizer), "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    settings |= architecture_settings(variation)
    variation.notes.append(f"{variation.model_type} as {model_class.__name__}: {settings}")

    model = model_class.from_config(
        tf.AutoConfig.for_model(variation.model_type, **sizes | ids | settings)
    )
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(variation.folder)

    tokenizer.model_max_length = POSITIONS - 4
    if variation.chance(TEMPLATE_CHANCE):
        tokenizer.chat_template = variation.pick(TEMPLATES)
        variation.notes.append(tokenizer.chat_template)
    tokenizer.save_pretrained(variation.folder)


def vary_transformer(variation):
    """Edits the files as other versions, other tools and people do."""
    rope = variation.read("config.json").get("rope_parameters", {})
    if "rope_theta" in rope and variation.chance(0.4):
        older = {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}
        variation.edit("config.json", older | {"rope_parameters": None})
    for _ in range(variation.pick([0, 1, 1, 2])):
        variation.edit("config.json", *variation.pick(CONFIG_EDITS))

    if variation.chance(0.3):
        limit = variation.pick([9, 1000, int(1e30), None])
        variation.edit("tokenizer_config.json", {"model_max_length": limit})
    if variation.chance(0.2):
        variation.edit("tokenizer_config.json", {"truncation_side": "left"})
    if variation.chance(0.08):
        variation.edit("tokenizer_config.json", {"chat_template": TEMPLATES[0]})

    if variation.chance(0.1):
        name = variation.pick(["linear.weight", "v_head.bias", "embeddings.position_ids"])
        path = variation.folder / "model.safetensors"
        weights = {key: value.clone() for key, value in load_file(path).items()}
        save_file(weights | {name: torch.ones(1, POSITIONS)}, path, {"format": "pt"})
        variation.notes.append(f"with {name}")
        variation.excuse(None if name.endswith("ids") else name)


def sentence_modules(variation):
    """Those from the transformer to a vector, and its width."""
    folder = str(variation.folder)
    has_pooler = variation.model_type in {*BERTS, "albert"} - {"distilbert"}
    if has_pooler and variation.chance(0.15):
        outputs = {"text": {"method": "forward", "method_output_name": "pooler_output"}}
        options = {"modality_config": outputs, "module_output_name": "sentence_embedding"}
        return [modules.Transformer(folder, **options)], WIDTH

    modes = variation.random.sample(POOLINGS, variation.pick([1, 1, 2]))
    pooling = modules.Pooling(WIDTH, modes, include_prompt=variation.chance(0.7))
    chain, width = [modules.Transformer(folder), pooling], WIDTH * len(modes)
    for _ in range(variation.pick([0, 0, 1, 3])):
        activation = variation.pick([torch.nn.Tanh(), torch.nn.GELU(), torch.nn.Identity()])
        options = {"bias": variation.chance(0.5), "use_residual": variation.chance(0.3)}
        dense = modules.Dense(width, WIDTH, activation_function=activation, **options)
        module = variation.pick(
            [dense, dense, modules.LayerNorm(width), modules.Normalize(), modules.Dropout()]
        )
        for parameter in module.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        chain.append(module)
        width = WIDTH if module is dense else width
    return chain, width


def save_modules(variation, model_class, chain):
    query = variation.pick(["yes Cat ", "yes [SEP]", "yes é"])
    prompts = {"query": query, "passage": "no the "} if variation.chance(0.5) else None
    default = "passage" if prompts and variation.chance(0.5) else None
    model = model_class(modules=chain, prompts=prompts, default_prompt_name=default, device="cpu")
    model.save(str(variation.folder), create_model_card=False)
    variation.notes.append(f"{model}, {prompts}, by default {default}")

    file = "sentence_bert_config.json"
    if variation.chance(0.3):
        variation.edit(file, {"max_seq_length": variation.pick([12, POSITIONS - 2, 60])})
    if variation.chance(0.2):
        variation.edit(file, {"do_lower_case": True})
    if variation.chance(0.05):
        variation.edit(file, {"processing_kwargs": {"text": {"max_length": 7}}}, "processing_kw")
    if "message" in variation.read(file)["modality_config"] and variation.chance(0.4):
        arguments = {
            key: variation.chance(0.5) for key in ["add_generation_prompt", "restore_suffix"]
        }
        variation.edit(file, {"processing_kwargs": {"chat_template": arguments}})
    if variation.chance(0.05):
        variation.edit(file, {"model_args": {"trust_remote_code": True}})


def make_bare_embedder(variation):
    is_decoder = variation.model_type in DECODERS
    pretrained = tf.AutoModelForCausalLM if is_decoder else tf.AutoModelForMaskedLM
    save_transformer(variation, variation.pick([tf.AutoModel, pretrained]))
    return embedder_calls


def make_embedder(variation):
    save_transformer(variation, tf.AutoModel)
    chain, _ = sentence_modules(variation)
    chain += [modules.Normalize()] * variation.chance(0.5)
    save_modules(variation, SentenceTransformer, chain)

    if variation.chance(0.25):
        variation.edit("config_sentence_transformers.json", {"truncate_dim": 6})
    if variation.chance(0.1):
        (variation.folder / "modules.json").unlink()
        variation.notes.append("without modules.json")
        variation.excuse(r"modules\.json")
    return embedder_calls


def make_classifier(variation):
    count = variation.pick([1, 1, 3])
    problems = [None, "regression", "multi_label_classification"]
    problem = variation.pick(problems + ["single_label_classification"] * (count > 1))
    model_class = tf.AutoModelForSequenceClassification
    save_transformer(variation, model_class, num_labels=count, problem_type=problem)
    return classifier_calls


def make_cross_encoder(variation):
    if variation.chance(0.4):
        save_transformer(variation, tf.AutoModelForSequenceClassification, num_labels=1)
        task = "sequence-classification"
        chain = [modules.Transformer(str(variation.folder), transformer_task=task)]
    else:
        save_transformer(variation, tf.AutoModel)
        chain, width = sentence_modules(variation)
        identity = torch.nn.Identity()
        chain += [modules.Dense(width, 1, True, identity, module_output_name="scores")]
    save_modules(variation, CrossEncoder, chain)
    return reranker_calls


def make_sparse_embedder(variation):
    tied = variation.chance(0.7)
    save_transformer(variation, tf.AutoModelForMaskedLM, tie_word_embeddings=tied)
    masked = modules.Transformer(str(variation.folder), transformer_task="fill-mask")
    save_modules(variation, SparseEncoder, [masked, SpladePooling()])
    return sparse_calls


def call(route, answer, **body):
    return {"route": route, "body": body, "answer": np.asarray(answer).tolist()}


def texts_for(model):
    """Within a template, tensord reads a special token's spelling as text, and the library not."""
    if "message" not in model[0].modality_config:
        return TEXTS
    return [text.replace("[", "") for text in TEXTS]


def embedder_calls(folder):
    model = SentenceTransformer(folder, device="cpu")
    texts = texts_for(model)
    unit = model.encode(texts, batch_size=1, normalize_embeddings=True)
    calls = [
        call("/embed", unit, inputs=texts),
        call("/v1/embeddings", model.encode(texts, batch_size=1), input=texts),
    ]
    if (Path(folder) / "modules.json").exists():
        for kind, encode in [("query", model.encode_query), ("document", model.encode_document)]:
            answer = encode(texts, batch_size=1)
            calls.append(call("/v1/embeddings", answer, input=texts, input_type=kind))
    return calls


def sparse_calls(folder):
    model = SparseEncoder(folder, device="cpu")
    texts = texts_for(model)
    vectors = model.encode(texts, batch_size=1, convert_to_sparse_tensor=False)
    return [call("/embed_sparse", vectors, inputs=texts)]


def reranker_calls(folder):
    model = CrossEncoder(folder, device="cpu")
    texts = texts_for(model)
    scores = model.predict([(QUERY, text) for text in texts], batch_size=1)
    return [call("/rerank", scores, query=QUERY, texts=texts)]


def classifier_calls(folder):
    pipeline = tf.pipeline("text-classification", folder, device="cpu")

    def scores(inputs):
        labels = pipeline(inputs, top_k=None, truncation=True)
        return [label["score"] for label in sorted(labels, key=lambda label: label["label"])]

    calls = [call("/predict", scores(TEXTS[0]), inputs=TEXTS[0])]
    if pipeline.tokenizer.model_max_length < POSITIONS:  # else it cuts nothing
        pair = {"text": QUERY, "text_pair": TEXTS[2]}
        calls.append(call("/predict", scores(pair), inputs=list(pair.values())))
    return calls + (reranker_calls(folder) if pipeline.model.config.num_labels == 1 else [])


def write(folder, seed, model_types):
    variation = Variation(folder, seed, model_types)
    makers = [make_bare_embedder, make_embedder, make_embedder, make_classifier, make_cross_encoder]
    makers += [make_sparse_embedder] * 2 * (variation.model_type in MASKED_HEADS)
    make_calls = variation.pick(makers)(variation)
    vary_transformer(variation)
    try:
        calls = make_calls(str(folder))
    except Exception as error:
        calls = []
        variation.notes.append(f"the reference raises {error!r:.300}")

    expected = {"calls": calls, "excuses": variation.excuses, "notes": variation.notes}
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    tf.logging.disable_progress_bar()
    torch.set_num_threads(1)

    first, count = map(int, sys.argv[2:4])
    for seed in range(first, first + count):
        write(Path(sys.argv[1]) / str(seed), seed, sys.argv[4:])
