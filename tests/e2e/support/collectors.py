"""OpenTelemetry collectors on loopback, which read what they get with the project's own schema."""

import gzip
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from daemon import PATIENCE_S, wait_until
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)


def attributes_of(message):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in message.attributes}


class Collector:
    """It refuses a request with each of `refusals` in turn, and answers none while it is shut."""

    def __init__(self):
        self.requests, self.headers, self.refusals = [], [], []
        self.response = ExportTraceServiceResponse()
        self.is_open = threading.Event()
        self.is_open.set()

    def take(self, request, headers):
        """Returns the refusal, if there is one."""
        self.headers.append({name.lower(): value for name, value in headers})
        self.is_open.wait(PATIENCE_S)
        if self.refusals:
            return self.refusals.pop(0)
        self.requests.append(request)
        return None

    def environment(self, **more):
        """For a daemon that sends each trace here at once. The names lack their OTEL_."""
        variables = {
            "EXPORTER_OTLP_ENDPOINT": self.url,
            "EXPORTER_OTLP_PROTOCOL": self.protocol,
            "BSP_SCHEDULE_DELAY": 0,
        }
        return {"no_proxy": "*"} | {f"OTEL_{k}": str(v) for k, v in (variables | more).items()}

    def spans(self):
        return [
            span
            for request in self.requests
            for resource in request.resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]

    def trace(self, trace_id):
        """Its spans, once they have come. The request's own is the first."""
        return wait_until(
            lambda: [span for span in self.spans() if span.trace_id.hex() == trace_id], "the trace"
        )


class HttpCollector(Collector):
    """Its port is taken from the start, but refuses connections until it is entered."""

    protocol = "http/protobuf"

    def __init__(self, certificates=None):
        super().__init__()
        collector = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                assert self.path == "/v1/traces"
                assert self.headers["Content-Type"] == "application/x-protobuf"
                if self.headers["Content-Encoding"] == "gzip":
                    body = gzip.decompress(body)
                request = ExportTraceServiceRequest.FromString(body)
                status = collector.take(request, self.headers.items()) or 200

                answer = collector.response.SerializeToString()
                with suppress(ConnectionError):
                    self.send_response(status)
                    self.send_header("Content-Length", str(len(answer)))
                    self.end_headers()
                    self.wfile.write(answer)

            def log_message(self, *words):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server.server_bind()
        self.url = f"{'https' if certificates else 'http'}://127.0.0.1:{self.server.server_port}"
        if certificates:
            tls = ssl.create_default_context(
                ssl.Purpose.CLIENT_AUTH, cafile=certificates / "root.pem"
            )
            tls.verify_mode = ssl.CERT_REQUIRED
            tls.load_cert_chain(certificates / "first.pem", certificates / "first.key")
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)

    def __enter__(self):
        self.server.server_activate()
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.is_open.set()
        self.server.shutdown()
        self.server.server_close()


class GrpcCollector(Collector):
    protocol = "grpc"

    def __init__(self, certificates=None):
        super().__init__()
        self.server = grpc.server(ThreadPoolExecutor(2))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, self.server)
        if certificates:
            key, chain, root = (
                (certificates / name).read_bytes()
                for name in ("first.key", "first.pem", "root.pem")
            )
            tls = grpc.ssl_server_credentials([(key, chain)], root, require_client_auth=True)
            self.url = f"https://127.0.0.1:{self.server.add_secure_port('127.0.0.1:0', tls)}"
        else:
            self.url = f"http://127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"

    def Export(self, request, context):
        if refusal := self.take(request, context.invocation_metadata()):
            context.abort(refusal, "not now")
        return self.response

    def __enter__(self):
        self.server.start()
        return self

    def __exit__(self, *exception):
        self.is_open.set()
        self.server.stop(None).wait()
