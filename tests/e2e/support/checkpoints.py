"""Copies the tiny checkpoints, edits their files, and serves the result as the model "m"."""

import json
import shutil
import struct

import numpy as np
from daemon import Daemon
from serving import hub_file, infer, texts
from texts import CHECKPOINTS


def copy(name, tmp_path):
    return shutil.copytree(CHECKPOINTS / name, tmp_path / "m")


def edit(path, **changes):
    """A change to None removes the key."""
    settings = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({k: v for k, v in settings.items() if v is not None}))


def read_weights(folder):
    content = (folder / "model.safetensors").read_bytes()
    end = 8 + struct.unpack_from("<Q", content)[0]
    return json.loads(content[8:end]), content[end:]


def write_weights(folder, header, data):
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)


def embed(folder, **inputs):
    with Daemon("--model", folder) as daemon:
        [got] = infer(daemon.client(), "m", {k: texts(v) for k, v in inputs.items()}).values()
    return got


def assert_unchanged(folder):
    case = json.loads((folder / "expected.json").read_text())[0]
    inputs = {name: case[name] for name in ("text", "text_pair") if name in case}
    np.testing.assert_allclose(embed(folder, **inputs), case["result"], rtol=0, atol=1e-4)


def add_weight(folder, name, array):
    header, data = read_weights(folder)
    more = array.astype(np.float32).tobytes()
    offsets = [len(data), len(data) + len(more)]
    entry = {"dtype": "F32", "shape": list(array.shape), "data_offsets": offsets}
    write_weights(folder, header | {name: entry}, data + more)


def list_pooling(folder, mode):
    """Gives a bare checkpoint the modules.json of an embedder."""
    paths = {"Transformer": "", "Pooling": "1_Pooling"}
    modules = [{"type": f"sentence_transformers.models.{k}", "path": paths[k]} for k in paths]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling" / "config.json").write_text(json.dumps({"pooling_mode": mode}))


def public_source(name, folder):
    """A public model's id, or for a chat model the empty folder, set up to embed plain texts."""
    if "Instruct" not in name:
        return name
    for file in ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]:
        (folder / file).symlink_to(hub_file(name, file))
    list_pooling(folder, "lasttoken")
    return folder
