"""Seeded random graphs of views, shared inputs and in-place candidates, with dynamic sizes.
Some are also made of convolutions, or pool their positions under a mask.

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


def shaped(shape, batch, length):
    return [{BATCH: batch, LENGTH: length}.get(size, size) for size in shape]


def replaced(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


class Builder:
    inputs = (("x", (BATCH, LENGTH, WIDTH)), ("y", (BATCH, WIDTH)))

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        self.shapes = dict(self.inputs)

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
        self.pick(self.steps(shape))(x, shape, axis)

    def steps(self, _):
        return [self.unary, self.binary, self.binary, self.transpose, self.join_axes, self.cut,
                self.along, self.concat, self.product, self.product, self.repeat, self.run,
                self.flat_product]  # fmt: skip

    def run(self, x, shape, _):
        """Elementwise ops, perhaps more than one chain holds."""
        y = x
        for _ in range(self.pick([2, 3, 5, 24])):
            op = self.pick(["Add", "Sub", "Mul", "Min"])
            operands = [y, self.pick([x, y, self.noise(), self.noise(*[1] * len(shape))])]
            y = self.add(op, operands[:: self.pick([1, -1])])
            y = self.add("Tanh", [y]) if self.pick([True, op == "Mul"]) else y
        self.shapes[y] = shape

    def flat_product(self, x, shape, _):
        if shape[-1] == WIDTH:
            rows = self.add("Reshape", [x, self.constant([-1, WIDTH])])
            y = self.add("Gemm", [rows, self.noise(WIDTH, WIDTH), self.noise(WIDTH)])
            self.add("Reshape", [y, self.add("Shape", [x])], shape)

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
            sizes[axis] = self.size("x", self.shapes["x"].index(LENGTH))
            column = self.add("Unsqueeze", [x, self.constant([axis])])
            result = (*shape[:axis], LENGTH, *shape[axis:])
            self.add("Expand", [column, self.add("Concat", sizes, axis=0)], result)

    def outputs(self):
        self.unary("x", self.shapes["x"], 0)
        names = list(self.shapes)[len(self.inputs) :]
        return {*names[-2:], self.pick(names)}

    def request(self, batch, length):
        return {
            name: self.rng.standard_normal(shaped(shape, batch, length), "f4")
            for name, shape in self.inputs
        }

    def model(self):
        for _ in range(self.rng.integers(2, 12)):
            self.grow()

        port = partial(helper.make_tensor_value_info, elem_type=TensorProto.FLOAT)
        inputs = [port(name, shape=shaped(dims, "batch", "length")) for name, dims in self.inputs]
        outputs = [port(name, shape=None) for name in sorted(self.outputs())]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


class ImageBuilder(Builder):
    inputs = (("x", (BATCH, WIDTH, LENGTH, WIDTH)),)

    def steps(self, shape):
        if len(shape) != 4 or shape[1] % BATCH == 0 or shape[1] % LENGTH == 0:
            return super().steps(shape)
        return [*[self.convolve, self.per_channel, self.activate] * 3, self.binary, self.binary,
                self.pool, self.concat, self.cut, self.along, self.run, self.transpose]  # fmt: skip

    def convolve(self, x, shape, _):
        taps, groups = self.pick([1, 3]), self.pick([1, shape[1]])
        filters = self.pick([shape[1], WIDTH]) if groups == 1 else shape[1]
        pads = [taps // 2] * 4
        if taps == 3 and self.pick([True, False]):
            before = self.pick([0, 1, 2])
            amounts = self.constant([0, 0, before, 1, 0, 0, 2 - before, 0])
            fill = self.constant(np.float32(self.pick([0, 0, 0.5])))
            x, pads = self.add("Pad", [x, amounts, fill]), [0, 0, 0, 1]

        scale = np.float32(1 / taps)
        w = self.rng.standard_normal((filters, shape[1] // groups, taps, taps), "f4") * scale / 2
        operands = [x, self.constant(w), *self.pick([[], [self.noise(filters)]])]
        op = self.pick(
            ["Conv"] * 4 + ["ConvTranspose"] * (pads[1] == pads[3] and filters == shape[1])
        )
        y = self.add(op, operands, replaced(shape, 1, filters), pads=pads, group=groups)

        # What may be fused, mostly with no other reader.
        for _ in range(self.pick([0, 1, 2, 3, 4])):
            result = self.pick([self.shapes.pop] * 4 + [self.shapes.get])(y)
            self.pick([self.per_channel, self.activate, self.add_residual])(y, result, 0)
            y = list(self.shapes)[-1]

    def add_residual(self, x, shape, _):
        other = self.pick([x, *(name for name, own in self.shapes.items() if own == shape)])
        self.add("Add", [x, other][:: self.pick([1, -1])], shape)

    def per_channel(self, x, shape, _):
        op = self.pick(["Add", "Sub", "Mul", "Div", "BatchNormalization"])
        if op == "BatchNormalization":
            variance = self.constant(self.rng.uniform(0.5, 2, shape[1]).astype("f4"))
            self.add(op, [x, *(self.noise(shape[1]) for _ in range(3)), variance], shape)
        else:
            columns = [(shape[3],)] if shape[3] == WIDTH else []  # looks like a channel vector
            size = self.pick([(), (shape[1], 1, 1), (1, shape[1], 1, 1), *columns])
            operands = [x, self.constant(self.rng.uniform(0.5, 1.5, size).astype("f4"))]
            self.add(op, operands[:: 1 if op == "Div" else self.pick([1, -1])], shape)

    def activate(self, x, shape, _):
        op = self.pick(["Relu", "HardSwish", "Clip", "Min", "Max", "Sigmoid"])
        bounds = {"Clip": 2, "Min": 1, "Max": 1}.get(op, 0)
        self.add(op, [x, *(self.noise() for _ in range(bounds))], shape)

    def pool(self, x, shape, _):
        op = self.pick(["MaxPool", "AveragePool", "GlobalAveragePool"])
        if op == "GlobalAveragePool":
            self.add(op, [x], (*shape[:2], 1, 1))
        else:
            self.add(op, [x], shape, kernel_shape=[3, 3], pads=[1] * 4)


class PoolingBuilder(Builder):
    """Its one output has no axis of positions, and may or may not depend on the masked ones."""

    inputs = (("x", (BATCH, LENGTH, WIDTH)), ("mask", (BATCH, LENGTH)))

    def steps(self, shape):
        own = [self.unary, self.run, self.binary, self.attend, self.attend, self.hide, self.product]
        return own * 4 + super().steps(shape)

    def grow(self):
        self.shapes.pop("mask", None)
        super().grow()

    def mask_along(self, rank, axis):
        sizes = replaced(replaced([1] * rank, 0, 0), axis, -1)
        return self.add("Reshape", ["mask", self.constant(sizes)])

    def hide(self, x, shape, axis, fills=(0, 0, 1, -3e38)):
        if axis == 0 or shape[0] != BATCH or shape[axis] != LENGTH:
            return x
        mask = self.mask_along(len(shape), axis)
        fill = self.pick(fills)
        if fill == 0 and self.pick([True, False]):
            return self.add("Mul", [x, mask], shape)
        is_real = self.add("Cast", [mask], to=TensorProto.BOOL)
        filled = self.add("Where", [is_real, x, self.constant(np.float32(fill))])
        return filled if fill < 0 else self.add("Identity", [filled], shape)

    def attend(self, x, shape, _):
        if shape == (BATCH, LENGTH, WIDTH):
            scores = self.add("MatMul", [x, self.add("Transpose", [x], perm=[0, 2, 1])])
            fills = (-3e38, -3e38, -3e38, -2)
            scores = self.hide(scores, (BATCH, LENGTH, LENGTH), self.pick([2, 2, 2, 1]), fills)
            self.add("MatMul", [self.add("Softmax", [scores]), x], shape)

    def outputs(self):
        y, shape = list(self.shapes.items())[-1]
        for axis in [axis for axis, size in enumerate(shape) if size % LENGTH == 0]:
            op, fill = self.pick([("ReduceSum", 0), ("ReduceMax", -3e38), ("Gather", 1)])
            y = self.hide(y, shape, axis, (fill, fill, fill, 1))
            if op == "Gather":
                y = self.add(op, [y, self.constant([self.pick([0, 0, -1])])], axis=axis)
            else:
                y = self.add(op, [y, self.constant([axis])])
            shape = replaced(shape, axis, 1)
        return {self.add("Tanh", [y])}

    def request(self, batch, length):
        mask = np.arange(length) < self.rng.integers(0, length + 1, (batch, 1))
        return super().request(batch, length) | {"mask": mask.astype("f4")}


def assert_same_results(got, expected, model):
    for name in expected:
        np.testing.assert_allclose(
            got[name], expected[name], 1e-4, 1e-5, err_msg=model, strict=True
        )


def assert_row_stands_alone(session, inputs, outputs, model):
    got = {name: y[1:2] for name, y in outputs.items()}
    row = run_session(session, {name: x[1:2] for name, x in inputs.items()})

    # If the graph crosses another input's rows with those of x, each item gets that input whole.
    if any(row[name].shape != got[name].shape for name in row):
        row = run_session(session, inputs | {"x": inputs["x"][1:2]})
    assert_same_results(got, row, model)


def check_graphs(folder, builder, seeds):
    """Returns the daemon's log."""
    builders = [builder(seed) for seed in seeds]
    paths = [save_model(folder, f"g{n}", b.model()) for n, b in zip(seeds, builders, strict=True)]
    flags = [flag for path in paths for flag in ("--model", path)]

    with Daemon(*flags, *one_stream_flags(folder), "--log-level", "debug") as daemon:
        for path, graph in zip(paths, builders, strict=True):
            requests = [graph.request(*sizes) for sizes in [(3, 5), (1, 1), (2, 9)]]
            calls = [partial(infer, model=path.stem, inputs=inputs) for inputs in requests]
            together = queued_together(daemon, path.stem, calls)
            session = runtime_session(path)
            for inputs, call, got in zip(requests, calls, together, strict=True):
                assert same_bits(got, call(daemon.client())), path.stem
                assert_same_results(got, run_session(session, inputs), path.stem)

            # Where the compiler says that rows are items, ONNX Runtime must agree for one alone.
            if daemon.metric("nv_inference_count", model=path.stem) > 2 * len(requests):
                assert_row_stands_alone(session, requests[0], together[0], path.stem)
    return daemon.log()


