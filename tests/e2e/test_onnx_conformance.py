"""ONNX's own node tests, for the ops that we have: each is right, or is refused at load."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from daemon import Daemon
from onnx.backend.test.case.node import collect_testcases
from serving import infer, save_model

# The manual's list, so that it cannot claim an op that the daemon lacks.
MANUAL = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
OPS = set(re.search(r"## Ops\n\n(.*?)\n\n", MANUAL, re.DOTALL)[1].replace(",", " ").split())

with warnings.catch_warnings(action="ignore"):
    CASES = [
        case
        for case in collect_testcases()
        if case.model and {node.op_type for node in case.model.graph.node} <= OPS
    ]


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def with_fixed_lists(case):
    """Makes constants of axes and steps, as real models do: they fix a plan's structure."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    given = dict(zip((port.name for port in model.graph.input), case.data_sets[0][0], strict=True))

    for name in given.keys() & {"axes", "axis", "steps"}:
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(np.array(given.pop(name)), name)
        )
    return model, {name: np.asarray(as_array(value)) for name, value in given.items()}


def as_parameter(case):
    # These expect LogSoftmax's exact result from log(sum(exp)), where the sum has rounded to 1.
    is_unreachable = re.match("test_logsoftmax_small_log_probability.*_expanded", case.name)
    lost = pytest.mark.xfail(is_unreachable is not None, reason="lost to rounding", strict=True)
    return pytest.param(case, id=case.name, marks=lost)


@pytest.mark.parametrize("case", [as_parameter(case) for case in CASES])
def test_node(case, tmp_path):
    model, inputs = with_fixed_lists(case)
    daemon = Daemon("--model", save_model(tmp_path, "m", model))
    try:
        with daemon:
            got = infer(daemon.client(), "m", inputs)
    except AssertionError:
        log = daemon.log()
        if daemon.process.returncode != 1 or "is not supported: " not in log or "ops that" in log:
            raise
        pytest.skip("refused at load as unsupported")

    for port, expected in zip(model.graph.output, case.data_sets[0][1], strict=True):
        expected = np.asarray(as_array(expected))
        assert (got[port.name].dtype, got[port.name].shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(got[port.name], expected)
        else:
            rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(
                got[port.name].astype(float), expected.astype(float), rtol, case.atol
            )
