"""What all the generation routes share: fields, refusals, keys, late errors and metrics."""

import json
import re
from pathlib import Path

import anthropic
import openai
import pytest
import scripted
import tritonclient.grpc
from chat import (
    CHAT,
    COMPLETIONS,
    MESSAGES,
    RESPONSES,
    anthropic_client,
    events_of,
    inputs_of,
    openai_client,
    prompt_for,
    said,
)
from daemon import Daemon, wait_until
from rpcs import client_of
from texts import answer
from wire import post, wait_for_no_memory_held

pytestmark = pytest.mark.threads

PATHS = [CHAT, COMPLETIONS, RESPONSES, MESSAGES]
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
BAD_CALL = {"function": {"name": "f", "arguments": "{"}}


def refusal_of(daemon, path, body, status=400):
    reply = daemon.request("POST", path, body)
    assert reply.status == status, reply.body
    return reply.error


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"temperature": "1"}, "temperature: expected a number, found a string"),
        ({"temperature": float("nan")}, "temperature: expected a number, found NaN"),
        ({"temperature": -1}, "temperature"),
        ({"max_tokens": -1}, "max_tokens: expected a whole number from 0 up, found -1"),
        ({"n": 1000}, "^n"),
        ({"seed": 0.5}, "seed: expected a whole number"),
        ({"stop": ["a", 1]}, r"stop\[1\]: expected a string, found 1"),
        ({"logit_bias": {"a": 1}}, "logit_bias: expected a token id as a key, found 'a'"),
        ({"best_of": 2}, "best_of: this field is not supported, unless it is 1"),
        ({"suffix": "x"}, "suffix: this field is not supported, unless it is empty"),
        ({"guided_json": {}}, "guided_json: this field is not supported$"),
        ({"stream": 1}, "stream: expected true or false"),
        (dict.fromkeys(range(300), 0), "at most 256 fields"),
    ],
)
def test_a_wrong_field_is_named_before_any_stream(reciter, path, fields, message):
    error = refusal_of(reciter, path, prompt_for(path, "Hi") | {"stream": True} | fields)
    assert re.search(message, error["message"]), error
    assert error["type"] == "invalid_request_error"


@pytest.mark.parametrize(
    ("path", "fields", "param", "message"),
    [
        (CHAT, {"messages": None}, "messages", "is required"),
        (CHAT, {"messages": []}, "messages", "at least one message"),
        (CHAT, {"messages": ["a"]}, "messages[0]", "expected an object"),
        (CHAT, {"messages": [{"role": "robot"}]}, "messages[0].role", "'robot' is not supported"),
        (CHAT, {"messages": said(None)}, "messages[0].content", "is required"),
        (CHAT, {"messages": said([IMAGE])}, "messages[0].content[0]", "not 'image_url'"),
        (
            CHAT,
            {"messages": [{"role": "assistant", "tool_calls": [BAD_CALL]}]},
            "messages[0].tool_calls[0].function.arguments",
            "found its end",
        ),
        (CHAT, {"tools": [{"type": "custom"}]}, "tools[0].type", "expected 'function'"),
        (CHAT, {"tool_choice": "required"}, "tool_choice", "there are no tools"),
        (CHAT, {"top_logprobs": 2}, "top_logprobs", "needs logprobs"),
        (CHAT, {"functions": [{}]}, "functions", "not supported"),
        (CHAT, {"modalities": ["text", "audio"]}, "modalities", "not supported"),
        (CHAT, {"response_format": {"type": "json_schema"}}, "response_format.schema", "required"),
        (COMPLETIONS, {"prompt": []}, "prompt", "empty array"),
        (COMPLETIONS, {"prompt": [[1], [2, "a"]]}, "prompt[1][1]", "a whole number"),
        (COMPLETIONS, {"prompt": [-1]}, None, "token id -1"),
        (RESPONSES, {"previous_response_id": "r"}, "previous_response_id", "no response is stored"),
        (RESPONSES, {"tools": [{"type": "web_search"}]}, "tools[0].type", "'web_search'"),
        (RESPONSES, {"input": [{"type": "item_reference"}]}, "input[0].type", "'item_reference'"),
        (RESPONSES, {"truncation": "auto"}, "truncation", "unless it is disabled"),
        (RESPONSES, {"background": True}, "background", "unless it is false"),
        (RESPONSES, {"text": {"verbosity": "low"}}, "text.verbosity", "unless it is medium"),
        (RESPONSES, {"response_format": {"type": "json_object"}}, "response_format", "supported"),
        (MESSAGES, {"response_format": {"type": "json_object"}}, None, "response_format: this"),
        (MESSAGES, {"messages": said([{"type": "image"}])}, None, "content[0].type: 'image'"),
        (MESSAGES, {"tools": [{"type": "bash_20250124"}]}, None, "tools[0].type: 'bash_20250124'"),
    ],
)
def test_a_refusal_gives_the_path_to_the_fault(reciter, path, fields, param, message):
    error = refusal_of(reciter, path, prompt_for(path, "Hi") | fields)
    assert message in error["message"]
    assert error.get("param") == param


