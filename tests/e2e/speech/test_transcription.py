"""Whisper against transformers' recorded answers, and through the stock clients."""

import json
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import client as tensorctl
import numpy as np
import openai
import pytest
import speech
from chat import openai_client
from checkpoints import edit
from daemon import PATIENCE_S, Daemon, failed_start, run, wait_until
from decoders import write_safetensors
from huggingface_hub import InferenceClient
from serving import hub_file, infer
from speech import PUBLIC_CASES, TINY_CASES, chirps, encode, form, reference, write_whisper
from texts import EMBEDDER, model_flags

# The client calls its own route for translations deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

ROUTE = "/v1/audio/transcriptions"
LONG = encode(TINY_CASES["long"].samples())
SHORT = encode(chirps(1.3))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The tiny model as "whisper", and each variation of it under its case's name."""
    folder = tmp_path_factory.mktemp("speech")
    flags = [f"--model={write_whisper(folder / 'whisper')}", "--default-model=whisper"]
    for name, case in TINY_CASES.items():
        if case.generation:
            flags.append(f"--model={write_whisper(folder / name_of(name), **case.generation)}")
    with Daemon(*flags, *model_flags(EMBEDDER)) as daemon:
        yield daemon


def name_of(case_name):
    return case_name.replace(" ", "-") if TINY_CASES[case_name].generation else "whisper"


client_of = cache(openai_client)


def transcribe(daemon, file, model="whisper", translates=False, **fields):
    audio = client_of(daemon).audio
    route = audio.translations if translates else audio.transcriptions
    return route.create(file=("sound", file), model=model, **fields)


def text_of(segments):
    return "".join(segment["text"] for segment in segments).strip()


def assert_as_reference(daemon, model, name, case):
    samples, expected = case.samples(), reference(name)
    options = {"model": model, "translates": case.translates} | case.fields
    if not case.has_timestamps:
        assert transcribe(daemon, encode(samples), **options).text == text_of(expected)
        return

    reply = transcribe(daemon, encode(samples), response_format="verbose_json", **options)
    seconds = len(samples) / speech.RATE
    assert reply.duration == pytest.approx(seconds, abs=1e-3)
    assert reply.text == text_of(expected)
    assert [segment.tokens for segment in reply.segments] == [part["tokens"] for part in expected]

    for segment, part in zip(reply.segments, expected, strict=True):
        assert (segment.seek, segment.text) == (part["seek"], part["text"])
        times = np.minimum([part["start"], part["end"]], seconds)
        assert [segment.start, segment.end] == pytest.approx(times, abs=1e-3)
        assert segment.avg_logprob == pytest.approx(part["avg_logprob"], abs=1e-4)
        assert segment.no_speech_prob == pytest.approx(part["no_speech_prob"], rel=1e-3)


@pytest.mark.parametrize("name", TINY_CASES)
def test_the_tiny_model_answers_as_in_transformers(served, name):
    assert_as_reference(served, name_of(name), name, TINY_CASES[name])


def test_a_text_that_fills_the_context_is_decoded_again_with_timestamps(served):
    assert transcribe(served, SHORT).text == text_of(reference("short"))


def test_a_transcript_is_the_same_among_others_and_on_any_threads(served, tmp_path):
    def ask(daemon, file):
        return daemon.request("POST", ROUTE, *form(file, response_format="verbose_json")).json()

    files = [encode(chirps(seconds)) for seconds in (0.5, 2, 3.1, 6.4)] * 2
    alone = [ask(served, file) for file in files]
    assert all(reply["segments"] for reply in alone)

    # The cache holds only two of them at a time.
    flags = "--model", write_whisper(tmp_path / "m"), "--threads=3", "--kv-cache-bytes=256KiB"
    with Daemon(*flags) as daemon, ThreadPoolExecutor(len(files)) as pool:
        assert list(pool.map(lambda file: ask(daemon, file), files)) == alone


