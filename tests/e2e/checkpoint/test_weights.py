"""Weights stay as wide as their file has them, and a load holds each about once."""

import re
from pathlib import Path

import numpy as np
import pytest
from checkpoints import copy, edit, read_weights, write_weights
from daemon import Daemon
from ml_dtypes import bfloat16
from serving import infer, parse_model, run_session, runtime_session, same_bits, save_model, texts
from tasks import assemble

MIB = 1 << 20
TYPES = {"F32": np.float32, "F16": np.float16, "BF16": bfloat16}
SENTENCES = {"text": texts(["a few words", "and then some more words than those"])}


def noise(rng, *shape):
    return (rng.random(shape, np.float32) - 0.5) / 10


def wide_bert(folder, width, layers, stored, rounded=None):
    """The tiny BERT made wider and deeper. Its weights have the values of one type, in another."""
    folder = copy("bert-embedder", folder)
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": layers}
    edit(folder / "config.json", **sizes)
    edit(folder / "1_Pooling" / "config.json", embedding_dimension=width)

    tiny, _ = read_weights(folder)
    tiny.pop("__metadata__", None)
    shapes = {
        re.sub(r"layer\.\d+", f"layer.{layer}", name): [
            {16: width, 24: 4 * width}.get(size, size) for size in entry["shape"]
        ]
        for name, entry in tiny.items()
        for layer in range(layers)
    }
    write_noise(folder, shapes, stored, rounded)
    return folder


def write_noise(folder, shapes, stored, rounded):
    rng, header, data = np.random.default_rng(0), {}, bytearray()
    for name, shape in shapes.items():
        start = len(data)
        values = noise(rng, *shape) + name.endswith("LayerNorm.weight")
        data += values.astype(TYPES[rounded or stored]).astype(TYPES[stored]).tobytes()
        header[name] = {"dtype": stored, "shape": shape, "data_offsets": [start, len(data)]}
    write_weights(folder, header, data)


def wordy_masked_bert(parent, stored):
    """A tiny masked model with 64 MiB of words, in FP32. Its values are those of BF16."""
    folder = assemble("bert.masks", parent)
    edit(folder / "config.json", hidden_size=256, intermediate_size=256, vocab_size=1 << 16)

    tiny, _ = read_weights(folder)
    tiny.pop("__metadata__", None)
    sizes = {8: 256, 250: 1 << 16}
    shapes = {name: [sizes.get(size, size) for size in tiny[name]["shape"]] for name in tiny}
    write_noise(folder, shapes, stored, "BF16")
    return folder


def assert_peaks_near(file, model, inputs, *flags):
    with Daemon("--model", f"m={model}", "--device", "cpu", "--threads", "2", *flags) as daemon:
        outputs = infer(daemon.client(), "m", inputs)
        status = Path(f"/proc/{daemon.pid}/status").read_text()
    peak_bytes = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024
    assert peak_bytes <= 1.2 * file.stat().st_size + 30 * MIB
    return outputs


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("stored", "precision"), [("F32", "auto"), ("BF16", "auto"), ("BF16", "f16")]
)
def test_a_checkpoint_peaks_near_the_size_of_its_file(tmp_path, stored, precision):
    folder = wide_bert(tmp_path, 512, 10, stored)
    assert_peaks_near(folder / "model.safetensors", folder, SENTENCES, "--precision", precision)


@pytest.mark.unsanitized
def test_a_masked_model_holds_its_table_of_words_once(tmp_path):
    inputs, found = {"masked_text": texts(["a [MASK] and a [MASK]"])}, []
    for stored in ("F32", "BF16"):
        folder = wordy_masked_bert(tmp_path, stored)
        found.append(assert_peaks_near(folder / "model.safetensors", folder, inputs))
    assert found[0]["token"].tolist() == found[1]["token"].tolist()
    np.testing.assert_allclose(found[0]["score"], found[1]["score"], rtol=1e-4)


