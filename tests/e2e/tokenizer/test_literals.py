"""A special token's spelling in a literal is ordinary text, and the text is still one whole."""

import json
import random

import pytest
from test_tokenizers import TINY, WORDS, encode, save, train
from tokenizer_folders import write_files
from tokenizers import AddedToken, Tokenizer
from tokenizers import normalizers as norm

SPECIALS = ["<s>", "</s>"]


def ids_of(folder, *parts):
    """Every second part is a literal. Offsets must make no difference."""
    literals, text = [], b""
    for index, part in enumerate(parts):
        if index % 2 == 1:
            literals.append([len(text), len(text) + len(part.encode())])
        text += part.encode()

    request = {"first": text.decode(), "special": False, "literals": literals}
    plain, located = encode(folder, [request, request | {"offsets": True}])
    assert [token[:3] for token in located["tokens"]] == plain["tokens"]
    return [token[0] for token in plain["tokens"]]


def with_specials_renamed(library):
    """In the result, the tokens <s> and </s> are spelled with characters that no text has."""
    spec = library.to_str().replace('"<s>"', '"\uf000"').replace('"</s>"', '"\uf001"')
    return Tokenizer.from_str(spec)


@pytest.mark.parametrize("name", ["bert", "qwen", "llama3", "llama2", "mistral", "unigram"])
def test_a_text_is_tokenized_whole_with_no_special_token_in_a_literal(name, tmp_path):
    library = save(train(**TINY[name]), tmp_path)
    renamed = with_specials_renamed(library)
    rng = random.Random(name)

    def part():
        pieces = rng.choices([*WORDS, *SPECIALS * 20, *" " * 30], k=rng.choice([0, 2, 5, 90]))
        return "".join(pieces)

    for _ in range(12):
        parts = [part() for _ in range(5)]
        marked = [
            text if index % 2 else text.replace("<s>", "\uf000").replace("</s>", "\uf001")
            for index, text in enumerate(parts)
        ]
        expected = renamed.encode("".join(marked), add_special_tokens=False).ids
        assert ids_of(tmp_path, *parts) == expected, ascii(parts)


VOCABULARY = ["?", "<", "s", ">", "<s", "<s>", "##s", "##>", "a"]
IDS = {token: id_ for id_, token in enumerate(VOCABULARY)}
BPE = {"type": "BPE", "vocab": IDS, "merges": ["< s", "<s >"]}
WORDS_APART = {"type": "WhitespaceSplit"}


def write_tokenizer(folder, model, added, **stages):
    tokens = [{"id": 0, "special": True, "normalized": False} | token for token in added]
    spec = {"model": model, "added_tokens": tokens, "pre_tokenizer": WORDS_APART, **stages}
    return write_files(folder, {"tokenizer.json": spec})


@pytest.mark.parametrize(
    ("model", "rest"),
    [
        (BPE, ">"),
        (BPE | {"ignore_merges": True}, ">"),
        ({"type": "WordPiece", "vocab": IDS, "unk_token": "?"}, "##>"),
        ({"type": "Unigram", "vocab": [[token, -1.0] for token in VOCABULARY], "unk_id": 0}, ">"),
    ],
)
def test_the_vocabulary_does_not_make_a_special_token_of_a_literal(model, rest, tmp_path):
    write_tokenizer(tmp_path, model, [{"content": "<s>"}])
    assert ids_of(tmp_path, "<s> ", "<s>", " <s>") == [IDS[t] for t in ("<s>", "<s", rest, "<s>")]


@pytest.mark.parametrize(
    "parts", [("<", "s>"), ("", "<", "s>"), ("<", "s", ">"), ("", "<", "", "s>")]
)
def test_one_literal_byte_is_enough(parts, tmp_path):
    write_tokenizer(tmp_path, BPE, [{"content": "<s>"}])
    assert ids_of(tmp_path, *parts) == [IDS["<s"], IDS[">"]]
    assert ids_of(tmp_path, "<", "", "s>") == [IDS["<s>"]]


def test_a_literal_does_not_swallow_the_special_token_before_it(tmp_path):
    write_tokenizer(tmp_path, BPE, [{"content": "<s>"}, {"content": "<s>a"}])
    assert ids_of(tmp_path, "<s>", "a") == [IDS["<s>"], IDS["a"]]


def test_a_spelling_that_only_the_normalizer_makes_is_text_too(tmp_path):
    library = train(normalizer=norm.Sequence([norm.NFKC(), norm.Lowercase()]))
    library.add_special_tokens([AddedToken("<end>", normalized=True, special=True)])
    end = save(library, tmp_path).token_to_id("<end>")
    assert ids_of(tmp_path, "ﬁﬁ<END>", "\uff1cEND>", "<END>").count(end) == 2


def test_an_added_token_that_is_not_special_stays_a_token(tmp_path):
    write_tokenizer(tmp_path, BPE, [{"content": "<think>", "special": False}])
    assert ids_of(tmp_path, "", "<think>") == [len(VOCABULARY)]

    settings = {"extra_special_tokens": ["<think>"]}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    assert len(VOCABULARY) not in ids_of(tmp_path, "", "<think>")
