"""Holds a served decoder to what transformers made of it, through /v1/completions."""

import json
from functools import cache

import numpy as np
from decoders import (
    LONG_STRIDE,
    LONG_TOKENS,
    NEW_TOKENS,
    PROMPT_TOKENS,
    REFERENCES,
    START_TOKENS,
    token_ids,
)

BOUND = 1e-3
PROMPT = token_ids(PROMPT_TOKENS)


@cache
def references():
    return json.loads(REFERENCES.read_text())


def complete(daemon, model, prompt, **fields):
    body = {"model": model, "prompt": prompt, "logprobs": 0, "return_tokens_as_token_ids": True}
    reply = daemon.request("POST", "/v1/completions", body | fields)
    assert reply.status == 200, reply.body
    [choice] = reply.json()["choices"]
    return choice


def ids_of(choice):
    return [int(token.removeprefix("token_id:")) for token in choice["logprobs"]["tokens"]]


def score(daemon, model, ids=PROMPT):
    """The log-probability of each token but the first."""
    choice = complete(daemon, model, ids, echo=True, max_tokens=0)
    return np.array(choice["logprobs"]["token_logprobs"][1:])


def assert_scores_a_prompt(daemon, model, expected, ids=PROMPT):
    np.testing.assert_allclose(score(daemon, model, ids), expected["prompt"], rtol=0, atol=BOUND)


def assert_scores_a_long_prompt(daemon, model, expected, ids=None):
    got = score(daemon, model, ids or token_ids(LONG_TOKENS))[::-LONG_STRIDE]
    np.testing.assert_allclose(got, expected["long"], rtol=0, atol=BOUND)


def assert_generates(daemon, model, expected, ids=PROMPT):
    """The tokens may part at a near tie, and then there is nothing more to compare."""
    fields = {"temperature": 0, "max_tokens": NEW_TOKENS, "ignore_eos": True}
    choice = complete(daemon, model, ids[:START_TOKENS], **fields)
    got = zip(ids_of(choice), choice["logprobs"]["token_logprobs"], strict=True)

    greedy = expected["greedy"]
    assert len(ids_of(choice)) == NEW_TOKENS
    for i, (token, logprob) in enumerate(got):
        assert abs(logprob - greedy["logprobs"][i]) < BOUND, i
        if token != greedy["tokens"][i]:
            assert greedy["leads"][i] < BOUND, i
            break
