"""tensorctl pull: which files it takes, faults on the way, and the cache that it shares."""

import dataclasses
import json
import os
import resource
import shutil
import urllib.request

import client
import filelock
import huggingface_hub
import pytest
from client import Answer, Mock
from daemon import PATIENCE_S
from mock_hub import (
    EMBEDDER,
    MODEL,
    PLAIN,
    TOKENIZER,
    UNNEEDED,
    WEIGHTS,
    checksum,
    config,
    modules,
    small_files,
)

WEIGHTS_SUM = checksum("model.safetensors", WEIGHTS)
TOKEN = "hf_made_up_for_this_test"


def pull(hub, *flags, model=MODEL, env=None, **options):
    return client.run("pull", model, *flags, env=hub.env | (env or {}), **options)


def refusal(hub, *flags, **options):
    return pull(hub, *flags, status=1, **options)[1]


def spoil_weights(hub, times=None, **changes):
    """Changes the first answers, or all, that carry the weights."""

    def tamper(request, answer):
        count = len(hub.downloads("model.safetensors"))
        if request.path.endswith("model.safetensors") and count <= (times or count):
            return dataclasses.replace(answer, **changes)

    hub.tamper = tamper


def spoil_listing(hub, **changes):
    def tamper(request, answer):
        for row in answer.body if "/tree/" in request.path else []:
            if row["path"] == "model.safetensors":
                row["lfs"] |= changes

    hub.tamper = tamper


def ranges(hub):
    return [request.headers["Range"] for request in hub.downloads("model.safetensors")]


def python_options(hub):
    return {"cache_dir": hub.cache, "endpoint": hub.url, "token": False}


def index(*shards):
    weights = {f"w{i}": shard for i, shard in enumerate(shards)}
    return {"model.safetensors.index.json": json.dumps({"weight_map": weights}).encode()}


LAYOUTS = {
    "embedder": (EMBEDDER, UNNEEDED),
    "empty file": (PLAIN | {"added_tokens.json": b""}, {}),
    "shards": (
        TOKENIZER
        | index("a 1#.safetensors", "b.safetensors", "a 1#.safetensors")
        | small_files("a 1#.safetensors", "b.safetensors"),
        small_files("c.safetensors", "model.onnx"),
    ),
    "vocab.txt": (config() | small_files("vocab.txt", "model.safetensors"), {}),
    "merges": (config() | small_files("vocab.json", "merges.txt", "model.safetensors"), {}),
    "onnx": (
        TOKENIZER | small_files("model.onnx", "model.onnx.data"),
        small_files("onnx/model.onnx", "pytorch_model.bin"),
    ),
    "onnx folder": (
        TOKENIZER | small_files(*(f"onnx/model.onnx{end}" for end in ("", "_data", "_data_1"))),
        small_files("onnx/model_int8.onnx"),
    ),
    "an architecture that we lack": (
        TOKENIZER | config("funnel") | small_files("onnx/model.onnx"),
        small_files("model.safetensors"),
    ),
    "quantized": (
        TOKENIZER | config(quantization_config={"bits": 4}) | small_files("model.onnx"),
        index("a.safetensors") | small_files("a.safetensors"),
    ),
    "own tokenizer": (PLAIN | config(auto_map={"AutoTokenizer": ["a.B", None]}), UNNEEDED),
    "no modules.json": (
        PLAIN
        | small_files("1_Pooling/config.json", "2_Dense/config.json", "chat_template.jinja")
        | small_files("additional_chat_templates/query.jinja"),
        small_files("sparse_linear.pt", "model.fp16.safetensors", "head.safetensors"),
    ),
    "modules with weights": (
        PLAIN
        | {"modules.json": modules(Transformer="", LayerNorm="1", Other="2")}
        | small_files(
            *(f"{n}/{file}" for n in "12" for file in ("config.json", "model.safetensors"))
        )
        | small_files("chat_template.jinja"),
        small_files("1_Pooling/config.json"),
    ),
    "static embedding": (
        {"modules.json": modules(StaticEmbedding="0")}
        | small_files("0/tokenizer.json", "0/model.safetensors"),
        small_files("onnx/model.onnx"),
    ),
    "Model2Vec": (
        {"modules.json": modules(StaticEmbedding=".", Normalize="1_Normalize")}
        | small_files("tokenizer.json", "model.safetensors"),
        small_files("config.json", "vocab.txt", "onnx/model.onnx"),
    ),
    "module folders": (
        {"modules.json": modules(Transformer="0_Transformer", Dense="2_Dense")}
        | {f"0_Transformer/{name}": content for name, content in PLAIN.items()}
        | small_files("2_Dense/config.json", "2_Dense/model.safetensors"),
        small_files("2_Dense/pytorch_model.bin"),
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_the_needed_files_come_and_then_suffice_offline(hub, layout):
    needed, unneeded = LAYOUTS[layout]
    hub.files = unneeded | needed
    assert pull(hub)[0] == f"{hub.snapshot}\n"
    assert hub.cached() == needed

    hub.requests.clear()
    assert pull(hub, env=hub.offline)[0] == f"{hub.snapshot}\n"
    assert not hub.requests


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (TOKENIZER | small_files("pytorch_model.bin"), "call save_pretrained(FOLDER)"),
        (
            PLAIN
            | {"modules.json": modules(Dense="d")}
            | small_files("d/config.json", "d/pytorch_model.bin"),
            "(d/pytorch_model.bin) are a pickle",
        ),
        (TOKENIZER, "it has no model.safetensors or model.onnx"),
        (TOKENIZER | index("gone.safetensors"), "it has no gone.safetensors"),
        (PLAIN | {"modules.json": modules(Pooling="p")}, "it has no p/config.json"),
        (PLAIN | {"modules.json": b"[{"}, "modules.json, line 1"),
    ],
)
def test_a_repository_that_cannot_be_served_is_refused(hub, files, message):
    hub.files = files
    assert message in refusal(hub)
    assert not hub.downloads(".bin")
    assert not (hub.repository / "refs").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (config("funnel"), "its model_type is 'funnel', and tensord builds embedders"),
        (config(auto_map={"AutoModel": "a.B"}), "Python code of its own"),
        (config(quantization_config={"bits": 4}), "it has a quantization_config"),
        (small_files("adapter_config.json"), "it holds an adapter"),
        ({"modules.json": modules(LayerNorm="n")}, "it has no n/config.json"),
    ],
)
def test_a_model_that_cannot_be_built_is_refused_before_its_weights(hub, files, message):
    hub.files = PLAIN | files
    assert message in refusal(hub)
    assert not hub.downloads(".safetensors")


