"""Public models that speak or that detect speech, against ONNX Runtime."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from daemon import Daemon
from serving import (
    hub_file,
    infer,
    queued_together,
    run_session,
    runtime_session,
    same_bits,
    save_model,
)
from speech import spoken
from wire import one_stream_flags

pytestmark = pytest.mark.full

ROOT = Path(__file__).parents[3]
FLOAT = onnx.TensorProto.FLOAT
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PHONEMES = ["həlˈoʊ wˈɜːld.", "ðə bˈɜːtʃ kənˈuː slˈɪd ɑːnðə smˈuːð plˈæŋks."]  # noqa: RUF001


def relative_error(got, expected):
    assert got.shape == expected.shape
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def piper_request(phonemes, noise=0.0, pace=1.0):
    """A blank follows each phoneme. The scales are the voice's noise, its pace, and that one's."""
    config = json.loads(Path(hub_file(PIPER[0], f"{PIPER[1]}.json")).read_text())
    ids = [config["phoneme_id_map"][each][0] for each in "_".join(f"^{phonemes}$")]
    return {
        "input": np.array([ids]),
        "input_lengths": np.array([len(ids)]),
        "scales": np.array([noise, pace, noise], np.float32),
    }


def test_piper_says_the_same_alone_in_a_batch_and_in_onnx_runtime(tmp_path):
    path = hub_file(*PIPER)
    session = runtime_session(path)
    requests = [piper_request(PHONEMES[0], pace=1.3), piper_request(PHONEMES[1])]
    calls = [lambda client, inputs=inputs: infer(client, "m", inputs) for inputs in requests]

    with Daemon(f"--model=m={path}", *one_stream_flags(tmp_path)) as daemon:
        together = queued_together(daemon, "m", calls)
        for inputs, call, got in zip(requests, calls, together, strict=True):
            assert same_bits(call(daemon.client()), got)
            assert relative_error(got["output"], run_session(session, inputs)["output"]) < 1e-3

        # Noise changes the sound, and how long each phoneme lasts.
        noisy = infer(daemon.client(), "m", piper_request(PHONEMES[1], noise=0.6))["output"]
        assert 0.7 < noisy.size / together[1]["output"].size < 1.5
        assert 0.5 < noisy.std() / together[1]["output"].std() < 2
        assert not same_bits({"output": noisy}, together[1])


def kokoro_request(phonemes):
    """The style stands in for a row of a voice's file."""
    tokenizer = json.loads(Path(hub_file(KOKORO, "tokenizer.json")).read_text())
    return {
        "input_ids": np.array([[tokenizer["model"]["vocab"][each] for each in f"${phonemes}$"]]),
        "style": np.random.default_rng(0).normal(0, 0.05, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }


def test_kokoro_agrees_with_onnx_runtime_on_both_sides_of_its_phases(tmp_path):
    """It takes the phases of a spectrum, which are rounding noise wherever that is near 0. So ONNX
    Runtime's own optimization levels give waveforms that are 50% apart. Here the pitch and the
    spectrum are outputs, and both sides are given the same spectrum to go on with."""
    model = onnx.load(hub_file(KOKORO, "onnx/model.onnx"))
    nodes = {node.name: node for node in model.graph.node}
    pitch = nodes["/decoder/decoder/generator/f0_upsamp/Resize"].input[0]
    spectrum = nodes["/decoder/decoder/generator/Concat_3"].output[0]
    for name in (pitch, spectrum):
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, FLOAT, None))

    inputs = kokoro_request(PHONEMES[0])
    expected = run_session(runtime_session(save_model(tmp_path, "m", model)), inputs)

    for node in model.graph.node:
        node.input[:] = ["given" if name == spectrum else name for name in node.input]
    model.graph.input.append(onnx.helper.make_tensor_value_info("given", FLOAT, [1, 22, "frames"]))
    with Daemon("--model", save_model(tmp_path, "m", model)) as daemon:
        got = infer(daemon.client(), "m", inputs | {"given": expected[spectrum]})

    assert relative_error(got[pitch], expected[pitch]) < 1e-4
    assert relative_error(got[spectrum][:, :11], expected[spectrum][:, :11]) < 1e-2  # magnitudes
    assert relative_error(got["waveform"], expected["waveform"]) < 1e-3


def silero_file(name):
    folders = list(ROOT.glob(".venv-peers/lib/*/site-packages/silero_vad/data"))
    if not folders:
        pytest.skip("silero-vad comes with .venv-peers, which scripts/test --full installs")
    return folders[0] / f"{name}.onnx"


def windows(rate):
    """A second of silence and three of speech, as 32 ms at a time with the 4 ms before them."""
    sound = np.r_[np.zeros(16000), spoken("reading")[:48000]][:: 16000 // rate].astype(np.float32)
    return np.lib.stride_tricks.sliding_window_view(sound, rate * 36 // 1000)[:: rate * 32 // 1000]


@pytest.mark.parametrize(
    ("name", "rate"), [("silero_vad", 16000), ("silero_vad", 8000), ("silero_vad_16k_op15", 16000)]
)
def test_silero_follows_a_stream_as_onnx_runtime_does(name, rate):
    session = runtime_session(silero_file(name))
    ours = theirs = {"stateN": np.zeros((2, 1, 128), np.float32)}
    chances = []

    with Daemon(f"--model=m={silero_file(name)}") as daemon, daemon.client() as client:
        for window in windows(rate):
            inputs = {"input": window[None].copy(), "sr": np.array(rate)}
            ours = infer(client, "m", inputs | {"state": ours["stateN"]})
            theirs = run_session(session, inputs | {"state": theirs["stateN"]})
            np.testing.assert_allclose(ours["output"], theirs["output"], 0, 1e-4, strict=True)
            chances.append(ours["output"].item())
    assert max(chances[:25]) < 0.5 < max(chances)  # its makers' threshold


def test_silero_takes_a_whole_recording_as_onnx_runtime_does():
    path = silero_file("silero_vad_16k_sequence")
    state = np.zeros((1, 1, 128), np.float32)
    inputs = {"input": windows(16000).copy(), "h": state, "c": state}

    with Daemon(f"--model=m={path}") as daemon:
        got = infer(daemon.client(), "m", inputs)
    for name, expected in run_session(runtime_session(path), inputs).items():
        np.testing.assert_allclose(got[name], expected, 1e-4, 1e-4, strict=True)
