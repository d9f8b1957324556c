"""Strings, and tensors whose size is known only after a run, between steps and as states."""

from pathlib import Path

import numpy as np
import pytest
from pipelines import ensemble, port, put_ensemble, step, stream_to
from repositories import put, serve
from rpcs import client_of, make_input
from serving import infer, parse_model, run_session, runtime_session, texts

pytestmark = pytest.mark.threads

ROOT = Path(__file__).parents[3]

MODELS = {
    "positive": """g (float[n] x) => (float[k] y) <float zero = {0}> {
        kept = Greater(x, zero)  y = Compress<axis=0>(x, kept) }""",
    "distinct": "g (float[n] x) => (float[k] y) { y = Unique(x) }",
    "seen": """g (float[n] x, float[m] before) => (float[k] y) {
        all = Concat<axis=0>(before, x)  y = Unique(all) }""",
    "double": "g (string[n] x) => (string[n] y) { y = StringConcat(x, x) }",
    "same": "g (string[n] x) => (string[n] y) { y = Identity(x) }",
    "words": 'g (string[n] x) => (string[n, k] y) { y, counts = StringSplit<delimiter=" ">(x) }',
    "log": """g (string[1] x, string[1] id, string[2] before) => (string[2] y) {
        signed = StringConcat(id, x)  y = StringConcat(before, signed) }""",
}


def stateful(state, data_type, more=""):
    return f"""{port("output", "y", "-1", data_type)} sequence_batching {{
        max_sequence_idle_microseconds: 600000000
        state {{ input_name: "before" output_name: "y" {state} }} {more} }}"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("computed")
    configs = {"seen": stateful("initial_state { dims: [0] zero_data: true }", "FP32")}
    control = 'control_input { name: "id" control { kind: CONTROL_SEQUENCE_CORRID } }'
    configs["log"] = stateful('initial_state { data_file: "texts" }', "STRING", control)
    configs["blank"] = stateful("", "STRING", control)
    put(folder, "blank", model=parse_model(MODELS["log"], opset=20), config=configs["blank"])
    for name, text in MODELS.items():
        put(folder, name, model=parse_model(text, opset=20), config=configs.get(name))

    steps = step("positive", "x=x", "y=t"), step("distinct", "x=t", "y=y")
    ports = port("input", "x", "-1") + port("output", "y", "-1")
    put_ensemble(folder, "filtered", ensemble(*steps, ports=ports))
    (folder / "log/initial_state").mkdir()
    (folder / "log/initial_state/texts").write_bytes(b"\2\0\0\0> \0\0\0\0")

    steps = step("double", "x=x", "y=s"), step("same", "x=s", "y=t"), step("words", "x=t", "y=y")
    ports = port("input", "x", "-1", "STRING") + port("output", "y", "-1, -1", "STRING")
    put_ensemble(folder, "split", ensemble(*steps, ports=ports))
    with serve(folder) as daemon:
        yield daemon


@pytest.mark.parametrize("size", [0, 1, 7, 50_000])
def test_a_computed_size_flows_from_step_to_step(served, size):
    x = np.random.default_rng(size).integers(-9000, 9000, size).astype(np.float32)
    with served.client() as client:
        assert infer(client, "filtered", {"x": x})["y"].tolist() == np.unique(x[x > 0]).tolist()


def test_a_state_may_have_a_computed_size(served):
    seen = set()
    with client_of(served) as client:
        for x in [3, 3], [1], [3, 1], [5, 2, 5]:
            marks = {"sequence_id": 1, "sequence_start": not seen}
            reply = client.infer("seen", [make_input("x", np.float32(x))], **marks)
            seen |= set(x)
            assert reply.as_numpy("y").tolist() == sorted(seen)


def test_strings_outlive_the_step_that_made_them(served):
    with served.client() as client:
        y = infer(client, "split", {"x": texts(["a é", "b" * 100_000, ""])})["y"]
    assert y.tolist() == [
        [b"a", "éa".encode(), "é".encode()],
        [b"b" * 200_000, b"", b""],
        [b""] * 3,
    ]


@pytest.mark.parametrize(("model", "opening"), [("log", b"> "), ("blank", b"")])
def test_a_state_and_an_id_may_be_strings(served, model, opening):
    with client_of(served) as client:
        for at, word in enumerate(["one ", "two"]):
            inputs = [make_input("x", texts([word]), "BYTES")]
            reply = client.infer(model, inputs, sequence_id="me:", sequence_start=at == 0)
    assert reply.as_numpy("y").tolist() == [opening + b"me:one me:two", b"me:one me:two"]


@pytest.mark.full
def test_a_voice_detector_keeps_its_state_in_the_server(tmp_path):
    path = next(ROOT.glob(".venv-peers/lib/*/site-packages/silero_vad/data/silero_vad.onnx"), None)
    if not path:
        pytest.skip("silero-vad comes with .venv-peers, which scripts/test --full installs")
    config = """sequence_batching { max_sequence_idle_microseconds: 600000000
        state { input_name: "state" output_name: "stateN" } }"""
    put(tmp_path, "vad", model=path.read_bytes(), config=config)

    # Two callers hum, each at a pitch that glides.
    time = np.arange(30 * 576) / 16_000
    pitches = np.array([[110], [190]]) * time * (1 + time / 4)
    voices = sum(np.sin(2 * np.pi * n * pitches) / n for n in range(1, 20)) / 8
    chunks = voices.astype(np.float32).reshape(2, -1, 1, 576).swapaxes(0, 1)
    rate = np.array(16_000)

    session, states = runtime_session(path), [np.zeros((2, 1, 128), np.float32)] * 2
    with serve(tmp_path) as daemon, stream_to(daemon) as (client, next_reply):
        for at, pair in enumerate(chunks):
            for caller, chunk in enumerate(pair):
                inputs = [make_input("input", chunk), make_input("sr", rate, "INT64")]
                marks = {"sequence_id": f"caller {caller}", "sequence_start": at == 0}
                client.async_stream_infer("vad", inputs, **marks)

        for pair in chunks:
            for caller, chunk in enumerate(pair):
                outputs = run_session(
                    session, {"input": chunk, "state": states[caller], "sr": rate}
                )
                states[caller] = outputs["stateN"]
                np.testing.assert_allclose(
                    next_reply().as_numpy("output"), outputs["output"], atol=1e-4
                )
