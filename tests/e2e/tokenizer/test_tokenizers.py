"""Compares our tokenizers with the `tokenizers` library, through the `tokenize` program."""

import json
import random
import shutil
import subprocess
import unicodedata
from array import array
from itertools import accumulate, product
from pathlib import Path

import pytest
from daemon import TENSORD
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from tokenizers import AddedToken, Regex, Tokenizer, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

DRIVER = Path(TENSORD).parent / "tokenize"
FILES = ["tokenizer*.json", "special_tokens_map.json", "config.json", "vocab.*", "merges.txt"]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"

WORDS = (  # noqa: SIM905
    "the quick brown fox jumps over a lazy dog unaffable tokenization Hello WORLD it's I'LL "
    "we've don't 'RE 3.14 1234567 2024 user@example.com https://a.b/c?d=e snake_case (x) ... "
    "-------- !!!! ##ing café naïve Ångström Straße İstanbul ΟΔΟΣ Σ όσος привет Москва 中文 "
    "日本語です ｶﾞｷﾞ 한국어 مرحبا العَرَبِيَّة שלום हिन्दी ภาษาไทย tiếng Việt ﬁ ½ ² ㈱ ™ ﷺ Ⅷ ， 。"  # noqa: RUF001
).split()
EMOJI = [
    "😀",
    "👍🏽",
    "🇩🇪",
    "\u2764\ufe0f",
    "1\ufe0f\u20e3",
    "👨\u200d👩\u200d👧",
    "\u2122\u200d\u2122",
]
SPACES = [
    " ",
    "  ",
    "     ",
    "\n",
    "\r\n",
    " \n\n ",
    *"\t\r\v\f\x85\xa0\u1680\u180e\u2003\u2028\u3000",
]
CONTROLS = (
    "\0\x01\x1c\x7f\x9f\xad\u0600\u200b\u200c\u200d\u202e\ufeff\ufffd\ue000\u2581\u0120\u017f"
)
BLOCKS = [
    (0x20, 0x7E),
    (0xA0, 0x24F),
    (0x300, 0x36F),
    (0x370, 0x52F),
    (0x590, 0x8FF),
    (0x900, 0xFFF),
    (0x1100, 0x11FF),
    (0x1E00, 0x2BFF),
    (0x2E00, 0x33FF),
    (0x4E00, 0x9FFF),
    (0xAC00, 0xD7A3),
    (0xF900, 0xFFFF),
    (0x10000, 0x1FFFF),
]


def is_assigned(character):
    """In Python's Unicode, which is no newer than that of utf8proc and PCRE2 beside it."""
    return unicodedata.category(character) not in ("Cn", "Cs")


def random_part(rng, specials):
    kind = rng.random()
    if kind < 0.55:
        return rng.choice(WORDS)
    if kind < 0.70:
        block = rng.choice(BLOCKS)
        characters = (chr(rng.randint(*block)) for _ in range(rng.randint(1, 5)))
        return "".join(filter(is_assigned, characters))
    if kind < 0.76:
        return "".join(chr(rng.randint(0x300, 0x36F)) for _ in range(rng.randint(1, 3)))
    if kind < 0.765:
        return rng.choice("a.-é0") * rng.randint(3, 120)
    return rng.choice(rng.choice([EMOJI, SPACES, CONTROLS, specials or WORDS]))


def random_text(rng, specials):
    """One in ten is long enough to be read in several stretches."""
    parts = rng.randint(100, 500) if rng.random() < 0.1 else rng.randint(0, 20)
    return "".join(random_part(rng, specials) + rng.choice(["", " "]) for _ in range(parts))


def random_requests(library, count, seed=0):
    rng = random.Random(seed)
    added = [token.content for _, token in sorted(library.get_added_tokens_decoder().items())]
    specials = added + [content.upper() for content in added] + [content[:-1] for content in added]
    for _ in range(count):
        request = {"first": random_text(rng, specials), "special": rng.random() < 0.8}
        if rng.random() < 0.3:
            request["second"] = random_text(rng, specials)
        if rng.random() < 0.4:
            # The library builds every pair of overflowing parts, so long pairs get more room.
            least = (
                6 + (len(request["first"]) + len(request["second"])) // 20
                if "second" in request
                else 6
            )
            request["max"] = least + rng.randint(0, rng.choice([18, 600]))
            request["left"] = rng.random() < 0.5
        yield request