@pytest.mark.parametrize("name", ["../../../../out", "a/../../../../../out", "/out", "a//b", "a\n"])
def test_a_file_name_cannot_leave_the_folder(hub, tmp_path, name):
    for files in (index(name), {"modules.json": modules(Pooling=name)}):
        hub.files = TOKENIZER | files | small_files(name, f"{name}/config.json")
        assert "not inside its folder" in refusal(hub)
    assert not list(tmp_path.rglob("out"))


def test_a_checksum_or_a_commit_cannot_be_a_path(hub):
    spoil_listing(hub, oid="../" + WEIGHTS_SUM[3:])
    assert "lists no valid size and checksum" in refusal(hub)
    hub.commit = "../" + hub.commit[3:]
    assert "no valid commit" in refusal(hub)


@pytest.mark.parametrize(
    "model",
    ["", "..", "../a", "/a", "a/", "a/b/c", "a--b", "a b", "a@", "a@../b", "a@b?", "a" * 300],
)
def test_a_bad_id_is_refused(hub, model):
    assert "is not a model id" in refusal(hub, model=model)
    assert not hub.requests


def test_a_second_pull_takes_only_what_changed(hub):
    pull(hub)
    hub.requests.clear()
    assert pull(hub)[1] == ""
    assert not hub.downloads()

    hub.commit = "d1" * 20
    hub.files |= config("roberta")
    pull(hub)
    assert len(hub.downloads()) == 1
    assert hub.cached() == EMBEDDER | config("roberta")
    assert (hub.repository / "refs/main").read_text() == hub.commit


def test_a_failed_update_leaves_the_old_snapshot_in_use(hub):
    old, _ = pull(hub)
    hub.commit = "d1" * 20
    hub.files["model.safetensors"] = b"new"
    spoil_weights(hub, status=500)
    assert "model.safetensors: " + hub.url + " answered 500" in refusal(hub, "--retries=0")
    assert pull(hub, env=hub.offline)[0] == old


def test_the_cached_copy_serves_while_the_hub_is_down(hub):
    folder, _ = pull(hub)
    hub.tamper = lambda *_: Answer(status=503)
    output, log = pull(hub, "--retries=0")
    assert output == folder
    assert "keeping the cached copy" in log


def test_revisions(hub):
    pull(hub, model=f"{MODEL}@{hub.commit}")
    assert not (hub.repository / "refs").exists()
    pull(hub, model=f"{MODEL}@refs/pr/1")
    assert (hub.repository / "refs/refs/pr/1").read_text() == hub.commit
    assert "no such revision" in refusal(hub, model=f"{MODEL}@v2")
    assert "HF_HUB_OFFLINE forbids" in refusal(hub, env=hub.offline)


def test_a_deleted_or_shortened_blob_comes_again(hub):
    pull(hub)
    os.truncate(hub.repository / "blobs" / WEIGHTS_SUM, 10)
    (hub.snapshot / "config.json").resolve().unlink()
    pull(hub)
    assert hub.cached() == EMBEDDER


