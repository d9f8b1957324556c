"""The daemon as a service: its config file, its log, systemd's protocols, and stopping."""

import ctypes
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from types import SimpleNamespace

import client as tensorctl
import pytest
from daemon import PATIENCE_S, TENSORD, Daemon, environment, failed_start, run, wait_until
from deployment import files_in
from frames import infer_request
from mock_hub import MODEL
from repositories import ADMIN, added, adder, put, serve
from rpcs import stub_of
from serving import refusal
from test_emulated_gpu import MODULES
from test_gpu_pipeline import Gpu, layer
from texts import CHECKPOINTS, EMBEDDER, model_flags
from tritonclient.grpc import service_pb2 as pb
from wire import LIVE, SOFTMAX, Peer, assert_refused, occupy, one_stream_flags, post, softmax_json

SYSTEMD = Path(__file__).parents[3] / "systemd"
SHORT_IDLING = "--idle-timeout=400ms"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_config_file_as_people_write_it(tmp_path, newline):
    for name in "a", "b #2":
        (tmp_path / f"{name}.onnx").write_bytes(adder(len(name)))
    lines = [
        "\ufeff# comment",
        "",
        f"model={tmp_path}/a.onnx",
        f'  model = "b={tmp_path}/b #2.onnx" # two',
    ]
    lines += [
        "MAX_JSON_DEPTH\t=\t5  # shallow",
        "--max-body-bytes = 1",
        "; comment",
        "max-header-bytes = 1",
    ]
    (tmp_path / "conf").write_text(newline.join(lines), newline="")

    flags = "--config", tmp_path / "conf", "--max-body-bytes=1KiB"
    with Daemon(*flags, env={"TENSORD_MAX_HEADER_BYTES": "1KiB"}) as daemon:
        assert (added(daemon, "a"), added(daemon, "b")) == (1, 4)
        assert_refused(daemon.request("POST", SOFTMAX, b'{"a":' * 9), 400, "limit of 5")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\r\nthreds = 2", "conf:2: unknown option 'threds'"),
        ("[server]", "conf:1: expected NAME = VALUE, found '[server]'"),
        ("threads = two", "conf:1: threads: expected a whole number"),
        ("threads = # later", "conf:1: threads has no value"),
        ("threads = 1\nthreads = 2", "conf:2: threads is set twice"),
        ('model = "a', "conf:1: the quotes do not enclose the value"),
        ("# a\xa0b\nmodel =\xa0m=a.onnx", "conf:2: found a no-break space"),
        ("config = other", "conf:1: config cannot be set in a file"),
        ("log-format = xml", "conf:1: log-format: expected text|json"),
        ("threads = 1".encode("utf-16"), "is UTF-16"),
        ("api-key-file = absent", "cannot open absent"),
        ("model-repository = absent", "cannot read the folder absent"),
    ],
)
def test_checking_names_the_mistake(tmp_path, text, message):
    (tmp_path / "conf").write_bytes(text.encode() if isinstance(text, str) else text)
    assert message in failed_start("--config", tmp_path / "conf", "--threads=1", "--check-config")


def test_the_shipped_config_shows_real_options_and_defaults(tmp_path):
    shown = dict(re.findall(r"^#([\w-]+) = (.*)", (SYSTEMD / "tensord.conf").read_text(), re.M))
    known = dict(re.findall(r"^  --([\w-]+).*?(?:\(default: (.*)\))?$", run("--help").stdout, re.M))
    assert len(shown) > 10
    assert all(known[name] in ("", value) for name, value in shown.items())

    result = run("--config", SYSTEMD / "tensord.conf", "--check-config")
    assert result.returncode == 0
    assert result.stderr.endswith("the configuration is valid\n")
    assert "listening" not in result.stderr


def test_the_units_repository_comes_before_those_of_the_config_file(tmp_path):
    put(tmp_path / "state" / "tensord", "own")
    put(tmp_path / "more", "other")
    (tmp_path / "tensord").mkdir()
    (tmp_path / "tensord" / "tensord.conf").write_text(f"model-repository = {tmp_path}/more\n")
    line = re.search(r"(?m)^ExecStart=\S+ (.*)", (SYSTEMD / "tensord.service.in").read_text())[1]
    line = line.replace("@sysconfdir@", str(tmp_path)).replace("%S", f"{tmp_path}/state")

    with Daemon(*ADMIN, *line.split()) as daemon:
        for name in "own", "other":
            assert daemon.request("GET", f"/v2/models/{name}/ready").status == 200
        assert daemon.admin("PUT", "models/sent", adder(1)).status < 300
    assert (tmp_path / "state" / "tensord" / "sent").exists()


