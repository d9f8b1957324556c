"""What OpenTelemetry costs, on the smallest useful request, where it weighs the most."""

import re
import tempfile
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import Row, Server, alternate, rate_row, selection, tensord, wrk
from small_requests import FLOATS, JSON_HEADER


class Sink(BaseHTTPRequestHandler):
    """A collector that drops what it gets: a real one would take its share of the cores."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


@contextmanager
def sink() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Sink) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def count_spans(server: Server, kind: str) -> int:
    with urllib.request.urlopen(f"http://{server.address}/metrics") as page:
        return int(re.findall(rf"(?m)^tensord_spans_{kind}_total (\d+)", page.read().decode())[0])


def rate(server: Server, folder: Path) -> float:
    url = f"http://{server.address}/v2/models/softmax/infer"
    return wrk(url, folder, JSON_HEADER + FLOATS, Inference_Header_Content_Length=len(JSON_HEADER))


def cost() -> Iterator[Row]:
    for ratio, target in (0.01, 0.98), (1, None):
        work = f"softmax of 128 floats, {ratio:.0%} of requests traced"
        if not selection.wants(work):
            continue

        with tempfile.TemporaryDirectory() as name, sink() as endpoint:
            variables = {
                "no_proxy": "*",
                "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
                "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
                "OTEL_TRACES_SAMPLER_ARG": str(ratio),
                "OTEL_BSP_MAX_QUEUE_SIZE": "65536",
            }
            with tensord(variables=variables) as traced, tensord() as plain:
                ours, theirs = (partial(rate, server, Path(name)) for server in (traced, plain))
                figures = alternate(ours, theirs, 21)
                exported, dropped = (count_spans(traced, kind) for kind in ("exported", "dropped"))

        # Dropping spans would be a cheap way to win.
        if exported == 0 or (target and dropped):
            raise RuntimeError(f"{exported} spans were exported, and {dropped} dropped")
        row = rate_row(work, "tensord with tracing off", figures)
        lost = f", {dropped / (exported + dropped):.0%} of spans dropped" if dropped else ""
        yield replace(row, ours=row.ours + lost, target=target)
