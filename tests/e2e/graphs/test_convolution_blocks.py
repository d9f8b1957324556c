"""The blocks of convolutional networks: their steps, and their answers against ONNX Runtime's."""

import math

import numpy as np
import pytest
from daemon import Daemon
from serving import infer, parse_model, plan_of, run_session, runtime_session, save_model

RNG = np.random.default_rng(0)
PADS = "pads=[1,1,1,1]"


def filters(*shape):
    return RNG.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:]))


# Each has its nodes, its weights, and the kernel of each conv or else the op of each step.
BLOCKS = {
    "squeeze-and-excitation": (
        f"""a = Conv(x, widen) sa = Sigmoid(a) wide = Mul(a, sa)
            d = Conv<{PADS}, group=40>(wide, each) deep = HardSwish(d)
            mean = GlobalAveragePool(deep) s = Conv(mean, squeeze) few = Relu(s)
            e = Conv(few, excite) gate = HardSigmoid(e) gated = Mul(gate, deep)
            narrow = Conv(gated, project) y = Add(narrow, x)""",
        {"widen": (40, 16, 1, 1), "each": (40, 1, 3, 3), "squeeze": (8, 40, 1, 1),
         "excite": (40, 8, 1, 1), "project": (16, 40, 1, 1)},
        ["direct", "depthwise", "reduce", "direct", "direct", "direct"],
    ),
    "darknet": (
        f"""a = Conv(x, first) b = LeakyRelu<alpha=0.1>(a)
            c = Conv<{PADS}>(b, second) d = LeakyRelu<alpha=0.1>(c) y = Add(b, d)""",
        {"first": (24, 16, 1, 1), "second": (24, 24, 3, 3)},
        ["direct", "winograd"],
    ),
    "down-and-up": (
        f"""a = Conv<{PADS}, strides=[2,2]>(x, down) small = Relu(a)
            b = ConvTranspose<{PADS}, strides=[2,2]>(small, up) y = Sigmoid(b)""",
        {"down": (70, 16, 3, 3), "up": (70, 5, 4, 4)},
        ["direct", "direct"],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_is_one_step_for_each_convolution(tmp_path, name):
    nodes, shapes, steps = BLOCKS[name]
    model = parse_model(
        f"g (float[n,16,h,w] x) => (float[n,?,?,?] y) {{ {nodes} }}",
        **{weight: filters(*shape) for weight, shape in shapes.items()},
    )
    path = save_model(tmp_path, "m", model)
    session = runtime_session(path)

    with Daemon("--model", path, "--device", "cpu", "--log-level", "debug") as daemon:
        for height, width in [(1, 1), (5, 18), (33, 27)]:
            x = RNG.standard_normal((3, 16, height, width), np.float32)
            y = infer(daemon.client(), "m", {"x": x})["y"]
            np.testing.assert_allclose(y, run_session(session, {"x": x})["y"], 1e-5, 1e-5)
            np.testing.assert_array_equal(infer(daemon.client(), "m", {"x": x[1:2]})["y"], y[1:2])

        assert [
            step["kernel"].partition("_")[0] if step["op"].startswith("conv") else step["op"]
            for step in plan_of(daemon, "m")
        ] == [*steps, "unpack"]
