"""Seeded random graphs of views, shared inputs and in-place candidates, with dynamic sizes.

Optimised and batched, each gives what ONNX Runtime does for each request alone.
"""

from functools import partial

import numpy as np
import pytest
from daemon import Daemon
from onnx import TensorProto, helper, numpy_helper
from serving import infer, queued_together, run_session, runtime_session, same_bits, save_model
from wire import one_stream_flags

# Sizes are tracked by example: the two dynamic ones are primes that no fixed size has as a factor.
BATCH, LENGTH, WIDTH = 7, 11, 4


class Builder:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        self.shapes = {"x": (BATCH, LENGTH, WIDTH), "y": (BATCH, WIDTH)}

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.weights)}"))
        return self.weights[-1].name

    def noise(self, *shape):
        return self.constant(np.asarray(self.rng.standard_normal(shape) / 2, np.float32))

    def add(self, op, inputs, shape=None, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        if shape is not None:
            self.shapes[name] = tuple(shape)
        return name

    def size(self, x, axis):
        return self.add("Shape", [x], start=axis, end=axis + 1)

    def grow(self):
        x = self.pick(list(self.shapes)[-4:])
        shape = self.shapes[x]
        axis = int(self.rng.integers(len(shape)))
        steps = [self.unary, self.binary, self.binary, self.transpose, self.join_axes, self.cut,
                 self.along, self.concat, self.product, self.product, self.repeat]  # fmt: skip
        self.pick(steps)(x, shape, axis)

    def unary(self, x, shape, _):
        self.add(self.pick(["Tanh", "Relu", "Neg", "Sigmoid"]), [x], shape)

    def binary(self, x, shape, _):
        def fits(other):
            return all(
                a == b or 1 in (a, b) for a, b in zip(shape[::-1], other[::-1], strict=False)
            )

        y = self.pick([name for name, other in self.shapes.items() if fits(other)])
        result = np.broadcast_shapes(shape, self.shapes[y])
        self.add(self.pick(["Add", "Sub", "Max"]), [x, y], result)

    def transpose(self, x, shape, _):
        order = self.rng.permutation(len(shape)).tolist()
        self.add("Transpose", [x], [shape[i] for i in order], perm=order)

    def join_axes(self, x, shape, axis):
        if axis + 1 < len(shape):
            sizes = [self.size(x, i) for i in range(len(shape))]
            sizes[axis : axis + 2] = [self.constant([-1])]
            result = (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])
            self.add("Reshape", [x, self.add("Concat", sizes, axis=0)], result)

    def cut(self, x, shape, axis):
        cuts = [(-1, -(2**62), -1, shape[axis]), (0, 1, 1, 1), (-1, 2**62, 1, 1)]
        if shape[axis] == WIDTH:
            cuts += [(1, 4, 2, 2), (2, 4, 1, 2)]
        start, end, step, size = self.pick(cuts)
        lists = [self.constant([number]) for number in (start, end, axis, step)]
        self.add("Slice", [x, *lists], (*shape[:axis], size, *shape[axis + 1 :]))

    def along(self, x, shape, axis):
        op = self.pick(["Softmax", "ReduceMean", "CumSum", "Gather"])
        narrow = (*shape[:axis], 1, *shape[axis + 1 :])
        if op == "Softmax":
            self.add(op, [x], shape, axis=axis)
        elif op == "CumSum":
            self.add("Tanh", [self.add(op, [x, self.constant(axis)])], shape)
        elif op == "Gather":
            self.add(op, [x, self.constant([-1])], narrow, axis=axis)
        else:
            self.add(op, [x, self.constant([axis])], narrow)

    def concat(self, x, shape, axis):
        y = self.pick([name for name, other in self.shapes.items() if other == shape])
        self.add("Concat", [x, y], (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :]), axis=axis)

    def product(self, x, shape, _):
        width = shape[-1]
        if width % BATCH and width % LENGTH:
            y = self.add("MatMul", [x, self.noise(width, WIDTH)], (*shape[:-1], WIDTH))
            self.add("Add", [y, self.noise(WIDTH)], self.shapes[y])
        elif len(shape) > 1 and shape[-2] < 50:
            order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            gram = self.add("MatMul", [x, self.add("Transpose", [x], perm=order)])
            self.add("Tanh", [gram], (*shape[:-1], shape[-2]))

    def repeat(self, x, shape, axis):
        if len(shape) < 4:
            sizes = [self.constant([1])] * (len(shape) + 1)
            sizes[axis] = self.size("x", 1)
            column = self.add("Unsqueeze", [x, self.constant([axis])])
            result = (*shape[:axis], LENGTH, *shape[axis:])
            self.add("Expand", [column, self.add("Concat", sizes, axis=0)], result)

    def model(self):
        for _ in range(self.rng.integers(2, 12)):
            self.grow()
        self.unary("x", self.shapes["x"], 0)

        port = partial(helper.make_tensor_value_info, elem_type=TensorProto.FLOAT)
        inputs = [port("x", shape=["batch", "length", WIDTH]), port("y", shape=["batch", WIDTH])]
        names = list(self.shapes)[2:]
        outputs = [port(name, shape=None) for name in sorted({*names[-2:], self.pick(names)})]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def assert_same_results(got, expected, model):
    for name in expected:
        np.testing.assert_allclose(
            got[name], expected[name], 1e-4, 1e-5, err_msg=model, strict=True
        )


def check_graphs(folder, seeds):
    paths = [save_model(folder, f"g{seed}", Builder(seed).model()) for seed in seeds]
    flags = [flag for path in paths for flag in ("--model", path)]

    rng = np.random.default_rng(0)
    requests = [
        {"x": rng.standard_normal((b, s, WIDTH), "f4"), "y": rng.standard_normal((b, WIDTH), "f4")}
        for b, s in [(3, 5), (1, 1), (2, 9)]
    ]

    with Daemon(*flags, *one_stream_flags(folder)) as daemon:
        for path in paths:
            calls = [partial(infer, model=path.stem, inputs=inputs) for inputs in requests]
            together = queued_together(daemon, path.stem, calls)
            session = runtime_session(path)
            for inputs, call, got in zip(requests, calls, together, strict=True):
                assert same_bits(got, call(daemon.client())), path.stem
                assert_same_results(got, run_session(session, inputs), path.stem)

            # Where the compiler says that rows are items, ONNX Runtime must agree for one alone.
            if daemon.metric("nv_inference_count", model=path.stem) > 2 * len(requests):
                row = run_session(session, {name: x[1:2] for name, x in requests[0].items()})
                assert_same_results({n: y[1:2] for n, y in together[0].items()}, row, path.stem)


def test_random_graphs(tmp_path):
    check_graphs(tmp_path, range(60))


@pytest.mark.full
@pytest.mark.parametrize("first", range(100, 600, 100))
def test_many_random_graphs(tmp_path, first):
    check_graphs(tmp_path, range(first, first + 100))
