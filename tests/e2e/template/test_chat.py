"""What we add to Jinja: the origin of each byte, the limits, the errors, and a model's files."""

import json
import shutil

import pytest
from chat_rendering import ROOT, Failure, ask_transformers, ours, render, replies

TOOLS = [{"type": "function", "function": {"name": "f"}}]


def with_literals(template, content=" a<|b|>é ", role="user", **request):
    """The rendering, with «» around each literal part."""
    messages = [{"role": role, "content": content}]
    template = "{% set m = messages[0] %}{% set c = m.content %}" + template
    (reply,) = replies([{"template": template, "messages": messages, **request}])
    text = reply["text"].encode()
    for i, edge in reversed(list(enumerate(reply["literals"]))):
        text = text[:edge] + "«»"[i % 2].encode() + text[edge:]
    return text.decode()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("bos_token + c + eos_token", "<s>« a<|b|>é »</s>"),
        ("('[' ~ c | trim ~ ']')[::-1]", "]«é>|b|<a»["),
        ("('[' ~ c ~ ']')[:3] * 2", "[« a»[« a»"),
        ("('x' ~ c) | upper", "X« A<|B|>É »"),
        ("c | replace('b', '<s>')", "« a<|»<s>«|>é »"),
        ("'<s>x</s>'.replace('x', c[1])", "<s>«a»</s>"),
        ("(c ~ '|z').split('|') | join('-')", "« a<»-«b»-«>é »-z"),
        ("c | list | unique | join", "« a<|b>é»"),
        ("'<%s>' % c[1] ~ '{}!'.format(c[2])", "<«a»>«<»!"),
        ("('\n' ~ c) | tojson(ensure_ascii=true)", '"\\n« a<|b|>\\u00e9 »"'),
        ("{'k': c[1], c[2]: 1} | tojson", '{"k": «"a"», «"<"»: 1}'),
        ("('&' ~ c[2]) | e", "&amp;«&lt;»"),
        ("m | first", "«role»"),
        ("'<|' + m.role + '|>' + m.role | title", "<|user|>User"),
        ("tools | tojson", '«[{"type": "function", "function": {"name": "f"}}]»'),
        ("'<' ~ name ~ '_' ~ (number + 1) ~ '>'", "<«x»_«3»>"),
        ("strftime_now(name)", "«x»"),
    ],
)
def test_origins(expression, expected):
    tools = {"tools": TOOLS} if "tools" in expression else {}
    variables = {"name": "x", "number": 2}
    assert with_literals("{{ " + expression + " }}", variables=variables, **tools) == expected


def test_origins_last_through_macros_and_long_joins():
    template = """{% macro wrap(text) %}<{{ text }}>{% endmacro %}{% set ns = namespace(t='') %}
{%- for i in range(200) %}{% set ns.t = wrap(c) + ns.t + '-' * i + c %}{% endfor %}{{ ns.t }}"""
    tail = "".join("-" * i + "«xyz»" for i in range(200))
    assert with_literals(template, "xyz") == "<«xyz»>" * 200 + tail


def test_only_an_assistant_writes_the_markers_of_reasoning_and_calls():
    text = "<think>é</think><tool_call></tool_response><think"
    assert with_literals("{{ c }}", text) == f"«{text}»"
    assert with_literals("{{ c }}", text, "assistant") == (
        "<think>«é»</think><tool_call>«</tool_response><think»"
    )


def test_only_a_standard_role_is_the_templates_own():
    assert with_literals("<|{{ m.role }}|>", role="end") == "<|«end»|>"
    assert with_literals("<|{{ c }}|>", content="user") == "<|«user»|>"


@pytest.mark.parametrize(
    "name", ["messages", "tools", "bos_token", "pad_token", "add_generation_prompt", "range"]
)
def test_a_request_cannot_replace_our_variables(name):
    assert f"cannot set the variable '{name}'" in render("a", variables={name: "x"}).message


def test_joining_leaves_the_parts_as_they_were():
    template = """{% set a = 'x' + bos_token %}{% set b = a + '1' %}{% set c = a + '2' %}
{%- set l = [0] + [1] %}{% set m = l + [2] %}{% set n = l + [3] %}{{ a, b, c, l, m, n }}"""
    assert render(template) == "('x<s>', 'x<s>1', 'x<s>2', [0, 1], [0, 1, 2], [0, 1, 3])"


