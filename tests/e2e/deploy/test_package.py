"""The Debian packages, and their service under a real systemd in a minimal Debian."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from collectors import HttpCollector
from daemon import wait_until
from debian import APT, BUILD_PATIENCE_S, MINILM, assert_embeds, example, needs_root, new_system
from deployment import ROOT, files_in, needs, succeed
from mock_hub import MODEL, MockHub
from repositories import adder, put
from serving import hub_file
from texts import CHECKPOINTS

pytestmark = [*needs_root, *needs("lintian")]

ADMIN = "curl --silent --fail-with-body --unix-socket /run/tensord/admin.sock localhost/admin"
CONFIG = "/etc/tensord/tensord.conf"
DROP_IN = "/etc/systemd/system/tensord.service.d/test.conf"
REPOSITORY = "/var/lib/private/tensord"


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    succeed(ROOT / "scripts" / "package", folder, timeout=BUILD_PATIENCE_S)
    return {file.name.split("_")[0]: file for file in folder.iterdir()}


@pytest.fixture(scope="module")
def machine(packages, tmp_path_factory):
    """With the packages in /opt, and what they depend on in apt's cache."""
    with new_system(tmp_path_factory.mktemp("machine")) as system:
        system.shell(f"apt-get update; {APT} install --no-install-recommends systemd curl")
        for name in packages.keys() & {"tensord", "tensord-cuda", "tensord-rocm"}:
            shutil.copy(packages[name], system.path(f"/opt/{name}.deb"))
        system.shell(f"{APT} install --download-only --no-install-recommends /opt/*.deb")
        with system.booted() as booted:
            yield booted


def install(machine, name):
    machine.shell(f"{APT} install --no-install-recommends /opt/{name}.deb")


def shown(machine, name, unit="tensord.service"):
    return machine.shell(f"systemctl show --value --property={name} {unit}")


def wait_for_models(machine, count):
    status = f"Models: {count} ready"
    wait_until(lambda: shown(machine, "StatusText").startswith(status), status)


def copy_minilm(folder):
    names = ["config.json", "tokenizer.json", "tokenizer_config.json", "modules.json"]
    for name in *names, "sentence_bert_config.json", "1_Pooling/config.json", "model.safetensors":
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(hub_file(MINILM, name), folder / name)


@pytest.fixture
def service(machine):
    """Installed and running, with MiniLM as its one model besides the built-in four."""
    if not machine.path(f"{REPOSITORY}/minilm").exists():
        install(machine, "tensord")
        copy_minilm(machine.path(f"{REPOSITORY}/minilm"))
    machine.shell("systemctl reset-failed; systemctl daemon-reload; systemctl restart tensord")
    config = machine.path(CONFIG).read_text()
    yield machine

    machine.path(DROP_IN).unlink(missing_ok=True)
    if machine.path(CONFIG).exists():
        machine.path(CONFIG).write_text(config)
    shutil.rmtree(machine.path(f"{REPOSITORY}/m"), ignore_errors=True)


def configure(service, line, drop_in=""):
    with service.path(CONFIG).open("a") as config:
        print(line, file=config)
    service.path(DROP_IN).parent.mkdir(exist_ok=True)
    service.path(DROP_IN).write_text(f"[Service]\n{drop_in}\n")
    service.shell("systemctl daemon-reload")


@contextmanager
def under_load(service):
    """Gives a function that waits until every client has had more answers."""

    def wait_for_answers():
        print(file=load.stdin, flush=True)
        assert load.stdout.readline() == "answered\n", "a client failed"

    text, expected = example()
    words = ["nsenter", "--net", "--target", service.init, sys.executable]
    words += [ROOT / "tests/e2e/support/steady_load.py", service.address, text, str(expected)]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as load:
        wait_for_answers()
        yield wait_for_answers
        wait_for_answers()
    assert load.returncode == 0


def test_lintian_finds_no_error(packages):
    succeed("lintian", "--allow-root", "--fail-on=error", *packages.values(), timeout=600)


