"""Embedders and rerankers whose texts go into a chat template.

Most tests here render by hand, and give the result to the same weights with no template.
test_checkpoint_variations.py compares tiny checkpoints with sentence-transformers itself.
"""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from checkpoints import assert_unchanged, copy, edit
from daemon import Daemon, failed_start
from serving import hub_file
from texts import CHECKPOINTS
from tokenizers import Tokenizer

PEER_PYTHON = Path(__file__).parents[3] / ".venv-peers" / "bin" / "python"
TEMPLATE = "<s>{{ task }}{% for m in messages %} {{ m.role }}: {{ m.content }}{% endfor %}</s>a</s>"
MESSAGES = {"message": {"method": "forward", "method_output_name": "last_hidden_state"}}
MAX_TOKENS = 48


def templated(name, tmp_path, template=TEMPLATE):
    folder = copy(name, tmp_path)
    (folder / "chat_template.jinja").write_text(template)
    return folder


def tokenizer_of(name):
    tokenizer = Tokenizer.from_file(str(CHECKPOINTS / name / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def ids_of(text, is_literal=False):
    tokenizer = tokenizer_of("qwen3-embedder")
    tokenizer.encode_special_tokens = is_literal
    return tokenizer.encode(text, add_special_tokens=False).ids


def post(daemon, route, **body):
    reply = daemon.request("POST", route, body)
    assert reply.status == 200, reply.body
    return reply.json()


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    folder = templated("qwen3-embedder", tmp_path_factory.mktemp("embedder"))
    edit(folder / "sentence_bert_config.json", modality_config=MESSAGES)
    prompts = {"query": "quick</s>", "document": ""}
    edit(folder / "config_sentence_transformers.json", prompts=prompts, default_prompt_name=None)
    with Daemon("--model", folder, "--allow-token-ids") as daemon:
        yield lambda input, **options: post(daemon, "/v1/embeddings", input=input, **options)


@pytest.mark.parametrize(
    ("options", "rendering"),
    [
        ({}, "<s> user: a dog</s>a</s>"),
        ({"input_type": "search_document"}, "<s>document user: a dog</s>a</s>"),
        ({"input_type": "query"}, "<s>query system: quick</s> user: a dog</s>a</s>"),
    ],
)
def test_a_text_is_a_message_and_a_prompt_another(embedder, options, rendering):
    assert embedder("a dog", **options) == embedder(ids_of(rendering))


def test_a_special_token_in_a_text_stays_text(embedder):
    ids = ids_of("<s>") + ids_of(" user: a</s>", is_literal=True) + ids_of("</s>a</s>")
    assert embedder("a</s>") == embedder(ids)
    assert embedder("a</s>") != embedder(ids_of("<s> user: a</s></s>a</s>"))


def test_a_text_that_is_cut_still_ends_as_the_template_does(embedder):
    # The suffix is what the renderings of "0" and "1 2 3 4" both end with. To this vocabulary,
    # ": 0" and "3 4" are the same unknown tokens.
    text, suffix = "the dog " * 60, ids_of("<s> user: 0</s>a</s>")[-6:]
    ids = ids_of("<s> user: " + text)[: MAX_TOKENS - len(suffix)] + suffix
    assert embedder(text) == embedder(ids)


def test_a_template_that_the_modules_do_not_use(tmp_path):
    assert_unchanged(templated("qwen3-embedder", tmp_path))


def test_messages_need_a_template(tmp_path):
    folder = copy("qwen3-embedder", tmp_path)
    edit(folder / "sentence_bert_config.json", modality_config=MESSAGES)
    assert "into a chat template, and there is none" in failed_start("--model", folder)


def test_a_classifier_reranks_by_its_template_and_predicts_without(tmp_path):
    folder = templated("qwen3-reranker", tmp_path)
    assert_unchanged(folder)

    tokenizer = tokenizer_of("qwen3-reranker")
    tokenizer.post_processor = None
    tokenizer.save(str(folder / "tokenizer.json"))
    with Daemon("--model", folder) as daemon:
        [ranked] = post(daemon, "/rerank", query="a dog", texts=["the fox"], raw_scores=True)
        rendering = "<s> query: a dog document: the fox</s>a</s>"
        [predicted] = post(daemon, "/predict", inputs=rendering, raw_scores=True)
        assert ranked["score"] == predicted["score"]

        count = len(tokenizer.encode("the fox").ids)
        body = {"model": "m", "query": "a dog", "max_tokens_per_doc": count, "raw_scores": True}
        [cut] = post(daemon, "/v2/rerank", documents=["the fox jumps over"], **body)["results"]
        assert cut["relevance_score"] == ranked["score"]


def test_a_template_that_drops_half_of_a_pair_cannot_rerank(tmp_path):
    with Daemon("--model", templated("qwen3-reranker", tmp_path, "{{ messages[0].content }}")) as d:
        reply = d.request("POST", "/rerank", {"query": "a", "texts": ["b"]})
    assert reply.status == 422
    assert "leaves out messages with the role 'query' or 'document'" in reply.error


ENCODE = """
import json, sys, torch
from sentence_transformers import SentenceTransformer
model = SentenceTransformer(sys.argv[1], device="cpu", model_kwargs={"dtype": torch.float32})
print(json.dumps(model.encode(sys.argv[2:], batch_size=1, normalize_embeddings=True).tolist()))
"""


@pytest.mark.full
def test_a_chat_model_embeds_as_in_sentence_transformers(tmp_path):
    if not PEER_PYTHON.exists():
        pytest.skip("this needs .venv-peers, which scripts/test --full installs")
    for file in ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]:
        (tmp_path / file).symlink_to(hub_file("HuggingFaceTB/SmolLM2-135M-Instruct", file))
    settings = json.loads((tmp_path / "tokenizer_config.json").read_text())
    (tmp_path / "tokenizer_config.json").unlink()
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings | {"model_max_length": 64}))

    texts = ["", "How many people live in Berlin?", "\n Ünïcödé, 北京 🙂 ", "the red car " * 30]
    wanted = json.loads(subprocess.check_output([PEER_PYTHON, "-c", ENCODE, tmp_path, *texts]))
    with Daemon("--model", f"m={tmp_path}") as daemon:
        np.testing.assert_allclose(post(daemon, "/embed", inputs=texts), wanted, rtol=0, atol=1e-4)
