"""The server's own cost: the smallest useful request, against a web server's fixed reply."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import Row, alternate, free_port, peer_server, rate_row, tensord, wrk

NGINX_CONFIG = """
daemon off; worker_processes 1; pid {folder}/nginx.pid; events {{}}
http {{
    access_log off; keepalive_requests 100000000;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{ listen 127.0.0.1:{port}; location / {{ return 200 "ok"; }} }}
}}
"""

X = {"name": "x", "shape": [128], "datatype": "FP32", "parameters": {"binary_data_size": 512}}
JSON_HEADER = json.dumps({"inputs": [X], "parameters": {"binary_data_output": True}}).encode()
FLOATS = np.linspace(-1, 1, 128, dtype=np.float32).tobytes()


def rate() -> Iterator[Row]:
    body = JSON_HEADER + FLOATS
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        config = folder / "nginx.conf"
        config.write_text(NGINX_CONFIG.format(folder=folder, port=port))

        command = ["/usr/sbin/nginx", "-e", "stderr", "-c", str(config)]
        with tensord() as server, peer_server(command, port) as nginx:
            url = f"http://{server.address}/v2/models/softmax/infer"
            figures = alternate(
                lambda: wrk(url, folder, body, Inference_Header_Content_Length=len(JSON_HEADER)),
                lambda: wrk(f"http://{nginx.address}/", folder),
                11,
            )
    yield rate_row(
        "softmax of 128 floats, 64 connections", "one nginx worker's fixed reply", figures
    )
