"""/v1/messages, with Anthropic's client."""

import anthropic
import pydantic
import pytest
import scripted
from chat import MESSAGES, anthropic_client, events_of, given_to_template, said
from scripted import GREETING, GREETING_PIECES, WEATHER

pytestmark = pytest.mark.threads

TOOLS = [{key.replace("parameters", "input_schema"): value for key, value in WEATHER.items()}]


class City(pydantic.BaseModel):
    name: str
    people: int


@pytest.fixture(scope="module")
def client(reciter):
    with anthropic_client(reciter) as client:
        yield client


@pytest.fixture(params=["whole", "streamed"])
def send(request, client):
    def whole(messages, max_tokens=50, **options):
        options |= {"messages": messages, "max_tokens": max_tokens}
        return client.messages.create(model="reciter", **options)

    def streamed(messages, max_tokens=50, **options):
        options |= {"messages": messages, "max_tokens": max_tokens}
        with client.messages.stream(model="reciter", **options) as stream:
            return stream.get_final_message()

    return whole if request.param == "whole" else streamed


@pytest.mark.parametrize(
    ("options", "texts", "reason", "sequence"),
    [
        ({}, [GREETING], "end_turn", None),
        ({"max_tokens": 1}, ["Hello"], "max_tokens", None),
        ({"stop_sequences": ["x", "r w"]}, ["Hello, dea"], "stop_sequence", "r w"),
        ({"stop_sequences": ["Hello"]}, [], "stop_sequence", "Hello"),
    ],
)
def test_a_message_says_why_it_stopped(send, options, texts, reason, sequence):
    message = send(said("Hi"), **options)
    assert [block.text for block in message.content] == texts
    assert (message.stop_reason, message.stop_sequence) == (reason, sequence)


def test_input_tokens_leave_out_the_cached_ones(send, client):
    text = "a long prompt " * 20
    total = scripted.prompt_tokens(text)
    assert client.messages.count_tokens(model="reciter", messages=said(text)).input_tokens == total

    send(said(text))
    usage = send(said(text)).usage
    assert usage.cache_read_input_tokens > 0
    assert usage.input_tokens + usage.cache_read_input_tokens == total
    assert usage.output_tokens == len(GREETING_PIECES) + 1


def test_a_prompt_past_the_context_is_counted_but_not_answered(send, client):
    text = "x" * scripted.CONTEXT
    counted = client.messages.count_tokens(model="reciter", messages=said(text))
    assert counted.input_tokens == scripted.prompt_tokens(text)
    with pytest.raises(anthropic.BadRequestError, match=f"prompt is too long.*{scripted.CONTEXT}"):
        send(said(text))


def test_thinking_is_a_signed_block_that_can_be_sent_back(send):
    options = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    message = send(said("Hi"), **options)
    thought, text = message.content
    assert (thought.thinking, text.text) == ("Two and two.", "It makes four.")
    assert thought.signature

    turns = [*said("Hi"), {"role": "assistant", "content": message.content}, *said("Hi")]
    assert send(turns, thinking={"type": "disabled"}).content[0].text == GREETING
    assert send(turns, output_config={"effort": "high"}).content[0].text == GREETING


def test_a_tool_loop(send):
    turns = said(scripted.TWO_CALLS)
    message = send(turns, tools=TOOLS)
    text, *calls = message.content
    assert (text.text, message.stop_reason) == ("Let me look.", "tool_use")
    assert [call.input for call in calls] == [{"city": "Rome"}, {"city": "Oslo"}]

    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "x"} for call in calls]
    turns += [{"role": "assistant", "content": message.content}, *said(results)]
    assert send(turns, tools=TOOLS).content[0].text == "It is sunny."


def test_the_choice_of_tools_is_applied(send):
    def cities(text, **choice):
        blocks = send(said(text), tools=TOOLS, tool_choice=choice).content
        return [block.input["city"] for block in blocks if block.type == "tool_use"]

    assert cities("Hi", type="tool", name="weather") == cities("Hi", type="any") == ["Paris"]
    assert cities(scripted.TWO_CALLS, type="auto", disable_parallel_tool_use=True) == ["Rome"]
    assert cities("Hi", type="none") == []


def test_a_last_turn_of_the_assistants_is_continued(send):
    def reply_to(text):
        message = send([*said("Hi"), {"role": "assistant", "content": text}])
        return message.content[0].text, message.usage.input_tokens

    assert reply_to("=") == ("It is sunny.", len("user Hiassistant =") + 3)
    assert reply_to("") == (GREETING, scripted.prompt_tokens("Hi"))


def test_parse_gives_an_object(client):
    message = client.messages.parse(
        model="reciter", messages=said(scripted.JSON), max_tokens=50, output_format=City
    )
    assert message.parsed_output == City(name="Paris", people=2100000)


def test_the_events_of_a_text_come_in_order(reciter):
    events = events_of(reciter, MESSAGES, messages=said("Hi"), max_tokens=50)
    assert [event["type"] for event in events] == [
        *["message_start", "content_block_start"],
        *["content_block_delta"] * len(GREETING_PIECES),
        *["content_block_stop", "message_delta", "message_stop"],
    ]


def test_blocks_become_messages(reciter):
    def text(words):
        return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}

    thought = {"type": "thinking", "thinking": "d", "signature": "s"}
    use = {"type": "tool_use", "id": "c1", "name": "weather", "input": {"f": 1}}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [text("g")]}
    turns = [*said("b"), *said([text("c")]), {"role": "assistant", "content": [thought, use]}]
    turns += said([result, text("h")])

    call = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": {"f": 1}}}
    assert given_to_template(
        reciter, MESSAGES, messages=turns, system=[text("a")], tools=TOOLS
    ) == {
        "messages": [
            {"role": "system", "content": "a"},
            {"role": "user", "content": "b\nc"},
            {"role": "assistant", "content": "", "reasoning_content": "d", "tool_calls": [call]},
            {"role": "tool", "content": "g", "tool_call_id": "c1"},
            {"role": "user", "content": "h"},
        ],
        "tools": [{"type": "function", "function": WEATHER}],
    }
