"""Strings in graphs, against ONNX Runtime, and the limits on what they may cost."""

import re
import subprocess

import numpy as np
import pytest
from daemon import TENSORD, Daemon, failed_start
from serving import (
    infer,
    parse_model,
    queued_together,
    refusal,
    run_session,
    runtime_session,
    save_model,
)
from test_onnx_ml import model_of, strings
from test_pipelines import as_served, assert_agree
from tritonclient.utils import InferenceServerException
from wire import one_stream_flags, wait_for_no_memory_held

RNG = np.random.default_rng(0)
PIECES = ["a", "ab", "abc", "B", "The", "É", "ß", "Ⱥ", "東", "7", " ", " ", ",", ".", "-", "_"]
TEXTS = strings(*("".join(RNG.choice(PIECES, RNG.integers(0, 15))) for _ in range(60)))
GRID = TEXTS[:12].reshape(4, 3)
CASES = {}


def add(name, op, x, *arguments, domain="", **attributes):
    CASES[name] = model_of(op, x, *arguments, domain=domain, **attributes), x


def add_graph(name, body, x=GRID, kind="string[n,3]", output="string", **constants):
    CASES[name] = parse_model(f"g ({kind} x) => ({output}[] y) {{ {body} }}", 21, **constants), x


add_graph("identity", "y = Identity(x)")
add_graph("moved", "t = Transpose(x) c = Concat<axis=0>(t, t) y = Tile(c, r)", r=[1, 2])
add_graph("sliced", "y = Slice(x, s, e, a, t)", s=[2], e=[-9], a=[1], t=[-2])
add_graph("gathered", "y = Gather<axis=1>(x, i)", i=[[2, 0], [-1, 1]])
add_graph("scattered", "y = ScatterND(x, i, u)", i=[[1, 2], [0, 0]], u=strings("new", ""))
add_graph("chosen", "e = Equal(x, c) y = Where(e, d, x)", c=GRID[1], d=np.array("é", object))
add_graph("joined", "l = StringConcat(c, x) y = StringConcat(l, l)", c=strings("<", "", "é"))
add_graph(
    "of-folded-constants",
    'a = Constant<value_strings=["p", "q"]>() b = Constant<value_string="r">() u = Unsqueeze(b, z) '
    "c = Concat<axis=0>(a, u) d = StringConcat(c, c) y = StringConcat(x, d)",
    z=[0],
)
add_graph("reversed", "y = ReverseSequence<time_axis=1, batch_axis=0>(x, n)", n=[3, 2, 1, 3])
add_graph(
    "listed",
    "a = SequenceConstruct(x, x) b = SequenceInsert(a, c) y = ConcatFromSequence<axis=0>(b)",
    c=GRID[:1],
)
add_graph(
    "packed",
    "a = SplitToSequence<keepdims=0>(x) b = SequenceInsert(a, c, i) e = SequenceErase(b)"
    " m = SequenceMap(e, c) <body = b (string[3] s, string[3] t) => (string[3] u) {"
    " u = StringConcat(s, t) }> y = ConcatFromSequence<axis=1, new_axis=1>(m)",
    c=GRID[2],
    i=1,
)
add_graph(
    "collected",
    "e = SequenceEmpty<dtype=8>() s = SequenceInsert(e, x) y = SequenceAt(s, i)",
    i=0,
)
add_graph("optional", "o = Optional(x) y = OptionalGetElement(o)")
NUMBERS = np.array([0, -0.0, 1 / 3, 1e10, 1e-7, np.nan, -np.inf, np.inf, 123456789.125])
add("from-floats", "Cast", NUMBERS.astype(np.float32), to=8)
add("from-doubles", "Cast", NUMBERS, to=8)
add("from-integers", "Cast", np.array([0, -(2**63), 2**53 + 1]), to=8)
add("from-truths", "Cast", np.array([True, False]), to=8)
add("to-floats", "Cast", strings("1", " -2.5e3 ", "INF", "-inf", "NaN", "1e99", ".5"), to=1)
add("to-integers", "Cast", strings("1", "-9007199254740993", "+7", "2.9"), to=7)

for number, pattern in enumerate([r"\w*", r"(a|ab)(c|bc)?.*", r"(?i).*é\PL.*", r"[^,]*\.$", ""]):
    add(f"match-{number}", "RegexFullMatch", TEXTS, pattern=pattern)
