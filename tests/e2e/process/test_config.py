"""config.pbtxt, as Triton's users write it, and the configuration that clients are shown."""

import json

import numpy as np
import pytest
import tritonclient.http as triton
from google.protobuf import json_format, text_format
from repositories import ZEROS, admin_client, index, put, serve
from rpcs import client_of
from serving import infer, parse_model, refusal
from tritonclient.grpc.model_config_pb2 import ModelConfig

USUAL = """\
# A comment, and "quotes" in it
name: "usual"
platform: 'onnxruntime_' "onnx"
max_batch_size : 0x8
input [ { name: "x" data_type: TYPE_FP32 format: FORMAT_NONE dims: [ 3 ] } ]
output < name: "\\171", data_type: 11; dims: 3 label_filename: "labels.txt" >
instance_group [ { count: 1 kind: KIND_CPU } ]
version_policy: { specific: { versions: [1] } }
dynamic_batching {
  preferred_batch_size: 1
  preferred_batch_size: [4, 8]
  preserve_ordering: True
  priority_levels: 3
  default_priority_level: 2
  default_queue_policy { timeout_action: REJECT allow_timeout_override: true max_queue_size: 9 }
  priority_queue_policy { key: 3 value: { default_timeout_microseconds: 70000000 } }
}
"""
TUNING = """\
optimization { execution_accelerators { gpu_execution_accelerator : [ {
  name : "tensorrt" parameters { key: "precision_mode" value: "FP16" } } ] } graph { level: -1 } }
parameters { key: "intra_op_thread_count" value: { string_value: "}" } }
model_warmup [ { name: "w" batch_size: 1 inputs { key: "x" value { dims: [3] zero_data: true } } } ]
"""
PORT = 'input { name: "x" data_type: TYPE_FP32 dims: [%s] %s }'

MISTAKES = [
    ("max_batch_size 8\nmax_batchsize: 8", "2:1: ModelConfig has no field 'max_batchsize'"),
    ("max_batch_size: 8 max_batch_size: 9", "1:19: max_batch_size is given twice"),
    ("max_batch_size: 8.5", "1:17: expected an integer, found '8.5'"),
    ("max_batch_size: 3000000000", "1:17: expected an integer"),
    ("max_batch_size: -1", "1:1: max_batch_size is below 0"),
    ("name: bad", "1:7: expected a string in quotes"),
    ('\r\nname: "open\r\n', "2:7: a string has no closing quote"),
    ("name: \u201cm\u201d", "1:7: unexpected byte 0xE2"),
    (b'name: "\xe9"', "1:7: a string is not UTF-8"),
    ('name: "\\0"', "1:7: a string has a bad escape"),
    ("name: 'm'".encode("utf-16"), " is UTF-16"),
    ('name: "other"', "1:1: the name is 'other'"),
    ('input [ { name: "x" ', "1:21: expected a field's name or a closing brace, found the end"),
    ("input { data_type: FP32 }", "1:20: expected one of TYPE_INVALID TYPE_BOOL"),
    ("input { dims: [1 2] }", "1:18: expected ',' or ']'"),
    ("optimization " + "{" * 100, "1:79: the nesting is over 64 deep"),
    ("version_policy { all {} latest {} }", "1:25: latest rules out"),
    ("version_policy { specific { versions: 7 } }", "1:16: version 7 has no folder"),
    ('\n backend: "python"', "2:2: tensord has no back end 'python'"),
    ('platform: "tensorrt_plan"', "1:1: tensord has no back end 'tensorrt_plan'"),
    ("batch_input { }", "1:1: batch_input: tensord adds no inputs"),
    ("model_transaction_policy { decoupled: true }", "1:26: the model is not decoupled"),
    ("dynamic_batching { priority_levels: 2 }", "1:20: default_priority_level is 0"),
    ("instance_group { count: -1 }", "1:18: count is below 0"),
    ('default_model_filename: "../../x.onnx"', "1:1: '../../x.onnx' is outside"),
    ('output { name: "y" label_filename: "/etc/hostname" }', "1:20: '/etc/hostname' is outside"),
    ('output { name: "y" dims: 3 label_filename: "no.txt" }', "1:28: cannot open"),
    ('input { name: "z" }', "1:7: input 'z': the model has none of that name; it has 'x'"),
    (
        'input { name: "x" data_type: TYPE_INT8 }',
        "1:7: input 'x': the configuration makes it TYPE_INT8",
    ),
    (PORT % ("-1, 4", ""), "1:7: input 'x': the configuration makes it [-1,4], but the model has"),
    (
        PORT % ("-1, 3", "") + "max_batch_size: 2",
        "1:7: input 'x': the configuration makes it [-1,-1,3]",
    ),
    (
        PORT % ("2, 2", "reshape { shape: 3 }"),
        "1:7: input 'x': [-1,2,2] cannot be reshaped to [-1,3]",
    ),
    (PORT % ("3", "") + "\n" + PORT % ("3", ""), "2:7: input 'x': it is declared twice"),
]