def test_weights_are_kept_as_fp16_only_where_that_is_exact(tmp_path):
    weights = {name: np.float32(np.float16(array)) for name, array in speech.make_weights().items()}
    changes = {"exact": 2**-24, "fine": 1 + 2**-11, "small": 2**-25, "large": 2**16}
    for name, value in changes.items():
        weights["model.decoder.layers.0.fc1.weight"][-1, -1] = value
        write_safetensors(write_whisper(tmp_path / name) / "model.safetensors", weights)

    flags = [f"--model={tmp_path / name}" for name in changes]
    with Daemon(*flags, "--admin-listen=127.0.0.1:0") as daemon:
        sizes = [daemon.admin("GET", f"models/{name}").json()["weight_bytes"] for name in changes]
    assert sizes[0] + 2 * speech.INNER * speech.WIDTH == sizes[1] == sizes[2] == sizes[3]


def test_a_client_that_leaves_stops_the_work(served):
    def count(name, **labels):
        return served.metric(name, model="whisper", **labels)

    body, headers = form(encode(np.tile(chirps(2), 100), subtype="PCM_U8"))
    head = f"POST {ROUTE} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    batches = count("nv_inference_exec_count")
    with served.connect() as peer:
        peer.sendall(f"{head}Content-Type: {headers['Content-Type']}\r\n\r\n".encode() + body)
        wait_until(lambda: count("nv_inference_exec_count") > batches, "the first window")

    wait_until(lambda: count("nv_inference_request_failure", reason="CANCELED"), "it to stop")
    wait_until(lambda: served.metric("tensord_inflight_bytes") < len(body), "its memory")


def test_a_seed_repeats_what_a_temperature_varies(served):
    def text(seed):
        return transcribe(served, LONG, temperature=1, extra_body={"seed": seed}).text

    assert text(1) == text(1) != text(2)


def test_silence_has_no_text_and_keeps_the_time(served):
    reply = transcribe(served, encode(np.zeros(5 * speech.RATE)), response_format="verbose_json")
    assert (reply.text, reply.segments, reply.duration) == ("", [], 5)

    late = encode(np.concatenate([np.zeros(65000), chirps(3)]))
    assert transcribe(served, late, response_format="verbose_json").segments[0].seek == 400


def test_a_prompt_stays_text_and_only_its_end_counts(served):
    def answer(prompt):
        reply = served.request(
            "POST", ROUTE, *form(LONG, prompt=prompt, response_format="verbose_json")
        )
        return reply.json(), reply.headers.get("Tensord-Truncated-Inputs")

    # Each is longer than the 19 tokens that count, unless it is read as two special ones.
    for marker in ("<|nospeech|><|endoftext|>", "<|0.00|><|1.00|><|2.00|>"):
        assert answer(marker) == answer("other words before " + marker)
        assert answer(marker)[1] == "1"


def test_subtitles_and_plain_text(served):
    def cues(point):
        for part in reference("long"):
            times = f"00:00:{part['start']:06.3f} --> 00:00:{part['end']:06.3f}"
            if text := part["text"].strip():
                yield f"{times.replace('.', point)}\n{text}\n\n"

    numbered = "".join(f"{number}\n{cue}" for number, cue in enumerate(cues(","), 1))
    assert transcribe(served, LONG, response_format="srt") == numbered
    assert transcribe(served, LONG, response_format="vtt") == "WEBVTT\n\n" + "".join(cues("."))
    assert transcribe(served, LONG, response_format="text") == text_of(reference("long")) + "\n"


def test_what_the_model_writes_cannot_end_a_cue_or_pass_for_markup(tmp_path):
    path = write_whisper(tmp_path / "whisper") / "tokenizer.json"
    model = json.loads(path.read_text())["model"]
    model["vocab"]["<b>&ĊĊ-->"] = model["vocab"].pop("K")  # "Ċ" is a line break
    edit(path, model=model)

    with Daemon("--model", path.parent) as daemon:
        srt, vtt = (transcribe(daemon, SHORT, response_format=name) for name in ("srt", "vtt"))
    assert srt.split("\n")[2:] == ["<b>&  -- >*", "", ""]
    assert vtt.split("\n")[3:] == ["&lt;b&gt;&amp;  --&gt;*", "", ""]


