"""/v1/chat/completions, with OpenAI's client and LangChain."""

import json
import math

import openai
import pydantic
import pytest
import scripted
from chat import CHAT, events_of, given_to_template, openai_client, said
from scripted import GREETING, GREETING_PIECES, WEATHER

pytestmark = pytest.mark.threads

TOOLS = [{"type": "function", "function": WEATHER}]


class City(pydantic.BaseModel):
    name: str
    people: int


@pytest.fixture(scope="module")
def client(reciter):
    with openai_client(reciter) as client:
        yield client


@pytest.fixture(params=["whole", "streamed"])
def complete(request, client):
    """Gives a completion: as it came, or as the client has joined it from its chunks."""

    def whole(text, **options):
        return client.chat.completions.create(model="reciter", messages=said(text), **options)

    def streamed(text, **options):
        options |= {"messages": said(text), "stream_options": {"include_usage": True}}
        with client.chat.completions.stream(model="reciter", **options) as stream:
            return stream.until_done().current_completion_snapshot

    return whole if request.param == "whole" else streamed


def test_a_reply_has_its_text_and_its_counts(complete):
    completion = complete("Hi")
    (choice,) = completion.choices
    assert (choice.message.role, choice.message.content) == ("assistant", GREETING)
    assert (choice.finish_reason, choice.message.tool_calls) == ("stop", None)
    assert completion.model == "reciter"

    usage = completion.usage
    assert usage.prompt_tokens == scripted.prompt_tokens("Hi")
    assert usage.completion_tokens == len(GREETING_PIECES) + 1
    assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
    assert complete("Hi").id != completion.id


@pytest.mark.parametrize(
    ("options", "text", "reason"),
    [
        ({"max_tokens": 2}, "Hello, dear", "length"),
        ({"max_tokens": 1, "max_completion_tokens": 3}, "Hello, dear world", "length"),
        ({"stop": "ar wo"}, "Hello, de", "stop"),
        ({"stop": ["never", "", "Hello"]}, "", "stop"),
        ({"logit_bias": {scripted.id_of("Hello"): -100}, "max_tokens": 1}, "Perhaps", "length"),
        ({"extra_body": {"ignore_eos": True}, "max_tokens": 6}, GREETING + "Hello", "length"),
    ],
)
def test_options_shape_the_reply(complete, options, text, reason):
    (choice,) = complete("Hi", **options).choices
    assert (choice.message.content, choice.finish_reason) == (text, reason)


def test_each_of_several_choices_is_whole(complete):
    completion = complete(scripted.SPLIT, n=3)
    found = [(choice.index, choice.message.content) for choice in completion.choices]
    assert found == [(i, "café 🙂") for i in range(3)]
    assert completion.usage.prompt_tokens == scripted.prompt_tokens(scripted.SPLIT)


def test_a_stream_has_a_role_then_deltas_then_a_reason_then_the_usage(reciter):
    *chunks, last, done = events_of(
        reciter, CHAT, messages=said("Hi"), stream_options={"include_usage": True}
    )
    choices = [chunk["choices"][0] for chunk in chunks]
    assert [choice["delta"] for choice in choices] == [
        {"role": "assistant", "content": ""},
        *({"content": piece} for piece in GREETING_PIECES),
        {},
    ]
    assert [choice["finish_reason"] for choice in choices] == [None] * 5 + ["stop"]
    assert (last["choices"], last["usage"]["completion_tokens"], done) == ([], 5, "[DONE]")
    assert len({chunk["id"] for chunk in [*chunks, last]}) == 1

    assert all("usage" not in chunk for chunk in events_of(reciter, CHAT, messages=said("Hi")))


def test_log_probabilities_cover_the_content(complete):
    tokens = complete("Hi", logprobs=True, top_logprobs=2).choices[0].logprobs.content
    assert [token.token for token in tokens] == GREETING_PIECES
    for token in tokens:
        assert [top.token for top in token.top_logprobs] == [token.token, scripted.RUNNER_UP]
        assert math.isclose(token.logprob, 0, abs_tol=1e-3)
        assert math.isclose(token.top_logprobs[1].logprob, -25, abs_tol=1e-3)


def test_a_token_that_is_part_of_a_character_gives_its_bytes(complete):
    tokens = complete(scripted.SPLIT, logprobs=True).choices[0].logprobs.content
    assert [bytes(token.bytes) for token in tokens] == scripted.SCRIPTS[scripted.SPLIT]
    assert tokens[-1].token == r"bytes:\x99\x82"