for locale in ["C", "C.UTF-8"]:
    for action in ["LOWER", "UPPER"]:
        add(
            f"{action}-{locale}",
            "StringNormalizer",
            TEXTS,
            case_change_action=action,
            locale=locale,
        )
for sensitive in [0, 1]:
    for name, x in [("some", strings("the", "É", "é", "x", "The")), ("all", strings("The"))]:
        add(
            f"stop-{name}-{sensitive}",
            "StringNormalizer",
            x,
            stopwords=["The", "É"],
            is_case_sensitive=sensitive,
            case_change_action="UPPER",
            locale="C.UTF-8",
        )
for delimiter in ["", ",", "ab"]:
    for most in [0, 2, None]:
        add(
            f"split-{len(CASES)}",
            "StringSplit",
            TEXTS.reshape(-1, 2),
            2,
            delimiter=delimiter,
            maxsplit=most,
        )

TOKENIZER = {"domain": "com.microsoft", "pad_value": "#", "mark": 0, "mincharnum": 1}
for number, attributes in enumerate(
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": "a|ab|abc|.B"},  # the longest alternative, and not the first
        {"tokenexp": r"\b\w+\b", "mincharnum": 3, "mark": 1},
        {"tokenexp": r"\pL*"},
        {"tokenexp": "."},
        {"tokenexp": "nowhere"},
        {"tokenexp": "(?i)b"},
        {"separators": [""], "mark": 1},
        {"separators": [" ", "^a", r"[,.]+|-"], "mincharnum": 2},
    ]
):
    add(f"tokens-{number}", "Tokenizer", TEXTS, **TOKENIZER | attributes)

POOL = {
    "pool_strings": ["a", "b", "é", "a", "b", "b", "b", "c", "a", "a", "b", "é", "c", "c", "c"],
    "ngram_counts": [0, 3, 9],
    "ngram_indexes": [7, 0, 1, 2, 3, 4, 5, 6],
    "weights": [0.5, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7.5],
}
for mode, least, most, skip in [
    ("TF", 1, 3, 0),
    ("IDF", 2, 3, 1),
    ("TFIDF", 1, 2, 50),
    ("TF", 3, 3, 2),
]:
    add(
        f"grams-{len(CASES)}",
        "TfIdfVectorizer",
        RNG.choice(strings("a", "b", "c", "é", "?"), (9, 30)),
        **POOL,
        mode=mode,
        min_gram_length=least,
        max_gram_length=most,
        max_skip_count=skip,
    )