def run_driver(folder, requests):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    return subprocess.run([DRIVER, folder], input=lines, capture_output=True, text=True)


def encode(folder, requests):
    result = run_driver(folder, requests)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def byte_offsets(text):
    return [0, *accumulate(len(character.encode()) for character in text)]


def expected_reply(library, request):
    texts = [request["first"], request.get("second")]
    arguments = {"add_special_tokens": request.get("special", True)}
    library.no_padding()
    library.no_truncation()
    whole = encoding = library.encode(*texts, **arguments)
    if "max" in request:
        library.enable_truncation(request["max"], direction="left" if request["left"] else "right")
        encoding = library.encode(*texts, **arguments)

    offsets = [byte_offsets(text or "") for text in texts]
    columns = (encoding.ids, encoding.type_ids, encoding.special_tokens_mask, encoding.offsets)
    tokens = [
        [id_, type_id, special, offsets[text or 0][begin], offsets[text or 0][end]]
        for id_, type_id, special, (begin, end), text in zip(
            *columns, encoding.sequence_ids, strict=True
        )
    ]
    return {"truncated": len(encoding) < len(whole), "tokens": tokens}


def assert_same(folder, library, requests):
    """With offsets and without, since a text may be cut in other places."""
    requests = list(requests)
    located = encode(folder, [{**request, "offsets": True} for request in requests])
    plain = encode(folder, requests)
    for request, with_offsets, without in zip(requests, located, plain, strict=True):
        expected = expected_reply(library, request)
        assert with_offsets == expected, ascii(request)
        expected["tokens"] = [token[:3] for token in expected["tokens"]]
        assert without == expected, ascii(request)


def download(name):
    try:
        return Path(snapshot_download(name, allow_patterns=FILES))
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"cannot download {name}: {error}")


def library_of(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def full(name, count):
    return pytest.param(name, count, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        (MINILM, 1000),
        full("google-bert/bert-base-uncased", 20_000),
        full("google-bert/bert-base-cased", 20_000),
        full("google-bert/bert-base-multilingual-cased", 20_000),
        full("FacebookAI/roberta-base", 20_000),
        full("FacebookAI/xlm-roberta-base", 20_000),
        full("sentence-transformers/all-mpnet-base-v2", 20_000),
        full("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 4000),
        full("answerdotai/ModernBERT-base", 4000),
        full("HuggingFaceTB/SmolLM2-135M-Instruct", 4000),
        full("openai-community/gpt2", 4000),
        full("google-t5/t5-small", 4000),
        full("Qwen/Qwen3-Embedding-0.6B", 4000),
    ],
)
def test_a_real_tokenizer_equals_the_library(name, count, tmp_path):
    """Alone in a folder, tokenizer.json has no class to rebuild it."""
    shutil.copy(download(name) / "tokenizer.json", tmp_path)
    library = library_of(tmp_path)
    assert_same(tmp_path, library, random_requests(library, count))


@pytest.mark.parametrize(
    "name",
    [
        MINILM,
        *(
            pytest.param(name, marks=pytest.mark.full)
            for name in [
                "google-bert/bert-base-cased",
                "FacebookAI/roberta-base",
                "openai-community/gpt2",
            ]
        ),
    ],
)
def test_a_bare_vocabulary_gives_the_same_tokens(name, tmp_path):
    source = download(name)
    shutil.copytree(source, tmp_path, dirs_exist_ok=True)
    (tmp_path / "tokenizer.json").unlink()

    # Only tokenizer.json says that RoBERTa's mask takes the space before it.
    library = library_of(source)
    requests = [r for r in random_requests(library, 300) if "<mask>" not in str(r)]
    assert_same(tmp_path, library, requests)


def gpt4_split(digits):
    expression = (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    bytes_only = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre.Sequence([pre.Split(Regex(expression), "isolated"), bytes_only])


def cased_split(ending, digits):
    """Tekken's, or GPT-4o's."""
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    words = [rf"[^\r\n\p{{L}}\p{{N}}]?{upper}{a}{lower}{b}{ending}" for a, b in ("*+", "+*")]
    rest = r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    bytes_only = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre.Sequence(
        [pre.Split(Regex("|".join([*words, digits, rest])), "isolated"), bytes_only]
    )


def template():
    return processors.TemplateProcessing(
        single="<s>:1 $A </s>",
        pair="<s> $A:1 </s> both:2 $B:2",
        special_tokens=[("<s>", 1), ("</s>", 2), {"id": "both", "ids": [1, 2], "tokens": ["", ""]}],
    )


def flagged_tokens():
    return [
        AddedToken("<left>", lstrip=True, normalized=False),
        AddedToken("<right>", rstrip=True, normalized=False),
        AddedToken("<Both>", lstrip=True, rstrip=True),
        AddedToken("<Both>>"),
        AddedToken("fox", single_word=True),
        AddedToken("Café", single_word=True, normalized=False),
        AddedToken("lazy dog"),
        AddedToken("中文"),
    ]


BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
LLAMA_SPACES = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])
BYTE_LEVEL = pre.ByteLevel(add_prefix_space=False)

