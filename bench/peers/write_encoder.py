"""Writes a checkpoint of a public model's shape, with random weights: write_encoder.py NAME FOLDER.

All have MiniLM's tokenizer and vocabulary, whose size costs no time.
"""

import sys
from typing import Any

import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import StaticEmbedding

TOKENIZER = "sentence-transformers/all-MiniLM-L6-v2"

# What differs from transformers' defaults.
SETTINGS: dict[str, dict[str, Any]] = {
    "DeBERTa-v3-xsmall": {
        "model_type": "deberta-v2",
        "hidden_size": 384,
        "intermediate_size": 1536,
        "num_hidden_layers": 12,
        "num_attention_heads": 6,
        "relative_attention": True,
        "position_buckets": 256,
        "pos_att_type": ["p2c", "c2p"],
        "norm_rel_ebd": "layer_norm",
        "share_att_key": True,
        "position_biased_input": False,
    },
    "ELECTRA-small": {"model_type": "electra"},
    "ALBERT-base": {
        "model_type": "albert",
        "hidden_size": 768,
        "intermediate_size": 3072,
        "num_attention_heads": 12,
    },
    "NomicBERT": {"model_type": "nomic_bert"},
    "GTE-base": {"model_type": "gte"},
    "EmbeddingGemma": {
        "model_type": "gemma3_text",
        "hidden_size": 768,
        "intermediate_size": 1152,
        "num_hidden_layers": 24,
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
        "max_position_embeddings": 2048,
        "sliding_window": 512,
        "use_bidirectional_attention": True,
        "use_cache": False,
    },
}


def write(name: str, folder: str) -> None:
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    if name == "static":
        tokenizer.backend_tokenizer.no_truncation()
        table = StaticEmbedding(tokenizer, embedding_dim=256)
        SentenceTransformer(modules=[table]).save(folder, create_model_card=False)
        return

    config = transformers.AutoConfig.for_model(vocab_size=len(tokenizer), **SETTINGS[name])
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    write(*sys.argv[1:])
