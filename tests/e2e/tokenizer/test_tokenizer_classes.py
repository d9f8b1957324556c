"""A folder gives the tokenizer that transformers' AutoTokenizer makes of it, or is refused."""

import json
import random
import re
import subprocess
from pathlib import Path

import pytest
from test_tokenizers import DRIVER, download, encode, library_of, random_requests
from tokenizer_folders import KINDS, bare_files, random_files, tokenizer_json, write_files
from tokenizer_folders import random_requests as tiny_requests

ROOT = Path(__file__).parents[3]
NO_LIMIT = 2**64 - 1


def ask_transformers(*arguments, jobs=None):
    python = ROOT / ".venv-peers" / "bin" / "python"
    if not python.exists():
        pytest.skip("this needs .venv-peers, which scripts/test --full installs")
    command = [python, ROOT / "tests" / "fixtures" / "ask_transformers.py", *arguments]
    text = json.dumps(jobs, default=str)
    return json.loads(subprocess.check_output(command, input=text, text=True))


def load(folder):
    return subprocess.run([DRIVER, folder, "traits"], capture_output=True, text=True)


def traits_of(folder):
    result = load(folder)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def our_answer(folder, requests):
    traits = traits_of(folder)
    requests = [request | {"left": bool(traits["left"])} for request in requests]
    located = encode(folder, [request | {"offsets": True} for request in requests] + requests)
    tokens = [reply["tokens"] for reply in located]
    assert tokens[len(requests) :] == [[t[:3] for t in row] for row in tokens[: len(requests)]]
    return {"traits": traits, "tokens": tokens[: len(requests)]}


def difference(folder, requests, theirs):
    """The first, in words, or None."""
    ours = our_answer(folder, requests)
    if theirs["tokens"] is None:
        return f"{folder}: {theirs['class']} tokenizes in Python"
    if ours["traits"] != theirs["traits"]:
        return f"{folder}: {theirs['class']} has {theirs['traits']}, not {ours['traits']}"
    for request, got, want in zip(requests, ours["tokens"], theirs["tokens"], strict=True):
        if got != want:
            at = next((i for i, (a, b) in enumerate(zip(got, want, strict=False)) if a != b), -1)
            return (
                f"{folder}: {theirs['class']} gives {want[at:][:3]}, not {got[at:][:3]}, "
                f"at {at} of {request!a:.600}"
            )
    return None


# Right values. A case is a tokenizer, the files beside it, a request, and what it must give.


def folder_of(kind, class_name=None, model_type="unheard-of", spec=None, bare=False, **settings):
    spec = tokenizer_json(kind, **spec or {})
    names = {"tokenizer_class": class_name} if class_name else {}
    files = bare_files(spec) if bare else {"tokenizer.json": spec}
    return files | {
        "tokenizer_config.json": names | settings,
        "config.json": {"model_type": model_type},
    }


