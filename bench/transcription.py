"""Whisper against CTranslate2, on one window of a reading, greedily and at the same precision."""

import io
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import partial
from itertools import product
from pathlib import Path

import soundfile
from harness import ROOT, Row, pinned, race, seconds, selection, tensord
from huggingface_hub import snapshot_download
from openai import OpenAI
from remote import made, remote

MODEL = "openai/whisper-base"
READING = ROOT / "tests" / "fixtures" / "speech" / "reading.opus"
COMPUTE_TYPES = {"f32": "float32", "int8": "int8"}
ROUNDS = 5

# Of the words. Two roundings to bytes may hear one differently.
LEAST_AGREEMENT = {"f32": 1.0, "int8": 0.9}


def reading() -> bytes:
    soundfile.write(file := io.BytesIO(), *soundfile.read(READING), format="WAV")
    return file.getvalue()


def transcribe(client: OpenAI, file: bytes) -> str:
    return client.audio.transcriptions.create(model="m", file=("a.wav", file), language="en").text


def compare(work: str, source: Path, precision: str, threads: int) -> Row:
    converted = made("whisper-base-ctranslate2", "whisper_convert.py", source)
    flags = f"--model=m={source}", f"--precision={precision}", f"--threads={threads}"
    with (
        pinned(threads),
        tensord(*flags) as server,
        remote("whisper_transcribe.py", converted, COMPUTE_TYPES[precision], threads) as peer,
    ):
        file = reading()
        ours = partial(
            transcribe, OpenAI(base_url=f"http://{server.address}/v1", api_key="-"), file
        )
        texts = ours(), peer.call("answer", file)
        agreement = SequenceMatcher(None, texts[0].split(), texts[1].split()).ratio()
        assert agreement >= LEAST_AGREEMENT[precision], texts

        peers = {peer.call("name"): partial(peer.seconds, file)}
        return race(partial(seconds, ours), peers, ROUNDS).row(work, target=1.2)


def speed() -> Iterator[Row]:
    source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
    for precision, threads in product(COMPUTE_TYPES, (1, 2)):
        work = f"Whisper base in {precision}, 25 s of speech" + ", 2 threads" * (threads > 1)
        if selection.wants(work):
            yield compare(work, source, precision, threads)
