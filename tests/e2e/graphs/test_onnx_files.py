"""ONNX files as people have them, and as they break."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from daemon import Daemon, failed_start, run
from onnx import TensorProto, helper
from serving import infer, parse_model, save_model

EXPORTS = Path(__file__).parents[2] / "fixtures" / "exports"
WEIGHT = np.arange(6, dtype=np.float32).reshape(2, 3)
X = np.array([[1, -2]], np.float32)


def product():
    return parse_model("g (float[n,2] x) => (float[n,3] y) { y = MatMul(x, w) }", w=WEIGHT)


def assert_computes_product(path):
    with Daemon("--model", f"m={path}") as daemon:
        np.testing.assert_array_equal(infer(daemon.client(), "m", {"x": X})["y"], X @ WEIGHT)


def load_error(folder, model):
    path = folder / "broken.onnx"
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return failed_start("--model", path)


def with_external_data(folder, **entries):
    model = product()
    weight = model.graph.initializer[0]
    (folder / "weights.bin").write_bytes(b"odd" + weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in ({"location": "weights.bin", "offset": "3"} | entries).items():
        weight.external_data.add(key=key, value=value)
    return model


@pytest.mark.parametrize(
    ("store", "links"),
    [
        (
            "blobs",
            {
                "served/model.onnx": "../blobs/model.onnx",
                "served/weights.bin": "../blobs/weights.bin",
            },
        ),
        (
            "served/..2026_01_01",
            {
                "served/..data": "..2026_01_01",
                "served/model.onnx": "..data/model.onnx",
                "served/weights.bin": "..data/weights.bin",
            },
        ),
        ("..2026_01_01/served", {"..data": "..2026_01_01", "served": "..data/served"}),
    ],
    ids=["hub cache", "volume", "folder in a volume"],
)
def test_external_data_behind_links(tmp_path, store, links):
    (tmp_path / store).mkdir(parents=True)
    save_model(tmp_path / store, "model", with_external_data(tmp_path / store))
    for link, target in links.items():
        (tmp_path / link).parent.mkdir(exist_ok=True)
        (tmp_path / link).symlink_to(target)
    assert_computes_product(tmp_path / "served" / "model.onnx")


SHARED, OWN = "hub/blobs/0a", "hub/models--a--b/blobs"


def cached_model(tmp_path, model_store, data_store):
    """As huggingface_hub lays it out: links to the repository's blobs, and on to the stores."""
    snapshot = tmp_path / "hub/models--a--b/snapshots/0/onnx"
    for folder in (snapshot, tmp_path / OWN, tmp_path / model_store, tmp_path / data_store):
        folder.mkdir(parents=True, exist_ok=True)
    save_model(tmp_path / model_store, "model", with_external_data(tmp_path / data_store))
    for name, store in [("model.onnx", model_store), ("weights.bin", data_store)]:
        (snapshot / name).symlink_to(f"../../../blobs/{name}")
        if store != OWN:
            (tmp_path / OWN / name).symlink_to(f"../../../{store}/{name}")
    return snapshot / "model.onnx"


@pytest.mark.parametrize("stores", [(SHARED, "hub/blobs/f1"), (OWN, SHARED), (SHARED, OWN)])
def test_external_data_among_the_shared_blobs_of_a_cache(tmp_path, stores):
    assert_computes_product(cached_model(tmp_path, *stores))


@pytest.mark.parametrize("store", ["hub", "hub/blobs", "hub/other/0a", "hub2/blobs/0a"])
def test_a_blob_cannot_lead_out_of_the_cache(tmp_path, store):
    path = cached_model(tmp_path, SHARED, store)
    assert "outside the model's folder" in failed_start("--model", path)


@pytest.mark.parametrize(
    ("location", "target"),
    [("weights.bin", "../served-not/weights.bin"), ("up/weights.bin", "../served-not")],
)
def test_a_link_cannot_lead_out_of_the_folder(tmp_path, location, target):
    for folder in ("served", "served-not"):
        (tmp_path / folder).mkdir()
    (tmp_path / "served" / Path(location).parts[0]).symlink_to(target)
    model = with_external_data(tmp_path / "served-not", location=location)
    assert "outside the model's folder" in load_error(tmp_path / "served", model)


