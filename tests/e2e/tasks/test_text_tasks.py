"""Entities, answers, masks and zero-shot labels, against transformers' pipelines."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import task_cases
from checkpoints import add_weight, edit, read_weights, write_weights
from daemon import Daemon, failed_start, run
from serving import hub_file, infer, parse_model, save_model, texts
from tasks import TINY, assemble, client_of, recording_of, refusal_of
from texts import CHECKPOINTS, answer

ENTITIES, ANSWERS, MASKS = "bert.entities", "bert.answers", "bert.masks"
PUBLIC = [
    "dslim/bert-base-NER",
    "distilbert/distilbert-base-cased-distilled-squad",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
]
SHORT = "Marie Curie moved to 東京 🙂"
LONG = "Marie Curie moved to Zürich 🙂. " * 40
QUESTION = {"question": "Who?", "context": LONG}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    parent = tmp_path_factory.mktemp("tasks")
    with Daemon(*(f"--model={assemble(name, parent)}" for name in TINY)) as daemon:
        yield daemon


def as_rows(reply):
    if isinstance(reply, list):
        return [as_rows(part) for part in reply]
    reply["score"] = pytest.approx(reply["score"], abs=1e-4, rel=0)
    return [reply[key] for key in sorted(reply)]


def assert_answers_as_recorded(daemon, model):
    about, replies = recording_of(model)
    cases = task_cases.cases(about["task"], len(replies), about["mask"])
    for (inputs, parameters), expected in zip(cases, replies, strict=True):
        found = answer(daemon, f"/models/{model}", inputs=inputs, parameters=parameters)
        assert as_rows(found) == expected, (inputs, parameters)


@pytest.mark.parametrize("model", TINY)
def test_a_tiny_model_answers_as_the_pipeline(tiny, model):
    assert_answers_as_recorded(tiny, model)


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize("model", PUBLIC)
def test_a_public_model_answers_as_the_pipeline(model):
    hub_file(model, "model.safetensors")
    with Daemon("--model", model) as daemon:
        assert_answers_as_recorded(daemon, model)


@pytest.mark.parametrize(
    ("model", "method", "arguments", "inputs", "parameters"),
    [
        (ENTITIES, "token_classification", [LONG], LONG, {"stride": 5, "ignore_labels": []}),
        (ENTITIES, "token_classification", [SHORT], SHORT, {"aggregation_strategy": "none"}),
        (ANSWERS, "question_answering", QUESTION.values(), QUESTION, {"top_k": 2}),
        (MASKS, "fill_mask", ["a [MASK]"], "a [MASK]", {"targets": ["in", "to"]}),
        ("bert.candidates", "zero_shot_classification", ["a"], "a", {"candidate_labels": ["b"]}),
    ],
)
def test_the_stock_client_gets_the_same(tiny, model, method, arguments, inputs, parameters):
    found = getattr(client_of(tiny, model), method)(*arguments, **parameters)
    expected = answer(tiny, f"/models/{model}", inputs=inputs, parameters=parameters)
    assert expected
    for element, fields in zip(found, expected, strict=True):
        assert {key: getattr(element, key) for key in fields} == fields


def test_the_stock_client_gets_one_answer(tiny):
    found = client_of(tiny, ANSWERS).question_answering(**QUESTION)
    assert found.answer == LONG[found.start : found.end] != ""


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        (ENTITIES, [LONG, "", SHORT]),
        (ANSWERS, [QUESTION, {"question": "", "context": SHORT}]),
        (MASKS, ["[MASK] a [MASK]", "[MASK]"]),
    ],
)
def test_each_input_of_a_list_gets_what_it_would_alone(tiny, model, inputs):
    alone = [answer(tiny, f"/models/{model}", inputs=each) for each in inputs]
    assert answer(tiny, f"/models/{model}", inputs=inputs) == alone


@pytest.mark.parametrize("stride", [0, 7, 93])
def test_ungrouped_tokens_come_once_each_however_long_the_text(tiny, stride):
    options = {"aggregation_strategy": "none", "ignore_labels": [], "stride": stride}
    found = answer(tiny, f"/models/{ENTITIES}", inputs=LONG, parameters=options)
    assert [token["index"] for token in found] == list(range(1, len(found) + 1))
    assert "".join(LONG[token["start"] : token["end"]] for token in found) == LONG.replace(" ", "")


@pytest.mark.parametrize(
    ("model", "inputs", "parameters", "message"),
    [
        (ENTITIES, "a", {"aggregation_strategy": "last"}, "aggregation_strategy"),
        (ENTITIES, "a", {"stride": -1}, "'stride' is -1, but must be 0 or more"),
        (ENTITIES, ["a", LONG], {"stride": 94}, "input 1: 'stride' is 94, but windows can overlap"),
        (ANSWERS, "a", {}, "inputs: expected an object with the keys: question, context"),
        (ANSWERS, {"question": "a"}, {}, "inputs.context: this field is required"),
        (ANSWERS, {"question": "a", "context": " "}, {}, "the context has no tokens"),
        (ANSWERS, {"question": LONG, "context": "a"}, {}, "the question leaves no room"),
        (ANSWERS, QUESTION, {"top_k": 0}, "'top_k' is 0, but must be 1 or more"),
        (ANSWERS, QUESTION, {"max_seq_len": 97}, "the model reads only 96 tokens"),
        (ANSWERS, QUESTION, {"max_seq_len": 1}, "no room"),
        (MASKS, ["[MASK]", "a"], {}, "input 1: it has no [MASK] to fill"),
        (MASKS, LONG + "[MASK]", {}, "it is longer than the model's 96 tokens"),
        (MASKS, "[MASK]", {"targets": ["a", " "]}, "targets[1]: it has no tokens"),
        ("bert.candidates", "a", {"candidate_labels": []}, "expected at least one"),
        (
            "bert.candidates",
            "a",
            {"candidate_labels": ["b"], "hypothesis_template": "{"},
            "{} once",
        ),
        (
            "bert.candidates",
            "a",
            {"candidate_labels": ["b"], "hypothesis_template": "{}".ljust(4097)},
            "hypothesis_template: expected at most 4096 bytes, found 4097",
        ),
    ],
)
def test_a_refusal_names_the_cause(tiny, model, inputs, parameters, message):
    assert message in refusal_of(tiny, model, inputs, **parameters)


def test_more_results_may_be_asked_for_than_there_are(tiny):
    huge = {"top_k": 2**62}
    fillings = answer(tiny, f"/models/{MASKS}", inputs="[MASK]", parameters=huge)
    assert sum(filling["score"] for filling in fillings) == pytest.approx(1, abs=1e-4)

    inputs, huge["max_answer_len"] = {"question": "a", "context": "a e"}, 2**62
    spans = answer(tiny, f"/models/{ANSWERS}", inputs=inputs, parameters=huge)
    assert sorted(span["answer"] for span in spans) == ["a", "a e", "e"]


def test_windows_and_results_count_against_the_limits(tmp_path):
    models = [f"--model={assemble(name, tmp_path)}" for name in (ENTITIES, MASKS)]
    with Daemon(*models, "--max-request-texts=3", "--max-output-bytes=8192") as daemon:
        assert "--max-request-texts" in refusal_of(daemon, ENTITIES, LONG, 413)
        assert "--max-request-texts" in refusal_of(daemon, ENTITIES, ["a"] * 4, 413)
        assert "--max-output-bytes" in refusal_of(daemon, MASKS, "[MASK]", 413, top_k=200)
        assert "--max-output-bytes" in refusal_of(daemon, MASKS, "[MASK]" * 20, 413)


def test_a_triton_client_gets_a_table(tiny):
    columns = infer(tiny.client(), ENTITIES, {"text": texts(["", SHORT])})
    expected = answer(tiny, f"/models/{ENTITIES}", inputs=SHORT)
    assert columns["text_index"].tolist() == [1] * len(expected)
    assert [word.decode() for word in columns["word"]] == [entity["word"] for entity in expected]

    columns = infer(tiny.client(), MASKS, {"masked_text": texts(["a [MASK]"])}, top_k=2)
    expected = answer(tiny, f"/models/{MASKS}", inputs="a [MASK]")[:2]
    assert columns["token"].tolist() == [filling["token"] for filling in expected]


def test_another_route_points_to_the_models_own(tiny):
    reply = tiny.request("POST", "/predict", {"inputs": "a", "model": ENTITIES})
    assert f"model '{ENTITIES}' is for token-classification" in reply.error


def test_a_masked_model_embeds_as_it_does_without_its_head(tiny, tmp_path):
    folder = assemble(MASKS, tmp_path)
    header, data = read_weights(folder)
    write_weights(folder, {k: v for k, v in header.items() if not k.startswith("cls.")}, data)
    with Daemon("--model", folder) as daemon:
        expected = answer(daemon, f"/models/{MASKS}", inputs=[SHORT, "[MASK]"])
    assert answer(tiny, f"/models/{MASKS}/embed", inputs=[SHORT, "[MASK]"]) == expected


@pytest.mark.parametrize(
    ("weights", "settings", "cause"),
    [
        ({}, {"tie_word_embeddings": False}, "no tensor 'cls.predictions.decoder.weight'"),
        ({"transform.LayerNorm.weight": None}, {}, "no tensor 'cls.predictions.transform.Layer"),
        ({"transform.dense.weight": (8, 5)}, {}, "cls.predictions.transform.dense: "),
        ({"bias": (7,)}, {}, "cls.predictions.decoder: "),
        ({"decoder.weight": (0, 8), "bias": None}, {}, "its head gives [1,masks,0]"),
    ],
)
def test_a_masked_model_with_a_faulty_head_still_embeds(tiny, tmp_path, weights, settings, cause):
    folder = assemble(MASKS, tmp_path)
    edit(folder / "config.json", **settings)
    for name, shape in weights.items():
        header, data = read_weights(folder)
        header.pop(f"cls.predictions.{name}", None)
        write_weights(folder, header, data)
        if shape:
            add_weight(folder, f"cls.predictions.{name}", np.ones(shape))

    expected = answer(tiny, f"/models/{MASKS}/embed", inputs=SHORT)
    with Daemon("--model", folder) as daemon:
        assert answer(daemon, "/embed", inputs=SHORT) == expected
        assert answer(daemon, f"/models/{MASKS}", inputs=SHORT) == expected
        assert cause in daemon.log().partition("embeds, but cannot fill masks: ")[2]


def test_an_untied_head_fills_masks_by_its_own_weight(tiny, tmp_path):
    folder = assemble(MASKS, tmp_path)
    edit(folder / "config.json", tie_word_embeddings=False)
    add_weight(folder, "cls.predictions.decoder.weight", np.zeros((250, 8)))
    add_weight(
        folder, "cls.predictions.decoder.bias", np.log(np.where(np.arange(250) == 9, 249, 1))
    )

    with Daemon("--model", folder) as daemon:
        best = answer(daemon, f"/models/{MASKS}", inputs="a [MASK]")[0]
        vectors = answer(daemon, "/embed", inputs=SHORT)
    assert (best["token"], best["score"]) == (9, pytest.approx(0.5))
    assert vectors == answer(tiny, f"/models/{MASKS}/embed", inputs=SHORT)


def test_a_masked_model_does_both_in_int8(tiny, tmp_path):
    def results(daemon):
        fillings = client_of(daemon, MASKS).fill_mask("a [MASK]", targets=["in"])
        return [fillings[0].score, *answer(daemon, f"/models/{MASKS}/embed", inputs=SHORT)[0]]

    with Daemon("--precision=int8", "--model", assemble(MASKS, tmp_path)) as daemon:
        assert results(daemon) == pytest.approx(results(tiny), abs=0.05)


@pytest.mark.parametrize("model", [ENTITIES, ANSWERS])
def test_a_result_that_is_not_finite_fails_the_request(model, tmp_path):
    folder = assemble(model, tmp_path)
    name, width = ("classifier", 4) if model == ENTITIES else ("qa_outputs", 2)
    add_weight(folder, f"{name}.bias", np.full(width, np.nan))
    with Daemon("--model", folder) as daemon:
        inputs = SHORT if model == ENTITIES else QUESTION
        reply = daemon.request("POST", f"/models/{model}", {"inputs": inputs})
    assert (reply.status, reply.error) == (500, "input 0: the model's result is not finite")


def test_a_token_classifier_needs_a_decoder_that_is_known(tmp_path):
    folder = assemble("modernbert.entities", tmp_path)
    edit(folder / "tokenizer.json", decoder={"type": "CTC"})
    assert 'type "CTC" is not supported' in failed_start("--model", folder)


def export_lookup(model, parent, outputs, body, token):
    """An export in which only this token scores, in the columns after the first."""
    folder = assemble(model, parent)
    (folder / "model.safetensors").unlink()
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    table = np.zeros((len(vocabulary), 4), np.float32)
    table[vocabulary[token]] = [0, 9, 0, 0]

    graph = f"g (int64[b,s] input_ids) => ({outputs}) {{ {body} }}"
    save_model(folder, "model", parse_model(graph, table=table, column=table[:, 1]))
    return f"--model={folder}"


def test_exports_find_entities_and_answers(tmp_path):
    ends = "start_logits = Gather(column, input_ids) end_logits = Neg(start_logits)"
    flags = [
        export_lookup(
            ENTITIES, tmp_path, "float[b,s,4] logits", "logits = Gather(table, input_ids)", "e"
        ),
        export_lookup(
            ANSWERS, tmp_path, "float[b,s] end_logits, float[b,s] start_logits", ends, "e"
        ),
    ]
    with Daemon(*flags) as daemon:
        [entity] = client_of(daemon, ENTITIES).token_classification("a e a")
        assert (entity.entity_group, entity.start, entity.end) == ("PER", 2, 3)
        assert client_of(daemon, ANSWERS).question_answering("a", "a e a").answer == "e a"


@pytest.mark.parametrize("model", [ENTITIES, ANSWERS])
def test_check_compares_the_findings_with_the_reference_kernels(model, tmp_path):
    result = run("check", assemble(model, tmp_path))
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"(word|answer) \[[1-9]\d*\]: ok, equal", result.stdout)


def test_the_manuals_examples_run(tmp_path, reciter_folder, capsys):
    """Tiny models stand in for the public ones."""
    stand_ins = {
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "bert.candidates",
        "facebook/bart-large-mnli": "bert.candidates",
        "dslim/bert-base-NER": ENTITIES,
        "distilbert/distilbert-base-cased-distilled-squad": ANSWERS,
        "distilbert/distilbert-base-uncased": MASKS,
    }
    sources = {name: assemble(model, tmp_path) for name, model in stand_ins.items()}
    sources["sentence-transformers/all-MiniLM-L6-v2"] = CHECKPOINTS / "bert-embedder"
    sources["HuggingFaceTB/SmolLM2-135M-Instruct"] = reciter_folder
    sources["google-t5/t5-small"] = CHECKPOINTS.parent / "generators" / "t5"

    manual = (Path(__file__).parents[3] / "docs/tasks.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", manual, re.S)
    names = {}
    with Daemon(*(f"--model={name}={source}" for name, source in sources.items())) as daemon:
        for name in sources:
            [example] = [text for text in examples if f'client("{name}")' in text]
            exec(example.replace("127.0.0.1:8000", daemon.address), names)
            assert capsys.readouterr().out
