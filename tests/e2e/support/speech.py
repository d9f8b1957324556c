"""A tiny Whisper with weights from a seed, recordings, and the cases that transformers answers.

tests/fixtures/make_transcripts.py imports this, so it needs nothing but numpy and soundfile. The
model's window is 2 s, and its token ids below 256 are bytes.
"""

import io
import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import soundfile
from decoders import byte_tokens, random_tensor, write_json, write_safetensors

FIXTURES = Path(__file__).parents[2] / "fixtures" / "speech"
REFERENCES = FIXTURES / "transcripts.json"
RATE = 16000

# Recordings


def chirps(seconds, rate=RATE):
    """Tones that glide and swell. They are the same sound at any rate, and fade at both ends."""
    time = np.arange(round(seconds * rate)) / rate
    random = np.random.RandomState(0)
    sound = np.zeros_like(time)
    for hertz in np.geomspace(100, 6000, 12):
        glide, swell = random.uniform(0.5, 4, 2)
        sound += np.sin(2 * np.pi * hertz * (time + 0.1 * np.sin(glide * time) / glide)) * (
            np.sin(swell * time) ** 8
        )
    return sound * np.sin(np.pi / 2 * np.clip(10 * (seconds - time), 0, 1)) ** 2 / 16


def spoken(*names):
    return np.concatenate([soundfile.read(FIXTURES / f"{name}.opus")[0] for name in names])


def encode(samples, rate=RATE, format="WAV", subtype=None):
    subtype = subtype or {"WAV": "FLOAT"}.get(format)
    channels = samples.shape[1] if samples.ndim > 1 else 1
    file = io.BytesIO()

    # Vorbis's encoder keeps all that it is given at once on the stack.
    with soundfile.SoundFile(file, "w", rate, channels, subtype, format=format) as writer:
        for at in range(0, len(samples), rate):
            writer.write(samples[at : at + rate])
    return file.getvalue()


def form(file, **fields):
    """The body and the headers of a request."""
    parts = [(name, str(value).encode()) for name, value in fields.items()]
    parts += [("file", file)] * (file is not None)
    body = b"".join(
        b'--edge\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n' % (name.encode(), part)
        for name, part in parts
    )
    return body + b"--edge--\r\n", {"Content-Type": "multipart/form-data; boundary=edge"}


# The tiny model

WIDTH, INNER, BANDS, POSITIONS, CONTEXT = 32, 64, 128, 100, 40
LANGUAGES = ["en", "de", "fr"]
SPECIALS = ["endoftext", "startoftranscript", *LANGUAGES, "translate", "transcribe", "startoflm"]
SPECIALS += ["startofprev", "nospeech", "notimestamps"]
IDS = {name: 256 + i for i, name in enumerate(SPECIALS)}
END, FIRST_TIMESTAMP = IDS["endoftext"], 256 + len(SPECIALS)
VOCABULARY = FIRST_TIMESTAMP + POSITIONS + 1

TOKENS = {
    "bos_token_id": END,
    "eos_token_id": END,
    "pad_token_id": END,
    "decoder_start_token_id": IDS["startoftranscript"],
    "begin_suppress_tokens": [ord(" "), END],
}
CONFIG = TOKENS | {
    "architectures": ["WhisperForConditionalGeneration"],
    "model_type": "whisper",
    "vocab_size": VOCABULARY,
    "num_mel_bins": BANDS,
    "d_model": WIDTH,
    "max_source_positions": POSITIONS,
    "max_target_positions": CONTEXT,
}
for side in ("encoder", "decoder"):
    CONFIG |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": INNER}

GENERATION = TOKENS | {
    "is_multilingual": True,
    "lang_to_id": {f"<|{code}|>": IDS[code] for code in LANGUAGES},
    "task_to_id": {task: IDS[task] for task in ("transcribe", "translate")},
    "forced_decoder_ids": [[1, None], [2, IDS["transcribe"]]],
    "no_timestamps_token_id": IDS["notimestamps"],
    "prev_sot_token_id": IDS["startofprev"],
    "max_initial_timestamp_index": 10,
    "max_length": CONTEXT,
    "suppress_tokens": [
        *range(10),
        *range(11, 32),
        *range(127, 256),
        *range(257, IDS["notimestamps"]),
    ],
}
FEATURES = {
    "feature_extractor_type": "WhisperFeatureExtractor",
    "feature_size": BANDS,
    "chunk_length": 2,
}