# A name, and then what differs from a BPE model with an unknown token after WhitespaceSplit.
TINY = {
    "bert": {
        "model": "WordPiece",
        "normalizer": norm.BertNormalizer(),
        "pre_tokenizer": pre.BertPreTokenizer(),
        "post_processor": processors.BertProcessing(("</s>", 2), ("<s>", 1)),
        "added": flagged_tokens(),
    },
    "bert-unclean": {
        "model": "WordPiece",
        "options": {"max_input_chars_per_word": 6},
        "normalizer": norm.BertNormalizer(False, False, True, False),
        "pre_tokenizer": pre.Whitespace(),
    },
    "roberta": {
        "pre_tokenizer": pre.ByteLevel(add_prefix_space=True),
        "post_processor": processors.RobertaProcessing(("</s>", 2), ("<s>", 1)),
        "added": flagged_tokens(),
    },
    "no-unknown": {"options": {"unk_token": None}, "pre_tokenizer": BYTE_LEVEL},
    "qwen": {
        "normalizer": norm.NFC(),
        "pre_tokenizer": gpt4_split(r"\p{N}"),
        "post_processor": processors.ByteLevel(add_prefix_space=False),
    },
    "llama3": {
        "options": {"ignore_merges": True},
        "pre_tokenizer": gpt4_split(r"\p{N}{1,3}"),
        "post_processor": processors.Sequence([processors.ByteLevel(), template()]),
    },
    "llama2": {
        "options": {"byte_fallback": True, "fuse_unk": True},
        "normalizer": LLAMA_SPACES,
        "pre_tokenizer": None,
        "post_processor": template(),
    },
    "mistral": {
        "options": {"byte_fallback": True},
        "pre_tokenizer": pre.Metaspace(prepend_scheme="first", split=False),
    },
    "affixes": {"training": {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}},
    "fused": {"options": {"fuse_unk": True}, "normalizer": norm.NFKD()},
    "unigram": {
        "model": "Unigram",
        "normalizer": norm.Sequence([norm.NFKC(), norm.Replace(Regex(" {2,}"), " ")]),
        "pre_tokenizer": pre.Metaspace(),
        "added": flagged_tokens(),
    },
    "unigram-bytes": {
        "model": "Unigram",
        "options": {"byte_fallback": True},
        "normalizer": norm.Sequence([norm.NFD(), norm.StripAccents(), norm.Lowercase()]),
        "pre_tokenizer": pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace("_", "first")]),
    },
    "strip": {"normalizer": norm.Strip(), "pre_tokenizer": BYTE_LEVEL},
    "strip-right": {
        "normalizer": norm.Strip(left=False),
        "pre_tokenizer": pre.Metaspace("▁", "never"),
    },
    "replace": {"normalizer": norm.Sequence([norm.Replace("he", ""), norm.Replace("o", "ö ö")])},
    "replace-regex": {"normalizer": norm.Replace(Regex(r"\s+$|^\w|[\d\s]{2}"), "é")},
    "other-regex": {"pre_tokenizer": gpt4_split(r"\p{N}{1,2}")},
    "words-regex": {"pre_tokenizer": pre.Split(Regex(r"\w+|[^\w\s]+"), "removed", invert=True)},
    "digits": {"pre_tokenizer": pre.Sequence([pre.Digits(False), pre.ByteLevel()])},
    "each-digit": {"pre_tokenizer": pre.Sequence([pre.Digits(True), BYTE_LEVEL])},
    **{f"punctuation-{name}": {"pre_tokenizer": pre.Punctuation(name)} for name in BEHAVIORS},
    **{f"inverted-{name}": {"pre_tokenizer": pre.Split(" ", name, True)} for name in BEHAVIORS},
}


