"""The tiny rerankers, sparse and multi-vector embedders, and the changes that are tried on them.

tests/fixtures/make_retrievers.py records sentence-transformers' answer for each case.
"""

import json
import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

FOLDER = Path(__file__).parents[2] / "fixtures" / "retrievers"

QUERIES = ["a fox", "The lazy dogs, a fox!", "cafés stay open, " * 5]
DOCUMENTS = ["The quick brown fox, 中.", "", "dog jumps over, " * 15]

OPTIONS = "config_sentence_transformers.json"
SENTENCE = "sentence_bert_config.json"
SPLADE = "1_SpladePooling/config.json"
MASK = "2_MultiVectorMask/config.json"
OLD_MODULES = [
    {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.sparse_encoder.{type}"}
    for i, (path, type) in enumerate(
        [("", "models.MLMTransformer"), ("1_SpladePooling", "models.SpladePooling")]
    )
]

# Each has a folder, and for some files the keys to change. None removes a key or a file.
CASES = {
    "splade-bert": ("splade-bert", {}),
    "splade-roberta": ("splade-roberta", {}),
    "splade-mpnet": ("splade-mpnet", {}),
    "splade-modernbert": ("splade-modernbert", {}),
    "splade-router": ("splade-router", {}),
    "splade-sum": (
        "splade-bert",
        {SPLADE: {"pooling_strategy": "sum", "activation_function": "log1p_relu"}},
    ),
    "splade-limited": ("splade-bert", {OPTIONS: {"max_active_dims": 5}}),
    "splade-older": ("splade-bert", {"modules.json": OLD_MODULES, SENTENCE: None}),
    "splade-bare": (
        "splade-bert",
        {"modules.json": None, SENTENCE: None, OPTIONS: {"prompts": None}},
    ),
    "colbert": ("colbert", {}),
    "colbert-attending": (
        "colbert",
        {
            SENTENCE: {
                "query_expansion": {"strategy": "fixed", "length": 9, "attend": True, "token": "a"}
            },
            OPTIONS: {"similarity_fn_name": "meanmaxsim", "truncate_dim": 3},
        },
    ),
    "colbert-masked": (
        "colbert",
        {
            SENTENCE: {"query_expansion": None},
            MASK: {"skiplist_tasks": ["query"], "keep_only_token_ids": [7, 18, 22, 1000]},
        },
    ),
    "colbert-pylate": ("colbert-pylate", {}),
    "colbert-pylate-older": (
        "colbert-pylate",
        {OPTIONS: {"model_type": None, "skiplist_words": None, "attend_to_expansion_tokens": True}},
    ),
    "colbert-pylate-unexpanded": ("colbert-pylate", {OPTIONS: {"do_query_expansion": False}}),
    "colbert-stanford": ("colbert-stanford", {}),
    "causal-qwen3": ("causal-qwen3", {}),
    "causal-llama": ("causal-llama", {}),
    "causal-one-token": ("causal-qwen3", {"1_LogitScore/config.json": {"false_token_id": None}}),
}


def changed_copy(source, changes, target):
    folder = shutil.copytree(FOLDER / source, target)
    for name, change in changes.items():
        path = folder / name
        if change is None:
            path.unlink()
            continue
        if isinstance(change, dict):
            merged = json.loads(path.read_text()) | change
            change = {k: v for k, v in merged.items() if v is not None or k not in change}
        path.write_text(json.dumps(change))
    return folder


def make_case(name, parent):
    return changed_copy(*CASES[name], parent / name)


# Public weights: a real ColBERT, and two language models in the other two roles.

PUBLIC_QUERY = "Which planet is known as the Red Planet?"
PUBLIC_DOCUMENTS = [
    "Venus is often called Earth's twin because of its similar size and proximity.",
    "Mars, known for its reddish appearance, is often referred to as the Red Planet.",
    "Le café « Saturne » est fermé. 土星 🪐",
]
CAUSAL_FILES = {
    OPTIONS: {"model_type": "CrossEncoder"},
    "1_LogitScore/config.json": {"true_token_id": 9805, "false_token_id": 2044},
} | {name: FOLDER / "causal-qwen3" / name for name in ("modules.json", SENTENCE)}
PUBLIC = {
    "colbert": ("colbert-ir/colbertv2.0", {}),
    "splade": ("distilbert/distilbert-base-uncased", {OPTIONS: {"model_type": "SparseEncoder"}}),
    "causal": ("HuggingFaceTB/SmolLM2-135M-Instruct", CAUSAL_FILES),
}


def make_public(name, parent):
    """The model's id, or a folder with its files and those that give it its role."""
    model, files = PUBLIC[name]
    if not files:
        return model

    folder = parent / name
    for file, content in files.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        text = content.read_text() if isinstance(content, Path) else json.dumps(content)
        (folder / file).write_text(text)
    for file in "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json":
        (folder / file).symlink_to(hf_hub_download(model, file))
    return folder
