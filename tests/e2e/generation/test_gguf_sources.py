"""Each way to name a GGUF file: by its path, by a hub id with a type, and in a repository."""

import shutil

import pytest
from daemon import Daemon, failed_start
from decoder_checks import assert_scores_a_prompt, references
from decoder_gguf import GGUF_KEYS, gguf_contents, write_gguf
from decoders import DECODERS
from mock_hub import MODEL


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """One model, whole and in three parts."""
    folder = tmp_path_factory.mktemp("files")
    contents = gguf_contents(DECODERS["qwen2"], GGUF_KEYS["qwen2"])
    write_gguf(folder / "tiny-1.5b-F32.gguf", contents)
    write_gguf(folder / "split-F16.gguf", contents, split_max_tensors=10)
    return folder


def assert_serves(daemon, *names):
    for name in names:
        assert_scores_a_prompt(daemon, name, references()["qwen2"])


def test_a_file_is_named_by_its_stem_and_needs_no_extension(files, tmp_path):
    blob = shutil.copy(files / "tiny-1.5b-F32.gguf", tmp_path / "sha256-0123")
    sources = [files / "tiny-1.5b-F32.gguf", files / "split-F16-00001-of-00003.gguf", blob]
    with Daemon(*(f"--model={source}" for source in sources), "--device=cpu") as daemon:
        assert_serves(daemon, "tiny-1.5b-F32", "split-F16", "sha256-0123")


def test_a_mistyped_file_is_not_looked_for_on_the_hub(hub):
    assert "cannot open models/tiny.gguf" in failed_start("--model=models/tiny.gguf", env=hub.env)
    assert not hub.requests


def test_a_type_is_pulled_and_then_served_offline(files, hub):
    hub.files = {path.name: path.read_bytes() for path in files.iterdir()}
    flags = [f"--model={MODEL}:F32", f"--model=parts={MODEL}:f16@main", "--device=cpu"]
    for env in (hub.env, hub.offline):
        with Daemon(*flags, env=env) as daemon:
            assert_serves(daemon, f"{MODEL}:F32", "parts")
    assert len(hub.downloads()) == len(hub.files)
    assert "The types are: F" in failed_start(f"--model={MODEL}", env=hub.env)


def test_a_repository_serves_the_one_file_of_a_version(files, tmp_path):
    def put(name, pattern, more=()):
        folder = tmp_path / name / "1"
        folder.mkdir(parents=True)
        for path in files.glob(pattern):
            shutil.copy(path, folder)
        for other in more:
            (folder / other).write_text("{}")

    put("whole", "tiny*", ["mmproj-F16.gguf", "config.json"])
    put("parts", "split*")
    put("both", "*")
    put("chosen", "*")
    (tmp_path / "chosen/config.pbtxt").write_text(
        'default_model_filename: "tiny-1.5b-F32.gguf" platform: "tensord_generator"'
        " model_transaction_policy { decoupled: true }"
    )

    with Daemon("--model-repository", tmp_path, "--device=cpu") as daemon:
        assert_serves(daemon, "whole", "parts", "chosen")
        index = daemon.request("POST", "/v2/repository/index").json()
        [reason] = [entry["reason"] for entry in index if entry["name"] == "both"]
        assert "choose one with default_model_filename" in reason
        config = daemon.request("GET", "/v2/models/whole/config").json()
        assert config["platform"] == "tensord_generator"
