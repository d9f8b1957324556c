"""Small unary gRPC calls, against our own HTTP/1 and against a grpcio server's fixed reply.

Run as a program with a port and a file that holds the reply, this is that grpcio server.
"""

import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from harness import Row, alternate, free_port, peer_server, rate_row, tensord
from small_requests import FLOATS, JSON_HEADER
from tritonclient.grpc import service_pb2, service_pb2_grpc

INFER = "/inference.GRPCInferenceService/ModelInfer"
IN_FLIGHT = 64
SECONDS = 2


def h2load(url: str, body: Path, reply_bytes: int, *options: str) -> float:
    """Requests a second. A gRPC failure is a 200 too, so the replies' bytes must add up as well."""
    command = ["h2load", f"--duration={SECONDS}", f"--data={body}", *options, url]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    done, succeeded = map(int, re.findall(r"(\d+) done, (\d+) succeeded", report)[0])
    received = int(re.findall(r"\((\d+)\) data", report)[0])
    if succeeded < max(done, 1) or received < succeeded * reply_bytes:
        raise RuntimeError(f"some requests failed:\n{report}")
    return succeeded / SECONDS


def rate() -> Iterator[Row]:
    x = {"name": "x", "datatype": "FP32", "shape": [128]}
    request = service_pb2.ModelInferRequest(
        model_name="softmax", inputs=[x], raw_input_contents=[FLOATS]
    ).SerializeToString()

    with tempfile.TemporaryDirectory() as name, tensord() as server:
        message, body, reply = (Path(name) / file for file in ("message", "body", "reply"))
        message.write_bytes(struct.pack(">BI", 0, len(request)) + request)
        body.write_bytes(JSON_HEADER + FLOATS)
        with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
            reply.write_bytes(channel.unary_unary(INFER)(request))

        def over_grpc(address: str, connections: int) -> float:
            return h2load(
                f"http://{address}{INFER}",
                message,
                reply.stat().st_size,
                f"--clients={connections}",
                f"--max-concurrent-streams={IN_FLIGHT // connections}",
                "--header=content-type: application/grpc",
                "--header=te: trailers",
            )

        def over_http1() -> float:
            url = f"http://{server.address}/v2/models/softmax/infer"
            header = f"--header=Inference-Header-Content-Length: {len(JSON_HEADER)}"
            return h2load(url, body, len(FLOATS), "--h1", f"--clients={IN_FLIGHT}", header)

        def rows(connections: int, peer_address: str) -> Iterator[Row]:
            def ours() -> float:
                return over_grpc(server.address, connections)

            work = f"gRPC softmax of 128 floats, {IN_FLIGHT} calls on {connections} connections"
            figures = alternate(ours, over_http1, 5)
            yield rate_row(work, f"tensord's HTTP/1, {IN_FLIGHT} connections", figures)
            figures = alternate(ours, lambda: over_grpc(peer_address, connections), 3)
            yield rate_row(work, "a grpcio Python server's fixed reply", figures)

        port = free_port()
        with peer_server([sys.executable, __file__, str(port), str(reply)], port) as peer:
            for connections in IN_FLIGHT, 4:
                yield from rows(connections, peer.address)


def serve_fixed_reply(port: str, path: str) -> None:
    reply = service_pb2.ModelInferResponse.FromString(Path(path).read_bytes())
    servicer = service_pb2_grpc.GRPCInferenceServiceServicer()
    servicer.ModelInfer = lambda request, context: reply

    # The handler never waits, so more threads would only contend for the interpreter.
    server = grpc.server(ThreadPoolExecutor(1))
    service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(servicer, server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    serve_fixed_reply(*sys.argv[1:])