SAVED = {
    "bom": ("\ufeff" + USUAL, "\ufeffcat\ndog\ncafé\n"),
    "crlf": (USUAL.replace("\n", "\r\n"), "cat\r\ndog\r\ncafé"),
    "cr": (USUAL.replace("\n", "\r"), "cat\rdog\rcafé\r"),
    "tuned": (USUAL.replace(" ", "\t") + TUNING, "cat\ndog\ncafé\n\n"),
}

RESHAPED = """\
max_batch_size: 4
input [ { name: "x" dims: [1] reshape: { shape: [] } },
        { name: "m" dims: [-1, 1, 2] reshape { shape: [-1, 2] } } ]
output { name: "y" dims: [1, 1] reshape: { shape: [] } }
"""
TWO = (
    "two (float[b] x, float[b, n, 2] m) => (float[b] y, float[b, n, 2] z) { y = Neg(x) z = Neg(m) }"
)
SCALAR = "scalar (float x) => (float y) { y = Neg(x) }"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, (config, labels) in (SAVED | {"usual": (USUAL, "cat\ndog\ncafé\n")}).items():
        model = put(folder, name, config=config.replace("usual", name))
        (model / "labels.txt").write_bytes(labels.encode())
    for number, (config, _) in enumerate(MISTAKES):
        put(folder, f"mistake{number}", config=config)

    put(folder, "bare")
    put(folder, "hinted", config=PORT % ("3", ""))
    put(folder, "gpu", config='backend: "onnxruntime" instance_group { kind: KIND_GPU gpus: [0] }')
    put(folder, "reshaped", model=parse_model(TWO), config=RESHAPED)
    put(folder, "columns", model=parse_model(TWO), config="max_batch_size: 8")
    put(folder, "scalar", model=parse_model(SCALAR), config=PORT % ("1", ""))
    put(folder, "unbatchable", model=parse_model(SCALAR), config="max_batch_size: 2")
    renamed = put(folder, "renamed", config='default_model_filename: "net.onnx"')
    (renamed / "1/model.onnx").rename(renamed / "1/net.onnx")
    with serve(folder, "--device", "cpu") as daemon:
        yield daemon


def test_it_reads_what_protobuf_itself_does(served):
    expected = text_format.Parse(USUAL, ModelConfig())
    with served.client() as http, client_of(served) as grpc:
        assert grpc.get_model_config("usual").config == expected
        shown = http.get_model_config("usual")

    assert json_format.ParseDict(shown, ModelConfig()) == expected
    assert shown["input"][0]["dims"] == [3]
    assert "sequence_batching" not in shown


