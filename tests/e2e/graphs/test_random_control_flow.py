"""Seeded random graphs with late sizes, branches, loops and sequences, against ONNX Runtime.

Every matrix has 4 columns and any number of rows, and holds small whole numbers. So arithmetic is
exact, both sides take the same branches, and the results must be equal.
"""

import itertools
import random
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import pytest
from daemon import Daemon
from onnx import TensorProto, helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from serving import concurrently, infer, run_session, runtime_session

WIDTH = 4
MOST_ROWS = 9
MOST_DEPTH = 3
FLOAT, INT, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


@dataclass
class Matrix:
    name: str
    rows: str  # equal for matrices that have as many


def tensor_port(name, dtype=FLOAT, shape=(None, WIDTH)):
    return helper.make_tensor_value_info(name, dtype, shape)


def sequence_port(name):
    return helper.make_tensor_sequence_value_info(name, FLOAT, [None, WIDTH])


class Scope:
    """A graph that is being written. It may read the matrices of those around it."""

    def __init__(self, rng, names, matrices, depth=0):
        self.rng, self.names, self.matrices, self.depth = rng, names, list(matrices), depth
        self.nodes = []

    def inner(self):
        return Scope(self.rng, self.names, self.matrices, self.depth + 1)

    def name(self):
        return f"v{next(self.names)}"

    def add(self, op, *inputs, outputs=1, **attributes):
        names = [self.name() for _ in range(outputs)]
        inputs = [x.name if isinstance(x, Matrix) else x for x in inputs]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def constant(self, value, dtype=np.int64):
        return self.add("Constant", value=onnx.numpy_helper.from_array(np.array(value, dtype)))

    def graph(self, inputs, outputs):
        """Each output is a name and what makes its port."""
        ports = [port(self.add("Identity", name)) for name, port in outputs]
        return helper.make_graph(self.nodes, self.name(), inputs, ports)

    def pick(self):
        return self.rng.choice(self.matrices[-2:] if self.rng.random() < 0.6 else self.matrices)

    def grow(self, count):
        steps = STEPS + CONTROL * (self.depth < MOST_DEPTH and self.rng.random() < 0.8**self.depth)
        for _ in range(count):
            self.matrices.append(self.rng.choice(steps)(self))
        return self.matrices[-1]

    # Pieces

    def fresh(self, name):
        """A matrix with a number of rows of its own."""
        return Matrix(self.add("Slice", name, self.constant([0]), self.constant([MOST_ROWS])), name)

    def tame(self, name):
        return self.add("Mod", name, self.constant(17, np.float32), fmod=1)

    def total(self, x, keepdims=1):
        """[1,4], or [4]"""
        return self.add("ReduceSum", x, self.constant([0]), keepdims=keepdims)

    def number(self, below):
        """[1]: from 0 up, by the data or by a shape."""
        if self.rng.random() < 0.25:
            number = self.add("Shape", self.pick(), end=1)
        else:
            number = self.add("ReduceSum", self.total(self.pick(), 0))
            number = self.add("Cast", number, to=INT)
        return self.add("Mod", number, self.constant(below))

    def scalar(self, below):
        return self.add("Squeeze", self.number(below), self.constant([0]))

    def truth(self):
        return self.add("Equal", self.scalar(2), self.constant(0))

    def positive_rows(self, x):
        column = self.add("Gather", x, self.constant(self.rng.randrange(WIDTH)), axis=1)
        return self.add("Greater", column, self.constant(0, np.float32))

    def with_a_row(self, x):
        return self.add("Concat", x, self.total(self.pick()), axis=0)

    def as_rows(self, x):
        return self.fresh(self.add("Flatten", x, axis=-1))


def unary(s):
    x = s.pick()
    return Matrix(s.add(s.rng.choice(["Neg", "Abs", "Relu", "Sign"]), x), x.rows)


def binary(s):
    x = s.pick()
    alike = [y.name for y in s.matrices if y.rows == x.rows]
    y = s.rng.choice(alike) if s.rng.random() < 0.5 else s.total(s.pick())
    return Matrix(s.tame(s.add(s.rng.choice(["Add", "Sub", "Mul", "Max"]), x, y)), x.rows)


def linear(s):
    x = s.pick()
    weights = [[s.rng.randint(-2, 2) for _ in range(WIDTH)] for _ in range(WIDTH + 1)]
    y = s.add("MatMul", x, s.constant(weights[1:], np.float32))
    return Matrix(s.tame(s.add("Add", y, s.constant(weights[0], np.float32))), x.rows)


def concat(s):
    return s.fresh(s.add("Concat", s.pick(), s.pick(), axis=0))


def compress(s):
    x = s.pick()
    return s.fresh(s.add("Compress", x, s.positive_rows(x), axis=0))