def fields_in_tables():
    """The keys that some API applies or refuses."""
    root = Path(__file__).parents[3]
    files = [*root.glob("server/api/generation/*.[ch]"), *root.glob("models/generation/*.c")]
    row = r'(?m)^    (?:REFUSED_FIELD\("(\w+)"|\{"(\w+)", (?:\.read|\w*read_))'
    return {"".join(keys) for file in files for keys in re.findall(row, file.read_text())}


@pytest.mark.parametrize("path", [*PATHS, "/v2/models/reciter/generate"])
def test_no_api_passes_over_a_field_with_which_another_changes_its_answer(reciter, path):
    keys = fields_in_tables() - {"stream_options", "return_tokens_as_token_ids"}
    assert keys > {"response_format", "text", "system", "prompt", "exclude_input_in_output"}

    prompt = prompt_for(path, "Hi") if path in PATHS else {"text_input": "Hi"}
    exempt = (
        {MESSAGES: {"context_management"}} if path in PATHS else {path: {"model", "parameters"}}
    )
    for key in keys - exempt.get(path, set()):
        reply = reciter.request("POST", path, prompt | {key: -7.5})
        assert (reply.status, key in reply.body.decode()) == (400, True), (key, reply.body)


@pytest.mark.parametrize("path", [*PATHS, MESSAGES + "/count_tokens"])
def test_a_body_must_be_an_object(reciter, path):
    for body in b"", b"[]", b"{", b"{} x", b"[" * 1000:
        assert re.search("expected|nests", refusal_of(reciter, path, body)["message"])


@pytest.mark.parametrize("path", PATHS)
def test_neutral_and_harmless_fields_pass_and_unknown_ones_are_logged_once(reciter, path):
    fields = {"best_of": 1.0, "suffix": "", "stop_token_ids": [], "use_beam_search": False}
    fields |= {"metadata": {}, "service_tier": "auto", "grammar": None, "seed": -1, "model": ""}
    for _ in range(2):
        answer(reciter, path, **prompt_for(path, "Hi"), **fields, flavour="mint")
    reciter.wait_for_log("flavour")
    logged = re.findall("unknown field '(.*)'", reciter.log())
    assert [name for name in logged if name in {*fields, "flavour"}] == ["flavour"]


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, RESPONSES])
def test_a_prompt_past_the_context_has_a_code(reciter, path):
    body = prompt_for(path, "x" * 3000)
    error = refusal_of(reciter, path, body | {"stream": True})
    assert (error["code"], [error["param"]]) == ("context_length_exceeded", list(body))
    assert re.search(rf"30\d\d tokens.* {scripted.CONTEXT}", error["message"])


def test_an_unknown_model_is_each_clients_own_error(reciter):
    options = {"model": "other", "messages": said("Hi"), "max_tokens": 1}
    with openai_client(reciter) as client, pytest.raises(openai.NotFoundError) as caught:
        client.chat.completions.create(**options)
    assert caught.value.code == "model_not_found"
    assert "the generators are 'reciter'" in caught.value.message

    with anthropic_client(reciter) as client, pytest.raises(anthropic.NotFoundError) as caught:
        client.messages.create(**options)
    assert (caught.value.body["type"], caught.value.body["error"]["type"]) == (
        "error",
        "not_found_error",
    )