def test_an_upload_cannot_have_external_data(tmp_path):
    with Daemon("--admin-listen", "127.0.0.1:0") as daemon:
        reply = daemon.admin("PUT", "models/m", with_external_data(tmp_path).SerializeToString())
    assert reply.status == 400
    assert re.search("needs external data.*in a --model-repository folder", reply.error)


@pytest.mark.full
@pytest.mark.unsanitized
def test_a_model_of_over_2_gb_takes_little_more_to_load(tmp_path):
    width, layers = 4096, 34
    body = " ".join(f"v{i + 1} = Gemm<transB={i % 2}>(v{i}, w{i})" for i in range(layers))
    model = parse_model(f"g (float[n,{width}] v0) => (float[n,{width}] v{layers}) {{ {body} }}")

    # Each layer turns a row by its own number of places, one way or the other.
    with open(tmp_path / "weights.bin", "wb") as data:
        for i in range(layers):
            weight = model.graph.initializer.add(
                name=f"w{i}",
                dims=[width, width],
                data_type=TensorProto.FLOAT,
                data_location=TensorProto.EXTERNAL,
            )
            weight.external_data.add(key="location", value="weights.bin")
            weight.external_data.add(key="offset", value=str(data.tell()))
            np.eye(width, dtype=np.float32)[(np.arange(width) + i) % width].tofile(data)
        size_bytes = data.tell()
    assert size_bytes > 2**31

    x = np.arange(width, dtype=np.float32)[None]
    with Daemon("--model", save_model(tmp_path, "m", model), "--device", "cpu") as daemon:
        (tmp_path / "weights.bin").unlink()
        y = infer(daemon.client(), "m", {"v0": x})[f"v{layers}"]
        peak_kib = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[1]
    np.testing.assert_array_equal(y, np.roll(x, sum((-1) ** i * i for i in range(layers))))
    assert int(peak_kib) * 1024 < 1.2 * size_bytes


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "lost.bin"}, "lost.bin: No such file or directory; the model keeps"),
        ({"location": "a/../../weights.bin"}, "outside the model's folder"),
        ({"location": "/weights.bin"}, "outside the model's folder"),
        ({"location": "."}, "a folder, not a file"),
        ({"offset": "4"}, "weights.bin is truncated"),
        ({"offset": str(2**64 - 1)}, "weights.bin is truncated"),
        ({"offset": "-1"}, "not a count of bytes"),
        ({"length": "20"}, "takes 24 bytes, but has 20"),
    ],
)
def test_wrong_external_data(tmp_path, entries, message):
    assert message in load_error(tmp_path, with_external_data(tmp_path, **entries))


def test_typed_fields_weights_listed_as_inputs_and_unsorted_nodes(tmp_path):
    model = parse_model(
        "g (float[?,2] x, float16[2,3] w) => (float[?,3] y) "
        "{ y = MatMul(x, wide) wide = Cast<to=1>(w) }"
    )
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT16, [2, 3], WEIGHT))
    assert_computes_product(save_model(tmp_path, "old", model))


def test_the_command_in_an_old_opsets_refusal_converts_the_file(tmp_path):
    model = parse_model("g (float[2,2] x) => (float[2,2] y) { r = Relu(x) y = Add(r, x) }", 6)
    command = shlex.split(load_error(tmp_path, model).split("convert it: ")[1].splitlines()[0])
    save_model(tmp_path, "old", model)
    subprocess.run([sys.executable, *command[1:]], cwd=tmp_path, check=True)

    x = np.float32([[1, -2], [-3, 4]])
    with Daemon("--model", tmp_path / "new.onnx") as daemon:
        assert infer(daemon.client(), "new", {"x": x})["y"].tolist() == [[2, -2], [-3, 8]]


