"""tensorctl pull ORG/NAME:TYPE, and the files that only a language model needs."""

import huggingface_hub
import pytest
from mock_hub import MODEL, PLAIN, config, small_files
from test_hub import PLAIN_LACKS, RESOLVE, result, start, write_older_pull
from test_tensorctl_pull import pull, python_options, refusal

PARTS = [f"BF16/Tiny-1.5B-BF16-0000{part}-of-00002.gguf" for part in (1, 2)]
REPOSITORY = small_files(
    "README.md",
    "imatrix_tiny.gguf",
    "mmproj-F16.gguf",
    "Tiny-1.5B-Q4_K_M.gguf",
    "Tiny-1.5B-Q4_K_S-imat.gguf",
    "tiny-1.5b.q4_0.gguf",
    "tiny_f16.GGUF",
    "Tiny-1.5B-Q6_K.gguf",
    "Tiny-1.5B-UD-Q6_K.gguf",
    "tiny-q8_0-00001-of-00002.gguf",
    "tiny-q8_0-00002-of-00002.gguf",
    "tiny-q8_0.gguf",
    *PARTS,
)
TYPES = "The types are: Q4_K_M Q4_K_S q4_0 f16 Q6_K q8_0 BF16\n"

needs_resolver = pytest.mark.skipif(
    not RESOLVE.exists(), reason="`scripts/build test-programs` builds hub-resolve"
)


def path_of(hub, type_, **options):
    return pull(hub, model=f"{MODEL}:{type_}", **options)[0].strip()


@pytest.mark.parametrize(
    ("type_", "files"),
    [
        ("Q4_K_M", ["Tiny-1.5B-Q4_K_M.gguf"]),
        ("q4_k_s", ["Tiny-1.5B-Q4_K_S-imat.gguf"]),
        ("Q4_0@refs/pr/1", ["tiny-1.5b.q4_0.gguf"]),
        ("F16", ["tiny_f16.GGUF"]),
        ("Q8_0", ["tiny-q8_0.gguf"]),
        ("BF16", PARTS),
        ("Tiny-1.5B-UD-Q6_K", ["Tiny-1.5B-UD-Q6_K.gguf"]),
        ("Tiny-1.5B-Q6_K.gguf", ["Tiny-1.5B-Q6_K.gguf"]),
    ],
)
def test_a_type_brings_its_file_alone_and_then_works_offline(hub, type_, files):
    hub.files = REPOSITORY
    assert path_of(hub, type_) == str(hub.snapshot / files[0])
    assert hub.cached() == {name: REPOSITORY[name] for name in files}

    hub.requests.clear()
    assert path_of(hub, type_, env=hub.offline) == str(hub.snapshot / files[0])
    assert not hub.requests


@pytest.mark.parametrize(
    ("files", "suffix", "message"),
    [
        (REPOSITORY, ":Q5_K_M", f"it has no GGUF file of type Q5_K_M. {TYPES}"),
        (REPOSITORY, ":K_M", TYPES),
        (REPOSITORY, "", f"so name one as {MODEL}:TYPE. {TYPES}"),
        (REPOSITORY | config("llama"), "", TYPES),
        (REPOSITORY, ":Q6_K", f"as in {MODEL}:Tiny-1.5B-Q6_K or {MODEL}:Tiny-1.5B-UD-Q6_K"),
        (PLAIN | config("mamba", architectures=["MambaForCausalLM"]), "", "tensord generates with"),
        (PLAIN, ":Q8_0", "it has no GGUF files; leave out the :Q8_0"),
        (REPOSITORY, ":", "is not a model id"),
        (REPOSITORY, ":../Q8_0", "is not a model id"),
        (small_files("../Q8_0.gguf"), ":Q8_0", "it has no GGUF files"),
    ],
)
def test_a_refusal_says_what_there_is(hub, files, suffix, message):
    hub.files = files
    assert message in refusal(hub, model=MODEL + suffix)
    assert not hub.downloads(".gguf")


