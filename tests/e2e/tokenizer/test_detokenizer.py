"""Compares each token's bytes with the `tokenizers` library's decode()."""

import json
import random
import shutil
import subprocess

import pytest
from test_tokenizers import DRIVER, TINY, download, encode, library_of, random_requests, save, train
from tokenizer_folders import bare_files, tokenizer_json, write_files
from tokenizers import AddedToken, Regex, Tokenizer
from tokenizers import decoders as dec

SPACES = dec.Replace("▁", " ")
GEMMA = [SPACES, dec.ByteFallback(), dec.Fuse()]
LLAMA = [*GEMMA, dec.Strip(" ", 1)]


def run_detokenizer(source):
    return subprocess.run([DRIVER, source, "tokens"], capture_output=True, text=True)


class Detokenizer:
    def __init__(self, source):
        result = run_detokenizer(source)
        assert result.returncode == 0, result.stderr
        reply = json.loads(result.stdout)
        self.drops_first_space = bool(reply["drops_first_space"])
        self.bytes = [bytes.fromhex(digits) for digits, _ in reply["tokens"]]
        self.special = {id_ for id_, (_, special) in enumerate(reply["tokens"]) if special}

    def decode(self, ids):
        text = b"".join(self.bytes[id_] for id_ in ids).decode(errors="replace")
        return text.removeprefix(" ") if self.drops_first_space else text


def assert_decodes_as(source, library, count=150):
    ours = Detokenizer(source)
    added = library.get_added_tokens_decoder()
    assert {id_ for id_, token in added.items() if token.special} <= ours.special
    assert ours.bytes[-1] == b""

    # Metaspace takes every space out of the first token, so that is one with no more than one.
    first = library.encode("the", add_special_tokens=False).ids
    texts = [request["first"] for request in random_requests(library, count)]
    encoded = [library.encode(text, add_special_tokens=False).ids for text in texts]
    for ids in [*encoded, *([id_] for id_ in range(library.get_vocab_size()))]:
        assert ours.decode(first + ids) == library.decode(first + ids, skip_special_tokens=False)


@pytest.mark.parametrize(
    ("name", "decoder"),
    [
        ("qwen", dec.ByteLevel()),
        ("llama3", dec.Sequence([dec.ByteLevel()])),
        ("llama2", dec.Sequence(LLAMA)),
        ("mistral", dec.Sequence(GEMMA)),
        ("mistral", dec.Sequence([*GEMMA, dec.Strip(" ", 0)])),
        ("mistral", dec.Metaspace(prepend_scheme="first")),
        ("strip-right", dec.Metaspace(prepend_scheme="never")),
    ],
)
def test_a_decoder_equals_the_library(name, decoder, tmp_path):
    added = [
        AddedToken(content, normalized=False) for content in ("<tool call>", "<think>", "中文")
    ]
    library = save(train(**TINY[name], decoder=decoder, added=added), tmp_path)
    assert_decodes_as(tmp_path, library)
    assert Detokenizer(tmp_path).special == {0, 1, 2}


def test_a_token_may_hold_part_of_a_character(tmp_path):
    library = save(train(**TINY["llama2"], decoder=dec.Sequence(LLAMA)), tmp_path)
    assert Detokenizer(tmp_path).bytes[library.token_to_id("<0xF0>")] == b"\xf0"


def test_an_added_token_is_text_and_not_spelled_bytes(tmp_path):
    """The library makes U+FFFD of the last letter."""
    library = save(train(**TINY["qwen"], decoder=dec.ByteLevel(), added=["Café"]), tmp_path)
    assert Detokenizer(tmp_path).decode([library.token_to_id("Café")]) == "Café"


