"""Fourier transforms against NumPy's, and random numbers against ONNX Runtime's."""

import numpy as np
import pytest
from daemon import Daemon
from serving import (
    infer,
    parse_model,
    queued_together,
    refusal,
    run_session,
    runtime_session,
    same_bits,
    save_model,
)
from wire import one_stream_flags

RNG = np.random.default_rng(0)
ROWS = "float[n,w] x"
SEEDED = {
    "normal": (ROWS, "y = RandomNormalLike<seed=7.0, mean=1.0, scale=2.0>(x)"),
    "wide-normal": (ROWS, "y = RandomNormalLike<seed=0.0, dtype=11>(x)"),
    "uniform": (ROWS, "y = RandomUniformLike<seed=3.5, low=-1.0, high=4.0>(x)"),
    "wide-uniform": (ROWS, "y = RandomUniformLike<seed=123456.0, dtype=11>(x)"),
    "fixed-normal": (ROWS, "r = RandomNormal<seed=1.0, shape=[3,1,1]>() y = Mul(r, x)"),
    "fixed-uniform": (ROWS, "r = RandomUniform<seed=1.0, shape=[3,1,1]>() y = Mul(r, x)"),
    "multinomial": (ROWS, "y = Multinomial<seed=5.0, sample_size=9>(x)"),
    "dropout": (
        ROWS,
        "r = Constant<value_float=0.3>() t = Constant<value=bool{1}>() "
        "y, m = Dropout<seed=11>(x, r, t)",
    ),
}
GRAPHS = SEEDED | {
    "unseeded": (ROWS, "a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)"),
    "unseeded-constant": (ROWS, "y = RandomUniform<shape=[8]>()"),
    "looped": (
        "int64 count",
        "t = Constant<value=bool{1}>() "
        "y = Loop(count, t) <body = b (int64 i, bool c) => (bool d, float[4] r) "
        "{ d = Identity(c) r = RandomUniform<seed=1.0, shape=[4]>() }>",
    ),
    "bernoulli": (ROWS, "y = Bernoulli<seed=1.0>(x)"),
    "fft": ("double[n,w,2] x", "y = DFT(x)"),
    "ifft": ("double[n,w,2] x", "y = DFT<inverse=1>(x)"),
    "rfft": ("double[n,w,1] x, int64 size", "y = DFT<onesided=1>(x, size)"),
    "irfft": ("double[n,w,2] x, int64 size", "y = DFT<onesided=1, inverse=1>(x, size)"),
    "along": ("float[n,h,w,1] x, int64 axis", "y = DFT(x, , axis)"),
    "stft": ("float[n,w,1] x, int64 step, int64 size", "y = STFT(x, step, , size)"),
}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signals")
    paths = {}
    for name, (inputs, body) in GRAPHS.items():
        model = parse_model(f"g ({inputs}) => (float[] y) {{ {body} }}", 20)
        model.graph.output[0].ClearField("type")
        paths[name] = save_model(folder, name, model)
    return paths


@pytest.fixture(scope="module")
def server(paths, tmp_path_factory):
    flags = [flag for path in paths.values() for flag in ("--model", path)]
    with Daemon(*flags, *one_stream_flags(tmp_path_factory.mktemp("stream"))) as daemon:
        yield daemon


def parts(z):
    return np.stack([z.real, z.imag], -1)


