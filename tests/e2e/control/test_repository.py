"""The model repository: versions, loading, unloading and rescanning."""

import asyncio
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc.aio
import tritonclient.http.aio
from daemon import Daemon, failed_start, wait_until
from repositories import ZEROS, added, adder, admin_client, index, put, rescan, serve, tree
from rpcs import client_of
from serving import refusal
from texts import CHECKPOINTS, answer
from tritonclient.utils import InferenceServerException
from wire import JSON_LENGTH, SLOW, Peer, assert_refused, occupy, post, save_slow_model

pytestmark = pytest.mark.threads

EXPLICIT = "--model-control-mode=explicit"


@pytest.mark.parametrize(
    ("policy", "versions"),
    [
        ("", ["10"]),
        ("version_policy { latest { num_versions: 2 } }", ["9", "10"]),
        ("version_policy: { all: {} }", ["1", "9", "10"]),
        ("version_policy { specific { versions: [1, 9] } }", ["1", "9"]),
    ],
)
def test_the_policy_chooses_the_versions(tmp_path, policy, versions):
    for version in 1, 9, 10, "011", "old":
        put(tmp_path, "m", version, None if isinstance(version, int) else b"", policy)

    with serve(tmp_path) as daemon, daemon.client() as http, client_of(daemon) as grpc:
        assert http.get_model_metadata("m")["versions"] == versions
        assert grpc.get_model_metadata("m").versions == versions
        assert http.get_model_metadata("m", versions[0])["versions"] == versions[:1]
        assert added(daemon, "m") == int(versions[-1])
        assert [added(daemon, "m", version) for version in versions] == list(map(int, versions))
        assert "has no version 2, only" in refusal(http, "m/versions/2", ZEROS, 404)
        assert daemon.metric("nv_inference_request_success", model="m", version=versions[-1]) == 2


def test_a_broken_model_is_listed_with_its_reason_and_the_others_serve(tmp_path):
    put(tmp_path, "good")
    put(tmp_path, "cut", model=adder(1)[:40])
    (tmp_path / "bare").mkdir()
    (tmp_path / "hollow" / "1").mkdir(parents=True)
    (tmp_path / "README.md").write_text("not a model")

    with serve(tmp_path) as daemon, daemon.client() as client:
        assert client.is_server_ready()
        assert added(daemon, "good") == 1
        assert index(daemon, "README.md") == []
        assert daemon.metric("tensord_failed_loads") == 3
        for name, cause in (
            ("cut", "model.onnx"),
            ("bare", "has no version"),
            ("hollow", "no model"),
        ):
            ((_, state, reason),) = index(daemon, name)
            assert state == "UNAVAILABLE"
            assert cause in reason
            assert f"model '{name}' is broken: {reason}" == refusal(client, name, ZEROS, 404)
            assert not client.is_model_ready(name)

        ready = daemon.request("POST", "/v2/repository/index", {"ready": True}).json()
        assert {row["name"] for row in ready} & set(os.listdir(tmp_path)) == {"good"}


def test_a_missing_repository_stops_the_start(tmp_path):
    assert "cannot read the folder" in failed_start("--model-store", tmp_path / "absent")


def test_a_rescan_follows_the_folder(tmp_path):
    for name in "kept", "swapped", "rewritten", "removed", "held":
        put(tmp_path, name)

    with serve(tmp_path) as daemon:
        assert added(daemon, "kept") == 1
        assert daemon.admin("DELETE", "models/held").status == 200
        put(tmp_path, "new")
        assert index(daemon, "new") == [(None, "UNAVAILABLE", "unloaded")]
        put(tmp_path, "swapped", 2)
        put(tmp_path, "held", 2)
        (tmp_path / "rewritten/1/model.onnx").write_bytes(adder(7, padding=1))
        shutil.rmtree(tmp_path / "removed")
        rescan(daemon)

        assert [added(daemon, name) for name in ("new", "swapped", "rewritten")] == [1, 2, 7]
        assert index(daemon, "swapped") == [("2", "READY", "")]
        assert index(daemon, "removed") == []
        assert index(daemon, "held") == [(None, "UNAVAILABLE", "unloaded")]
        assert daemon.metric("nv_inference_request_success", model="kept") == 1

        shutil.rmtree(tmp_path / "swapped/2")
        rescan(daemon)
        assert added(daemon, "swapped") == 1


def test_a_repository_that_goes_away_unloads_nothing(tmp_path):
    put(tmp_path / "mount", "m")
    with serve(tmp_path / "mount") as daemon:
        os.rename(tmp_path / "mount", tmp_path / "elsewhere")
        rescan(daemon)
        assert added(daemon, "m") == 1


