"""What the bytes of each block type mean, against the `gguf` package."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from daemon import TENSORD

gguf = pytest.importorskip("gguf")

CONVERT = Path(TENSORD).with_name("convert-blocks")
TYPES = "F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 IQ4_NL MXFP4 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_XS"

pytestmark = pytest.mark.skipif(
    not CONVERT.exists(), reason="`scripts/build test-programs` builds convert-blocks"
)


def convert(data, *arguments):
    return subprocess.check_output([CONVERT, *map(str, arguments)], input=data.tobytes())


@pytest.mark.parametrize("name", TYPES.split())
def test_random_bytes_mean_the_same_after_packing(name):
    kind = gguf.GGMLQuantizationType[name]
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    rows, count, blocks = 21, 2, 259 if weights == 1 else 11
    data = np.random.default_rng(1).integers(0, 256, (rows * count, blocks * size), np.uint8)

    with np.errstate(all="ignore"):
        expected = gguf.dequantize(data, kind)
    actual = np.frombuffer(convert(data, name, rows, blocks * weights, count), np.float32)
    assert np.isfinite(expected).mean() > 0.9
    np.testing.assert_array_equal(actual.reshape(expected.shape), expected)


def test_quantizing_gives_the_bytes_that_gguf_does():
    random = np.random.default_rng(2)
    weights = random.normal(size=(500, 32)) * 10 ** random.uniform(-9, 4, (500, 1))
    weights[0] = 0
    weights[1] = [127, *np.arange(31) - 15.5]  # ties
    weights = weights.astype(np.float32)

    expected = gguf.quantize(weights, gguf.GGMLQuantizationType.Q8_0)
    assert convert(weights, "quantize") == expected.tobytes()


@pytest.mark.parametrize("flaw", [np.nan, np.inf, -np.inf])
def test_a_weight_that_is_not_finite_stays_so(flaw):
    weights = np.ones(32, np.float32)
    weights[5] = flaw
    block = np.frombuffer(convert(weights, "quantize"), np.uint8)
    assert not np.isfinite(np.frombuffer(convert(block, "Q8_0", 1, 32, 1), np.float32)[5])
