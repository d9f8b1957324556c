"""Decoding against Pillow, and preparing against what transformers' processors gave."""

import io
import json
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from daemon import TENSORD
from pictures import AS_BYTES, PROCESSOR, PROCESSORS, SIZES, picture, recorded, saved, turned
from PIL import Image, ImageOps, PngImagePlugin

TOOL = Path(TENSORD).with_name("prepare-image")
PICTURE = picture(53, 37)


def run_tool(tmp_path, file, settings=None):
    (tmp_path / "image").write_bytes(file)
    (tmp_path / PROCESSOR).write_text(json.dumps(settings))
    words = [TOOL, tmp_path / "image", *([tmp_path] if settings else [])]
    return subprocess.run(words, capture_output=True, check=False)


def pixels(tmp_path, file, settings=None):
    result = run_tool(tmp_path, file, settings)
    assert result.returncode == 0, result.stderr
    size, data = result.stdout.split(b"\n", 1)
    return np.frombuffer(data, np.float32 if settings else np.uint8).reshape(
        *map(int, size.split()), 3
    )


def transparent(mode):
    image = PICTURE.convert(mode)
    image.putalpha(PICTURE.getchannel(1))
    return image


def with_text(key, text):
    (info := PngImagePlugin.PngInfo()).add_itxt(key, text, zip=True)
    return saved(PICTURE, pnginfo=info)


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def wide_colours():
    rows = np.insert(
        (np.asarray(PICTURE, ">u2") * 256 + 200).astype(">u2").view(np.uint8).reshape(37, -1),
        0,
        0,
        axis=1,
    )
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 53, 37, 16, 2, 0, 0, 0))
    data = chunk(b"IDAT", zlib.compress(rows.tobytes()))
    return b"\x89PNG\r\n\x1a\n" + header + data + chunk(b"IEND", b"")


XMP = '<rdf:Description tiff:Orientation="8"/>'
FRAMES = {"save_all": True, "append_images": [PICTURE.rotate(30)]}
FILES = {
    "jpeg": saved(PICTURE, "JPEG"),
    "jpeg, whole chroma": saved(PICTURE, "JPEG", subsampling=0, quality=95),
    "jpeg, progressive": saved(PICTURE, "JPEG", progressive=True),
    "jpeg, grey": saved(PICTURE.convert("L"), "JPEG"),
    "jpeg, cmyk": saved(Image.merge("CMYK", [*PICTURE.split(), PICTURE.convert("L")]), "JPEG"),
    "jpeg, with a second picture": saved(PICTURE, "MPO", **FRAMES),
    "jpeg, with a trailer": saved(PICTURE, "JPEG") + b"a motion photo's video",
    "jpeg, without its end marker": saved(PICTURE, "JPEG")[:-2] + bytes(64),
    "jpeg, turned by xmp": saved(PICTURE, "JPEG", xmp=XMP.encode()),
    "jpeg, with damaged exif": saved(PICTURE, "JPEG", exif=b"Exif\0\0MM\0*\0\0\0\x08\0\0"),
    **{f"jpeg, turned {n}": saved(PICTURE, "JPEG", exif=turned(n)) for n in range(10)},
    "png": saved(PICTURE),
    "png, one bit": saved(PICTURE.convert("1")),
    "png, grey": saved(PICTURE.convert("L")),
    "png, grey and transparent": saved(transparent("L")),
    "png, transparent": saved(transparent("RGB")),
    "png, palette": saved(PICTURE.quantize(11)),
    "png, palette and transparent": saved(PICTURE.quantize(200), transparency=3),
    "png, 16 bits of grey": saved(Image.fromarray(np.asarray(PICTURE, np.uint16)[..., 0] * 2)),
    "png, 16 bits of colour": wide_colours(),
    "png, animated": saved(PICTURE, **FRAMES),
    "png, turned": saved(PICTURE, exif=turned(5)),
    "png, turned by xmp": with_text("XML:com.adobe.xmp", XMP),
    "png, turned by ImageMagick": with_text(
        "Raw profile type exif", f"\nexif\n  32\n{turned(6).tobytes().hex()}\n"
    ),
    "webp": saved(PICTURE, "WEBP"),
    "webp, lossless": saved(PICTURE, "WEBP", lossless=True),
    "webp, transparent": saved(transparent("RGB"), "WEBP", exact=True),
    "webp, animated": saved(PICTURE, "WEBP", **FRAMES),
    "webp, turned": saved(PICTURE, "WEBP", exif=turned(7)),
    "one pixel": saved(picture(1, 1)),
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_the_pixels_that_a_pipeline_sees(tmp_path, name):
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(FILES[name]))).convert("RGB")
    np.testing.assert_array_equal(pixels(tmp_path, FILES[name]), expected)


@pytest.mark.parametrize("name", ["jpeg", "jpeg, progressive", "png", "webp", "webp, lossless"])
def test_a_file_that_is_cut_is_refused_as_such(tmp_path, name):
    file = FILES[name]
    for length in [20, 40, len(file) // 2, len(file) - 30]:
        assert b"is cut short" in run_tool(tmp_path, file[:length]).stderr, length


@pytest.fixture(scope="module")
def sized():
    return [saved(picture(*size), compress_level=0) for size in SIZES]


@pytest.mark.parametrize("name", PROCESSORS)
def test_a_processor_gives_the_very_bytes_of_transformers(tmp_path, sized, name):
    expected = recorded("processors")[name]
    got = [pixels(tmp_path, file, PROCESSORS[name] | AS_BYTES).astype(np.uint8) for file in sized]
    assert [[*each.shape[:2], zlib.crc32(each)] for each in got] == expected["bytes"]

    means = pixels(tmp_path, sized[0], PROCESSORS[name]).mean((0, 1), np.float64)
    np.testing.assert_allclose(means, expected["means"], rtol=1e-5, atol=1e-6)
