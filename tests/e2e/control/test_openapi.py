"""/openapi.json is valid, describes every route, and is true to what the routes answer."""

import json
import re
from fnmatch import fnmatch
from pathlib import Path

import pytest
from chat import prompt_for
from daemon import Daemon
from every_task import flags_for_every_task
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from openapi_spec_validator import OpenAPIV31SpecValidator
from pictures import in_base64, picture, saved
from repositories import ADMIN, adder
from scripted import WEATHER
from speech import chirps, encode, form

ROOT = Path(__file__).parents[3]
JSON, EVENTS = "application/json", "text/event-stream"
IMAGE, SOUND = saved(picture(64, 48)), encode(chirps(1))


def closed(schema, is_part=False):
    """The schema, but that an object may have no member that it does not name.

    The document leaves objects open, so that a client made from it survives a new member.
    """
    if isinstance(schema, list):
        return [closed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = {key: closed(value) for key, value in schema.items()}
    if "properties" in schema and "type" in schema:
        result["properties"] = {key: closed(each) for key, each in schema["properties"].items()}
        if "additionalProperties" not in schema and not is_part:
            result["unevaluatedProperties"] = False
    return result


class Described:
    """A daemon, with calls that hold each request and reply against its document."""

    def __init__(self, daemon):
        self.daemon = daemon
        self.document = daemon.request("GET", "/openapi.json").json()
        self.schemas = self.document["components"]["schemas"]
        parts = {name_of(part) for each in self.schemas.values() for part in each.get("allOf", [])}
        self._closed = {name: closed(each, name in parts) for name, each in self.schemas.items()}

    def operations(self):
        paths = self.document["paths"]
        return [(method, path, paths[path][method]) for path in paths for method in paths[path]]

    def check(self, schema, value):
        validator = Draft202012Validator(schema | {"components": {"schemas": self._closed}})
        error = best_match(validator.iter_errors(value))
        assert error is None, f"{error.json_path}: {error.message}, against {schema}"

    def call(self, method, path, body=None, headers=None, model="softmax", query="", status=200):
        operation = self.document["paths"][path][method]
        if isinstance(body, dict) and status == 200:
            self.check(operation["requestBody"]["content"][JSON]["schema"], body)

        target = path.format(model=model, version=1, file="index.html") + query
        reply = self.daemon.request(
            method.upper(), target, body, headers, self.daemon.admin_address
        )
        assert status in (None, reply.status), (method, path, reply.body)

        responses = operation["responses"]
        content = responses.get(str(reply.status), responses["default"])["content"]
        if not content:
            assert reply.body == b""
            return reply
        kind = reply.headers.get_content_type()
        [described] = [content[pattern] for pattern in content if fnmatch(kind, pattern)]
        if kind == JSON:
            self.check(described["schema"], reply.json())
        elif kind == EVENTS:
            events = re.findall(r"^data: (.*)", reply.body.decode(), re.M)
            assert events
            for data in events:
                self.check(described["schema"], data if data == "[DONE]" else json.loads(data))
        return reply


def name_of(reference):
    return reference["$ref"].rsplit("/", 1)[1]


@pytest.fixture(scope="module")
def api(tmp_path_factory, reciter_folder):
    models = flags_for_every_task(tmp_path_factory.mktemp("models"), reciter_folder)
    defaults = [f"--default-model={name}" for name in ("embed", "chat")]
    with Daemon(*ADMIN, *models, *defaults) as daemon:
        yield Described(daemon)


@pytest.mark.unsanitized
def test_the_document_passes_the_validator(api):
    assert [error.message for error in OpenAPIV31SpecValidator(api.document).iter_errors()] == []


def test_it_has_every_row_of_the_table(api):
    table = (ROOT / "server/api/routes.c").read_text()
    for name, text in re.findall(r'#define (\w+) "(/.*)"', table):
        table = re.sub(rf'\b{name}(?: "([^"]*)")?,', lambda m, t=text: f'"{t}{m[1] or ""}",', table)
    rows = {(method.lower(), path) for method, path in re.findall(r'\{"(\w+)", "(/[^"]*)"', table)}

    assert len(rows) > 60
    assert {
        (method, path) for method, path, _ in api.operations() if "{version}" not in path
    } == rows


def test_each_route_has_a_summary_and_says_what_it_answers(api):
    for method, path, operation in api.operations():
        assert operation["summary"], f"{method} {path} has no summary"
        responses = operation["responses"]
        assert "308" in responses or responses["200"]["content"], f"{method} {path} has no .reply"
        for content in responses.get("200", {}).get("content", {}).values():
            if "schema" in content:
                name = name_of(content["schema"])
                assert api.schemas[name].get("description"), f"{name} has no description"


def test_each_component_is_used_and_each_that_is_used_exists(api):
    components = api.document["components"]
    used = set(re.findall(r'"#/components/(\w+)/(\w+)"', json.dumps(api.document)))
    assert used == {(kind, name) for kind in ("schemas", "parameters") for name in components[kind]}


def model_for(method, path):
    if not path.startswith(("/v2/", "/admin/")) or path.endswith("/rerank"):
        kinds = {"rerank": "rerank", "predict": "classify", "embed_sparse": "sparse"}
        return kinds.get(path.rsplit("/", 1)[1], "embed")
    return "uploaded" if method == "put" else "softmax"


def test_each_route_answers_its_example_as_described(api):
    for method, path, operation in api.operations():
        model, headers, body = model_for(method, path), None, None
        content = operation.get("requestBody", {}).get("content", {})
        if JSON in content:
            [body] = api.schemas[name_of(content[JSON]["schema"])]["examples"]
            body = body | {"model": model} if path == "/predict" else body
        elif "multipart/form-data" in content:
            body, headers = form(SOUND)
        elif content:
            body = adder(1)

        status = 308 if "308" in operation["responses"] else 200
        api.call(method, path, body, headers, model, "?seconds=0.01", status)
        api.daemon.admin("DELETE", "drain")
        if model == "softmax" and method != "get":
            api.daemon.admin("POST", "models/softmax/reload")


def test_each_route_refuses_as_described(api):
    for method, path, operation in api.operations():
        is_open = operation["security"] == [{}]
        reply = api.call(method, path, None, {"Origin": "null"}, model="absent", status=None)
        assert is_open or reply.status == 403

        if not is_open and ("{model}" in path or "requestBody" in operation):
            assert api.call(method, path, b"[", model="absent", status=None).status >= 400

    api.call("post", "/rerank", {"query": 1, "documents": ["a"]}, status=400)


def test_the_probes_fail_as_described(api):
    api.call("post", "/admin/drain")
    try:
        for path in "/v2/health/ready", "/v2/models/{model}/ready", "/health":
            api.call("get", path, status=503)
    finally:
        api.call("delete", "/admin/drain")


GENERATION = {
    "/v1/chat/completions": [
        {"logprobs": True, "top_logprobs": 2, "stream_options": {"include_usage": True}},
        {"tools": [{"type": "function", "function": WEATHER}]},
        {"reasoning_effort": "low"},
    ],
    "/v1/completions": [{"logprobs": 2, "echo": True, "n": 2}],
    "/v1/responses": [
        {"include": ["message.output_text.logprobs"], "max_output_tokens": 2},
        {"tools": [{"type": "function"} | WEATHER]},
        {"reasoning": {"effort": "low"}},
    ],
    "/v1/messages": [
        {"stop_sequences": [" world"], "max_tokens": 9},
        {"tools": [{"name": "weather", "input_schema": WEATHER["parameters"]}], "max_tokens": 9},
        {"thinking": {"type": "enabled"}, "max_tokens": 9},
    ],
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", GENERATION)
def test_generated_replies_are_as_described(api, path, stream):
    for fields in GENERATION[path]:
        fields = {key: fields[key] for key in fields if stream or key != "stream_options"}
        api.call("post", path, prompt_for(path, "Hi") | fields | {"stream": stream})


TASKS = [
    ("embed", {"inputs": {"source_sentence": "a", "sentences": ["b"]}}),
    ("sparse", {"inputs": "a fox"}),
    ("classify", {"inputs": [{"text": "a", "text_pair": "b"}]}),
    ("judge", {"inputs": "a fox", "parameters": {"candidate_labels": ["a", "b"]}}),
    ("entities", {"inputs": "the quick fox", "parameters": {"ignore_labels": []}}),
    ("entities", {"inputs": ["a fox"], "parameters": {"aggregation_strategy": "none"}}),
    ("answer", {"inputs": {"question": "who", "context": "a fox"}}),
    ("answer", {"inputs": {"question": "who", "context": "a fox"}, "parameters": {"top_k": 2}}),
    ("fill", {"inputs": "a [MASK] and a [MASK]"}),
    ("chat", {"inputs": "Hi", "parameters": {"details": True}}),
    ("chat", {"inputs": "Hi", "parameters": {"details": True}, "stream": True}),
    ("rewrite", {"inputs": "a fox", "parameters": {"max_new_tokens": 3}}),
    ("recognize", IMAGE),
    ("picture", IMAGE),
    ("detect", {"inputs": in_base64(IMAGE), "parameters": {"threshold": 0}}),
    ("caption", {"inputs": in_base64(IMAGE), "parameters": {"candidate_labels": ["a", "b"]}}),
    ("hear", {"inputs": in_base64(SOUND), "parameters": {"return_timestamps": True}}),
]


def test_the_replies_of_each_task_and_kind_of_model_are_as_described(api):
    for model, body in TASKS:
        assert api.call("post", "/models/{model}", body, model=model).body != b"[]"
    for model in dict(TASKS):
        for path in "/v1/models/{model}", "/admin/models/{model}", "/v2/models/{model}/config":
            api.call("get", path, model=model)
    for model in "classify", "rerank":
        api.call("get", "/models/{model}/info", model=model)


def test_the_other_forms_of_reply_are_as_described(api):
    for kind in "text", "verbose_json", "srt", "vtt":
        api.call("post", "/v1/audio/transcriptions", *form(SOUND, response_format=kind))
    api.call("post", "/v1/embeddings", {"input": "a", "encoding_format": "base64"})
    api.call("post", "/rerank", {"query": "a", "documents": ["b"], "return_documents": True})
    api.call("post", "/rerank", {"query": "a", "texts": ["b"], "return_text": True})
    api.call("post", "/v2/models/{model}/generate_stream", {"text_input": "Hi"}, model="chat")
    api.call("get", "/admin/models/{model}/plan", model="embed")
    api.call("get", "/admin/models/{model}/plan", model="embed", query="?format=dot")


def test_a_reply_that_strays_from_its_schema_is_noticed(api):
    schema = {"$ref": "#/components/schemas/OpenAiModels"}
    model = api.call("get", "/v1/models/{model}", model="embed").json()
    api.check(schema, {"object": "list", "data": [model]})
    for wrong in model | {"new": 1}, model | {"width": "wide"}, {"id": "embed"}:
        with pytest.raises(AssertionError):
            api.check(schema, {"object": "list", "data": [wrong]})
