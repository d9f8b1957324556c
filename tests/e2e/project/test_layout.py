"""The product's folders are layers: each includes only from itself and from those before it."""

import re
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
LAYERS = [
    "base",
    "proto",
    "include",
    "formats",
    "kernels",
    "graph",
    "text",
    "media",
    "models",
    "scheduler",
    "server",
    "clients",
]
SUFFIXES = {".c", ".h", ".cpp", ".cu", ".cuh", ".hip", ".inc"}
INCLUDE = re.compile(r'^\s*#\s*include\s*(?:"([^"]+)"|<([^>]+)>)', re.MULTILINE)


def wrong_includes(text, layer):
    """Those that name a later layer or a folder outside the product, or that climb with '..'."""
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    wrong = []
    for quoted, bracketed in INCLUDE.findall(text):
        path = quoted or bracketed
        first, *rest = path.split("/")
        is_ours = (ROOT / first).is_dir() if quoted else first in LAYERS
        if ".." in rest or (is_ours and first not in allowed):
            wrong.append(path)
    return wrong


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_includes_only_from_those_before_it(layer):
    assert (ROOT / layer).is_dir()
    sources = [path for path in (ROOT / layer).rglob("*") if path.suffix in SUFFIXES]
    wrong = {str(path): wrong_includes(path.read_text(), layer) for path in sources}
    assert {path: includes for path, includes in wrong.items() if includes} == {}


def test_every_folder_that_is_built_is_a_layer():
    built = set(re.findall(r"^include (\w+)/", (ROOT / "Makefile.am").read_text(), re.MULTILINE))
    assert built - set(LAYERS) == {"bench", "systemd", "tests"}


def test_each_way_of_reaching_a_later_folder_is_noticed():
    right = ["base/status.h", "graph/compiler/plan.h", "config.h", "sys/stat.h"]
    wrong = ["server/process/daemon.h", "tests/unit/harness.h", "../text/x.h", "base/../text/x.h"]
    text = "".join(f'#include "{path}"\n' for path in right + wrong) + "# include <models/x.h>\n"
    assert wrong_includes(text, "graph") == [*wrong, "models/x.h"]


def test_a_struct_tag_has_one_meaning():
    homes = defaultdict(list)
    for path in (path for layer in LAYERS for path in (ROOT / layer).rglob("*.[ch]")):
        for tag in re.findall(
            r"^(?:static const )?struct (\w+) \{", path.read_text(), re.MULTILINE
        ):
            homes[tag].append(str(path.relative_to(ROOT)))

    # One opaque type, which each GPU vendor's module fills in.
    assert sorted(homes.pop("blas")) == ["kernels/cuda/cublaslt.c", "kernels/rocm/rocblas.c"]
    assert {tag: paths for tag, paths in homes.items() if len(paths) > 1} == {}
