"""Runs the reply parser with no model, on given tokens or on random walks through its masks."""

import base64
import json
import random
import subprocess
from datetime import datetime, time, timedelta
from pathlib import Path

import jsonschema
import pydantic
from daemon import TENSORD
from tokenizers import Tokenizer, decoders, models

TOOL = Path(TENSORD).parent / "parse-reply"

END = "<|im_end|>"
SPECIAL = [END, "<|other|>", "[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "<|python_tag|>", "[THINK]",
           "[/THINK]"]  # fmt: skip

# Tokens that cross the edges of strings, numbers, markers and characters, as real ones do.
WORDS = [
    *['{"', '":', '": ', '":"', '": "', '",', '", "', '","', '"}', '"]', '"},', '""', '":"","'],
    *["},", "}}", "]}", "[]", "{}", "[{", '["', "[1", ",\n", "}\n", "\n\n", "\n  ", "  ", " " * 40],
    *["true", "false", "null", " null", "00", "12", "999", ".5", "-1", "e+", "0,", "1}", "5]"],
    *["\\n", '\\"', "\\\\", "\\u", "\\u00", "\\ud83d", "d8", "dc", "nice"],
    *["name", "the", " the", "abc", "aaaa", "ab" * 20, "é", "éa", "中文", "😀", "a\u2028"],
    *["<think>", "</think>", "</th", "ink>", "ink>x", ">\n", "</", "<tool_call>", "</tool_call>"],
    *["parameter", "\n</parameter>", "\n</parameter>\n", "<function=", "</function>"],
]

# Only their markers matter.
TEMPLATES = {
    "plain": "{{ messages }}",
    "qwen": '<think></think><tool_call>{"name": f, "arguments": a}</tool_call>',
    "coder": "<tool_call><function=f><parameter=p></parameter></function></tool_call>",
    "llama": 'Environment: ipython {"name": f, "parameters": a}',
    "mistral": '[TOOL_CALLS][{"name": f, "arguments": a}]',
    "magistral": "[THINK][/THINK][TOOL_CALLS]f[ARGS]a",
}
CALLING = [name for name in TEMPLATES if name != "plain"]


class RefusedError(Exception):
    pass


class Reply:
    def __init__(self, fields):
        self.__dict__.update(fields)
        self.call_ids = [each["id"] for each in self.segments if each["id"]]
        texts = [base64.b64decode(each["bytes"]).decode() for each in self.segments]
        self.parts = [
            (each["name"], loads(text)) if each["kind"] == "call" else (each["kind"], text)
            for each, text in zip(self.segments, texts, strict=True)
        ]
        self.content = "".join(text for kind, text in self.parts if kind == "content")


class Parser:
    """The tool `parse-reply`, with a vocabulary of all bytes and then the words above."""

    def __init__(self, folder):
        names = [f"<0x{byte:02X}>" for byte in range(256)] + ["a", '"', *WORDS]
        model = models.BPE({name: i for i, name in enumerate(names)}, [], byte_fallback=True)
        tokenizer = Tokenizer(model)
        tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
        tokenizer.add_special_tokens(SPECIAL)
        tokenizer.save(str(folder / "tokenizer.json"))

        self.special = {name: tokenizer.token_to_id(name) for name in SPECIAL}
        self.words = {name.encode(): i for i, name in enumerate(names) if i >= 256}
        self.process = subprocess.Popen(
            [TOOL, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0

    def play(self, replies, template="plain", **request):
        line = {"template": TEMPLATES.get(template, template), "replies": replies, **request}
        print(json.dumps(line), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        if isinstance(answer, dict):
            assert answer["status"] == 400, answer
            raise RefusedError(answer["error"])
        return [Reply(each) for each in answer]

    def split(self, text, seed):
        """Seed 0 gives single bytes, 1 the longest tokens, and any other a random mix."""
        rng, ids = random.Random(seed), []
        rest = text if isinstance(text, bytes) else text.encode()
        while rest:
            fits = [(1, rest[0])]
            fits += [(len(word), i) for word, i in self.words.items() if rest.startswith(word)]
            length, token = fits[0] if seed == 0 else max(fits) if seed == 1 else rng.choice(fits)
            for name, i in self.special.items():
                if rest.startswith(name.encode()):
                    length, token = len(name), i
            ids.append(token)
            rest = rest[length:]
        return ids

    def feed(self, text, **request):
        """The one result of the text and an end token, however it is split."""
        splits = [[*self.split(text, seed), self.special[END]] for seed in range(5)]
        replies = self.play(splits, **request)
        if any(reply.finish != "forbidden" for reply in replies):
            for reply in replies:
                assert (reply.parts, reply.finish) == (replies[0].parts, replies[0].finish)
        return replies[1]

    def allows(self, text, **request):
        return self.feed(text, **request).finish != "forbidden"

    def walk(self, count, **request):
        """The random walks that came to an end, which most do. None may meet a dead end."""
        replies = self.play(list(range(count)), **request)
        assert "forbidden" not in [reply.finish for reply in replies]
        ended = [reply for reply in replies if reply.finish != "length"]
        assert len(ended) > count // 2
        return ended


def loads(text):
    """Strict JSON, with no key twice in an object."""

    def without_repeats(pairs):
        assert len(dict(pairs)) == len(pairs), text
        return dict(pairs)

    def refuse(word):
        raise ValueError(word)

    value = json.loads(text, object_pairs_hook=without_repeats, parse_constant=refuse)
    json.dumps(value, ensure_ascii=False).encode()  # fails on a lone surrogate
    return value


def make_format_checker():
    """jsonschema checks these three only with more packages, so pydantic does it."""
    checker = jsonschema.FormatChecker(formats=[])
    checker.checkers.update(jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers)
    for name, kind in {"date-time": datetime, "time": time, "duration": timedelta}.items():
        if name not in checker.checkers:
            adapter = pydantic.TypeAdapter(kind)
            checker.checks(name, pydantic.ValidationError)(
                lambda text, adapter=adapter: (
                    not isinstance(text, str) or adapter.validate_python(text) is not None
                )
            )
    return checker


FORMATS = make_format_checker()


def validate(value, schema):
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    kind(schema, format_checker=FORMATS).validate(value)


def tool(name, parameters=None, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}
