"""Writes a Llama decoder as a GGUF file: write_decoder.py HUB_ID TYPE FILE.

F16 gives the checkpoint's own weights. Q8_0, Q4_0 and Q4_K_M give random ones in the shape of a 3B
model, with the checkpoint's tokenizer.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.torch import load_file

Type = gguf.GGMLQuantizationType
Config = dict[str, Any]

SHAPE_3B = {
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_hidden_layers": 28,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
}

# Where a block has its FP16 scales, and values that give random bytes a deviation near 0.02.
SCALES = {
    Type.Q8_0: {0: 3e-4},
    Type.Q4_0: {0: 4e-3},
    Type.Q4_K: {0: 8e-5, 2: 6e-4},
    Type.Q6_K: {208: 1.5e-5},
}


def read_json(source: str, name: str) -> Any:
    return json.loads(Path(hf_hub_download(source, name)).read_text())


def add_settings(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def add_tokenizer(writer: gguf.GGUFWriter, source: str) -> None:
    tokenizer = read_json(source, "tokenizer.json")
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(read_json(source, "tokenizer_config.json")["chat_template"])


def add_own_weights(writer: gguf.GGUFWriter, source: str, config: Config) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, tensor in load_file(hf_hub_download(source, "model.safetensors")).items():
        array = (tensor.half() if tensor.ndim == 2 else tensor.float()).numpy()
        if "q_proj" in name or "k_proj" in name:  # GGUF's rotary pairs are neighbours
            halves = array.reshape(-1, 2, half_head, array.shape[1])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(names[name.removesuffix(".weight")] + ".weight", array)


def random_blocks(kind: Type, rows: int, columns: int) -> NDArray[np.uint8]:
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    random = np.random.default_rng(rows + columns)
    blocks = random.integers(0, 256, (rows, columns // weights, size), np.uint8)
    for offset, scale in SCALES[kind].items():
        blocks[:, :, offset : offset + 2] = np.array([scale], np.float16).view(np.uint8)
    return blocks.reshape(rows, -1)


def add_random_weights(writer: gguf.GGUFWriter, config: Config, name: str) -> None:
    """Q4_K_M has Q6_K in the embedding, and in half of the layers' values and down projections."""
    usual, finer = (Type.Q4_K, Type.Q6_K) if name == "Q4_K_M" else (getattr(Type, name),) * 2
    width, inner = config["hidden_size"], config["intermediate_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    matrices = {"token_embd": (finer, config["vocab_size"], width)}
    norms = ["output_norm"]

    for layer in range(config["num_hidden_layers"]):
        mixed = finer if layer % 2 else usual
        norms += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]
        matrices |= {
            f"blk.{layer}.attn_q": (usual, width, width),
            f"blk.{layer}.attn_k": (usual, keys, width),
            f"blk.{layer}.attn_v": (mixed, keys, width),
            f"blk.{layer}.attn_output": (usual, width, width),
            f"blk.{layer}.ffn_gate": (usual, inner, width),
            f"blk.{layer}.ffn_up": (usual, inner, width),
            f"blk.{layer}.ffn_down": (mixed, width, inner),
        }

    blocks = {matrix: random_blocks(*matrix) for matrix in set(matrices.values())}
    for tensor, matrix in matrices.items():
        writer.add_tensor(f"{tensor}.weight", blocks[matrix], raw_dtype=matrix[0])
    for tensor in norms:
        writer.add_tensor(f"{tensor}.weight", np.ones(width, np.float32))


def main(source: str, kind: str, target: str) -> None:
    config = read_json(source, "config.json") | ({} if kind == "F16" else SHAPE_3B)
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{kind}"])
    add_settings(writer, config)
    add_tokenizer(writer, source)
    if kind == "F16":
        add_own_weights(writer, source, config)
    else:
        add_random_weights(writer, config, kind)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


main(*sys.argv[1:])
