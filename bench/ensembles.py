"""Ensembles and sequences of tiny models, against the calls that a client would make itself."""

import http.client
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import onnx
from harness import Row, alternate, rate_row, run_wrk, tensord, wrk

WIDTH = 128
SEQUENCES = 1024

HEAD = '<ir_version: 10, opset_import: ["" : 18]>'
ROW = f"float[batch, {WIDTH}]"
STEP = f"{HEAD} step ({ROW} x) => ({ROW} y) {{ y = Tanh(x) }}"
CELL = f"""{HEAD} cell ({ROW} x, {ROW} h) => ({ROW} y, {ROW} hn) {{
    sum = Add(x, h)  hn = Tanh(sum)  y = Sigmoid(hn) }}"""

ENSEMBLE = f"""max_batch_size: 64
input {{ name: "x" data_type: TYPE_FP32 dims: {WIDTH} }}
output {{ name: "y" data_type: TYPE_FP32 dims: {WIDTH} }}
ensemble_scheduling {{ %s }}""" % " ".join(
    f'step {{ model_name: "{name}" input_map {{ key: "x" value: "{read}" }} '
    f'output_map {{ key: "y" value: "{written}" }} }}'
    for name, read, written in ("axs", "bst", "cty")
)
STATEFUL = """sequence_batching {
  max_sequence_idle_microseconds: 600000000 state { input_name: "h" output_name: "hn" } }"""

# Goes round the sequences. The body's %d is the id.
SCRIPT = f"""local requests, at = {{}}, 0
function init()
  for id = 1, {SEQUENCES} do
    requests[id] = wrk.format("POST", nil, nil, string.format([=[%s]=], id))
  end
end
function request() at = at %% {SEQUENCES} + 1 return requests[at] end
"""


def body(*inputs: str, **parameters: object) -> str:
    tensor = {"datatype": "FP32", "shape": [1, WIDTH], "data": [0.123456] * WIDTH}
    return json.dumps(
        {"inputs": [{"name": name} | tensor for name in inputs], "parameters": parameters}
    )


def write_repository(folder: Path) -> None:
    for name, text in {"a": STEP, "b": STEP, "c": STEP, "cell": CELL, "stateful": CELL}.items():
        (folder / name / "1").mkdir(parents=True)
        onnx.save(onnx.parser.parse_model(text), folder / name / "1/model.onnx")
    (folder / "stateful/config.pbtxt").write_text(STATEFUL)
    (folder / "ensemble").mkdir()
    (folder / "ensemble/config.pbtxt").write_text(ENSEMBLE)


def start_sequences(address: str) -> None:
    connection = http.client.HTTPConnection(address)
    for number in range(1, SEQUENCES + 1):
        start = body("x", sequence_id=number, sequence_start=True)
        connection.request("POST", "/v2/models/stateful/infer", start.encode())
        connection.getresponse().read()
    connection.close()


def rates() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_repository(folder / "models")
        script = folder / "sequences.lua"
        script.write_text(SCRIPT % body("x", sequence_id="ID").replace('"ID"', "%d"))

        with tensord("--model-repository", str(folder / "models")) as server:
            url = f"http://{server.address}/v2/models/%s/infer"
            figures = alternate(
                lambda: wrk(url % "ensemble", folder, body("x").encode()),
                lambda: wrk(url % "a", folder, body("x").encode()) / 3,
                5,
            )
            yield rate_row("an ensemble of three, 64 connections", "three calls each", figures)

            # Each run ends with requests in flight, and cancelling those ends their sequences.
            def stateful() -> float:
                start_sequences(server.address)
                return run_wrk(url % "stateful", f"--script={script}")

            figures = alternate(
                stateful, lambda: wrk(url % "cell", folder, body("x", "h").encode()), 5
            )
            work = f"{SEQUENCES:,} sequences, 64 connections"
            yield rate_row(work, "the state in each request and reply", figures)
