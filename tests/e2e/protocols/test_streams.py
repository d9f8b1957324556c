"""Replies in pieces, from the model in support/counter.c, as events and as gRPC messages."""

import http.client
import itertools
import json
import queue
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import h2.errors
import numpy as np
import pytest
from daemon import PATIENCE_S, TENSORD, Daemon, wait_until
from frames import STREAM_INFER, Http2Peer, framed, pb
from rpcs import Code, assert_fails, client_of, make_input, stub_of
from secure import Secure
from wire import LIVE, assert_recovers, assert_refused, post, tensor, wait_for_no_memory_held

pytestmark = pytest.mark.threads

PROGRAM = Path(TENSORD).with_name("tensord-counter")
GENERATE = "/v2/models/counter/generate_stream"
EVENT_STREAM = "text/event-stream; charset=utf-8"

# A few hundred pieces of this size fill a socket's buffers.
LONG = "x" * 40_000


@pytest.fixture(scope="module")
def plain():
    with Daemon("--access-log", program=PROGRAM) as running:
        yield running


@pytest.fixture(scope="module")
def secure(certificates):
    with Secure(certificates, "--access-log", program=PROGRAM) as running:
        yield running


@pytest.fixture(params=["plain", "secure"])
def counter(request):
    running = request.getfixturevalue(request.param)
    yield running
    wait_for_no_memory_held(running)


def body_of(text, **parameters):
    return json.dumps({"text_input": text, "parameters": parameters}).encode()


def message_of(text, id="", **parameters):
    given = {"name": "text_input", "datatype": "BYTES", "shape": [1]}
    return pb.ModelInferRequest(
        model_name="counter",
        id=id,
        inputs=[given | {"contents": {"bytes_contents": [text.encode()]}}],
        parameters={name: {"int64_param": value} for name, value in parameters.items()},
    )


def text_of_event(event):
    assert event.startswith(b"data: ")
    fields = json.loads(event.removeprefix(b"data: "))
    return fields.get("text_output", fields)


def text_of_message(data):
    response = pb.ModelStreamInferResponse.FromString(data)
    if response.error_message:
        return {"error": response.error_message}
    return response.infer_response.raw_output_contents[0][4:].decode()


def events_on(sock):
    """The next reply on an HTTP/1 connection. One that is cut short raises IncompleteRead."""
    with http.client.HTTPResponse(sock) as response:
        response.begin()
        assert (response.status, response.headers["Content-Type"]) == (200, EVENT_STREAM)
        rest = b""
        while data := response.read1(1 << 16):
            *events, rest = (rest + data).split(b"\n\n")
            yield from map(text_of_event, events)
        assert rest == b""


def take_event(body):
    if (end := body.find(b"\n\n")) >= 0:
        event = bytes(body[:end])
        del body[: end + 2]
        return text_of_event(event)


def take_message(body):
    if len(body) >= (end := 5 + int.from_bytes(body[1:5], "big")):
        data = bytes(body[5:end])
        del body[:end]
        return text_of_message(data)


def pieces_on(peer, id, take):
    stream = peer.streams[id]
    while True:
        while (piece := take(stream.body)) is not None:
            yield piece
        assert stream.reset is None
        if stream.has_ended:
            assert stream.body == b""
            return
        peer.receive()


# Each of these sends a request, and gives its pieces. It reads only when asked for one.


@contextmanager
def http1(daemon, text, version=b"HTTP/1.1", **parameters):
    with daemon.connect() as sock:
        sock.sendall(post(GENERATE, body_of(text, **parameters)).replace(b"HTTP/1.1", version, 1))
        pieces = events_on(sock)
        try:
            yield pieces
        finally:
            pieces.close()


def http1_0(daemon, text, **parameters):
    return http1(daemon, text, b"HTTP/1.0\r\nConnection: keep-alive", **parameters)


@contextmanager
def http2(daemon, text, **parameters):
    with Http2Peer(daemon) as peer:
        id = peer.send(peer.open(GENERATE), body_of(text, **parameters))
        yield pieces_on(peer, id, take_event)


@contextmanager
def grpc(daemon, text, **parameters):
    with Http2Peer(daemon) as peer:
        id = peer.send(peer.open_call(STREAM_INFER), framed(message_of(text, **parameters)))
        yield pieces_on(peer, id, take_message)


each_protocol = pytest.mark.parametrize("ask", [http1, http1_0, http2, grpc])


def counted(text, last, first=1):
    return [f"{text}{number}" for number in range(first, last + 1)]


def first(pieces, count):
    return list(itertools.islice(pieces, count))


def cancellations(daemon):
    return daemon.metric("tensord_requests_cancelled_total", model="counter")


def rounds(daemon):
    return int(daemon.metric("tensord_batch_items_sum", model="counter"))


@each_protocol
@pytest.mark.parametrize(
    ("text", "count"),
    [("é\n\n", 1), ("", 2), ("n", 500), (LONG * 8, 5)],
    ids=["one", "two", "many", "large"],
)
def test_all_pieces_come_in_order(counter, ask, text, count):
    before = counter.metric("nv_inference_request_success", model="counter")
    with ask(counter, text, count=count) as pieces:
        assert list(pieces) == counted(text, count)
    assert counter.metric("nv_inference_request_success", model="counter") == before + 1


