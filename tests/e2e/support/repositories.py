"""Small repositories in Triton's layout. In them, version N of a model adds N to its input."""

import os
import signal

import numpy as np
import onnx
from daemon import Daemon, wait_until
from serving import infer, parse_model

ADMIN = "--admin-listen", "127.0.0.1:0"
ZEROS = {"x": np.zeros((1, 3), np.float32)}


def adder(amount, padding=0):
    """An ONNX file's bytes, with that many more that mean nothing."""
    text = "add (float[batch, 3] x) => (float[batch, 3] y) { y = Add(x, amount) }"
    model = parse_model(text, amount=np.float32(amount))
    model.doc_string = "p" * padding
    return model.SerializeToString()


def put(repository, name, version=1, model=None, config=None):
    """Makes a version appear whole, as a careful operator would."""
    folder = repository / name
    (folder / ".new").mkdir(parents=True)
    if isinstance(model, onnx.ModelProto):
        model = model.SerializeToString()
    (folder / ".new" / "model.onnx").write_bytes(adder(version) if model is None else model)
    if config is not None:
        (folder / "config.pbtxt").write_bytes(
            config.encode() if isinstance(config, str) else config
        )
    os.rename(folder / ".new", folder / str(version))
    return folder


def serve(repository, *flags, **options):
    return Daemon("--model-repository", repository, *ADMIN, *flags, **options)


def admin_client(daemon):
    return daemon.client(address=daemon.admin_address)


def added(daemon, name, version=""):
    """What the model adds."""
    with daemon.client() as client:
        path = f"{name}/versions/{version}" if version else name
        return infer(client, path, ZEROS)["y"][0, 0]


def index(daemon, name):
    """The model's rows, each as (version, state, reason)."""
    rows = daemon.request("POST", "/v2/repository/index").json()
    return [
        (row.get("version"), row["state"], row["reason"]) for row in rows if row["name"] == name
    ]


def rescan(daemon):
    count = daemon.log().count("info: rescanned")
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: daemon.log().count("info: rescanned") > count, "the rescan")


def tree(folder):
    """Every path under it, hidden ones too, with a file's bytes."""
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in folder.rglob("*")}
