"""Valid, invalid, slow and vanishing clients at once, while the models change under them.

$TENSORD_SOAK_SECONDS sets the length. Each client is a function that makes one visit and checks
its answers. Version N of the model "m" adds N, and a text's answer is the one that it got alone.
"""

import json
import os
import random
import shutil
import socket
import struct
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from daemon import PATIENCE_S, wait_until
from frames import INFER, Http2Peer, framed, infer_request
from repositories import adder, put, rescan, serve
from rpcs import Code, assert_fails, stub_of
from texts import EMBEDDER, LONG, QUERY, TEXTS, answer, model_flags
from wire import JSON_LENGTH, Peer, assert_refused, post, tensor, wait_for_no_memory_held

pytestmark = pytest.mark.full

SECONDS = float(os.environ.get("TENSORD_SOAK_SECONDS", "20"))
ROUNDS = 5
ADD = "/v2/models/m/infer"
# A long run on a busy machine meets long pauses, in which a valid client must not time out.
TIMEOUTS = [
    f"--{part}-timeout={max(3, int(SECONDS) // 20)}s" for part in ("header", "body", "send")
]
PHRASES = [*filter(None, TEXTS), LONG]


class Scene:
    """What the clients share. Only `operator` changes it."""

    def __init__(self, daemon, repository):
        self.daemon, self.repository, self.version = daemon, repository, 1
        self.vectors = {
            text: answer(daemon, "/embed", inputs=text, normalize=False)[0] for text in PHRASES
        }
        self.scores = {
            text: answer(daemon, "/rerank", query=QUERY, texts=[text])[0]["score"]
            for text in PHRASES
        }


class Addition:
    """A request for "m". No version may answer that had been replaced before it was made."""

    def __init__(self, scene, chance, rows=None):
        rows = rows or chance.choice([1, 2, 50, 3000])
        self.x = np.arange(3 * rows, dtype=np.float32).reshape(rows, 3) + chance.randrange(1 << 20)
        self.oldest = scene.version

    def as_json(self):
        return json.dumps({"inputs": [tensor(shape=self.x.shape, data=self.x.tolist())]}).encode()

    def as_binary(self):
        return post(ADD, self.x.tobytes(), {JSON_LENGTH: 0})

    def as_message(self):
        message = infer_request("m", self.x.shape)
        message.raw_input_contents[0] = self.x.tobytes()
        return message

    def check(self, version, data):
        assert int(version) >= self.oldest
        assert data == (self.x + int(version)).tobytes()

    def check_json(self, reply):
        assert reply.status == 200, reply.body
        assert getattr(reply, "reset", None) is None
        body = json.loads(reply.body)
        self.check(body["model_version"], np.float32(body["outputs"][0]["data"]).tobytes())

    def check_binary(self, reply):
        assert reply.status == 200, reply.body
        length = int(reply.headers[JSON_LENGTH])
        self.check(json.loads(reply.body[:length])["model_version"], reply.body[length:])

    def check_message(self, message):
        self.check(message.model_version, message.raw_output_contents[0])


def valid_http1(scene, chance):
    first, second = Addition(scene, chance), Addition(scene, chance)
    with Peer(scene.daemon, post(ADD, first.as_json()) + second.as_binary()) as peer:
        first.check_json(peer.reply())
        second.check_binary(peer.reply())


def valid_http2(scene, chance):
    additions = [Addition(scene, chance) for _ in range(4)]
    with Http2Peer(scene.daemon) as peer:
        ids = [peer.send(peer.open(ADD), addition.as_json()) for addition in additions]
        for addition, id in zip(additions, ids, strict=True):
            addition.check_json(peer.reply(id))


def valid_grpc(scene, chance):
    alone, *streamed = (Addition(scene, chance) for _ in range(4))
    messages = [addition.as_message() for addition in streamed]
    for number, message in enumerate(messages):
        message.id = str(number)

    with stub_of(scene.daemon) as stub:
        alone.check_message(stub.ModelInfer(alone.as_message(), timeout=PATIENCE_S))
        replies = list(stub.ModelStreamInfer(iter(messages), timeout=PATIENCE_S))
    assert [reply.error_message for reply in replies] == [""] * len(streamed)
    by_id = {int(reply.infer_response.id): reply.infer_response for reply in replies}
    for number, addition in enumerate(streamed):
        addition.check_message(by_id[number])