@each_protocol
def test_pieces_come_from_a_job_that_never_ends_until_its_client_leaves(counter, ask):
    before = cancellations(counter)
    with ask(counter, "n") as pieces:
        assert first(pieces, 50) == counted("n", 50)
    wait_until(lambda: cancellations(counter) == before + 1, "cancelling")


@each_protocol
def test_an_error_comes_after_the_pieces_before_it(counter, ask):
    with ask(counter, "n", fail_at=40) as pieces:
        assert list(pieces) == [*counted("n", 39), {"error": "cannot count to 40"}]


@each_protocol
def test_a_reader_that_stops_pauses_only_its_own_job(counter, ask):
    before, cancelled = rounds(counter), cancellations(counter)
    with ask(counter, LONG) as pieces:
        assert next(pieces) == f"{LONG}1"

        # A job that went on would have a round for each of these.
        with http1(counter, "", count=2000) as others:
            assert list(others) == counted("", 2000)
        made = rounds(counter) - before - 2000
        assert made < 1000
        assert counter.metric("tensord_inflight_bytes") < 1 << 20
        assert counter.metric("nv_inference_pending_request_count", model="counter") == 0

        assert first(pieces, made + 10) == counted(LONG, made + 11, first=2)
    wait_until(lambda: cancellations(counter) == cancelled + 1, "cancelling")


@each_protocol
def test_a_reader_that_stops_for_too_long_loses_its_job(ask):
    with Daemon("--send-timeout=200ms", program=PROGRAM) as daemon, ask(daemon, LONG):
        wait_until(lambda: cancellations(daemon) == 1, "the time-out")
        wait_for_no_memory_held(daemon)


def test_the_time_out_resets_a_stream_and_spares_its_connection():
    with (
        Daemon("--send-timeout=200ms", program=PROGRAM) as daemon,
        Http2Peer(daemon, makes_room=False) as peer,
    ):
        assert peer.post(GENERATE, body_of(LONG)).reset == h2.errors.ErrorCodes.CANCEL
        assert peer.post(GENERATE, body_of("n", count=3)).body.count(b"data: ") == 3
        peer.socket.close()
        assert_recovers(daemon)


@pytest.mark.parametrize("makes_room", [True, False])
def test_a_reset_cancels_the_job_in_any_round(plain, makes_room):
    before = cancellations(plain)
    with Http2Peer(plain, makes_room, window=2000) as peer:
        for size in range(0, 2000, 100):
            id = peer.send(peer.open(GENERATE), body_of("n"))
            peer.receive_until(lambda id=id, size=size: len(peer.streams[id].body) >= size)
            peer.makes_room = False
            peer.reset(id)
            peer.ping()
            peer.makes_room = makes_room
        wait_until(lambda: cancellations(plain) == before + 20, "cancelling")
        wait_for_no_memory_held(plain)


def test_a_deadline_ends_a_call_that_is_still_answering(plain):
    with Http2Peer(plain) as peer:
        call = peer.call(STREAM_INFER, framed(message_of(LONG)), {"grpc-timeout": "200m"})
    assert call.grpc_status == Code.DEADLINE_EXCEEDED.value[0]
    texts = [text_of_message(data) for data in call.messages()]
    assert texts == counted(LONG, len(texts))
    wait_for_no_memory_held(plain)


def test_a_connection_serves_the_requests_that_wait_behind_a_stream(plain):
    with plain.connect() as sock:
        sock.sendall(post(GENERATE, body_of("a", count=100)) * 2 + LIVE)
        sock.shutdown(1)
        replies = sock.makefile("rb").read()
    texts = re.findall(r'"text_output":"(\w+)"', replies.decode())
    assert texts == counted("a", 100) * 2
    assert replies.count(b"\r\n0\r\n\r\nHTTP/1.1 200 OK\r\n") == 2
    assert replies.endswith(b'{"live":true}')


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_curl_reads_events_in_tritons_form(secure, version):
    body = json.dumps({"id": "7", "text_input": "n", "count": 2})
    event = 'data: {"id":"7","model_name":"counter","model_version":"1","text_output":"%s"}\n\n'
    assert secure.curl(GENERATE, version, "-d", body).decode() == event % "n1" + event % "n2"


def test_tritons_client_gets_the_replies_of_several_requests_side_by_side(plain):
    results = queue.Queue()
    replies = {"endless": [], "a": [], "b": []}
    text = [make_input("text_input", np.array([b"n"], object), "BYTES")]
    before = cancellations(plain)

    with client_of(plain) as client:
        assert client.get_model_config("counter").config.model_transaction_policy.decoupled
        client.start_stream(lambda result, error: results.put(error or result))
        for id, count in {"endless": 0, "a": 100, "b": 1}.items():
            client.async_stream_infer("counter", text, request_id=id, parameters={"count": count})

        while len(replies["a"]) < 100 or not replies["b"] or not replies["endless"]:
            result = results.get(timeout=PATIENCE_S)
            response = result.get_response()
            assert "triton_final_response" in response.parameters
            is_final = response.parameters["triton_final_response"].bool_param
            replies[response.id].append((result.as_numpy("text_output")[0].decode(), is_final))
        client.stop_stream(cancel_requests=True)

    assert replies["a"] == [(piece, piece == "n100") for piece in counted("n", 100)]
    assert replies["b"] == [("n1", True)]
    assert replies["endless"] == [(piece, False) for piece in counted("n", len(replies["endless"]))]
    wait_until(lambda: cancellations(plain) == before + 1, "cancelling")


