"""Tiny tokenizers, in folders whose files are varied as published ones are."""

import base64
import json
import random
import struct
from functools import cache

from tokenizers import Tokenizer, models, processors
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "<|endoftext|>"]
WORDS = ["the", "The", "cat", "Cat", "dog", "12", "123", "--"]
CHARACTERS = "abcdefghijklmnopqrstuvwxyzACT0123456789.,'\"`-<>[]éÉ中文σς"
KINDS = ["WordPiece", "ByteLevel", "BPE", "Unigram"]


def numbered(tokens):
    return {token: id_ for id_, token in enumerate(dict.fromkeys(tokens))}


def byte_pairs(alphabet, space):
    """Each word is merged from the left, and then with the space before it."""
    merges = [(word[:end], word[end]) for word in WORDS for end in range(1, len(word))]
    merges = list(dict.fromkeys(merges + [(space, word) for word in WORDS]))
    ends = [character + "</w>" for character in "tge."]
    return numbered([*SPECIALS, *alphabet, *ends, *map("".join, merges)]), merges


@cache
def saved_tokenizer(kind):
    if kind == "WordPiece":
        pieces = [*SPECIALS, *WORDS, *CHARACTERS, *("##" + c for c in CHARACTERS)]
        library = Tokenizer(models.WordPiece(numbered(pieces)))
        library.normalizer = norm.BertNormalizer(lowercase=False)
        library.pre_tokenizer = pre.BertPreTokenizer()
    elif kind == "ByteLevel":
        library = Tokenizer(models.BPE(*byte_pairs(sorted(pre.ByteLevel.alphabet()), "Ġ")))
        library.pre_tokenizer = pre.Sequence([pre.Digits(True), pre.ByteLevel(False)])
    elif kind == "BPE":
        alphabet = ["▁", *CHARACTERS, *(f"<0x{byte:02X}>" for byte in range(0xE3))]
        library = Tokenizer(models.BPE(*byte_pairs(alphabet, "▁"), unk_token="<unk>"))
        library.normalizer = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])
    else:
        rng = random.Random(0)
        pieces = ["▁", *CHARACTERS, *WORDS, *("▁" + word for word in WORDS), "---"]
        scores = [(piece, -rng.uniform(8, 14)) for piece in pieces]
        library = Tokenizer(models.Unigram([(token, 0.0) for token in SPECIALS] + scores, 3))
        library.pre_tokenizer = pre.Metaspace()

    library.post_processor = processors.TemplateProcessing(
        single="<s> $A", pair="<s> $A </s>:1 $B:1", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    library.add_special_tokens(SPECIALS[:3])
    return library.to_str()


def tokenizer_json(kind, **changes):
    """No class builds these stages or this template, so it shows whether the file's are kept."""
    return json.loads(saved_tokenizer(kind)) | changes


def bare_files(spec):
    model = spec["model"]
    if model["type"] == "WordPiece":
        return {"vocab.txt": "".join(token + "\n" for token in model["vocab"])}
    merges = "".join(" ".join(merge) + "\n" for merge in model["merges"])
    return {"vocab.json": model["vocab"], "merges.txt": "#version: 0.2\n" + merges}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def charsmap():
    """Turns "z" into "ab" and a tab into a space. The trie is a double array."""
    is_leaf, has_leaf, offset_shift = 1 << 31, 1 << 8, 10
    units = [0] * 1024
    units[0] = 256 << offset_shift
    for number, (byte, place) in enumerate([(ord("z"), 0), (ord("\t"), 3)]):
        leaf = 512 + 256 * number
        units[256 ^ byte] = byte | has_leaf | (256 ^ byte ^ leaf) << offset_shift
        units[leaf] = is_leaf | place
    data = struct.pack("<1025I", 4 * len(units), *units) + b"ab\0 \0"
    return {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(data).decode()}


FLAGS = [
    "do_lower_case",
    "strip_accents",
    "tokenize_chinese_chars",
    "clean_text",
    "add_prefix_space",
    "trim_offsets",
    "legacy",
    "keep_accents",
    "split_by_punct",
    "add_bos_token",
    "add_eos_token",
]
ROLES = ["bos", "eos", "unk", "sep", "pad", "cls", "mask", "image"]
NEW_TOKENS = ["<New>", "<other>", "<mask>", "lazy dog"]
DEFAULT_TOKENS = ["[PAD]", "<cls>", "<bos>", "<eod>", "<extra_id_1>", "<s>NOTUSED", "<|padding|>"]


def flagged(rng, content):
    flags = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"content": content} | {flag: rng.random() < 0.3 for flag in flags}


