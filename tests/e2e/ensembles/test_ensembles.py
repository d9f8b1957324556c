"""What an ensemble answers, and what it shows of itself."""

import json
import shutil

import numpy as np
import pytest
import tritonclient.http
from google.protobuf import json_format, text_format
from pipelines import X_TO_Y, chain, ensemble, port, put_ensemble, step, stream_to
from repositories import ZEROS, added, admin_client, index, put, serve
from rpcs import client_of, make_input
from serving import infer, parse_model, refusal, run_session, runtime_session, texts
from texts import CHECKPOINTS, TEXTS
from tritonclient.grpc.model_config_pb2 import ModelConfig
from wire import wait_for_no_memory_held

pytestmark = pytest.mark.threads

RANDOM = np.random.default_rng(19)
MEMBERS = {
    "normalize": parse_model(
        """normalize (uint8[batch, 12] pixels) => (float[batch, 12] image) {
            wide = Cast<to=1>(pixels)  image = Div(wide, range) }""",
        range=np.float32(255),
    ),
    "network": parse_model(
        """network (float[batch, 12] image) => (float[batch, 16] features, float[batch, 4] logits) {
            product = MatMul(image, w)  features = Tanh(product)  logits = MatMul(features, v) }""",
        w=RANDOM.standard_normal((12, 16), np.float32),
        v=RANDOM.standard_normal((16, 4), np.float32),
    ),
    "decide": parse_model(
        """decide (float[batch, 4] logits) => (float[batch, 4] scores, int64[batch] best) {
            scores = Softmax(logits)  best = ArgMax<axis=1, keepdims=0>(logits) }"""
    ),
    "difference": parse_model(
        "difference (float[batch, 3] a, float[batch, 3] b) => (float[batch, 3] y) { y = Sub(a, b) }"
    ),
    "unbatched": parse_model("unbatched (float[3] x) => (float[3] y) { y = Neg(x) }"),
    "pick": parse_model(
        "pick (int64[batch, 3] x) => (float[batch, 3] y) { y = Gather(table, x) }",
        table=np.float32([5, 6]),
    ),
}

# The steps are not in the order in which they run.
CLASSIFY = ensemble(
    step("decide", "logits=logits", "scores=scores best=best"),
    step("normalize", "pixels=pixels", "image=image"),
    step("network", "image=image", "features=features logits=logits", version=1),
    ports='name: "classify"\nmax_batch_size: 8\n'
    + port("input", "pixels", "12", "UINT8")
    + port("output", "scores", "4", more='label_filename: "labels.txt"')
    + port("output", "best", "1", "INT64")
    + port("output", "features", "4, 4", more="reshape { shape: [16] }"),
)

ENSEMBLES = {
    "classify": CLASSIFY,
    "inner": chain("one", "ten"),
    "outer": chain("inner", "one", "inner"),
    "diamond": ensemble(
        step("one", "x=x", "y=left"),
        step("ten", "x=x", "y=right"),
        step("difference", "a=right b=left", "y=y"),
    ),
    "pinned": ensemble(step("versions", "x=x", "y=t", version=2), step("versions", "x=t", "y=y")),
    "unversioned": chain("versions").replace("model_version: -1", ""),
    "mixed": chain("one", "unbatched", "ten"),
    "kernel": chain("one", "softmax"),
    "picking": ensemble(
        step("pick", "x=x", "y=t"),
        step("one", "x=t", "y=y"),
        ports=port("input", "x", "-1, 3", "INT64") + port("output", "y", "-1, 3"),
    ),
    "embed": ensemble(
        step("embedder", "text=query", "embedding=vector"),
        ports="max_batch_size: 8\n"
        + port("input", "query", "1", "STRING")
        + port("output", "vector", "-1"),
    ),
    "rewrite": ensemble(
        step("generator", "text_input=query", "text_output=text"),
        step("embedder", "text=text", "embedding=vector"),
        ports=port("input", "query", "1", "STRING")
        + port("output", "text", "-1", "STRING")
        + port("output", "vector", "-1, -1"),
    ),
    "optional": ensemble(
        step("reranker", "text=first text_pair=second", "logits=y"),
        ports=port("input", "first", "-1", "STRING")
        + port("input", "second", "-1", "STRING", "optional: true")
        + port("output", "y", "-1, -1"),
    ),
}

