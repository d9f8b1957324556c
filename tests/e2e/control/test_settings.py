"""Settings for each model: from the config file, after SIGHUP, and through the admin API."""

import json
import shutil

import pytest
from daemon import failed_start, run, wait_until
from managed import MIB, Managed, busy_clients, events_in, heavy_adder
from repositories import adder, put
from texts import CHECKPOINTS
from wire import assert_refused

EMBEDDER = CHECKPOINTS / "mpnet-embedder"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory, where N.onnx adds N."""
    monkeypatch.chdir(tmp_path)
    for amount in 1, 2, 3:
        (tmp_path / f"{amount}.onnx").write_bytes(adder(amount))
    (tmp_path / "junk.onnx").write_bytes(b"junk")
    return tmp_path


def test_a_section_outranks_the_daemons_options_for_its_model_alone(folder, reciter_folder):
    config = f"""\
model = plain={EMBEDDER}
model = tuned={EMBEDDER}
max-queue-requests = 9

[model tuned]
precision = int8
MAX_REQUEST_TEXTS = 2
max-queue-requests = 5
max-batch-tokens = 77
device = cpu

[model chat]  # a comment
source = {reciter_folder}
max-context-tokens = 64
kv-cache-bytes = 1MiB

[model softmax]
max-item-flops = 1
"""
    with Managed(folder, config, "--max-request-texts=3") as daemon:
        three = {"inputs": ["a", "b", "c"]}
        assert daemon.request("POST", "/models/plain/embed", three).status == 200
        assert daemon.request("POST", "/models/tuned/embed", three).status == 413
        assert daemon.request("POST", "/models/tuned/tokenize", three).status == 413
        assert_refused(daemon.infer("softmax"), 413, "--max-item-flops")

        plain, tuned = (
            daemon.request("GET", f"/models/{n}/info").json() for n in ("plain", "tuned")
        )
        assert (plain["model_dtype"], plain["max_concurrent_requests"]) == ("float32", 9)
        assert (tuned["model_dtype"], tuned["max_concurrent_requests"]) == ("int8", 5)
        assert plain["max_batch_tokens"] != tuned["max_batch_tokens"] == 77

        generator = daemon.described("chat")["generator"]
        assert generator["context_tokens"] == 64
        assert MIB / 2 < generator["cache_limit_bytes"] <= MIB
        assert daemon.described("tuned")["settings"]["max-request-texts"] == "2"


def test_a_model_may_take_more_texts_than_the_others(folder):
    config = f"[model roomy]\nsource = {EMBEDDER}\nmax-request-texts = 4\n"
    with Managed(folder, config, "--max-request-texts=2") as daemon:
        assert daemon.request("POST", "/embed", {"inputs": ["a"] * 4}).status == 200

        # The texts are counted as they are read, so the end of this is never reached.
        reply = daemon.request("POST", "/embed", b'{"inputs": ["a", "a", "a", "a", "a", !')
        assert_refused(reply, 413, "4 (--max-request-texts)")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("\ufeff[model a]\r\nsource = 1.onnx\r\n", "a"),
        ("  [ Model\torg/a b ]\t# c ]x\n  --source='1.onnx'", "org/a b"),
        ('[model "a] # b"]\nsource = 1.onnx', "a] # b"),
        ("[model a[1]=é]\nsource = 1.onnx", "a[1]=é"),
    ],
    ids=ascii,
)
def test_headings_as_people_write_them(folder, text, name):
    with Managed(folder, text) as daemon:
        assert daemon.states() == {name: "READY"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[model]", "conf:1: expected [model NAME], found '[model]'"),
        ("[model a", "conf:1: expected [model NAME]"),
        ("[model a] b", "conf:1: expected [model NAME]"),
        ("[models a]", "a section is [model NAME]"),
        ("[model a]\n[model a]", "conf:2: model 'a' has two sections"),
        ("[model a]\ncontext = 1", "conf:2: unknown key 'context'; a model has source, device,"),
        ("[model a]\nthreads = 1", "conf:2: threads is for the whole daemon; set it above"),
        ("[model a]\nprecision = f8", "conf:2: precision: expected auto|f32"),
        ("[model a]\nmax-queue-requests = 0", "conf:2: max-queue-requests: '0' does not come"),
        ("[model a]\nsource = a\nsource = b", "conf:3: source is set twice"),
        ("[model a]\nsource =", "conf:2: source has no value"),
        ("[model a]\nprecision = f32", "[model a] has no source, and no other model has that name"),
        ("model = a=1.onnx\n[model a]\nsource = 2.onnx", "two models are named 'a': 1.onnx and 2"),
        ("[model softmax]\nsource = 2.onnx", "two models are named 'softmax': a built-in and 2"),
    ],
)
def test_checking_names_a_sections_mistake(folder, text, message):
    (folder / "conf").write_text(text)
    assert message in failed_start("--config=conf", "--check-config")


def test_the_help_and_the_manual_have_the_same_keys(folder):
    keys = run("--help").stdout.split("Its keys:")[1].replace(",", "").strip(".\n").split()
    manual = (CHECKPOINTS.parents[2] / "docs/models.md").read_text()
    assert len(keys) > 10
    assert [key for key in keys if f"`{key}`" not in manual] == []


def test_a_reload_adds_changes_and_removes_only_what_the_file_does(folder):
    kept = "[model kept]\nsource = 1.onnx\nmax-queue-requests = 7\n"
    with Managed(folder, f"model = gone=1.onnx\n{kept}[model m]\nsource = 1.onnx") as daemon:
        log = daemon.reload(f"model = new=3.onnx\n{kept}[model m]\nsource = 2.onnx")
        assert (daemon.added("m"), daemon.added("new"), daemon.added("kept")) == (2, 3, 1)
        assert daemon.infer("gone").status == 404
        assert "'kept'" not in log
        assert "warning" not in log

        log = daemon.reload(f"max-queue-requests = 3\nthreads = 1\nlog-level = debug\n{kept}")
        assert "the change of threads takes a restart" in log
        assert log.count("takes a restart") == 1
        assert "'kept'" not in log
        assert daemon.admin("GET", "status").json()["log_level"] == "debug"

        daemon.reload(f"max-item-flops = 1\n{kept}")
        assert_refused(daemon.infer("kept"), 413, "--max-item-flops")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("precision = f8", "tensord.conf:4: precision: expected"),
        ("device = cuda:7", "[model m]: device: expected auto alone, or of those that the daemon"),
        ("[model typo]", "[model typo] has no source"),
    ],
)
def test_a_file_with_a_mistake_changes_nothing(folder, mistake, message):
    with Managed(folder, "[model m]\nsource = 1.onnx") as daemon:
        assert message in daemon.reload(f"model = 3.onnx\n[model m]\nsource = 2.onnx\n{mistake}")
        assert (daemon.added("m"), daemon.states()) == (1, {"m": "READY"})


@pytest.mark.parametrize("on_demand", ["false", "true"])
def test_a_model_that_fails_with_its_new_settings_keeps_the_old(folder, on_demand):
    top = f"load-on-demand = {on_demand}\n"
    with Managed(folder, top + "model = m=1.onnx\nmodel = n=1.onnx") as daemon:
        assert daemon.added("m") == 1
        wanted = top + "model = m=junk.onnx\nmodel = n=2.onnx\nmodel = later=4.onnx"
        assert "it keeps its old settings" in daemon.reload(wanted)
        assert (daemon.added("m"), daemon.added("n")) == (1, 2)
        assert daemon.described("m")["source"] == "1.onnx"
        assert "junk.onnx" in daemon.described("m")["reason"]
        assert "cannot open 4.onnx" in daemon.described("later")["reason"]

        (folder / "junk.onnx").write_bytes(adder(5))
        (folder / "4.onnx").write_bytes(adder(4))
        daemon.reload(wanted)
        assert (daemon.added("m"), daemon.added("later")) == (5, 4)
        assert "reason" not in daemon.described("m")


def test_a_model_that_was_never_loaded_keeps_its_settings_too(folder):
    top = "load-on-demand = true\nmodel = n=2.onnx\n"
    with Managed(folder, top + "model = m=1.onnx") as daemon:
        for source in "absent.onnx", "junk.onnx":
            log = daemon.reload(top + f"max-queue-requests = 7\nmodel = m={source}")
            assert "it keeps its old settings" in log
            assert daemon.states() == {"m": "STANDBY", "n": "STANDBY"}
        assert daemon.added("m") == 1


@pytest.mark.parametrize("on_demand", ["false", "true"])
def test_a_reload_spares_a_model_whose_folder_is_away(folder, on_demand):
    path = shutil.copytree(EMBEDDER, folder / "small-v1.5")
    config = f"load-on-demand = {on_demand}\nmodel = {path}"
    with Managed(folder, config) as daemon:
        path.rename("away")
        daemon.reload(config)
        (folder / "away").rename(path)
        assert list(daemon.states()) == ["small-v1.5"]
        assert daemon.request("POST", "/embed", {"inputs": "a"}).status == 200


def test_a_mistake_that_is_taken_back_leaves_no_trace(folder):
    with Managed(folder, "model = m=1.onnx") as daemon:
        daemon.reload("model = m=junk.onnx")
        daemon.reload("model = m=1.onnx")
        assert "reason" not in daemon.described("m")


def test_a_section_waits_for_its_model_in_a_repository(folder):
    (folder / "models").mkdir()
    config = "model-repository = models\n[model m]\nmax-item-flops = 1\n[model sent]\ndevice = cpu"
    with Managed(folder, config) as daemon:
        assert "warning: [model m] has no source" in daemon.log()
        put(folder / "models", "m")
        daemon.reload(config)
        assert daemon.infer("m").status == 413
        assert daemon.admin("PUT", "models/sent", adder(7)).json()["settings"] == {"device": "cpu"}

        daemon.reload("model-repository = models")
        assert daemon.added("m") == 1
        assert_refused(
            daemon.load("m", source="2.onnx"), 400, "a repository's, and takes no source"
        )


def test_the_api_merges_settings_and_forgets_a_model_that_it_added(folder):
    with Managed(folder, "") as daemon:
        model = daemon.load("org/m", source="1.onnx", device=["cpu"], max_item_flops=1).json()
        assert (model["state"], model["origin"]) == ("READY", "admin")
        assert daemon.infer("org/m").status == 413

        model = daemon.load("org/m", source="2.onnx", max_item_flops=None).json()
        assert model["settings"] == {"source": "2.onnx", "device": "cpu"}
        assert daemon.added("org/m") == 2

        assert daemon.admin("POST", "models/org/m/load").status == 200
        daemon.reload("")
        assert daemon.log().count("loaded model 'org/m'") == 2

        assert_refused(daemon.load("org/m", source="junk.onnx"), 400, "junk.onnx")
        assert_refused(daemon.load("org/m", source=None), 400, "needs a source")
        assert daemon.added("org/m") == 2
        assert daemon.admin("DELETE", "models/org/m").status == 200
        assert daemon.states() == {}


def test_the_apis_settings_last_until_that_section_changes(folder):
    with Managed(folder, "[model m]\nsource = 1.onnx") as daemon:
        assert daemon.load("m", source="2.onnx").status == 200
        daemon.reload("max-queue-requests = 3\n[model m]\nsource = 1.onnx")
        assert daemon.added("m") == 2
        daemon.reload("[model m]\nsource = 1.onnx\ndevice = cpu")
        assert daemon.added("m") == 1

        daemon.admin("DELETE", "models/m")
        daemon.reload("[model m]\nsource = 3.onnx")
        assert daemon.states() == {"m": "UNAVAILABLE"}
        assert daemon.load("m").status == 200
        assert daemon.added("m") == 3


def test_the_api_refuses_wrong_settings_and_adds_no_model(folder):
    with Managed(folder, "") as daemon:
        daemon.admin("PUT", "models/sent", adder(1))
        for name, body, status, message in [
            ("m", "[]", 400, "expected an object"),
            ("m", '{"source": ', 400, "byte 11"),
            ("m", {"sorce": "1.onnx"}, 400, "unknown key 'sorce'"),
            ("m", {"source": ["1.onnx"]}, 400, "source: expected a string"),
            ("m", {"source": "1.onnx\0x"}, 400, "holds a NUL"),
            ("m", {"source": ""}, 400, "source has no value"),
            ("m", {"source": "x" * 9000}, 413, "the limit is 8192"),
            ("m", {"source": "1.onnx", "SOURCE": "2.onnx"}, 400, "source is set twice"),
            ("m", {"source": "1.onnx", "device": "cuda:0"}, 400, "has opened: cpu (--device)"),
            ("m", {"source": "1.onnx", "kv-cache-bytes": -1}, 400, "expected a size"),
            ("m", {"source": "absent.onnx"}, 400, "cannot open absent.onnx"),
            ("a%20b", {}, 404, "unknown model 'a b'; give its source"),
            ("a%0Ab", {"source": "1.onnx"}, 400, "name"),
            ("softmax", {"source": "1.onnx"}, 400, "is built in"),
            ("sent", {"precision": "f32"}, 400, "was uploaded"),
        ]:
            assert_refused(daemon.admin("POST", f"models/{name}/load", body), status, message)
        assert daemon.states() == {"sent": "READY"}


def test_a_stream_ends_with_the_model_or_the_error(folder):
    def stream(**settings):
        return daemon.admin("POST", "models/m/load_stream", json.dumps(settings))

    with Managed(folder, "") as daemon:
        *_, last = events_in(stream(source="1.onnx").body.decode())
        assert (last["type"], last["model"]) == ("loaded", daemon.described("m"))
        *_, last = events_in(stream(source="junk.onnx").body.decode())
        assert (last["type"], last["status"]) == ("error", 400)
        assert "junk.onnx" in last["error"]
        assert_refused(stream(precision="f8"), 400, "precision")


@pytest.mark.parametrize(
    "count",
    [
        pytest.param(10, marks=pytest.mark.threads),
        pytest.param(100, marks=[pytest.mark.full, pytest.mark.unsanitized]),
    ],
)
def test_changes_of_settings_under_load_lose_no_request_and_no_memory(folder, count):
    def change(number):
        amount, answered = number % 2, len(answers)
        source, limit = f"heavy{amount}.onnx", 100 + number
        if number % 3:
            daemon.reload(f"[model m]\nsource = {source}\nmax-queue-requests = {limit}")
        else:
            assert daemon.load("m", source=source, max_queue_requests=limit).status == 200
        wait_until(lambda: check() and ("m", amount) in answers[answered:], "the new model")
        return daemon.resident_bytes()

    for amount in 0, 1:
        heavy_adder(folder / f"heavy{amount}.onnx", amount, 4)
    with Managed(folder, "model = m=heavy1.onnx") as daemon:
        with busy_clients(daemon, ["m"]) as (answers, check):
            resident = [change(number) for number in range(count)]

        assert daemon.log().count("loaded model 'm'") == count + 1
        assert daemon.memory()["model_bytes"] == daemon.described("m")["memory_bytes"]
        print(f"{len(answers)} requests; MiB: {[round(r / MIB, 1) for r in resident[::10]]}")
        if count >= 100:
            assert min(resident[-10:]) < min(resident[10:20]) + MIB