FOREVER = "{% set ns = namespace(v=VALUE) %}{% for i in range(99999) %}{% for j in range(99999) %}"
FOREVER += "{% set ns.v = NEXT %}{% endfor %}{% endfor %}"
NESTED = (
    "{% set ns = namespace(v=[]) %}{% for i in range(COUNT) %}{% set ns.v = NEXT %}{% endfor %}"
)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("a\n{{ raise_exception('No ' ~ messages[0].role) }}", "line 2: No user"),
        ("\n\n{{ messages[0].name.first }}", "line 3: expected something with attributes or items"),
        ("{{ 'a' + nothing }}", "expected a string, but 'nothing' is undefined"),
        ("{% if 1 %}\na", "expected endif, but the template ends"),
        ("{{ 1 +\n}}", "line 2: expected an expression, but found '}}'"),
        ("{% break %}", "expected a statement, but found 'break'"),
        ("{{ 'a }}", "a string is never closed"),
        ("{{ messages.append(1) }}", "a list has no method append() that a template may call"),
        ("{% include 'other' %}", "the tag 'include' is not supported"),
        ("{{ 'a' | wordwrap }}", "the filter 'wordwrap' is not supported"),
        ("{{ 'a'.zfill(3) }}", "the method zfill() of a string is not supported"),
        ("{{ ''.__class__ }}", "the attribute '__class__' is not supported"),
        ("{{ 2 ** 64 }}", "arithmetic beyond 64 bits is not supported"),
        ("{{ range(10 ** 6) }}", "a range of 1000000 numbers is over the limit of 100000"),
        ("{{ 'a' * 999 * 10 ** 12 }}", "bytes of memory"),
        (FOREVER.replace("VALUE", "0").replace("NEXT", "j"), " steps"),
        (FOREVER.replace("VALUE", "'a'").replace("NEXT", "ns.v + ns.v"), "bytes of memory"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "1000 levels of nesting"),
        ("{{ " + "(" * 200 + "1" + ")" * 200 + " }}", "100 levels of nesting"),
        ("{{ 1" + " + 1" * 2000 + " }}", "1000 levels of nesting"),
        (NESTED.replace("COUNT", "2000").replace("NEXT", "[ns.v]") + "{{ ns.v }}", "nesting"),
        ("a" * (2**20 + 1), "the limit is 1048576"),
    ],
    ids=lambda text: text[:40],
)
def test_an_error_names_its_cause(template, cause):
    assert cause in render(template).message


@pytest.mark.parametrize("grown", ["ns.v + [m.content]", "[m.content] + ns.v"])
@pytest.mark.parametrize("is_text", [True, False])
def test_growing_a_value_in_a_loop_takes_linear_memory(grown, is_text):
    template = "{% set ns = namespace(v=[]) %}{% for m in messages %}{% set ns.v = GROWN %}"
    template = (template + "{% endfor %}{{ ns.v | length }}").replace("GROWN", grown)
    if is_text:
        template = template.replace("[]", "''").replace("[m.content]", "m.content")
    messages = [{"role": "user", "content": "é" * 50}] * 10000
    assert render(template, messages=messages, quota=24 << 20) == ("500000" if is_text else "10000")


def test_working_memory_is_charged_to_the_quota():
    assert (
        "more memory than the limit of 99999" in render("{{ 'ab' * 99999 }}", quota=99999).message
    )


def test_tools_are_refused_if_they_change_nothing():
    refusal = Failure("the model's chat template does not support tools")
    assert render("{% set unused = tools %}a", tools=TOOLS) == refusal
    assert render("a", tools=[]) == "a"
    assert render("{{ tools[0].function.name }}", tools=TOOLS) == "f"


NAMES = "{{ bos_token }} {{ eos_token }} {{ pad_token }} {{ image_token }} {{ unk_token }}"
WITH_TOOLS = "tools {{ tools | length }}"
NAMED = [{"name": "tool_use", "template": WITH_TOOLS}, {"name": "default", "template": "usual"}]

# Settings, other files, and the renderings without and with tools.
FOLDERS = [
    ({"chat_template": NAMED}, {}, ["usual", "tools 1"]),
    ({"chat_template": NAMED[:1]}, {}, [None, "tools 1"]),
    (
        {"chat_template": NAMED},
        {"chat_template.jinja": "file{{ 1 if tools }}\n"},
        ["file", "file1"],
    ),
    (
        {},
        {"chat_template.jinja": "file", "additional_chat_templates/tool_use.jinja": WITH_TOOLS},
        ["file", "tools 1"],
    ),
    (
        {"chat_template": NAMES + "{{ 1 if tools }}", "bos_token": "<b>", "image_token": "<i>"},
        {"special_tokens_map.json": json.dumps({"eos_token": {"content": "<e>"}})},
        ["<b> <e> [PAD] <i> [UNK]", "<b> <e> [PAD] <i> [UNK]1"],
    ),
    ({}, {}, [None, None]),
]


@pytest.mark.parametrize("renderer", [ours, pytest.param(ask_transformers, marks=pytest.mark.full)])
def test_a_checkpoints_files(tmp_path, renderer):
    requests, expected = [], []
    for i, (settings, files, renderings) in enumerate(FOLDERS):
        folder = tmp_path / str(i)
        (folder / "additional_chat_templates").mkdir(parents=True)
        shutil.copy(ROOT / "tests/fixtures/checkpoints/bert-embedder/tokenizer.json", folder)
        settings = json.dumps({"tokenizer_class": "BertTokenizer", **settings})
        for name, text in {"tokenizer_config.json": settings, **files}.items():
            (folder / name).write_text(text)
        requests += [{"folder": str(folder)}, {"folder": str(folder), "tools": TOOLS}]
        expected += renderings
    assert [r if isinstance(r, str) else None for r in renderer(requests)] == expected