ONE = step("one", "x=x", "y=y")
MISTAKES = [
    ('platform: "ensemble"', "1:1: an ensemble needs ensemble_scheduling"),
    (ensemble(), "an ensemble has 1 to 256 steps, not 0"),
    (chain(*["one"] * 257), "an ensemble has 1 to 256 steps, not 257"),
    (chain(*["outer"] * 40), "with those of the ensembles that it calls, it has over 256 steps"),
    (ensemble(ONE, ports=""), "must declare each input and output"),
    (ensemble(ONE, ports='input { name: "x" }' + port("output", "y")), "2:7: an ensemble's inputs"),
    (ensemble(ONE).replace('"ensemble"', '"onnxruntime_onnx"'), "1:1: with ensemble_scheduling"),
    (ensemble(ONE) + "dynamic_batching {}", "only one of dynamic_batching, sequence_batching"),
    (ensemble(ONE) + "instance_group {}", "instance_group: an ensemble runs where its members do"),
    (ensemble(ONE.replace("{", '{ model_namespace: "a"', 1)), "6:8: model_namespace:"),
    (ensemble(step("one", "x=x", "")), "6:6: a step needs a model_name"),
    (ensemble(step("one", "x=x", "y=y", version=-2)), "model_version is a version, or -1"),
    (ensemble(step("one", "x=typo", "y=y")), "tensor 'typo' is no input, and no step writes it"),
    (ensemble(step("one", "x=x", "y=z")), "4:8: no step writes output 'y'"),
    (ensemble(ONE, ONE), "tensor 'y' is written already"),
    (ensemble(step("one", "x=x", "y=x")), "tensor 'x' is an input already"),
    (
        ensemble(step("one", "x=a", "y=y"), step("one", "x=a", "y=a")),
        "7:54: the steps form a cycle: tensor 'a' depends on itself",
    ),
    (chain("absent"), "unknown model 'absent'"),
    (chain("broken"), "broken/1/model.onnx"),
    (ensemble(step("one", "x=x", "y=y", version=7)), "model 'one' has no version 7, only 1"),
    (ensemble(step("one", "z=x", "y=y")), "model 'one' has no input 'z'; its inputs are 'x'"),
    (ensemble(step("one", "x=x", "z=y")), "model 'one' has no output 'z'; its outputs are 'y'"),
    (ensemble(step("one", "x=x x=x", "y=y")), "input 'x' is mapped twice"),
    (ensemble(step("difference", "a=x", "y=y")), "the input_map lacks 'b'"),
    (chain("one", "pick"), "tensor 't1' is FP32[-1,3] from 'one', but 'pick' has INT64[-1,3]"),
    (ensemble(ONE, ports=X_TO_Y.replace("[3]", "[4]", 1)), "but 'one' has FP32[-1,3] for its 'x'"),
    (ensemble(ONE, ports=port("input", "x") + port("output", "y", "2")), "FP32[2] for its 'y'"),
    (chain("small"), "the ensemble's max_batch_size is 8, but that of 'small' is 2"),
    (chain("ping"), "the ensembles form a cycle"),
]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ensembles")
    for name, model in MEMBERS.items():
        put(folder, name, model=model)
    put(folder, "one")
    put(folder, "ten", 10)
    put(folder, "small", config="max_batch_size: 2")
    put(folder, "broken", model=b"nonsense")
    for version in 2, 300:
        put(folder, "versions", version, config="version_policy { all {} }")
    shutil.copytree(CHECKPOINTS / "mpnet-embedder", folder / "embedder")
    shutil.copytree(CHECKPOINTS / "bert-reranker", folder / "reranker")
    shutil.copytree(CHECKPOINTS.parent / "generators/t5", folder / "generator")

    mistakes = {f"mistake{number}": config for number, (config, _) in enumerate(MISTAKES)}
    cycles = {"ping": chain("pong"), "pong": chain("ping"), "itself": chain("itself")}
    for name, config in (ENSEMBLES | mistakes | cycles).items():
        put_ensemble(folder, name, config)
    (folder / "classify/labels.txt").write_text("ant\nbee\ncat\ndog\n")
    (folder / "diamond/1").rmdir()

    with serve(folder) as daemon:
        daemon.folder = folder
        yield daemon
        wait_for_no_memory_held(daemon)


