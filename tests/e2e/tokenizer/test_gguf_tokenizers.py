"""A GGUF file's tokenizer against the tokenizer.json that it was converted from."""

import json

import gguf
import pytest
from test_detokenizer import LLAMA, Detokenizer, assert_decodes_as
from test_literals import ids_of
from test_tokenizers import (
    BYTE_LEVEL,
    LLAMA_SPACES,
    cased_split,
    download,
    encode,
    gpt4_split,
    library_of,
    random_requests,
    run_driver,
    train,
)
from tokenizers import AddedToken, Tokenizer, decoders, processors
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED = range(1, 6)


def write_gguf(folder, architecture="llama", **keys):
    """The keys are those under tokenizer.ggml. One that is None is left out."""
    writer = gguf.GGUFWriter(folder / "model.gguf", architecture)
    for key, value in keys.items():
        if value is not None:
            writer.add_key_value(f"tokenizer.ggml.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return folder / "model.gguf"


def keys_of(library):
    """As a converter writes them, with one more token to pad the embedding."""
    added = library.get_added_tokens_decoder()
    ids = range(library.get_vocab_size())
    kinds = {id_: CONTROL if token.special else USER_DEFINED for id_, token in added.items()}
    return {
        "tokens": [*map(library.id_to_token, ids), "[PAD]"],
        "token_type": [*(kinds.get(id_, NORMAL) for id_ in ids), UNUSED],
        "merges": [" ".join(pair) for pair in json.loads(library.to_str())["model"]["merges"]],
    }


def assert_same_ids(path, library, count=150):
    texts = [request["first"] for request in random_requests(library, count)]
    replies = encode(path, [{"first": text} for text in texts])
    for text, reply in zip(texts, replies, strict=True):
        assert [token[0] for token in reply["tokens"]] == library.encode(text).ids, ascii(text)


def ids_in(path, text):
    return [token[0] for token in encode(path, [{"first": text}])[0]["tokens"]]


BOS = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
LLAMA3 = gpt4_split(r"\p{N}{1,3}")

# A name, and then the split, whether merges are ignored, and the other stages.
SPLITS = {
    "gpt-2": (BYTE_LEVEL, False, {}),
    "smollm": (pre.Sequence([pre.Digits(True), BYTE_LEVEL]), False, {}),
    "llama-bpe": (LLAMA3, True, {"post_processor": BOS}),
    "smaug-bpe": (LLAMA3, True, {}),
    "dbrx": (LLAMA3, False, {}),
    "qwen2": (gpt4_split(r"\p{N}"), False, {"normalizer": norm.NFC()}),
    "tekken": (cased_split("", r"\p{N}"), True, {"post_processor": BOS}),
    "gpt-4o": (cased_split(CONTRACTIONS, r"\p{N}{1,3}"), False, {}),
}


@pytest.mark.parametrize("name", SPLITS)
def test_a_byte_level_vocabulary_equals_its_original(name, tmp_path):
    split, ignores_merges, stages = SPLITS[name]
    library = train(
        options={"unk_token": None, "ignore_merges": ignores_merges},
        added=[AddedToken("<tool call>", normalized=False)],
        pre_tokenizer=split,
        decoder=decoders.ByteLevel(),
        **stages,
    )
    # Without its last merges, it matters whether a word is looked up whole.
    spec = json.loads(library.to_str())
    del spec["model"]["merges"][-50:]
    library = Tokenizer.from_str(json.dumps(spec))

    path = write_gguf(tmp_path, model="gpt2", pre=name, bos_token_id=1, **keys_of(library))
    assert_same_ids(path, library)
    assert_decodes_as(path, library, count=0)


@pytest.mark.parametrize("has_prefix", [None, False])
def test_a_sentencepiece_vocabulary_equals_its_conversion_to_merges(has_prefix, tmp_path):
    """transformers makes a merge of each two tokens that spell a third, in the order of scores."""
    library = train(
        options={"byte_fallback": True, "fuse_unk": True},
        added=[AddedToken("<table>", normalized=False)],
        normalizer=LLAMA_SPACES if has_prefix is None else norm.Replace(" ", "▁"),
        pre_tokenizer=pre.Split("▁", "merged_with_next"),
        post_processor=BOS,
        decoder=decoders.Sequence(LLAMA if has_prefix is None else LLAMA[:-1]),
    )
    spec = json.loads(library.to_str()) | {"pre_tokenizer": None}
    ids = spec["model"]["vocab"]
    halves = ([t[:cut], t[cut:]] for t in sorted(ids, key=ids.get) for cut in range(1, len(t)))
    spec["model"]["merges"] = [pair for pair in halves if pair[0] in ids and pair[1] in ids]
    library = Tokenizer.from_str(json.dumps(spec))

    keys = keys_of(library) | {"merges": None, "add_space_prefix": has_prefix}
    keys["token_type"][0] = UNKNOWN
    scores = [-1.0 * id_ for id_ in range(len(keys["tokens"]))]
    path = write_gguf(tmp_path, model="llama", scores=scores, **keys)
    assert_same_ids(path, library)
    assert_decodes_as(path, library, count=0)


TOKENS = ["<unk>", "<s>", "</s>", "<|end|>", "<think>", "▁", "a", "b", "ab", "ba"]
PIECES = {
    "model": "llama",
    "tokens": TOKENS,
    "token_type": [UNKNOWN, CONTROL, CONTROL, USER_DEFINED, USER_DEFINED, *[NORMAL] * 5],
    "scores": [0.0] * len(TOKENS),
}
MERGES = {"model": "gpt2", "pre": "gpt-2", "tokens": ["a", "b", "ab"], "merges": ["a b"]}


@pytest.mark.parametrize(
    ("changes", "text", "tokens"),
    [
        ({}, "aba", "<s> ▁ ab a"),
        ({}, "bab", "<s> ▁ ba b"),
        ({"scores": [0.0] * 9 + [0.5]}, "aba", "<s> ▁ a ba"),
        ({"scores": [0] * 8 + [-2, -1]}, "aba", "<s> ▁ a ba"),
        ({"add_bos_token": False, "add_eos_token": True}, "a??", "▁ a <unk> </s>"),
        ({}, "<|end|> a", "<s> <|end|> ▁ ▁ a"),
        ({"architecture": "phi3"}, "<|end|>\n a", "<s> <|end|> ▁ a"),
    ],
)
def test_scores_and_settings(changes, text, tokens, tmp_path):
    path = write_gguf(tmp_path, **PIECES | changes)
    assert [TOKENS[id_] for id_ in ids_in(path, text)] == tokens.split()


def test_the_mark_of_a_turn_is_special_whatever_its_type(tmp_path):
    path = write_gguf(tmp_path, **PIECES)
    assert Detokenizer(path).special == {0, 1, 2, 3}
    assert [TOKENS[id_] for id_ in ids_of(path, "", "<think><|end|>")] == ["<think>", "▁", "<unk>"]


def test_gpt2_needs_no_name_for_its_split(tmp_path):
    assert ids_in(write_gguf(tmp_path, "gpt2", **MERGES | {"pre": None}), "ab") == [2]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "the key tokenizer.ggml.model is missing"),
        (PIECES | {"model": "bert"}, 'tokenizer.ggml.model "bert" is not supported'),
        (PIECES | {"tokens": None}, "the key tokenizer.ggml.tokens is missing"),
        (PIECES | {"tokens": [1, 2]}, "tokens must be an array of strings"),
        (PIECES | {"tokens": [b"\xff"]}, "token 0 is not UTF-8"),
        (PIECES | {"scores": None}, "the key tokenizer.ggml.scores is missing"),
        (PIECES | {"scores": [0.0]}, "scores has 1 values for 10 tokens"),
        (PIECES | {"scores": [float("nan")] * 10}, "the score of token 0 is not a number"),
        (PIECES | {"token_type": [1]}, "token_type has 1 values for 10 tokens"),
        (PIECES | {"bos_token_id": 10}, "bos_token_id is 10, and there is no such token"),
        (MERGES | {"pre": "falcon"}, 'tokenizer.ggml.pre "falcon" is not supported; these are:'),
        (MERGES | {"pre": None}, "the key tokenizer.ggml.pre is missing"),
        (MERGES | {"merges": None}, "the key tokenizer.ggml.merges is missing"),
        (MERGES | {"merges": ["b a"]}, 'merge 1: the result "ba" is not in the vocabulary'),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(keys, cause, tmp_path):
    message = run_driver(write_gguf(tmp_path, **keys), []).stderr
    assert "model.gguf: the tokenizer: " in message
    assert cause in message


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "split"),
    [("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm"), ("openai-community/gpt2", "gpt-2")],
)
def test_a_real_vocabulary_equals_its_original(name, split, tmp_path):
    library = library_of(download(name))
    path = write_gguf(tmp_path, model="gpt2", pre=split, **keys_of(library))
    assert_same_ids(path, library, count=2000)
    assert_decodes_as(path, library)