def test_every_missing_op_is_listed_once(tmp_path):
    model = parse_model(
        """g (float[1] x, bool c) => (float[1] y) {
            a = Fold(x) b = Fold(a) d = com.example.Twist(b)
            y = Loop(, c, d) <body = h (int64 i, bool k) => (bool k, float[1] z) { z = Bend(d) }>
        }"""
    )
    message = "is not supported: it uses ops that tensord lacks: Fold, com.example.Twist, Bend\n"
    assert message in load_error(tmp_path, model)


IF = "s = ReduceSum(x) c = Cast<to=9>(s) y = If(c) <then_branch = t () => (float[] a) "
ELSE = "else_branch = e () => (float[] b) "


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Neg(b) b = Neg(a) y = Add(x, a)", "cycle: 'a' reads 'b' reads 'a'"),
        ("y = Add(x, ghost)", "uses 'ghost', which nothing defines"),
        ("y = Neg(x) y = Abs(x)", "defines 'y' twice"),
        ("y = Add(x)", "Add 'y': it cannot have 1 inputs"),
        ("y = Softmax<temperature=2.0>(x)", "attribute 'temperature' is not supported"),
        ("y = Softmax<axis=1.0>(x)", "attribute 'axis' must be of type INT"),
        ("y = Softmax<axis=2>(x)", "axis 2 is out of range for rank 2"),
        ("y = Cast<to=14>(x)", "the type COMPLEX64 is not supported"),
        ("y = MatMul(w, w)", "w is [2,3] and w is [2,3]; the first must have as many columns"),
        ("i = Cast<to=7>(x) y = Add(x, i)", "add does not take FP32 and INT64"),
        (
            "i = Cast<to=7>(x) y = Reshape(w, i)",
            "i is INT64 [n,2], but sizes must be a fixed number",
        ),
        ("a, y = Neg(x)", "'y' is an optional output of Neg"),
        ('y = Pad<mode="mirror">(x, w)', "'mirror', but only constant, edge, reflect or wrap is"),
        ("y = MaxPool<kernel_shape=[2]>(x)", "only 1 to 3 spatial axes are supported"),
        ('y = Einsum<equation="ij,jk->iz">(x, w)', "'ij,jk->iz', does not fit its inputs"),
        ('y = Einsum<equation="ij">(x, w)', "'ij', does not fit its inputs"),
        ("y = Resize(x, , x)", "it needs one scale for each axis"),
        ("y = LayerNormalization<stash_type=0>(x, x)", "only 1 is supported"),
        (f"{IF}{{ a = Neg(x) }}, {ELSE}{{ b = Neg(y) }}>", "cycle: 'y' reads 'y'"),
        (f"{IF}{{ a = Neg(x) }}, {ELSE}{{ b = Neg(ghost) }}>", "'ghost', which nothing defines"),
        (f"{IF}{{ a = Neg(x) }}, {ELSE}{{ b = MatMul(w, w) }}>", "must have as many columns"),
        (f"{IF}{{ a = Neg(x) }}, {ELSE}{{ b = Size(x) }}>", "its branches differ in rank"),
        ("y = SequenceConstruct(x)", "no API can carry a sequence"),
        ("s = SequenceConstruct(x) y = Neg(s)", "Neg 'y': its input 0 must be a tensor"),
        ("y = SequenceLength(x)", "its input 0 must be a sequence"),
        (f"{IF}{{ a = Neg(x) }}>", "'else_branch' must be a graph"),
    ],
)
def test_wrong_graphs(tmp_path, body, message):
    model = parse_model(f"g (float[n,2] x) => (float[n,2] y) {{ {body} }}", w=WEIGHT)
    assert message in load_error(tmp_path, model)


def with_functions(body, *functions):
    model = parse_model(f"g (float[n,2] x) => (float[n,2] y) {{ {body} }}")
    for text in functions:
        model.functions.append(onnx.parser.parse_function(f'<domain: "own"> {text}'))
    return model