def train(model="BPE", options=None, training=None, added=(), **stages):
    unknown = {} if model == "Unigram" else {"unk_token": "<unk>"}
    library = Tokenizer(getattr(models, model)(**unknown))
    for stage, value in {"pre_tokenizer": pre.WhitespaceSplit(), **stages}.items():
        setattr(library, stage, value)

    trainer = getattr(trainers, model.replace("BPE", "Bpe") + "Trainer")(
        vocab_size=900,
        special_tokens=["<unk>", "<s>", "</s>"],
        show_progress=False,
        **({"unk_token": "<unk>"} if model == "Unigram" else {"limit_alphabet": 200}),
        **(training or {}),
    )
    rng = random.Random(1)
    library.train_from_iterator((" ".join(rng.sample(WORDS, 9)) for _ in range(60)), trainer)

    spec = json.loads(library.to_str())
    spec["model"].update(options or {})
    vocabulary = spec["model"]["vocab"]
    if spec["model"].get("byte_fallback"):
        # One lead byte has no token, so that the unknown token is needed too.
        for name in (f"<0x{byte:02X}>" for byte in range(256) if byte != 0xE3):
            if model == "Unigram":
                vocabulary.append([name, -20.0])
            else:
                vocabulary[name] = len(vocabulary)

    library = Tokenizer.from_str(json.dumps(spec))
    library.add_tokens(list(added))
    return library


def save(library, folder, **files):
    """Returns the tokenizer as the library reads it back."""
    library.save(str(folder / "tokenizer.json"))
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return library_of(folder)


@pytest.mark.parametrize("name", TINY)
def test_a_tiny_tokenizer_equals_the_library(name, tmp_path):
    library = save(train(**TINY[name]), tmp_path)
    assert_same(tmp_path, library, random_requests(library, 250, seed=name))


@pytest.mark.full
@pytest.mark.parametrize(
    "stages",
    [
        {"normalizer": norm.BertNormalizer(), "pre_tokenizer": pre.BertPreTokenizer()},
        {"normalizer": norm.NFKC(), "pre_tokenizer": pre.Whitespace()},
        {
            "normalizer": norm.Sequence([norm.NFKD(), norm.StripAccents()]),
            "pre_tokenizer": pre.Digits(),
        },
        {"normalizer": norm.NFC(), "pre_tokenizer": BYTE_LEVEL},
    ],
    ids=["bert", "nfkc", "nfkd", "byte-level"],
)
def test_every_character_is_treated_as_in_the_library(stages, tmp_path):
    """Bytes show what a character becomes, and the mark on a word's first one where it is split."""
    spell = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    tokens = [prefix + byte for byte in sorted(spell.alphabet()) for prefix in ("", "##")]
    vocabulary = {token: id_ for id_, token in enumerate(["[UNK]", *tokens])}
    library = Tokenizer(models.WordPiece(vocabulary, max_input_chars_per_word=1000))
    library.normalizer = stages["normalizer"]
    library.pre_tokenizer = pre.Sequence([stages["pre_tokenizer"], spell])

    ranges = [
        *range(0x3500),
        *range(0x9F00, 0x20100),
        *range(0x2A600, 0x30000),
        *range(0xE0000, 0xE0200),
    ]
    texts = [f"a{c}\u0323{c}b " for c in map(chr, ranges) if is_assigned(c)]
    requests = ({"first": "".join(texts[i : i + 20])} for i in range(0, len(texts), 20))
    assert_same(tmp_path, save(library, tmp_path), requests)


def test_two_long_texts_share_an_odd_limit_as_in_the_library():
    folder = download(MINILM)
    requests = [
        {
            "first": "information " * first,
            "second": "government " * second,
            "max": limit,
            "left": left,
        }
        for first, second in [
            (200, 201),
            (201, 200),
            (200, 200),
            (3, 200),
            (200, 3),
            (9, 8),
            (0, 99),
        ]
        for limit in (3, 18, 19, 20)
        for left in (False, True)
    ]
    assert_same(folder, library_of(folder), requests)


