"""HTTP/2 frame by frame, and gRPC's messages as bytes, for what no stock client would send."""

import json
import socket
import struct
from collections import defaultdict
from dataclasses import dataclass, field
from urllib.parse import unquote

import h2.config
import h2.connection
import h2.errors
import h2.events
import h2.settings
import numpy as np
from daemon import wait_until
from tritonclient.grpc import service_pb2 as pb

SERVICE = "/inference.GRPCInferenceService/"
INFER = SERVICE + "ModelInfer"
STREAM_INFER = SERVICE + "ModelStreamInfer"


def infer_request(model="softmax", shape=(2,), **rest):
    """A request with one raw input of zeros."""
    x = {"name": "x", "datatype": "FP32", "shape": shape}
    raw = np.zeros(shape, np.float32).tobytes()
    return pb.ModelInferRequest(model_name=model, inputs=[x], raw_input_contents=[raw], **rest)


def framed(message, flag=0):
    data = message if isinstance(message, bytes) else message.SerializeToString()
    return struct.pack(">BI", flag, len(data)) + data


def wait_for_cancellations(daemon, count):
    wait_until(lambda: daemon.metric("tensord_requests_cancelled_total") == count, "cancelling")


@dataclass
class Stream:
    """What has come on one stream."""

    headers: dict = field(default_factory=dict)
    trailers: dict = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    has_ended: bool = False
    reset: int | None = None

    @property
    def status(self):
        return int(self.headers[":status"])

    @property
    def error(self):
        return json.loads(self.body)["error"]

    @property
    def grpc_status(self):
        return int((self.trailers or self.headers)["grpc-status"])

    @property
    def grpc_message(self):
        return unquote((self.trailers or self.headers)["grpc-message"])

    def messages(self):
        found, at = [], 0
        while at < len(self.body):
            flag, length = struct.unpack_from(">BI", self.body, at)
            assert flag == 0
            found.append(bytes(self.body[at + 5 : at + 5 + length]))
            at += 5 + length
        assert at == len(self.body)
        return found


class Http2Peer:
    """A client's end of one connection. Without `makes_room`, it never reopens a window."""

    def __init__(self, daemon, makes_room=True, window=65535, address=None):
        self.socket = daemon.connect(address)
        if self.socket.family != socket.AF_UNIX:
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.makes_room = makes_room
        self.streams = defaultdict(Stream)
        self.events = []
        self.is_at_end = False
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="latin-1"))
        self.h2.initiate_connection()
        self.h2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: window})
        self.h2.increment_flow_control_window(1 << 30)

        # h2 takes GOAWAY for the end of everything, though streams may go on after it.
        self.h2._frame_dispatch_table[h2.connection.GoAwayFrame] = self._note_goaway
        self.goaway = None

    def _note_goaway(self, frame):
        self.goaway = frame
        return [], []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()

    def flush(self):
        if data := self.h2.data_to_send():
            self.socket.sendall(data)

    def receive(self):
        self.flush()
        assert not self.is_at_end
        data = self.socket.recv(1 << 16)
        self.is_at_end = not data
        for event in self.h2.receive_data(data):
            self.events.append(event)
            stream = self.streams[getattr(event, "stream_id", 0)]
            match event:
                case h2.events.ResponseReceived():
                    stream.headers = dict(event.headers)
                case h2.events.TrailersReceived():
                    stream.trailers = dict(event.headers)
                case h2.events.DataReceived():
                    stream.body += event.data
                    if self.makes_room:
                        self.h2.acknowledge_received_data(len(event.data), event.stream_id)
                case h2.events.StreamEnded():
                    stream.has_ended = True
                case h2.events.StreamReset():
                    stream.reset = event.error_code

    def receive_until(self, condition):
        self.flush()
        while not condition():
            self.receive()

    def ping(self):
        """Returns once the server has read all that was sent before."""
        before = len(self.events)
        self.h2.ping(b"12345678")
        self.receive_until(
            lambda: any(isinstance(e, h2.events.PingAckReceived) for e in self.events[before:])
        )

    def open(self, path, headers=None, method="POST", end=False):
        id = self.h2.get_next_available_stream_id()
        fields = {":method": method, ":scheme": "http", ":authority": "localhost", ":path": path}
        fields |= {name.lower(): str(value) for name, value in (headers or {}).items()}
        self.h2.send_headers(id, list(fields.items()), end_stream=end)
        self.flush()
        return id

    def open_call(self, path, headers=None):
        return self.open(
            path, {"content-type": "application/grpc", "te": "trailers"} | (headers or {})
        )

    def send(self, id, data, end=True, frame_bytes=16384):
        """Stops early if the server resets the stream."""
        stream, at = self.streams[id], 0
        while at < len(data) and stream.reset is None:
            if size := min(frame_bytes, self.h2.local_flow_control_window(id)):
                self.h2.send_data(id, data[at : at + size])
                at += size
            else:
                self.receive()
        if end and stream.reset is None:
            self.h2.end_stream(id)
        self.flush()
        return id

    def reset(self, id):
        self.h2.reset_stream(id, h2.errors.ErrorCodes.CANCEL)
        self.flush()

    def reply(self, id):
        stream = self.streams[id]
        self.receive_until(lambda: stream.has_ended or stream.reset is not None)
        return stream

    def post(self, path, body, headers=None):
        return self.reply(self.send(self.open(path, headers), body))

    def call(self, path, data, headers=None):
        return self.reply(self.send(self.open_call(path, headers), data))
