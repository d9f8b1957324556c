"""Ensembles whose members come and go, or are busy, and clients that leave."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from daemon import wait_until
from frames import infer_request
from pipelines import chain, ensemble, port, put_ensemble, step
from repositories import ZEROS, added, adder, admin_client, index, put, rescan, serve
from rpcs import Code, client_of, stub_of
from serving import infer, parse_model, queued_together, refusal
from tritonclient.utils import InferenceServerException
from wire import occupy, one_stream_flags, wait_for_no_memory_held

pytestmark = pytest.mark.threads

WIDE = parse_model("wide (float[batch, 4] x) => (float[batch, 4] y) { y = Neg(x) }")


@pytest.fixture
def models(tmp_path):
    folder = tmp_path / "models"
    put(folder, "first")
    put(folder, "second", 10)
    put(folder, "third", 100)
    put_ensemble(folder, "all", chain("first", "second", "third"))
    put_ensemble(
        folder,
        "both",
        ensemble(
            step("first", "x=x", "y=y"),
            step("second", "x=x", "y=z"),
            ports=port("input", "x", "-1, 3")
            + port("output", "y", "-1, 3")
            + port("output", "z", "-1, 3"),
        ),
    )
    return folder


def waiting(daemon, model):
    return daemon.metric("nv_inference_pending_request_count", model=model)


def states(daemon, *names):
    return [index(daemon, name)[0][1] for name in names]


def test_steps_share_batches_with_the_members_own_requests(models, tmp_path):
    def call(name, value):
        return lambda client: infer(client, name, {"x": ZEROS["x"] + value})["y"][0, 0]

    calls = [call(name, value) for name in ("all", "first") for value in range(4)]
    with serve(models, *one_stream_flags(tmp_path)) as daemon:
        assert queued_together(daemon, "first", calls) == [111, 112, 113, 114, 1, 2, 3, 4]
        assert daemon.metric("nv_inference_exec_count", model="first") == 1
        assert daemon.metric("nv_inference_count", model="first") == 8


def test_branches_wait_at_once_and_cancelling_or_a_refusal_takes_both_back(models, tmp_path):
    flags = *one_stream_flags(tmp_path), "--max-queue-requests=1"
    with serve(models, *flags) as daemon, stub_of(daemon) as stub:
        with occupy(daemon):
            call = stub.ModelInfer.future(infer_request("both", (1, 3)))
            wait_until(lambda: waiting(daemon, "first") == waiting(daemon, "second") == 1, "both")
            call.cancel()
            cancelled = "tensord_requests_cancelled_total"
            wait_until(lambda: daemon.metric(cancelled, model="both") == 1, "the cancellation")
            assert [daemon.metric(cancelled, model=m) for m in ("first", "second")] == [1, 1]

            direct = stub.ModelInfer.future(infer_request("second", (1, 3)))
            wait_until(lambda: waiting(daemon, "second") == 1, "a full queue")
            refused = stub.ModelInfer.future(infer_request("both", (1, 3)))
            assert refused.code() == Code.UNAVAILABLE
            assert "in ensemble 'both', model 'second': the model's queue" in refused.details()
            assert waiting(daemon, "first") == 0

        assert direct.result().model_name == "second"
        wait_for_no_memory_held(daemon)


def test_a_request_ends_on_the_members_that_it_began_with(models, tmp_path):
    with serve(models, *one_stream_flags(tmp_path)) as daemon, ThreadPoolExecutor(1) as pool:
        with stub_of(daemon) as stub:
            with occupy(daemon):
                call = stub.ModelInfer.future(infer_request("all", (1, 3)))
                wait_until(lambda: waiting(daemon, "first") == 1, "the first step")
                unload = pool.submit(daemon.admin, "DELETE", "models/third")
                wait_until(lambda: states(daemon, "third") == ["UNLOADING"], "the unloading")
            assert np.frombuffer(call.result().raw_output_contents[0], np.float32)[0] == 111
        assert unload.result().status == 200


def test_it_is_ready_whenever_its_members_are_there_and_fit(models):
    with serve(models) as daemon, admin_client(daemon) as client:
        client.unload_model("second")
        reason = "ensemble 'all' cannot run: model 'second' is unloaded"
        assert index(daemon, "all") == [("1", "UNAVAILABLE", reason)]
        assert refusal(client, "all", ZEROS, 404) == reason
        assert not client.is_model_ready("all")
        rescan(daemon)
        assert states(daemon, "all", "second") == ["UNAVAILABLE"] * 2

        client.load_model("second")
        assert added(daemon, "all") == 111

        put(models, "second", 20, WIDE)
        client.load_model("second")
        assert "but 'second' has FP32[-1,4] for its 'x'" in refusal(client, "all", ZEROS, 404)

        put(models, "second", 30)
        rescan(daemon)
        assert index(daemon, "all") == [("1", "READY", "")]
        assert added(daemon, "all") == 131
        assert "takes no file" in daemon.admin("PUT", "models/all", adder(1)).error


def test_a_rescan_takes_an_ensemble_and_its_members_that_changed_together(models):
    with serve(models) as daemon:
        put(models, "third", 200, WIDE)
        wide = port("input", "x", "-1, 4") + port("output", "y", "-1, 4")
        put_ensemble(models, "all", ensemble(step("third", "x=x", "y=y"), ports=wide))
        rescan(daemon)
        assert index(daemon, "all") == [("1", "READY", "")]


def test_polling_loads_an_ensemble_once_its_member_has_come(models):
    put_ensemble(models, "early", chain("first", "late"))
    with serve(models, "--model-control-mode=poll", "--repository-poll-secs=1") as daemon:
        assert states(daemon, "early") == ["UNAVAILABLE"]
        put(models, "late", 5)
        wait_until(lambda: states(daemon, "early") == ["READY"], "the ensemble")
        assert added(daemon, "early") == 6


@pytest.mark.parametrize("connect", [admin_client, lambda d: client_of(d, address=d.admin_address)])
def test_members_are_loaded_with_it_and_unloaded_with_it_on_request(models, connect):
    put_ensemble(models, "outer", chain("all"))
    names = "outer", "all", "first", "second", "third"
    flags = "--model-control-mode=explicit", "--load-model=first"
    with serve(models, *flags) as daemon, connect(daemon) as client:
        client.load_model("outer")
        assert added(daemon, "outer") == 111
        client.unload_model("outer")
        assert states(daemon, *names) == ["UNAVAILABLE"] + ["READY"] * 4

        # One was asked for by name, and another ensemble calls one.
        client.load_model("outer")
        client.load_model("both")
        client.unload_model("outer", unload_dependents=True)
        assert [s == "READY" for s in states(daemon, *names)] == [False, False, True, True, False]

        client.load_model("outer")
        assert added(daemon, "outer") == 111
        put_ensemble(models, "wrong", chain("absent"))
        with pytest.raises(InferenceServerException, match="unknown model 'absent'"):
            client.load_model("wrong")


def test_reloads_and_cancellations_under_load_spoil_no_answer(models):
    """`first` is called at both ends, and a request must see one version of it."""
    put_ensemble(models, "outer", chain("all", "first"))
    done, swaps = threading.Event(), 25

    def work(number):
        seen = set()
        with stub_of(daemon) as stub:
            while not done.is_set():
                calls = [stub.ModelInfer.future(infer_request("outer", (1, 3))) for _ in range(4)]
                calls[number].cancel()
                for call in calls[:number] + calls[number + 1 :]:
                    total = np.frombuffer(call.result().raw_output_contents[0], np.float32)[0]
                    seen.add((total - 110) / 2)
        return seen

    with serve(models, "--event-loops=2") as daemon, ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(work, number) for number in range(4)]
        try:
            for version in range(2, swaps + 2):
                assert daemon.admin("PUT", "models/first", adder(version)).status == 200
                name = ("outer", "all", "third")[version % 3]
                assert daemon.admin("POST", f"models/{name}/reload").status == 200
        finally:
            done.set()

        seen = set().union(*(client.result() for client in clients))
        assert len(seen) > 1
        assert seen <= set(range(1, swaps + 2))
        wait_for_no_memory_held(daemon)