def by_onnx_runtime(folder, pixels):
    tensors = {"pixels": pixels}
    for name in "normalize", "network", "decide":
        session = runtime_session(folder / name / "1/model.onnx")
        tensors |= run_session(session, {i.name: tensors[i.name] for i in session.get_inputs()})
    return tensors


@pytest.mark.parametrize("rows", [1, 5])
def test_three_models_agree_with_onnx_runtime_on_every_protocol(served, rows):
    pixels = RANDOM.integers(0, 256, (rows, 12), np.uint8)
    expected = by_onnx_runtime(served.folder, pixels)
    inputs = [make_input("pixels", pixels, "UINT8")]
    with served.client() as http, stream_to(served) as (grpc, next_reply):
        grpc.async_stream_infer("classify", inputs)
        answers = [reply.as_numpy for reply in (next_reply(), grpc.infer("classify", inputs))]
        answers.append(infer(http, "classify", {"pixels": pixels}).get)

    for output in answers:
        np.testing.assert_allclose(output("scores"), expected["scores"], atol=1e-5)
        np.testing.assert_allclose(
            output("features"), expected["features"].reshape(-1, 4, 4), atol=1e-5
        )
        assert output("best").tolist() == expected["best"][:, None].tolist()


def test_classification_uses_the_ensembles_labels(served):
    pixels = np.arange(12, dtype=np.uint8)[None]
    tensor = tritonclient.http.InferInput("pixels", [1, 12], "UINT8").set_data_from_numpy(pixels)
    wanted = tritonclient.http.InferRequestedOutput("scores", class_count=1)
    with served.client() as client:
        (best,) = client.infer("classify", [tensor], outputs=[wanted]).as_numpy("scores")[0]
    place = by_onnx_runtime(served.folder, pixels)["best"][0]
    assert best.decode().endswith(f":{place}:{['ant', 'bee', 'cat', 'dog'][place]}")


@pytest.mark.parametrize(
    ("name", "amount"),
    [("outer", 23), ("diamond", 9), ("pinned", 302), ("unversioned", 300), ("mixed", 9)],
)
def test_nesting_branches_versions_and_members_with_no_batch_axis(served, name, amount):
    assert added(served, name) == amount


def test_a_built_in_model_takes_the_shape_that_it_is_given(served):
    with served.client() as client:
        y = infer(client, "kernel", {"x": np.zeros((2, 3), np.float32)})["y"]
    np.testing.assert_allclose(y, np.full((2, 3), 1 / 3), rtol=1e-6)


def test_texts_reach_a_checkpoint_with_the_requests_parameters(served):
    long = ["and so on " * 500]
    with served.client() as client:
        direct = infer(client, "embedder", {"text": texts(TEXTS)})["embedding"]
        through = infer(client, "embed", {"query": texts(TEXTS)[:, None]})["vector"]
        assert through.tobytes() == direct.tobytes()
        assert "in ensemble 'embed'" in refusal(
            client, "embed", {"query": texts(long)[:, None]}, truncate=False
        )


@pytest.mark.parametrize("stream", [False, True])
def test_a_generator_gives_its_whole_text_to_the_next_step(served, stream):
    query, settings = texts(["a film"]), {"temperature": 0, "max_tokens": 8}
    with served.client() as client:
        text = infer(client, "generator", {"text_input": query}, **settings)["text_output"]
        vector = infer(client, "embedder", {"text": text})["embedding"]
        through = infer(client, "rewrite", {"query": query}, stream=stream, **settings)
    assert text[0]
    assert through["text"].tolist() == text.tolist()
    assert through["vector"].tobytes() == vector.tobytes()


def test_an_optional_input_may_be_left_out(served):
    first, second = texts(["what is it"]), texts(["a film"])
    with served.client() as client:
        for ours, its in (
            ({"first": first}, {"text": first}),
            ({"first": first, "second": second}, {"text": first, "text_pair": second}),
        ):
            expected = infer(client, "reranker", its, ["logits"])["logits"]
            assert infer(client, "optional", ours)["y"].tobytes() == expected.tobytes()


