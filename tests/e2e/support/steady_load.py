"""Clients that never retry, and ask the model "minilm" at an address for one text's embedding.

For each line of input, it prints one once every client has had more answers. It fails as soon as a
client does. It is a program so that gRPC's own threads can be in another network namespace.
"""

import json
import os
import sys
import threading
import time
import traceback

import numpy as np
import tritonclient.grpc as triton
from daemon import PATIENCE_S, Daemon, wait_until
from rpcs import client_of, make_input
from wire import Peer, post


class Server:
    connect = Daemon.connect

    def __init__(self, address):
        self.address = address


def over_http(server, text, headers):
    """Keeps a connection until a reply says that it ends."""
    while True:
        with Peer(server) as peer:
            is_open = True
            while is_open:
                peer.send(post("/embed", json.dumps({"inputs": text}).encode(), headers))
                reply = peer.reply()
                assert reply.status == 200, reply.body
                yield reply.json()
                is_open = reply.headers["Connection"] != "close"


def over_grpc(server, text):
    client = client_of(server, triton)
    inputs = [make_input("text", np.array([text.encode()], object), "BYTES")]
    while True:
        yield client.infer("minilm", inputs, client_timeout=PATIENCE_S).as_numpy("embedding")


def main(address, text, expected):
    def work(client):
        try:
            for embeddings in client:
                np.testing.assert_allclose(embeddings, [expected], rtol=0, atol=1e-4)
                counts[client] += 1
                time.sleep(0.005)
        except Exception:
            traceback.print_exc()
            os._exit(1)

    server = Server(address)
    clients = [over_http(server, text, headers) for headers in ({}, {"Connection": "close"})]
    counts = dict.fromkeys([*clients, over_grpc(server, text)], 0)
    for client in counts:
        threading.Thread(target=work, args=(client,), daemon=True).start()

    for _ in sys.stdin:
        goals = {client: count + 10 for client, count in counts.items()}
        wait_until(lambda goals=goals: all(counts[c] >= goals[c] for c in counts), "answers")
        print("answered", flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]))
