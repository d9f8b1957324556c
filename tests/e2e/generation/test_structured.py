"""A real model's sampled replies under real schemas, through OpenAI's client."""

import functools
import json

import anthropic.types
import openai
import openai.types.chat
import openai.types.responses
import pydantic
import pytest
from daemon import Daemon
from replies import loads, validate
from serving import hub_file
from tokenizers import Tokenizer

pytestmark = [pytest.mark.full, pytest.mark.unsanitized]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SCHEMA_COUNT, REPLIES_EACH = 50, 10
MAX_TOKENS, MAX_ROUNDS = 200, 40

# With more required values than this, a reply would be too long for the test's time.
MAX_VALUES = 6


def least_values(schema, root):
    """About how many values the smallest document has."""
    if "$ref" in schema:
        return least_values(root["$defs"][schema["$ref"].split("/")[-1]], root)
    if "anyOf" in schema:
        return min(least_values(choice, root) for choice in schema["anyOf"])
    members = [schema["properties"][name] for name in schema.get("required", [])]
    return sum(least_values(member, root) for member in members) or 1


def closed(schema):
    """The SDKs' types take any further property, and a small model would never stop adding them."""
    for each in [schema, *schema.get("$defs", {}).values()]:
        if "properties" in each:
            each["additionalProperties"] = False
    return schema


def real_schemas():
    """Spread evenly over the types of the two SDKs, which pydantic describes."""
    found = {}
    for module in [anthropic.types, openai.types, openai.types.chat, openai.types.responses]:
        for name in dir(module):
            kind = getattr(module, name)
            if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
                schema = closed(kind.model_json_schema())
                if (
                    1 < least_values(schema, schema) <= MAX_VALUES
                    and len(json.dumps(schema)) < 5000
                ):
                    found[name] = schema
    schemas = list(found.values())
    assert len(schemas) >= SCHEMA_COUNT
    return [schemas[i * len(schemas) // SCHEMA_COUNT] for i in range(SCHEMA_COUNT)]


@pytest.fixture(scope="module")
def schemas():
    return real_schemas()


@pytest.fixture(scope="module")
def client():
    hub_file(MODEL, "config.json")
    with (
        Daemon("--model", f"smol={MODEL}", "--device", "cpu", "--precision", "int8") as daemon,
        openai.OpenAI(
            base_url=f"http://{daemon.address}/v1",
            api_key="unused",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        ) as client,
    ):
        yield client


@functools.cache
def closing_bias():
    """These schemas bound no string or array, so the model needs a nudge to end them."""
    tokenizer = Tokenizer.from_file(hub_file(MODEL, "tokenizer.json"))
    return {
        str(tokenizer.token_to_id(token)): 4 for token in ['",', '"}', '"]', "}", "},", "]", "],"]
    }


def sample(client, schema, count, seed):
    return client.chat.completions.create(
        model="smol",
        messages=[{"role": "user", "content": f"Write a short {schema['title']} as JSON."}],
        response_format={"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}},
        logit_bias=closing_bias(),
        n=count,
        seed=seed,
        temperature=0.8,
        max_tokens=MAX_TOKENS,
    ).choices


@pytest.mark.parametrize("index", range(SCHEMA_COUNT))
def test_every_reply_that_ends_is_valid(client, schemas, index):
    """A reply that max_tokens cuts off is no document, so another is drawn in its place."""
    schema, missing = schemas[index], REPLIES_EACH
    for seed in range(MAX_ROUNDS):
        for choice in sample(client, schema, missing, seed):
            assert choice.finish_reason in ("stop", "length")
            if choice.finish_reason == "stop":
                validate(loads(choice.message.content), schema)
                missing -= 1
        if missing == 0:
            return
    pytest.fail(f"only {REPLIES_EACH - missing} replies to {schema['title']} came to an end")


def test_parse_gives_an_instance_of_a_pydantic_model(client):
    class City(pydantic.BaseModel):
        name: str = pydantic.Field(max_length=20)
        people: int = pydantic.Field(gt=0)
        is_capital: bool

    messages = [{"role": "user", "content": "Describe the capital of France as JSON."}]
    completion = client.chat.completions.parse(
        model="smol", messages=messages, response_format=City, temperature=0, max_tokens=MAX_TOKENS
    )
    assert isinstance(completion.choices[0].message.parsed, City)


def test_an_unsupported_keyword_is_named(client):
    with pytest.raises(openai.BadRequestError, match="'uniqueItems' at #/properties/tags"):
        sample(client, {"title": "Post", "properties": {"tags": {"uniqueItems": True}}}, 1, 0)
