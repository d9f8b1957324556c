"""Checkpoints against sentence-transformers and transformers, whose results are recorded in
tests/fixtures: tiny random ones of every architecture, and public ones."""

import json
import select
import shutil
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from checkpoints import public_source
from daemon import Daemon, wait_until
from serving import hub_file, infer, plan_of, queued_together, refusal, same_bits, texts
from wire import Peer, one_stream_flags, post

FIXTURES = Path(__file__).parents[2] / "fixtures"
TINY = sorted(folder.name for folder in (FIXTURES / "checkpoints").iterdir())
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def public(path):
    name = path.stem.replace("--", "/")
    return pytest.param(name, marks=[] if name == MINILM else [pytest.mark.full])


def reference(name):
    return json.loads((FIXTURES / "references" / f"{name.replace('/', '--')}.json").read_text())


def assert_matches(daemon, model, cases, bounds):
    for case in cases:
        inputs = {name: texts(case[name]) for name in ("text", "text_pair") if name in case}
        [(output, got)] = infer(
            daemon.client(), model, inputs, **case.get("parameters", {})
        ).items()
        np.testing.assert_allclose(got, case["result"], rtol=0, atol=bounds[output])


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    flags = [flag for name in TINY for flag in ("--model", FIXTURES / "checkpoints" / name)]
    with Daemon(*flags, *one_stream_flags(tmp_path_factory.mktemp("slow"))) as daemon:
        yield daemon


@pytest.mark.parametrize("name", TINY)
def test_tiny_checkpoints(tiny, name):
    cases = json.loads((FIXTURES / "checkpoints" / name / "expected.json").read_text())
    assert_matches(tiny, name, cases, {"embedding": 1e-4, "logits": 1e-4})


@pytest.mark.parametrize("name", [public(path) for path in sorted(FIXTURES.glob("references/*"))])
def test_public_checkpoints_by_id(name, tmp_path):
    hub_file(name, "config.json")
    with Daemon("--model", f"{name}={public_source(name, tmp_path)}") as daemon:
        assert_matches(daemon, name, reference(name), {"embedding": 1e-4, "logits": 1e-3})

        for case in reference(name):
            if "truncated" in case:
                text = {"name": "text", "datatype": "BYTES", "shape": [len(case["text"])]}
                body = {"inputs": [text | {"data": case["text"]}]}
                reply = daemon.request("POST", f"/v2/models/{name}/infer", body)
                assert reply.headers["Tensord-Truncated-Inputs"] == str(case["truncated"])


def test_a_folder_with_onnx_and_a_tokenizer(tmp_path):
    names = ["config.json", "tokenizer.json", "tokenizer_config.json", "modules.json"]
    for name in [*names, "sentence_bert_config.json", "1_Pooling/config.json", "onnx/model.onnx"]:
        source = hub_file("Xenova/all-MiniLM-L6-v2" if name.endswith(".onnx") else MINILM, name)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).symlink_to(source)

    with Daemon("--model", f"m={tmp_path}") as daemon:
        assert_matches(daemon, "m", reference(MINILM), {"embedding": 1e-4})


def test_a_checkpoint_reaches_the_plan_of_its_export():
    with Daemon(
        "--model", FIXTURES / "checkpoints" / "bert-embedder", "--log-level", "debug"
    ) as daemon:
        ops = [step["op"] for step in plan_of(daemon, "bert-embedder")]
    layer = ["linear", "attention", "linear", "layer_norm", "linear", "linear", "layer_norm"]
    assert ops == ["embedding", "embedding", *layer, *layer, "reduce", "unpack"]  # for /embed_all


@pytest.mark.threads
@pytest.mark.parametrize("name", TINY)
def test_a_text_keeps_its_bits_in_any_company(tiny, name):
    sentences = ["the lazy fox " * count for count in range(1, 9)]
    calls = [partial(infer, model=name, inputs={"text": texts(sentences[i:])}) for i in range(8)]
    together = queued_together(tiny, name, calls)

    for sentence, result in zip(sentences, together, strict=True):
        alone = infer(tiny.client(), name, {"text": texts([sentence])})
        assert same_bits(alone, {output: rows[:1] for output, rows in result.items()})


def test_vectors_are_cut_and_then_normalized(tiny):
    embed = partial(infer, tiny.client(), "bert-embedder", {"text": texts(["fox", "dog"])})
    raw = embed(normalize=False)["embedding"][:, :5]
    unit = raw / np.linalg.norm(raw, axis=1, keepdims=True)
    np.testing.assert_allclose(embed(dimensions=5)["embedding"], unit, atol=1e-6)