def test_keys_guard_the_routes_and_never_share_cached_prompts(reciter_folder, tmp_path):
    keys = [f"key-{name}-0123456789abcdef" for name in "abcde"]
    (tmp_path / "keys").write_text("\n".join(keys))
    text = "a long prompt " * 20

    def by_openai(key, **extra):
        with openai_client(daemon, key) as client:
            client.chat.completions.create(model="reciter", messages=said(text), extra_body=extra)

    def by_anthropic(key):
        with anthropic_client(daemon, key) as client:
            client.messages.create(model="reciter", messages=said(text), max_tokens=1)

    def by_grpc(key):
        with client_of(daemon) as client:
            inputs = inputs_of(tritonclient.grpc, text)
            client.infer("reciter", inputs, headers={"authorization": f"Bearer {key}"})

    def by_http(route, body):
        def call(key):
            reply = daemon.request("POST", f"/v2/models/reciter/{route}", body, {"X-Api-Key": key})
            assert reply.status == 200

        return call

    def cached_tokens():
        page = daemon.request("GET", "/metrics", headers={"X-Api-Key": keys[0]}).body.decode()
        return int(re.search(r"(?m)^tensord_cached_tokens_total.* (\d+)", page)[1])

    def hits(call, key, **options):
        before = cached_tokens()
        call(key, **options)
        return cached_tokens() > before

    tensor = {"name": "text_input", "datatype": "BYTES", "shape": [1], "data": ["1" + text]}
    by_infer = by_http("infer", {"inputs": [tensor]})
    by_generate = by_http("generate", {"text_input": "2" + text})
    with Daemon("--model", reciter_folder, "--api-key-file", tmp_path / "keys") as daemon:
        for call in by_openai, by_grpc, by_infer, by_generate:
            assert [hits(call, key) for key in keys[:2] * 2] == [False, False, True, True]
        assert [hits(by_anthropic, key) for key in keys[1:3]] == [True, False]
        assert [hits(by_openai, keys[0], cache_salt=salt) for salt in "aba"] == [False, False, True]

        with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
            by_anthropic("wrong")


def test_a_late_failure_is_each_apis_last_event(reciter_folder):
    """The log-probabilities of an endless reply outgrow the memory that a request may hold."""
    with Daemon("--model", reciter_folder, "--max-inflight-bytes=384KiB") as daemon:

        def events(path, **options):
            body = prompt_for(path, scripted.ENDLESS) | {"max_tokens": scripted.CONTEXT}
            return events_of(daemon, path, **body, **options)

        *_, chat = events(CHAT, logprobs=True, top_logprobs=20)
        *_, completion = events(COMPLETIONS, logprobs=20)
        *_, response = events(RESPONSES, top_logprobs=20)
        assert (response["type"], response["response"]["status"]) == ("response.failed", "failed")
        for failure in chat, completion, response["response"]:
            assert "--max-inflight-bytes" in failure["error"]["message"]
        wait_for_no_memory_held(daemon)


def test_a_late_failure_is_the_last_event_of_anthropics_stream(tmp_path, monkeypatch):
    """It has no log-probabilities, so this model's logits are not finite after its third token."""
    make_weights = scripted.make_weights

    def make_broken_weights(size):
        weights = make_weights(size)
        weights["model.embed_tokens"][scripted.id_of(" world")] = float("nan")
        return weights

    monkeypatch.setattr(scripted, "make_weights", make_broken_weights)
    request = {"model": "broken", "messages": said("Hi"), "max_tokens": 9}
    with Daemon("--model", scripted.write_checkpoint(tmp_path / "broken")) as daemon:
        first, *_, last = events_of(daemon, MESSAGES, **request)
        assert (first["type"], last["type"]) == ("message_start", "error")
        assert last["error"]["type"] == "api_error"

        with anthropic_client(daemon) as client:
            stream = client.messages.create(**request, stream=True)
            with pytest.raises(anthropic.APIStatusError, match="not finite"):
                list(stream)
        wait_for_no_memory_held(daemon)


@pytest.mark.parametrize("path", PATHS)
def test_a_client_that_leaves_a_stream_frees_all_that_it_held(reciter, path):
    body = prompt_for(path, scripted.ENDLESS) | {"stream": True, "max_tokens": scripted.CONTEXT}
    with reciter.connect() as sock:
        sock.sendall(post(path, json.dumps(body).encode()))
        assert sock.recv(12) == b"HTTP/1.1 200"
    wait_for_no_memory_held(reciter)
    wait_until(lambda: reciter.metric("tensord_kv_cache_used_bytes") == 0, "free pages")


def test_metrics_count_tokens_and_time_them(reciter):
    names = ["prompt_tokens_total", "output_tokens_total", "time_to_first_token_seconds_count"]
    names += ["time_between_tokens_seconds_count"]

    def sample():
        return [reciter.metric(f"tensord_{name}", model="reciter") for name in names]

    before = sample()
    answer(reciter, COMPLETIONS, prompt="Hi")
    assert [new - old for new, old in zip(sample(), before, strict=True)] == [2, 5, 1, 4]
    assert reciter.metric("tensord_max_kv_cache_bytes") > 0
    assert 'tensord_prompt_tokens_total{model="softmax"' not in str(
        reciter.request("GET", "/metrics").body
    )
