"""Renders requests with our interpreter, and with jinja2 as transformers sets it up.

A request is a dict, as tests/tools/render_chat.c says. A rendering is a string or a Failure.
"""

import json
import subprocess
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path

import jinja2
import jinja2.ext
import jinja2.sandbox
import pytest
from daemon import TENSORD

ROOT = Path(__file__).parents[3]
DRIVER = Path(TENSORD).parent / "render-chat"
HELLO = [{"role": "user", "content": "Hello"}]
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


@dataclass
class Failure:
    message: str


def replies(requests):
    """The driver's replies. It compiles a template once for all requests in a row that have it."""
    lines, template = [], None
    for request in requests:
        line = {"messages": HELLO, **TOKENS, **request}
        if template is not None and line.get("template") == template:
            del line["template"]
        template = request.get("template")
        lines.append(json.dumps(line) + "\n")
    output = subprocess.check_output([DRIVER], input="".join(lines).encode(), timeout=300)
    return [json.loads(line) for line in output.splitlines()]


def ours(requests):
    return [r["text"] if "text" in r else Failure(r["error"]) for r in replies(requests)]


def render(template, **request):
    return ours([{"template": template, **request}])[0]


class Generation(jinja2.ext.Extension):
    tags = frozenset({"generation"})

    def parse(self, parser):
        line = next(parser.stream).lineno
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("run"), [], [], body).set_lineno(line)

    def run(self, caller):
        return caller()


def raise_exception(message):
    raise jinja2.TemplateError(message)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    options = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


ENVIRONMENT = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
)
ENVIRONMENT.filters["tojson"] = tojson
ENVIRONMENT.globals["raise_exception"] = raise_exception
ENVIRONMENT.globals["strftime_now"] = lambda format: datetime.now().strftime(format)
compiled = cache(ENVIRONMENT.from_string)


def prepared(message):
    message = {key: value for key, value in message.items() if value is not None}
    for key in ("reasoning_content", "thinking", "reasoning"):
        if key in message:
            return {"thinking": message[key], **message, "reasoning_content": message[key]}
    return message


def reference(request):
    mark = "CONTINUE_FINAL_MESSAGE_TAG"
    continues = request.get("continues_final_message", False)
    messages = [prepared(message) for message in request.get("messages", HELLO)]
    if continues:
        messages[-1]["content"] += mark + " "
    variables = {
        "messages": messages,
        "tools": request.get("tools"),
        "documents": None,
        "add_generation_prompt": not (continues or request.get("omits_generation_prompt")),
        **TOKENS,
        **deepcopy(request.get("variables", {})),  # the filter `indent` appends to a list
    }

    try:
        text = compiled(request["template"]).render(variables)
        if not continues:
            return text
        end = text.rindex(mark)
        return text[:end] if text.startswith(mark + " ", end) else text[:end].rstrip()
    except Exception as error:
        return Failure(str(error))


def agree(mine, theirs):
    return mine == theirs or (isinstance(mine, Failure) and isinstance(theirs, Failure))


def trl_templates():
    """By name."""
    paths = sorted(ROOT.glob(".venv-trl/lib/*/site-packages/trl/chat_templates/*.jinja"))
    if not paths:
        pytest.skip("this needs .venv-trl, which scripts/test installs")
    return {path.stem: path.read_text() for path in paths}


def ask_transformers(requests):
    """Its renderings. A request with a "folder" goes through that folder's tokenizer."""
    python = ROOT / ".venv-peers" / "bin" / "python"
    if not python.exists():
        pytest.skip("this needs .venv-peers, which scripts/test --full installs")
    lines = json.dumps([{"messages": HELLO, **TOKENS, **request} for request in requests])
    command = [python, ROOT / "tests" / "fixtures" / "apply_chat_templates.py"]
    answers = json.loads(subprocess.check_output(command, input=lines, text=True))
    return [a["text"] if "text" in a else Failure(a["error"]) for a in answers]