def test_it_has_completion_for_three_shells(packages):
    listing = succeed("dpkg", "--contents", packages["tensord"])
    for name in "tensord", "tensorctl":
        assert f"/usr/share/bash-completion/completions/{name}.bash" in listing
        assert f"/usr/share/zsh/vendor-completions/_{name}" in listing
        assert f"/usr/share/fish/vendor_completions.d/{name}.fish" in listing


def test_only_the_modules_packages_know_of_gpus(packages):
    depends = succeed("dpkg-deb", "--field", packages["tensord"], "Depends", "Recommends")
    assert not re.search("cuda|cublas|nvidia|hip|rocm", depends)
    assert ".so\n" not in succeed("dpkg-deb", "--contents", packages["tensord"])

    for module, compiler in ("cuda", "nvcc"), ("rocm", "hipcc"):
        if shutil.which(compiler):
            listing = succeed("dpkg-deb", "--contents", packages[f"tensord-{module}"])
            assert f"/usr/lib/tensord/tensord-{module}.so" in listing
            assert f"tensord.service.d/{module}.conf" in listing


def test_one_command_gives_a_running_hardened_service(machine):
    install(machine, "tensord")
    assert shown(machine, "ActiveState") == "active"
    assert shown(machine, "UnitFileState") == "enabled"
    assert machine.request("GET", "/v2/health/ready").status == 200

    status = machine.shell(f"cat /proc/{shown(machine, 'MainPID')}/status")
    assert re.search(r"Uid:\t[1-9].*CapBnd:\t0+\n.*NoNewPrivs:\t1.*Seccomp:\t2", status, re.S)
    machine.shell("systemd-analyze security --threshold=20 tensord")


def test_it_serves_a_real_model(service):
    assert_embeds(service)
    assert_embeds(service, address="127.0.0.1:8001")
    assert shown(service, "StatusText") == "Models: 5 ready, 0 unavailable"


def test_admin_answers_root_alone_and_stores_uploads(service):
    assert json.loads(service.shell(f"{ADMIN}/status"))["pid"] == int(shown(service, "MainPID"))
    cannot_connect = 7
    assert (
        service.attempt(f"setpriv --reuid=1000 --regid=1000 --clear-groups {ADMIN}/status")[0]
        == cannot_connect
    )
    assert service.request("GET", "/admin/status").status == 403

    service.path("/opt/m.onnx").write_bytes(adder(1))
    service.shell(f"{ADMIN}/models/m --upload-file /opt/m.onnx; systemctl restart tensord")
    assert service.request("GET", "/v2/models/m/ready").status == 200


def test_a_reload_finds_a_new_model_under_load(service):
    pid = shown(service, "MainPID")
    with under_load(service):
        put(service.path(REPOSITORY), "m")
        service.shell("systemctl reload tensord")
        wait_for_models(service, 6)
    assert service.request("GET", "/v2/models/m/ready").status == 200
    assert (shown(service, "MainPID"), shown(service, "ActiveState")) == (pid, "active")


def test_the_sandbox_lets_it_download_a_model_with_a_token(service, tmp_path):
    service.shell("umask 077; echo the-hubs-token >/opt/hub-token")
    token = "LoadCredential=hub-token:/opt/hub-token\nEnvironment=HF_TOKEN_PATH=%d/hub-token"
    with service.on_network(MockHub, tmp_path) as hub:
        hub.files = files_in(CHECKPOINTS / "bert-reranker")
        configure(service, f"model = {MODEL}", f"Environment=HF_ENDPOINT={hub.url}\n{token}")
        service.shell("systemctl restart tensord")
    assert hub.requests[0].headers["Authorization"] == "Bearer the-hubs-token"
    assert service.request("GET", f"/v2/models/{MODEL}/ready").status == 200
    assert "acme--tiny" in service.shell("ls /var/cache/tensord/hub")


def test_the_sandbox_lets_it_export_spans_with_a_secret_header(service):
    with service.on_network(HttpCollector) as collector:
        variables = collector.environment(EXPORTER_OTLP_HEADERS="authorization=hush")
        service.path("/opt/tracing").touch(0o600)
        service.path("/opt/tracing").write_text("".join(f"{k}={v}\n" for k, v in variables.items()))
        configure(service, "", "EnvironmentFile=/opt/tracing")
        service.shell("systemctl restart tensord")
        assert_embeds(service)
        assert wait_until(collector.spans, "the spans")[0].name == "POST /embed"
    assert collector.headers[0]["authorization"] == "hush"


