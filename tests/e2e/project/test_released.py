"""The flags, routes, metrics, files and plugins of the first release work unchanged."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from daemon import Daemon, run
from plugin_builds import Workshop, save_custom, succeed
from prometheus_client.parser import text_string_to_metric_families
from serving import infer
from texts import answer, model_flags

RELEASED = Path(__file__).parents[2] / "fixtures" / "released"
X = np.float32([[1, 3, 2]])


def lines_of(name):
    return (RELEASED / name).read_text().splitlines()


def routes_of(daemon):
    paths = daemon.request("GET", "/openapi.json", address=daemon.admin_address).json()["paths"]
    return {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}


def samples_of(daemon):
    """The names of the labels of each sample, once both kinds of model have answered."""
    answer(daemon, "/embed", inputs="a")
    infer(daemon.client(), "scores", {"x": X})
    pages = [daemon.request("GET", f"/metrics{query}") for query in ("", "?names=prometheus")]
    return {
        sample.name: set(sample.labels)
        for page in pages
        for family in text_string_to_metric_families(page.body.decode())
        for sample in family.samples
    }


@pytest.fixture(scope="module")
def served():
    flags = ["--admin-listen=127.0.0.1:0", "--listen=127.0.0.1:0", *model_flags("tiny/embedder")]
    with Daemon("--model-repository", RELEASED / "repository", *flags) as daemon:
        yield daemon


@pytest.fixture
def home(tmp_path, monkeypatch, certificates):
    """The working directory, with the files that tensord.conf names."""
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    shutil.copytree(certificates, tmp_path / "tls")
    (tmp_path / "api.keys").write_text("a" * 32)
    (tmp_path / "admin.keys").write_text("b" * 32)
    monkeypatch.chdir(tmp_path)
    build_example("-Iplugin/include", "swiglu.so")


def build_example(include, library):
    source = RELEASED / "plugin" / "swiglu.c"
    succeed("cc", "-O2", "-shared", "-fPIC", include, source, "-o", library, "-lm")


@pytest.mark.parametrize("form", ["file", "flags", "variables"])
def test_every_setting_is_taken(home, form):
    settings = dict(line.split(" = ") for line in lines_of("tensord.conf"))
    flags = {
        "file": ["--config=tensord.conf"],
        "flags": [f"--{k}={v}" for k, v in settings.items()],
    }
    variables = {f"TENSORD_{k.upper().replace('-', '_')}": v for k, v in settings.items()}

    env = variables if form == "variables" else None
    result = run("--check-config", *flags.get(form, []), env=env)
    assert result.returncode == 0, result.stderr
    assert not re.search("unknown|ignor", result.stderr)


def test_every_route_is_there(served):
    assert set(lines_of("routes.txt")) - routes_of(served) == set()


def test_every_metric_is_there_with_its_labels(served):
    samples = samples_of(served)
    for name, *labels in map(str.split, lines_of("metrics.txt")):
        assert set(labels) <= samples[name], name


@pytest.mark.parametrize("version", [1, 2])
def test_the_repository_is_served_whole(served, version):
    inputs = [triton.InferInput("x", X.shape, "FP32").set_data_from_numpy(X)]
    best = [triton.InferRequestedOutput("y", class_count=1)]
    reply = served.client().infer("scores", inputs, str(version), outputs=best)
    assert reply.as_numpy("y").tolist() == [[f"{3 * version}.000000:1:dog".encode()]]


@pytest.mark.parametrize("header", ["released", "installed"])
def test_the_example_plugin_computes(tmp_path, header):
    include = (
        Workshop(tmp_path).include if header == "installed" else f"-I{RELEASED}/plugin/include"
    )
    build_example(include, tmp_path / "swiglu.so")
    graph = "g (float[N,4] x) => (float[N,2] y) { y = com.example.SwiGLU(x) }"
    model = save_custom(tmp_path, "gated", graph)

    x = np.float32([[1, -2, 3, 4]])
    gate, value = np.split(x, 2, axis=1)
    with Daemon("--op-plugin", tmp_path / "swiglu.so", "--model", f"gated={model}") as daemon:
        y = infer(daemon.client(), "gated", {"x": x})["y"]
    np.testing.assert_allclose(y, gate / (1 + np.exp(-gate)) * value, rtol=1e-6)