# Each radix, a prime that needs the chirp at both of its sizes, and rows past a thread's scratch.
@pytest.mark.parametrize("size", [1, 2, 3, 8, 20, 31, 37, 53, 400, 2 * 3 * 7 * 11, 40_000, 40_009])
def test_transforms_of_any_length(server, size):
    x = RNG.standard_normal((3, size, 2))
    z = x[..., 0] + 1j * x[..., 1]
    with server.client() as client:

        def check(model, expected, **inputs):
            got = infer(client, model, {name: np.array(each) for name, each in inputs.items()})["y"]
            np.testing.assert_allclose(got, expected, 0, 1e-13 * abs(expected).max(), strict=True)

        check("fft", parts(np.fft.fft(z)), x=x)
        check("ifft", parts(np.fft.ifft(z)), x=x)
        for n in [size // 2 + 1, size, 2 * size + 1]:
            check("rfft", parts(np.fft.rfft(z.real, n)), x=x[..., :1], size=n)
            check("irfft", np.fft.irfft(z, n)[..., None], x=x, size=n)


@pytest.mark.parametrize("axis", [0, 1, 2, -2, -4])
def test_a_request_names_the_axis(server, axis):
    x = RNG.standard_normal((3, 4, 5, 1), np.float32)
    got = infer(server.client(), "along", {"x": x, "axis": np.array(axis)})["y"]
    np.testing.assert_allclose(got, parts(np.fft.fft(x[..., 0], axis=axis % 4)), 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("model", "shape", "numbers", "message"),
    [
        ("along", (1, 2, 3, 1), {"axis": 3}, "cannot be transformed"),
        ("along", (1, 2, 3, 1), {"axis": -5}, "an axis is out of range"),
        ("along", (1, 0, 3, 1), {"axis": 1}, "length must be at least 1"),
        ("stft", (1, 8, 1), {"step": 0, "size": 4}, "length and step must be at least 1"),
        ("stft", (1, 8, 1), {"step": 1, "size": 9}, "at least as long as a frame"),
    ],
)
def test_numbers_that_do_not_fit(server, model, shape, numbers, message):
    inputs = {name: np.array(number) for name, number in numbers.items()}
    assert message in refusal(server.client(), model, {"x": np.ones(shape, np.float32), **inputs})


@pytest.mark.parametrize("name", SEEDED)
def test_a_seed_gives_each_request_onnx_runtimes_first_draws(name, paths, server):
    requests = [{"x": RNG.standard_normal(shape, np.float32)} for shape in [(1, 7), (30, 101)] * 2]
    with server.client() as client:
        alone = [infer(client, name, inputs) for inputs in requests]
    for inputs, got in zip(requests, alone, strict=True):
        expected = run_session(runtime_session(paths[name]), inputs)["y"]
        np.testing.assert_allclose(got["y"], expected, 1e-6, 1e-6, strict=True)

    calls = [lambda client, inputs=inputs: infer(client, name, inputs) for inputs in requests]
    assert all(map(same_bits, queued_together(server, name, calls), alone))


@pytest.mark.parametrize("name", ["unseeded", "unseeded-constant"])
def test_without_a_seed_each_request_draws_anew(name, server):
    inputs = {"x": np.zeros((2, 4), np.float32)}
    replies = queued_together(server, name, [lambda client: infer(client, name, inputs)] * 3)
    assert len({reply["y"].tobytes() for reply in replies}) == 3


def test_without_a_seed_each_node_draws_its_own(server):
    y = infer(server.client(), "unseeded", {"x": np.zeros((100, 1000), np.float32)})["y"]
    assert abs(y.mean()) < 0.05
    assert abs(y.var() - 2) < 0.1


def test_with_a_seed_each_trip_of_a_loop_draws_its_own(paths, server):
    inputs = {"count": np.array(20)}
    first, second = (infer(server.client(), "looped", inputs) for _ in range(2))
    assert same_bits(first, second)
    assert len(np.unique(first["y"])) == 80

    expected = run_session(runtime_session(paths["looped"]), inputs)["y"]
    np.testing.assert_array_equal(first["y"][0], expected[0])


def test_bernoulli_gives_1_with_the_inputs_chance(server):
    chances = np.float32([0, 0.1, 0.7, 1])
    y = infer(server.client(), "bernoulli", {"x": np.tile(chances, (10_000, 1))})["y"]
    assert set(y.ravel()) == {0, 1}
    np.testing.assert_allclose(y.mean(0), chances, 0.1)


def test_a_long_transform_of_no_rows_counts_as_work(paths):
    inputs = {"x": np.zeros((0, 1, 1)), "size": np.array(10**6)}
    with Daemon("--model", paths["rfft"], "--max-item-flops=1e8") as daemon:
        assert "--max-item-flops" in refusal(daemon.client(), "rfft", inputs, 413)
