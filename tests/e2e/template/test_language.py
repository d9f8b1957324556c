"""The Jinja language and Python's objects, against jinja2."""

import random
import struct
import sys
import unicodedata

import pytest
from chat_rendering import Failure, agree, ours, reference

# Python warns of some of what jinja2 makes of these templates.
pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")

VARIABLES = {
    "s": " Héllo,\u00a0wörld's ΟΔΟΣ <b> 😀\n",
    "t": 'a,b,,c\r\n\td "e"\\',
    "e": "",
    "n": 7,
    "x": -2.5,
    "z": None,
    "yes": True,
    "numbers": [3, 1, 2, 1],
    "words": ["b", "A", "a", "ß", " 12 "],
    "d": {"b": 1, "A": [1.0, None, {}], "items": "k", "pop": 2},
    "rows": [{"k": "y", "v": {"w": 2}}, {"k": "X", "v": {"w": 1}}, {"k": "y", "v": {}}],
}

# Each of these renders, in both.
TEMPLATES = [
    # White space
    "a\n  {% if 1 %}\n  b\n  {% endif %}\nc\n",
    "  {% if 1 %} a {% endif %} \n {# note #}\n b {# note #}\nc\n\n",
    "a \n {%- if 1 -%} \n b \n {%+ endif +%}\nc {{- 1 -}} \u3000 d {{+ 2 }}\n {#- x -#} e",
    "a\r\nb\rc{{ 'd\r\ne' }}\r\n",
    "{{ 1 }}  {% if 1 %}\n\t\u00a0{% endif %}x{{ {'a': {'b': 1}}}}",
    "a {% raw %}\n{{ b }} {% if %}\n  {% endraw %}\nc {%- raw -%} d {%- endraw -%} e",
    # Constants
    r"""{{ 'a\n\t\\\'\x41\u00e9\U0001F600\101\q' "b" }}{{ 1_000 }} {{ 1e3 }} {{ 2.50 }}""",
    "{{ (1,) }}{{ () }}{{ 1, 2 }}{{ [1, 'a',] }}{{ {1: 2, 1.0: 3, none: [u],} }}{{ rows.0.v.w }}",
    # Scopes
    "{% set a = 1 %}{% for i in numbers %}{{ a }}{% set a = i %}{{ a }}{% endfor %}{{ a }}{{ i }}",
    "{% for i in [1] %}[{{ n }}]{% endfor %}{% set n = 1 %}{{ n }}",
    "{% for i in [1] %}[{{ n }}]{% endfor %}{% if z %}{% set n = 1 %}{% endif %}{{ n }}",
    "{% for i in numbers %}{% if i == 3 %}{% set a = 1 %}{% endif %}[{{ a }}]{% endfor %}",
    "{% macro m() %}{{ a }}{{ i }}{% endmacro %}{% set a = 1 %}"
    "{% for i in [2] %}{{ m() }}{% endfor %}",
    "{% generation %}{% set n = 1 %}{{ n }}{% endgeneration %}{{ n }}",
    "{% with n = n + 1, m = n %}{{ n }}{{ m }}{% endwith %}{{ n }}",
    "{% set a, b = 'xy' %}{{ b }}{% set c | upper | trim %} q{{ a }} {% endset %}{{ c }}",
    "{% filter replace('a', 'b') | upper %}banana{% endfilter %}",
    "{% set ns = namespace({'a': 1}, b=2) %}{% set ns.c, ns.a = 3, 4 %}{{ ns.a, ns['c'], ns.d }}",
    # Loops
    "{% for i in numbers %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.depth, loop.cycle(1, 2, 3) }}"
    "{% endfor %}",
    "{% for i in numbers if i != 1 %}{{ i, loop.last, loop.length }}{% else %}none{% endfor %}",
    "{% set ns = namespace(go=true) %}{% for i in numbers if ns.go %}{{ i }}{% set ns.go = i > 1 %}"
    "{% endfor %}",
    "{% for i in numbers %}{% continue %}{% else %}a{% endfor %}",
    "{% for i in u %}{% else %}b{% endfor %}",
    "{% for i in range(9, 0, -2) %}{% if i < 4 %}{% break %}{% endif %}{{ i }}{% endfor %}",
    "{% for k, (a, b) in {'k': 'xy'}.items() %}{% for c in k if loop.first %}{{ c, b }}{% endfor %}"
    "{% endfor %}",
    # Macros
    "{% macro m(a, b=a + 1, c=none) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(1, c=2) * 2 }}",
    "{% macro m(k) %}{% for i in range(k) %}({{ m(i) }}{{ k }}{{ loop.index }}){% endfor %}"
    "{% endmacro %}{{ m(4) }}",
    "{% macro a(k) %}{% macro b() %}{{ k }}{% endmacro %}{{ a(k - 1) if k }}{{ b() }}{% endmacro %}"
    "{{ a(3) }}{% set f = a %}{{ f(1) }}",
    # Python's surprises
    "{{ d.items is string }}{{ d['items'] }}{{ d.pop }}{{ d['pop'] }}{{ d['keys'] is defined }}",
    "{{ 1 if [] | select else 0 }}{{ '<' + (s | safe) + '&' }}{{ '<' ~ (s | safe) }}",
    "{{ '%s=%d%% %r' % (s, yes, t) }}{{ '{}{{{k}}}'.format(n, k=x) }}{{ '%s' | format(d) }}",
    "{{ 1 < n <= 7 != 8 }}{{ 2 ** 3 ** 2 }}{{ -7 // 2 }}{{ -7 % 3 }}{{ 7.5 % -2 }}{{ 1 ~ 2 * 3 }}",
    "{{ d | tojson(indent=2) }}{{ s | tojson(true) }}",
    "{{ d | tojson(separators=',:', sort_keys=1) }}",
    "{{ dict(d, b=2, **{s: 3}) }}{{ dict([(1, 2)]) }}{{ strftime_now('%Y %%') }}",
]