def test_random_graphs(tmp_path):
    assert check_graphs(tmp_path, Builder, range(60)).count("op=chain") > 10


def test_random_graphs_of_convolutions(tmp_path):
    assert check_graphs(tmp_path, ImageBuilder, range(40)).count("op=conv") > 30


def test_random_graphs_that_pool_under_a_mask(tmp_path):
    assert 10 < check_graphs(tmp_path, PoolingBuilder, range(60)).count("skip the padding") < 50


@pytest.mark.full
@pytest.mark.parametrize("builder", [Builder, ImageBuilder, PoolingBuilder])
@pytest.mark.parametrize("first", range(100, 400, 100))
def test_many_random_graphs(tmp_path, builder, first):
    check_graphs(tmp_path, builder, range(first, first + 100))


class LargeBuilder(Builder):
    """All the parts are alive at once, and a chain of thousands of nodes then reads them."""

    def outputs(self):
        total = "x"
        for part in [self.add("Mul", ["x", self.noise(WIDTH)]) for _ in range(2500)]:
            total = self.add("Transpose", [total], perm=[0, 1, 2])
            total = self.add("Sigmoid", [self.add("Add", [total, part])])
        return {total}


def test_ten_thousand_nodes(tmp_path):
    check_graphs(tmp_path, LargeBuilder, [0])
