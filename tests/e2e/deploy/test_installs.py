"""The daemon does its main job when built from a fresh clone, the Dockerfile or the tarball."""

import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from daemon import TENSORD, Daemon, wait_until
from debian import BUILD_PATIENCE_S, MINILM, assert_embeds, needs_root, new_system
from deployment import DEPLOY, ROOT, attempt, succeed
from serving import hub_file

LOOPBACK = "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"


def in_debian(test):
    is_clone = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
    for mark in *needs_root, is_clone:
        test = mark(test)
    return test


class Launched(Daemon):
    """A daemon that some other command starts: for MiniLM, unless that names its models."""

    def __init__(self, *words):
        super().__init__()
        self._command = [*map(str, words), *LOOPBACK]
        if "--model" not in words:
            self._command += ["--model", MINILM]


class Contained(Launched):
    """One in a system. It goes with the system's namespaces, and so has no exit status."""

    def __init__(self, system, *words):
        super().__init__(*system.launcher, *words)

    def __exit__(self, *exception):
        self._end()
        wait_until(self._has_gone, "the daemon to end with its system")

    def _has_gone(self):
        try:
            self.connect().close()
        except ConnectionError:
            return True
        return False

    def _end(self):
        self.process.terminate()
        self.process.wait()
        super()._end()


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A minimal Debian in which scripts/serve has run once, in a clone of the last commit."""
    hub_file(MINILM, "config.json")
    with new_system(tmp_path_factory.mktemp("clone")) as system:
        system.shell("! command -v cc make python3 git")
        output = system.shell("scripts/serve --version", "--clone")
        assert re.search("installing gcc .*^tensord [0-9.]+$", output, re.S | re.M)
        yield system


@in_debian
def test_the_readmes_first_commands_fetch_and_serve_its_models(clone):
    readme = (ROOT / "README.md").read_text().replace("\\\n", "")
    serve = re.findall(r"(?m)^    (scripts/serve .*)", readme)[0].split()
    program = re.findall(r"(?s)```python\n(.*?)```", readme)[0]
    curl = re.findall(r"(?s)\n    (curl localhost:8000/rerank .*?)\n\n", readme)[0]
    for model in re.findall(r"=(\S+)", " ".join(serve)):
        hub_file(model, "config.json")

    with Contained(clone, "--clone", *serve) as daemon:
        program, curl = (re.sub(r"[\w.]+:8000", daemon.address, text) for text in (program, curl))
        answer, vector = succeed(sys.executable, "-c", program, timeout=600).rsplit("[", 1)
        assert len(answer.split()) > 3
        assert len(json.loads(f"[{vector}")) == 3

        ranking = json.loads(succeed("sh", "-c", f"{curl} --silent"))
        assert [row["index"] for row in ranking] == [0, 1]
        assert_embeds(daemon)


@in_debian
def test_haproxy_and_promtool_run_where_they_are_unpacked(clone):
    steps = "need_haproxy_and_promtool; haproxy -v; promtool --version; ! dpkg -s haproxy"
    output = clone.shell(f"bash -ec 'source scripts/common.sh; {steps}'", "--clone")
    assert re.search("HAProxy version.*promtool, version", output, re.S)


def stages_of_dockerfile():
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
    stages = re.split(r"(?m)^FROM debian:12-slim.*", text)[1:]
    return [re.findall(r"(?m)^([A-Z]+) (.*)", stage) for stage in stages]


@in_debian
def test_the_dockerfiles_steps_give_a_system_that_serves(clone, tmp_path):
    """With no container engine: the clone's system is the first stage, and a new one the second."""
    build, image = map(dict, stages_of_dockerfile())
    assert list(build) == ["COPY", "RUN"]
    assert list(image) == ["RUN", "COPY", "USER", "ENV", "EXPOSE", "ENTRYPOINT"]
    assert build["COPY"] == ". /src"
    clone.shell(build["RUN"])

    with new_system(tmp_path) as system:
        system.shell(image["RUN"])
        _, source, target = image["COPY"].split()
        shutil.copytree(clone.path(source), system.path(target), dirs_exist_ok=True)

        user, group = image["USER"].split(":")
        words = ["setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups", "env"]
        words += [*image["ENV"].split(), *json.loads(image["ENTRYPOINT"])]
        with Contained(system, *words) as daemon:
            assert_embeds(daemon)
            assert "warning" not in daemon.log()


# A container gets no cgroup or network of its own, and lower limits than podman would ask for.
CONFINED = "--network=host", "--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"
RUN = "run", "--rm", "--pull=never", "--cgroups=disabled", *CONFINED


@pytest.fixture
def podman(tmp_path):
    """Its command, with a store of its own in which debootstrap's system is the base image."""
    if not shutil.which("podman") or not shutil.which("crun"):
        pytest.skip("needs podman and crun")

    # The path of its sockets may have 50 characters.
    with tempfile.TemporaryDirectory() as state:
        words = [
            "podman",
            f"--root={tmp_path}/store",
            f"--runroot={state}/run",
            f"--tmpdir={state}/tmp",
        ]
        words += ["--runtime=crun", "--cgroup-manager=cgroupfs", "--events-backend=none"]
        with new_system(tmp_path / "base") as system:
            system.shell("true")
            succeed("tar", "-C", system.folder, "-cf", f"{state}/base.tar", ".")
        succeed(*words, "import", f"{state}/base.tar", "docker.io/library/debian:12-slim")
        try:
            status, output = attempt(*words, *RUN, "debian:12-slim", "true")
            if status != 0:
                pytest.skip(f"this machine runs no container: {output.strip()}")
            yield words
        finally:
            succeed(*words, "rmi", "--all", "--force")


@in_debian
def test_the_image_builds_and_serves_as_the_chart_confines_it(podman, tmp_path):
    hub_file(MINILM, "config.json")
    source = tmp_path / "source"
    succeed("git", "-C", ROOT, "archive", "--output", f"{source}.tar", "HEAD")
    shutil.unpack_archive(f"{source}.tar", source)
    build = "build", "--pull=never", *CONFINED, "--file=deploy/Dockerfile", "--tag=tensord", "."
    succeed(*podman, *build, cwd=source, timeout=BUILD_PATIENCE_S)

    restricted = "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"
    with Launched(
        *podman, *RUN, *restricted, "--volume=/cache", "--env=HF_HUB_*", "tensord"
    ) as daemon:
        assert_embeds(daemon)


@pytest.mark.full
@pytest.mark.unsanitized
def test_the_tarball_installs_a_daemon_that_outlives_its_sources(tmp_path):
    """Unoptimized, to be quick: the packages are an optimized build of the same tarball."""
    hub_file(MINILM, "config.json")
    build, source = Path(TENSORD).parent, tmp_path / "source"
    succeed("make", "-C", build, "dist", timeout=BUILD_PATIENCE_S)
    source.mkdir()
    name = succeed(TENSORD, "--version").strip().replace(" ", "-")
    succeed("tar", "-C", source, "--strip-components=1", "-xf", build / f"{name}.tar.gz")

    options = f"--prefix={tmp_path}", "--without-cuda", "--without-rocm", "CFLAGS=-O0"
    for words in ["./configure", *options], ["make", f"-j{os.cpu_count()}"], ["make", "install"]:
        succeed(*words, cwd=source, timeout=BUILD_PATIENCE_S)
    shutil.rmtree(source)

    with Launched(tmp_path / "bin" / "tensord") as daemon:
        assert_embeds(daemon)