LIMIT = 1 << 20
OTHERS = {
    "repeat": parse_model("g (string[1] x, int64[1] n) => (string[] y) { y = Expand(x, n) }"),
    "slow-search": model_of("Tokenizer", TEXTS, **TOKENIZER, tokenexp="[a-z]+[@#]"),
    "nested": model_of("RegexFullMatch", TEXTS, domain="", pattern="(a*)*b"),
    "recursive": model_of("RegexFullMatch", TEXTS, domain="", pattern="(a(?1)?)"),
    "in-a-loop": parse_model(
        "g (string[n] x, int64 trips) => (int64[] y) {"
        " go = Constant<value=bool {1}>() start = Cast<to=7>(x)"
        " y = Loop(trips, go, start)"
        " <body = b (int64 i, bool c, int64[n] v) => (bool d, int64[n] w) {"
        "  d = Identity(c) s = Cast<to=8>(v) t = StringConcat(s, x) w = Cast<to=7>(t) }> }",
        21,
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strings")
    for name, model in ({name: model for name, (model, _) in CASES.items()} | OTHERS).items():
        save_model(folder, name, model)
    return folder


@pytest.fixture(scope="module")
def server(folder, tmp_path_factory):
    flags = [f"--model={path.stem}={path}" for path in folder.iterdir()]
    flags += one_stream_flags(tmp_path_factory.mktemp("busy"))
    with Daemon(*flags) as daemon:
        yield daemon


@pytest.mark.parametrize("name", CASES)
def test_an_op_agrees_with_onnx_runtime(server, folder, name):
    inputs = {"x": CASES[name][1]}
    expected = run_session(runtime_session(folder / f"{name}.onnx"), inputs)
    with server.client() as client:
        got = infer(client, name, inputs)
    assert_agree(got, {port: as_served(value) for port, value in expected.items()})


def test_any_bytes_pass_through_what_does_not_read_characters(server):
    x = strings(b"\0", b"\xff\xfe", b"a\0b")[None]
    with server.client() as client:
        assert infer(client, "identity", {"x": x})["y"].tolist() == x.tolist()
        assert infer(client, "joined", {"x": x})["y"][0, 1] == b"\xff\xfe" * 2
        assert infer(client, "match-2", {"x": x[0]})["y0"].tolist() == [False] * 3
        for name in ["LOWER-C", "tokens-0"]:
            assert "not valid UTF-8 at byte 0" in refusal(client, name, {"x": x[0]})


def test_a_subgraph_makes_strings_too(server):
    with server.client() as client:
        got = infer(client, "in-a-loop", {"x": strings("1", "20"), "trips": np.array(2)})
    assert got["y"].tolist() == [111, 202020]


def test_a_bad_string_fails_only_its_own_request(server):
    def call(text):
        def run(client):
            try:
                return infer(client, "to-integers", {"x": strings("1", text)})["y0"].tolist()
            except InferenceServerException as error:
                return error.message()

        return run

    texts = ["2", "12x", "", "9" * 20, "3"]
    results = queued_together(server, "to-integers", [call(text) for text in texts])
    assert [results[0], results[-1]] == [[1, 2], [1, 3]]
    for text, message in zip(texts[1:-1], results[1:-1], strict=True):
        assert f"'{text}' is not a number that can be cast to INT64" in message


def test_strings_count_against_the_limit_on_outputs(folder):
    names = ["repeat", "joined", "tokens-4"]
    flags = [f"--model={name}={folder / name}.onnx" for name in names]
    long = "x" * (LIMIT // 10)
    with Daemon(*flags, f"--max-output-bytes={LIMIT}") as daemon:
        with daemon.client() as client:
            got = infer(client, "repeat", {"x": strings(long), "n": np.array([9])})["y"]
            assert got.tolist() == [long.encode()] * 9

            for name, inputs in [
                ("repeat", {"x": strings(long), "n": np.array([11])}),
                ("joined", {"x": strings(long, long, long)[None]}),
                ("tokens-4", {"x": strings(long)}),
            ]:
                assert "(--max-output-bytes)" in refusal(client, name, inputs, 413)
        wait_for_no_memory_held(daemon)


def test_no_text_makes_a_pattern_run_for_long(server):
    with server.client() as client:
        assert infer(client, "nested", {"x": strings("a" * 5000)})["y0"].tolist() == [False]
        assert infer(client, "slow-search", {"x": strings("a" * 500 + " b@")})["y0"] == [[b"b@"]]
        assert "too many steps" in refusal(client, "slow-search", {"x": strings("a" * 20_000)})
        assert "too many steps" in refusal(client, "recursive", {"x": strings("a" * 200_000)})


def test_check_makes_up_strings(folder):
    command = [TENSORD, "check", folder / "joined.onnx"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert re.search(r"y \[\d+,3\]: ok, equal", result.stdout)


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("Neg", {}, "x holds strings, which are not supported there"),
        ("ArgMax", {}, "x holds strings"),
        ("Scaler", {"domain": "ai.onnx.ml"}, "x holds strings"),
        ("RegexFullMatch", {"pattern": "(a"}, "the pattern '(a': missing closing parenthesis"),
        ("RegexFullMatch", {"pattern": r"(a)\1"}, "back references are not supported"),
        ("StringNormalizer", {"locale": "tr_TR.UTF-8"}, "the locale 'tr_TR.UTF-8' is not"),
        ("Tokenizer", TOKENIZER, "it needs the attribute 'separators'"),
        ("Tokenizer", TOKENIZER | {"tokenexp": "a", "mincharnum": 0}, "cannot be 0"),
        ("TfIdfVectorizer", {"ngram_counts": [0, 4, 9]}, "does not cut the pool into whole"),
        ("TfIdfVectorizer", {"ngram_indexes": [0]}, "has 1 entries, but needs 8"),
        ("TfIdfVectorizer", {"ngram_indexes": [-1] * 8}, "has -1, which is out of range"),
        ("TfIdfVectorizer", {"max_gram_length": 4}, "of 1 to 4 words, and its pool has 1 to 3"),
        ("TfIdfVectorizer", {"pool_strings": ["a"] * 15}, "has an n-gram twice"),
    ],
)
def test_a_wrong_file_is_refused_at_load(tmp_path, op, attributes, message):
    if op == "TfIdfVectorizer":
        attributes = POOL | {"min_gram_length": 1, "max_gram_length": 3} | attributes
    model = model_of(op, TEXTS, **{"domain": ""} | attributes)
    assert message in failed_start("--model", save_model(tmp_path, "m", model))
