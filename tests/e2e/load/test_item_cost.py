"""--max-item-flops: what would compute for hours is refused, and ordinary work is not."""

import gzip
import json
import re

import numpy as np
import pytest
from daemon import Daemon
from rpcs import Code, client_of, make_input
from serving import infer, parse_model, refusal, save_model
from texts import EMBEDDER, LONG, model_flags
from tritonclient.utils import InferenceServerException
from wire import JSON_LENGTH, assert_refused, tensor

FLAG = "--max-item-flops"
DEFAULT = 5e14


def attend(daemon, queries, keys, size=1, **parameters):
    """Attention over zeros. The first two are each (heads, length)."""
    shapes = {"q": [1, *queries, size], "k": [1, *keys, size], "v": [1, *keys, size]}
    sizes = {name: 2 * int(np.prod(shape)) for name, shape in shapes.items()}
    inputs = [
        tensor(n, shapes[n], "FP16", parameters={"binary_data_size": sizes[n]}) for n in sizes
    ]
    request = {"inputs": inputs, "parameters": parameters | {"binary_data_output": True}}
    head = json.dumps(request).encode()
    body = gzip.compress(head + bytes(sum(sizes.values())), 1)
    headers = {"Content-Encoding": "gzip", JSON_LENGTH: len(head)}
    return daemon.request("POST", "/v2/models/attention/infer", body, headers)


def cost_in(message):
    return float(re.search(r"as long as (\S+) flops", message)[1])


@pytest.mark.parametrize(
    ("queries", "keys", "parameters"),
    [
        ((1, 3_000_000), (1, 3_000_000), {}),
        ((1_000_000, 1), (1, 1_000_000), {}),
        ((1, 1_000_000), (1, 1_000_000), {"dropout_p": 0.5}),
        ((1, 3_000_000), (1, 3_000_000), {"window_left": 8}),
    ],
)
def test_hours_of_attention_are_refused_by_default(daemon, queries, keys, parameters):
    assert_refused(attend(daemon, queries, keys, **parameters), 413, f"limit is 5e+14 ({FLAG})")


def test_a_window_makes_a_long_input_cheap():
    with Daemon(FLAG, "1e9") as daemon:
        long = (1, 20_000)
        assert_refused(attend(daemon, long, long), 413, FLAG)
        assert attend(daemon, long, long, window_left=8, causal=True).status == 200
        assert attend(daemon, long, long, window_left=8, window_right=8).status == 200


# Each spreads one number over an image of n by n, which takes no memory.
SPREAD = """m (float[1,1,1,1] x, int64[4] shape) => (float[a,b,c,d] y) {{
    image = Expand(x, shape)
    {}
}}"""
STRIDED = "<kernel_shape = [30000, 30000], strides = [100, 100]>"
SLOW_OPS = {
    "average": (f"y = AveragePool {STRIDED} (image)", 50_000),
    "power": (f"y = LpPool {STRIDED} (image)", 35_000),
    "maximum": ("y = ReduceMax(image)", 1_000_000),
    "sort": ("y, places = TopK(image, two)", 1_000_000),
    "einsum": ('y = Einsum <equation = "abij,abjk->abik"> (image, image)', None),
    "overflow": (f"y = LpPool {STRIDED} (image)", 500_000),
}


@pytest.fixture(scope="module")
def spreading(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spreading")
    flags = []
    for name, (text, _) in SLOW_OPS.items():
        model = parse_model(SPREAD.format(text), two=np.array([2]))
        flags += ["--model", save_model(folder, name, model)]
    with Daemon(*flags) as daemon, daemon.client() as client:
        yield client


def image(side):
    return {"x": np.ones((1, 1, 1, 1), np.float32), "shape": np.array([1, 1, side, side])}


@pytest.mark.parametrize("name", [name for name, (_, side) in SLOW_OPS.items() if side])
def test_ops_that_are_not_products_count_by_their_time(spreading, name):
    assert FLAG in refusal(spreading, name, image(SLOW_OPS[name][1]), 413)


def test_an_einsum_costs_at_least_its_products(tmp_path):
    model = parse_model(SPREAD.format(SLOW_OPS["einsum"][0]))
    path = save_model(tmp_path, "m", model)
    with Daemon("--model", path, FLAG, "1e9") as daemon, daemon.client() as client:
        assert (infer(client, "m", image(100))["y"] == 100).all()
        assert 2e9 < cost_in(refusal(client, "m", image(1000), 413)) < 4e9


def test_the_limit_is_for_each_row_and_not_for_the_request(tmp_path):
    model = parse_model(
        "m (float[n,256] x) => (float[n,256] y) { y = MatMul(x, w) }",
        w=np.ones((256, 256), np.float32),
    )
    path = save_model(tmp_path, "m", model)
    with Daemon("--model", path, FLAG, "1e6") as daemon, daemon.client() as client:
        assert (infer(client, "m", {"x": np.ones((1000, 256), np.float32)})["y"] == 256).all()


@pytest.mark.parametrize(
    ("weights", "layers", "heads", "tokens"),
    [(0.6e9, 28, 16, 32768), (8e9, 36, 32, 8192)],
)
def test_the_default_admits_a_long_text_on_a_large_embedder(weights, layers, heads, tokens):
    """These are Qwen3-Embedding's sizes. All but attention is put at twice its products' flops."""
    with Daemon(FLAG, 1) as daemon:
        head = cost_in(attend(daemon, (1, tokens), (1, tokens), 128, causal=True).error)
    assert layers * heads * head + 2 * (2 * weights * tokens) < DEFAULT


def test_every_api_refuses_in_a_way_that_is_not_retried():
    with Daemon(*model_flags(EMBEDDER), FLAG, 1) as daemon, client_of(daemon) as client:
        assert_refused(daemon.request("POST", "/embed", {"inputs": ["a", LONG]}), 413, FLAG)

        reply = daemon.request("POST", "/v1/embeddings", {"model": EMBEDDER, "input": "a"})
        assert reply.status == 413
        assert FLAG in reply.json()["error"]["message"]

        with pytest.raises(InferenceServerException, match=FLAG) as caught:
            client.infer("softmax", [make_input("x", np.ones(9, np.float32))])
        assert caught.value.status() == str(Code.RESOURCE_EXHAUSTED)
