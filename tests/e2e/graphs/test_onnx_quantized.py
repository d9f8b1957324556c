"""QDQ files and MatMulNBits: which kernels they get, and their answers against ONNX Runtime's."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import onnx
import pytest
from daemon import Daemon, failed_start
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from serving import infer, parse_model, plan_of, run_session, runtime_session, save_model

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def serve(paths):
    models = [f"--model={path.stem}={path}" for path in paths]
    return Daemon(*models, "--device", "cpu", "--log-level", "debug")


def ops_in(daemon, path):
    return [step["op"] for step in plan_of(daemon, path.stem)]


def both_answers(daemon, path, x, reference=None):
    expected = run_session(runtime_session(reference or path), {"x": x})["y"]
    got = infer(daemon.client(), path.stem, {"x": x})["y"]
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    return got.astype(np.float64), expected.astype(np.float64)


def relative_error(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


class Samples(CalibrationDataReader):
    def __init__(self):
        self.left = [{"x": normal(16, 40)}]

    def get_next(self):
        return self.left.pop() if self.left else None


def test_the_products_of_a_qdq_file_run_in_bytes(tmp_path):
    model = parse_model(
        """g (float[n,40] x) => (float[n,7] y) {
            p = MatMul(x, w) s = Add(p, b) r = Relu(s) y = Gemm<transB=1>(r, v, c)
        }""",
        w=normal(40, 50),
        b=normal(50),
        v=normal(7, 50),
        c=normal(7),
    )
    source, paths = save_model(tmp_path, "floats", model), []
    for kind, per_channel, keeps_floats in product(["QInt8", "QUInt8"], [0, 1], [0, 1]):
        paths.append(tmp_path / f"{kind}-{per_channel}-{keeps_floats}.onnx")
        quantize_static(
            source,
            paths[-1],
            Samples(),
            per_channel=per_channel,
            activation_type=QuantType[kind],
            weight_type=QuantType[kind],
            extra_options={"AddQDQPairToWeight": keeps_floats},
        )

    with serve(paths) as daemon:
        for path in paths:
            ops = ops_in(daemon, path)
            assert ops.count("quantized_linear") == 2
            assert not {"linear", "matmul", "cast"} & set(ops)

            # A sum that lies between two steps may round either way. Some inputs are off the grid.
            got, expected = both_answers(daemon, path, normal(200, 40))
            assert np.mean(got == expected) > 0.98
            assert relative_error(got, expected) < 2e-3


# Each is x @ w, with x from the first nodes and w from the second.
ROUNDED = "q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z)"
WEIGHT = "b = DequantizeLinear(w, t)"
FORMS = {
    "moved": ("q = QuantizeLinear(x, s, z) m = Transpose(q) a = DequantizeLinear(m, s, z)", WEIGHT),
    "rescaled": ("q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, u, z)", WEIGHT),
    "shifted": ("q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s)", WEIGHT),
    "by-column": (ROUNDED, "b = DequantizeLinear<axis=-1>(w, each)"),
    "floats-by-row": (ROUNDED, "b = DequantizeLinear<axis=0>(w, each)"),
    "floats-by-block": (ROUNDED, "b = DequantizeLinear<axis=1, block_size=4>(w, blocks)"),
    "floats-by-input": ("q = QuantizeLinear(x, each) a = DequantizeLinear(q, each)", WEIGHT),
    "floats-unrounded": ("a = Identity(x)", WEIGHT),
}


def test_only_scales_that_leave_a_sum_make_a_product_of_bytes(tmp_path):
    weights = {
        "w": RANDOM.integers(-128, 128, (8, 8), np.int8),
        "s": np.float32(0.01),
        "t": np.float32(0.3),
        "u": np.float32(0.02),
        "z": np.uint8(100),
        "each": abs(normal(8)) / 10,
        "blocks": normal(8, 2),
    }
    paths = []
    for name, (x, w) in FORMS.items():
        text = f"g (float[8,8] x) => (float[8,8] y) {{ {x} {w} y = MatMul(a, b) }}"
        paths.append(save_model(tmp_path, name, parse_model(text, 21, **weights)))

    with serve(paths) as daemon:
        for path in paths:
            assert ("quantized_linear" in ops_in(daemon, path)) != path.stem.startswith("floats")
            assert relative_error(*both_answers(daemon, path, normal(8, 8))) < 1e-6, path.stem


def nbits(k=96, bits=4, block=32, level=0, zeros=None, dtype=np.float32, scale=0.01, **changes):
    """A model of one MatMulNBits with random codes. `changes` replace attributes or operands."""
    n, blocks = 21, -(-k // block)
    operands = {
        "w": RANDOM.integers(0, 256, (n, blocks, block * bits // 8), np.uint8),
        "s": (scale * normal(n, blocks)).astype(dtype),
        "z": {
            None: None,
            "packed": RANDOM.integers(0, 256, (n, -(-blocks * bits // 8)), np.uint8),
            "floats": (2 ** (bits - 1) + normal(n, blocks)).astype(dtype),
        }[zeros],
        "g": None,
        "b": (scale * normal(n)).astype(dtype),
    }
    attributes = {"K": k, "N": n, "bits": bits, "block_size": block, "accuracy_level": level}
    for name, value in changes.items():
        (operands if name in operands else attributes)[name] = value

    given = {name: array for name, array in operands.items() if array is not None}
    kind = "float" if dtype == np.float32 else "float16"
    model = parse_model(f"g ({kind}[a,b,{k}] x) => ({kind}[a,b,{n}] y) {{}}", **given)
    inputs = ["x", *(name if name in given else "" for name in operands)]
    model.graph.node.append(
        onnx.helper.make_node("MatMulNBits", inputs, ["y"], domain="com.microsoft", **attributes)
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


IN_FLOATS = [
    {},
    {"zeros": "packed", "bits": 2},
    {"zeros": "packed", "k": 70, "block": 16},
    {"dtype": np.float16},
    {"level": 1, "bits": 8},
    {"level": 4, "block": 16},
    {"level": 4, "k": 70},
    {"level": 4, "zeros": "floats"},
    {"level": 4, "zeros": "packed", "bits": 8},
    {"level": 4, "scale": 1e-7},
    {"level": 4, "scale": 1e5},
]
IN_INTEGERS = [
    {"level": 4},
    {"level": 4, "b": None, "block": 64},
    {"level": 4, "zeros": "packed"},
    {"level": 4, "bits": 2},
    {"level": 4, "bits": 8, "k": 256, "block": 128},
    {"level": 4, "dtype": np.float16},
]


def test_a_weight_of_a_few_bits_rounds_its_input_only_where_the_file_allows(tmp_path):
    cases = {}
    for i, case in enumerate(IN_FLOATS + IN_INTEGERS):
        model = nbits(**case)
        path = save_model(tmp_path, f"m{i}", model)
        next(a for a in model.graph.node[0].attribute if a.name == "accuracy_level").i = 0
        cases[path] = case, save_model(tmp_path, f"exact{i}", model)

    with serve(cases) as daemon:
        for path, (case, exact) in cases.items():
            assert ("block_linear" in ops_in(daemon, path)) == (case in IN_INTEGERS), case
            x = normal(2, 5, case.get("k", 96)).astype(case.get("dtype", np.float32))
            bound = 1e-2 if case in IN_INTEGERS else 1e-6 if x.dtype == np.float32 else 2e-3
            assert relative_error(*both_answers(daemon, path, x, exact)) < bound, case


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"bits": 3}, "attribute 'bits' is 3, but only 2, 4 or 8"),
        ({"block_size": 24}, "'block_size' is 24, but must be a power of 2"),
        ({"N": 0}, "'K' and 'N' must be from 1"),
        ({"N": 22}, "call for 1056 bytes of codes, but w has 1008"),
        ({"s": normal(5)}, "call for 63 scales, but s has 5"),
        ({"z": np.zeros(63, np.uint8)}, "call for 42 bytes of zero points"),
        ({"s": np.ones(63, np.int32)}, "scales of the first input's type"),
        ({"g": np.zeros(96, np.int32)}, "g_idx is not supported"),
    ],
)
def test_a_weight_that_does_not_fit_its_attributes_is_refused(tmp_path, changes, reason):
    assert reason in failed_start("--model", save_model(tmp_path, "m", nbits(**changes)))


@pytest.mark.parametrize("precision", ["auto", "f32"])
def test_the_log_suggests_a_faster_precision_unless_one_was_chosen(precision):
    with Daemon("--device", "cpu", "--precision", precision) as daemon:
        flags = set(Path("/proc/cpuinfo").read_text().split())
        is_faster = precision == "auto" and bool({"avx512_vnni", "asimddp"} & flags)
        assert (
            len(re.findall("faster instructions for --precision .*int8", daemon.log())) == is_faster
        )
