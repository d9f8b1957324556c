"""A tiny Llama that recites scripts, for tests of the generation APIs that need an exact reply.

Its layer adds nothing, so the next token depends on the last one alone. A prompt has a token for
each byte, and its last byte is the cue that picks a script. The chat template ends with the last
character of the last message, unless tools or thinking call for another cue.
"""

import json
from itertools import pairwise

import numpy as np
from checkpoints import write_weights
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

CONTEXT = 2048
START, END = "<|start|>", "<|end|>"

# The cues. Any other byte gets the greeting.
JSON, SPLIT, ESCAPES, ENDLESS, TWO_CALLS, CALL, RESULT, THOUGHT = "#%^~&@=|"

GREETING_PIECES = ["Hello", ", dear", " world", "! Bye."]
GREETING = "".join(GREETING_PIECES)
RUNNER_UP = "Perhaps"

# No piece comes twice, or is a single byte.
SCRIPTS = {
    JSON: ['{"name"', ':"Paris",', '"people":', "2100000}"],
    SPLIT: [b"caf\xc3", b"\xa9 \xf0\x9f", b"\x99\x82"],
    ESCAPES: ["red\x1b[31m", "\x1b]0;title\x07\u009b", "\r\n\tend"],
    ENDLESS: [" on", " and", " on"],
    CALL: [
        "<tool_call>",
        '\n{"name": "weather", "arguments": {"city": "Paris"}}\n',
        "</tool_call>",
    ],
    TWO_CALLS: [
        "Let me look.",
        '<tool_call>\n{"name": "weather", "arguments": {"city": "Rome"}}\n</tool_call>',
        '\n<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>',
    ],
    RESULT: ["It is", " sunny."],
    THOUGHT: ["<think>", "Two and", " two.", "</think>", "It makes", " four."],
}

# With `show`, it fails with what it was given, which is how a test can see that.
TEMPLATE = """\
{%- if show %}
    {{- raise_exception({"messages": messages, "tools": tools or none}|tojson) }}
{%- endif %}
{%- if tools %}<|start|>tools {{ tools|tojson }}<|end|>{% endif %}
{%- for message in messages %}
    {{- "<|start|>" + message.role + " " }}
    {%- if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
    {{- message.content }}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' }}
        {{- call.function.arguments|tojson + '}\\n</tool_call>' }}
    {%- endfor %}
    {{- "<|end|>" }}
{%- endfor %}
{%- if add_generation_prompt %}
    {%- set cue = messages[-1].content[-1:] %}
    {{- "<|start|>assistant " }}
    {%- if messages[-1].role == "tool" %}=
    {%- elif tools and cue != "&" %}@
    {%- elif enable_thinking %}|
    {%- else %}{{ cue }}
    {%- endif %}
{%- endif %}"""

WEATHER = {
    "name": "weather",
    "description": "The weather in a city",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
    },
}


def prompt_tokens(text):
    """Of a conversation that is one message of a user's."""
    return len(f"user {text}assistant {text[-1]}".encode()) + 3


def spell(piece):
    """As a byte-level vocabulary has it: the bytes that do not print are moved past 255."""
    hidden = [*range(33), *range(127, 161), 173]
    data = piece.encode() if isinstance(piece, str) else piece
    return "".join(chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in data)


def make_tokenizer():
    """The id of a byte is its value."""
    pieces = [bytes([byte]) for byte in range(256)] + [RUNNER_UP, *GREETING_PIECES]
    pieces += dict.fromkeys(piece for script in SCRIPTS.values() for piece in script)
    tokenizer = Tokenizer(models.BPE({spell(piece): i for i, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([AddedToken(START), AddedToken(END)])
    return tokenizer


TOKENIZER = make_tokenizer()


def id_of(piece):
    return TOKENIZER.token_to_id(spell(piece))


def make_logits(size):
    """Row i is for after token i. The runner-up is too unlikely ever to be sampled."""
    successors = dict.fromkeys(range(size), id_of(GREETING_PIECES[0]))
    for cue, script in [*SCRIPTS.items(), (" ", GREETING_PIECES)]:
        chain = [cue, *script] if cue == ENDLESS else [cue, *script, END]
        successors |= {id_of(piece): id_of(after) for piece, after in pairwise(chain)}

    logits = np.zeros((size, size), np.float32)
    logits[:, id_of(RUNNER_UP)] = 15
    logits[list(successors), list(successors.values())] = 40
    return logits


def make_weights(size):
    def zeros(*shape):
        return np.zeros(shape, np.float32)

    layer = {f"self_attn.{name}_proj": zeros(32, size) for name in "qkv"}
    layer |= {"mlp.gate_proj": zeros(32, size), "mlp.up_proj": zeros(32, size)}
    layer |= {"self_attn.o_proj": zeros(size, 32), "mlp.down_proj": zeros(size, 32)}
    layer |= {"input_layernorm": zeros(size), "post_attention_layernorm": zeros(size)}
    return {f"model.layers.0.{name}": array for name, array in layer.items()} | {
        "model.embed_tokens": np.eye(size, dtype=np.float32),
        "model.norm": zeros(size) + size**-0.5,
        "lm_head": make_logits(size).T,
    }


def write_checkpoint(folder):
    folder.mkdir(exist_ok=True)
    size = -(-TOKENIZER.get_vocab_size() // 32) * 32
    header, data = {}, b""
    for name, array in make_weights(size).items():
        offsets = [len(data), len(data) + array.nbytes]
        header[f"{name}.weight"] = {"dtype": "F32", "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    write_weights(folder, header, data)

    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
    config |= {"vocab_size": size, "hidden_size": size, "intermediate_size": 32, "head_dim": 32}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    config |= {"max_position_embeddings": CONTEXT, "rms_norm_eps": 1e-12}
    config |= {"bos_token_id": id_of(START), "eos_token_id": id_of(END)}
    (folder / "config.json").write_text(json.dumps(config))

    TOKENIZER.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder
