"""Options, listeners, start-up and shutdown."""

import re
import signal
import socket
import time
from pathlib import Path

import pytest
from daemon import PATIENCE_S, Daemon, failed_start, run, wait_until
from wire import (
    LIVE,
    SOFTMAX,
    Peer,
    assert_refused,
    occupy,
    one_stream_flags,
    pending,
    post,
    save_slow_model,
    slow_request,
    softmax_json,
)

pytestmark = pytest.mark.threads


def test_the_version_is_the_one_that_clients_see(daemon):
    assert run("--version").stdout == f"tensord {daemon.request('GET', '/v2').json()['version']}\n"


def test_the_docs_list_every_option_with_its_default():
    docs = (Path(__file__).parents[3] / "docs" / "options.md").read_text()
    options = re.findall(r"^  (--[\w-]+).*?(?:\(default: (.*)\))?$", run("--help").stdout, re.M)
    rows = re.findall(r"^\| `(--[\w-]+)[^|]*\| (?:`(.*?)` )?\|", docs, re.M)
    assert len(options) > 10
    assert rows == options


def test_a_flag_outranks_its_variable():
    env = {"TENSORD_MAX_BODY_BYTES": "10", "TENSORD_MAX_JSON_DEPTH": "5"}
    with Daemon("--max-body-bytes", "1KiB", env=env) as daemon:
        assert_refused(daemon.request("POST", SOFTMAX, b'{"a":' * 9), 400, "limit of 5")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--colour"], "unknown option '--colour'"),
        (["--listen", "localhost"], "cannot listen on localhost: expected HOST:PORT"),
        (["--listen", "127.0.0.1:65536"], "the port must be a number from 0 to 65535"),
        (["--listen", "unix:/" + "a" * 200], "the path must have 1 to 107 bytes"),
        (["--device", "abacus"], "abacus"),
        (["--model", "absent.onnx"], "cannot load model 'absent': "),
        (["--model", "=m.onnx"], "expected [NAME=]SOURCE"),
        (
            ["--model", "softmax.onnx"],
            "two models are named 'softmax': a built-in and softmax.onnx",
        ),
        (["--model", "a/m.onnx", "--model", "m=b"], "two models are named 'm': a/m.onnx and b"),
    ],
)
def test_a_start_up_that_cannot_work_says_why(flags, message):
    assert message in failed_start(*flags)


def test_a_port_in_use_stops_the_start_up(daemon):
    assert "address already in use" in failed_start("--listen", daemon.address)


def test_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with Daemon("--listen", "[::1]:0") as daemon:
        assert daemon.request("GET", "/v2").status == 200


def test_a_unix_socket_replaces_a_stale_one_and_nothing_else(tmp_path):
    path = tmp_path / "s"
    flags = "--listen", f"unix:{path}", "--listen", "127.0.0.1:0"
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))

    with Daemon(*flags) as daemon:
        assert "address already in use" in failed_start(*flags)
        assert len(daemon.addresses) == 2
        for address in daemon.addresses:
            assert daemon.request("POST", SOFTMAX, softmax_json(), address=address).status == 200
    assert not path.exists()

    path.write_text("precious")
    assert "is not a socket" in failed_start(*flags)
    assert path.read_text() == "precious"


def test_while_loading_it_is_live_and_not_ready_and_can_be_stopped(tmp_path):
    path = save_slow_model(tmp_path)
    with Daemon(*(f"--model=m{i}={path}" for i in range(2000)), wait_ready=False) as daemon:
        assert daemon.request("GET", "/v2/health/live").status == 200
        assert daemon.request("POST", SOFTMAX, softmax_json()).status == 200
        for route in "/v2/health/ready", "/v2/models/m1999/ready":
            reply = daemon.request("GET", route)
            assert (reply.status, reply.json()) == (503, {"ready": False})
        assert_refused(daemon.request("GET", "/v2/models/m1999"), 503, "still loading")
        assert_refused(daemon.request("POST", "/v2/models/m1999/infer"), 503, "still loading")
    assert "loaded model 'm1999'" not in daemon.log()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_finishes_accepted_requests(tmp_path, stop):
    request = post(SOFTMAX, softmax_json())
    with Daemon(*one_stream_flags(tmp_path)) as daemon:
        running = occupy(daemon)
        with (
            Peer(daemon, LIVE) as idle,
            Peer(daemon, request[:-1]) as sending,
            Peer(daemon, slow_request(2)) as queued,
        ):
            assert idle.reply().status == 200
            wait_until(lambda: pending(daemon) == 1, "the request to queue")

            daemon.process.send_signal(stop)
            assert idle.is_at_end()
            sending.send(request[-1:])
            running.close()
            for peer in queued, sending:
                reply = peer.reply()
                assert (reply.status, reply.headers["Connection"]) == (200, "close")
        daemon.process.wait(PATIENCE_S)


@pytest.mark.parametrize("late", [signal.SIGTERM, signal.SIGHUP])
def test_signals_until_the_last_moment_leave_the_exit_clean(late):
    with Daemon() as daemon:
        daemon.process.terminate()
        while daemon.process.poll() is None:
            daemon.process.send_signal(late)
            time.sleep(0.0002)
        assert daemon.process.returncode == 0


def test_a_signal_closes_the_listeners_and_a_second_drops_what_remains(tmp_path):
    path = tmp_path / "s"
    flags = *one_stream_flags(tmp_path), "--listen", f"unix:{path}"
    with Daemon(*flags) as daemon, occupy(daemon) as running:
        daemon.process.terminate()
        wait_until(lambda: not path.exists(), "the listener to close")
        daemon.process.terminate()
        assert running.is_at_end()
        daemon.process.wait(PATIENCE_S)
