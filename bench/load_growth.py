"""How the CPU time and the peak memory of loading grow with a graph's nodes.

Each figure is for one node, less what a daemon with no model takes. Growth is linear where the
figures for the two sizes agree.
"""

import resource
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from harness import Row, tensord
from onnx import TensorProto, helper, numpy_helper

SIZES = (1_000, 10_000)
REPEATS = 5
WIDTH = 8


class Graph:
    """Takes `x`, which is [batch, length, WIDTH]."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.rng = np.random.default_rng(0)

    def add(self, op: str, *inputs: str, perm: list[int] | None = None) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], perm=perm))
        return name

    def weight(self, *shape: int) -> str:
        array = self.rng.standard_normal(shape, np.float32)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return f"w{len(self.weights) - 1}"

    def save(self, path: Path, outputs: list[str]) -> None:
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", "length", WIDTH])
        ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "growth", [x], ports, self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)


def deep(layer: Callable[[Graph, str], str]) -> Callable[[Graph, int], list[str]]:
    def build(graph: Graph, nodes: int) -> list[str]:
        x = "x"
        while len(graph.nodes) < nodes:
            x = layer(graph, x)
        return [x]

    return build


def attention(graph: Graph, x: str) -> str:
    q, k, v = (graph.add("MatMul", x, graph.weight(WIDTH, WIDTH)) for _ in range(3))
    scores = graph.add("MatMul", q, graph.add("Transpose", k, perm=[0, 2, 1]))
    summed = graph.add("Add", x, graph.add("MatMul", graph.add("Softmax", scores), v))
    return graph.add("LayerNormalization", summed, graph.weight(WIDTH))


def convolution(graph: Graph, x: str) -> str:
    image = graph.add("Transpose", x, perm=[0, 2, 1])
    y = graph.add("Conv", image, graph.weight(WIDTH, WIDTH, 1))
    y = graph.add("Relu", graph.add("Add", graph.add("Mul", y, graph.weight(WIDTH, 1)), image))
    return graph.add("Transpose", y, perm=[0, 2, 1])


def branches(graph: Graph, nodes: int) -> list[str]:
    """All are alive at once."""
    parts = [graph.add("MatMul", "x", graph.weight(WIDTH, WIDTH)) for _ in range(nodes // 2)]
    total = "x"
    for part in parts:
        total = graph.add("Add", total, part)
    return [total]


def outputs(graph: Graph, nodes: int) -> list[str]:
    return [graph.add("Add", "x", graph.weight(WIDTH)) for _ in range(nodes)]


GRAPHS: dict[str, Callable[[Graph, int], list[str]]] = {
    "attention layers": deep(attention),
    "convolutions": deep(convolution),
    "elementwise chain": deep(lambda graph, x: graph.add("Mul", x, graph.weight())),
    "transposes": deep(lambda graph, x: graph.add("Transpose", x, perm=[1, 2, 0])),
    "branches": branches,
    "outputs": outputs,
}


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def load(*flags: str) -> tuple[float, int]:
    """The least CPU time in seconds, and the peak memory in KiB."""
    times = []
    for _ in range(REPEATS):
        before = children_cpu_s()
        with tensord(*flags) as server:
            peak_kib = server.peak_resident_kib()
        times.append(children_cpu_s() - before)
    return min(times), peak_kib


def growth() -> Iterator[Row]:
    empty_s, empty_kib = load()
    peer = f"tensord, for {SIZES[0]:,} nodes"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        for name, build in GRAPHS.items():
            each_us, each_kib = [], []
            for nodes in SIZES:
                graph = Graph()
                graph.save(path, build(graph, nodes))
                cpu_s, kib = load("--model", str(path))
                each_us.append((cpu_s - empty_s) * 1e6 / nodes)
                each_kib.append((kib - empty_kib) / nodes)

            for what, unit, (few, many) in [("time", "µs", each_us), ("memory", "KiB", each_kib)]:
                work = f"Loading {SIZES[1]:,} nodes of {name}, {what} for each"
                yield Row(work, f"{many:.1f} {unit}", peer, f"{few:.1f} {unit}", few / many)