ATOMS = [*VARIABLES, "u", "0", "1", "2", "-1", "0.5", "false", "'a'", "','", "'k'", "'1e2'", "[]"]
ATOMS += ["(1, 'a')", "range(5)", "s", "t", "words", "numbers"]
OPERATORS = "+ - * / // % ~ == != < <= > >= in and or"
FILTERS = """
abs capitalize count default(@) default(@,true) dictsort dictsort(true,reverse=true) e first float
indent indent(2,true,true) indent('>') int int(@) items|list join join(@) last length list lower
map('upper')|list map(attribute='k')|list map(attribute='v.w',default=@)|list max min
max(attribute='k') reject|list reject('eq',@)|list rejectattr('v')|list replace(@,@)
replace('',@,3) reverse|list safe select('in',@)|list select('odd')|first
selectattr('k','ne',@)|list sort sort(true) sort(attribute='k') sort(case_sensitive=true) string
sum title tojson tojson(indent=1) trim trim(@) unique|list unique(attribute='k')|list upper
"""
METHODS = """
split() split(@) split(none,1) split(',',2) rsplit() rsplit(none,2) rsplit(',',1) strip() strip(@)
lstrip() rstrip('\\n😀') startswith(@) endswith(('a','\\n')) removeprefix(@) removesuffix(@)
replace(@,@) find(@) find('l',@) rfind(@) rfind('l',1,-3) index(@) count(@) partition(@)
rpartition(@) splitlines() splitlines(true) join(@) lower() upper() title() capitalize() isspace()
isalpha() isdigit() get(@) get(@,@) items()|list keys()|list values()|list k b
"""
TESTS = """
defined undefined none boolean integer float number string mapping sequence iterable callable true
false odd even divisibleby(@) in(@) eq(@) lt(@) sameas(none)
"""
FORMS = {
    "({} {operator} {})": 5,
    "{} {operator} {} {operator} {}": 1,
    "({}|{filter})": 10,
    "({}.{method})": 2,
    "(s.{method})": 3,
    "(t.{method})": 3,
    "({} is {test})": 2,
    "{}[{}]": 2,
    "({})[{bound}:{bound}]": 2,
    "({})[{bound}:{bound}:{bound}]": 1,
    "({} if {} else {})": 1,
    "({} if {})": 1,
    "(not {})": 1,
    "(-{})": 1,
    "[{}, {}]": 1,
    "{{'k': {}, 2: {}}}": 1,
}

