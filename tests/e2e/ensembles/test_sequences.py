"""Models that keep their state in the server."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from chat import inputs_of
from daemon import TENSORD, wait_until
from google.protobuf import json_format, text_format
from pipelines import (
    ensemble,
    fold_config,
    fold_model,
    folded,
    number,
    port,
    put_ensemble,
    put_fold,
    send,
    step,
    stream_to,
)
from repositories import admin_client, index, put, serve
from rpcs import client_of, make_input
from serving import parse_model, queued_together, run_session, runtime_session
from tritonclient.grpc.model_config_pb2 import ModelConfig
from tritonclient.utils import InferenceServerException
from wire import occupy, one_stream_flags, wait_for_no_memory_held

pytestmark = pytest.mark.threads

UNSTARTED = "must specify the START flag"
RANDOM = np.random.default_rng(7)

# A recurrent cell with its batch in the second axis of the state, as voice detectors have it.
CELL = parse_model(
    """cell (float[batch, 8] x, float[1, batch, 16] h)
        => (float[batch, 1] y, float[1, batch, 16] hn) {
        a = MatMul(x, w)  b = MatMul(h, u)  s = Add(a, b)  hn = Tanh(s)
        flat = Squeeze(hn, zero)  logit = MatMul(flat, v)  y = Sigmoid(logit) }""",
    zero=np.int64([0]),
    **{
        k: RANDOM.standard_normal(s, np.float32) / 4
        for k, s in {"w": (8, 16), "u": (16, 16), "v": (16, 1)}.items()
    },
)
CELL_STATE = RANDOM.standard_normal((1, 1, 16), np.float32)
CELL_CONFIG = """sequence_batching { state {
  input_name: "h" output_name: "hn" data_type: TYPE_FP32 dims: [1, -1, 16]
  initial_state { name: "warm" data_type: TYPE_FP32 dims: [1, 1, 16] data_file: "h" } } }"""

CONTROLS = parse_model(
    """controls (int64[b, 1] x, float[b, 1] start, int32[b, 1] end, bool[b, 1] ready,
        int32[b, 1] id)
        => (float[b, 1] s, int32[b, 1] e, bool[b, 1] r, int32[b, 1] i, int64[b, 1] y) {
        s = Identity(start)  e = Identity(end)  r = Identity(ready)  i = Identity(id)
        y = Neg(x) }"""
)
CONTROLS_CONFIG = f"""name: "controls" platform: "onnxruntime_onnx" max_batch_size: 4
{port("input", "x", "1", "INT64")}{port("output", "s", "1")}{port("output", "e", "1", "INT32")}
{port("output", "r", "1", "BOOL")}{port("output", "i", "1", "INT32")}
sequence_batching {{
  max_sequence_idle_microseconds: 600000000
  direct {{ minimum_slot_utilization: 0.25 }}
  control_input [
    {{ name: "start" control {{ kind: CONTROL_SEQUENCE_START fp32_false_true: [-0.5, 2.5e0f] }} }},
    {{ name: "end" control {{ kind: CONTROL_SEQUENCE_END int32_false_true: [7, 9] }} }},
    {{ name: "ready" control {{ kind: CONTROL_SEQUENCE_READY bool_false_true: [false, true] }} }},
    {{ name: "id" control {{ kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_INT32 }} }} ]
}}"""

GROWING = parse_model(
    """growing (int64[b, n] x, int64[b, m] past) => (int64[b, k] all) {
        all = Concat<axis=1>(past, x) }"""
)
GROWING_CONFIG = f"""max_batch_size: 2 {port("output", "all", "-1", "INT64")}
sequence_batching {{ max_sequence_idle_microseconds: 600000000 state {{
  input_name: "past" output_name: "all" data_type: TYPE_INT64 dims: [-1]
  initial_state {{ name: "none" data_type: TYPE_INT64 dims: [0] zero_data: true }} }} }}"""

# `check` fails on a result of 100 or more.
CHECK = parse_model(
    "check (int64[b, 1] x) => (int64[b, 1] y) { y = Gather(table, x) }", table=np.arange(100)
)
PASS = parse_model("pass (int64[b, n] x) => (int64[b, n] y) { y = Abs(x) }")
NUMBERS = (
    "max_batch_size: 8\n" + port("input", "x", "-1", "INT64") + port("output", "y", "1", "INT64")
)
ENSEMBLES = {
    "piped": ensemble(step("pass", "x=x", "y=t"), step("fold", "x=t", "y=y"), ports=NUMBERS),
    "checked": ensemble(step("piped", "x=x", "y=t"), step("check", "x=t", "y=y"), ports=NUMBERS),
    "aside": ensemble(
        step("fold", "x=x", "y=y"),
        step("pass", "x=x", "y=z"),
        ports=NUMBERS + port("output", "z", "-1", "INT64"),
    ),
    "twice": ensemble(step("fold", "x=x", "y=t"), step("piped", "x=t", "y=y"), ports=NUMBERS),
}


def state(more="", names='input_name: "before" output_name: "after"'):
    return f"max_batch_size: 2 sequence_batching {{ state {{ {names} {more} }} }}"


def control(text, name="before"):
    return f'sequence_batching {{ control_input {{ name: "{name}" {text} }} }}'


MISTAKES = [
    ("sequence_batching { iterative_sequence: true }", "1:21: iterative_sequence:"),
    ("sequence_batching {} dynamic_batching {}", "only one of dynamic_batching"),
    ("sequence_batching { direct {} oldest {} }", "oldest rules out"),
    ("sequence_batching { direct { minimum_slot_utilization: 2 } }", "must be from 0 to 1"),
    ("sequence_batching { direct { minimum_slot_utilization: nan } }", "expected a finite number"),
    ("sequence_batching { oldest { preferred_batch_size: 0 } }", "preferred_batch_size is below 1"),
    (state(names='input_name: "h"'), "state 'h': the model has no input 'h'; it has 'x', 'before'"),
    (state(names='input_name: "before"'), "the model has no output ''"),
    (state("data_type: TYPE_FP32"), "makes 'before' TYPE_FP32, but the model has TYPE_INT64"),
    (state("dims: [2]"), "the dims make it [-1,2] with the batch axis, but it has to be [-1,1]"),
    (state("initial_state { dims: [1, 1] }"), "the dims make it [-1,1,1]"),
    (state("initial_state [{}, {}]"), "more than one initial_state"),
    (state('initial_state { data_file: "absent" }'), "cannot open"),
    (state('initial_state { data_file: "short" }'), "has 3 bytes, but INT64[1,1] takes 8"),
    (state('initial_state { data_file: "../config.pbtxt" }'), "is outside the model's folder"),
    (state() + 'input { name: "before" dims: 1 }', "input 'before' comes from sequence_batching"),
    (control(""), "a control_input has one control, not 0"),
    (control("control { int32_false_true: 1 }"), "a control needs two values"),
    (control("control { int32_false_true: [0, 1] }"), "TYPE_INT32, but the model has TYPE_INT64"),
]


@pytest.fixture
def models(tmp_path):
    put_fold(tmp_path / "models")
    put(tmp_path / "models", "pass", model=PASS)
    put_ensemble(tmp_path / "models", "piped", ENSEMBLES["piped"])
    return tmp_path / "models"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sequences")
    put_fold(folder)
    put_fold(folder, "brief", idle_us=1000)
    put(folder, "controls", model=CONTROLS, config=CONTROLS_CONFIG)
    put(folder, "growing", model=GROWING, config=GROWING_CONFIG)
    put(folder, "check", model=CHECK)
    put(folder, "pass", model=PASS)
    cell = put(
        folder,
        "cell",
        model=CELL,
        config=CELL_CONFIG.replace("{", "{ max_sequence_idle_microseconds: 600000000", 1),
    )
    (cell / "initial_state").mkdir()
    CELL_STATE.tofile(cell / "initial_state/h")
    put(folder, "usual", model=fold_model(), config=state())
    for name, config in ENSEMBLES.items():
        put_ensemble(folder, name, config)
    for place, (config, _) in enumerate(MISTAKES):
        mistake = put(folder, f"mistake{place}", model=fold_model(), config=config)
        (mistake / "initial_state").mkdir()
        (mistake / "initial_state/short").write_bytes(b"abc")

    with serve(folder, "--event-loops=2") as daemon:
        daemon.folder = folder
        yield daemon
        wait_for_no_memory_held(daemon)


@pytest.fixture
def client(served):
    with client_of(served) as connected:
        yield connected


def refused(part):
    return pytest.raises(InferenceServerException, match=part)


def live(daemon):
    return daemon.metric("tensord_stateful_sequences")


def test_a_recurrent_cell_on_a_stream_agrees_with_onnx_runtime(served):
    session = runtime_session(served.folder / "cell/1/model.onnx")
    frames = RANDOM.standard_normal((20, 3, 1, 8), np.float32)
    with stream_to(served) as (client, next_reply):
        for at, frame in enumerate(frames):
            for sequence, x in enumerate(frame, 1):
                marks = {"sequence_start": at == 0, "sequence_end": at == len(frames) - 1}
                client.async_stream_infer(
                    "cell", [make_input("x", x)], sequence_id=sequence, **marks
                )

        states = [CELL_STATE] * 3
        for frame in frames:
            for place, x in enumerate(frame):
                expected, reply = run_session(session, {"x": x, "h": states[place]}), next_reply()
                states[place] = expected["hn"]
                np.testing.assert_allclose(reply.as_numpy("y"), expected["y"], atol=1e-5)
                assert reply.as_numpy("hn") is None


@pytest.mark.parametrize("sequence", [5, 2**64 - 1, "call-é", "x" * 128])
def test_a_sequence_may_go_from_one_protocol_to_another(served, client, sequence):
    def over_http(value, **marks):
        x = tritonclient.http.InferInput("x", [1, 1], "INT64").set_data_from_numpy(
            np.int64([[value]])
        )
        return http.infer("fold", [x], sequence_id=sequence, **marks).as_numpy("y")[0, 0]

    before = live(served)
    with served.client() as http:
        answers = [over_http(4, sequence_start=True), over_http(5)]
        if sequence != 2**64 - 1:  # the gRPC client sends a signed number
            answers.append(send(client, "fold", sequence, 6))
        assert live(served) == before + 1
        answers.append(over_http(len(answers) + 4, sequence_end=True))
        assert answers == folded(range(4, 4 + len(answers)))
        assert live(served) == before
        with refused(UNSTARTED):
            over_http(1)


def test_numbers_strings_and_keys_name_different_sequences(client):
    alice, bob = ({"headers": {"authorization": f"Bearer {key}"}} for key in ("alice", "bob"))
    callers = [(77, {}), ("77", {}), (77, alice)]
    for value, (sequence, options) in enumerate(callers, 1):
        send(client, "fold", sequence, value, start=True, **options)

    with refused(UNSTARTED):
        send(client, "fold", 77, 0, end=True, **bob)
    assert send(client, "fold", 77, 50, start=True, end=True, **bob) == 50
    assert [send(client, "fold", s, 0, end=True, **options) for s, options in callers] == [3, 6, 9]


def test_a_start_begins_anew_and_a_request_that_fails_changes_nothing(client):
    send(client, "fold", 8, 40, start=True)
    assert send(client, "fold", 8, 1, start=True) == 1
    for inputs, part in (
        ([make_input("x", np.ones((2, 1), np.int64), "INT64")], "in a sequence it must be 1"),
        ([make_input("x", np.ones((1, 1), np.float32))], "FP32"),
        ([*number(1), make_input("before", np.int64([[9]]), "INT64")], "has no input 'before'"),
    ):
        with refused(part):
            client.infer("fold", inputs, sequence_id=8, sequence_end=True)
    assert send(client, "fold", 8, 2) == 5

    with refused("FP32"):
        client.infer(
            "fold", [make_input("x", np.float32([[1]]))], sequence_id=8, sequence_start=True
        )
    with refused(UNSTARTED):
        send(client, "fold", 8, 2)


def test_a_request_needs_a_good_id(client):
    for model in "fold", "piped":
        with refused("model 'fold' keeps state, so a request needs the parameter 'sequence_id'"):
            client.infer(model, number(1))
    with refused("over the limit of 128 bytes"):
        send(client, "fold", "x" * 129, 1, start=True)
    with refused("must be a whole number from 0"):
        send(client, "fold", -1, 1, start=True)
    with refused("must be a number, for input 'id'"):
        send(client, "controls", "text", 1, start=True)
    with refused("too large for input 'id', which is INT32"):
        send(client, "controls", 2**31, 1, start=True)


def test_controls_tell_the_model_where_a_request_stands(client):
    seen = []
    for start, end in (True, False), (False, False), (False, True), (True, True):
        marks = {"sequence_id": 41, "sequence_start": start, "sequence_end": end}
        reply = client.infer("controls", number(1), **marks)
        seen.append([reply.as_numpy(name).item() for name in "seri"])
    assert seen == [
        [2.5, 7, True, 41],
        [-0.5, 7, True, 41],
        [-0.5, 9, True, 41],
        [2.5, 9, True, 41],
    ]


def test_a_state_may_grow_and_be_an_output(client):
    for value in range(1, 5):
        marks = {"sequence_id": 1, "sequence_start": value == 1, "sequence_end": value == 4}
        reply = client.infer("growing", number(value), **marks)
        assert reply.as_numpy("all").tolist() == [list(range(1, value + 1))]


@pytest.mark.parametrize("model", ["fold", "piped"])
def test_a_stream_keeps_its_order_although_large_messages_are_decoded_elsewhere(served, model):
    values = RANDOM.integers(0, 1000, 120).tolist()
    with stream_to(served) as (client, next_reply):
        for at, value in enumerate(values):
            marks = {"sequence_start": at < 2, "sequence_end": at >= len(values) - 2}
            inputs = number(value, 40_000 if at % 3 == 0 else 1)
            client.async_stream_infer(model, inputs, sequence_id=100 + at % 2, **marks)
        answers = [next_reply().as_numpy("y").item() for _ in values]
    assert (answers[::2], answers[1::2]) == (folded(values[::2]), folded(values[1::2]))


def test_a_reply_in_pieces_on_the_same_stream_lets_no_message_overtake(models):
    def next_answer():
        while (answer := next_reply().as_numpy("y")) is None:
            pass
        return answer.item()

    values = range(1, 60)
    program = Path(TENSORD).with_name("tensord-counter")
    with serve(models, program=program) as daemon, stream_to(daemon) as (client, next_reply):
        client.async_stream_infer("counter", inputs_of(tritonclient.grpc, "endless"))
        for value in values:
            inputs = number(value, 200_000 if value % 6 == 2 else 1)
            client.async_stream_infer("fold", inputs, sequence_id=1, sequence_start=value == 1)
        try:
            answers = [next_answer() for _ in values]
        finally:
            client.stop_stream(cancel_requests=True)
    assert answers == folded(values)


def test_requests_from_several_connections_run_one_at_a_time(served, client):
    def work(_):
        with client_of(served) as own:
            return [send(own, "fold", "shared", 1) for _ in range(25)]

    send(client, "fold", "shared", 0, start=True)
    with ThreadPoolExecutor(4) as pool:
        answers = [answer for share in pool.map(work, range(4)) for answer in share]
    assert sorted(answers) == sorted(folded([1] * 100))
    send(client, "fold", "shared", 0, end=True)


def test_an_ensemble_changes_a_state_only_if_all_of_it_succeeds(served, client):
    assert send(client, "checked", 9, 2, start=True) == 2
    with refused("in ensemble 'checked', model 'check'"):
        send(client, "checked", 9, 500)
    assert send(client, "checked", 9, 1) == 7

    only_z = [tritonclient.grpc.InferRequestedOutput("z")]
    assert client.infer("aside", number(4), outputs=only_z, sequence_id=9).as_numpy("z").item() == 4
    assert send(client, "fold", 9, 0, end=True) == folded([2, 1, 4, 0])[-1]
    assert "two steps call 'fold'" in index(served, "twice")[0][2]


def test_an_idle_sequence_expires_with_no_request_to_prompt_it(served, client):
    before = live(served), served.metric("tensord_stateful_sequence_bytes")
    send(client, "brief", 1, 1, start=True)
    wait_until(lambda: live(served) == before[0], "the sequence to expire")
    assert served.metric("tensord_stateful_sequence_bytes") == before[1]
    with refused("idle for 1000 us"):
        send(client, "brief", 1, 1)


def test_it_shows_its_configuration_and_hides_what_it_supplies(served, client):
    expected = text_format.Parse(CONTROLS_CONFIG, ModelConfig())
    assert client.get_model_config("controls").config == expected
    with admin_client(served) as http:
        assert json_format.ParseDict(http.get_model_config("controls"), ModelConfig()) == expected
        usual = http.get_model_config("usual")["sequence_batching"]
        assert usual["max_sequence_idle_microseconds"] == 1_000_000

        for name in "controls", "cell", "growing":
            shown = http.get_model_config(name)
            http.load_model(name, config=json.dumps(shown))
            assert http.get_model_config(name) == shown

        metadata = http.get_model_metadata("cell")
        assert [p["name"] for p in metadata["inputs"] + metadata["outputs"]] == ["x", "y"]


@pytest.mark.parametrize("place", range(len(MISTAKES)))
def test_a_mistake_fails_the_load_and_is_named(served, place):
    ((_, shown, reason),) = index(served, f"mistake{place}")
    assert shown == "UNAVAILABLE"
    assert MISTAKES[place][1] in reason


@pytest.mark.parametrize(
    ("strategy", "batches"), [("direct {}", 1), ("oldest { max_candidate_sequences: 2 }", 3)]
)
def test_different_sequences_share_a_batch(tmp_path, strategy, batches):
    def call(value):
        x = tritonclient.http.InferInput("x", [1, 1], "INT64").set_data_from_numpy(
            np.int64([[value]])
        )
        return lambda client: client.infer("fold", [x], sequence_id=value, sequence_start=True)

    put_fold(tmp_path / "models", more=strategy)
    with serve(tmp_path / "models", *one_stream_flags(tmp_path)) as daemon:
        queued_together(daemon, "fold", [call(value) for value in range(1, 7)])
        assert daemon.metric("nv_inference_exec_count", model="fold") == batches
        with client_of(daemon) as client:
            assert [send(client, "fold", value, 0) for value in range(1, 7)] == [
                3,
                6,
                9,
                12,
                15,
                18,
            ]


def test_their_number_and_memory_are_bounded(models):
    put(models, "growing", model=GROWING, config=GROWING_CONFIG)
    flags = "--max-sequences=2", "--max-sequence-bytes=64KiB"
    with serve(models, *flags) as daemon, client_of(daemon) as client:
        for sequence in 1, 2:
            send(client, "fold", sequence, 1, start=True)
        with refused("UNAVAILABLE.*--max-sequences"):
            send(client, "fold", 3, 1, start=True)
        send(client, "fold", 1, 1, end=True)
        send(client, "fold", 3, 1, start=True)

        client.infer("growing", number(1, 5000), sequence_id=1, sequence_start=True)
        with refused("UNAVAILABLE.*--max-sequence-bytes"):
            client.infer("growing", number(1, 5000), sequence_id=2, sequence_start=True)
        with refused("RESOURCE_EXHAUSTED.*--max-sequence-bytes"):
            client.infer("growing", number(1, 5000), sequence_id=1)
        reply = client.infer("growing", number(1), sequence_id=1)
        assert reply.as_numpy("all").shape == (1, 5001)
        assert live(daemon) == 3


@pytest.mark.parametrize("model", ["fold", "piped"])
def test_cancelling_ends_the_sequence_and_no_other(models, tmp_path, model):
    queue = {"model": "pass" if model == "piped" else "fold"}
    with serve(models, *one_stream_flags(tmp_path)) as daemon, client_of(daemon) as client:
        for sequence in 1, 2:
            send(client, model, sequence, 1, start=True)

        with occupy(daemon), stream_to(daemon) as (streaming, _):
            for _ in range(3):
                streaming.async_stream_infer(model, number(1), sequence_id=1)
            wait_until(lambda: daemon.metric("nv_inference_pending_request_count", **queue), "one")
            streaming.stop_stream(cancel_requests=True)
            wait_until(lambda: live(daemon) == 1, "the sequence to end")

        with refused(UNSTARTED):
            send(client, model, 1, 1)
        assert send(client, model, 2, 1) == 4
        wait_for_no_memory_held(daemon)


def test_a_sequence_lasts_through_reloads_but_never_meets_other_weights(models):
    with serve(models) as daemon, client_of(daemon) as client, admin_client(daemon) as admin:
        send(client, "fold", 1, 1, start=True)
        admin.load_model("fold")
        admin.unload_model("fold")
        admin.load_model("piped")
        assert send(client, "piped", 1, 1) == 4

        (models / "fold/1/model.onnx").write_bytes(fold_model(factor=5).SerializeToString())
        admin.load_model("fold")
        with refused("has since been replaced"):
            send(client, "fold", 1, 1)
        assert [send(client, "fold", 1, 1, start=at == 0) for at in range(2)] == [1, 6]

        both = fold_config() + "version_policy { latest { num_versions: 2 } }"
        put(models, "fold", 2, fold_model(factor=7), both)
        admin.load_model("fold")
        with refused("has not started on version 2"):
            send(client, "fold", 1, 1)
        assert send(client, "fold", 1, 1, model_version="1") == 31


def test_streams_stay_right_while_their_models_are_reloaded(models):
    def work(sequence):
        model, total = ("fold", "piped")[sequence % 2], 0
        with stream_to(daemon) as (client, next_reply):
            send(client, model, sequence, 0, start=True)
            while not done.is_set() or not total:
                for value in range(1, 9):
                    client.async_stream_infer(model, number(value), sequence_id=sequence)
                expected = folded(range(1, 9), state=total)
                assert [next_reply().as_numpy("y").item() for _ in expected] == expected
                total = expected[-1]

    done = threading.Event()
    with serve(models, "--event-loops=2") as daemon, ThreadPoolExecutor(4) as pool:
        streams = [pool.submit(work, sequence) for sequence in range(1, 5)]
        try:
            wait_until(lambda: live(daemon) == 4 or any(s.done() for s in streams), "the streams")
            for name in ["fold", "piped", "pass"] * 10:
                assert daemon.admin("POST", f"models/{name}/reload").status == 200
        finally:
            done.set()
        for stream in streams:
            stream.result()
