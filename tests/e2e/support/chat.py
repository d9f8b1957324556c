"""The stock clients of the generation APIs, and plain calls to those routes."""

import json

import anthropic
import numpy as np
import openai
from daemon import PATIENCE_S

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"


def options_for(module, key, is_strict=True):
    """They go to the daemon directly, and fail on a reply that lacks what their types require."""
    return {
        "api_key": key,
        "max_retries": 0,
        "timeout": PATIENCE_S,
        "http_client": module.DefaultHttpxClient(trust_env=False),
        "_strict_response_validation": is_strict,
    }


def openai_client(daemon, key="unused", is_strict=True):
    options = options_for(openai, key, is_strict)
    return openai.OpenAI(base_url=f"http://{daemon.address}/v1", **options)


def anthropic_client(daemon, key="unused"):
    return anthropic.Anthropic(base_url=f"http://{daemon.address}", **options_for(anthropic, key))


def said(text):
    return [{"role": "user", "content": text}]


def prompt_for(path, text):
    """The least body for a route."""
    key = {COMPLETIONS: "prompt", RESPONSES: "input"}.get(path)
    return {key: text} if key else {"messages": said(text)}


def events_of(daemon, path, **body):
    """The data of each event. One that has a name must have that as its type too."""
    reply = daemon.request("POST", path, {"stream": True} | body)
    assert reply.status == 200, reply.body
    assert reply.headers["Content-Type"] == "text/event-stream; charset=utf-8"

    *events, rest = reply.body.decode().split("\n\n")
    assert rest == ""
    found = []
    for event in events:
        fields = dict(line.split(": ", 1) for line in event.split("\n") if line != ":")
        data = fields["data"] if fields["data"] == "[DONE]" else json.loads(fields["data"])
        assert fields.get("event") == (data.get("type") if isinstance(data, dict) else None)
        found.append(data)
    return found


def given_to_template(daemon, path, **body):
    """The messages and the tools, as the scripted model's template gets them."""
    reply = daemon.request("POST", path, body | {"chat_template_kwargs": {"show": True}})
    message = reply.error["message"]
    assert reply.status == 400
    assert '{"messages"' in message, message
    given = json.JSONDecoder().raw_decode(message[message.index('{"messages"') :])[0]
    for each in given["messages"]:  # the renderer repeats the reasoning, under another name
        each.pop("thinking", None)
    return given


def inputs_of(module, text, settings=None, **flags):
    """A generator's tensors, for one of tritonclient's modules."""
    given = {"text_input": text} | ({"sampling_parameters": settings} if settings else {}) | flags
    inputs = []
    for name, value in given.items():
        datatype, dtype = ("BOOL", bool) if isinstance(value, bool) else ("BYTES", object)
        inputs.append(module.InferInput(name, [1], datatype))
        inputs[-1].set_data_from_numpy(np.array([value], dtype))
    return inputs