def test_hugging_face_s_client(served):
    client = InferenceClient(f"http://{served.address}/models/whisper")
    assert client.automatic_speech_recognition(LONG).text.strip() == text_of(reference("long"))

    case, expected = TINY_CASES["a language"], reference("a language")
    parameters = {"return_timestamps": True, "generate_kwargs": case.fields}
    reply = client.automatic_speech_recognition(encode(case.samples()), extra_body=parameters)
    assert [(chunk.text, chunk.timestamp) for chunk in reply.chunks] == [
        (part["text"], [part["start"], part["end"]]) for part in expected
    ]


def test_triton_s_client(served):
    inputs = {"audio": np.array([encode(TINY_CASES["a language"].samples())], object)}
    outputs = ["text", "language", "segment_times"]
    reply = infer(served.client(), "whisper", inputs, outputs, language="de")

    expected = reference("a language")
    assert (reply["text"][0].decode(), reply["language"][0]) == (text_of(expected), b"de")
    np.testing.assert_allclose(reply["segment_times"], [[s["start"], s["end"]] for s in expected])


def test_the_model_is_listed(served):
    client = client_of(served)
    assert "whisper" in [model.id for model in client.models.list()]
    assert client.models.retrieve("whisper").id == "whisper"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"language": "xx"}, "language 'xx' is not among those of model 'whisper': en, de, fr"),
        ({"temperature": 2}, "temperature is 2, and must be from 0 to 1"),
        ({"response_format": "diarized_json"}, "expected one of json, text, verbose_json, srt"),
        ({"timestamp_granularities": ["word"]}, "timestamp_granularities: 'word' is not supported"),
        ({"stream": True}, "stream: this field is not supported"),
        ({"include": ["logprobs"]}, "include: this field is not supported"),
        ({"model": EMBEDDER}, "is an embedder, and this route needs a transcriber"),
        ({"model": "only-English", "translates": True}, "knows only English"),
    ],
)
def test_a_field_that_cannot_be_applied_is_refused(served, fields, cause):
    with pytest.raises(openai.BadRequestError) as caught:
        transcribe(served, SHORT, **fields)
    assert cause in caught.value.body["message"]


def test_a_body_that_is_no_whole_form_is_refused(served):
    body, headers = form(SHORT)
    for request, cause in [
        (form(None, model="whisper"), "file: this field is required"),
        ((body.removesuffix(b"--edge--\r\n") + body, headers), "file: it is given twice"),
        ((body[:-100], headers), "the form is cut short"),
        (("{}", {"Content-Type": "application/json"}), "must be multipart/form-data"),
    ]:
        reply = served.request("POST", ROUTE, *request)
        assert reply.status == 400
        assert cause in reply.error["message"]


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("generation_config", {"num_beams": 5}, "num_beams"),
        ("generation_config", {"condition_on_prev_tokens": True}, "condition_on_prev_tokens"),
        ("generation_config", {"no_timestamps_token_id": None}, "is missing or too old"),
        ("generation_config", {"suppress_tokens": [9999]}, "'suppress_tokens' must give token ids"),
        ("generation_config", {"language": "klingon"}, "language"),
        ("generation_config", {"forced_decoder_ids": [[3, 65]]}, "forced_decoder_ids"),
        ("preprocessor_config", {"hop_length": 80}, "hop_length"),
        ("preprocessor_config", {"feature_size": 80}, "the 128 bands and 200 frames"),
    ],
)
def test_a_setting_that_cannot_be_applied_fails_the_load(tmp_path, file, changes, cause):
    edit(write_whisper(tmp_path / "m") / f"{file}.json", **changes)
    assert cause in failed_start("--model", tmp_path / "m")


