"""A model with thousands of inputs and outputs, each found by its name."""

import numpy as np
import pytest
import tritonclient.grpc
from onnx import TensorProto, helper
from repositories import put, serve
from rpcs import client_of, make_input
from wire import assert_refused, tensor

COUNT = 2000
ORDER = [int(i) for i in np.random.default_rng(0).permutation(COUNT)]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """y<i> is -x<i>. The model "shown" has only the odd outputs, in another order, as [1,1]."""
    inputs, outputs = (
        [helper.make_tensor_value_info(f"{side}{i}", TensorProto.FLOAT, [1]) for i in range(COUNT)]
        for side in "xy"
    )
    nodes = [helper.make_node("Neg", [f"x{i}"], [f"y{i}"]) for i in range(COUNT)]
    graph = helper.make_graph(nodes, "negations", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    shown = [
        f'output {{ name: "y{i}" dims: [1,1] reshape {{ shape: 1 }} }}' for i in ORDER if i % 2
    ]

    folder = tmp_path_factory.mktemp("ports")
    put(folder, "plain", model=model)
    put(folder, "shown", model=model, config="\n".join(shown))
    # Memory that grew with the square of the outputs would pass this limit.
    with serve(folder, "--max-inflight-bytes", "16MiB") as daemon:
        yield daemon


def over_http(daemon, model, outputs):
    inputs = [tensor(f"x{i}", [1], data=[i]) for i in ORDER]
    body = {"inputs": inputs, "outputs": outputs}
    return daemon.request("POST", f"/v2/models/{model}/infer", body)


def pairs(reply):
    return [(output["name"], *output["data"]) for output in reply.json()["outputs"]]


@pytest.mark.parametrize(
    ("model", "asked", "given"),
    [
        ("plain", [], range(COUNT)),
        ("plain", ORDER[::-1], ORDER[::-1]),
        ("shown", [], [i for i in ORDER if i % 2]),
        ("shown", range(1, COUNT, 4), range(1, COUNT, 4)),
    ],
    ids=["plain", "plain-named", "shown", "shown-named"],
)
def test_each_output_is_the_one_of_its_name(served, model, asked, given):
    expected = [(f"y{i}", -i) for i in given]
    assert pairs(over_http(served, model, [{"name": f"y{i}"} for i in asked])) == expected

    inputs = [make_input(f"x{i}", np.float32([i])) for i in ORDER]
    outputs = [tritonclient.grpc.InferRequestedOutput(f"y{i}") for i in asked]
    with client_of(served) as client:
        reply = client.infer(model, inputs, outputs=outputs or None).get_response()
    values = np.frombuffer(b"".join(reply.raw_output_contents), np.float32)
    assert list(zip([output.name for output in reply.outputs], values, strict=True)) == expected
    assert reply.outputs[0].shape == ([1, 1] if model == "shown" else [1])


def test_each_can_be_classified(served):
    outputs = [{"name": f"y{i}", "parameters": {"classification": 1}} for i in ORDER if i % 2]
    expected = [(f"y{i}", f"-{i}.000000:0") for i in ORDER if i % 2]
    assert pairs(over_http(served, "shown", outputs)) == expected


def test_a_wrong_or_repeated_name_is_refused(served):
    assert_refused(over_http(served, "shown", [{"name": "y2"}]), 400, "has no output 'y2'")
    assert_refused(over_http(served, "plain", [{"name": "y2"}] * 2), 400, "asked for twice")