def test_truncation_from_the_left_keeps_the_end(tiny):
    embed = partial(infer, tiny.client(), "qwen2-embedder", truncation_direction="Left")
    end = " fox" * 100
    assert same_bits(embed({"text": texts(["a" + end])}), embed({"text": texts(["the dog" + end])}))


@pytest.mark.parametrize(
    ("inputs", "parameters", "message"),
    [
        ({"text": texts(["a", "fox " * 99])}, {"truncate": False}, "input 1: it is longer than"),
        ({"text": texts(["a"])}, {"dimensions": 17}, "is 17, but must be 1 to 16"),
        ({"text": texts(["a"])}, {"prompt_name": "x"}, "no prompt 'x'; it has '"),
        ({"text": texts(["a"]), "text_pair": texts(["a", "b"])}, {}, "they must be as many"),
        ({"text": np.zeros(3, np.int64)}, {}, "is INT64 [3], but the model takes BYTES"),
    ],
)
def test_refusals(tiny, inputs, parameters, message):
    assert message in refusal(tiny.client(), "bert-embedder", inputs, **parameters)


def test_the_files_are_never_read_again(tmp_path):
    folder = shutil.copytree(FIXTURES / "checkpoints" / "bert-embedder", tmp_path / "m")
    cases = json.loads((folder / "expected.json").read_text())
    with Daemon("--model", f"{folder}/") as daemon:
        (folder / "model.safetensors").write_bytes(b"")
        shutil.rmtree(folder)
        assert_matches(daemon, "m", cases, {"embedding": 1e-4})


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_cut_spares_the_special_tokens_of_a_list_of_ids(tiny, side):
    def ask(path, **fields):
        return tiny.request("POST", path, {"model": "mpnet-embedder"} | fields).json()

    text = "the quick dog " * 90
    ids = [token["id"] for token in ask("/tokenize", inputs=text)[0]]
    vectors = [ask("/embed", inputs=inputs, truncation_direction=side) for inputs in (text, ids)]
    assert vectors[0] == vectors[1]


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_query_that_is_read_once_pairs_like_one_that_is_read_each_time(tiny, side):
    query, documents = (
        "quick fox " * 200,
        ["dog", "lazy " * 900, "", "the cafés " * 30, "over " * 900],
    )
    body = {"model": "bert-reranker", "query": query, "texts": documents, "raw_scores": True}
    ranks = tiny.request("POST", "/rerank", body | {"truncation_direction": side}).json()

    inputs = {"text": texts([query] * len(documents)), "text_pair": texts(documents)}
    logits = infer(tiny.client(), "bert-reranker", inputs, truncation_direction=side)["logits"]
    assert [np.float32(rank["score"]) for rank in ranks] == [logits[r["index"], 0] for r in ranks]


@pytest.mark.threads
@pytest.mark.parametrize("route", ["/embed", "/tokenize"])
def test_a_text_with_no_place_to_cut_takes_turns_and_is_dropped_with_its_client(tiny, route):
    # Accents make no token. More requests than there are threads to tokenize on.
    body = json.dumps({"model": "bert-embedder", "inputs": "\u0301 " * 2_000_000 + "a"}).encode()
    short = {"model": "bert-embedder", "inputs": "a"}
    with ExitStack() as stack:
        request = post(route, body)
        peers = [stack.enter_context(Peer(tiny, request[:-1])) for _ in range(5)]
        for peer in peers:  # so that they all begin together
            peer.send(request[-1:])
        wait_until(lambda: tiny.metric("tensord_inflight_bytes") > 8 * len(body), "them to begin")

        assert tiny.request("POST", "/tokenize", short).status == 200
        assert select.select([peer.socket for peer in peers], [], [], 0)[0] == []
    wait_until(lambda: tiny.metric("tensord_inflight_bytes") < len(body), "them to be dropped")


@pytest.mark.threads
def test_requests_that_are_slow_to_tokenize_take_turns(tiny):
    # More requests than there are threads to tokenize on, of texts that cannot be cut short.
    body = json.dumps({"model": "qwen3-embedder", "inputs": ["ab" * 2000] * 1500}).encode()
    before = tiny.metric("nv_inference_exec_count", model="qwen3-embedder")
    with ExitStack() as stack:
        for _ in range(5):
            stack.enter_context(Peer(tiny, post("/embed", body)))
        wait_until(lambda: tiny.metric("tensord_inflight_bytes") > 5 * len(body), "the bodies")

        assert (
            tiny.request("POST", "/embed", {"model": "bert-embedder", "inputs": "a"}).status == 200
        )
        assert tiny.metric("nv_inference_exec_count", model="qwen3-embedder") == before
    wait_until(lambda: tiny.metric("tensord_inflight_bytes") < len(body), "them to be dropped")
