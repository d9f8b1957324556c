"""Writes the models of ONNX's own operator tests into a folder, for the fuzzer to start from.

Each comes a second time with its inputs as constants, which many ops need and the rest then fold.
Others have one integer made extreme, as the fuzzer rarely lengthens a number inside a message.
"""

import copy
import random
import sys
import warnings
from pathlib import Path

import numpy as np
from onnx import AttributeProto, TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

MAX_BYTES = 2048
EXTREMES = [0, -1, -9, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63)]
VARIANTS = 8


def write(path, model):
    if model.ByteSize() <= MAX_BYTES:
        Path(path).write_bytes(model.SerializeToString())


def integers_of(graph):
    """Yields (owner, key): a message and the name of its field, or a list and an index."""
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.type == AttributeProto.INT:
            yield attribute, "i"
        yield from ((attribute.ints, i) for i in range(len(attribute.ints)))
    for tensor in graph.initializer:
        yield from ((tensor.int64_data, i) for i in range(len(tensor.int64_data)))
    for port in graph.input[len(graph.initializer) :]:
        yield from ((dim, "dim_value") for dim in port.type.tensor_type.shape.dim)


def write_extremes(path, model):
    if len(model.graph.node) > 1 or model.ByteSize() > MAX_BYTES:
        return
    for number in range(VARIANTS):
        variant = copy.deepcopy(model)
        if places := list(integers_of(variant.graph)):
            owner, key = random.choice(places)
            if isinstance(key, str):
                setattr(owner, key, random.choice(EXTREMES))
            else:
                owner[key] = random.choice(EXTREMES)
            write(f"{path}_{number}", variant)


def constant_of(array, name):
    if array.dtype == np.int64:
        return TensorProto(
            name=name, data_type=TensorProto.INT64, dims=array.shape, int64_data=array.flat
        )
    return numpy_helper.from_array(array, name)


def main(folder):
    warnings.simplefilter("ignore")
    for case in collect_testcases():
        if not case.model:
            continue
        write(folder / case.name, case.model)
        write_extremes(folder / case.name, case.model)
        for port, value in zip(case.model.graph.input, case.data_sets[0][0], strict=False):
            if isinstance(value, np.ndarray | np.generic):
                constant = constant_of(np.asarray(value), port.name)
                case.model.graph.initializer.append(constant)
        write(folder / f"{case.name}_constant", case.model)
        write_extremes(folder / f"{case.name}_constant", case.model)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