def test_a_model_is_whole_only_with_all_its_parts(hub):
    hub.files = small_files(PARTS[0])
    assert f"it has no {PARTS[1]}" in refusal(hub, model=f"{MODEL}:BF16")

    hub.files, hub.commit = REPOSITORY, "1" * 40
    path_of(hub, "BF16")
    (hub.snapshot / PARTS[1]).unlink()
    assert "no complete copy" in refusal(hub, model=f"{MODEL}:BF16", env=hub.offline)
    assert "type Q8_0 has been downloaded" in refusal(hub, model=f"{MODEL}:Q8_0", env=hub.offline)


def test_a_pull_at_a_newer_commit_hides_nothing_that_was_pulled_before(hub):
    hub.files = REPOSITORY | PLAIN
    pulls = {}
    for digit, model in enumerate([f"{MODEL}:Q4_K_M", MODEL, f"{MODEL}:Q8_0", f"{MODEL}:Q4_0"]):
        hub.commit = str(digit) * 40
        pulls[model] = pull(hub, model=model)[0]
    assert {model: pull(hub, model=model, env=hub.offline)[0] for model in pulls} == pulls

    assert hub.commit in path_of(hub, "q4_k_m")
    assert hub.commit in path_of(hub, "Q4_K_M", env=hub.offline)
    assert not huggingface_hub.scan_cache_dir(hub.cache).warnings


def test_the_python_library_shares_the_files(hub):
    hub.files = REPOSITORY
    ours = path_of(hub, "Q4_K_M")
    options = python_options(hub)
    assert ours == huggingface_hub.hf_hub_download(
        MODEL, "Tiny-1.5B-Q4_K_M.gguf", local_files_only=True, **options
    )
    theirs = huggingface_hub.hf_hub_download(MODEL, "tiny-q8_0.gguf", **options)
    assert path_of(hub, "Q8_0", env=hub.offline) == theirs


@needs_resolver
def test_the_daemon_pulls_a_type_that_is_missing(hub):
    hub.files = REPOSITORY
    assert result(start(hub.env, f"{MODEL}:BF16")) == f"200 {hub.snapshot / PARTS[0]}"
    assert "The types are" in result(start(hub.env, f"{MODEL}:Q2_K"))


CAUSAL = PLAIN | config("llama", architectures=["LlamaForCausalLM"])
GENERATION = small_files("generation_config.json")


@pytest.mark.parametrize(
    ("model_type", "class_name"),
    [
        ("llama", "LlamaForCausalLM"),
        ("gemma3", "Gemma3ForConditionalGeneration"),
        ("gpt2", "GPT2LMHeadModel"),
        ("t5", "T5ForConditionalGeneration"),
        ("bart", "BartForConditionalGeneration"),
    ],
)
def test_a_checkpoint_comes_with_what_generation_needs(hub, model_type, class_name):
    causal = PLAIN | config(model_type, architectures=[class_name])
    templates = small_files("chat_template.jinja", "additional_chat_templates/tool_use.jinja")
    hub.files = causal | GENERATION | templates | REPOSITORY
    pull(hub)
    assert hub.cached() == causal | GENERATION | templates


@needs_resolver
def test_an_older_pull_of_a_language_model_opens_and_is_completed_when_online(hub, capfd):
    rare = ["1_Pooling/config.json", "2_Dense/config.json", "chat_template.jinja"]
    write_older_pull(hub, CAUSAL, PLAIN_LACKS + rare)
    hub.files = CAUSAL | GENERATION
    assert result(start(hub.offline)) == f"200 {hub.snapshot}"
    assert "has generation_config.json" in capfd.readouterr().err

    assert result(start(hub.env)) == f"200 {hub.snapshot}"
    assert hub.cached() == hub.files
    assert len(hub.downloads()) == 1


@needs_resolver
def test_a_copy_of_a_language_model_with_only_its_export_is_complete(hub):
    export = small_files("onnx/model.onnx")
    hub.files = PLAIN | config("gpt2", architectures=["GPT2LMHeadModel"]) | export
    huggingface_hub.snapshot_download(MODEL, ignore_patterns="*.safetensors", **python_options(hub))
    assert result(start(hub.offline)) == f"200 {hub.snapshot}"