def test_a_late_error_is_final_and_leaves_the_call_open(plain):
    requests = [message_of("a", "a", fail_at=3), message_of("b", "b", count=2)]
    with stub_of(plain) as stub:
        responses = list(stub.ModelStreamInfer(iter(requests)))

    def summary(id):
        return [
            (r.error_message, r.infer_response.parameters["triton_final_response"].bool_param)
            for r in responses
            if r.infer_response.id == id
        ]

    assert summary("a") == [("", False), ("", False), ("cannot count to 3", True)]
    assert summary("b") == [("", False), ("", True)]


def test_what_cannot_take_pieces_is_refused(plain):
    body = {"inputs": [tensor("text_input", [1], "BYTES", data=["n"])]}
    assert_refused(plain.request("POST", "/v2/models/counter/infer", body), 400, "is decoupled")

    message = message_of("n")
    with stub_of(plain) as stub:
        assert_fails(stub.ModelInfer, message, Code.UNIMPLEMENTED, "ModelStreamInfer")
        message.outputs.add(name="text_output", parameters={"classification": {"int64_param": 1}})
        (response,) = stub.ModelStreamInfer(iter([message]))
    assert "no classification" in response.error_message


@pytest.mark.parametrize(
    ("body", "part"),
    [
        (body_of("n", fail_at=1), "cannot count to 1"),
        (b"{}", "input 'text_input' is missing"),
        (b'{"text_input":1}', "input 'text_input'"),
        (b'{"text_input":["a","b"]}', "the data has 2"),
        (b'{"text_input":"a","stop":[]}', "parameter 'stop'"),
        (b"[]", "expected an object"),
    ],
)
def test_a_failure_before_the_first_piece_is_an_ordinary_refusal(plain, body, part):
    assert_refused(plain.request("POST", GENERATE, body), 400, part)


def test_the_shipped_daemon_has_no_counter_and_streams_other_models_in_one_event(daemon):
    assert daemon.request("POST", GENERATE, body_of("n")).status == 404
    for x, y in [([0, 0], [0.5, 0.5]), (3, 1)]:
        reply = daemon.request("POST", "/v2/models/softmax/generate_stream", {"x": x})
        assert reply.headers["Content-Type"] == EVENT_STREAM
        assert text_of_event(reply.body) == {"model_name": "softmax", "model_version": "1", "y": y}


@pytest.mark.parametrize(("ending", "status"), [("count", 200), ("fail_at", 400)])
def test_the_access_log_has_one_line_for_all_the_pieces(plain, ending, status):
    id = f"logged-{ending}"
    reply = plain.request("POST", GENERATE, body_of("n", **{ending: 9}), {"X-Request-Id": id})
    assert (reply.status, reply.headers["X-Request-Id"]) == (200, id)
    plain.wait_for_log(id)
    (line,) = re.findall(f"id={id} .*", plain.log())
    assert f"status={status} reply_bytes={len(reply.body)} " in line


@pytest.mark.parametrize("ask", [http1, grpc])
def test_a_stop_waits_for_a_paused_reply(ask):
    with Daemon(program=PROGRAM) as daemon:
        with ask(daemon, LONG, count=300) as pieces:
            assert next(pieces) == f"{LONG}1"
            daemon.process.send_signal(signal.SIGTERM)
            assert list(pieces) == counted(LONG, 300, first=2)
        assert daemon.process.wait(PATIENCE_S) == 0


def test_a_stop_that_times_out_cuts_a_reply_short_visibly():
    with (
        Daemon("--shutdown-timeout=100ms", program=PROGRAM) as daemon,
        http1(daemon, LONG) as pieces,
    ):
        next(pieces)
        daemon.process.send_signal(signal.SIGTERM)
        assert daemon.process.wait(PATIENCE_S) == 0
        with pytest.raises(http.client.IncompleteRead):
            list(pieces)


def test_an_unload_waits_for_a_paused_reply():
    with (
        Daemon("--admin-listen=127.0.0.1:0", program=PROGRAM) as daemon,
        ThreadPoolExecutor() as pool,
        http2(daemon, LONG, count=50) as pieces,
    ):
        next(pieces)
        unload = pool.submit(daemon.admin, "DELETE", "models/counter")
        wait_until(lambda: daemon.request("GET", "/v2/models/counter").status == 404, "the unload")
        assert not unload.done()
        assert list(pieces) == counted(LONG, 50, first=2)
        assert unload.result().status == 200