def test_the_man_pages_have_every_option_and_command():
    page = run("--manual").stdout.replace("\\-", "-")
    assert re.findall(r"^\\fB(--[\w-]+)", page, re.M) == re.findall(
        r"^  (--[\w-]+)", run("--help").stdout, re.M
    )
    page = (SYSTEMD.parent / "clients/tensorctl/tensorctl.1").read_text()
    assert re.findall(r"^\\fB(\w+)", page, re.M) == re.findall(
        r"^  (\w+)  ", tensorctl.run("--help")[0], re.M
    )


class JsonDaemon(Daemon):
    def log(self):
        self.events = [json.loads(line) for line in super().log().split("\n")[:-1]]
        return "".join(f"{event['level']}: {event['message']}\n" for event in self.events)


def test_the_json_log_has_each_request_and_none_of_its_text():
    with JsonDaemon(
        "--log-format=json", "--access-log", "--log-level=debug", *model_flags(EMBEDDER)
    ) as daemon:
        own = daemon.request("POST", "/embed?secret", {"inputs": "secret"}).headers["X-Request-Id"]
        daemon.request("POST", "/embed", '{"inputs": secret}', {"X-Request-Id": "trace-7"})
        wild = daemon.request("GET", "/v2", None, {"X-Request-Id": 'a "secret"'}).headers[
            "X-Request-Id"
        ]
        with Peer(daemon, b'GET /"\\%s HTTP/1.1\r\n\r\n') as peer:
            peer.reply()
        with stub_of(daemon) as stub:
            stub.ModelInfer(infer_request(id="secret"), metadata=[("x-request-id", "call-8")])

        daemon.log()
        requests = [event for event in daemon.events if event["message"] == "request"]
        assert [(r["id"], r["path"], r.get("status")) for r in requests[:3]] == [
            (own, "/embed", 200),
            ("trace-7", "/embed", 422),
            (wild, "/v2", 200),
        ]
        assert (requests[-1]["id"], requests[-1]["grpc_status"]) == ("call-8", 0)
        assert own != wild
        assert "secret" not in json.dumps(daemon.events)


def test_a_downloads_progress_is_json_too(hub):
    hub.files = files_in(CHECKPOINTS / "bert-embedder")
    with JsonDaemon("--log-format=json", "--model", MODEL, env=hub.env) as daemon:
        assert "info: model.safetensors: " in daemon.log()


def test_the_journal_gets_priorities_and_no_time(tmp_path):
    with open(tmp_path / "journal", "w+") as journal:
        facts = os.fstat(journal.fileno())
        env = environment({"JOURNAL_STREAM": f"{facts.st_dev}:{facts.st_ino}"})
        subprocess.run(
            [TENSORD, b"--model=m=/absent\xff\x1b.onnx"],
            env=env,
            stderr=journal,
            timeout=PATIENCE_S,
        )
    lines = (tmp_path / "journal").read_text().splitlines()
    assert lines[0].startswith("<6>listening on")
    assert lines[-1].startswith("<3>cannot load model 'm': cannot open /absent??.onnx")


@pytest.fixture
def systemd(tmp_path):
    """Stands in for systemd. It reads all the time, since sd_notify waits while a queue is full."""

    def listen():
        while message := listener.recv(4096):
            messages.put(dict(line.split("=", 1) for line in message.decode().splitlines()))

    messages = SimpleQueue()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(tmp_path / "notify"))
        thread = threading.Thread(target=listen)
        thread.start()
        yield SimpleNamespace(path=listener.getsockname(), messages=messages)
        listener.shutdown(socket.SHUT_RD)
        thread.join()


def told(systemd):
    return systemd.messages.get(timeout=PATIENCE_S)


def test_systemd_hears_of_each_stage(tmp_path, systemd):
    put(tmp_path / "models", "broken", model=b"junk")
    with serve(tmp_path / "models", env={"NOTIFY_SOCKET": systemd.path}) as daemon:
        assert told(systemd) == {"STATUS": "Loading the models"}
        assert told(systemd) == {"READY": "1", "STATUS": "Models: 4 ready, 1 unavailable"}

        put(tmp_path / "models", "m")
        daemon.process.send_signal(signal.SIGHUP)
        assert told(systemd).keys() == {"RELOADING", "MONOTONIC_USEC", "STATUS"}
        assert told(systemd) == {"READY": "1", "STATUS": "Models: 5 ready, 1 unavailable"}
    assert told(systemd)["STOPPING"] == "1"

    failed_start("--model=/absent.onnx", env={"NOTIFY_SOCKET": systemd.path})
    assert [list(told(systemd)) for _ in range(2)] == [["STATUS"], ["STATUS"]]


def watched_by(systemd):
    return {"NOTIFY_SOCKET": systemd.path, "WATCHDOG_USEC": "300000"}