STRIPPING_END = {"content": "</s>", "lstrip": True, "special": True}
END = "<|endoftext|>"
TOKENS = {
    "the file as it is": (
        folder_of("WordPiece", "PreTrainedTokenizerFast", "bert", do_lower_case=True),
        ["The", "Cat"],
        "<s> The </s>:1 Cat:1",
    ),
    "a class that transformers lacks too": (
        folder_of("WordPiece", "UnheardOfTokenizer", "bert"),
        ["The"],
        "<s> The",
    ),
    "the model type's class": (
        folder_of("WordPiece", None, "electra"),
        ["The", "Cat"],
        "[CLS] the [SEP] cat:1 [SEP]:1",
    ),
    "the class in config.json": (
        folder_of("WordPiece") | {"config.json": {"tokenizer_class": "BertTokenizerFast"}},
        ["The"],
        "[CLS] the [SEP]",
    ),
    "a model type that overrules the class": (
        folder_of("ByteLevel", "RobertaTokenizer", "modernbert"),
        ["123"],
        "<s> 1 2 3",
    ),
    "BERT's settings": (
        folder_of("WordPiece", "BertTokenizer", do_lower_case=False, strip_accents=True),
        ["Cat é"],
        "[CLS] Cat e [SEP]",
    ),
    "RoBERTa's own template": (
        folder_of("ByteLevel", "RobertaTokenizer", add_prefix_space=True),
        ["cat", "dog"],
        "<s> Ġcat </s> </s> Ġdog </s>",
    ),
    "GPT-2 drops the step for digits": (
        folder_of("ByteLevel", "GPT2Tokenizer", "llama"),
        ["123"],
        "<s> 123",
    ),
    "tokenizer.json outranks add_eos_token": (
        folder_of("ByteLevel", "GPT2Tokenizer", add_eos_token=True),
        ["cat"],
        "<s> cat",
    ),
    "a bare vocabulary takes add_eos_token": (
        folder_of("ByteLevel", "Qwen2Tokenizer", bare=True, add_eos_token=True),
        ["cat 12"],
        f"cat Ġ 1 2 {END}",
    ),
    "Llama marks only the first word": (
        folder_of("BPE", "LlamaTokenizer"),
        ["cat</s>dog"],
        "<s> ▁cat </s> dog",
    ),
    "Llama's legacy": (
        folder_of("BPE", "LlamaTokenizer", legacy=True),
        ["cat</s>dog"],
        "<s> ▁cat </s> ▁dog",
    ),
    "Code Llama has no legacy": (
        folder_of("BPE", "CodeLlamaTokenizer", "llama", legacy=True),
        ["cat</s>dog"],
        "<s> ▁cat </s> dog",
    ),
    "bytes under Llama's name": (folder_of("ByteLevel", "LlamaTokenizer"), ["a cat"], "<s> a Ġcat"),
    "Gemma marks no first word": (folder_of("BPE", "GemmaTokenizer"), ["cat dog"], "<s> cat ▁dog"),
    "XLM-R splits at white space": (
        folder_of("Unigram", None, "xlm-roberta"),
        ["the  cat "],
        "<s> ▁the ▁cat </s>",
    ),
    "CamemBERT": (folder_of("Unigram", None, "camembert"), ["cat\n"], "<s> ▁cat </s>"),
    "ALBERT lowercases": (folder_of("Unigram", None, "albert"), ["Cat ``"], '<s> ▁cat ▁ "'),
    "DeBERTa": (
        folder_of("Unigram", None, "deberta-v2"),
        ["Cat ", "dog"],
        "[CLS] ▁Cat [SEP] ▁dog:1 [SEP]:1",
    ),
    "T5": (folder_of("Unigram", None, "t5"), ["cat", "dog"], "▁cat </s> ▁dog </s>"),
    "a token's configured flags": (
        folder_of("ByteLevel", "GPT2Tokenizer", added_tokens_decoder={2: STRIPPING_END}),
        ["a </s>"],
        "<s> a </s>",
    ),
    "a token with a role of the model's own": (
        folder_of("ByteLevel", image_token="[MASK]"),
        ["a[MASK]"],
        "<s> a [MASK]",
    ),
}

LEFT = {"direction": "Left", "max_length": 9, "strategy": "LongestFirst", "stride": 0}
TRAITS = {
    "none": (folder_of("WordPiece"), {}),
    "BERT's types": (folder_of("WordPiece", None, "bert"), {"token_types": True}),
    "DistilBERT has no types": (folder_of("WordPiece", "DistilBertTokenizer", "bert"), {}),
    "types taken away": (folder_of("WordPiece", None, "bert", model_input_names=["input_ids"]), {}),
    "types given": (
        folder_of("ByteLevel", None, "roberta", model_input_names=["input_ids", "token_type_ids"]),
        {"token_types": True},
    ),
    "a limit": (folder_of("WordPiece", model_max_length=77, max_len=5), {"max": 77}),
    "an older limit": (folder_of("WordPiece", max_len=5), {"max": 5}),
    "no limit, in 31 digits": (folder_of("WordPiece", model_max_length=int(1e30)), {}),
    "the side in tokenizer.json": (
        folder_of("WordPiece", spec={"truncation": LEFT}),
        {"left": True},
    ),
    "the configured side outranks it": (
        folder_of("WordPiece", spec={"truncation": LEFT}, truncation_side="right"),
        {},
    ),
    "a configured template": (folder_of("BPE", chat_template="a"), {"chat_template": True}),
    "a template's file": (folder_of("BPE") | {"chat_template.jinja": "a"}, {"chat_template": True}),
    "a named template's file": (
        folder_of("BPE") | {"additional_chat_templates/tools.jinja": "a"},
        {"chat_template": True},
    ),
}
USUAL_TRAITS = {"max": NO_LIMIT, "left": False, "token_types": False, "chat_template": False}


