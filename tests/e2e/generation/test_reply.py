"""How generated tokens become content, reasoning and tool calls. Each text is fed in 5 splits."""

import json
import random
import re

import pytest
from replies import CALLING, END, TEMPLATES, Parser, RefusedError, loads, tool, validate


@pytest.fixture(scope="module")
def parser(tmp_path_factory):
    running = Parser(tmp_path_factory.mktemp("tokenizer"))
    yield running
    running.close()


def properties(required=(), **schemas):
    return {"type": "object", "properties": schemas, "required": list(required)}


WEATHER = properties(["city"], city={"type": "string"}, days={"type": "integer", "maximum": 9})
MIXED = properties(
    ["tags"],
    note={"anyOf": [{"type": "string", "maxLength": 4}, {"type": "null"}]},
    size={
        "anyOf": [{"type": "string", "pattern": "^[0-9a]+$"}, {"type": "integer", "minimum": 50}]
    },
    tags={"type": "array", "items": {"enum": ["a", 1]}, "maxItems": 2},
    mode={"enum": ["1", "true", "x\ny"]},
    on={"type": "boolean"},
    anything={},
)
TOOLS = [tool("weather", WEATHER), tool("weather2", MIXED), tool("now")]
SCHEMAS = {"weather": WEATHER, "weather2": MIXED, "now": {"maxProperties": 0}}


def spell(template, *calls):
    """Calls as the template's models write them."""
    if template == "mistral":
        return "[TOOL_CALLS] " + json.dumps([{"name": n, "arguments": a} for n, a in calls])
    if template == "magistral":
        return "".join(f"[TOOL_CALLS]{name}[ARGS]{json.dumps(given)}" for name, given in calls)
    if template == "llama":
        return "; ".join(json.dumps({"name": name, "parameters": given}) for name, given in calls)

    def body(name, given):
        if template == "qwen":
            return json.dumps({"name": name, "arguments": given})
        texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in given.items()}
        lines = "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in texts.items())
        return f"<function={name}>\n{lines}</function>"

    return "\n".join(f"<tool_call>\n{body(*call)}\n</tool_call>" for call in calls)


PARIS = ("weather", {"city": 'Pa"ris } ] </tool_call> \\', "days": 2})
NOW = ("now", {})


def test_invalid_bytes_are_replaced_as_python_does(parser):
    rng = random.Random(1)
    edges = b"a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xf8\xfa\xff"
    texts = [bytes(rng.choices(edges, k=rng.randrange(9))) for _ in range(2000)]
    for text, reply in zip(texts, parser.play([list(text) for text in texts]), strict=True):
        assert reply.content == text.decode(errors="replace")


def test_special_tokens_are_dropped_even_inside_a_character(parser):
    assert parser.feed(b"a<|other|>\xc3[TOOL_CALLS]\xa9", template="mistral").content == "aé"


def test_the_stop_string_that_ends_first_cuts_the_text(parser):
    rng = random.Random(2)
    for _ in range(150):
        text, *stops = ("".join(rng.choices("aabé", k=k)) for k in (20, 3, 4, 7))
        ends = [(text.find(s) + len(s), text.find(s), s) for s in stops if s in text]
        _, begin, stop = min(ends, default=(0, len(text), ""))
        reply = parser.feed(text, stop=stops)
        assert (reply.content, reply.stop) == (text[:begin], stop)
        assert reply.finish == ("stop" if stop else "end")


@pytest.mark.parametrize(
    ("stop", "content", "stops"),
    [
        ("<|other|>", "a\n", True),
        ("\n<|other|>", "a", True),
        ("<|other|>b", "a\n", True),
        ("b[ARGS]c<|other|>", "a\n", True),
        ("<|other|>x", "a\nbc", False),
        ("other", "a\nbc", False),
    ],
)
def test_a_stop_string_may_name_special_tokens(parser, stop, content, stops):
    reply = parser.feed("a\n<|other|>b[ARGS]c<|other|>", stop=[stop], is_completion=True)
    assert reply.content == content
    assert (reply.finish, reply.stop) == (("stop", stop) if stops else ("end", ""))


def test_a_marker_that_begins_a_stop_string_still_marks(parser):
    def parts(stop):
        return parser.feed("[THINK]a[/THINK]b", template="magistral", stop=[stop]).parts

    assert parts("[/THINK]b") == [("reasoning", "a")]
    assert parts("[/THINK]x") == [("reasoning", "a"), ("content", "b")]


def test_stop_strings_rest_while_a_grammar_holds(parser):
    request = {"template": "qwen", "stop": ["\n", "city"]}
    reply = parser.feed('a city</think>{"city": "a"}', schema=WEATHER, prompt="<think>", **request)
    assert (reply.content, reply.finish) == ('{"city": "a"}', "end")

    call = spell("qwen", PARIS)
    assert parser.feed(call, tools=TOOLS, tool_choice="required", **request).parts == [PARIS]

    texts = [parser.split(text + END, 1) for text in [call, "A city"]]
    strict, free = parser.play(texts, tools=[tool("weather", WEATHER, strict=True)], **request)
    assert (strict.parts, free.content) == ([PARIS], "A ")


