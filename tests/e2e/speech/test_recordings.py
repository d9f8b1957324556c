"""Files of sound as people save them, whole and damaged. The tiny Whisper's mean log-probability
shows whether two of them sound alike."""

import io
import re
import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile
from daemon import Daemon
from speech import RATE, chirps, encode, form, reference, write_whisper

LIMIT_SECONDS = 5
LOSSY = [("OGG", "VORBIS"), ("OGG", "OPUS"), ("MP3", None)]
FORMS = [("WAV", "PCM_16"), ("FLAC", None), *LOSSY]


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return write_whisper(tmp_path_factory.mktemp("speech") / "whisper")


@pytest.fixture(scope="module")
def served(whisper):
    with Daemon("--model", whisper, f"--max-audio-seconds={LIMIT_SECONDS}") as daemon:
        yield daemon


def post(daemon, file):
    body, headers = form(file, response_format="verbose_json")
    return daemon.request("POST", "/v1/audio/transcriptions", body, headers)


def heard(daemon, file):
    reply = post(daemon, file)
    assert reply.status == 200, reply.body
    return reply.json()


def assert_alike(segments, expected):
    assert segments[0]["tokens"] == expected[0]["tokens"]
    assert segments[0]["avg_logprob"] == pytest.approx(expected[0]["avg_logprob"], abs=1e-3)


def refusal(daemon, file, status=400):
    reply = post(daemon, file)
    assert reply.status == status, reply.body
    return reply.error["message"]


def stereo(seconds, rate):
    """Its mean is the chirps, and a tone that only a low-pass filter keeps out of 16 kHz."""
    time = np.arange(round(seconds * rate)) / rate
    mean = chirps(seconds, rate) + np.sin(np.pi * time / seconds) ** 2 * np.sin(68000 * time) / 5
    side = np.sin(3000 * time) / 5
    return np.stack([mean + side, mean - side], 1)


@pytest.mark.parametrize(
    ("rate", "container", "subtype"),
    [
        (44100, "WAV", "PCM_16"),
        (48000, "WAVEX", "PCM_24"),
        (96000, "RF64", "FLOAT"),
        (44100, "FLAC", "PCM_16"),
    ],
)
def test_channels_are_averaged_and_resampled(served, rate, container, subtype):
    reply = heard(served, encode(stereo(2, rate), rate, container, subtype))
    assert reply["duration"] == 2
    assert_alike(reply["segments"], reference("one window"))


@pytest.mark.parametrize(("container", "subtype"), [*LOSSY, ("WAV", "ULAW")])
def test_a_lossy_file_sounds_as_soundfile_decodes_it(served, container, subtype):
    rate = 48000 if subtype == "OPUS" else 44100
    file = encode(stereo(2.5, rate), rate, container, subtype)
    reply, expected = heard(served, file), heard(served, encode(*soundfile.read(io.BytesIO(file))))
    assert reply["duration"] == expected["duration"] == 2.5
    assert_alike(reply["segments"], expected["segments"])


def test_a_wav_file_that_was_written_to_a_pipe(served):
    file = bytearray(encode(chirps(2), subtype="PCM_24"))
    file[4:8] = file[40:44] = b"\xff" * 4
    assert_alike(heard(served, bytes(file))["segments"], reference("one window"))


def test_mp3_files_with_tags_and_joined(served):
    file = encode(chirps(1), format="MP3")
    tagged = b"ID3\4\0\0\0\0\1\0" + bytes(128) + file + b"TAG" + bytes(125)
    assert heard(served, tagged) == heard(served, file)
    assert heard(served, tagged * 3)["duration"] == pytest.approx(3, abs=0.4)


def test_a_recording_shorter_than_a_frame(served):
    assert heard(served, encode(np.full(3, 0.5)))["duration"] == 0


@pytest.mark.parametrize(("container", "subtype"), FORMS)
def test_a_file_that_is_cut_short_is_refused(served, container, subtype):
    file = encode(chirps(3), RATE, container, subtype)
    for length in (40, len(file) // 2, len(file) - 500):
        assert "cut short" in refusal(served, file[:length])


@pytest.mark.parametrize(("container", "subtype"), FORMS)
def test_a_recording_over_the_limit_is_refused_by_its_header(served, container, subtype):
    file = encode(np.zeros((LIMIT_SECONDS + 1) * RATE), RATE, container, subtype)
    message = refusal(served, file, 413)
    assert message == "the recording is 6.00 s long, and the limit is 5 s (--max-audio-seconds)"


def test_a_recording_that_hides_its_length_is_refused_at_the_limit(served):
    file = bytearray(encode(np.zeros(60 * RATE), format="FLAC"))
    file[22:26] = bytes(4)
    assert "longer than the limit of 5 s" in refusal(served, bytes(file), 413)


def with_rate(rate):
    file = encode(chirps(0.1), subtype="PCM_16")
    return file[:24] + struct.pack("<I", rate) + file[28:]


REFUSED = {
    "is an empty file": b"",
    "is M4A or MP4 (AAC), which is not supported": b"\0\0\0\x20ftypM4A " + bytes(100),
    "is WebM or Matroska": b"\x1a\x45\xdf\xa3" + bytes(100),
    "is AIFF": encode(chirps(0.1), format="AIFF"),
    "is a PNG image": b"\x89PNG\r\n\x1a\n" + bytes(100),
    "no known format: it starts with the bytes 68 74 74 70": b"http://localhost/talk.mp3",
    "a chain of several streams": encode(chirps(0.1), format="OGG") * 2,
    "holds no sound": encode(np.zeros(0)),
    "it holds a sample of nan": encode(np.full(100, np.nan)),
    "a sample rate of 1 Hz": with_rate(1),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_another_kind_of_file_is_refused_by_name(served, cause):
    assert cause in refusal(served, REFUSED[cause])


@pytest.mark.full
@pytest.mark.unsanitized
def test_an_hour_takes_the_memory_of_a_minute_beyond_its_file(whisper):
    def peak_bytes(minutes):
        """The tiny model decodes each 2 s, so most of a minute is silent."""
        minute = np.concatenate([chirps(4), np.zeros(56 * RATE)])
        file = encode(np.tile(np.int16(minute * 32767), minutes), format="FLAC")
        with Daemon("--model", whisper) as daemon:
            assert heard(daemon, file)["segments"][-1]["start"] >= (minutes - 1) * 60 - 2
            status = Path(f"/proc/{daemon.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 - len(file)

    # An hour's samples would take 220 MiB, and its features 176.
    assert peak_bytes(60) < peak_bytes(1) + 4 * 2**20
