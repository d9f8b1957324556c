"""Times CTranslate2's Whisper in its own process: whisper_transcribe.py FOLDER TYPE THREADS [ISA].

A recording is decoded and turned into features before the clock starts. So what is timed is the
least that any server built on the library, such as faster-whisper, would have to do.
"""

import io
import os
import sys
from functools import cache, partial
from typing import Any

import ctranslate2
import soundfile
from answering import answer_calls, median_seconds
from tokenizers import Tokenizer
from transformers import WhisperFeatureExtractor

PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


@cache
def features_of(file: bytes) -> Any:
    samples, rate = soundfile.read(io.BytesIO(file), dtype="float32")
    return WhisperFeatureExtractor()([samples], sampling_rate=rate).input_features.copy()


class Peer:
    def __init__(self, folder: str, compute_type: str, threads: str, isa: str = "") -> None:
        self.isa = isa
        if isa:
            os.environ["CT2_FORCE_CPU_ISA"] = isa
        self.model = ctranslate2.models.Whisper(
            folder, compute_type=compute_type, intra_threads=int(threads)
        )
        assert self.model.compute_type.startswith(compute_type)
        self.tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")

    def name(self) -> str:
        return f"CTranslate2 {ctranslate2.__version__}" + f", {self.isa}" * bool(self.isa)

    def answer(self, file: bytes) -> str:
        features = ctranslate2.StorageView.from_array(features_of(file))
        [result] = self.model.generate(features, [PROMPT], beam_size=1)
        return str(self.tokenizer.decode(result.sequences_ids[0]).strip())

    def seconds(self, file: bytes) -> float:
        return median_seconds(partial(self.answer, file), 1)


answer_calls(Peer(*sys.argv[1:]))