def meals(systemd):
    return sum("WATCHDOG" in told(systemd) for _ in range(systemd.messages.qsize()))


def assert_unfed(daemon, systemd):
    """For as long as the daemon's own clock takes to drop an idle connection."""
    meals(systemd)
    with daemon.connect() as idle:
        assert idle.recv(1) == b""
    assert meals(systemd) == 0


@pytest.mark.threads
def test_the_watchdog_goes_unfed_while_a_stream_is_stuck(tmp_path, systemd):
    with Daemon(
        *one_stream_flags(tmp_path), "--stall-timeout=200ms", SHORT_IDLING, env=watched_by(systemd)
    ) as daemon:
        wait_until(lambda: meals(systemd), "a meal")
        with occupy(daemon), held_still(daemon, "cpu"):
            wait_until(lambda: meals(systemd) == 0 and "goes unfed" in daemon.log(), "the stall")
            assert_unfed(daemon, systemd)
        wait_until(lambda: meals(systemd), "another meal")


@pytest.mark.threads
def test_liveness_fails_while_a_stream_is_stuck(tmp_path):
    def answers():
        by_grpc = stub.ServerLive(pb.ServerLiveRequest(), timeout=PATIENCE_S).live
        return daemon.request("GET", "/v2/health/live").status, by_grpc

    flags = *one_stream_flags(tmp_path), "--stall-timeout=200ms"
    with Daemon(*flags) as daemon, stub_of(daemon) as stub:
        assert answers() == (200, True)
        with occupy(daemon), held_still(daemon, "cpu"):
            wait_until(lambda: answers() == (503, False), "the stall")
        wait_until(lambda: answers() == (200, True), "the stream to come free")


@pytest.mark.unsanitized
def test_a_long_batch_that_makes_progress_is_no_stall(tmp_path):
    with Daemon(*one_stream_flags(tmp_path), "--stall-timeout=2s") as daemon, occupy(daemon):
        wait_until(
            lambda: daemon.metric("tensord_device_busy_seconds_total") > 3, "it to outlast that"
        )
        assert daemon.request("GET", "/v2/health/live").status == 200


@contextmanager
def held_still(daemon, thread_name):
    """Stops one thread of the daemon, as a debugger would."""
    detach, seize, interrupt, any_thread = 17, 0x4206, 0x4207, 0x40000000
    ptrace = ctypes.CDLL(None, use_errno=True).ptrace
    tasks = Path(f"/proc/{daemon.pid}/task").iterdir()
    (thread,) = (int(t.name) for t in tasks if (t / "comm").read_text().strip() == thread_name)
    if ptrace(seize, thread, None, None) != 0:
        pytest.skip(f"cannot trace the daemon: {os.strerror(ctypes.get_errno())}")
    try:
        assert ptrace(interrupt, thread, None, None) == 0
        os.waitpid(thread, any_thread)
        yield
    finally:
        ptrace(detach, thread, None, None)


@pytest.mark.threads
def test_the_watchdog_goes_unfed_while_another_loop_is_stuck(tmp_path, systemd):
    def is_starved():
        meals(systemd)
        time.sleep(0.5)
        return meals(systemd) == 0

    with Daemon("--event-loops=2", env=watched_by(systemd)) as daemon:
        wait_until(lambda: meals(systemd), "a meal")
        with held_still(daemon, "loop"):
            wait_until(is_starved, "the meals to end")

        daemon.wait_for_log("an event loop does not answer")
        wait_until(lambda: meals(systemd), "another meal")


@pytest.mark.skipif(not any(MODULES.glob("*.so")), reason="the emulator was not built")
def test_the_watchdog_goes_unfed_once_every_device_is_lost(tmp_path, systemd):
    path, inputs = layer(tmp_path)
    with Gpu(tmp_path).daemon("--model", path, SHORT_IDLING, **watched_by(systemd)) as daemon:
        wait_until(lambda: meals(systemd), "a meal")
        (tmp_path / "lost-0").touch()
        refusal(daemon.client(), "m", inputs, status=503)
        daemon.wait_for_log("every device is lost")
        assert_unfed(daemon, systemd)


class Activated(Daemon):
    """Gets its sockets as from systemd."""

    def __init__(self, sockets, *flags, env=None, **options):
        super().__init__(*flags, env={"TENSORD_LISTEN": ""} | (env or {}), **options)
        self._env |= {"LISTEN_FDS": str(len(sockets)), "LISTEN_FDNAMES": ":".join(sockets)}
        self._descriptors = [listener.fileno() for listener in sockets.values()]
        moves = " ".join(f"{90 + i}<&{d}" for i, d in enumerate(self._descriptors))
        moves += "; exec " + " ".join(f"{3 + i}<&{90 + i}-" for i in range(len(sockets)))
        self._command = [
            "bash",
            "-c",
            f'exec {moves}; LISTEN_PID=$$ exec "$@"',
            "-",
            *self._command,
        ]


