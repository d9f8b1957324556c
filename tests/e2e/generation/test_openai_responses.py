"""/v1/responses, with OpenAI's client."""

import json

import pydantic
import pytest
import scripted
from chat import RESPONSES, events_of, given_to_template, openai_client, said
from scripted import GREETING, GREETING_PIECES, WEATHER

pytestmark = pytest.mark.threads

TOOLS = [{"type": "function", **WEATHER}]


class City(pydantic.BaseModel):
    name: str
    people: int


@pytest.fixture(scope="module")
def client(reciter):
    with openai_client(reciter) as client:
        yield client


@pytest.fixture(params=["whole", "streamed"])
def respond(request, client):
    def whole(given, **options):
        return client.responses.create(model="reciter", input=given, **options)

    def streamed(given, **options):
        events = list(client.responses.create(model="reciter", input=given, stream=True, **options))
        response = events[-1].response
        assert [event.sequence_number for event in events] == list(range(len(events)))
        assert events[-1].type == f"response.{response.status}"
        assert events[0].response.id == response.id
        assert [e.item for e in events if e.type == "response.output_item.done"] == response.output

        for item in response.output:
            deltas = [e.delta for e in events if e.type.endswith(".delta") and e.item_id == item.id]
            text = item.arguments if item.type == "function_call" else item.content[0].text
            assert "".join(deltas) == text
        return response

    return whole if request.param == "whole" else streamed


def test_a_response_has_its_text_and_repeats_its_settings(respond):
    response = respond("Hi", temperature=0.5, metadata={"a": "b"}, store=True)
    assert (response.output_text, response.status) == (GREETING, "completed")
    assert (response.temperature, response.metadata, response.store) == (0.5, {"a": "b"}, False)
    assert response.usage.input_tokens == scripted.prompt_tokens("Hi")
    assert response.usage.output_tokens == len(GREETING_PIECES) + 1


def test_one_that_is_cut_short_is_incomplete(respond):
    response = respond("Hi", max_output_tokens=2)
    assert (response.output_text, response.output[0].status) == ("Hello, dear", "incomplete")
    assert response.incomplete_details.reason == "max_output_tokens"


def test_reasoning_is_an_item_before_the_message(respond):
    response = respond("Hi", reasoning={"effort": "medium"}, top_logprobs=1)
    thought, message = response.output
    assert (thought.type, thought.content[0].text) == ("reasoning", "Two and two.")
    assert response.output_text == "It makes four."
    assert [token.token for token in message.content[0].logprobs] == ["It makes", " four."]


def test_a_tool_loop(respond):
    items = said(scripted.TWO_CALLS)
    message, *calls = output = respond(items, tools=TOOLS).output
    assert message.content[0].text == "Let me look."
    assert [json.loads(call.arguments)["city"] for call in calls] == ["Rome", "Oslo"]

    results = [{"type": "function_call_output", "call_id": c.call_id, "output": "x"} for c in calls]
    assert respond(items + output + results, tools=TOOLS).output_text == "It is sunny."

    choice = {"type": "function", "name": "weather"}
    (call,) = respond("Hi", tools=TOOLS, tool_choice=choice, max_output_tokens=50).output
    assert call.name == "weather"


def test_the_helpers_parse_an_object(client):
    options = {"model": "reciter", "input": scripted.JSON, "text_format": City}
    paris = City(name="Paris", people=2100000)
    assert client.responses.parse(**options).output_parsed == paris
    with client.responses.stream(**options) as stream:
        assert stream.get_final_response().output_parsed == paris


def test_the_events_of_a_text_come_in_order(reciter):
    events = events_of(reciter, RESPONSES, input="Hi", include=["message.output_text.logprobs"])
    assert [event["type"].removeprefix("response.") for event in events] == [
        *["created", "in_progress", "output_item.added", "content_part.added"],
        *["output_text.delta"] * len(GREETING_PIECES),
        *["output_text.done", "content_part.done", "output_item.done", "completed"],
    ]
    tokens = [[token["token"] for token in event["logprobs"]] for event in events[4:8]]
    assert tokens == [[piece] for piece in GREETING_PIECES]


def test_the_assistants_items_become_one_message(reciter):
    def parts(kind, text):
        return [{"type": kind, "text": text}]

    items = [
        {"role": "developer", "content": "b"},
        {"type": "message", "role": "user", "content": parts("input_text", "c")},
        {"type": "reasoning", "summary": [], "content": parts("reasoning_text", "d")},
        {"role": "assistant", "content": parts("output_text", "e")},
        {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": '{"f": 1}'},
        {"type": "function_call_output", "call_id": "c1", "output": parts("input_text", "g")},
    ]
    call = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": {"f": 1}}}
    assert given_to_template(reciter, RESPONSES, input=items, instructions="a", tools=TOOLS) == {
        "messages": [
            {"role": "system", "content": "a\nb"},
            {"role": "user", "content": "c"},
            {"role": "assistant", "content": "e", "reasoning_content": "d", "tool_calls": [call]},
            {"role": "tool", "content": "g", "tool_call_id": "c1"},
        ],
        "tools": [{"type": "function", "function": WEATHER}],
    }