def vary_spec(rng, spec):
    if rng.random() < 0.2:
        spec["post_processor"] = rng.choice([None, {"type": "ByteLevel"} | BYTE_LEVEL_OPTIONS])
    if spec["model"]["type"] == "Unigram" and rng.random() < 0.6:
        steps = [{"type": "Lowercase"}, charsmap()]
        spec["normalizer"] = rng.choice([charsmap(), {"type": "Sequence", "normalizers": steps}])
    if rng.random() < 0.3:
        rule = {"max_length": 9, "strategy": "LongestFirst", "stride": 0}
        spec["truncation"] = rule | {"direction": rng.choice(["Left", "Right"])}
    if rng.random() < 0.2:
        rule = {"strategy": "BatchLongest", "direction": "Right", "pad_to_multiple_of": None}
        spec["padding"] = rule | {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}


BYTE_LEVEL_OPTIONS = {"add_prefix_space": False, "trim_offsets": True, "use_regex": True}


def vary_tokens(rng, spec, settings, files):
    def some(count):
        return rng.sample(SPECIALS + NEW_TOKENS, rng.randint(0, count))

    def numbered_tokens():
        new = rng.sample(NEW_TOKENS, rng.randint(0, 3))
        ids = {token: len(spec["model"]["vocab"]) + place for place, token in enumerate(new)}
        return ids | {token: SPECIALS.index(token) for token in rng.sample(SPECIALS, 4)}

    def named_tokens(marks):
        tokens = {}
        for role, content in zip(rng.sample(ROLES, 3), some(3), strict=False):
            if role != "unk" or content in SPECIALS:
                tokens[role + "_token"] = rng.choice([content, flagged(rng, content) | marks])
        for key in ("additional_special_tokens", "extra_special_tokens"):
            if rng.random() < 0.25:
                tokens[key] = some(2)
        if rng.random() < 0.15:
            tokens["extra_special_tokens"] = rng.choice([{}, {"audio_token": "<other>"}])
        return tokens

    if rng.random() < 0.6:
        tokens = numbered_tokens().items()
        spec["added_tokens"] = [{"id": id_} | flagged(rng, token) for token, id_ in tokens]
    if rng.random() < 0.4:
        tokens = numbered_tokens().items()
        settings["added_tokens_decoder"] = {id_: flagged(rng, token) for token, id_ in tokens}
    if rng.random() < 0.3:
        files["added_tokens.json"] = numbered_tokens()
    if rng.random() < 0.4:
        files["special_tokens_map.json"] = named_tokens({})
    if rng.random() < 0.6:
        settings |= named_tokens({"__type": "AddedToken"})


def vary_traits(rng, settings, files):
    choices = {
        "model_max_length": [16, 512.0, None, int(1e30), 1e30],
        "max_len": [24],
        "truncation_side": ["left", "right"],
        "model_input_names": [["input_ids"], ["input_ids", "token_type_ids"]],
        "chat_template": ["{{ messages }}", None, [{"name": "default", "template": "a"}]],
        "extra_ids": [0, 2],
    }
    settings |= {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.2}
    for name in ("chat_template.jinja", "additional_chat_templates/tools.jinja"):
        if rng.random() < 0.05:
            files[name] = "{{ messages }}"


def random_files(rng, kind, settings, model_config):
    spec = tokenizer_json(kind)
    files = {}
    settings = settings | {flag: rng.random() < 0.5 for flag in FLAGS if rng.random() < 0.3}
    if rng.random() < 0.05:
        settings["add_prefix_space"] = None
    vary_spec(rng, spec)
    vary_tokens(rng, spec, settings, files)
    vary_traits(rng, settings, files)

    is_bare = kind in ("WordPiece", "ByteLevel") and rng.random() < 0.2
    files |= bare_files(spec) if is_bare else {"tokenizer.json": spec}
    return files | {"tokenizer_config.json": settings, "config.json": model_config}


def random_requests(rng):
    odd = ["É", "e\u0301", "中文", "ΑΣ", "ﬁ", "\x01", "😀", "``", "''", "it's", "a.b", "-----"]
    parts = [*WORDS, *odd, *SPECIALS, *NEW_TOKENS, *DEFAULT_TOKENS, "<new>", "[sep]"]
    spaces = ["", " ", " ", " ", "  ", "\n", "\t "]

    def text():
        count = rng.choice([0, 3, 10, 20, 200])
        return "".join(rng.choice(spaces) + rng.choice(parts) for _ in range(count)) + rng.choice(
            spaces
        )

    return [
        {"first": text()},
        {"first": " ".join(parts) + " "},
        {"first": text(), "second": text()},
        {"first": text(), "second": text(), "special": False},
        {"first": text(), "max": 9},
        {"first": text(), "second": "the Cat " * 4, "max": 13},
        {"first": " ".join(parts) + text(), "lowercase": True},
    ]
