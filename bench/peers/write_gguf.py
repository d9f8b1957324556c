"""Writes a BERT embedder as an FP32 GGUF file for llama.cpp: write_gguf.py HUB_ID FILE."""

import json
import sys
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

UNUSED = ("pooler.", "embeddings.position_ids")


def is_special(token: str) -> bool:
    return len(token) > 2 and token[0] + token[-1] == "[]"


def respelled(token: str) -> str:
    """WordPiece marks the pieces that continue a word, and GGUF those that begin one."""
    if is_special(token):
        return token
    return token[2:] if token.startswith("##") else f"\N{LOWER ONE EIGHTH BLOCK}{token}"


def add_vocabulary(writer: gguf.GGUFWriter, tokens: list[str]) -> None:
    kinds = gguf.TokenType
    writer.add_tokenizer_model("bert")
    writer.add_token_list([respelled(token) for token in tokens])
    writer.add_token_types([kinds.CONTROL if is_special(t) else kinds.NORMAL for t in tokens])
    writer.add_bos_token_id(tokens.index("[CLS]"))
    writer.add_sep_token_id(tokens.index("[SEP]"))
    writer.add_unk_token_id(tokens.index("[UNK]"))
    writer.add_pad_token_id(tokens.index("[PAD]"))
    writer.add_mask_token_id(tokens.index("[MASK]"))


def main(source: str, target: str) -> None:
    config = json.loads(Path(hf_hub_download(source, "config.json")).read_text())
    writer = gguf.GGUFWriter(target, "bert")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    add_vocabulary(writer, Path(hf_hub_download(source, "vocab.txt")).read_text().splitlines())

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, array in load_file(hf_hub_download(source, "model.safetensors")).items():
        if not name.startswith(UNUSED):
            layer, _, part = name.rpartition(".")
            writer.add_tensor(f"{names[layer]}.{part}", array)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


main(*sys.argv[1:])