@pytest.mark.unsanitized
@pytest.mark.parametrize("stored", ["F32", "BF16"])
def test_an_onnx_file_of_projections_peaks_near_its_size(tmp_path, stored):
    rng, layers, width = np.random.default_rng(0), 16, 704
    body, weights = "", {}
    for i in range(layers):
        for name in (f"q{i}", f"k{i}", f"v{i}"):
            weights[f"w{name}"] = noise(rng, width, width).astype(TYPES[stored])
            body += f"f{name} = Cast<to=1>(w{name}) {name} = MatMul(x{i}, f{name}) "
        body += f"x{i + 1} = Sum(q{i}, k{i}, v{i}) "
    text = f"g (float[b,{width}] x0) => (float[b,{width}] x{layers}) {{ {body} }}"
    path = save_model(tmp_path, "m", parse_model(text, **weights))
    assert_peaks_near(path, path, {"x0": noise(rng, 2, width)})


@pytest.mark.unsanitized
@pytest.mark.parametrize("is_transposed", [0, 1])
def test_one_large_weight_is_packed_where_it_lies(tmp_path, is_transposed):
    rng = np.random.default_rng(0)
    x, w = noise(rng, 2, 2048), noise(rng, 2048, 6001)
    text = f"g (float[b,2048] x) => (float[b,6001] y) {{ y = Gemm<transB={is_transposed}>(x, w) }}"
    path = save_model(tmp_path, "m", parse_model(text, w=w.T if is_transposed else w))
    np.testing.assert_allclose(assert_peaks_near(path, path, {"x": x})["y"], x @ w, atol=1e-6)


@pytest.mark.unsanitized
def test_layers_with_the_same_weights_share_one_packed_copy(tmp_path):
    rng, layers, width = np.random.default_rng(0), 12, 768
    body = " ".join(
        f"q{i} = Gemm(x{i}, q, bias) k{i} = Gemm(x{i}, k) s{i} = Add(q{i}, k{i}) "
        f"x{i + 1} = Gemm(s{i}, o, {'bias' if i % 2 else 'other'})"
        for i in range(layers)
    )
    weights = {name: noise(rng, width, width) for name in "qko"}
    weights |= {name: noise(rng, width) for name in ("bias", "other")}
    text = f"g (float[b,{width}] x0) => (float[b,{width}] x{layers}) {{ {body} }}"
    path = save_model(tmp_path, "m", parse_model(text, **weights))

    inputs = {"x0": noise(rng, 2, width)}
    [got] = assert_peaks_near(path, path, inputs).values()
    [expected] = run_session(runtime_session(path), inputs).values()
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("precision", ["auto", "int8", "bf16"])
@pytest.mark.parametrize("stored", ["F16", "BF16"])
def test_a_16_bit_checkpoint_gives_the_bits_of_its_fp32_copy(tmp_path, stored, precision):
    narrow = wide_bert(tmp_path / "narrow", 128, 2, stored)
    wide = wide_bert(tmp_path / "wide", 128, 2, "F32", rounded=stored)
    flags = ["--model", f"narrow={narrow}", "--model", f"wide={wide}", "--precision", precision]
    with Daemon(*flags, "--device", "cpu") as daemon:
        client = daemon.client()
        assert same_bits(infer(client, "narrow", SENTENCES), infer(client, "wide", SENTENCES))


def test_a_16_bit_weight_is_right_for_every_kind_of_reader(tmp_path):
    text = """g (float[b,40] x, int64[b] i) => (
        float[b,40] product, float[b,40] rows, float[40,b] columns, float[b,40] sum,
        float[b,40] head, float[40,40] folded, float[80,40] joined, float[40,40] whole) {
        w = Cast<to=1>(a)
        v = Cast<to=1>(c)
        whole = Cast<to=1>(a)
        t = Transpose(w)
        product = MatMul(x, t)
        rows = Gather(v, i)
        columns = Gather<axis=1>(v, i)
        row = Gather(w, zero)
        sum = Add(x, row)
        count = Shape(i)
        head = Slice(w, start, count)
        u = Transpose(v)
        folded = Mul(u, t)
        joined = Concat<axis=0>(v, w)
    }"""
    rng = np.random.default_rng(0)
    weights = {name: noise(rng, 40, 40).astype(np.float16) for name in "ac"}
    model = parse_model(text, zero=np.int64(0), start=np.zeros(1, np.int64), **weights)
    path = save_model(tmp_path, "m", model)

    inputs = {"x": noise(rng, 3, 40), "i": np.array([7, -1, 0])}
    with Daemon("--model", path) as daemon:
        got = infer(daemon.client(), "m", inputs)
    for name, expected in run_session(runtime_session(path), inputs).items():
        np.testing.assert_allclose(got[name], expected, rtol=0, atol=1e-7, err_msg=name)