def test_a_service_of_its_own_downloads_for_a_daemon_with_no_network(service, tmp_path):
    drop_in = service.path("/etc/systemd/system/tensord-pull@.service.d/test.conf")
    drop_in.parent.mkdir()
    with service.on_network(MockHub, tmp_path) as hub:
        hub.files = files_in(CHECKPOINTS / "bert-reranker")
        drop_in.write_text(f"[Service]\nEnvironment=HF_ENDPOINT={hub.url}\n")
        lines = "allow-pull = true\npull-socket = /run/tensord/pull.sock"
        configure(service, lines, "PrivateNetwork=yes")
        service.shell("rm -rf /var/cache/tensord/hub; systemctl restart tensord")
        try:
            assert "--pull-socket" in service.attempt(f"{ADMIN}/models/{MODEL}/load -X POST")[1]
            service.shell("systemctl start tensord-pull.socket")
            assert "event: loaded" in service.shell(f"{ADMIN}/models/{MODEL}/load_stream -X POST")
        finally:
            service.shell("systemctl stop tensord-pull.socket")
            shutil.rmtree(drop_in.parent)
    assert hub.downloads("model.safetensors")
    assert service.request("GET", f"/v2/models/{MODEL}/ready").status == 200


def test_a_key_file_that_only_root_may_read_comes_as_a_credential(service):
    service.shell("umask 077; echo the-key-of-a-client >/opt/api-keys")
    option = "api-key-file = /run/credentials/tensord.service/api-keys"
    configure(service, option, "LoadCredential=api-keys:/opt/api-keys")
    service.shell("systemctl restart tensord")
    assert service.request("GET", "/v2/models/minilm").status == 401
    assert_embeds(service, headers={"Authorization": "Bearer the-key-of-a-client"})


def test_a_reload_reads_a_renewed_key_that_only_a_group_may(service):
    def renew():
        subject = "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"
        files = "-keyout", service.path("/opt/key.pem"), "-out", service.path("/opt/cert.pem")
        succeed("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", *subject, *files)
        service.shell("chgrp staff /opt/key.pem; chmod 640 /opt/key.pem")

    def shows_it():
        return (
            service.attempt("curl --fail --cacert /opt/cert.pem https://localhost:8000/v2")[0] == 0
        )

    renew()
    configure(
        service, "tls-cert = /opt/cert.pem\ntls-key = /opt/key.pem", "SupplementaryGroups=staff"
    )
    service.shell("systemctl restart tensord")
    assert shows_it()

    renew()
    assert not shows_it()
    service.shell("systemctl reload tensord")
    wait_until(shows_it, "the new certificate")


def test_a_drop_in_moves_the_ports(service):
    folder = service.path("/etc/systemd/system/tensord.socket.d")
    folder.mkdir()
    (folder / "ports.conf").write_text("[Socket]\nListenStream=\nListenStream=9000\n")
    try:
        service.shell("systemctl daemon-reload; systemctl restart tensord.socket")
        assert_embeds(service, address="127.0.0.2:9000")
        with pytest.raises(ConnectionRefusedError):
            service.connect()
    finally:
        shutil.rmtree(folder)
        service.shell("systemctl daemon-reload; systemctl restart tensord.socket")


def test_the_journal_has_each_lines_priority(service):
    put(service.path(REPOSITORY), "m", config="response_cache { enable: true }")
    service.shell("systemctl restart tensord")
    configure(service, "model = /absent.onnx")
    assert service.attempt("systemctl restart tensord")[0] != 0
    service.shell("systemctl stop tensord; journalctl --sync")

    lines = service.shell("journalctl --identifier=tensord --output=json").splitlines()
    entries = [json.loads(line) for line in lines]
    for part, priority in ("listening on", "6"), ("response_cache", "4"), ("absent.onnx", "3"):
        assert {entry["PRIORITY"] for entry in entries if part in entry["MESSAGE"]} == {priority}


