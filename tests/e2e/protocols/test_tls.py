"""TLS."""

import json
import re
import shutil
import signal
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import client
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from daemon import PATIENCE_S, Daemon, failed_start, run, wait_until
from frames import INFER, Http2Peer, framed
from repositories import adder
from secure import Secure
from wire import (
    JSON_LENGTH,
    LIVE,
    SOFTMAX,
    Peer,
    assert_refused,
    echo_flags,
    occupy,
    one_stream_flags,
    pending,
    raw_softmax,
    slow_request,
    softmax_json,
    wait_for_no_memory_held,
)


@pytest.fixture(scope="module")
def secure(certificates):
    with Secure(certificates, *echo_flags(certificates)) as running:
        yield running


def read_to_end(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


def install(certificates, folder, cert, key):
    return shutil.copy(certificates / cert, folder / "cert"), shutil.copy(
        certificates / key, folder / "key"
    )


@pytest.mark.parametrize("tls", [["--tls-max", "1.2"], ["--tlsv1.3"]])
@pytest.mark.parametrize(
    ("option", "version"), [("--http1.1", b"1.1"), ("--http2", b"2"), ("--no-alpn", b"1.1")]
)
def test_curl_gets_the_protocol_that_it_asks_for(secure, tls, option, version):
    output = secure.curl(SOFTMAX, *tls, option, "-d", softmax_json(), "-w", "\n%{http_version}")
    body, spoken = output.rsplit(b"\n", 1)
    assert json.loads(body)["outputs"][0]["data"] == [0.5, 0.5]
    assert spoken == version


def test_tls_1_1_is_refused(secure):
    command = ["openssl", "s_client", "-connect", secure.address, "-tls1_1"]
    result = subprocess.run(
        [*command, "-cipher", "ALL@SECLEVEL=0"], input=b"", capture_output=True, timeout=PATIENCE_S
    )
    assert b"alert protocol version" in result.stderr


@pytest.mark.parametrize("module", [tritonclient.http, tritonclient.grpc])
def test_stock_clients_send_and_get_32_mb(secure, module):
    with secure.stock_client(module) as stock:
        for count in (1, 4096, 32768, 8 << 20):
            x = np.arange(count, dtype=np.int32)
            given = module.InferInput("x", [count], "INT32").set_data_from_numpy(x)
            assert np.array_equal(stock.infer("INT32", [given]).as_numpy("y"), x)
    wait_for_no_memory_held(secure)


@pytest.mark.parametrize("option", ["--http1.1", "--http2"])
def test_curl_sends_and_gets_32_mb(secure, tmp_path, option):
    data = np.arange(8 << 20, dtype=np.int32).tobytes()
    (tmp_path / "x").write_bytes(data)
    options = option, "-H", f"{JSON_LENGTH}: 0", "--data-binary", f"@{tmp_path}/x"
    assert secure.curl("/v2/models/INT32/infer", *options).endswith(data)


@pytest.mark.threads
@pytest.mark.parametrize("option", ["--http1.1", "--http2"])
def test_an_upload_larger_than_the_memory_for_requests(certificates, tmp_path, option):
    model = adder(7, padding=48 << 20)
    (tmp_path / "big.onnx").write_bytes(model)
    (tmp_path / "keys").write_text("0123456789abcdef0123\n")
    (tmp_path / "models").mkdir()
    flags = "--model-repository", tmp_path / "models", "--admin-key-file", tmp_path / "keys"
    with Secure(certificates, *flags, "--max-inflight-bytes=24MiB") as daemon:
        key = "Authorization: Bearer 0123456789abcdef0123"
        daemon.curl("/admin/models/m", option, "-f", "-H", key, "-T", tmp_path / "big.onnx")
    assert (tmp_path / "models/m/1/model.onnx").read_bytes() == model


def test_requests_sent_ahead_are_answered_and_the_end_is_announced(secure):
    last = b"GET /v2 HTTP/1.1\r\nConnection: close\r\n\r\n"
    with Peer(secure, raw_softmax(1 << 14) + LIVE * 2000 + last) as peer:
        assert all(peer.reply().status == 200 for _ in range(2002))
        assert peer.is_at_end()


def test_a_refusal_reaches_a_client_that_is_still_sending(certificates):
    with Secure(certificates, "--max-body-bytes=1KiB") as daemon, Peer(daemon) as peer:
        peer.send(raw_softmax(4 << 20))
        assert_refused(peer.reply(), 413, "--max-body-bytes")
        assert peer.is_at_end()


def test_a_clients_close_notify_is_answered(secure):
    with secure.connect() as connection:
        assert connection.unwrap().recv(1) == b""


def test_plain_http_is_told_to_use_https(secure):
    with secure.connect_plainly() as connection:
        connection.sendall(raw_softmax(1 << 20))
        reply = read_to_end(connection)
    assert reply.startswith(b"HTTP/1.1 400 ")
    assert b"use https://" in reply


def test_a_record_that_was_not_encrypted_ends_the_connection(secure):
    with secure.connect() as connection:
        socket.socket.sendall(connection, b"\x17\x03\x03\x00\x20" + bytes(32))
        with pytest.raises(ssl.SSLError, match="BAD_RECORD_MAC"):
            connection.recv(1)


def test_unix_sockets_and_admin_on_loopback_stay_plain(certificates, tmp_path):
    flags = "--listen", f"unix:{tmp_path}/socket", "--admin-listen", "127.0.0.1:0"
    with Secure(certificates, *flags) as daemon:
        for address in (daemon.address, daemon.admin_address):
            with daemon.connect_plainly(address) as connection:
                connection.sendall(b"GET /v2 HTTP/1.0\r\n\r\n")
                assert read_to_end(connection).startswith(b"HTTP/1.1 200 ")


@pytest.mark.parametrize("sent", [b"", b"\x16\x03\x01\x02\x00\x01"])
def test_a_stalled_handshake_times_out(certificates, sent):
    with (
        Secure(certificates, "--header-timeout=500ms") as daemon,
        daemon.connect_plainly() as connection,
    ):
        connection.sendall(sent)
        assert connection.recv(1) == b""


def test_a_connection_over_the_limit_is_told_so(certificates):
    with Secure(certificates, "--max-connections=1") as daemon, daemon.connect():
        assert b"--max-connections" in daemon.curl("/v2", "--http2")


def test_a_client_that_does_not_read_is_dropped(certificates):
    with (
        Secure(certificates, "--send-timeout=50ms") as daemon,
        Peer(daemon, raw_softmax(8 << 20)) as peer,
    ):
        wait_until(lambda: daemon.metric("nv_inference_request_success") == 1, "the reply")
        wait_for_no_memory_held(daemon)
        with pytest.raises(ssl.SSLError, match="EOF"):
            peer.reply()


def test_a_slow_reader_of_http2_gets_every_byte(secure, tmp_path):
    data = np.arange(4 << 20, dtype=np.int32).tobytes()
    (tmp_path / "x").write_bytes(data)
    options = "--http2", "--limit-rate", "16M", "-H", f"{JSON_LENGTH}: 0", "--data-binary"
    assert secure.curl("/v2/models/INT32/infer", *options, f"@{tmp_path}/x").endswith(data)


@pytest.mark.threads
@pytest.mark.parametrize("says_goodbye", [False, True])
def test_a_client_that_leaves_cancels_its_request(certificates, tmp_path, says_goodbye):
    with Secure(certificates, *one_stream_flags(tmp_path)) as daemon, occupy(daemon):
        with Peer(daemon, slow_request(2)) as peer:
            wait_until(lambda: pending(daemon) == 1, "the request to queue")
            if says_goodbye:
                peer.socket.unwrap()
        wait_until(lambda: daemon.metric("tensord_requests_cancelled_total") == 1, "cancelling")


def test_a_drain_finishes_a_reply_and_closes_the_rest(certificates):
    with Secure(certificates) as daemon, Peer(daemon, raw_softmax(8 << 20)) as busy:
        with Peer(daemon, LIVE) as idle, daemon.connect_plainly() as silent:
            assert idle.reply().status == 200
            wait_until(lambda: daemon.metric("nv_inference_request_success") == 1, "the reply")
            daemon.process.send_signal(signal.SIGTERM)
            assert idle.is_at_end()
            assert silent.recv(1) == b""
        assert len(busy.reply().body) > 32 << 20
        assert busy.is_at_end()
        assert daemon.process.wait(PATIENCE_S) == 0


def test_a_drain_serves_a_client_that_has_only_just_connected(certificates):
    with Secure(certificates) as daemon, Peer(daemon) as peer:
        daemon.process.send_signal(signal.SIGINT)
        daemon.wait_for_log("SIGINT")
        peer.send(LIVE)
        assert peer.reply().status == 200
        assert daemon.process.wait(PATIENCE_S) == 0


@pytest.mark.unsanitized
def test_a_reply_is_not_encrypted_ahead_of_its_reader(certificates):
    def memory_with_an_unread_reply(daemon):
        with daemon, Peer(daemon, raw_softmax(12 << 20)) as peer:
            assert peer.stream.peek(1)
            assert daemon.request("GET", "/v2").status == 200
            return daemon.resident_bytes()

    plain = memory_with_an_unread_reply(Daemon())
    assert memory_with_an_unread_reply(Secure(certificates)) < plain + (16 << 20)


@pytest.mark.unsanitized
def test_an_idle_connection_holds_no_record_buffer(certificates):
    def add_connections(count):
        for _ in range(count):
            peer = stack.enter_context(Peer(daemon, raw_softmax(4096)))
            assert peer.reply().status == 200
        return daemon.resident_bytes()

    with Secure(certificates) as daemon, ExitStack() as stack:
        before = add_connections(50)
        each_bytes = (add_connections(200) - before) / 200
        assert each_bytes < 24 << 10  # OpenSSL's two buffers alone have 33 KiB


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_only_the_authoritys_clients_get_in(certificates, version):
    with Secure(certificates, "--tls-client-ca", certificates / "root.pem") as daemon:
        daemon.context.maximum_version = version
        with pytest.raises(ssl.SSLError, match=r"CERTIFICATE_REQUIRED|HANDSHAKE_FAILURE"):
            daemon.request("GET", "/v2")

        daemon.context.load_cert_chain(certificates / "stranger.pem", certificates / "stranger.key")
        with pytest.raises(ssl.SSLError, match="UNKNOWN_CA"):
            daemon.request("GET", "/v2")

        daemon.context.load_cert_chain(certificates / "user.pem", certificates / "user.key")
        assert daemon.request("GET", "/v2").status == 200


def test_tensorctl_trusts_an_authority_and_shows_a_certificate(certificates):
    with Secure(certificates, "--tls-client-ca", certificates / "root.pem") as daemon:
        words = ["infer", "-m", "softmax", "--url", f"https://{daemon.address}"]
        assert "--ca-file" in client.refusal(*words, stdin=softmax_json())

        words += ["--ca-file", certificates / "root.pem"]
        assert "certificate required" in client.refusal(*words, stdin=softmax_json())

        words += [
            "--cert-file",
            certificates / "user.pem",
            "--cert-key-file",
            certificates / "user.key",
        ]
        output, _ = client.run(*words, stdin=softmax_json())
        assert json.loads(output)["outputs"][0]["data"] == [0.5, 0.5]


@pytest.mark.threads
def test_certificates_rotate_under_load(certificates, tmp_path):
    def load():
        with Peer(daemon) as lasting:
            started.wait(PATIENCE_S)
            while not stop.is_set():
                lasting.send(raw_softmax(8192))
                assert lasting.reply().status == 200
                assert daemon.request("POST", SOFTMAX, softmax_json()).status == 200

    started, stop = threading.Barrier(4), threading.Event()
    pair = install(certificates, tmp_path, "first.pem", "first.key")
    with Secure(certificates, pair=pair) as daemon, ThreadPoolExecutor() as pool:
        clients = [pool.submit(load) for _ in range(3)]
        try:
            started.wait(PATIENCE_S)
            for name in ["second", "first"] * 10:
                install(certificates, tmp_path, f"{name}.pem", f"{name}.key")
                daemon.reload(f"TLS uses the certificate '/CN={name}'")
                assert daemon.certificate_name() == name
        finally:
            stop.set()
        for each in clients:
            each.result()


BAD_PAIRS = [
    ("cert.der", "first.key", "is DER, not PEM"),
    ("first.pem", "key.der", "is DER, not PEM"),
    ("first.pem", "locked.key", "is encrypted"),
    ("first.pem", "old-locked.key", "is encrypted"),
    ("first.pem", "second.key", "does not match"),
    ("first.pem", "edwards.key", "does not match"),
    ("first.key", "first.pem", "holds no PEM certificate"),
    ("empty", "first.key", "holds no PEM certificate"),
    ("first.pem", "first.pem", "holds no PEM private key"),
    ("cut.pem", "first.key", "certificate 2 of"),
    ("first.pem", "cut.key", "is damaged"),
]


@pytest.mark.threads
def test_bad_files_leave_the_old_ones_in_use(certificates, tmp_path):
    with Secure(
        certificates, pair=install(certificates, tmp_path, "second.pem", "second.key")
    ) as daemon:
        for cert, key, complaint in BAD_PAIRS:
            install(certificates, tmp_path, cert, key)
            daemon.reload(complaint)
            assert daemon.certificate_name() == "second"
        assert daemon.log().count("error: --tls-") == len(BAD_PAIRS)


@pytest.mark.parametrize(("cert", "key", "complaint"), [*BAD_PAIRS, ("gone", "first.key", "/gone")])
def test_bad_files_stop_the_start(certificates, cert, key, complaint):
    assert complaint in failed_start(
        "--tls-cert", certificates / cert, "--tls-key", certificates / key
    )


def test_the_flags_come_together_and_are_checked(certificates):
    cert, key = (
        ("--tls-cert", certificates / "first.pem"),
        ("--tls-key", certificates / "first.key"),
    )
    authority = "--tls-client-ca", certificates / "empty"
    assert "--tls-cert needs --tls-key" in failed_start(*cert)
    assert "--tls-key needs --tls-cert" in failed_start(*key)
    assert "--tls-client-ca needs --tls-cert" in failed_start(*authority)
    assert "--tls-client-ca: " in failed_start("--check-config", *cert, *key, *authority)
    assert run("--check-config", *cert, *key).returncode == 0


@pytest.mark.parametrize("names", [("pem", "key"), ("both", "both")])
def test_files_from_windows_work_apart_or_joined(certificates, tmp_path, names):
    for kind in ("pem", "key"):
        text = (certificates / f"first.{kind}").read_text()
        for name in (kind, "both"):
            with open(tmp_path / name, "ab") as file:
                file.write(text.replace("\n", "\r\n").encode("utf-8-sig"))
    with Secure(certificates, pair=[tmp_path / name for name in names]) as daemon:
        assert daemon.certificate_name() == "first"


def test_a_key_in_place_of_its_path_is_not_logged(certificates):
    pem = (certificates / "first.key").read_text()
    secret = pem.split("\n")[1]
    for name, value in ("TLS_KEY", pem), ("TLS_CERT", pem), ("API_KEY_FILE", secret):
        paths = {"TLS_CERT": certificates / "first.pem", "TLS_KEY": certificates / "first.key"}
        log = failed_start(env={f"TENSORD_{k}": str(v) for k, v in (paths | {name: value}).items()})
        assert "given in place of a path" in log
        assert secret not in log


def test_a_clients_text_and_key_are_not_logged_when_it_is_refused(certificates, tmp_path):
    (tmp_path / "keys").write_text("right-secret")
    flags = "--api-key-file", tmp_path / "keys", "--log-level=debug"
    with Secure(certificates, *flags) as daemon:
        for key in "right-secret", "wrong-secret":
            headers = {"Authorization": f"Bearer {key}"}
            daemon.request("POST", f"{SOFTMAX}?key={key}", '{"inputs": "secret"}', headers)
            with Http2Peer(daemon) as peer:
                peer.call(INFER, framed(b"secret"), headers)
        with daemon.connect_plainly() as connection:
            connection.sendall(b"GET /?secret HTTP/1.1\r\nAuthorization: secret\r\n\r\n")
            read_to_end(connection)

    outcomes = re.findall(r"status=(\d+)", daemon.log())
    assert outcomes == ["400", "3", "401", "16", "400"]
    assert "secret" not in daemon.log()