def test_a_completion_is_all_content(parser):
    text = "<think>a</think> " + spell("qwen", NOW)
    assert parser.feed(text, template="qwen", is_completion=True).parts == [("content", text)]


@pytest.mark.parametrize(
    ("request_", "text", "reasoning", "content"),
    [
        ({}, "\n<think>\na < b\n</think>\n\nHi \n", "a < b", "Hi \n"),
        ({}, "<think>\n\n</think>\n\nHi", "", "Hi"),
        ({}, "<think>cut </thi", "cut </thi", ""),
        ({}, " <thin>Hi <think>a</think>", "", " <thin>Hi <think>a</think>"),
        ({"prompt": "assistant\n<think>\n"}, "a</think>b</think>", "a", "b</think>"),
        ({"prompt": "<think>\n\n</think>\n\n"}, "<think>a", "", "<think>a"),
        ({"prompt": "user: <think>\nassistant\n"}, "Hi", "", "Hi"),
        ({"continued": "<think>So"}, " a</think>b", " a", "b"),
        ({"continued": "<think>So</think>It"}, " is", "", " is"),
        ({"template": "magistral"}, "[THINK]a[/THINK]b[/THINK]", "a", "b"),
    ],
)
def test_reasoning_is_set_apart(parser, request_, text, reasoning, content):
    expected = [part for part in [("reasoning", reasoning), ("content", content)] if part[1]]
    assert parser.feed(text, **{"template": "qwen", **request_}).parts == expected


def test_reasoning_tokens_include_the_markers(parser):
    assert parser.feed("<think>abcabc</think>the", template="qwen").reasoning_tokens == 4


@pytest.mark.parametrize("template", CALLING)
def test_calls_are_parsed(parser, template):
    reply = parser.feed(spell(template, PARIS, NOW) + "\n", template=template, tools=TOOLS)
    assert (reply.parts, reply.finish) == ([PARIS, NOW], "calls")

    form = "[a-zA-Z0-9]{9}" if "stral" in template else "call_[a-zA-Z0-9]{24}"
    assert len(set(reply.call_ids)) == 2
    assert all(re.fullmatch(form, each) for each in reply.call_ids)

    reply = parser.feed(spell(template, PARIS, NOW), template=template, tools=TOOLS, one_call=True)
    assert (reply.parts, reply.finish) == ([PARIS], "calls")


@pytest.mark.parametrize("sign", ["{{ m.tool_calls[0] }}", "only supports single tool-calls"])
def test_a_template_that_takes_one_call_gets_one(parser, sign):
    reply = parser.feed(spell("llama", PARIS, NOW), template=TEMPLATES["llama"] + sign, tools=TOOLS)
    assert (reply.parts, reply.finish) == ([PARIS], "calls")


@pytest.mark.parametrize("template", CALLING)
def test_content_may_surround_a_call(parser, template):
    tag = "<|python_tag|>" if template == "llama" else ""
    text = f"Let me <see>.\n\n{tag}{spell(template, NOW)}\nDone"
    parts = parser.feed(text, template=template, tools=TOOLS).parts
    assert parts == [("content", "Let me <see>."), NOW, ("content", "Done")]


@pytest.mark.parametrize("template", CALLING)
def test_what_is_no_call_to_an_offered_tool_is_content(parser, template):
    whole = spell(template, PARIS)
    for text, more in [
        (spell(template, ("other", {})), {}),
        (whole[: whole.index("ris")], {}),
        (whole, {"tool_choice": "none"}),
    ]:
        reply = parser.feed(text, template=template, tools=TOOLS, **more)
        assert reply.parts == [("content", re.sub(r"\[(TOOL_CALLS|ARGS)]", "", text))]
        assert reply.finish == "end"


@pytest.mark.parametrize(
    ("template", "text", "parts"),
    [
        ("qwen", '<tool_call>{"name": "now"}', [NOW]),
        ("qwen", '<tool_call>{"arguments": "{}", "name": "now"}</tool_call>', [NOW]),
        ("qwen", '<tool_call><tool_call>{"name": "now"}', [("content", "<tool_call>"), NOW]),
        ("qwen", '<tool_call>{"name": "now", "arguments": {"a": NaN}}</tool_call>', None),
        ("qwen", '<tool_call>{"name": "now", "args": {"a": 1}}</tool_call>', None),
        ("qwen", '<tool_call>{"name": "now", "arguments": [1]}</tool_call>', None),
        ("llama", '{"name": "now"}', None),
        ("llama", 'Say {"name": "now", "parameters": {}}', None),
        ("magistral", "[TOOL_CALLS]now[CALL_ID]a1[ARGS]{}", [NOW]),
    ],
)
def test_calls_that_are_not_quite_in_form(parser, template, text, parts):
    assert parser.feed(text, template=template, tools=TOOLS).parts == (parts or [("content", text)])


def test_ordinary_tokens_that_spell_a_special_marker_stay_text(parser):
    text = spell("magistral", NOW)
    assert parser.play([list(text.encode())], template="magistral", tools=TOOLS)[0].content == text


