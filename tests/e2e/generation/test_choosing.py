"""Which model answers, where a generator also embeds."""

import shutil

import pytest
import scripted
from chat import CHAT, COMPLETIONS, openai_client, said
from daemon import Daemon
from texts import CHECKPOINTS, EMBEDDER, answer, model_flags
from wire import JSON_LENGTH

ADMIN = "--admin-listen", "127.0.0.1:0"
EMBEDDINGS = "/v1/embeddings"


@pytest.fixture(scope="module", params=["chat", "plain"])
def both(request, reciter_folder, tmp_path_factory):
    """With a chat template the embedder is the twin, and with none the generator is."""
    if request.param == "chat":
        return reciter_folder
    folder = tmp_path_factory.mktemp("plain") / "reciter"
    return shutil.copytree(reciter_folder, folder, ignore=shutil.ignore_patterns("*.jinja"))


def embedder_of(daemon, **named):
    reply = daemon.request("POST", EMBEDDINGS, {"input": "Hi"} | named)
    return reply.json()["model"] if reply.status == 200 else reply.status


def generator_of(daemon):
    return answer(daemon, COMPLETIONS, prompt="Hi", max_tokens=1)["model"]


def test_a_model_alone_answers_in_both_its_roles(both):
    with Daemon("--model", both) as daemon, openai_client(daemon) as client:
        assert embedder_of(daemon) == generator_of(daemon) == "reciter"
        assert [token["id"] for token in answer(daemon, "/tokenize", inputs="Hi")[0]] == [*b"Hi"]
        assert "embedding" in daemon.request("GET", "/info").json()["model_type"]

        generated = answer(daemon, "/v2/models/reciter/generate", text_input="Hi", stop=[","])
        assert generated["text_output"] == "HiHello"
        raw = daemon.request("POST", "/v2/models/reciter/infer", "Hi", {JSON_LENGTH: 0})
        assert b'"name":"embedding"' in raw.body
        assert [model.id for model in client.models.list()] == ["reciter"]


def test_a_generator_is_listed_with_its_context(reciter):
    with openai_client(reciter) as client:
        (listed,) = client.models.list()
        assert listed == client.models.retrieve("reciter")
    assert (listed.id, listed.max_model_len) == ("reciter", scripted.CONTEXT)
    assert reciter.request("GET", "/models/reciter/health").status == 200


def test_a_model_that_only_embeds_goes_first_and_none_stands_in_for_it(both):
    flags = f"--model={both}", *model_flags(EMBEDDER), "--default-model=reciter"
    with Daemon(*ADMIN, *flags) as daemon:
        assert (embedder_of(daemon), generator_of(daemon)) == (EMBEDDER, "reciter")
        assert daemon.request("GET", "/info").json()["model_id"] == EMBEDDER

        refusal = daemon.request("POST", CHAT, {"model": EMBEDDER, "messages": said("Hi")}).error
        assert "is an embedder, and this route needs a generator" in refusal["message"]

        details = daemon.admin("GET", "models/reciter").json()
        assert details["generator"]["context_tokens"] == scripted.CONTEXT
        names = {each["inputs"][0]["name"] for each in (details, details["twin"])}
        assert names == {"text_input", "text"}

        assert daemon.admin("DELETE", f"models/{EMBEDDER}").status == 200
        assert (embedder_of(daemon), embedder_of(daemon, model="reciter")) == (404, "reciter")


def test_an_embedder_that_comes_later_does_not_take_over(both, tmp_path):
    with Daemon(*ADMIN, "--model", both, "--model-repository", tmp_path) as daemon:
        assert embedder_of(daemon) == "reciter"
        (tmp_path / "late").symlink_to(CHECKPOINTS / "bert-embedder")
        assert daemon.admin("POST", "models/late/reload").status == 200
        assert embedder_of(daemon) == 400


def test_of_two_generators_one_can_be_the_default(both):
    flags = [f"--model={name}={both}" for name in "ab"]
    with Daemon(*flags) as daemon:
        reply = daemon.request("POST", COMPLETIONS, {"prompt": "Hi"})
        assert (reply.status, reply.error["param"]) == (400, "model")
        assert "the generators are 'a', 'b'" in reply.error["message"]
    with Daemon(*flags, "--default-model=b") as daemon:
        assert generator_of(daemon) == embedder_of(daemon) == "b"


def test_with_no_generator_the_refusal_says_so(text_daemon):
    reply = text_daemon.request("POST", COMPLETIONS, {"prompt": "Hi"})
    assert reply.status == 404
    assert "needs a generator, and none is loaded" in reply.error["message"]