def valid_texts(scene, chance):
    texts = chance.choices(PHRASES, k=chance.randint(1, 12))
    data = answer(scene.daemon, "/v1/embeddings", model=EMBEDDER, input=texts)["data"]
    assert [item["embedding"] for item in data] == [scene.vectors[text] for text in texts]

    with Http2Peer(scene.daemon) as peer:
        reply = peer.post("/rerank", json.dumps({"query": QUERY, "texts": texts}).encode())
    assert reply.status == 200, reply.body
    scores = {item["index"]: item["score"] for item in json.loads(reply.body)}
    assert scores == {index: scene.scores[text] for index, text in enumerate(texts)}


def invalid_http(scene, chance):
    whole = Addition(scene, chance).as_json()
    path, body, status = chance.choice(
        [
            (ADD, whole[: chance.randrange(len(whole))], 400),
            (ADD, whole.replace(b"FP32", b"INT8"), 400),
            (ADD, b'{"parameters":' + b"[" * 1000, 400),
            ("/v2/models/absent/infer", whole, 404),
            ("/v1/embeddings", b'{"input":"\xff"}', 400),
            ("/v1/embeddings", b'{"input":"a","model":"absent"}', 404),
        ]
    )
    with Http2Peer(scene.daemon) as peer:
        for reply in (scene.daemon.request("POST", path, body), peer.post(path, body)):
            assert reply.status == status, (path, reply.body)
            assert reply.error

    with Peer(scene.daemon, b"\1" + chance.randbytes(100)) as peer:
        assert_refused(peer.reply(), 400)
    with Peer(scene.daemon, post(ADD, b"", {"Content-Length": 1 << 40})) as peer:
        assert_refused(peer.reply(), 413, "--max-body-bytes")


def invalid_grpc(scene, chance):
    with stub_of(scene.daemon) as stub:
        assert_fails(stub.ModelInfer, infer_request("absent"), Code.NOT_FOUND, "absent")
        assert_fails(stub.ModelInfer, infer_request("m", (2, 4)), Code.INVALID_ARGUMENT, "'x'")

    cut = Addition(scene, chance).as_message().SerializeToString()[: -chance.randint(1, 11)]
    with Http2Peer(scene.daemon) as peer:
        assert peer.call(INFER, framed(cut)).grpc_status != 0


def slow_but_steady(scene, chance):
    addition = Addition(scene, chance)
    request = addition.as_binary()
    cuts = [0, chance.randint(1, 40), *sorted(chance.sample(range(41, len(request)), 4))]
    with Peer(scene.daemon) as peer:
        for start, end in zip(cuts, [*cuts[1:], None], strict=True):
            peer.send(request[start:end])
            time.sleep(0.02)
        addition.check_binary(peer.reply())

    addition = Addition(scene, chance, rows=100)
    with Http2Peer(scene.daemon, window=64) as peer:
        addition.check_json(peer.post(ADD, addition.as_json()))


def stalling(scene, chance):
    daemon, request = scene.daemon, Addition(scene, chance).as_binary()
    with (
        Peer(daemon, Addition(scene, chance, rows=500_000).as_binary()),  # never reads
        Http2Peer(daemon, makes_room=False, window=1) as shut,
        Peer(daemon, request[:20]) as in_headers,
        Peer(daemon, request[:-1]) as in_body,
    ):
        shut.send(shut.open(ADD), Addition(scene, chance).as_json())
        assert_refused(in_headers.reply(), 408, "--header-timeout")
        assert_refused(in_body.reply(), 408, "--body-timeout")


def leave(peer, chance):
    """Arranges that it closes after a moment or at once, and in good order or with a reset."""
    time.sleep(chance.choice([0, 0, 0.001, 0.005]))
    peer.socket.setsockopt(
        socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", chance.randrange(2), 0)
    )