def test_tagged_parameters_are_typed_by_the_schema(parser):
    texts = {"note": "None", "size": "70", "tags": "[1]", "mode": "1", "on": "True", "new": " a\n"}
    typed = {"note": None, "size": 70, "tags": [1], "mode": "1", "on": True, "new": " a\n"}
    reply = parser.feed(spell("coder", ("weather2", texts)), template="coder", tools=TOOLS)
    assert reply.parts == [("weather2", typed)]


@pytest.mark.parametrize("template", CALLING)
@pytest.mark.parametrize("more", [{}, {"one_call": True}, {"tool_choice": "weather2"}])
def test_a_required_call_is_always_made_and_valid(parser, template, more):
    request = {"template": template, "tools": TOOLS, "tool_choice": "required", **more}
    names, most = set(), 0
    for reply in parser.walk(40, **request):
        calls = [part for part in reply.parts if part[0] != "reasoning"]
        assert reply.finish == "calls"
        for name, arguments in calls:
            validate(arguments, SCHEMAS[name])
            names.add(name)
        most = max(most, len(calls))
    assert names == ({"weather2"} if "tool_choice" in more else set(SCHEMAS))
    assert (most > 1) == (not more and template != "llama")


@pytest.mark.parametrize("template", CALLING)
def test_a_required_call_may_be_written_as_the_template_does(parser, template):
    mixed = ("weather2", {"note": None, "size": "a1", "tags": ["a", 1], "anything": {"a": [1]}})
    request = {"template": template, "tools": TOOLS, "tool_choice": "required"}
    for call in [PARIS, NOW, mixed]:
        assert parser.feed(spell(template, call), **request).parts == [call]
    assert not parser.allows(spell(template, ("weather", {"city": "a", "days": 10})), **request)
    assert not parser.allows("Hello", **request)


@pytest.mark.parametrize("template", CALLING)
@pytest.mark.parametrize("schema", [properties(["name"], name={"type": "string"}), {"items": {}}])
def test_beside_tools_a_reply_is_calls_or_follows_the_schema(parser, template, schema):
    finishes = set()
    for reply in parser.walk(60, template=template, tools=TOOLS, schema=schema):
        finishes.add(reply.finish)
        if reply.finish == "end":
            validate(loads(reply.content), schema)
        else:
            assert not reply.content
    assert finishes == {"end", "calls"}


def test_a_call_that_a_string_quotes_stays_in_it(parser):
    text = '"<tool_call><function=now></function></tool_call>"'
    reply = parser.feed(text, template="coder", tools=TOOLS, schema={"type": "string"})
    assert reply.parts == [("content", text)]


def test_a_strict_call_is_enforced_from_its_marker_on(parser):
    def play(days, **more):
        ids = parser.split("Hm " + spell("qwen", ("weather", {"city": "a", "days": days})) + END, 1)
        return parser.play([ids], template="qwen", tools=[tool("weather", WEATHER, **more)])[0]

    assert play(9, strict=True).finish == "calls"
    assert play(10, strict=True).finish == "forbidden"
    assert play(10).finish == "calls"


def test_a_schema_starts_after_the_reasoning(parser):
    request = {"template": "qwen", "schema": {"type": "integer"}, "prompt": "<think>\n"}
    assert parser.feed("a {\n</think>\n\n12", **request).parts[1] == ("content", "12")
    assert not parser.allows("unfinished", **request)
    assert not parser.allows("a</think>x", **request)
    for reply in parser.walk(30, **request):
        assert isinstance(loads(reply.content), int)

    assert parser.feed("a</think>12", continued="<think>So", **request).content == "12"
    assert parser.feed("12", continued="<think>So</think>\n", **request).content == "12"

    opened = [parser.split(f"<think>a</think>12{END}", 1)]
    assert parser.play(opened, template="qwen", schema={})[0].content == "12"
    assert parser.play(opened, template="plain", schema={})[0].finish == "forbidden"


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"template": "plain"}, "tools are not supported with this model"),
        ({"template": '<tool_call><arg_key>"arguments"'}, "none of the formats"),
        ({"tool_choice": "other"}, "'other', which is not among the tools"),
        ({"tools": [], "tool_choice": "required"}, "there are no tools"),
        ({"tools": [{"type": "function"}]}, r"tools\[0\] must be a function with a name"),
        ({"tools": [tool("f"), tool("f")], "tool_choice": "required"}, "'f': its name comes twice"),
        ({"tools": [tool('a"')], "tool_choice": "required"}, "may hold no"),
        ({"tools": [tool("f", {"if": {}})], "tool_choice": "f"}, "the tool 'f': 'if' at #"),
        ({"tools": [tool("f", {"type": "array"})], "tool_choice": "f"}, "no object"),
        ({"continued": "{", "schema": {}}, "prefill.* with a schema"),
        ({"continued": "<think></think>So", "tool_choice": "now"}, "prefill.* with a tool_choice"),
        ({"stop": ["a"] * 65}, "stop has 65 strings"),
    ],
)
def test_what_cannot_be_done_is_refused(parser, request_, message):
    with pytest.raises(RefusedError, match=message):
        parser.play([], **{"template": "qwen", "tools": TOOLS, **request_})
