"""The admin routes but for uploads, and the tensorctl commands that call them."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import client as tensorctl
import pytest
from daemon import PATIENCE_S, Daemon, wait_until
from frames import infer_request
from grpc_health.v1 import health_pb2, health_pb2_grpc
from repositories import ADMIN, ZEROS, added, adder, put, serve
from rpcs import Code, assert_fails, channel_to, stub_of
from serving import infer, parse_model
from texts import model_flags
from wire import SOFTMAX, assert_refused, occupy, one_stream_flags, softmax_json

pytestmark = pytest.mark.threads

ROOT = Path(__file__).parents[3]
Health = health_pb2.HealthCheckResponse


@pytest.fixture
def served(tmp_path):
    put(tmp_path, "m", 2)
    put(tmp_path, "broken", model=b"junk")
    with serve(tmp_path, "--device", "cpu") as daemon:
        yield daemon


def test_status_models_and_devices(served, tmp_path):
    assert added(served, "m") == 2

    status = served.admin("GET", "status").json()
    assert (status["state"], status["pid"], status["devices"]) == ("ready", served.pid, ["cpu"])
    assert status["models"] == {
        "ready": 5,
        "loading": 0,
        "unloading": 0,
        "standby": 0,
        "unavailable": 1,
    }

    listing = served.admin("GET", "models")
    rows = {row.pop("name"): row for row in listing.json()["models"]}
    assert rows["m"] == {
        "precision": "auto",
        "version": "2",
        "state": "READY",
        "origin": "repository",
        "source": str(tmp_path),
        "settings": {},
        "memory_bytes": len(adder(2)),
    }
    assert "model.onnx" in rows["broken"]["reason"]
    assert listing.body.count(b"\n") == len(rows) + 4

    model = served.admin("GET", "models/m").json()
    assert model["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 3]}]
    assert (model["requests"]["succeeded"], model["versions"]) == (
        1,
        [{"version": "2", "state": "READY"}],
    )
    assert_refused(served.admin("GET", "models/absent"), 404, "unknown model 'absent'")
    assert_refused(served.admin("DELETE", "models/m/versions/2"), 400, "takes no version")

    (cpu,) = served.admin("GET", "devices").json()["devices"]
    assert (cpu["name"], cpu["batches"]) == ("cpu", 1)
    assert cpu["streams"] >= 1
    assert 0 <= cpu["utilisation"] <= 1
    assert 0 < cpu["memory"]["used_bytes"] < cpu["memory"]["total_bytes"]
    assert cpu["memory"]["weight_bytes"] == model["weight_bytes"]
    assert cpu["kernels"]["softmax"][-1] == "portable"


def test_a_model_of_any_origin_unloads_and_loads_again(tmp_path):
    (tmp_path / "m.onnx").write_bytes(adder(1))
    with Daemon(*ADMIN, "--model", tmp_path / "m.onnx") as daemon:
        for name in "m", "softmax":
            assert daemon.admin("DELETE", f"models/{name}").json()["reason"] == "unloaded"
            assert_refused(daemon.request("GET", f"/v2/models/{name}"), 404, "is unloaded")
        (tmp_path / "m.onnx").write_bytes(adder(5))
        for name in "m", "softmax":
            assert daemon.admin("POST", f"models/{name}/reload").json()["state"] == "READY"
        assert added(daemon, "m") == 5
        assert daemon.request("POST", SOFTMAX, softmax_json()).status == 200


def test_the_plan_has_steps_shapes_and_memory():
    with Daemon(*ADMIN, "--device", "cpu", *model_flags("reranker")) as daemon:
        plan = daemon.admin("GET", "models/reranker/versions/1/plan?device=cpu").json()
        attention = next(step for step in plan["steps"] if step["op"] == "attention")
        assert (attention["device"], attention["layout"]) == ("cpu", "per_item")
        assert re.fullmatch(r"FP32\[.*\] slot \d+", attention["outputs"][0])
        assert plan["memory"]["weight_bytes"] > 0
        assert all(plan["memory"]["slots"])

        assert daemon.admin("GET", "models/softmax/plan").json()["steps"] == []
        daemon.request("POST", SOFTMAX, softmax_json())
        assert [s["op"] for s in daemon.admin("GET", "models/softmax/plan").json()["steps"]] == [
            "softmax"
        ]
        assert_refused(daemon.admin("GET", "models/softmax/plan?format=png"), 400, "json or dot")
        assert_refused(daemon.admin("GET", "models/softmax/plan?device=cuda%3A7"), 404, "'cuda:7'")


HOSTILE = 'a"];x[label="<b>\\N&amp;\\",y=%s}é'


@pytest.fixture
def hostile():
    model = parse_model("m (float[batch, 3] x) => (float[batch, 3] y) { y = Neg(x) }")
    model.graph.node[0].name = HOSTILE + "\n\x1b[2J"
    with Daemon(*ADMIN, "--log-level", "debug") as daemon:
        reply = daemon.admin("PUT", f"models/{quote(HOSTILE)}", model.SerializeToString())
        assert reply.json()["name"] == HOSTILE
        yield daemon


def test_a_hostile_name_stays_text(hostile):
    with hostile.client() as client:
        infer(client, HOSTILE, ZEROS)
    assert hostile.metric("nv_inference_request_success", model=HOSTILE) == 1
    assert hostile.metric("tensord_batch_items_count", model=HOSTILE) == 1

    drawing = hostile.admin("GET", f"models/{quote(HOSTILE)}/plan?format=dot").body.decode()
    bare = re.sub(r'"(?:[^"\\\n]|\\[\\n])*"', "TEXT", drawing)
    assert re.fullmatch(r"digraph plan \{\n(  [\w >-]+( \[[\w=, ]+\])?;\n)+\}\n", bare)

    for name in (
        "x%0D%0ASet-Cookie:%20a=b",
        "x%0A2026%20error:%20forged",
        "%1B[2J",
        "%C2%9B2J",
        "%FF",
    ):
        reply = hostile.admin("PUT", f"models/{name}", adder(1))
        assert_refused(reply, 400, "not printable")
        assert "Set-Cookie" not in reply.headers
    assert all(
        re.match(r"\S+Z \w+: [^\x00-\x1f]*$", line) for line in hostile.log().split("\n")[:-1]
    )

    url = "--url", f"http://{hostile.admin_address}"
    assert "\x1b" not in tensorctl.run("plan", HOSTILE, *url)[0]


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_reads_the_drawing(hostile):
    drawing = hostile.admin("GET", f"models/{quote(HOSTILE)}/plan?format=dot").body
    graph = json.loads(
        subprocess.check_output(["dot", "-Tjson"], input=drawing, timeout=PATIENCE_S)
    )
    assert [op["text"] for op in graph["_ldraw_"] if "text" in op] == [HOSTILE]
    assert (len(graph["objects"]), len(graph["edges"])) == (3, 2)


def test_a_trace_nests_steps_in_batches_in_requests(served):
    with ThreadPoolExecutor(1) as pool:
        recording = pool.submit(served.admin, "GET", "trace?seconds=60")
        served.wait_for_log("tracing for 60 s")
        assert_refused(served.admin("GET", "trace"), 503, "another trace")
        added(served, "m")
        served.process.terminate()
        events = recording.result().json()["traceEvents"]
        served.process.wait()

    def span(category, name):
        found = [e for e in events if (e.get("cat"), e["name"]) == (category, name)]
        return found[0]["ts"], found[-1]["ts"] + found[-1].get("dur", 0)

    request, batch, step = span("request", "m"), span("batch", "m"), span("step", "add")
    times = [request[0], span("request", "queued")[0], batch[0], *step, batch[1], request[1]]
    assert times == sorted(times)
    assert {"name": "cpu"} in [e["args"] for e in events if e["name"] == "thread_name"]


def test_a_trace_ends_by_itself_or_with_its_client(served):
    for seconds in "0", "61", "soon", "nan":
        assert_refused(served.admin("GET", f"trace?seconds={seconds}"), 400, "at most 60")

    with served.connect(served.admin_address) as connection:
        connection.sendall(b"GET /admin/trace?seconds=60 HTTP/1.1\r\n\r\n")
        served.wait_for_log("tracing for 60 s")
    reply = wait_until(
        lambda: (r := served.admin("GET", "trace?seconds=0.01")).status == 200 and r, "it"
    )
    assert reply.json()["otherData"] == {"dropped_spans": 0}


@pytest.mark.parametrize("body", ['{"level": "debug"}', '"DEBUG"', "debug\n"])
def test_the_log_level_changes(served, body):
    assert_refused(served.admin("PUT", "log-level", "loud"), 400, "found 'loud'")
    assert served.admin("PUT", "log-level", body).json() == {"level": "debug"}
    served.request("GET", "/nowhere")
    assert "method=GET path=/nowhere status=404" in served.log()


def test_a_drain_finishes_what_was_accepted_and_takes_no_more(tmp_path):
    with Daemon(*ADMIN, *one_stream_flags(tmp_path)) as daemon, channel_to(daemon) as channel:
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == Health.SERVING

        with occupy(daemon) as occupier, stub_of(daemon) as stub:
            accepted = stub.ModelInfer.future(infer_request())
            wait_until(
                lambda: daemon.admin("GET", "status").json()["requests_in_flight"] == 2, "it"
            )
            assert daemon.admin("POST", "drain").json()["state"] == "draining"

            assert next(watch).status == Health.NOT_SERVING
            assert daemon.request("GET", "/v2/health/ready").status == 503
            assert daemon.request("GET", "/v2/health/live").status == 200
            assert_refused(daemon.request("POST", SOFTMAX, softmax_json()), 503, "draining")
            assert_fails(stub.ModelInfer, infer_request(), Code.UNAVAILABLE, "draining")
            occupier.close()
            assert accepted.result().model_name == "softmax"

        assert daemon.admin("DELETE", "drain").json()["state"] == "ready"
        assert next(watch).status == Health.SERVING
        assert daemon.request("POST", SOFTMAX, softmax_json()).status == 200

        daemon.process.terminate()
        assert next(watch).status == Health.NOT_SERVING
        assert_fails(next, watch, Code.UNAVAILABLE, "stopping")
        daemon.process.wait()


def test_watching_an_unknown_service(daemon):
    with channel_to(daemon) as channel:
        watch = health_pb2_grpc.HealthStub(channel).Watch(
            health_pb2.HealthCheckRequest(service="x")
        )
        assert next(watch).status == Health.SERVICE_UNKNOWN
        watch.cancel()


def test_the_manual_has_a_working_curl_line_for_each_admin_route(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = re.findall(r"^    (curl .*)", (ROOT / "docs/admin.md").read_text(), re.M)
    (tmp_path / "model.onnx").write_bytes(adder(1))
    (tmp_path / "models").mkdir()

    called = set()
    with serve(tmp_path / "models") as daemon:
        for line in (line.split(" | ")[0] for line in lines if "localhost:8002" in line):
            command = line.replace("localhost:8002", daemon.admin_address).replace(
                "seconds=5", "seconds=0.01"
            )
            subprocess.run(
                f"{command} -sSf --noproxy '*'",
                shell=True,
                check=True,
                cwd=tmp_path,
                timeout=PATIENCE_S,
                capture_output=True,
            )
            method = re.search(r"-X (\w+)", line)
            path = re.search(r":8002(/[\w/.-]+)", line)[1]
            path = re.sub("minilm|draft", "{model}", path)
            usual = "put" if " -T " in line else "post" if " -d " in line else "get"
            called.add((method[1].lower() if method else usual, path))
        paths = daemon.request("GET", "/openapi.json").json()["paths"]

    admin = {
        (m, p) for p in paths for m in paths[p] if p.startswith("/admin") and "{version}" not in p
    }
    assert admin <= called


def test_tensorctl(served, tmp_path):
    def run(*words, **options):
        return tensorctl.run(*words, env={"TENSORD_ADMIN_URL": served.admin_address}, **options)

    assert json.loads(run("status")[0])["state"] == "ready"
    rows = [line.split()[:4] for line in run("models")[0].splitlines()]
    assert rows[0] == ["name", "version", "state", "origin"]
    assert ["m", "2", "READY", "repository"] in rows
    assert json.loads(run("models", "m")[0])["version"] == "2"

    (tmp_path / "new.onnx").write_bytes(adder(8, padding=3 << 20))
    assert run("load", "m", tmp_path / "new.onnx")[0] == "m: version 3 is ready\n"
    assert added(served, "m") == 8
    assert run("plan", "m")[0].splitlines()[1].startswith("add ")
    assert run("plan", "m", "--dot")[0].startswith("digraph")
    assert run("unload", "m")[0] == "m: unloaded\n"
    assert json.loads(run("load", "m", "--json")[0])["state"] == "READY"

    assert "400: cannot load model 'broken'" in run("load", "broken", status=1)[1]
    assert "is not a file" in run("load", "m", tmp_path, status=1)[1]
    assert (
        "403: this is served only on --admin-listen"
        in run("status", "--url", served.address, status=1)[1]
    )
