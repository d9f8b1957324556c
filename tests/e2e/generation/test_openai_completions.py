"""/v1/completions, with OpenAI's client, and in the form that lm-eval reads."""

import numpy as np
import pytest
import scripted
from chat import COMPLETIONS, events_of, openai_client
from scripted import END, GREETING, GREETING_PIECES, id_of
from texts import answer

# The client counts this route as a legacy one.
pytestmark = [pytest.mark.threads, pytest.mark.filterwarnings("ignore:deprecated")]


@pytest.fixture(scope="module")
def client(reciter):
    with openai_client(reciter) as client:
        yield client


@pytest.mark.parametrize(
    ("prompt", "texts"),
    [
        ("Hi", [GREETING]),
        ([*b"a="], ["It is sunny."]),
        (["=", "%"], ["It is sunny.", "café 🙂"]),
        ([[*b"%"], [id_of(" world")]], ["café 🙂", "! Bye."]),
    ],
)
def test_a_prompt_is_a_text_or_ids_or_a_list_of_them(client, prompt, texts):
    completion = client.completions.create(model="reciter", prompt=prompt, n=2)
    expected = [(text, "stop") for text in texts for _ in range(2)]
    assert [(choice.text, choice.finish_reason) for choice in completion.choices] == expected
    assert [choice.index for choice in completion.choices] == list(range(len(expected)))


def test_a_reply_has_16_tokens_unless_told_otherwise(client):
    completion = client.completions.create(model="reciter", prompt=scripted.ENDLESS)
    (choice,) = completion.choices
    assert (choice.text, choice.finish_reason) == (" on and" * 8, "length")
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (1, 16)


def test_the_client_reads_a_stream(reciter):
    # Its type for a chunk is that of a whole reply, which has no null `finish_reason`.
    with openai_client(reciter, is_strict=False) as client:
        stream = client.completions.create(model="reciter", prompt="Hi", stream=True)
        found = [(chunk.choices[0].text, chunk.choices[0].finish_reason) for chunk in stream]
    assert found == [*((piece, None) for piece in GREETING_PIECES), ("", "stop")]


def test_an_echo_scores_the_prompt_and_lists_the_end_token(reciter):
    prompt = [*b"a=", id_of("It is"), id_of(scripted.RUNNER_UP), id_of("! Bye.")]
    options = {"prompt": [prompt], "echo": True, "logprobs": 1, "temperature": 0}
    (choice,) = answer(reciter, COMPLETIONS, max_tokens=1, **options)["choices"]
    assert choice["text"] == "a=It isPerhaps! Bye."

    scores = choice["logprobs"]
    assert scores["tokens"] == ["a", "=", "It is", "Perhaps", "! Bye.", END]
    assert scores["text_offset"] == [0, 1, 2, 7, 14, 20]
    assert (scores["token_logprobs"][0], scores["top_logprobs"][0]) == (None, None)
    np.testing.assert_allclose(scores["token_logprobs"][1:], [-40, 0, -25, -40, 0], atol=1e-3)
    assert [list(top) for top in scores["top_logprobs"][1:4]] == [
        ["Hello", "="],
        ["It is"],
        [" sunny.", "Perhaps"],
    ]

    (scored,) = answer(reciter, COMPLETIONS, max_tokens=0, **options)["choices"]
    assert scored["logprobs"] == {key: values[:-1] for key, values in scores.items()}


def test_offsets_count_characters_of_the_text(reciter):
    prompt = f"é{END}%"
    (choice,) = answer(reciter, COMPLETIONS, prompt=prompt, echo=True, logprobs=0)["choices"]
    assert choice["text"] == prompt + "café 🙂"
    assert choice["logprobs"]["text_offset"] == [0, 1, 1, 8, 9, 13, 15, 15]


def test_tokens_can_be_shown_by_their_ids(reciter):
    options = {"logprobs": 0, "return_tokens_as_token_ids": True}
    (choice,) = answer(reciter, COMPLETIONS, prompt="Hi", **options)["choices"]
    assert choice["logprobs"]["tokens"] == [f"token_id:{id_of(p)}" for p in [*GREETING_PIECES, END]]


def test_chunks_join_to_the_whole_reply(reciter):
    body = {"prompt": ["x%", "Hi"], "n": 2, "echo": True, "logprobs": 2, "stop": "world!"}
    *chunks, done = events_of(reciter, COMPLETIONS, **body)
    assert done == "[DONE]"

    for whole in answer(reciter, COMPLETIONS, **body)["choices"]:
        parts = [c for chunk in chunks for c in chunk["choices"] if c["index"] == whole["index"]]
        assert "".join(part["text"] for part in parts) == whole["text"]
        assert [part["finish_reason"] for part in parts] == [None] * (len(parts) - 1) + ["stop"]
        for key, values in whole["logprobs"].items():
            assert [value for part in parts for value in part["logprobs"][key]] == values