def test_broken_connections_resume(hub):
    spoil_weights(hub, cut=100_000)
    pull(hub, "--retries=1")
    assert ranges(hub) == [None, "bytes=100000-", "bytes=200000-"]
    assert hub.cached() == EMBEDDER


def test_a_later_run_resumes(hub):
    spoil_weights(hub, times=1, cut=1000)
    assert "model.safetensors" in refusal(hub, "--retries=0")
    assert "model.safetensors" not in hub.cached()
    pull(hub)
    assert ranges(hub) == [None, "bytes=1000-"]
    assert hub.cached() == EMBEDDER
    assert not list(hub.repository.rglob("*.incomplete"))


@pytest.mark.parametrize("size", [1000, len(WEIGHTS), len(WEIGHTS) + 1])
@pytest.mark.parametrize("knows_ranges", [True, False])
def test_a_damaged_partial_file_is_replaced(hub, size, knows_ranges):
    (hub.repository / "blobs").mkdir(parents=True)
    (hub.repository / "blobs" / f"{WEIGHTS_SUM}.incomplete").write_bytes(bytes(size))
    if not knows_ranges:
        spoil_weights(hub, body=WEIGHTS, status=200, headers={})
    pull(hub)
    assert hub.cached() == EMBEDDER


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda body: body[::-1], "but the hub lists"), (lambda body: body + b"!", "more came")],
)
def test_wrong_bytes_never_reach_the_cache(hub, name, spoil, message):
    path = f"{hub.commit}/{name}"
    hub.tamper = lambda request, answer: request.path.endswith(path) and Answer(spoil(answer.body))
    assert message in refusal(hub)
    assert name not in hub.cached()
    assert not (hub.repository / "blobs" / checksum(name, hub.files[name])).exists()


def test_busy_answers_are_retried_and_their_text_is_not_stored(hub):
    spoil_weights(hub, times=2, status=429, body=b"slow down")
    pull(hub)
    assert ranges(hub) == [None] * 3
    assert hub.cached() == EMBEDDER


@pytest.mark.parametrize(
    ("status", "code", "token", "message"),
    [
        (401, "RepoNotFound", "", "private or gated and needs HF_TOKEN"),
        (401, "", TOKEN, "is not valid"),
        (403, "GatedRepo", TOKEN, "accept its terms"),
        (403, "", TOKEN, "access is denied"),
        (404, "", TOKEN, "check the spelling"),
        (200, "", TOKEN, "did not answer in JSON"),
    ],
)
def test_refusals_say_what_to_do(hub, status, code, token, message):
    hub.tamper = lambda *_: Answer(f"bad {token}".encode(), status, {"X-Error-Code": code})
    log = refusal(hub, env={"HF_TOKEN": token})
    assert f"cannot pull {MODEL}" in log
    assert message in log
    assert TOKEN not in log
    assert len(hub.requests) == 1


@pytest.mark.parametrize("in_file", [False, True])
def test_the_token_reaches_the_hub_but_not_where_it_redirects(hub, in_file):
    hub.cache.mkdir(parents=True)
    (hub.cache.parent / "token").write_text(f"{TOKEN}\r\n" if in_file else "outranked")
    with Mock(lambda _: Answer(WEIGHTS)) as store:
        spoil_weights(hub, status=302, body=b"moved", headers={"Location": store.url})
        assert TOKEN not in "".join(pull(hub, env={} if in_file else {"HF_TOKEN": TOKEN}))

    assert {request.headers["Authorization"] for request in hub.requests} == {f"Bearer {TOKEN}"}
    assert [request.headers["Authorization"] for request in store.requests] == [None]
    assert hub.cached() == EMBEDDER


def test_a_token_cannot_add_headers(hub):
    log = refusal(hub, env={"HF_TOKEN": f"{TOKEN}\r\nMore: 1"})
    assert "is not one word" in log
    assert TOKEN not in log


def test_a_file_too_large_for_the_disk_is_not_begun(hub):
    spoil_listing(hub, size=10**18)
    assert "needs 1.0 EB more" in refusal(hub)
    assert not hub.downloads("model.safetensors")


def test_a_failed_write_is_reported_and_resumes(hub):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    assert ".incomplete: File too large" in refusal(hub, preexec_fn=limit)
    pull(hub)
    assert ranges(hub) == [None, "bytes=200000-"]


def test_it_waits_for_the_python_library_s_lock(hub):
    lock = filelock.FileLock(hub.cache / ".locks" / hub.repository.name / f"{WEIGHTS_SUM}.lock")
    lock.acquire()
    with client.start("pull", MODEL, env=hub.env) as process:
        try:
            assert any(b"waiting for another download" in line for line in process.stderr)
            (hub.repository / "blobs" / WEIGHTS_SUM).write_bytes(WEIGHTS)
        finally:
            lock.release()
        assert process.wait(PATIENCE_S) == 0
    assert not hub.downloads("model.safetensors")
    assert hub.cached() == EMBEDDER


