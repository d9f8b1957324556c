"""Writes the models of ONNX's own operator tests into a folder, for the fuzzer to start from.

Each comes a second time with its inputs as constants, which many ops need and the rest then fold.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

MAX_BYTES = 2048


def write(path, model):
    if model.ByteSize() <= MAX_BYTES:
        path.write_bytes(model.SerializeToString())


def main(folder):
    warnings.simplefilter("ignore")
    for case in collect_testcases():
        if not case.model:
            continue
        write(folder / case.name, case.model)
        for port, value in zip(case.model.graph.input, case.data_sets[0][0], strict=False):
            if isinstance(value, np.ndarray | np.generic):
                constant = numpy_helper.from_array(np.asarray(value), port.name)
                case.model.graph.initializer.append(constant)
        write(folder / f"{case.name}_constant", case.model)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