def test_tensord_check_loads_it(tmp_path):
    result = run("check", write_whisper(tmp_path / "m"))
    assert result.returncode == 0, result.stderr
    assert "windows of 2 s, in one of 3 languages" in result.stdout
    assert "only loaded" in failed_start("check", tmp_path / "m", "--text", "a")


def test_a_pull_brings_the_files_that_it_hears_and_writes_by(hub, tmp_path):
    hub.files = {path.name: path.read_bytes() for path in write_whisper(tmp_path / "m").iterdir()}
    tensorctl.run("pull", "acme/tiny", env=hub.env)
    assert hub.cached() == hub.files

    with Daemon("--model=acme/tiny", env=hub.offline) as daemon:
        assert transcribe(daemon, LONG, "acme/tiny").text == text_of(reference("long"))


def test_the_manual_s_examples(served, tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[3] / "docs" / "speech.md").read_text()
    manual = manual.replace("127.0.0.1:8000", served.address).replace(speech.BASE, "whisper")
    (tmp_path / "talk.mp3").write_bytes(LONG)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    [example] = re.findall(r"```python\n(.*?)```", manual, re.S)
    exec(example, {})
    assert capsys.readouterr().out == text_of(reference("long")) + "\n"

    subtitles, task = (
        subprocess.check_output([*shlex.split(line), "-sf"], text=True, timeout=PATIENCE_S)
        for line in re.findall(r"^    (curl .*)", manual, re.M)
    )
    assert subtitles.startswith("1\n00:00:00,")
    assert json.loads(task)["text"].strip() == text_of(reference("long"))


# Public models


def public_flags(*names):
    files = ["config", "generation_config", "preprocessor_config", "tokenizer", "tokenizer_config"]
    for name in names:
        for file in [*(f"{file}.json" for file in files), "model.safetensors"]:
            path = Path(hub_file(name, file))
        yield f"--model={name}={path.parent}"


@pytest.fixture(scope="module")
def public():
    with Daemon(*public_flags(speech.TINY, speech.BASE)) as daemon:
        yield daemon


@pytest.mark.full
@pytest.mark.parametrize("name", PUBLIC_CASES)
def test_a_public_model_answers_as_in_transformers(public, name):
    assert_as_reference(public, PUBLIC_CASES[name].model, name, PUBLIC_CASES[name])


@pytest.mark.full
@pytest.mark.parametrize(("name", "language"), [("reading", "english"), ("german", "german")])
def test_the_language_is_detected(public, name, language):
    file = (speech.FIXTURES / f"{name}.opus").read_bytes()
    assert (
        transcribe(public, file, speech.TINY, response_format="verbose_json").language == language
    )


@pytest.mark.full
@pytest.mark.parametrize("container", ["WAV", "FLAC", "OGG", "MP3"])
def test_speech_in_stereo_at_44100_hz(public, container):
    samples = speech.spoken("reading")[: 7 * speech.RATE]
    raised = np.fft.irfft(np.fft.rfft(samples), 7 * 44100) * 44100 / speech.RATE
    file = encode(np.stack([raised, raised / 2], 1), 44100, container)
    text = transcribe(public, file, speech.TINY, language="en").text
    assert "John Dashwood had then leisure to consider how much there might be prudently" in text


@pytest.mark.full
def test_noise_is_not_taken_for_speech(public):
    noise = np.random.RandomState(0).standard_normal(10 * speech.RATE) / 300
    assert transcribe(public, encode(noise), speech.BASE, language="en").text == ""


@pytest.mark.full
def test_int8_hears_the_same_words():
    with Daemon(*public_flags(speech.TINY), "--precision=int8") as daemon:
        words = transcribe(daemon, encode(speech.spoken("reading")), speech.TINY).text.split()
    assert words[:30] == text_of(reference("a reading")).split()[:30]