def test_a_wrong_option_is_not_retried(service):
    configure(service, "threds = 2")
    assert service.attempt("systemctl restart tensord")[0] != 0
    assert (shown(service, "ActiveState"), shown(service, "ExecMainStatus")) == ("failed", "2")
    assert "'threds'" in service.shell("journalctl --sync; journalctl --priority=err")


def test_a_stop_gets_its_grace_whatever_systemds_own_time_out(service):
    configure(service, "shutdown-grace = 3s", "TimeoutStopSec=1s")
    service.shell("systemctl restart tensord; systemctl stop tensord")
    assert shown(service, "Result") == "success"


def test_the_watchdog_restarts_a_hung_daemon(service):
    pid = shown(service, "MainPID")
    service.shell(f"kill -STOP {pid}")
    assert_embeds(service)  # it waits in the socket, for the next daemon
    assert shown(service, "MainPID") != pid
    assert "Watchdog timeout" in service.shell("journalctl --unit=tensord")


def test_restarts_under_load_fail_no_request(service):
    pids = set()
    with under_load(service) as wait_for_answers:
        for _ in range(8):
            service.shell("systemctl reset-failed; systemctl restart tensord")
            pids.add(shown(service, "MainPID"))
            wait_for_answers()
    assert len(pids) == 8


def test_an_upgrade_under_load_fails_no_request_and_keeps_the_config(service):
    service.shell(
        "dpkg-deb --raw-extract /opt/tensord.deb /opt/next; "
        "sed -i '/^Version:/s/$/+next/' /opt/next/DEBIAN/control; "
        "dpkg-deb -Znone --build /opt/next"
    )
    configure(service, "max-json-depth = 5")
    config, pid = service.path(CONFIG).read_text(), shown(service, "MainPID")
    with under_load(service):
        install(service, "next")
    assert service.shell("dpkg-query --show tensord").endswith("+next")
    assert service.shell(f"readlink /proc/{shown(service, 'MainPID')}/exe") == "/usr/bin/tensord"
    assert shown(service, "MainPID") != pid
    assert service.path(CONFIG).read_text() == config
    assert "limit of 5" in service.request("POST", "/v2/models/softmax/infer", b'{"a":' * 9).error
    service.shell(f"{APT} install --allow-downgrades /opt/tensord.deb --no-install-recommends")


@pytest.mark.parametrize("module", ["tensord-cuda", "tensord-rocm"])
def test_a_modules_package_opens_the_devices_until_it_is_removed(service, packages, module):
    if module not in packages:
        pytest.skip(f"there is no compiler for {module}")
    pid = shown(service, "MainPID")
    with under_load(service):
        install(service, module)
        assert shown(service, "MainPID") != pid
        assert shown(service, "PrivateDevices") == "no"
        service.shell("systemd-analyze security --threshold=20 tensord")

        service.shell(f"{APT} purge {module}")
        assert shown(service, "PrivateDevices") == "yes"


def test_the_rocm_package_brings_all_that_its_module_needs(service, packages):
    if "tensord-rocm" not in packages:
        pytest.skip("there is no hipcc")
    install(service, "tensord-rocm")
    start = "TENSORD_MODULE_DIR=/usr/lib/tensord tensord --listen 127.0.0.1:0 --device rocm:0"
    output = service.attempt(start)[1]
    service.shell(f"{APT} purge tensord-rocm")
    assert "the number of visible AMD GPUs is 0" in output


def test_a_purge_leaves_nothing_but_the_operators_models(service):
    def leftovers():
        return service.shell("find /etc /run /usr /var -name '*tensord*' | sort").split()

    service.shell("rm -rf /etc/systemd/system/tensord.service.d")
    service.shell(f"{APT} purge tensord")
    assert leftovers() == [REPOSITORY, "/var/lib/tensord"]
    with pytest.raises(ConnectionRefusedError):
        service.connect()

    install(service, "tensord")
    assert_embeds(service)
    service.shell(f"rm -r /var/lib/tensord/*; {APT} purge tensord")
    assert leftovers() == []
    assert service.shell("systemctl list-units --all --no-legend 'tensord*'") == ""