def test_the_old_version_serves_on_when_the_new_one_is_broken(tmp_path):
    put(tmp_path, "m")
    with serve(tmp_path) as daemon:
        put(tmp_path, "m", 2, b"junk")
        assert_refused(daemon.admin("POST", "models/m/reload"), 400, "cannot load model 'm'")
        assert [row[:2] for row in index(daemon, "m")] == [("1", "READY"), ("2", "UNAVAILABLE")]
        assert added(daemon, "m") == 1

        (tmp_path / "m/config.pbtxt").write_text("max_batch_size: many")
        rescan(daemon)
        ((version, state, reason),) = index(daemon, "m")
        assert (version, state) == ("1", "READY")
        assert "config.pbtxt:1:17" in reason
        assert daemon.metric("tensord_failed_loads") == 1

        (tmp_path / "m/config.pbtxt").unlink()
        (tmp_path / "m/2/model.onnx").write_bytes(adder(2))
        rescan(daemon)
        assert index(daemon, "m") == [("2", "READY", "")]
        assert daemon.metric("tensord_failed_loads") == 0

        daemon.admin("DELETE", "models/m")
        assert index(daemon, "m")[0][2] == "unloaded"
        assert daemon.metric("tensord_failed_loads") == 0


def test_polling_needs_no_signal(tmp_path):
    with serve(tmp_path, "--model-control-mode=poll", "--repository-poll-secs=20ms") as daemon:
        put(tmp_path, "m", 3)
        wait_until(lambda: index(daemon, "m") == [("3", "READY", "")], "the poll")


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_explicit_mode_with_the_stock_clients(tmp_path, protocol):
    put(tmp_path, "first")
    put(tmp_path, "second")
    with Daemon("--model-store", tmp_path, EXPLICIT, "--load-model=first") as daemon:
        with daemon.client() if protocol == "http" else client_of(daemon) as client:
            assert client.is_model_ready("first")
            assert not client.is_model_ready("second")
            client.load_model("second")
            client.unload_model("first", unload_dependents=True)
            client.unload_model("first")

            rows = client.get_model_repository_index(
                **{"as_json": True} if protocol == "grpc" else {}
            )
            states = {
                r["name"]: r["state"] for r in (rows["models"] if protocol == "grpc" else rows)
            }
            assert (states["first"], states["second"]) == ("UNAVAILABLE", "READY")
            for change in client.load_model, client.unload_model:
                with pytest.raises(InferenceServerException, match="unknown model 'third'"):
                    change("third")

        with daemon.client() as client:
            assert refusal(client, "first", ZEROS, 404) == "model 'first' is unloaded"


@pytest.mark.parametrize("module", [tritonclient.http.aio, tritonclient.grpc.aio])
def test_the_asynchronous_clients(tmp_path, module):
    async def drive(daemon):
        is_grpc = module is tritonclient.grpc.aio
        as_json = {"as_json": True} if is_grpc else {}
        client = (
            client_of(daemon, module) if is_grpc else module.InferenceServerClient(daemon.address)
        )
        async with client:
            await client.load_model("m")
            x = module.InferInput("x", [1, 3], "FP32").set_data_from_numpy(ZEROS["x"])
            assert (await client.infer("m", [x])).as_numpy("y").tolist() == [[4, 4, 4]]
            assert "TYPE_FP32" in str(await client.get_model_config("m", **as_json))
            statistics = await client.get_inference_statistics("m", **as_json)
            assert int(statistics["model_stats"][0]["inference_count"]) == 1
            assert "READY" in str(await client.get_model_repository_index())
            await client.unload_model("m")
            assert not await client.is_model_ready("m")

    put(tmp_path, "m", 4)
    with Daemon("--model-store", tmp_path, EXPLICIT) as daemon:
        asyncio.run(drive(daemon))


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_load_may_bring_its_configuration_and_files(tmp_path, protocol):
    put(tmp_path, "m", 1)
    put(tmp_path, "m", 2)
    before = tree(tmp_path)
    with serve(tmp_path) as daemon:
        grpc = protocol == "grpc"
        with (
            client_of(daemon, address=daemon.admin_address)
            if grpc
            else admin_client(daemon) as client
        ):
            client.load_model("m", config=json.dumps({"version_policy": {"all": {}}}))
            assert added(daemon, "m", 1) == 1
            client.load_model("m")
            assert index(daemon, "m") == [("2", "READY", "")]

            config = json.dumps({"backend": "onnxruntime", "maxBatchSize": 2})
            for padding in range(3):
                files = {"file:5/model.onnx": adder(9 + padding, padding)}
                client.load_model("given", config=config, files=files)
                assert added(daemon, "given", 5) == 9 + padding

            files = {"file:5/model.onnx": adder(0), "file:6/model.onnx": b"junk"}
            with pytest.raises(InferenceServerException, match="the upload"):
                client.load_model("given", config='{"version_policy":{"all":{}}}', files=files)
            assert added(daemon, "given") == 11

            for key, cause in [
                ("file:../model.onnx", "is not like file:1/model.onnx"),
                ("file:1/../../model.onnx", "is not model.onnx"),
            ]:
                with pytest.raises(InferenceServerException, match=cause):
                    client.load_model("other", config="{}", files={key: adder(1)})
            with pytest.raises(InferenceServerException, match="the upload"):
                client.load_model("other", config="{}", files={"file:1/model.onnx": b"junk"})
        assert index(daemon, "other") == []
    assert tree(tmp_path) == before