def tensor_shapes():
    weights = {"encoder.conv1": (WIDTH, BANDS, 3), "encoder.conv2": (WIDTH, WIDTH, 3)}
    for side, kinds in {"encoder": ["self"], "decoder": ["self", "encoder"]}.items():
        weights[f"{side}.layer_norm"] = (WIDTH,)
        for layer in (f"{side}.layers.{i}" for i in range(CONFIG[f"{side}_layers"])):
            weights |= {f"{layer}.fc1": (INNER, WIDTH), f"{layer}.fc2": (WIDTH, INNER)}
            weights[f"{layer}.final_layer_norm"] = (WIDTH,)
            for kind in kinds:
                weights[f"{layer}.{kind}_attn_layer_norm"] = (WIDTH,)
                for part in ("q", "k", "v", "out"):
                    weights[f"{layer}.{kind}_attn.{part}_proj"] = (WIDTH, WIDTH)

    shapes = {f"{name}.weight": shape for name, shape in weights.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in weights.items() if "k_proj" not in name}
    return shapes | {
        "encoder.embed_positions.weight": (POSITIONS, WIDTH),
        "decoder.embed_positions.weight": (CONTEXT, WIDTH),
        "decoder.embed_tokens.weight": (VOCABULARY, WIDTH),
    }


def make_weights():
    """Scaled so that text, timestamps and the end all get their turn, and depend on the sound."""
    weights = {name: random_tensor(name, shape) for name, shape in tensor_shapes().items()}
    weights["encoder.conv1.weight"] /= np.float32(np.sqrt(BANDS) / 2)
    weights["encoder.conv2.weight"] /= np.float32(np.sqrt(WIDTH))
    weights["decoder.embed_positions.weight"] *= 10
    weights["decoder.layer_norm.weight"] *= 4
    weights["decoder.embed_tokens.weight"][END] *= 1.5
    return {f"model.{name}": array for name, array in weights.items()}


def write_tokenizer(folder):
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    names = SPECIALS + [f"{i / 50:.2f}" for i in range(POSITIONS + 1)]
    added = [
        {"id": token, "content": f"<|{name}|>", "special": token < FIRST_TIMESTAMP} | flags
        for token, name in enumerate(names, 256)
    ]
    model = {
        "type": "BPE",
        "vocab": {text: i for i, text in enumerate(byte_tokens())},
        "merges": [],
    }
    tokenizer = {"added_tokens": added, "pre_tokenizer": level, "decoder": level, "model": model}
    write_json(folder / "tokenizer.json", {"version": "1.0"} | tokenizer)
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "WhisperTokenizer"})


def write_whisper(folder, **generation):
    """A change of None removes that key from generation_config.json."""
    folder.mkdir(parents=True)
    settings = {key: value for key, value in (GENERATION | generation).items() if value is not None}
    write_json(folder / "config.json", CONFIG)
    write_json(folder / "generation_config.json", settings)
    write_json(folder / "preprocessor_config.json", FEATURES)
    write_tokenizer(folder)
    write_safetensors(folder / "model.safetensors", make_weights())
    return folder


# What transformers is asked


@dataclass(frozen=True)
class Case:
    sound: float | tuple  # seconds of chirps, or names of recordings
    fields: dict = field(default_factory=dict)  # of the request
    generation: dict = field(default_factory=dict)  # changes to the tiny model's file
    model: str | None = None  # a public one
    translates: bool = False
    has_timestamps: bool = True

    def samples(self):
        return spoken(*self.sound) if isinstance(self.sound, tuple) else chirps(self.sound)


ONLY_ENGLISH = dict.fromkeys(["lang_to_id", "task_to_id", "forced_decoder_ids"])
TINY_CASES = {
    "short": Case(1.3),
    "one window": Case(2),
    "long": Case(11.257),
    "no timestamps": Case(0.3, has_timestamps=False),
    "a language": Case(4.5, {"language": "de"}),
    "a language by name": Case(1.6, {"language": "French"}),
    "a prompt": Case(4.5, {"prompt": "Ann, Bo"}),
    "a translation": Case(4.5, translates=True),
    "only English": Case(4.5, generation=ONLY_ENGLISH | {"is_multilingual": False}),
    "tuned for a language": Case(4.5, generation={"language": "french", "task": "transcribe"}),
    "forced tokens": Case(
        4.5, generation={"forced_decoder_ids": [[1, IDS["de"]], [2, IDS["transcribe"]]]}
    ),
    "no speech": Case(11.257, generation={"no_speech_threshold": 0, "logprob_threshold": -0.5}),
}

TINY, BASE = "openai/whisper-tiny", "openai/whisper-base"
PUBLIC_CASES = {
    "a reading": Case(("reading",), model=TINY, has_timestamps=False),
    "a long reading": Case(("reading",) * 3, model=TINY),
    "a reading with a prompt": Case(("reading",), {"prompt": "Mr. Dashwood."}, model=TINY),
    "German": Case(("german",), model=BASE),
    "German into English": Case(("german",), model=BASE, translates=True),
}


def reference(name):
    return json.loads(REFERENCES.read_text())[name]