def nonzero(s):
    x = s.pick()
    return s.fresh(s.add("GatherND", x, s.add("Transpose", s.add("NonZero", s.positive_rows(x)))))


def unique(s):
    x = s.with_a_row(s.add("Sign", s.pick()))
    return s.fresh(s.add("Unique", x, axis=0, sorted=s.rng.randrange(2)))


def cut(s):
    start = s.add("Sub", s.number(5), s.constant(2))
    return s.fresh(s.add("Slice", s.pick(), start, s.number(8), s.constant([0])))


def top_k(s):
    x = s.with_a_row(s.pick())
    count = s.add("Min", s.add("Add", s.number(4), s.constant(1)), s.add("Shape", x, end=1))
    return s.fresh(s.add("TopK", x, count, axis=0, outputs=2)[0])


def tile(s):
    return s.fresh(s.add("Tile", s.pick(), s.add("Concat", s.number(3), s.constant([1]), axis=0)))


def pad(s):
    zero = s.constant([0])
    pads = s.add("Concat", s.number(3), zero, s.number(2), zero, axis=0)
    return s.fresh(s.add("Pad", s.with_a_row(s.pick()), pads, s.constant(3, np.float32)))


def expand(s):
    shape = s.add("Concat", s.add("Add", s.number(3), s.constant(1)), s.constant([WIDTH]), axis=0)
    return s.fresh(s.add("Expand", s.tame(s.total(s.pick())), shape))


def count_up(s):
    end = s.add("Mul", s.scalar(4), s.constant(WIDTH))
    numbers = s.add("Cast", s.add("Range", s.constant(0), end, s.constant(1)), to=FLOAT)
    return s.fresh(s.add("Reshape", numbers, s.constant([-1, WIDTH])))


def either(s, make, port):
    branches = {}
    for name in ("then_branch", "else_branch"):
        inner = s.inner()
        inner.grow(s.rng.randrange(3))
        branches[name] = inner.graph([], [(make(inner), port)])
    return s.add("If", s.truth(), **branches)


def branch(s):
    return s.fresh(either(s, lambda inner: inner.matrices[-1], tensor_port))


def loop_over(s, initial, port, step):
    """Carries one value, and gathers a row. `step(inner, name)` gives the next value."""
    inner = s.inner()
    trip, going, carried = (s.name() for _ in range(3))
    inner.matrices.append(
        inner.fresh(inner.add("Add", inner.pick(), inner.add("Cast", trip, to=FLOAT)))
    )
    result = step(inner, carried)

    goes_on = inner.add("Less", inner.scalar(7), inner.constant(6)) if s.rng.randrange(2) else going
    flag = partial(tensor_port, dtype=BOOL, shape=[])
    body = inner.graph(
        [tensor_port(trip, INT, []), flag(going), port(carried)],
        [
            (goes_on, flag),
            (result, port),
            (inner.total(inner.pick()), partial(tensor_port, shape=[1, WIDTH])),
        ],
    )
    limit = s.scalar(4) if s.rng.randrange(2) else s.constant(s.rng.randrange(4))
    condition = s.truth() if s.rng.random() < 0.2 else s.constant(True, bool)
    return s.add("Loop", limit, condition, initial, body=body, outputs=2)


def loop(s):
    keeps_rows = s.rng.randrange(2)

    def step(inner, carried):
        inner.matrices.append(Matrix(carried, carried))
        last = inner.grow(s.rng.randint(1, 2))
        return inner.tame(inner.add("Add", carried, inner.total(last))) if keeps_rows else last

    final, rows = loop_over(s, s.pick(), tensor_port, step)
    return s.fresh(s.add("Concat", final, s.tame(s.as_rows(rows)), axis=0))


def scan(s):
    inner = s.inner()
    state, row = s.name(), s.name()
    inner.matrices.append(Matrix(inner.add("Add", state, row), "one"))
    following = inner.tame(inner.total(inner.grow(s.rng.randrange(3))))
    one_row = partial(tensor_port, shape=[1, WIDTH])
    body = inner.graph(
        [one_row(state), tensor_port(row, shape=[WIDTH])], [(following, one_row)] * 2
    )
    _, rows = s.add(
        "Scan", s.total(s.pick()), s.with_a_row(s.pick()), body=body, num_scan_inputs=1, outputs=2,
        scan_input_directions=[s.rng.randrange(2)], scan_output_directions=[s.rng.randrange(2)],
        scan_output_axes=[s.rng.randrange(2)],
    )  # fmt: skip
    return s.as_rows(rows)


def position_in(s, items):
    return s.add("Mod", s.scalar(5), s.add("SequenceLength", items))


