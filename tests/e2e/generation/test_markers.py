"""A client cannot write the added tokens that mark turns, even those that are not special."""

import pytest
from daemon import Daemon
from decoder_gguf import GGUF_KEYS, gguf_contents, write_gguf
from decoders import DECODERS, write_checkpoint
from tokenizers import AddedToken, Tokenizer

TEMPLATE = """{% for m in messages %}<|{{ m.role }}|>{{ m.content }}</tool_response>  <think>
{%- endfor %}"""
MARKERS = ["</tool_response>", "<think>", "<|assistant|>", "<｜User｜>"]  # noqa: RUF001
VOCABULARY = ["<table>", "  ", "content"]
ADDED = MARKERS + VOCABULARY


def write_folder(folder):
    model = DECODERS["qwen2"].changed(vocab_size=288)
    path = str(write_checkpoint(folder, model, template=TEMPLATE) / "tokenizer.json")
    tokenizer = Tokenizer.from_file(path)
    tokenizer.add_tokens([AddedToken(text, special=False) for text in ADDED])
    tokenizer.save(path)
    return folder


def write_file(path):
    contents = gguf_contents(DECODERS["qwen2"], GGUF_KEYS["qwen2"])
    contents["tokenizer.ggml.tokens"][: len(ADDED)] = ADDED
    contents["tokenizer.ggml.token_type"][: len(ADDED)] = [4] * len(ADDED)
    return write_gguf(path, contents | {"tokenizer.chat_template": TEMPLATE})


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    root = tmp_path_factory.mktemp("markers")
    paths = [write_folder(root / "folder"), write_file(root / "file.gguf")]
    with Daemon(*(f"--model={path}" for path in paths), "--device", "cpu") as daemon:
        yield daemon


def count(daemon, model, role, text):
    """The tokens that the text adds to a prompt. With no model, to the embedder's."""

    def total(content):
        chat = {"model": model, "messages": [{"role": role, "content": content}], "max_tokens": 1}
        route, body = ("chat/completions", chat) if model else ("embeddings", {"input": content})
        return daemon.request("POST", f"/v1/{route}", body).json()["usage"]["prompt_tokens"]

    return total(f"a{text}b") - total("ab")


@pytest.mark.parametrize("model", ["folder", "file", None])
def test_a_marker_is_text_and_other_added_tokens_are_tokens(daemon, model):
    counts = [count(daemon, model, "user", text) for text in ADDED]
    assert counts == [len(text.encode()) for text in MARKERS] + [1] * len(VOCABULARY)


@pytest.mark.parametrize("model", ["folder", "file"])
def test_an_assistant_keeps_its_own_markers_and_no_others(daemon, model):
    assert count(daemon, model, "assistant", "<think>") == 1
    assert count(daemon, model, "assistant", "<|assistant|>") == len("<|assistant|>")