def request_of(texts):
    return dict(zip(["first", "second"], texts, strict=False))


def spell(files, tokens):
    vocabulary = files.get("vocab.json") or files["tokenizer.json"]["model"]["vocab"]
    names = [entry if isinstance(entry, str) else entry[0] for entry in vocabulary]
    return " ".join(names[id_] + f":{type_id}" * bool(type_id) for id_, type_id, *_ in tokens)


@pytest.mark.parametrize("name", TOKENS)
def test_a_class_gives_its_tokens(name, tmp_path):
    files, texts, expected = TOKENS[name]
    [reply] = encode(write_files(tmp_path, files), [request_of(texts)])
    assert spell(files, reply["tokens"]) == expected


@pytest.mark.parametrize("name", TRAITS)
def test_the_files_give_their_traits(name, tmp_path):
    files, expected = TRAITS[name]
    assert traits_of(write_files(tmp_path, files)) == USUAL_TRAITS | expected


def test_lowercasing_spares_special_tokens(tmp_path):
    files = folder_of("WordPiece", "BertTokenizer", do_lower_case=False)
    request = {"first": "The [SEP] Cat", "lowercase": True}
    [reply] = encode(write_files(tmp_path, files), [request])
    assert spell(files, reply["tokens"]) == "[CLS] the [SEP] cat [SEP]"