def test_pulls_at_once_download_each_file_once(hub):
    for process in [client.start("pull", MODEL, env=hub.env) for _ in range(4)]:
        _, log = process.communicate(timeout=PATIENCE_S)
        assert process.returncode == 0, log
    assert len(hub.downloads()) == len(EMBEDDER)
    assert hub.cached() == EMBEDDER


def test_progress_is_a_bar_only_on_a_terminal(hub):
    log = pull(hub)[1]
    assert "model.safetensors: 300.0 kB in " in log
    assert "\r" not in log

    shutil.rmtree(hub.cache)
    assert "model.safetensors: [ " in client.terminal_log("pull", MODEL, env=hub.env)
    shutil.rmtree(hub.cache)
    assert pull(hub, "--quiet")[1] == ""


def test_the_python_library_finds_what_was_pulled(hub, tmp_path):
    pull(hub)
    moved = hub.cache.rename(tmp_path / "moved")
    for name, content in EMBEDDER.items():
        path = huggingface_hub.hf_hub_download(MODEL, name, cache_dir=moved, local_files_only=True)
        with open(path, "rb") as file:
            assert file.read() == content
    absent = huggingface_hub.try_to_load_from_cache(MODEL, "added_tokens.json", moved)
    assert absent is huggingface_hub._CACHED_NO_EXIST
    assert not huggingface_hub.scan_cache_dir(moved).warnings

    moved.rename(hub.cache)
    hub.requests.clear()
    huggingface_hub.snapshot_download(MODEL, **python_options(hub))
    assert len(hub.downloads()) == len(UNNEEDED)


@pytest.mark.parametrize("files", [EMBEDDER, PLAIN], ids=["embedder", "plain"])
@pytest.mark.parametrize("keeps_listing", [True, False], ids=["new library", "old library"])
def test_a_whole_snapshot_from_python_needs_no_network(hub, files, keeps_listing):
    hub.files = files | UNNEEDED
    huggingface_hub.snapshot_download(MODEL, **python_options(hub))
    if not keeps_listing:
        shutil.rmtree(hub.repository / "trees")
    assert pull(hub, env=hub.offline)[0] == f"{hub.snapshot}\n"


@pytest.mark.parametrize(
    "missing",
    ["model.safetensors", "modules.json", "1_Pooling/config.json", "sentence_bert_config.json"],
)
@pytest.mark.parametrize("keeps_listing", [True, False], ids=["new library", "old library"])
def test_part_of_a_snapshot_does_not_count_and_is_completed(hub, missing, keeps_listing):
    names = [name for name in EMBEDDER if name != missing]
    huggingface_hub.snapshot_download(MODEL, allow_patterns=names, **python_options(hub))
    if not keeps_listing:
        shutil.rmtree(hub.repository / "trees")
    assert missing in refusal(hub, env=hub.offline)

    hub.requests.clear()
    pull(hub)
    assert len(hub.downloads()) == 1
    assert hub.cached() == EMBEDDER


def test_python_s_marker_proves_that_there_is_no_modules_json(hub):
    hub.files = PLAIN
    for name in PLAIN:
        huggingface_hub.hf_hub_download(MODEL, name, **python_options(hub))
    assert "modules.json has not been downloaded" in refusal(hub, env=hub.offline)

    with pytest.raises(huggingface_hub.errors.EntryNotFoundError):
        huggingface_hub.hf_hub_download(MODEL, "modules.json", **python_options(hub))
    assert pull(hub, env=hub.offline)[0] == f"{hub.snapshot}\n"


def test_a_real_model(tmp_path):
    model, endpoint = "sentence-transformers/all-MiniLM-L6-v2", huggingface_hub.constants.ENDPOINT
    if huggingface_hub.is_offline_mode():
        pytest.skip("HF_HUB_OFFLINE is set")
    try:
        urllib.request.urlopen(f"{endpoint}/api/models/{model}", timeout=10).close()
    except OSError as error:
        pytest.skip(f"{endpoint} cannot be reached: {error}")

    client.run("pull", model, env={"HF_HOME": str(tmp_path), "HF_ENDPOINT": endpoint})
    cache = tmp_path / "hub"
    pooling = huggingface_hub.try_to_load_from_cache(model, "1_Pooling/config.json", cache)
    with open(pooling) as file:
        assert json.load(file)["pooling_mode_mean_tokens"]
    assert 90e6 < huggingface_hub.scan_cache_dir(cache).size_on_disk < 92e6
    shutil.rmtree(cache)
