"""Configurations of ensembles and of stateful models, and calls to them."""

import queue
from contextlib import contextmanager

import numpy as np
import tritonclient.grpc as triton
from daemon import PATIENCE_S
from repositories import put
from rpcs import client_of, make_input
from serving import parse_model


def port(kind, name, dims="3", data_type="FP32", more=""):
    return f'{kind} {{ name: "{name}" data_type: TYPE_{data_type} dims: [{dims}] {more} }}\n'


def step(model, inputs, outputs, version=-1):
    """Each map is "PORT=TENSOR PORT=TENSOR"."""
    entries = [
        '{} {{ key: "{}" value: "{}" }}'.format(field, *pair.split("="))
        for field, pairs in (("input_map", inputs), ("output_map", outputs))
        for pair in pairs.split()
    ]
    return f'step {{ model_name: "{model}" model_version: {version} {" ".join(entries)} }}\n'


X_TO_Y = "max_batch_size: 8\n" + port("input", "x") + port("output", "y")


def ensemble(*steps, ports=X_TO_Y):
    return f'platform: "ensemble"\n{ports}ensemble_scheduling {{\n{"".join(steps)}}}\n'


def chain(*models):
    """Each takes the `y` of the one before as its `x`."""
    names = ["x", *(f"t{i}" for i in range(1, len(models))), "y"]
    return ensemble(*(step(m, f"x={names[i]}", f"y={names[i + 1]}") for i, m in enumerate(models)))


def put_ensemble(repository, name, config):
    folder = repository / name
    (folder / "1").mkdir(parents=True, exist_ok=True)
    (folder / ".config").write_text(config)
    (folder / ".config").rename(folder / "config.pbtxt")
    return folder


def fold_model(factor=3):
    """Folds each request into a state, so that the result tells their order."""
    text = """fold (int64[batch, n] x, int64[batch, 1] before)
        => (int64[batch, 1] y, int64[batch, 1] after) {
        scaled = Mul(before, factor)
        total = ReduceSum(x, axes)
        sum = Add(scaled, total)
        after = Mod(sum, modulus)
        y = Identity(after) }"""
    return parse_model(
        text, factor=np.int64(factor), modulus=np.int64(1_000_003), axes=np.int64([1])
    )


def folded(values, factor=3, state=0):
    """What that model answers to each."""
    return [state := (state * factor + value) % 1_000_003 for value in values]


def fold_config(more="", idle_us=600_000_000):
    return f"""max_batch_size: 8
sequence_batching {{
  max_sequence_idle_microseconds: {idle_us}
  state {{ input_name: "before" output_name: "after" data_type: TYPE_INT64 dims: [1] }}
  {more}
}}
"""


def put_fold(repository, name="fold", version=1, factor=3, **options):
    return put(repository, name, version, fold_model(factor), fold_config(**options))


def number(value, width=1):
    """An input for that model, whose elements add up to the value."""
    array = np.zeros((1, width), np.int64)
    array[0, 0] = value
    return [make_input("x", array, "INT64")]


def send(client, model, sequence, value, start=False, end=False, **options):
    """One request through the stock gRPC client."""
    marks = {"sequence_id": sequence, "sequence_start": start, "sequence_end": end}
    return int(client.infer(model, number(value), **marks, **options).as_numpy("y")[0, 0])


@contextmanager
def stream_to(daemon):
    """Gives a stock client whose stream is open, and a function for its next result or error."""
    replies = queue.Queue()
    with client_of(daemon, triton) as client:
        client.start_stream(lambda result, error: replies.put(error or result))
        yield client, lambda: replies.get(timeout=PATIENCE_S)