@pytest.mark.parametrize("left", [False, True])
def test_a_second_text_is_cut_to_its_own_limit_before_the_pair_is(left, tmp_path):
    """Each word is one token, so the same cut can be made in the text."""
    vocabulary = {f"w{id_}": id_ for id_ in range(400)}
    library = Tokenizer(models.WordPiece(vocabulary, unk_token="w0"))
    library.pre_tokenizer = pre.WhitespaceSplit()
    library = save(library, tmp_path)

    words = list(vocabulary)
    requests, expected = [], []
    for first, second, own, limit in product([2, 300], [5, 400], [4, 5, 299, 301], [7, 8, 999]):
        request = {"first": " ".join(words[:first]), "max": limit, "left": left}
        requests.append(request | {"second": " ".join(words[:second]), "max_second": own})
        kept = words[:second][-own:] if left else words[:second][:own]
        reply = expected_reply(library, request | {"second": " ".join(kept)})
        tokens = [token[:3] for token in reply["tokens"]]
        expected.append({"truncated": reply["truncated"] or own < second, "tokens": tokens})
    assert encode(tmp_path, requests) == expected


def test_unigram_ties_fall_as_in_the_library(tmp_path):
    """The same tokens in another order have the same score, but for how each score was read."""
    rng = random.Random(2)
    letters = "abcdefghijklmnopqrstuvwxyz"
    scores = array("f", (-rng.uniform(8, 14) for _ in range(3 * len(letters))))
    tokens = ["?", *(letter * count for letter in letters for count in (1, 3))]
    library = save(Tokenizer(models.Unigram(list(zip(tokens, scores, strict=False)), 0)), tmp_path)
    texts = (letter * count for letter in letters for count in range(4, 15))
    assert_same(tmp_path, library, ({"first": text} for text in texts))


@pytest.mark.parametrize("name", ["roberta", "unigram"])
def test_lowercasing_is_a_first_step_of_the_normalizer(name, tmp_path):
    """That is how sentence-transformers applies do_lower_case."""
    library = save(train(**TINY[name]), tmp_path)
    steps = [] if library.normalizer is None else [library.normalizer]
    library.normalizer = norm.Sequence([norm.Lowercase(), *steps])
    requests = (request | {"lowercase": True} for request in random_requests(library, 150))
    assert_same(tmp_path, library, requests)


def test_the_configuration_adds_tokens_and_changes_their_flags(tmp_path):
    library = train(pre_tokenizer=BYTE_LEVEL)
    size = library.get_vocab_size()
    decoder = {
        str(size + 1): {"content": "<later>"},
        str(size): {"content": "<sooner>", "rstrip": True},
        "1": {"content": "<s>", "lstrip": True, "special": True},
    }
    config = {
        "added_tokens_decoder": decoder,
        "pad_token": "<pad>",
        "extra_special_tokens": ["<x>"],
    }
    library = save(library, tmp_path, tokenizer_config=config)
    library.add_tokens([AddedToken(**decoder[key]) for key in sorted(decoder, key=int)])
    library.add_special_tokens(["<pad>", "<x>"])
    assert_same(tmp_path, library, random_requests(library, 100))


@pytest.mark.parametrize("name", ["bert", "roberta", "qwen", "unigram", "other-regex"])
def test_long_runs_equal_the_library(name, tmp_path):
    library = save(train(**TINY[name]), tmp_path)
    runs = ["a", " ", "\n ", "-", "1", "\u0301\u0323", "中", "<", "'"]
    assert_same(tmp_path, library, ({"first": "e" + run * 3000 + "x"} for run in runs))


@pytest.mark.parametrize("name", ["bert", "roberta", "llama3", "unigram", "unigram-bytes"])
def test_words_that_are_nearly_one_token_equal_the_library(name, tmp_path):
    """Each start of a word, at a text's end and inside it, before the bytes next to the letters."""
    library = save(train(**TINY[name]), tmp_path)
    starts = sorted({word[:end] for word in WORDS for end in range(1, len(word) + 1)})
    texts = (f"{start}{after} {start} {start}" for start in starts for after in "\0@[`{z")
    assert_same(tmp_path, library, ({"first": text} for text in texts))


@pytest.mark.full
def test_a_precompiled_map_lets_a_text_be_cut_without_harm(tmp_path):
    """Newer conversions from SentencePiece keep the spaces for Metaspace."""
    library = library_of(download("FacebookAI/xlm-roberta-base"))
    library.normalizer = norm.Sequence([library.normalizer, norm.Replace(Regex(" {2,}"), " ")])
    library.pre_tokenizer = pre.Metaspace()
    assert_same(tmp_path, save(library, tmp_path), random_requests(library, 2000))