# What we refuse, and jinja2 renders.
REFUSALS = ("not supported", "to print", "to slice", "marked safe", "values for the format")
REFUSALS += ("as a key, but found a range",)


def expression(chooser, depth):
    if depth == 0:
        return chooser.choice(ATOMS)

    choices = {"filter": FILTERS.split(), "method": METHODS.split(), "test": TESTS.split()}
    choices["operator"] = [*OPERATORS.split(), "not in"]
    choices["bound"] = ["", "", "0", "1", "2", "-1", "-3", "99", "z"]
    (form,) = chooser.choices(list(FORMS), list(FORMS.values()))
    for name, words in choices.items():
        while "{" + name + "}" in form:
            form = form.replace("{" + name + "}", chooser.choice(words), 1)
    form = form.replace("@", "{}")
    return form.format(*(expression(chooser, chooser.randrange(depth)) for _ in range(6)))


def both(templates, variables=VARIABLES):
    requests = [{"template": template, "variables": variables} for template in templates]
    return zip(templates, ours(requests), map(reference, requests), strict=True)


def test_statements_and_corners():
    for template, mine, theirs in both(TEMPLATES):
        assert isinstance(theirs, str), template
        assert mine == theirs, template


@pytest.mark.parametrize("count", [1000, pytest.param(30000, marks=pytest.mark.full)])
def test_random_expressions(count):
    chooser = random.Random(count)
    templates = ["{{ [" + expression(chooser, 3) + "] }}" for _ in range(count)]
    differences, equal_count = [], 0
    for template, mine, theirs in both(templates):
        equal_count += mine == theirs
        is_refused = isinstance(mine, Failure) and any(words in mine.message for words in REFUSALS)
        if not agree(mine, theirs) and not is_refused:
            differences.append((template, mine, theirs))
    assert differences == []
    assert equal_count > count // 3


def test_random_white_space():
    chooser = random.Random(1)
    texts = ["", " ", "\n", " \n ", "\t", "a", "\n\n", " b "]
    tags = ["{%{} set a = 1 {}%}", "{{{} 1 {}}}", "{#{} c {}#}"]

    def piece():
        tag = chooser.choice(tags)
        signs = ["", "", "-"] if tag.startswith("{{") else ["", "", "-", "+"]
        opening, closing = chooser.choices(signs, k=2)
        return chooser.choice(texts) + tag[:2] + opening + tag[4:-4] + closing + tag[-2:]

    templates = [piece() + piece() + piece() + chooser.choice(texts) for _ in range(300)]
    for template, mine, theirs in both(templates):
        assert mine == theirs, template


def test_floats_print_as_in_python():
    chooser = random.Random(2)
    floats = [struct.unpack("d", chooser.randbytes(8))[0] for _ in range(2000)]
    floats += [2.0**power for power in range(-1074, 1024)] + [
        10.0**power for power in range(-9, 25)
    ]
    floats += [0.0, -0.0, 0.1, 123.456, float("inf"), -float("inf"), float("nan")]
    ((_, mine, theirs),) = both(["{{ f }}{{ f | tojson }}"], {"f": floats})
    assert mine.split() == theirs.split()


def test_every_character_is_cased_stripped_and_escaped_as_in_python():
    # Python and utf8proc may know different versions of Unicode, but both know these.
    characters = map(chr, range(sys.maxunicode + 1))
    known = [c for c in characters if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Co", "Cs")]
    known = [c for c in known if unicodedata.category(c) != "Lo" or ord(c) < 0x1000]
    single = "".join(c for c in known if len(c.upper()) == 1)
    variables = {"all": "".join(known), "single": " ".join(single)}
    values = ["all.upper()", "all.lower()", "single.title()", "all.split()", "all.splitlines()"]
    values += ["all | tojson", "all | tojson(true)"]
    for value, mine, theirs in both(["{{ " + value + " }}" for value in values], variables):
        assert mine.split(" ") == theirs.split(" "), value
