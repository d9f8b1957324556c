"""Repositories and settings where Triton's source decides what the answer is."""

import json
import shutil

import numpy as np
import pytest
import tritonclient.http as triton
from repositories import added, adder, admin_client, index, put, serve
from rpcs import client_of, make_input
from test_emulated_gpu import MODULES, emulated
from texts import CHECKPOINTS, answer


@pytest.mark.parametrize(
    "policy", ["", "version_policy { specific { versions: 0 } }", "version_policy { all {} }"]
)
def test_version_0_serves(tmp_path, policy):
    put(tmp_path, "m", 0, adder(7), policy)
    put(tmp_path, "m", "00", b"")
    with serve(tmp_path) as daemon, client_of(daemon) as grpc:
        assert index(daemon, "m") == [("0", "READY", "")]
        assert added(daemon, "m") == added(daemon, "m", "0") == 7
        reply = grpc.infer("m", [make_input("x", np.zeros((1, 3), np.float32))], model_version="0")
        assert reply.get_response().model_version == "0"
        assert daemon.metric("nv_inference_request_success", version="0") == 3


def test_version_0_may_be_a_checkpoint_or_a_given_file_and_has_a_next(tmp_path):
    shutil.copytree(CHECKPOINTS / "mpnet-embedder", tmp_path / "text" / "0")
    put(tmp_path, "m", 0)
    with serve(tmp_path) as daemon, admin_client(daemon) as client:
        assert len(answer(daemon, "/embed", inputs="a")) == 1
        client.load_model("given", config="{}", files={"file:0/model.onnx": adder(5)})
        assert added(daemon, "given", "0") == 5

        put(tmp_path, "m", 1)
        client.load_model("m")
        assert index(daemon, "m") == [("1", "READY", "")]


def test_a_version_may_be_a_time_in_nanoseconds(tmp_path):
    stamp = "1767225600123456789"
    put(tmp_path, "m", 1)
    put(tmp_path, "m", stamp, adder(2))
    put(tmp_path, "m", "9" * 30, b"")
    with serve(tmp_path) as daemon:
        assert added(daemon, "m") == added(daemon, "m", stamp) == 2


@pytest.mark.parametrize(
    ("config", "classes"),
    [
        ('max_batch_size: 0 output { name: "y" dims: [-1, 3] }', ["6.000000:4"]),
        ('max_batch_size: 4 output { name: "y" dims: [3] }', [["3.000000:2"], ["6.000000:1"]]),
        ('output { name: "y" dims: [3] }', [["3.000000:2"], ["6.000000:1"]]),
        ("", [["3.000000:2"], ["6.000000:1"]]),
    ],
)
def test_classes_are_for_each_row_only_if_the_model_batches(tmp_path, config, classes):
    put(tmp_path, "m", config=config)
    x = triton.InferInput("x", [2, 3], "FP32").set_data_from_numpy(
        np.float32([[0, 1, 2], [3, 5, 4]])
    )
    with serve(tmp_path) as daemon, daemon.client() as client:
        reply = client.infer("m", [x], outputs=[triton.InferRequestedOutput("y", class_count=1)])
    assert reply.as_numpy("y").astype(str).tolist() == classes


def test_a_runtime_of_the_models_own_is_refused(tmp_path):
    put(tmp_path, "python", config='backend: "onnxruntime" runtime: "model.py"')
    put(tmp_path, "usual", config='runtime: "libtriton_onnxruntime.so"')
    with serve(tmp_path) as daemon, admin_client(daemon) as client:
        ((_, state, reason),) = index(daemon, "python")
        assert state == "UNAVAILABLE"
        assert "runtime: tensord runs the model's file itself, and never 'model.py'" in reason

        dumped = {"runtime": "", "cc_model_filenames": {}, "metric_tags": {"a": "b"}}
        client.load_model("usual", config=json.dumps(dumped))
        assert dumped.items() <= client.get_model_config("usual").items()


@pytest.mark.skipif(not any(MODULES.glob("*.so")), reason="the emulator was not built")
def test_a_file_for_one_kind_of_gpu_is_refused_only_on_a_gpu(tmp_path):
    files = 'cc_model_filenames { key: "9.0" value: "other.onnx" }'
    put(tmp_path, "gpu", config=files)
    put(tmp_path, "cpu", config=files + " instance_group { kind: KIND_CPU }")
    with emulated("cuda:0", "--model-repository", tmp_path) as daemon:
        assert "cc_model_filenames: tensord serves one file" in index(daemon, "gpu")[0][2]
        assert added(daemon, "cpu") == 1