@pytest.mark.parametrize(
    ("kind", "settings", "decoder"),
    [
        ("ByteLevel", {"tokenizer_class": "GPT2Tokenizer"}, dec.ByteLevel()),
        ("ByteLevel", {"tokenizer_class": "Qwen2Tokenizer"}, dec.ByteLevel()),
        ("BPE", {"tokenizer_class": "LlamaTokenizer"}, dec.Sequence(LLAMA)),
        (
            "BPE",
            {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False},
            dec.Sequence(GEMMA),
        ),
        ("BPE", {"tokenizer_class": "GemmaTokenizer"}, dec.Sequence(GEMMA)),
        ("Unigram", {"tokenizer_class": "T5Tokenizer"}, dec.Metaspace()),
    ],
)
def test_a_class_brings_its_own_decoder(kind, settings, decoder, tmp_path):
    spec = tokenizer_json(kind, decoder={"type": "Fuse"})
    write_files(tmp_path, {"tokenizer.json": spec, "tokenizer_config.json": settings})
    library = Tokenizer.from_str(json.dumps(spec))
    library.decoder = decoder
    assert_decodes_as(tmp_path, library, count=0)


def test_a_bare_vocabulary_is_byte_level(tmp_path):
    spec = tokenizer_json("ByteLevel")
    write_files(tmp_path, bare_files(spec) | {"config.json": {"model_type": "gpt2"}})
    ours = Detokenizer(tmp_path)
    library = Tokenizer.from_str(json.dumps(spec))
    library.decoder = dec.ByteLevel()

    rng = random.Random(0)
    for _ in range(200):
        ids = rng.sample(range(library.get_vocab_size()), 5)
        assert ours.decode(ids) == library.decode(ids, skip_special_tokens=False)
    assert ours.special == {library.token_to_id("<|endoftext|>")}


@pytest.mark.parametrize(
    ("decoder", "cause"),
    [
        (None, "it has none"),
        (dec.WordPiece(), "it has none"),
        (dec.CTC(), 'type "CTC" is not supported'),
        (dec.Replace(Regex("▁+"), " "), 'Replace: unknown option "Regex"'),
        (dec.Replace("a", "bb"), "making tokens longer"),
        (dec.Sequence([dec.Fuse(), SPACES]), "Replace: it is not supported after"),
        (dec.Sequence([SPACES, dec.Strip(" ", 1)]), "Strip: it is not supported after"),
        (dec.Sequence([*GEMMA, dec.Strip(" ", 0, 1)]), "only one space at the start"),
    ],
)
def test_any_other_decoder_is_refused_but_texts_are_still_encoded(decoder, cause, tmp_path):
    save(train(**({"decoder": decoder} if decoder else {})), tmp_path)
    assert cause in run_detokenizer(tmp_path).stderr
    assert encode(tmp_path, [{"first": "the"}])[0]["tokens"]


@pytest.mark.parametrize(
    ("name", "decoder"),
    [
        ("qwen", dec.ByteLevel()),
        ("mistral", dec.Metaspace()),
        ("mistral", dec.Sequence([SPACES, dec.Fuse(), dec.Strip(" ", 1)])),
        (None, dec.WordPiece()),
        (None, dec.WordPiece("t", cleanup=False)),
        (None, None),
    ],
)
def test_any_list_of_ids_decodes_as_in_the_library(name, decoder, tmp_path):
    added = [AddedToken(text, normalized=False) for text in ("do not", "n't", "' s", "##.", "▁▁a")]
    parts = TINY.get(name, {}) | ({"decoder": decoder} if decoder else {})
    library = save(train(**parts, added=added), tmp_path)

    rng, count = random.Random(0), library.get_vocab_size()
    ids = [*range(count), *[*range(3), *range(count - len(added), count + 1)] * 10]
    lists = [rng.choices(ids, k=rng.randrange(8)) for _ in range(500)]
    lines = "\n".join(map(json.dumps, lists))
    found = subprocess.check_output([DRIVER, tmp_path, "decode"], input=lines, text=True)
    for ids, line in zip(lists, found.splitlines(), strict=True):
        assert json.loads(line) == [library.decode(ids, skips) for skips in (False, True)]


@pytest.mark.full
@pytest.mark.parametrize(
    "name",
    ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "google-t5/t5-small"],
)
def test_a_real_decoder_equals_the_library(name, tmp_path):
    shutil.copy(download(name) / "tokenizer.json", tmp_path)
    assert_decodes_as(tmp_path, library_of(tmp_path), count=1000)
