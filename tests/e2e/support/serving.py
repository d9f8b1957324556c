"""Calls models through the stock client, and makes small ONNX files."""

import re
from concurrent.futures import ThreadPoolExecutor

import gevent
import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import tritonclient.http as triton
from daemon import wait_until
from huggingface_hub import hf_hub_download
from tritonclient.utils import InferenceServerException, np_to_triton_dtype
from wire import occupy

BF16 = np.dtype(ml_dtypes.bfloat16)


def infer(client, model, inputs, outputs=None, **parameters):
    """Arrays by name in, arrays by name out, all in binary."""
    tensors = []
    for name, array in inputs.items():
        datatype = "BF16" if array.dtype == BF16 else np_to_triton_dtype(array.dtype)
        tensors.append(triton.InferInput(name, array.shape, datatype).set_data_from_numpy(array))

    wanted = outputs and [triton.InferRequestedOutput(name) for name in outputs]
    reply = client.infer(model, tensors, outputs=wanted, parameters=parameters)
    return {
        output["name"]: reply.as_numpy(output["name"]).reshape(output["shape"])
        for output in reply.get_response()["outputs"]
    }


def refusal(client, model, inputs, status=400, **options):
    """The message with which a request is refused."""
    with pytest.raises(InferenceServerException) as caught:
        infer(client, model, inputs, **options)
    assert caught.value.status() == str(status), caught.value.message()
    return caught.value.message()


def concurrently(daemon, calls, clients=64):
    """Runs each `call(client)`, from that many clients at once; the results are in order."""

    def work(first):
        try:
            with daemon.client() as client:
                return [call(client) for call in calls[first::clients]]
        finally:
            # The client gives each thread an event loop, whose descriptors would outlast it.
            gevent.get_hub().destroy(destroy_loop=True)

    with ThreadPoolExecutor(clients) as pool:
        shares = list(pool.map(work, range(clients)))
    return [shares[i % clients][i // clients] for i in range(len(calls))]


def queued_together(daemon, model, calls):
    """Runs the calls so that all wait in the queue at once, behind a request that is then dropped.

    The daemon needs `one_stream_flags`.
    """

    def waiting():
        return daemon.metric("nv_inference_pending_request_count", model=model)

    with ThreadPoolExecutor(1) as background:
        with occupy(daemon):
            results = background.submit(concurrently, daemon, calls, len(calls))
            wait_until(lambda: waiting() == len(calls) or results.done(), "the requests to queue")
        return results.result()


def same_bits(first, second):
    return first.keys() == second.keys() and all(
        first[name].shape == second[name].shape and first[name].tobytes() == second[name].tobytes()
        for name in first
    )


def plan_of(daemon, model):
    """The steps that a daemon with `--log-level debug` has logged, each as a dict."""
    lines = re.findall(rf"plan of {re.escape(model)}: step \d+ (.*) node=", daemon.log())
    return [dict(field.split("=", 1) for field in line.split(" ")[:4]) for line in lines]


def runtime_session(path):
    """ONNX Runtime on the same file, computing it as it is written."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(str(path), options)


def run_session(session, inputs):
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def parse_model(text, opset=18, **weights):
    """A model from a graph in ONNX's text syntax, with arrays as its initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {text}')
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def save_model(folder, name, model):
    path = folder / f"{name}.onnx"
    onnx.save(model, path)
    return path


def hub_file(repository, name):
    """A file of a public model, downloaded once. The test is skipped if that is not possible."""
    try:
        return hf_hub_download(repository, name)
    except OSError as error:
        pytest.skip(f"cannot download {repository}/{name}: {error}")


def texts(strings):
    """A BYTES tensor."""
    return np.array([string.encode() for string in strings], object)