def test_a_large_tensor_flows_through(served):
    x = np.arange(600_000, dtype=np.int64).reshape(-1, 3) % 2
    with served.client() as client:
        assert np.array_equal(infer(client, "picking", {"x": x})["y"], x + 6)


def test_a_wrong_request_is_refused_in_the_ensembles_own_names(served):
    with served.client() as client:
        for inputs, part in (
            (
                {"x": np.zeros((1, 3), np.int32)},
                "input 'x' is INT32, but the model's configuration",
            ),
            ({"x": np.zeros((1, 4), np.float32)}, "input 'x' is [1,4], but the model's"),
            ({"x": np.zeros((9, 3), np.float32)}, "over the model's max_batch_size of 8"),
            ({"z": ZEROS["x"]}, "model 'outer' has no input 'z'"),
        ):
            assert part in refusal(client, "outer", inputs)


def statistics(client, name):
    (report,) = client.get_inference_statistics(name)["model_stats"]
    counts = {key: value["count"] for key, value in report["inference_stats"].items()}
    return counts | {key: report[key] for key in ("inference_count", "execution_count")}


def counted(daemon, names, action):
    """By how much each model's counts grow."""
    with daemon.client() as client:
        before = [statistics(client, name) for name in names]
        action(client)
        after = [statistics(client, name) for name in names]
    return [
        {key: new[key] - old[key] for key in new if new[key] != old[key]}
        for old, new in zip(before, after, strict=True)
    ]


def test_the_ensemble_and_each_member_that_is_needed_count_the_request(served):
    pixels = {"pixels": np.zeros((3, 12), np.uint8)}
    once = [
        "success",
        "queue",
        "compute_input",
        "compute_infer",
        "compute_output",
        "execution_count",
    ]
    once = dict.fromkeys(once, 1) | {"inference_count": 3}
    names = "classify", "normalize", "network", "decide"

    assert counted(served, names, lambda c: infer(c, "classify", pixels)) == [once] * 4
    partial = counted(served, names, lambda c: infer(c, "classify", pixels, ["features"]))
    assert partial == [once, once, once, {}]


def test_a_step_that_fails_is_named_and_ends_the_request(served):
    def call(client):
        message = refusal(client, "picking", {"x": np.int64([[0, 1, 2]])})
        assert message.startswith("in ensemble 'picking', model 'pick': ")

    counts = counted(served, ["picking", "pick", "one"], call)
    assert counts == [{"fail": 1}, {"fail": 1, "execution_count": 1}, {}]


def test_it_shows_its_configuration_and_loads_that_again(served):
    expected = text_format.Parse(CLASSIFY, ModelConfig())
    with admin_client(served) as http, client_of(served) as grpc:
        assert grpc.get_model_config("classify").config == expected
        shown = http.get_model_config("classify")
        assert json_format.ParseDict(shown, ModelConfig()) == expected
        http.load_model("classify", config=json.dumps(shown))
        assert http.get_model_config("classify") == shown

        metadata = http.get_model_metadata("classify")
        assert (metadata["platform"], metadata["versions"]) == ("ensemble", ["1"])
        assert metadata["inputs"] == [{"name": "pixels", "datatype": "UINT8", "shape": [-1, 12]}]
        assert http.is_model_ready("classify")
    for path in "models", "models/classify", "models/classify/plan":
        assert served.admin("GET", path).status == 200


@pytest.mark.parametrize("number", range(len(MISTAKES)))
def test_a_mistake_fails_the_load_and_is_named(served, number):
    ((_, state, reason),) = index(served, f"mistake{number}")
    assert state == "UNAVAILABLE"
    assert MISTAKES[number][1] in reason


@pytest.mark.parametrize("name", ["ping", "pong", "itself"])
def test_ensembles_cannot_call_themselves(served, name):
    ((_, state, reason),) = index(served, name)
    assert state == "UNAVAILABLE"
    assert "the ensembles form a cycle" in reason


def test_a_reload_cannot_close_a_cycle(served):
    config = json_format.MessageToJson(text_format.Parse(chain("outer"), ModelConfig()))
    reply = served.request(
        "POST",
        "/v2/repository/models/inner/load",
        {"parameters": {"config": config}},
        address=served.admin_address,
    )
    assert "the ensembles form a cycle: 'inner' calls itself" in reply.error
    assert added(served, "outer") == 23