def vanishing(scene, chance):
    def all_or_part(data):
        return data[: chance.choice([None, chance.randrange(len(data))])]

    addition, texts = Addition(scene, chance), json.dumps({"inputs": [LONG] * 8}).encode()
    for request in (addition.as_binary(), post("/embed", texts)):
        with Peer(scene.daemon, all_or_part(request)) as peer:
            leave(peer, chance)

    with Http2Peer(scene.daemon) as peer:
        call = peer.send(peer.open_call(INFER), framed(addition.as_message()))
        peer.send(peer.open("/embed"), all_or_part(texts), end=chance.random() < 0.5)
        if chance.random() < 0.5 and not peer.streams[call].has_ended:
            peer.reset(call)
        leave(peer, chance)

    upload = post("/admin/models/m", adder(0, 100_000), {"Host": "localhost"})
    with scene.daemon.connect(scene.daemon.admin_address) as sock:
        sock.sendall(upload.replace(b"POST", b"PUT", 1)[: chance.randrange(len(upload))])


def operator(scene, chance):
    daemon, version = scene.daemon, scene.version + 1
    if version % 3 == 0:
        assert daemon.admin("PUT", "models/m", adder(version)).json()["version"] == str(version)
    else:
        put(scene.repository, "m", version)
        if version % 3 == 1:
            assert daemon.admin("POST", "models/m/reload").json()["version"] == str(version)
        else:
            rescan(daemon)
    scene.version = version
    shutil.rmtree(scene.repository / "m" / str(version - 1))

    assert daemon.admin("PUT", "models/m", b"junk").status == 400
    assert daemon.admin("POST", "models/reranker/reload").status == 200
    assert daemon.request("GET", "/v2/health/ready").status == 200
    time.sleep(chance.uniform(0, 0.1))


CLIENTS = [
    *(valid_http1, valid_http2, valid_grpc, valid_texts) * 2,
    *(invalid_http, invalid_grpc, slow_but_steady, stalling, vanishing, operator),
]


def run_round(scene, number):
    """Returns how many visits each kind of client made."""

    def keep_visiting(place, client):
        chance, count = random.Random(f"{number} {place}"), 0
        try:
            while time.monotonic() < end and not has_failed.is_set():
                client(scene, chance)
                count += 1
        except BaseException:
            has_failed.set()
            raise
        return Counter({client.__name__: count})

    end, has_failed = time.monotonic() + SECONDS / ROUNDS, threading.Event()
    with ThreadPoolExecutor(len(CLIENTS)) as pool:
        return sum(pool.map(keep_visiting, range(len(CLIENTS)), CLIENTS), Counter())


@dataclass
class Rest:
    """The state after a round, once its clients have gone."""

    visits: Counter
    resident_bytes: int
    descriptors: int
    files: list


def come_to_rest(scene, visits):
    daemon = scene.daemon
    with Peer(daemon) as last:

        def is_alone():
            last.send(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
            return b"\ntensord_open_connections 1\n" in last.reply().body

        wait_for_no_memory_held(daemon)
        rescan(daemon)  # changes run in turn, so those before it are over
        wait_until(is_alone, "connections to close")
        files = [path.name for path in scene.repository.rglob("*") if path.is_file()]
        return Rest(
            visits, daemon.resident_bytes(), len(os.listdir(f"/proc/{daemon.pid}/fd")), files
        )


@pytest.fixture(scope="module")
def soak(tmp_path_factory):
    repository = tmp_path_factory.mktemp("soak")
    put(repository, "m")
    flags = *model_flags(EMBEDDER, "reranker"), *TIMEOUTS
    with serve(repository, *flags) as daemon:
        scene = Scene(daemon, repository)
        rests = [come_to_rest(scene, run_round(scene, number)) for number in range(ROUNDS)]
    print(*rests, sep="\n")
    return rests, daemon.log()


@pytest.mark.threads
def test_every_client_is_answered_rightly_and_nothing_is_left_open(soak):
    rests, log = soak
    for rest in rests:
        assert set(rest.visits) == {client.__name__ for client in CLIENTS}
        assert (rest.descriptors, rest.files) == (rests[0].descriptors, ["model.onnx"])
    assert "error:" not in log


@pytest.mark.unsanitized
def test_memory_is_flat_after_the_first_rounds(soak):
    sizes = [rest.resident_bytes for rest in soak[0]]
    assert min(sizes[-2:]) - max(sizes[:2]) < 4 << 20, sizes
