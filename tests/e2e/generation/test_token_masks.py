"""Random walks through a schema's masks must validate, and valid documents must pass them."""

import enum
import json
import random
import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import pydantic
import pytest
from pydantic import BaseModel, Field
from replies import Parser, RefusedError, loads, validate

DRAFT4 = "http://json-schema.org/draft-04/schema#"
DRAFT7 = "http://json-schema.org/draft-07/schema#"
ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@"
    r"([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)


@pytest.fixture(scope="module")
def parser(tmp_path_factory):
    running = Parser(tmp_path_factory.mktemp("tokenizer"))
    yield running
    running.close()


def string(**keywords):
    return {"type": "string", **keywords}


def tagged(tag, **more):
    return {"type": "object", "properties": {"tag": {"const": tag}, **more}, "required": ["tag"]}


# A schema, values that it must allow, and values that it must not.
CASES = [
    (True, [None, -1.5e-7, 'a"\\\n\x00é😀', [[], {}], {"a": {"a": 1, "": 2}}], []),
    ({"type": "object"}, [{}, {"a": [1]}], [[], 1]),
    ({"type": ["integer", "null"]}, [None, 0, -(2**63)], [0.5, "1", True, 10**20]),
    (string(minLength=2, maxLength=3), ["é😀", "\n\t\\", "😀😀😀"], ["😀", "aaaa", "中文中文"]),
    (string(minLength=35, maxLength=41), ["ab" * 20 + "c"], ["ab" * 21]),
    (string(pattern="^(aa)+$", minLength=3, maxLength=7), ["aaaa", "a" * 6], ["aa", "a" * 8]),
    (string(pattern="^[^x]*é$", minLength=34, maxLength=70), ["a" * 69 + "é"], ["a" * 70 + "é"]),
    (string(pattern="abc", maxLength=6), ["xyzabc", "abc\n"], ["ab", "xyzwabc"]),
    (string(pattern="^[😀-😂]\\u00e9$"), ["😁é"], ["😃é"]),
    (string(pattern=r"^\D\W\S[^\w\s].$"), ["é-é+é"], ["٣---a", "aé--a"]),
    (string(pattern=ZOD_EMAIL, maxLength=12), ["a.b@c.de"], [".a@c.de", "a..b@c.de"]),
    (string(pattern=r"^(?=.*\d)(?=.*[a-z])\w{3}$"), ["a1B"], ["abc", "123"]),
    (string(pattern=r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"), ["-1.5", ".5"], ["", "+."]),
    (string(format="date"), ["2024-02-29", "2000-02-29"], ["1900-02-29", "2023-04-31"]),
    (string(format="date-time"), ["2024-12-31T23:59:59.5+01:00"], ["2024-12-31T24:00:00Z"]),
    (string(format="time"), ["01:02:03Z"], ["01:02:03"]),
    (string(format="duration"), ["P1Y2M3DT4H5M6S", "P2W"], ["P", "PT"]),
    (string(format="email", maxLength=20), ["a.b+c@d-e.org"], ["a@b", "a..b@c.de"]),
    (string(format="hostname", maxLength=30), ["a.b-c.de"], ["a-.b"]),
    (string(format="ipv4"), ["10.0.255.1"], ["1.2.3.256", "01.2.3.4"]),
    (string(format="ipv6"), ["::", "1::f:2", "1:2:3:4:5:6:7:8"], ["1::2::3"]),
    (string(format="uri", maxLength=40), ["https://a.b:80/c%20?d=e#f", "urn:a:b"], ["a b", "/a"]),
    (string(format="uri-reference", maxLength=30), ["../a?b", ""], ["a b"]),
    (string(format="json-pointer"), ["/a~0/0"], ["a", "/~2"]),
    (string(format="uuid"), [str(UUID(int=2**127 + 171))], ["1"]),
    ({"type": "integer", "minimum": -12, "exclusiveMaximum": 100}, [-12, 99], [-13, 100, 1.5]),
    ({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}, [0.001, 0.99], [0, 1.0]),
    ({"type": "number", "minimum": 2.5e-4, "maximum": 3e-4}, [0.00025, 0.0003], [0.00031]),
    ({"type": "integer", "minimum": 2**53 + 1, "maximum": 2**53 + 2}, [2**53 + 1], [2**53]),
    ({"type": "number", "minimum": -1.7e308, "maximum": 1.7e308}, [-5.5, 10**19], []),
    ({"type": "number", "multipleOf": 15, "maximum": 100}, [-30, 90], [20, 105]),
    ({"$schema": DRAFT4, "minimum": 1, "exclusiveMinimum": True, "maximum": 2}, [2], [1]),
    ({"enum": ["a", "ab", "é\n", 1, 12, 1e-7, None, True]}, ["ab", "é\n", 12, 1e-7], [False, 2]),
    ({"enum": [[1, {"a": None}], {"b": []}]}, [[1, {"a": None}], {"b": []}], [[1], {"b": [1]}]),
    ({"type": "string", "enum": ["a", "bb", 1], "minLength": 2}, ["bb"], ["a", 1]),
    ({"const": None}, [None], [0]),
    (
        {"items": {"type": "boolean"}, "minItems": 2, "maxItems": 3},
        [[True, False]],
        [[True], [1, 1]],
    ),
    ({"prefixItems": [{"const": 1}, string()], "items": False}, [[], [1, ""]], [[1, "", 1]]),
    (
        {"$schema": DRAFT7, "items": [{"const": 1}], "additionalItems": {"const": 2}},
        [[1, 2]],
        [[2]],
    ),
    ({"items": False}, [[]], [[1]]),
    (
        {"properties": {"a": {}, "ab": False, 'é"': {}, "z": {}}, "required": ['é"', "new"]},
        [{'é"': 1, "new": 2}, {"a": 1, 'é"': 1, "z": 1, "new": 2}],
        [{"a": 1, "new": 2}, {"ab": 1, 'é"': 1, "new": 2}],
    ),
    (
        {"properties": {"a": {"const": 1}, "": {"const": 1}}, "additionalProperties": string()},
        [{"a": 1, "aa": "x"}, {"b": ""}],
        [{"a": "x"}, {"b": "", "a": ""}, {"b": 1}],
    ),
    ({"type": "object", "propertyNames": {"enum": ["a", "b"]}}, [{"b": 1}], [{"c": 1}]),
    ({"type": "object", "propertyNames": string()}, [{"b": 1}], []),
    ({"properties": {"a": {"anyOf": [{"not": {}}, string()]}}}, [{"a": ""}], [{"a": 1}]),
    (
        {"oneOf": [tagged("a", x=string()), tagged("b", x={"type": "null"}), string()]},
        [{"tag": "a", "x": ""}, {"tag": "b", "x": None}, ""],
        [{"tag": "b", "x": ""}],
    ),
    ({"type": "integer", "oneOf": [{"maximum": 3}, {"minimum": 5}]}, [3, 5], [4]),
    (
        {"anyOf": [{"items": string(maxLength=1), "minItems": 2}, {"items": string(minLength=2)}]},
        [["a", ""], ["ab"], []],
        [["a"], ["a", "ab"], ["ab", "a"]],
    ),
    (
        {"allOf": [{"$ref": "#/definitions/a~1b%20c"}], "maximum": 5}
        | {"definitions": {"a/b c": {"type": "integer", "minimum": 4}, "unused": {"if": {}}}},
        [4, 5],
        [3, 6],
    ),
    (
        {"allOf": [tagged("a"), {"properties": {"x": string()}, "required": ["x"]}]},
        [{"tag": "a", "x": ""}],
        [{"tag": "a"}],
    ),
    (
        {"anyOf": [{"type": "null"}, {"items": {"$ref": "#"}, "maxItems": 2, "type": "array"}]},
        [[[None, []], None]],
        [[[1]]],
    ),
    (
        {
            "properties": {
                "endless": tagged("a", y={"$ref": "#/properties/endless"}) | {"required": ["y"]}
            }
        },
        [{}],
        [{"endless": {"y": {}}}],
    ),
]


@pytest.mark.parametrize(("schema", "good", "bad"), CASES)
def test_masks_follow_the_schema(parser, schema, good, bad):
    for reply in parser.walk(30, schema=schema):
        validate(loads(reply.content), schema)
        assert set(reply.ids[:-1]).isdisjoint(parser.special.values())

    for value in good:
        validate(value, schema)
        for style in [{}, {"indent": 4, "ensure_ascii": False}, {"separators": ",:"}]:
            text = json.dumps(value, **style)
            assert parser.feed(text, schema=schema).finish == "end", text
    for value in bad:
        assert not parser.allows(json.dumps(value), schema=schema), value
        assert not parser.allows(json.dumps(value, ensure_ascii=False), schema=schema), value


@pytest.mark.parametrize(
    "text",
    [
        *["", "[1", "[1,]", "01", "1.", "-", "NaN", "{1:2}", "[1] ", "[1]]", '"a', '"\n"'],
        *['"\\x"', '"\\ud83d"', '"\\ud83d\\u0041"', '"\\ude00"', '"<|other|>"', "[<|other|>]"],
        *[b'"\xc0\x80"', b'"\xed\xa0\x80"', b'"\xf4\x90\x80\x80"', b'"\xe4\xb8"', b'"\x80"'],
        *['{"a":1,"a":2}', '{"a":1,"\\u0061":2}', '{"":"","":""}'],
        *["[  1]", "[\n\n1]", "[\n" + " " * 9 + "1]", "   1", "1" * 21, "0." + "1" * 21, "1e100"],
        *['{"a" :1}', '{"a":\n1}', "[1 ,2]"],
        "[" * 65 + "]" * 65,
    ],
)
def test_what_is_no_json_or_has_no_end_is_forbidden(parser, text):
    assert not parser.allows(text, schema={})


def test_only_free_text_may_have_needless_escapes(parser):
    for text in ['"\\u0061/"', '"a\\/"']:
        assert parser.allows(text, schema=string())
        assert not parser.allows(text, schema={"const": "a/"})
    assert len(parser.play([list(b'"\\')], schema=string(pattern="^[a-z]+$"))[0].ids) == 1


def test_the_deepest_value_can_still_be_finished(parser):
    schema = {"type": "array", "items": {"anyOf": [{"$ref": "#"}, {"const": [[1]]}]}}
    assert parser.allows("[" * 64 + "]" * 64, schema=schema)
    assert len(parser.play([[ord("[")] * 70], schema=schema)[0].ids) == 64


def test_bounds_agree_with_exact_arithmetic(parser):
    rng = random.Random(3)

    def number():
        return Decimal(rng.choice([0, 1, 9, 10, 11, 99, 100, 105]) * rng.choice([1, -1])).scaleb(
            -rng.randrange(4)
        )

    for _ in range(60):
        low, high = sorted([number(), number()])
        values = [number() for _ in range(30)]
        texts = [[*f"{value:f}".encode(), parser.special["<|im_end|>"]] for value in values]
        replies = parser.play(texts, schema={"minimum": float(low), "maximum": float(high)})
        assert [r.finish == "end" for r in replies] == [low <= v <= high for v in values]


def test_patterns_agree_with_python(parser):
    rng = random.Random(4)

    def pattern(depth):
        if depth == 0:
            return rng.choice(["a", "b", ".", "[ab]", "[^a]", r"\d", "[a-]", "^", "$", ""])
        left, right = pattern(depth - 1), pattern(rng.randrange(depth))
        times = rng.choice(["*", "+?", "?", "{2}", "{1,2}", "{2,}"])
        return rng.choice([left + right, f"(?:{left}|{right})", f"({left}){times}{right}"])

    for _ in range(120):
        source = rng.choice(["", "^", f"^(?!{pattern(1)})", f"^(?={pattern(1)})"]) + pattern(3)
        words = ["".join(rng.choices("ab1-", k=rng.randrange(6))) for _ in range(30)]
        texts = [[*json.dumps(word).encode(), parser.special["<|im_end|>"]] for word in words]
        replies = parser.play(texts, schema={"type": ["string", "null"], "pattern": source})
        expected = [bool(re.search(source, word)) for word in words]
        assert [reply.finish == "end" for reply in replies] == expected, source


def test_a_pattern_may_name_a_category(parser):
    assert parser.allows('"Éé1"', schema=string(pattern=r"^\p{Lu}\p{L}\P{L}$"))
    assert not parser.allows('"éé1"', schema=string(pattern=r"^\p{Lu}\p{L}\P{L}$"))


def test_nullable_adds_null_as_in_openapi(parser):
    assert parser.allows("null", schema=string(nullable=True))


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog", "puppy"] = "dog"
    size: Size | None = Field(description="A reference with a sibling")


class Home(BaseModel):
    id: pydantic.UUID4
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    built: date
    seen: datetime
    wait: timedelta
    price: Annotated[float, Field(gt=0)]
    place: tuple[float, pydantic.PositiveInt]
    beds: dict[Size, bool]
    notes: dict[str, Annotated[str, Field(max_length=3)]]
    next_door: "Home | None" = None


def test_replies_to_a_pydantic_model_load_into_it(parser):
    schema = Home.model_json_schema()
    for reply in parser.walk(30, schema=schema):
        validate(loads(reply.content), schema)
        Home.model_validate_json(reply.content)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"properties": {"a": {"not": string()}}}, "'not' at #/properties/a: this keyword is not"),
        ({"anyOf": [{}, {"if": {}}]}, "'if' at #/anyOf/1"),
        (
            {"$ref": "#/$defs/A", "$defs": {"A": {"uniqueItems": True}}},
            "'uniqueItems' at #/$defs/A",
        ),
        ({"patternProperties": {}}, "'patternProperties' at #"),
        ({"propertyNames": {"pattern": "a"}}, "'propertyNames' at #"),
        ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, "'oneOf' at #: its choices 0 and 1"),
        ({"oneOf": [tagged("a"), tagged("b"), tagged("a")]}, "choices 0 and 2 may overlap"),
        ({"oneOf": [{"const": 1}, {"const": 1.0}]}, "may overlap"),
        ({"multipleOf": 0.01}, "'multipleOf' at #: only a whole number"),
        (string(format="regex"), "'format' at #: 'regex' is not supported"),
        (string(pattern=r"(a)\1"), r"'pattern' at #: \1 is not supported"),
        (string(pattern="a(?=b)"), "a lookahead is supported only"),
        (string(pattern="(a"), "a '(' is not closed"),
        ({"$ref": "other.json#/a"}, "'other.json#/a' is no place in this schema"),
        ({"anyOf": [{"$ref": "#"}]}, "leads back to #"),
        ({"type": "text"}, "'type' at #: a type is null"),
        ({"required": "a"}, "'required' at #: it must be an array"),
        ({"items": {"minItems": -1}}, "'minItems' at #/items"),
        ({"properties": {"a": 1}}, "#/properties/a must be an object or a boolean"),
        (False, "no value"),
        ({"enum": []}, "no value"),
        ({"type": "integer", "minimum": 1.2, "maximum": 1.8}, "no value"),
        (string(pattern="^(aa)+$", minLength=3, maxLength=3), "no value"),
        ({"properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "no value"),
        (string(pattern="a[ab]{40}$"), "too complex"),
        (string(pattern="((a{999}){999}){999}"), "too complex"),
        (string(minLength=10**9), "too complex"),
        ({"allOf": [{"anyOf": [{"minimum": 1}, {"maximum": 5}]}] * 20}, "too complex"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused_by_name(parser, schema, message):
    with pytest.raises(RefusedError, match=re.escape(message)):
        parser.play([], schema=schema)


def test_large_schemas_compile(parser):
    names = [f"property_{i}" for i in range(5000)]
    schema = {"properties": {name: string(description=name) for name in names}}
    ids = parser.split('{"property_7": "", "property_4999": ""}<|im_end|>', 1)
    assert parser.play([ids], schema=schema)[0].finish == "end"
    assert parser.allows('"property_4321"', schema={"enum": names})
