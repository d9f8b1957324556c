"""Files that change while their model loads, and the fingerprint of what a load has read."""

import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from daemon import Daemon, wait_until
from onnx import TensorProto, helper, numpy_helper
from texts import CHECKPOINTS

FINGERPRINT = "Tensord-Model-Fingerprint"
SHARD = "model-00001-of-*"


def copy(checkpoint, folder):
    return Path(shutil.copytree(CHECKPOINTS / checkpoint, folder))


def save_onnx(folder, **options):
    count = 3
    graph = helper.make_graph(
        [helper.make_node("Add", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(count)],
        "sums",
        [helper.make_tensor_value_info("x0", TensorProto.FLOAT, [4096])],
        [helper.make_tensor_value_info(f"x{count}", TensorProto.FLOAT, [4096])],
        [numpy_helper.from_array(np.full(4096, i, np.float32), f"w{i}") for i in range(count)],
    )
    folder.mkdir()
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


@pytest.fixture(scope="module")
def stopper(tmp_path_factory):
    library = tmp_path_factory.mktemp("stopper") / "stop_at_read.so"
    source = Path(__file__).with_name("stop_at_read.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


@pytest.fixture
def serve(stopper, tmp_path):
    env = {
        "LD_PRELOAD": str(stopper),
        "STOP_AT_READ": str(tmp_path / "trigger"),
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
    }
    return lambda source: Daemon(f"--model=m={source}", "--admin-listen=127.0.0.1:0", env=env)


@pytest.fixture
def reload_across(tmp_path):
    """The reply to a reload that stands still for `change` once it has begun to read `path`."""

    def reload(daemon, path, change):
        (tmp_path / "trigger").symlink_to(path)
        with ThreadPoolExecutor(1) as pool:
            reply = pool.submit(daemon.admin, "POST", "models/m/reload")
            try:
                state = Path(f"/proc/{daemon.pid}/stat")
                wait_until(lambda: ") T " in state.read_text(), "the load to stop")
                change()
            finally:
                daemon.process.send_signal(signal.SIGCONT)
            return reply.result()

    return reload


def fingerprint(daemon):
    reply = daemon.request("POST", "/v1/embeddings", {"input": "a"})
    assert reply.status == 200
    return reply.headers[FINGERPRINT]


def overwrite(path):
    """Changes a bit in every float of the second half."""
    content = np.frombuffer(path.read_bytes(), np.uint8).copy()
    content[-4 : len(content) // 2 : -4] ^= 1
    with path.open("r+b") as file:
        file.write(content)


def replace(path):
    Path(shutil.copy2(path, path.with_name("new"))).replace(path)


def assert_refused(reply, path, event):
    assert reply.status == 400
    assert f"{path} changed while the model was loading: it was {event}" in reply.error


@pytest.mark.parametrize(
    ("checkpoint", "name", "change", "event"),
    [
        ("bert-embedder", "model.safetensors", overwrite, "overwritten"),
        ("bert-embedder", "model.safetensors", replace, "replaced"),
        ("bert-embedder", "model.safetensors", Path.unlink, "removed"),
        ("bert-embedder", "config.json", replace, "replaced"),
        ("bert-embedder", "modules.json", replace, "replaced"),
        ("llama-sharded-bf16", SHARD, overwrite, "overwritten"),
        ("llama-sharded-bf16", SHARD, replace, "replaced"),
        ("llama-sharded-bf16", "model.safetensors.index.json", replace, "replaced"),
    ],
)
def test_a_checkpoint_that_changes_fails_its_load_and_the_old_model_serves(
    serve, reload_across, tmp_path, checkpoint, name, change, event
):
    folder = copy(checkpoint, tmp_path / "m")
    (path,) = folder.glob(name)
    with serve(folder) as daemon:
        before = fingerprint(daemon)
        reply = reload_across(daemon, min(folder.glob("*.safetensors")), lambda: change(path))
        assert_refused(reply, path, event)
        assert fingerprint(daemon) == before


def test_a_file_that_comes_after_it_was_looked_for_fails_the_load(serve, reload_across, tmp_path):
    folder = copy("llama-sharded-bf16", tmp_path / "m")
    path = folder / "model.safetensors"
    with serve(folder) as daemon:
        reply = reload_across(daemon, min(folder.glob("*.safetensors")), path.touch)
        assert_refused(reply, path, "created")


def test_a_copy_that_puts_the_times_back_is_noticed(serve, reload_across, tmp_path):
    folder = copy("bert-embedder", tmp_path / "m")
    path, other = folder / "config.json", tmp_path / "other"
    other.write_text(path.read_text().replace(" ", "\t"))
    shutil.copystat(path, other)
    with serve(folder) as daemon:
        reply = reload_across(
            daemon,
            folder / "model.safetensors",
            lambda: subprocess.run(["cp", "-p", other, path], check=True),
        )
        assert_refused(reply, path, "overwritten")


@pytest.mark.parametrize("name", ["model.onnx", "weights.data"])
@pytest.mark.parametrize(("change", "event"), [(overwrite, "overwritten"), (replace, "replaced")])
def test_an_onnx_file_or_its_external_data_that_changes_fails_the_load(
    serve, reload_across, tmp_path, name, change, event
):
    is_external = name != "model.onnx"
    model = save_onnx(tmp_path / "m", save_as_external_data=is_external, location=name)
    path = model.with_name(name)
    with serve(model) as daemon:
        assert_refused(reload_across(daemon, path, lambda: change(path)), path, event)


def test_a_new_mode_a_new_link_and_another_file_do_no_harm(serve, reload_across, tmp_path):
    folder = copy("bert-embedder", tmp_path / "m")
    weights = folder / "model.safetensors"

    def change():
        weights.chmod(0o400)
        os.link(weights, folder / "backup")
        (folder / "notes.txt").write_text("new")

    with serve(folder) as daemon:
        before = fingerprint(daemon)
        assert reload_across(daemon, weights, change).status == 200
        assert fingerprint(daemon) == before


def test_the_fingerprint_follows_the_bytes_and_the_precision_alone(tmp_path):
    def fingerprint_of(folder, *flags):
        with Daemon("--model", folder, "--device=cpu", *flags) as daemon:
            return fingerprint(daemon)

    original = fingerprint_of(CHECKPOINTS / "bert-embedder")
    folder = copy("bert-embedder", tmp_path / "elsewhere")
    assert fingerprint_of(folder, "--precision=f32", "--threads=1") == original

    seen = [original, fingerprint_of(folder, "--precision=int8")]
    overwrite(folder / "model.safetensors")
    seen.append(fingerprint_of(folder))
    for name in ("tokenizer.json", "1_Pooling/config.json"):
        with (folder / name).open("a") as file:
            file.write("\n")
        seen.append(fingerprint_of(folder))
    assert len(set(seen)) == 5
