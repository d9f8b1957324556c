"""Two emulated GPUs that run out of memory, or fail for good."""

from pathlib import Path

import pytest
from daemon import PATIENCE_S, TENSORD, Daemon
from grpc_health.v1 import health_pb2, health_pb2_grpc
from repositories import ADMIN, adder
from rpcs import channel_to
from wire import SOFTMAX, assert_refused, softmax_json

MODULES = Path(TENSORD).parent / "tests" / "emulator" / ".libs"

pytestmark = pytest.mark.skipif(not any(MODULES.glob("*.so")), reason="the emulator was not built")


@pytest.fixture
def gpus(tmp_path):
    (tmp_path / "m.onnx").write_bytes(adder(1))
    env = {"TENSORD_MODULE_DIR": str(MODULES), "TENSORD_EMULATOR_FAULTS": str(tmp_path)}
    flags = "--device", "cuda:0", "--device", "cuda:1", "--model", tmp_path / "m.onnx"
    with Daemon(*ADMIN, "--kernel-cache", "none", *flags, env=env) as daemon:
        yield daemon


def add(daemon, rows=1):
    x = {"name": "x", "datatype": "FP32", "shape": [rows, 3], "data": [0] * 3 * rows}
    return daemon.request("POST", "/v2/models/m/infer", {"inputs": [x]})


def lost_ones(daemon):
    listed = daemon.admin("GET", "devices").json()["devices"]
    lost = [device["name"] for device in listed if device["lost"]]
    assert daemon.request("GET", "/v2/health/ready").json().get("lost_devices", []) == lost
    for name in "cuda:0", "cuda:1":
        assert daemon.metric("tensord_device_lost", device=name) == (name in lost)
    return lost


def test_a_shortage_of_memory_fails_only_that_batch(gpus, tmp_path):
    full = [tmp_path / "full-0", tmp_path / "full-1"]
    for path in full:
        path.touch()
    assert_refused(add(gpus, 1000), 503, "memory")
    assert lost_ones(gpus) == []

    for path in full:
        path.unlink()
    assert add(gpus, 1000).status == 200


def test_the_others_serve_until_the_last_is_lost(gpus, tmp_path):
    assert add(gpus).status == 200
    (tmp_path / "lost-0").touch()
    assert_refused(add(gpus), 503, "cuda:0 is lost")
    assert lost_ones(gpus) == ["cuda:0"]

    for path in "/v2/health/ready", "/v2/health/live":
        assert gpus.request("GET", path).status == 200
    assert [add(gpus).status for _ in range(5)] == [200] * 5
    assert gpus.request("POST", SOFTMAX, softmax_json()).status == 200
    assert gpus.admin("POST", "models/m/reload").status == 200
    assert gpus.metric("tensord_device_batches_total", device="cuda:1") == 6

    (tmp_path / "lost-1").touch()
    assert_refused(add(gpus), 503, "cuda:1 is lost")
    assert_refused(add(gpus), 503, "no device left; lost: cuda:0 cuda:1")
    assert lost_ones(gpus) == ["cuda:0", "cuda:1"]
    assert gpus.admin("GET", "status").json()["state"] == "no device"
    for path in "/v2/health/ready", "/v2/models/m/ready", "/health", "/v2/health/live":
        assert gpus.request("GET", path).status == 503
    gpus.wait_for_log("every device is lost")


def test_those_who_watch_the_health_hear_of_the_last_loss(gpus, tmp_path):
    with channel_to(gpus) as channel:
        stub = health_pb2_grpc.HealthStub(channel)
        watch = stub.Watch(health_pb2.HealthCheckRequest(), timeout=PATIENCE_S)
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING

        for number in 0, 1:
            (tmp_path / f"lost-{number}").touch()
            assert add(gpus).status == 503
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