def some_sequence(s):
    """One with at least one item."""
    kind = s.rng.randrange(6 if s.depth < MOST_DEPTH else 2)
    if kind == 0:
        return s.add("SequenceConstruct", *(s.pick() for _ in range(s.rng.randint(1, 3))))
    if kind == 1:
        size = s.add("Add", s.scalar(3), s.constant(1))
        return s.add("SplitToSequence", s.with_a_row(s.pick()), size)
    if kind == 2:
        return either(s, some_sequence, sequence_port)

    items = some_sequence(s)
    if kind == 3 and s.depth == 0:  # ONNX Runtime cannot load one inside a subgraph
        item = s.name()
        inner = Scope(s.rng, s.names, [Matrix(item, item)], MOST_DEPTH)
        body = inner.graph([tensor_port(item)], [(inner.grow(1), tensor_port)])
        return s.add("SequenceMap", items, body=body)
    if kind == 4:
        longer = s.add("SequenceInsert", items, s.pick(), position_in(s, items))
        return s.add("SequenceErase", longer, position_in(s, longer))

    def step(inner, carried):
        if s.rng.randrange(2):
            inner.matrices.append(inner.fresh(inner.add("SequenceAt", carried, inner.constant(-1))))
        return inner.add("SequenceInsert", carried, inner.grow(1))

    return loop_over(s, items, sequence_port, step)[0]


def sequence(s):
    items = some_sequence(s)
    if s.rng.randrange(2):
        return s.fresh(s.add("SequenceAt", items, position_in(s, items)))
    return s.fresh(s.add("ConcatFromSequence", items, axis=0))


def optional(s):
    kind = helper.make_tensor_type_proto(FLOAT, [None, WIDTH])

    def maybe(inner):
        return inner.add("Optional", *[inner.pick()][: s.rng.randrange(2)], type=kind)

    held = either(
        s, maybe, partial(helper.make_value_info, type_proto=helper.make_optional_type_proto(kind))
    )
    then, otherwise = s.inner(), s.inner()
    return s.fresh(
        s.add(
            "If",
            s.add("OptionalHasElement", held),
            then_branch=then.graph([], [(then.add("OptionalGetElement", held), tensor_port)]),
            else_branch=otherwise.graph([], [(s.pick(), tensor_port)]),
        )
    )


STEPS = [unary, binary, binary, linear, linear, concat, compress, nonzero, unique, cut, top_k, tile,
         pad, expand, count_up]  # fmt: skip
CONTROL = [branch, branch, branch, loop, loop, loop, scan, sequence, sequence, optional]


def random_model(seed):
    rng = random.Random(seed)
    s = Scope(rng, itertools.count(), [Matrix("x", "n"), Matrix("y", "m")])
    s.grow(rng.randrange(3))
    s.matrices.append(rng.choice(CONTROL)(s))
    results = [s.matrices[-1], s.grow(rng.randint(1, 3))]
    graph = s.graph(
        [tensor_port("x", shape=["n", WIDTH]), tensor_port("y", shape=["m", WIDTH])],
        [(result, tensor_port) for result in results],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def cases_of(path, seed):
    """Inputs and ONNX Runtime's outputs. It fails on a few empty tensors."""
    session = runtime_session(path)
    rng = np.random.default_rng(seed)
    for rows in ([3, 5], [6, 1], [0, 2]):
        inputs = {
            name: rng.integers(-4, 5, (count, WIDTH)).astype(np.float32)
            for name, count in zip("xy", rows, strict=True)
        }
        try:
            yield inputs, run_session(session, inputs)
        except (Fail, InvalidArgument, RuntimeException):
            continue


def compare(folder, seeds):
    cases = []
    for seed in seeds:
        path = folder / f"m{seed}" / "1" / "model.onnx"
        path.parent.mkdir(parents=True)
        onnx.save(random_model(seed), path)
        cases += [(f"m{seed}", *case) for case in cases_of(path, seed)]
    assert len({name for name, _, _ in cases}) == len(seeds)

    # A model's requests are sent at once, so that they often share a batch.
    with Daemon("--model-repository", folder) as daemon:
        listed = daemon.request("POST", "/v2/repository/index", b"{}").json()
        assert [entry for entry in listed if entry["state"] != "READY"] == []
        calls = [partial(infer, model=name, inputs=inputs) for name, inputs, _ in cases]
        answers = concurrently(daemon, calls, clients=3)

    for (name, _, expected), got in zip(cases, answers, strict=True):
        for port, value in expected.items():
            np.testing.assert_array_equal(got[port], value, name, strict=True)


def test_a_few_agree(tmp_path):
    compare(tmp_path, range(60))


@pytest.mark.full
@pytest.mark.parametrize("first", range(1000, 3000, 250))
def test_two_thousand_agree(tmp_path, first):
    compare(tmp_path, range(first, first + 250))