def test_reasoning_is_apart_from_the_content(complete):
    completion = complete("Hi", reasoning_effort="low")
    message = completion.choices[0].message
    assert (message.reasoning_content, message.content) == ("Two and two.", "It makes four.")
    assert 2 <= completion.usage.completion_tokens_details.reasoning_tokens <= 4

    assert complete("Hi", reasoning_effort="none").choices[0].message.content == GREETING
    overruled = {"chat_template_kwargs": {"enable_thinking": False}}
    completion = complete("Hi", reasoning_effort="high", extra_body=overruled)
    assert completion.choices[0].message.content == GREETING


def calls_of(completion):
    calls = completion.choices[0].message.tool_calls
    assert len({call.id for call in calls}) == len(calls)
    assert completion.choices[0].finish_reason == "tool_calls"
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def test_calls_follow_the_text(complete):
    rome, oslo = ("weather", {"city": "Rome"}), ("weather", {"city": "Oslo"})
    completion = complete(scripted.TWO_CALLS, tools=TOOLS)
    assert calls_of(completion) == [rome, oslo]
    assert completion.choices[0].message.content == "Let me look."
    assert calls_of(complete(scripted.TWO_CALLS, tools=TOOLS, parallel_tool_calls=False)) == [rome]


@pytest.mark.parametrize(
    "choice", ["required", {"type": "function", "function": {"name": "weather"}}]
)
def test_a_tool_can_be_required(complete, choice):
    completion = complete("Hi", tools=TOOLS, tool_choice=choice, max_tokens=50)
    assert calls_of(completion) == [("weather", {"city": "Paris"})]
    assert not completion.choices[0].message.content


def test_parse_gives_an_object_and_the_schema_is_enforced(client):
    def parse(text, max_tokens):
        return client.chat.completions.parse(
            model="reciter",
            messages=said(text),
            response_format=City,
            max_tokens=max_tokens,
            logit_bias={str(scripted.id_of("<think>")): -100},
        )

    assert parse(scripted.JSON, 8).choices[0].message.parsed == City(name="Paris", people=2100000)
    with pytest.raises(openai.LengthFinishReasonError) as caught:
        parse("Hi", 3)
    assert caught.value.completion.choices[0].message.content.lstrip().startswith("{")


def test_json_mode_needs_no_schema(complete):
    completion = complete("Hi", response_format={"type": "json_object"}, max_tokens=8, seed=1)
    assert completion.choices[0].message.content.lstrip().startswith("{")


def test_the_template_gets_messages_in_its_own_form(reciter):
    def call(arguments):
        function = {"name": "weather", "arguments": arguments}
        return {"id": "c1", "type": "function", "function": function}

    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b", "cache_control": {}}]
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": parts, "name": "Ann"},
        {"role": "assistant", "content": None, "tool_calls": [call('{"city": 1.50}'), call("")]},
        {"role": "tool", "content": "sunny", "tool_call_id": "c1"},
        {"role": "assistant", "content": "x", "reasoning": "y", "tool_calls": [], "refusal": None},
    ]
    assert given_to_template(reciter, CHAT, messages=messages, tools=TOOLS) == {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "a\nb", "name": "Ann"},
            {"role": "assistant", "content": "", "tool_calls": [call({"city": 1.5}), call({})]},
            {"role": "tool", "content": "sunny", "tool_call_id": "c1"},
            {"role": "assistant", "content": "x", "reasoning_content": "y"},
        ],
        "tools": TOOLS,
    }


def test_a_last_message_can_be_continued(client):
    messages = [*said("Hi"), {"role": "assistant", "content": "Well" + scripted.RESULT}]
    completion = client.chat.completions.create(
        model="reciter", messages=messages, extra_body={"continue_final_message": True}
    )
    assert completion.choices[0].message.content == "It is sunny."
    assert completion.usage.prompt_tokens == len("user Hiassistant Well=") + 3


@pytest.mark.parametrize("uses_responses", [False, True])
def test_langchains_tool_loop(reciter, uses_responses):
    from langchain_core.messages import HumanMessage
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    @tool
    def weather(city: str) -> str:
        """The weather in a city."""
        return f"Sunny in {city}"

    model = ChatOpenAI(
        model="reciter",
        base_url=f"http://{reciter.address}/v1",
        api_key="unused",
        use_responses_api=uses_responses,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    ).bind_tools([weather])

    messages = [HumanMessage("Where is it warm? " + scripted.TWO_CALLS)]
    first, *chunks = model.stream(messages)
    messages.append(sum(chunks, first))
    messages += [weather.invoke(call) for call in messages[-1].tool_calls]
    assert [result.content for result in messages[2:]] == ["Sunny in Rome", "Sunny in Oslo"]
    assert model.invoke(messages).text == "It is sunny."
