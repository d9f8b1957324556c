"""gRPC's framing, statuses, deadlines and flow control, frame by frame."""

import gzip
import random
import zlib

import pytest
from daemon import PATIENCE_S, Daemon, wait_until
from frames import (
    INFER,
    SERVICE,
    STREAM_INFER,
    Http2Peer,
    framed,
    infer_request,
    pb,
)
from h2.errors import ErrorCodes
from wire import occupy, one_stream_flags, pending, wait_for_no_memory_held

pytestmark = pytest.mark.threads

OK, INVALID, EXPIRED, NOT_FOUND, EXHAUSTED, UNIMPLEMENTED, UNAVAILABLE = 0, 3, 4, 5, 8, 12, 14
PLAIN = infer_request().SerializeToString()
SMALL = framed(PLAIN)
SLOW = framed(infer_request("slow", (2, 1)))
GZIP = {"grpc-encoding": "gzip"}


def assert_failed(reply, status, part):
    assert reply.grpc_status == status, reply.grpc_message
    assert part in reply.grpc_message


def stream_replies(reply):
    return [pb.ModelStreamInferResponse.FromString(message) for message in reply.messages()]


def test_an_empty_message_has_its_five_bytes_and_success_has_trailers(daemon):
    with Http2Peer(daemon) as peer:
        reply = peer.call(SERVICE + "ModelReady", bytes(5))
    assert (reply.status, reply.headers["content-type"]) == (200, "application/grpc")
    assert (reply.body, reply.trailers, reply.reset) == (bytes(5), {"grpc-status": "0"}, None)


@pytest.mark.parametrize("frame_bytes", [1, 3, 7, 16384])
def test_messages_and_frames_have_nothing_to_do_with_each_other(daemon, frame_bytes):
    data = b"".join(framed(infer_request(id=str(i))) for i in range(3))
    with Http2Peer(daemon) as peer:
        reply = peer.reply(peer.send(peer.open_call(STREAM_INFER), data, frame_bytes=frame_bytes))
    assert [message.infer_response.id for message in stream_replies(reply)] == ["0", "1", "2"]
    assert reply.grpc_status == OK


def test_trailers_wait_behind_data_and_need_no_window_of_their_own(daemon):
    with Http2Peer(daemon) as peer:
        size = len(peer.call(INFER, SMALL).body)
    with Http2Peer(daemon, makes_room=False, window=size - 1) as peer:
        id = peer.send(peer.open_call(INFER), SMALL)
        peer.receive_until(lambda: len(peer.streams[id].body) == size - 1)
        peer.ping()
        assert not peer.streams[id].trailers

        peer.h2.increment_flow_control_window(1, id)
        assert (len(peer.reply(id).body), peer.reply(id).trailers) == (size, {"grpc-status": "0"})


def test_an_early_error_is_one_frame_and_then_a_reset_without_error(daemon):
    with Http2Peer(daemon) as peer:
        stream = peer.streams[peer.open_call("/no.Such/Method")]
        peer.receive_until(lambda: stream.reset is not None)
    assert (stream.status, stream.has_ended, stream.reset) == (200, True, ErrorCodes.NO_ERROR)
    assert (stream.body, stream.trailers) == (b"", {})
    assert_failed(stream, UNIMPLEMENTED, "/no.Such/Method is not supported")


def test_both_windows_are_raised_and_unknown_settings_and_pings_are_taken(daemon):
    with Http2Peer(daemon) as peer:
        peer.flush()
        peer.h2.update_settings({0xFE03: 1})
        for _ in range(20):
            peer.ping()
        id = peer.open_call(INFER)
        assert peer.h2.local_flow_control_window(id) >= 4 << 20
        assert peer.reply(peer.send(id, SMALL)).grpc_status == OK


def test_a_status_message_is_percent_encoded_and_short(daemon):
    with Http2Peer(daemon) as peer:
        reply = peer.call(INFER, framed(infer_request("100% é\n" + "中" * 30_000)))
    assert_failed(reply, NOT_FOUND, "unknown model '100% é\n中")
    assert "100%25 %C3%A9%0A" in reply.headers["grpc-message"]
    assert len(reply.headers["grpc-message"]) < 4096