def test_the_files_own_functions(tmp_path):
    model = with_functions(
        "a = own.Twice<slope=0.5>(x) top = Constant<value_float=0.5>() y = own.Leak(a, top)",
        "Twice<slope>(x) => (y) { a = own.Leak<alpha: float = @slope>(x) y = own.Leak(a) }",
        "Leak<alpha: float = 0.25>(x, top) => (y) "
        "{ a = LeakyRelu<alpha: float = @alpha>(x) y = Clip(a, , top) }",
    )
    with Daemon("--model", save_model(tmp_path, "m", model)) as daemon:
        assert infer(daemon.client(), "m", {"x": X})["y"].tolist() == [[0.5, -2 / 2 / 4 / 4]]


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        (["F0(x) => (y) { y = Twist(x) }"], "ops that tensord lacks: Twist"),
        (["F0(x) => (y) { y = own.F0(x) }"], "calls itself"),
        (["F0(x, z) => (y) { y = Add(x, z) }"], "its input 1 is missing"),
        (
            [f"F{i}(x) => (y) {{ a = own.F{i + 1}(x) y = own.F{i + 1}(a) }}" for i in range(30)]
            + ["F30(x) => (y) { y = Identity(x) }"],
            "unfold into too many nodes",
        ),
    ],
)
def test_wrong_functions(tmp_path, functions, message):
    assert message in load_error(tmp_path, with_functions("y = own.F0(x)", *functions))


def test_a_weight_that_lies_about_its_size(tmp_path):
    model = product()
    model.graph.initializer[0].dims[0] = 2**40
    assert "tensor 'w': it is FP32 [1099511627776,3]" in load_error(tmp_path, model)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "run `git lfs pull`"),
        (b"<!DOCTYPE html>", "a web page"),
        (b'{"model_type": "bert"}', "is not an ONNX file"),
    ],
)
def test_files_that_are_something_else(tmp_path, content, message):
    assert message in load_error(tmp_path, content)


def test_truncated_files(tmp_path):
    whole = (EXPORTS / "bert-v4-script-eager-12.onnx").read_bytes()
    for size in [1, 30, len(whole) // 2, len(whole) - 4, len(whole) - 1]:
        assert "truncated" in load_error(tmp_path, whole[:size])


def field(number, payload):
    size, length = len(payload), bytearray()
    while size >= 128:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + payload


def test_a_deeply_nested_file(tmp_path):
    graph = b""
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph)))
    assert "nested more than 64 messages deep" in load_error(tmp_path, field(7, graph))


def test_a_file_of_empty_messages_cannot_take_much_memory(tmp_path):
    attributes = field(1, field(5, b"") * 2_000_000)
    assert "far too many fields" in load_error(tmp_path, field(7, attributes))


def test_a_long_chain_of_nodes(tmp_path):
    nodes = [helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in reversed(range(20_001))]
    ports = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, 2])] for n in ("v0", "v20001")
    ]
    path = save_model(tmp_path, "m", helper.make_model(helper.make_graph(nodes, "g", *ports)))
    with Daemon("--model", path) as daemon:
        np.testing.assert_array_equal(infer(daemon.client(), "m", {"v0": X})["v20001"], -X)


@pytest.mark.parametrize("seed", range(4))
def test_damaged_files_load_or_are_refused(tmp_path, seed):
    source = EXPORTS / "roberta-v5-dynamo-sdpa-20.onnx"
    shutil.copy(f"{source}.data", tmp_path)
    rng = np.random.default_rng(seed)

    # The second model never loads, so the daemon ends by itself either way.
    for _ in range(25):
        model = onnx.load(source, load_external_data=False)
        for node in rng.choice(model.graph.node, 2):
            node.input[rng.integers(len(node.input))] = rng.choice(model.graph.node).output[0]
        damaged = np.frombuffer(model.SerializeToString(), np.uint8).copy()
        damaged[rng.integers(damaged.size, size=seed)] = rng.integers(256, size=seed)

        (tmp_path / "m.onnx").write_bytes(damaged.tobytes())
        result = run("--model", tmp_path / "m.onnx", "--model", f"last={os.devnull}")
        assert result.returncode == 1, result.stderr
        assert "Sanitizer" not in result.stderr
        assert "runtime error" not in result.stderr
