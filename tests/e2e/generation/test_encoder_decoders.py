"""T5 and BART against transformers, whose results are in tests/fixtures: their tokens, their beam
searches, and what their files and requests may say."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from checkpoints import edit
from daemon import TENSORD, Daemon, failed_start
from decoder_checks import complete, ids_of
from decoders import VOCABULARY, random_tensor, write_json
from encoder_decoders import (
    ARTICLE,
    CLASSIFIER,
    EMBEDDER,
    GENERATORS,
    NEW_TOKENS,
    PAIR,
    REFERENCES,
    SEARCHES,
    SENTENCE,
    SOURCES,
    make_weights,
    text_of,
    write_checkpoint,
)
from huggingface_hub import InferenceClient
from huggingface_hub.errors import BadRequestError
from serving import hub_file

BOUND = 1e-4
IGNORING_END = {"max_tokens": NEW_TOKENS, "ignore_eos": True, "repetition_penalty": 1.5}
TASKS = {
    "summarization": SEARCHES["early"] | {"prefix": SOURCES[1][:9]},
    "translation_en_to_de": SEARCHES["long"] | {"prefix": "H"},
}


@cache
def references():
    return json.loads(REFERENCES.read_text())


def expected_texts(model, search):
    return [text_of(ids) for ids in references()[model][search]]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("encoder_decoders")
    bart = GENERATORS["bart"]
    others = {
        "classifier": CLASSIFIER,
        "embedder": EMBEDDER,
        "greedy": GENERATORS["flan"].changed(do_sample=False),
        "tasks": GENERATORS["flan"].changed(task_specific_params=TASKS),
        "summarizer": bart.changed(task_specific_params={"summarization": {"length_penalty": 2}}),
    }
    for name, model in (GENERATORS | others).items():
        write_checkpoint(root / name, model)

    ids = {key: value for key, value in bart.config.items() if key.endswith("_token_id")}
    general = ids | SEARCHES["early"] | {"length_penalty": -3}
    write_json(root / "summarizer" / "generation_config.json", general)
    edit(root / "tasks" / "tokenizer_config.json", model_max_length=3)
    return root


@pytest.fixture(scope="module")
def tiny(root):
    with Daemon(*(f"--model={folder}" for folder in root.iterdir()), "--device", "cpu") as daemon:
        yield daemon


def serve(folder, *flags):
    return Daemon("--model", f"m={folder}", "--device", "cpu", *flags)


def ask(daemon, model, inputs, **parameters):
    return daemon.request("POST", f"/models/{model}", {"inputs": inputs, "parameters": parameters})


def generate(daemon, model, inputs, **parameters):
    reply = ask(daemon, model, inputs, **parameters)
    assert reply.status == 200, reply.body
    return [result["generated_text"] for result in reply.json()]


def assert_refused(reply, message, status=400):
    assert reply.status == status, reply.body
    assert message in str(reply.error)


def assert_checks(source, precision, text):
    command = [TENSORD, "check", source, "--precision", precision, "--text", text]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "]: ok" in result.stdout


def client_of(daemon, model):
    return InferenceClient(f"http://{daemon.address}/models/{model}")


# Answers


@pytest.mark.parametrize("name", GENERATORS)
def test_greedy_tokens_and_their_logprobs_are_transformers(tiny, name):
    expected = references()[name]["ignoring_end"]
    choice = complete(tiny, name, SOURCES[-1], **IGNORING_END)
    assert ids_of(choice) == expected["tokens"]
    np.testing.assert_allclose(choice["logprobs"]["token_logprobs"], expected["logprobs"], 0, BOUND)


@pytest.mark.parametrize("name", GENERATORS)
def test_each_search_finds_what_transformers_finds(tiny, name):
    got = {search: generate(tiny, name, SOURCES, **SEARCHES[search]) for search in SEARCHES}
    assert got == {search: expected_texts(name, search) for search in SEARCHES}


def test_bart_classifies_by_its_last_end_token_and_embeds(tiny):
    texts = references()["texts"]
    body = {"inputs": [[text] for text in texts], "raw_scores": True}
    replies = tiny.request("POST", "/models/classifier/predict", body).json()
    scores = [{each["label"]: each["score"] for each in reply} for reply in replies]
    logits = [[row[label] for label in CLASSIFIER.config["id2label"].values()] for row in scores]
    np.testing.assert_allclose(logits, references()["classifier"], 0, BOUND)

    body = {"inputs": texts, "normalize": False}
    vectors = tiny.request("POST", "/models/embedder/embed", body).json()
    np.testing.assert_allclose(vectors, references()["embedder"], 0, BOUND)


@pytest.mark.parametrize(
    ("name", "precision"), [("flan", "f32"), ("flan", "f16"), ("bart", "int8")]
)
def test_check_agrees_with_the_reference_kernels(root, name, precision):
    assert_checks(root / name, precision, SOURCES[1])


# The same tokens


def test_a_source_is_encoded_once_for_all_who_share_a_salt(tiny):
    def answer(salt, **fields):
        body = {"model": "t5", "prompt": SOURCES[-1], "cache_salt": salt, "logprobs": 1} | fields
        reply = tiny.request("POST", "/v1/completions", body).json()
        return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    sampling = {"temperature": 1, "seed": 5, "n": 3}
    choices, cached = answer("one", **sampling)
    assert cached == 0
    assert len({choice["text"] for choice in choices}) == 3
    assert answer("one", **sampling) == (choices, len(SOURCES[-1]) + 1)
    assert answer("two", **sampling) == (choices, 0)
    assert answer("one", prompt=SOURCES[-1] + ".")[1] == 0


def test_replies_are_the_same_when_they_must_take_turns_with_the_cache(root, tiny):
    page_bytes = 3 * 4 * 2 * 32 * 12 * 4
    sampling = IGNORING_END | {"temperature": 1, "seed": 3}
    sampled = [complete(tiny, "flan", text, **sampling) for text in SOURCES]

    with serve(root / "flan", "--kv-cache-bytes", 20 * page_bytes) as daemon:
        with ThreadPoolExecutor(8) as pool:
            searches = [
                pool.submit(generate, daemon, "m", SOURCES, **SEARCHES["long"]) for _ in range(3)
            ]
            got = pool.map(lambda text: complete(daemon, "m", text, **sampling), SOURCES * 3)
            assert list(got) == sampled * 3
            assert all(each.result() == expected_texts("flan", "long") for each in searches)
        assert daemon.metric("tensord_preemptions_total") > 0

        assert_refused(ask(daemon, "m", "a", num_beams=8, max_length=80), "--kv-cache-bytes", 413)


# Routes


def test_the_list_of_models_tells_each_ones_task_and_limits(tiny):
    models = {model["id"]: model for model in tiny.request("GET", "/v1/models").json()["data"]}
    assert models["summarizer"]["task"] == "summarization"
    assert models["tasks"]["task"] == models["t5"]["task"] == "text2text-generation"
    assert models["bart"]["limits"] == {"input_tokens": 160, "context_tokens": 160}


def test_the_client_gets_a_summary_as_the_files_say(tiny):
    summary = client_of(tiny, "summarizer").summarization(SOURCES[1])
    assert summary.summary_text == expected_texts("bart", "early")[1]

    changes = {"length_penalty": 1.0, "early_stopping": False} | SEARCHES["plain"]
    summary = client_of(tiny, "summarizer").summarization(SOURCES[1], generate_parameters=changes)
    assert summary.summary_text == expected_texts("bart", "plain")[1]


def test_a_context_of_one_token_leaves_an_empty_reply(root):
    with serve(root / "summarizer", "--max-context-tokens", 1) as daemon:
        assert client_of(daemon, "m").summarization("").summary_text == ""
        assert_refused(ask(daemon, "m", "a"), "--max-context-tokens")


def test_a_request_names_one_of_several_tasks_and_gets_its_prefix(tiny):
    client = client_of(tiny, "tasks")
    translation = client.translation("i", src_lang="en", tgt_lang="de")
    assert translation.translation_text == expected_texts("flan", "long")[0]

    summary = client.summarization(SOURCES[1][9:], generate_parameters={"task": "summarization"})
    assert summary.summary_text == expected_texts("flan", "early")[1]


def test_with_no_task_each_method_of_the_client_gets_the_text(tiny):
    client, expected = client_of(tiny, "tasks"), expected_texts("flan", "plain")[0]
    options = {"generate_parameters": SEARCHES["plain"]}
    assert client.summarization("Hi", **options).summary_text == expected
    assert client.translation("Hi", **options).translation_text == expected

    greedy = complete(tiny, "tasks", "Hi", max_tokens=9)["text"]
    assert client.text_generation("Hi", max_new_tokens=9) == greedy


def test_a_text_that_tells_none_of_several_tasks_is_refused(tiny):
    client, text = client_of(tiny, "tasks"), SOURCES[2]
    for method in (client.summarization, client.translation):
        with pytest.raises(BadRequestError, match="have summarization, translation_en_to_de"):
            method(text, generate_parameters=SEARCHES["plain"])
    assert_refused(ask(tiny, "tasks", ["Hi", text]), "must be told its task")

    expected = expected_texts("flan", "plain")[2]
    as_it_is = SEARCHES["plain"] | {"task": "text2text-generation"}
    assert client.summarization(text, generate_parameters=as_it_is).summary_text == expected
    assert ask(tiny, "tasks", text, **SEARCHES["plain"]).json() == [{"generated_text": expected}]

    greedy = complete(tiny, "tasks", text, max_tokens=9)["text"]
    assert client.text_generation(text, max_new_tokens=9) == greedy


@pytest.mark.parametrize("sampling", [{"do_sample": True}, {"top_k": 50}])
def test_a_request_samples_though_the_files_say_not_to(tiny, sampling):
    greedy = generate(tiny, "flan", "Hi", max_new_tokens=9)
    assert generate(tiny, "greedy", "Hi", max_new_tokens=9) == greedy
    assert [complete(tiny, "greedy", "Hi", max_tokens=9, temperature=None)["text"]] == greedy

    options = sampling | {"seed": 1, "max_new_tokens": 9}
    sampled = generate(tiny, "flan", "Hi", **options)
    assert generate(tiny, "greedy", "Hi", **options) == sampled != greedy


def test_a_text_is_cut_only_on_request_and_to_the_tokenizers_limit(tiny):
    cut = generate(tiny, "tasks", "Hi there", truncation="only_first", **SEARCHES["plain"])
    assert cut == expected_texts("flan", "plain")[:1]

    assert_refused(ask(tiny, "bart", "x" * 160), "has 161 tokens")
    assert generate(tiny, "bart", "x" * 160, truncation=True) == generate(tiny, "bart", "x" * 159)


def test_completions_stream_and_search_by_the_models_settings(tiny):
    body = {"model": "bart", "prompt": SOURCES[1], "max_tokens": 12, "num_beams": 3, "stream": True}
    events = tiny.request("POST", "/v1/completions", body).body.split(b"\n\n")[:-2]
    texts = [json.loads(event.removeprefix(b"data: "))["choices"][0]["text"] for event in events]
    assert "".join(texts) == expected_texts("bart", "plain")[1]

    body = {"text_input": SOURCES[1], "max_tokens": 12, "num_beams": 3}
    reply = tiny.request("POST", "/v2/models/bart/generate", body)
    assert reply.json()["text_output"] == expected_texts("bart", "plain")[1]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"src_lang": "en", "tgt_lang": "fi"}, "have summarization, translation_en_to_de"),
        ({"src_lang": "en"}, "both src_lang and tgt_lang"),
        ({"num_beams": 17}, "at most 16"),
        ({"num_beams": 0}, "parameters.num_beams: expected 1 or more"),
        ({"num_beams": 2, "do_sample": True}, "does not sample"),
        ({"max_length": 1}, "max_length 2 or more"),
        ({"early_stopping": "soon"}, "never"),
        ({"generate_parameters": {"bad_words_ids": [[1]]}}, "'bad_words_ids' is not supported"),
        ({"clean_up_tokenization_spaces": True}, "clean_up_tokenization_spaces"),
    ],
)
def test_a_wrong_parameter_is_refused_by_name(tiny, parameters, message):
    assert_refused(ask(tiny, "tasks", "Hi", **parameters), message)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"logprobs": 1}, "set num_beams to 1"),
        ({"logprobs": 1, "echo": True, "num_beams": 1}, "leave out echo"),
        ({"response_format": {"type": "json_object"}}, "follows no response_format"),
        ({"prompt": [VOCABULARY]}, "outside the vocabulary"),
    ],
)
def test_a_completion_that_it_cannot_give_is_refused(tiny, fields, message):
    reply = tiny.request("POST", "/v1/completions", {"model": "summarizer", "prompt": "a"} | fields)
    assert_refused(reply, message)


def test_a_decoder_alone_has_no_beams(reciter):
    reply = reciter.request("POST", "/v1/completions", {"prompt": "a", "num_beams": 2})
    assert_refused(reply, "only an encoder-decoder")


# Files


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("t5", {"feed_forward_proj": "gated-mish"}, "'feed_forward_proj' is \"gated-mish\""),
        ("t5", {"relative_attention_max_distance": 16}, "'relative_attention_max_distance' is 16"),
        ("t5", {"num_decoder_layers": 1}, "the weights hold 'decoder.block.1."),
        ("t5", {"task_specific_params": {"a": {"bad_words_ids": [[1]]}}}, "'bad_words_ids'"),
        ("t5", {"num_beams": 2, "do_sample": True}, "'do_sample' is true"),
        ("t5", {"decoder_start_token_id": 999}, "outside the vocabulary"),
        ("bart", {"max_position_embeddings": 200}, "the model's settings call for [202,32]"),
        ("bart", {"tie_word_embeddings": False}, "no tensor 'lm_head.weight'"),
        ("bart", {"model_type": "pegasus", "is_encoder_decoder": True}, "t5, mt5, bart"),
    ],
)
def test_files_that_ask_for_more_are_refused_by_name(tmp_path, name, settings, message):
    model = GENERATORS[name]
    folder = write_checkpoint(tmp_path / "m", model.changed(**settings), make_weights(model))
    assert message in failed_start("--model", folder)


def test_an_encoders_tensor_of_the_wrong_shape_is_named(tmp_path):
    name = "model.encoder.layers.1.fc1.weight"
    weights = make_weights(GENERATORS["bart"]) | {name: random_tensor(name, (64, 31))}
    folder = write_checkpoint(tmp_path / "m", GENERATORS["bart"], weights)
    assert "model.encoder.layers.1.fc1" in failed_start("--model", folder)


# Public models


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "name", ["google-t5/t5-small", "google/flan-t5-small", "facebook/bart-large-cnn"]
)
def test_a_public_model_answers_as_in_transformers(name):
    hub_file(name, "config.json")
    expected = references()[name]
    with serve(name) as daemon:
        client, greedy = client_of(daemon, "m"), expected["greedy"]
        choice = complete(daemon, "m", expected["prompt"], max_tokens=24, num_beams=1)
        assert (ids_of(choice), choice["text"]) == (greedy["tokens"], greedy["text"])
        np.testing.assert_allclose(
            choice["logprobs"]["token_logprobs"], greedy["logprobs"], 0, BOUND
        )

        if "summarization" in expected:
            summary = client.summarization(ARTICLE, generate_parameters={"task": "summarization"})
            assert summary.summary_text == expected["summarization"]
        if "translation_en_to_de" in expected:
            translation = client.translation(SENTENCE, src_lang="en", tgt_lang="de")
            assert translation.translation_text == expected["translation_en_to_de"]


@pytest.mark.full
@pytest.mark.unsanitized
def test_a_public_t5_keeps_its_large_activations_in_int8():
    hub_file("google-t5/t5-small", "config.json")
    assert_checks("google-t5/t5-small", "int8", f"translate English to German: {SENTENCE}")


@pytest.mark.full
@pytest.mark.unsanitized
def test_bart_large_mnli_scores_as_in_transformers():
    name = "facebook/bart-large-mnli"
    hub_file(name, "config.json")
    with serve(name) as daemon:
        reply = daemon.request("POST", "/predict", {"inputs": PAIR, "raw_scores": True})
    scores = {each["label"]: each["score"] for each in reply.json()}
    logits = [scores[label] for label in ("contradiction", "neutral", "entailment")]
    np.testing.assert_allclose(logits, references()[name], 0, BOUND)