def test_unloading_waits_for_requests_in_flight(tmp_path):
    put(tmp_path / "models", "slow", model=save_slow_model(tmp_path).read_bytes())
    with (
        serve(tmp_path / "models", "--threads", 1, env={"UV_THREADPOOL_SIZE": "1"}) as daemon,
        ThreadPoolExecutor(1) as pool,
    ):
        with occupy(daemon):
            queued = Peer(
                daemon, post(SLOW, bytes(4 * 64), {JSON_LENGTH: 0, "Accept-Encoding": "gzip"})
            )
            wait_until(
                lambda: daemon.admin("GET", "status").json()["requests_in_flight"] == 2, "it"
            )
            unloading = pool.submit(daemon.admin, "DELETE", "models/slow")
            wait_until(lambda: index(daemon, "slow") == [(None, "UNLOADING", "")], "the unload")
            assert not unloading.done()

        with queued:
            assert queued.reply().status == 200
        assert unloading.result().json()["state"] == "UNAVAILABLE"


def test_checkpoints_serve_with_and_without_versions(tmp_path):
    shutil.copytree(CHECKPOINTS / "mpnet-embedder", tmp_path / "plain")
    shutil.copytree(CHECKPOINTS / "mpnet-embedder", tmp_path / "versioned" / "3")
    with serve(tmp_path) as daemon:
        first, second = (
            answer(daemon, "/embed", inputs="hi", model=m) for m in os.listdir(tmp_path)
        )
        assert first == second
        assert index(daemon, "versioned") == [("3", "READY", "")]
        assert_refused(daemon.admin("PUT", "models/plain", adder(1)), 400, "is a checkpoint")


def test_a_kubernetes_volume_is_all_links(tmp_path):
    def publish(stamp, amount):
        put(tmp_path / stamp, "m", model=adder(amount), config="max_batch_size: 4")
        (tmp_path / "..data_tmp").symlink_to(stamp)
        os.rename(tmp_path / "..data_tmp", tmp_path / "..data")

    publish("..2026_01", 5)
    (tmp_path / "m").symlink_to("..data/m")
    with serve(tmp_path) as daemon:
        assert added(daemon, "m") == 5
        assert index(daemon, "..data") == []
        publish("..2026_02", 6)
        rescan(daemon)
        assert added(daemon, "m") == 6


def test_a_name_cannot_leave_the_repository(tmp_path):
    put(tmp_path, "outside")
    put(tmp_path / "models", "inside")
    with serve(tmp_path / "models") as daemon:
        for name in "../outside", "%2e%2e%2foutside", f"{tmp_path}/outside", "inside/..", ".":
            assert_refused(daemon.admin("POST", f"models/{name}/reload"), 404, "unknown model")


def test_a_repositorys_model_takes_a_built_in_name_and_not_a_flags(tmp_path):
    put(tmp_path / "a", "softmax", 2)
    put(tmp_path / "a", "flagged", 3)
    put(tmp_path / "b", "softmax", 4)
    put(tmp_path / "b", "more", 5)
    (tmp_path / "flagged.onnx").write_bytes(adder(1))
    flags = "--model-repository", tmp_path / "b", "--model", tmp_path / "flagged.onnx"
    with serve(tmp_path / "a", *flags) as daemon:
        found = [added(daemon, name) for name in ("softmax", "flagged", "more")]
        np.testing.assert_array_equal(found, [2, 1, 5])
        assert "skipping the model 'flagged'" in daemon.log()


def test_kserves_flags_for_triton(tmp_path):
    put(tmp_path, "m")
    flags = f"--model-store={tmp_path}", "--grpc-port=0", "--http-port=0", "--metrics-port=0"
    allowed = "--allow-grpc=true", "--allow-http", "true", "--allow-metrics=false"
    with Daemon(*flags, *allowed, env={"TENSORD_LISTEN": ""}) as daemon:
        assert [address.split(":")[0] for address in daemon.addresses] == ["0.0.0.0"] * 2
        assert daemon.admin_address is None
        daemon.address = daemon.address.replace("0.0.0.0", "127.0.0.1")
        assert added(daemon, "m") == 1
