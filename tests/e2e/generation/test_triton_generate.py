"""A generator by Triton's generate routes, and by its tensors with the stock clients."""

import json
import queue

import pytest
import scripted
import tritonclient.grpc
import tritonclient.http
from chat import events_of, inputs_of
from daemon import PATIENCE_S
from rpcs import client_of
from scripted import GREETING, GREETING_PIECES
from texts import answer
from wire import assert_refused

pytestmark = pytest.mark.threads

GENERATE = "/v2/models/reciter/generate"


def streamed(daemon, inputs, **options):
    """The text of each response, or None if it has none; and the error, if one ends them."""
    arrivals = queue.Queue()
    with client_of(daemon) as client:
        client.start_stream(lambda result, error: arrivals.put(error or result))
        client.async_stream_infer("reciter", inputs, request_id="r", **options)
        texts = []
        while not isinstance(result := arrivals.get(timeout=PATIENCE_S), Exception):
            output, response = result.as_numpy("text_output"), result.get_response()
            texts.append(None if output is None else output[0].decode())
            assert response.id == "r"
            assert "triton_final_response" in response.parameters
            if response.parameters["triton_final_response"].bool_param:
                return texts
        return [*texts, result.message()]


@pytest.mark.parametrize(
    ("settings", "output"),
    [
        ({}, "Hi" + GREETING),
        ({"exclude_input_in_output": True, "max_tokens": 1, "stream": False}, "Hello"),
        ({"parameters": {"max_tokens": 2, "temperature": 0.5, "priority": 0}}, "HiHello, dear"),
        ({"parameters": {"stop": ["x", ","]}}, "HiHello"),
        ({"stop": ",", "n": 2}, ["HiHello"] * 2),
        ({"sampling_parameters": {"stop": [","]}, "logit_bias": {"0": 1}}, "HiHello"),
        ({"sampling_parameters": '{"max_tokens": "1", "top_p": "0.9"}'}, "HiHello"),
    ],
)
def test_settings_are_in_parameters_or_beside_them(reciter, settings, output):
    assert answer(reciter, GENERATE, text_input="Hi", id="r", **settings) == {
        "id": "r",
        "model_name": "reciter",
        "model_version": "1",
        "text_output": output,
    }


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({}, "input 'text_input' is missing"),
        ({"text_input": ["a", "b"]}, "text_input"),
        ({"text_input": "a", "temperature": "hot"}, "temperature: expected a number"),
        ({"text_input": "a", "parameters": {"best_of": 2}}, "best_of: this field is not supported"),
        ({"text_input": "a", "sampling_parameters": "[]"}, "'sampling_parameters': expected an"),
        ({"text_input": "a" * 3000}, "the prompt has 3000 tokens"),
    ],
)
def test_a_wrong_request_is_refused_before_a_stream_begins(reciter, body, message):
    for path in GENERATE, GENERATE + "_stream":
        assert_refused(reciter.request("POST", path, body), 400, message)


def test_a_stream_leaves_out_the_prompt(reciter):
    def texts(**body):
        events = events_of(reciter, GENERATE + "_stream", text_input="Hi", **body)
        return [event["text_output"] for event in events]

    assert texts(stream=None) == texts(stream=True) == [*GREETING_PIECES, ""]
    assert texts(stream=False) == ["Hi" + GREETING]


def test_any_model_answers_the_generate_route(daemon):
    assert answer(daemon, "/v2/models/softmax/generate", x=[0, 0])["y"] == [0.5, 0.5]


def test_infer_gives_the_whole_text(reciter):
    settings = json.dumps({"n": 2, "max_tokens": 1})
    with reciter.client() as http, client_of(reciter) as grpc:
        for module, client in (tritonclient.http, http), (tritonclient.grpc, grpc):
            result = client.infer("reciter", inputs_of(module, "é", settings))
            assert list(result.as_numpy("text_output")) == ["éHello".encode()] * 2


def test_a_grpc_stream_marks_its_last_response(reciter):
    def texts(text, flags, **options):
        return streamed(reciter, inputs_of(tritonclient.grpc, text, **flags), **options)

    assert texts("Hi", {}) == ["Hi" + GREETING]
    assert texts("Hi", {"stream": True}) == [*GREETING_PIECES, ""]
    assert "".join(texts(scripted.SPLIT, {"stream": True})) == "café 🙂"

    options = {"parameters": {"max_tokens": 2}, "enable_empty_final_response": True}
    assert texts("Hi", {"stream": True}, **options) == ["Hello", ", dear", None]
    assert texts(b"\xff", {}) == ["input 'text_input' is not valid UTF-8"]
