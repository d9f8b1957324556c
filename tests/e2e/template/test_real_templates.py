"""The chat templates of real models, which the package trl collects, against transformers."""

import json

import pytest
from chat_rendering import Failure, agree, ask_transformers, ours, reference, replies, trl_templates

# Each text that a client could choose has a § in it.
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_weather§",
            "description": 'The weather <now> in a "city", or 東京\'s.§\nTwo lines.',
            "parameters": {
                "type": "object",
                "properties": {
                    "city§": {"type": "string", "description": "Its name§", "default": "Köln§"},
                    "unit": {"type": "string", "enum": ["c§", "f"], "nullable": True},
                    "days": {"type": "integer", "minimum": 1, "maximum": 2**64},
                    "scale": {"type": ["number", "null"], "minimum": 1e-7, "default": None},
                    "tags": {"type": "array", "items": {"type": "string", "x-§": [1.5, False]}},
                    "place": {
                        "type": "object",
                        "properties": {"Lat§": {"type": "number"}, "items": {"type": "boolean"}},
                        "required": ["Lat§"],
                    },
                    "when": {"oneOf": [{"type": "string"}, {"type": "integer"}]},
                },
                "required": ["city§"],
                "additionalProperties": False,
            },
        },
    },
    {
        "type": "function",
        "function": {
            "name": "now",
            "description": "The time§",
            "parameters": {"type": "object", "properties": {}},
        },
    },
]
ARGUMENTS = {
    "city§": 'São "P"§\n',
    "days": 3,
    "scale": 0.1,
    "tags": ["a§", None],
    "place": {"b": True},
}


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def call(number, name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def result(number, name, content):
    return said("tool", content, tool_call_id=f"call0000{number}", name=name)


SYSTEM = said("system", "Be brief.§ ")
QUESTION = said("user", "\u00a0 What's the <b>weather</b>?§ 😀\n")
CHAT = [QUESTION, said("assistant", " Where?§\n\n"), said("user", "Here§")]
THOUGHTS = [
    QUESTION,
    said("assistant", "Where?§", reasoning_content="\nI must ask.§\n"),
    said("user", "Here§"),
    said("assistant", "<think>\nSo.§\n</think>\n\nRain§"),
]
ONE_CALL = [
    QUESTION,
    said("assistant", None, tool_calls=[call(1, "get_weather§", ARGUMENTS)]),
    result(1, "get_weather§", '{"sky": "grey§"}'),
]
TWO_CALLS = [
    QUESTION,
    said(
        "assistant",
        "I will look.§",
        reasoning_content="Two tools.§",
        tool_calls=[call(1, "get_weather§", ARGUMENTS), call(2, "now", {})],
    ),
    result(1, "get_weather§", "grey§"),
    result(2, "now", "noon§"),
    said("assistant", "Grey at noon.§"),
    said("user", "Thanks§"),
]
PARTS = [said("user", [{"type": "text", "text": "One§"}, {"type": "text", "text": " two§ "}])]

CONVERSATIONS = [
    {"messages": [QUESTION]},
    {"messages": [SYSTEM, *CHAT]},
    {"messages": PARTS},
    {"messages": CHAT, "variables": {"enable_thinking": False}},
    {"messages": CHAT[:2], "continues_final_message": True},
    {"messages": THOUGHTS, "omits_generation_prompt": True},
    {"messages": THOUGHTS[:3], "variables": {"enable_thinking": True, "reasoning_effort": "low"}},
    {"messages": [QUESTION], "tools": TOOLS},
    {"messages": [SYSTEM, *CHAT], "tools": TOOLS, "variables": {"enable_thinking": False}},
    {"messages": ONE_CALL, "tools": TOOLS},
    {"messages": [SYSTEM, *TWO_CALLS], "tools": TOOLS, "variables": {"enable_thinking": True}},
    {"messages": TWO_CALLS},
]


def requests_for(template):
    return [{"template": template, **conversation} for conversation in CONVERSATIONS]


def ignores_tools(request):
    return "tools" in request and reference(request) == reference({**request, "tools": None})


def ignores_calls(request):
    messages = request["messages"]
    without = {**request, "messages": [{**m, "tool_calls": None} for m in messages]}
    return any("tool_calls" in m for m in messages) and reference(request) == reference(without)


def with_calls_in_content(message):
    calls = [json.dumps(c["function"], ensure_ascii=False) for c in message.get("tool_calls", [])]
    parts = [message["content"], *(f"<tool_call>\n{text}\n</tool_call>" for text in calls)]
    return {**message, "content": "\n".join(filter(None, parts))}


def check_templates(names):
    templates = trl_templates()
    cases = [(name, request) for name in names for request in requests_for(templates[name])]
    rendered = set()
    for (name, request), mine in zip(cases, ours([request for _, request in cases]), strict=True):
        theirs = reference(request)
        if isinstance(theirs, str) and ignores_tools(request):
            assert mine == Failure("the model's chat template does not support tools"), name
        elif isinstance(theirs, str) and ignores_calls(request):
            if name.startswith("smollm3"):
                messages = [with_calls_in_content(m) for m in request["messages"]]
                assert mine == reference({**request, "messages": messages}), name
            else:
                assert "leaves out the tool calls" in mine.message, name
        elif not agree(mine, theirs):
            assert mine == theirs, name
        if isinstance(mine, str):
            rendered.add(name)
    assert rendered == set(names)


def is_variant(name):
    """jinja2 is slow to compile, so trl's copies for training and a model's revisions wait."""
    suffix = name.rpartition("_")[2]
    return suffix == "training" or (suffix[0] == "v" and suffix[1:].isdigit())


def test_each_models_template_renders_as_in_jinja2():
    check_templates([name for name in trl_templates() if not is_variant(name)])


@pytest.mark.full
def test_so_does_each_variant():
    check_templates([name for name in trl_templates() if is_variant(name)])


@pytest.mark.full
def test_our_setup_of_jinja2_renders_as_transformers_does():
    requests = [r for template in trl_templates().values() for r in requests_for(template)]
    for request, theirs in zip(requests, ask_transformers(requests), strict=True):
        if not agree(reference(request), theirs):
            assert reference(request) == theirs


def test_no_template_makes_a_clients_text_its_own():
    requests = [r for template in trl_templates().values() for r in requests_for(template)]
    rendered = [reply for reply in replies(requests) if "text" in reply]
    assert len(rendered) > len(requests) // 2
    for reply in rendered:
        text, edges = reply["text"].encode(), [0, *reply["literals"], None]
        own = b"".join(text[begin:end] for begin, end in zip(edges[::2], edges[1::2], strict=True))
        assert "§".encode() not in own


@pytest.mark.unsanitized
def test_a_long_conversation_fits_within_the_limits():
    templates = trl_templates()
    turn = [{**m, "content": m["content"] or ""} for m in [*ONE_CALL, said("assistant", "Grey.")]]
    messages = [SYSTEM, *turn * 500, said("user", "é" * 10**6)]
    for name in ("qwen3", "llama3_1", "gemma4", "gptoss", "glm4moe"):
        (text,) = ours([{"template": templates[name], "messages": messages, "tools": TOOLS}])
        assert isinstance(text, str), (name, text)
        assert text.count("grey§") == 500