@pytest.mark.parametrize(
    ("data", "headers", "status", "message"),
    [
        (b"", {}, INVALID, "ended without a message"),
        (SMALL[:3], {}, INVALID, "ended within a message"),
        (SMALL[:-1], {}, INVALID, "ended within a message"),
        (SMALL * 2, {}, INVALID, "takes one message"),
        (framed(PLAIN, 2), {}, INVALID, "flag of 0 or 1, not 2"),
        (b"\0\xff\xff\xff\xff", {}, EXHAUSTED, "4294967295 bytes, over the limit"),
        (framed(PLAIN[:-1]), {}, INVALID, "malformed protobuf"),
        (framed(b"\x08\x01"), {}, INVALID, "model_name holds a number"),
        (framed(infer_request("softmax\0x")), {}, INVALID, "model_name is not UTF-8, or holds"),
        (framed(b"\x22\0" * 100_000), {}, EXHAUSTED, "65536 (--max-protobuf-fields)"),
        (framed(PLAIN, 1), {}, INVALID, "grpc-encoding names no way"),
        (framed(PLAIN, 1), GZIP, INVALID, "malformed gzip data"),
        (framed(gzip.compress(PLAIN)[:-1], 1), GZIP, INVALID, "cut short"),
        (framed(PLAIN, 1), {"grpc-encoding": "zstd"}, UNIMPLEMENTED, "'zstd' is not one of"),
        (SMALL, {"grpc-timeout": "1s"}, INVALID, "grpc-timeout must be"),
        (SMALL, {"grpc-timeout": "0n"}, EXPIRED, "the deadline has passed"),
        (SMALL, {":method": "PUT"}, INVALID, "is a POST"),
        (SMALL, {"a": "b" * 40_000, "c": "d" * 40_000}, EXHAUSTED, "--max-header-bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_call_says_why_and_the_connection_goes_on(daemon, data, headers, status, message):
    with Http2Peer(daemon) as peer:
        assert_failed(peer.call(INFER, data, headers), status, message)
        assert peer.call(INFER, SMALL, {"grpc-timeout": "99999999H"}).grpc_status == OK


def test_raw_contents_may_come_before_the_other_fields(daemon):
    request = infer_request()
    raw = pb.ModelInferRequest(raw_input_contents=[request.raw_input_contents.pop()])
    with Http2Peer(daemon) as peer:
        reply = peer.call(INFER, framed(raw.SerializeToString() + request.SerializeToString()))
        assert reply.body == peer.call(INFER, SMALL).body


@pytest.mark.parametrize(("name", "module"), [("gzip", gzip), ("deflate", zlib)])
def test_compression_is_per_message_and_the_limit_is_on_what_inflates(name, module):
    def compressed(request):
        return framed(module.compress(request.SerializeToString()), 1)

    fitting, over = infer_request(shape=[10_000]), infer_request(shape=[10_000], id="a")
    headers = {"grpc-encoding": name}
    with Daemon("--max-body-bytes", fitting.ByteSize()) as daemon, Http2Peer(daemon) as peer:
        reply = peer.call(STREAM_INFER, compressed(fitting) + framed(fitting), headers)
        first, second = stream_replies(reply)
        assert first == second
        assert len(first.infer_response.raw_output_contents[0]) == 40_000

        assert_failed(peer.call(INFER, compressed(over), headers), EXHAUSTED, "--max-body-bytes")


def test_a_broken_message_ends_a_stream_after_the_replies_before_it(daemon):
    with Http2Peer(daemon) as peer:
        reply = peer.call(STREAM_INFER, SMALL * 2 + framed(PLAIN, 7) + SMALL)
    assert [message.error_message for message in stream_replies(reply)] == ["", ""]
    assert_failed(reply, INVALID, "not 7")


def test_the_server_enforces_a_deadline_and_cancels_the_work(tmp_path):
    with Daemon(*one_stream_flags(tmp_path)) as daemon, Http2Peer(daemon) as peer, occupy(daemon):
        headers = {"grpc-timeout": "1000m"}
        unary = peer.send(peer.open_call(INFER, headers), SLOW)
        stream = peer.send(peer.open_call(STREAM_INFER, headers), SLOW * 3, end=False)
        for id in unary, stream:
            assert_failed(peer.reply(id), EXPIRED, "grpc-timeout 1000m")

        # A call's first request expires in the queue, and ending the call cancels the others.
        wait_until(lambda: daemon.metric("nv_inference_request_failure") == 4, "all to end")
        assert daemon.metric("nv_inference_exec_count") == 1
        assert pending(daemon) == 0


def test_a_stream_that_is_not_read_is_not_served_further_until_it_is():
    message, count = framed(infer_request(shape=[4000])), 500
    with Daemon() as daemon, Http2Peer(daemon, window=0) as peer:
        id = peer.open_call(STREAM_INFER)
        peer.ping()
        sent = 0
        while sent < count and peer.h2.local_flow_control_window(id) >= len(message):
            peer.send(id, message, end=False)
            peer.ping()
            sent += 1
        assert sent < count
        wait_until(lambda: daemon.metric("nv_inference_request_success") == 64, "the first few")

        peer.h2.increment_flow_control_window(1 << 30, id)
        reply = peer.reply(peer.send(id, message * (count - sent)))
        assert (len(reply.messages()), reply.grpc_status) == (count, OK)
        wait_for_no_memory_held(daemon)


def test_a_stream_times_out_within_a_message():
    with Daemon("--body-timeout", "500ms") as daemon, Http2Peer(daemon) as peer:
        reply = peer.reply(peer.send(peer.open_call(STREAM_INFER), SMALL + SMALL[:-1], end=False))
        assert len(reply.messages()) == 1
        assert_failed(reply, EXPIRED, "--body-timeout")


def test_a_stream_between_messages_outlasts_an_idle_connection():
    with Daemon("--idle-timeout", "500ms") as daemon, Http2Peer(daemon) as peer:
        id = peer.send(peer.open_call(STREAM_INFER), SMALL, end=False)
        for _ in range(2):
            with daemon.connect() as idle:
                assert idle.recv(1) == b""
        reply = peer.reply(peer.send(id, SMALL))
        assert (len(reply.messages()), reply.grpc_status) == (2, OK)


def test_health_and_errors_on_a_stream_work_with_no_memory_left():
    with Daemon("--max-inflight-bytes", 1) as daemon, Http2Peer(daemon) as peer:
        assert peer.call("/grpc.health.v1.Health/Check", bytes(5)).messages() == [b"\x08\x01"]
        request = framed(pb.ModelMetadataRequest(name="softmax"))
        assert peer.call(SERVICE + "ModelMetadata", request).grpc_status == OK
        assert_failed(peer.call(INFER, SMALL), EXHAUSTED, "--max-inflight-bytes")
        (message,) = stream_replies(peer.call(STREAM_INFER, SMALL))
        assert "--max-inflight-bytes" in message.error_message


def test_a_signal_answers_a_streams_accepted_messages_and_then_ends_it(tmp_path):
    with Daemon(*one_stream_flags(tmp_path)) as daemon:
        with Http2Peer(daemon) as peer:
            with occupy(daemon):
                idle = peer.open_call(STREAM_INFER)
                busy = peer.send(peer.open_call(STREAM_INFER), SLOW * 2, end=False)
                wait_until(lambda: pending(daemon) == 2, "the requests to queue")
                daemon.process.terminate()
                assert_failed(peer.reply(idle), UNAVAILABLE, "stopping")
                assert peer.goaway.last_stream_id == busy
                peer.send(busy, SLOW, end=False)

            reply = peer.reply(busy)
            assert [message.error_message for message in stream_replies(reply)] == ["", ""]
            assert_failed(reply, UNAVAILABLE, "stopping")
        daemon.process.wait(PATIENCE_S)


def test_streams_that_are_reset_or_expire_at_any_moment_leave_nothing_behind():
    large = infer_request(shape=[50_000])
    messages = [SMALL, framed(large), framed(gzip.compress(large.SerializeToString()), 1)]
    dice = random.Random(1)
    with Daemon() as daemon:
        for _ in range(20):
            with Http2Peer(daemon, makes_room=dice.random() < 0.7) as peer:
                for _ in range(15):
                    path, repeats = dice.choice([(INFER, 1), (STREAM_INFER, 3)])
                    data = dice.choice(messages) * repeats + SMALL * 50 * (repeats - 1)
                    timeout = {"grpc-timeout": f"{int(10 ** dice.uniform(1, 6))}u"}
                    id = peer.open_call(path, GZIP | timeout)
                    peer.send(
                        id, data[: dice.choice([None, None, len(data) // 2])], end=repeats < 2
                    )
                    for _ in range(dice.randrange(3)):
                        peer.ping()
                    if dice.random() < 0.7 and peer.h2.streams[id].open:
                        peer.reset(id)
        wait_until(lambda: daemon.metric("tensord_open_connections") == 1, "connections to close")
        wait_for_no_memory_held(daemon)
