"""Recurrent networks and voices through the socket, against ONNX Runtime in process."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from harness import ROOT, Row, selection
from huggingface_hub import hf_hub_download
from onnx_peer import Floats, Inputs, Peer, all_sides, assert_close
from remote import made

THREADS = [(1, "1 thread"), (2, "2 threads")]
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PHONEMES = "ðə bˈɜːtʃ kənˈuː slˈɪd ɑːnðə smˈuːð plˈæŋks."  # noqa: RUF001


def words(count: int) -> Inputs:
    return {"ids": np.random.default_rng(count).integers(0, 10000, (1, count))}


def lstm() -> Iterator[Row]:
    mixed = [words(count) for count in np.random.default_rng(0).integers(20, 300, 16)]
    for units in (256, 512):
        for threads, label in THREADS:
            one = f"Two-layer LSTM of {units} units, one request of 128 steps, {label}"
            many = f"Two-layer LSTM of {units} units, 16 requests of 20 to 300 steps, {label}"
            if not (selection.wants(one) or selection.wants(many)):
                continue

            path = made(f"lstm-{units}.onnx", "export_lstm.py", units)
            with all_sides(path, [Peer("onnxruntime", path)], threads) as sides:
                if selection.wants(one):
                    yield sides.race([words(128)], repeats=5).row(one, target=1.1)
                if selection.wants(many):
                    yield sides.race_at_once(mixed).row(many, target=2.0)


def piper() -> tuple[str, Inputs]:
    """With no noise. A blank follows each phoneme."""
    config = json.loads(Path(hf_hub_download(PIPER[0], f"{PIPER[1]}.json")).read_text())
    ids = [config["phoneme_id_map"][each][0] for each in "_".join(f"^{PHONEMES}$")]
    scales = np.array([0, 1, 0], np.float32)
    inputs = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}
    return hf_hub_download(*PIPER), inputs


def kokoro() -> tuple[str, Inputs]:
    tokenizer = json.loads(Path(hf_hub_download(KOKORO, "tokenizer.json")).read_text())
    ids = [tokenizer["model"]["vocab"][each] for each in f"${PHONEMES}$"]
    inputs = {"input_ids": np.array([ids]), "style": noise(1, 256), "speed": np.ones(1, np.float32)}
    return hf_hub_download(KOKORO, "onnx/model.onnx"), inputs


def noise(*shape: int) -> Floats:
    return np.random.default_rng(0).normal(0, 0.05, shape).astype(np.float32)


def silero_file(name: str) -> str:
    return str(next(ROOT.glob(f".venv-peers/lib/*/site-packages/silero_vad/data/{name}.onnx")))


def silero_streams(count: int) -> tuple[str, Inputs]:
    inputs = {"input": noise(count, 576), "state": noise(2, count, 128), "sr": np.array(16000)}
    return silero_file("silero_vad"), inputs


def silero_recording() -> tuple[str, Inputs]:
    inputs = {"input": noise(313, 576), "h": noise(1, 1, 128), "c": noise(1, 1, 128)}
    return silero_file("silero_vad_16k_sequence"), inputs


def assert_same_length(ours: Floats, theirs: Floats) -> None:
    """Kokoro's waveform follows phases that are rounding noise. The tests compare the rest."""
    assert ours.shape == theirs.shape


# Each has its file and request, how often a round repeats that, and the test of its answer.
VOICES: dict[
    str, tuple[Callable[[], tuple[str, Inputs]], int, Callable[[Floats, Floats], None]]
] = {
    "piper (ljspeech-medium), one sentence": (piper, 3, assert_close),
    "Kokoro-82M, one sentence": (kokoro, 1, assert_same_length),
    "silero-vad, 10 s in one request": (silero_recording, 5, assert_close),
    "silero-vad, 32 ms of 32 streams in one request": (
        partial(silero_streams, 32),
        21,
        assert_close,
    ),
    "silero-vad, 32 ms of one stream": (partial(silero_streams, 1), 101, assert_close),
}


def voices() -> Iterator[Row]:
    for title, (prepare, repeats, assert_agreement) in VOICES.items():
        for threads, label in THREADS:
            if selection.wants(work := f"{title}, {label}"):
                path, inputs = prepare()
                with all_sides(path, [Peer("onnxruntime", path)], threads) as sides:
                    sides.assert_agreement = assert_agreement
                    yield sides.race([inputs], repeats, rounds=5).row(work, target=1.0)