JAPANESE = {"config.json": {"model_type": "bert", "tokenizer_class": "BertJapaneseTokenizer"}}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (folder_of("WordPiece", bare=True) | JAPANESE, '"BertJapaneseTokenizer" is not supported'),
        (folder_of("WordPiece", "PhobertTokenizer", bare=True), '"PhobertTokenizer" is not'),
        (folder_of("Unigram", "NllbTokenizerFast"), '"NllbTokenizerFast" is not supported'),
        (folder_of("WordPiece", None, "roformer"), 'model_type "roformer" is not supported'),
        (folder_of("WordPiece", auto_map={"AutoTokenizer": [None, "a.B"]}), '"auto_map"'),
        (folder_of("WordPiece", auto_map=["a.B", None]), '"auto_map"'),
        (folder_of("WordPiece", "GPT2Tokenizer"), "needs a BPE model, and tokenizer.json has Word"),
        (folder_of("WordPiece", split_special_tokens=True), '"split_special_tokens" is not'),
        (folder_of("BPE", fast_tokenizer_files=["tokenizer.4.0.json"]), '"fast_tokenizer_files"'),
        (folder_of("BPE", None, "mistral", fix_mistral_regex=True), '"fix_mistral_regex" is not'),
        (folder_of("WordPiece", None, "bert", do_lower_case="no"), '"do_lower_case" must be true'),
        (folder_of("WordPiece", None, "bert", cls_token=None), 'needs a "cls_token"'),
        (folder_of("WordPiece", pad_token=0), '"pad_token" must be a string'),
        (folder_of("WordPiece", truncation_side="middle"), '"truncation_side" is "middle"'),
        (folder_of("WordPiece", model_max_length="long"), '"model_max_length" must be a number'),
        (folder_of("Unigram", None, "t5", extra_ids=10**9), '"extra_ids" is 1000000000'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_we_lack_is_refused_by_name(files, cause, tmp_path):
    result = load(write_files(tmp_path, files))
    assert result.returncode == 1
    assert cause in result.stderr


# Against transformers itself


@pytest.mark.full
@pytest.mark.unsanitized
def test_the_right_values_are_those_of_transformers(tmp_path):
    cases = [(files, [request_of(texts)]) for files, texts, _ in TOKENS.values()]
    cases += [(files, []) for files, _ in TRAITS.values()]
    jobs = [
        {"folder": write_files(tmp_path / str(number), files), "requests": requests}
        for number, (files, requests) in enumerate(cases)
    ]
    answers = iter(ask_transformers(jobs=jobs))
    for name, (files, _, expected) in TOKENS.items():
        assert spell(files, next(answers)["tokens"][0]) == expected, name
    for name, (_, expected) in TRAITS.items():
        assert next(answers)["traits"] == USUAL_TRAITS | expected, name


# The classes that must load, and the kinds of tokenizer that they are published with.
SUPPORTED = {
    "WordPiece": "Bert DistilBert ConvBert Electra DPRQuestionEncoder Funnel MPNet",
    "ByteLevel": "Roberta Deberta GPT2 CodeGen GPTNeoX Blenderbot Qwen2 Qwen3_5 Cohere CLIP Llama",
    "BPE": "Llama CodeLlama Gemma OpenAIGPT Herbert",
    "Unigram": "XLMRoberta Camembert Barthez Albert FNet RemBert BigBird DebertaV2 XLNet T5",
}
MODEL_TYPES = ["bert", "roberta", "llama", "qwen2", "qwen3", "modernbert", "mistral", "unheard-of"]
REFUSAL = (
    r'(tokenizer_class|model_type) "[^"]+" is not supported|tokenizer_class needs a|known to read'
)


def variations(rng, names):
    """Gives a kind, the two configurations, and whether the result may be refused."""

    def kinds_of(class_name):
        stem = re.sub("Tokenizer(Fast)?$", "", class_name or "")
        known = [kind for kind, stems in SUPPORTED.items() if stem in stems.split()]
        model = names["models"].get(class_name)
        return known or ([model] if model else ["WordPiece", "ByteLevel", "Unigram"])

    for class_name in names["models"]:
        for kind in kinds_of(class_name):
            yield kind, {"tokenizer_class": class_name}, {"model_type": "unheard-of"}, True
    for model_type, class_name in names["model_types"].items():
        kind = rng.choice(kinds_of(class_name))
        yield kind, {}, {"model_type": model_type}, True
        yield kind, {"tokenizer_class": "PreTrainedTokenizerFast"}, {"model_type": model_type}, True
        yield "ByteLevel", {"tokenizer_class": "RobertaTokenizer"}, {"model_type": model_type}, True

    for _ in range(900):
        kind = rng.choice(KINDS)
        stem = rng.choice([*SUPPORTED[kind].split(), "PreTrained"])
        name = {"tokenizer_class": stem + rng.choice(["Tokenizer", "TokenizerFast"])}
        model_type = rng.choice(MODEL_TYPES)
        may_refuse = model_type == "qwen2" and "BPE" not in kind and kind != "ByteLevel"
        if rng.random() < 0.8:
            yield kind, name, {"model_type": model_type}, may_refuse
        else:
            yield kind, {}, {"model_type": model_type} | name, may_refuse


@pytest.mark.full
@pytest.mark.unsanitized
def test_varied_folders_give_the_tokens_of_transformers_or_are_refused(tmp_path):
    rng = random.Random(0)
    jobs = []
    for number, (*variation, may_refuse) in enumerate(variations(rng, ask_transformers("names"))):
        files = random_files(rng, *variation)
        folder = write_files(tmp_path / str(number), files)
        if (result := load(folder)).returncode == 0:
            jobs.append({"folder": folder, "requests": tiny_requests(rng)})
        else:
            assert may_refuse or "tokenizer.json" not in files, result.stderr
            assert re.search(REFUSAL + "|is not in the vocabulary", result.stderr), result.stderr

    # Where transformers fails there is no answer to differ from.
    pairs = [(j, a) for j, a in zip(jobs, ask_transformers(jobs=jobs), strict=True) if "class" in a]
    differences = [found for job, answer in pairs if (found := difference(**job, theirs=answer))]
    assert not differences, f"{len(differences)} of {len(pairs)}:\n" + "\n".join(differences[:30])
    assert len(pairs) > 1200


@pytest.mark.full
@pytest.mark.unsanitized
def test_real_tokenizers_give_the_tokens_of_transformers():
    names = [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "Xenova/all-MiniLM-L6-v2",
        "intfloat/e5-small-v2",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "distilbert/distilbert-base-uncased",
        "google-bert/bert-base-cased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "facebook/bart-large-mnli",
        "answerdotai/ModernBERT-base",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "openai-community/gpt2",
        "google-t5/t5-small",
        "google/flan-t5-small",
    ]
    jobs = []
    for folder in map(download, names):
        requests = list(random_requests(library_of(folder), 200))
        lowercased = [request | {"lowercase": True} for request in requests[:50]]
        jobs.append({"folder": folder, "requests": requests + lowercased})

    for job, answer in zip(jobs, ask_transformers(jobs=jobs), strict=True):
        assert "error" not in answer, answer
        assert difference(**job, theirs=answer) is None