def test_the_shown_configuration_loads_again(served):
    with admin_client(served) as client:
        for name in "usual", "bare", "reshaped", "columns", "scalar":
            shown = client.get_model_config(name)
            as_protobuf_writes_it = json_format.MessageToJson(
                json_format.ParseDict(shown, ModelConfig())
            )
            for config in json.dumps(shown | {"batch_input": []}), as_protobuf_writes_it:
                client.load_model(name, config=config)
                assert client.get_model_config(name) == shown


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(served, name):
    x = triton.InferInput("x", [1, 3], "FP32").set_data_from_numpy(np.float32([[1, 0, 2]]))
    with served.client() as client:
        reply = client.infer(name, [x], outputs=[triton.InferRequestedOutput("y", class_count=3)])
    classes = [text.decode() for text in reply.as_numpy("y")[0]]
    assert classes == ["3.000000:2:café", "2.000000:0:cat", "1.000000:1:dog"]


def test_what_only_tunes_triton_gets_one_warning(served):
    for line, name in (18, "optimization"), (20, "parameters"), (21, "model_warmup"):
        assert served.log().count(f"tuned/config.pbtxt:{line}:1: {name} means nothing") == 1


@pytest.mark.parametrize("number", range(len(MISTAKES)))
def test_a_mistake_is_named_with_its_line_and_column(served, number):
    ((_, state, reason),) = index(served, f"mistake{number}")
    assert state == "UNAVAILABLE"
    assert MISTAKES[number][1] in reason.split("config.pbtxt", 1)[1]


def test_without_a_file_the_configuration_follows_from_the_model(served):
    with served.client() as client:
        for name, size, dims in ("bare", 1024, [3]), ("renamed", 1024, [3]), ("hinted", 0, [-1, 3]):
            config = client.get_model_config(name)
            assert (config["name"], config["max_batch_size"]) == (name, size)
            assert config["platform"] == "onnxruntime_onnx"
            ports = [
                (p["name"], p["data_type"], p["dims"]) for p in config["input"] + config["output"]
            ]
            assert ports == [("x", "TYPE_FP32", dims), ("y", "TYPE_FP32", dims)]
        assert infer(client, "renamed", {"x": np.zeros((2000, 3), np.float32)})["y"].shape == (
            2000,
            3,
        )


def test_under_a_batch_axis_an_undeclared_vector_is_a_column(served):
    inputs = {"x": np.float32([[1], [2]]), "m": np.zeros((2, 5, 2), np.float32)}
    with served.client() as client:
        assert client.get_model_config("columns")["output"][0]["dims"] == [1]
        assert infer(client, "columns", inputs)["y"].tolist() == [[-1], [-2]]


def test_the_batch_axis_shows_in_metadata_and_is_limited(served):
    with served.client() as client:
        metadata = client.get_model_metadata("usual")
        assert (metadata["platform"], metadata["inputs"][0]["shape"]) == (
            "onnxruntime_onnx",
            [-1, 3],
        )
        assert infer(client, "usual", {"x": np.zeros((8, 3), np.float32)})["y"].shape == (8, 3)
        assert "max_batch_size of 8" in refusal(
            client, "usual", {"x": np.zeros((9, 3), np.float32)}
        )
    assert "needs a free leading axis" in index(served, "unbatchable")[0][2]


def test_reshapes_and_hidden_outputs(served):
    inputs = {"x": np.float32([[1], [2]]), "m": np.zeros((2, 5, 1, 2), np.float32)}
    with served.client() as client:
        assert {k: v.tolist() for k, v in infer(client, "reshaped", inputs).items()} == {
            "y": [[[-1]], [[-2]]]
        }
        assert "has no output 'z'" in refusal(client, "reshaped", inputs, outputs=["z"])
        wrong = inputs | {"x": np.float32([1, 2])}
        assert "is [2], but the model's configuration says [-1,1]" in refusal(
            client, "reshaped", wrong
        )
        assert infer(client, "scalar", {"x": np.float32([3])})["y"] == -3


def test_a_model_for_a_gpu_runs_where_there_is_none(served):
    with served.client() as client:
        assert infer(client, "gpu", ZEROS)["y"].tolist() == [[1, 1, 1]]
    assert "model 'gpu' asks for KIND_GPU, but no GPU is in use" in served.log()
