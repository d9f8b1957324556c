"""Whisper against CTranslate2, on one window of a reading, greedily and at the same precision."""

import io
from collections.abc import Iterator
from contextlib import ExitStack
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

# Its products use AVX-512 by themselves, and its other kernels only if told to.
ISAS = ["", "AVX512"] if "avx512bw" in Path("/proc/cpuinfo").read_text() else [""]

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
    settings = converted, COMPUTE_TYPES[precision], threads
    with pinned(threads), tensord(*flags) as server, ExitStack() as stack:
        peers = [
            stack.enter_context(remote("whisper_transcribe.py", *settings, isa)) for isa in ISAS
        ]
        file = reading()
        ours = partial(
            transcribe, OpenAI(base_url=f"http://{server.address}/v1", api_key="-"), file
        )

        words = ours().split()
        for text in (peer.call("answer", file) for peer in peers):
            agreement = SequenceMatcher(None, words, text.split()).ratio()
            assert agreement >= LEAST_AGREEMENT[precision], (words, text)

        theirs = {peer.call("name"): partial(peer.seconds, file) for peer in peers}
        return race(partial(seconds, ours), theirs, ROUNDS).row(work, target=1.2)


def speed() -> Iterator[Row]:
    source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
    for precision, threads in product(COMPUTE_TYPES, (1, 2)):
        work = f"Whisper base in {precision}, 25 s of speech" + ", 2 threads" * (threads > 1)
        if selection.wants(work):
            yield compare(work, source, precision, threads)
