"""The daemon does its main job when built from a fresh clone, the Dockerfile or the tarball."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from daemon import TENSORD, Daemon, wait_until
from debian import BUILD_PATIENCE_S, MINILM, assert_embeds, needs_root, new_system
from deployment import DEPLOY, ROOT, succeed
from serving import hub_file

LOOPBACK = "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"


def in_debian(test):
    is_clone = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
    for mark in *needs_root, is_clone:
        test = mark(test)
    return test


class Launched(Daemon):
    """A daemon for MiniLM, which some other command starts."""

    def __init__(self, *words):
        super().__init__()
        self._command = [*map(str, words), *LOOPBACK, "--model", MINILM]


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
def test_scripts_serve_fetches_and_serves_a_model(clone):
    with Contained(clone, "--clone", "scripts/serve") as daemon:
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
