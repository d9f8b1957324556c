"""Builds plugins as their authors would: against the installed header, and nothing else of ours."""

import subprocess
from pathlib import Path

import onnx
from daemon import PATIENCE_S, TENSORD
from serving import parse_model, save_model

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "clients" / "examples" / "swiglu"
PROBES = Path(__file__).with_name("plugins") / "probes.c"


def succeed(*command):
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE_S
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Workshop:
    """A folder with tensord's header installed in it."""

    def __init__(self, folder):
        self.folder = folder
        build = Path(TENSORD).parent
        succeed("make", "-C", build, "install-pkgincludeHEADERS", f"DESTDIR={folder}")
        [header] = folder.glob("**/include/tensord/op.h")
        self.include = f"-I{header.parents[1]}"

    def build(self, name, *words):
        library = self.folder / f"{name}.so"
        strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fvisibility=hidden"]
        succeed("cc", "-shared", "-fPIC", *strict, self.include, *words, "-lm", "-o", library)
        return library


def save_custom(folder, name, text, **weights):
    """An ONNX file whose graph may use the domains of the example and the probes."""
    model = parse_model(text, **weights)
    model.opset_import.extend(onnx.helper.make_opsetid(d, 1) for d in ("com.example", "test"))
    return save_model(folder, name, model)