def test_passed_sockets_hold_connections_across_a_restart(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as port, socket.socket(socket.AF_UNIX) as admin:
        admin.bind(str(tmp_path / "admin.sock"))
        admin.listen()
        sockets = {"tensord.socket": port, "admin": admin}
        with Activated(sockets) as first:
            assert first.addresses == [f"127.0.0.1:{port.getsockname()[1]}"]
            assert first.request("GET", "/admin/status").status == 403

        with Peer(first, LIVE) as waiting, Activated(sockets) as second:
            assert waiting.reply().status == 200
            assert second.admin("GET", "status").json()["pid"] == second.pid


def test_a_passed_socket_holds_its_requests_until_the_models_have_loaded(hub):
    may_download = threading.Event()
    hub.files = files_in(CHECKPOINTS / "bert-embedder")
    hub.tamper = lambda request, answer: may_download.wait(PATIENCE_S) and None

    with (
        socket.create_server(("127.0.0.1", 0)) as port,
        socket.create_server(("127.0.0.1", 0)) as admin,
    ):
        sockets = {"tensord.socket": port, "admin": admin}
        with Activated(sockets, "--model", MODEL, env=hub.env, wait_ready=False) as daemon:
            address = f"127.0.0.1:{port.getsockname()[1]}"
            with daemon.connect(address) as early, early.makefile("rb") as reply:
                early.sendall(post("/embed", b'{"inputs": "early"}'))
                assert daemon.admin("GET", "status").json()["state"] == "starting"
                may_download.set()
                assert reply.readline() == b"HTTP/1.1 200 OK\r\n"


def test_a_passed_socket_must_listen():
    with socket.socket() as idle, pytest.raises(AssertionError, match="not a listening socket"):
        Activated({"tensord.socket": idle}).__enter__()


def test_passed_sockets_that_are_not_there_stop_the_start():
    absent = Activated({})
    absent._env["LISTEN_FDS"] = "500"
    with pytest.raises(AssertionError, match="cannot take the sockets of LISTEN_PID"):
        absent.__enter__()


@pytest.mark.threads
def test_a_stop_turns_unready_and_serves_through_its_grace():
    with Daemon(*ADMIN, "--shutdown-grace=1h") as daemon:
        daemon.process.terminate()
        daemon.wait_for_log("serving for another")
        assert daemon.request("GET", "/v2/health/ready").status == 503
        assert daemon.request("POST", SOFTMAX, softmax_json()).status == 200
        assert daemon.admin("GET", "status").json()["state"] == "stopping"


@pytest.mark.threads
def test_accepted_work_gets_only_so_long(tmp_path):
    flags = "--shutdown-grace=50ms", "--shutdown-timeout=50ms"
    with Daemon(*one_stream_flags(tmp_path), *flags) as daemon, occupy(daemon) as peer:
        daemon.process.terminate()
        assert peer.is_at_end()
        assert daemon.process.wait(PATIENCE_S) == 0
        assert re.search(
            "serving for another.*finishing the.*--shutdown-timeout", daemon.log(), re.S
        )


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_units_and_rates_them_safe(tmp_path):
    service = (SYSTEMD / "tensord.service.in").read_text()
    service = service.replace("@bindir@", str(Path(TENSORD).absolute().parent)).replace(
        "@sysconfdir@", "/etc"
    )
    (tmp_path / "tensord.service").write_text(service)
    puller = (SYSTEMD / "tensord-pull@.service.in").read_text()
    folder = str(Path(TENSORD).absolute().parent)
    (tmp_path / "tensord-pull@.service").write_text(puller.replace("@bindir@", folder))
    for name in "tensord.socket", "tensord-admin.socket", "tensord-pull.socket":
        shutil.copy(SYSTEMD / name, tmp_path)
    units = sorted(tmp_path.iterdir())

    def analyze(*words):
        result = subprocess.run(
            ["systemd-analyze", *words], capture_output=True, text=True, timeout=PATIENCE_S
        )
        assert result.returncode == 0, result.stdout + result.stderr

    analyze("security", "--offline=true", "--threshold=20", tmp_path / "tensord-pull@.service")
    for _ in "as shipped", "with the drop-in":
        analyze("verify", "--recursive-errors=no", "--man=no", *units)
        analyze("security", "--offline=true", "--threshold=20", tmp_path / "tensord.service")
        (tmp_path / "tensord.service").write_text(service + (SYSTEMD / "gpu.conf").read_text())
