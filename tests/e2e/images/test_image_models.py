"""Image models through InferenceClient and Triton's client, against transformers' pipelines."""

import numpy as np
import pictures
import pytest
from daemon import Daemon, run
from huggingface_hub import InferenceClient, snapshot_download
from pictures import FIXTURES, LABELS, LONG_TEXT, PUBLIC, TINY, recorded, vary
from serving import infer, same_bits, texts


def flags(cases, find, folder):
    return [
        f"--model={vary(find(source), changes, folder / name)}"
        for name, (source, changes) in cases.items()
    ]


def as_input(files):
    return {"image": np.array(files, object)}


def assert_scores(got, expected):
    assert [each.label for each in got] == [each["label"] for each in expected]
    scores = [each["score"] for each in expected]
    np.testing.assert_allclose([each.score for each in got], scores, rtol=0, atol=1e-4)
    np.testing.assert_allclose([each.score for each in got], scores, rtol=1e-3)


def assert_like_transformers(daemon, name, files, record):
    client = InferenceClient(model=f"http://{daemon.address}/models/{name}")
    for file, expected in zip(files, record.get("answers", []), strict=False):
        if record["task"] == "image-classification":
            assert_scores(client.image_classification(file), expected)
        elif record["task"] == "object-detection":
            found = client.object_detection(file, threshold=0.15)
            assert_scores(found, expected)
            for got, wanted in zip(found, expected, strict=True):
                # A side is cut to a whole number, so a rounding error can move it by one.
                assert dict(got.box) == pytest.approx(wanted["box"], abs=1)
        else:
            assert_scores(client.zero_shot_image_classification(file, LABELS), expected)

    if "vectors" in record:
        got = infer(daemon.client(), name, as_input(files), ["embedding"])["embedding"]
        np.testing.assert_allclose(got, record["vectors"], rtol=0, atol=1e-4)
    if "texts" in record:
        got = infer(daemon.client(), name, {"text": texts([*LABELS, LONG_TEXT])})["embedding"]
        np.testing.assert_allclose(got, record["texts"], rtol=0, atol=1e-4)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    with Daemon(*flags(TINY, FIXTURES.joinpath, tmp_path_factory.mktemp("images"))) as running:
        yield running


@pytest.mark.parametrize("name", TINY)
def test_a_tiny_model_answers_as_transformers_does(tiny, name):
    record = recorded("tiny")[name]
    assert all(record.get("answers", []))
    assert_like_transformers(tiny, name, pictures.files(), record)


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_model_answers_as_transformers_does(tmp_path, name):
    if not (photos := pictures.photos()):
        pytest.skip("the photos come with .venv-peers, which scripts/test --full installs")
    source, changes = PUBLIC[name]
    try:
        folder = snapshot_download(source)
    except OSError as error:
        pytest.skip(f"cannot download {source}: {error}")

    source = vary(folder, changes, tmp_path / name) if changes else source
    with Daemon(f"--model={name}={source}") as daemon:
        assert_like_transformers(daemon, name, photos, recorded("public")[name])


def test_an_image_gives_the_same_bits_in_any_batch_and_on_any_threads(tiny):
    names = ["vit-classifier", "resnet-embedder", "detr", "siglip"]
    files = [*pictures.files(), pictures.saved(pictures.picture(20, 90), "JPEG")] * 3
    with Daemon("--threads=1", *(f"--model={FIXTURES / name}" for name in names)) as alone:
        for name in names:
            together = infer(tiny.client(), name, as_input(files))
            for i in range(3):
                one = infer(alone.client(), name, as_input(files[i : i + 1]))
                assert same_bits(one, {key: rows[i + 3 : i + 4] for key, rows in together.items()})


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_a_lower_precision_stays_close(precision):
    names = ["vit-classifier", "resnet-embedder", "clip"]
    with Daemon(
        f"--precision={precision}", *(f"--model={FIXTURES / name}" for name in names)
    ) as daemon:
        for name in names:
            got = infer(daemon.client(), name, as_input(pictures.files()), ["embedding"])[
                "embedding"
            ]
            expected = np.array(recorded("tiny")[name]["vectors"])
            assert np.linalg.norm(got - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["resnet-classifier", "detr", "siglip"])
def test_check_compares_a_model_with_the_reference_kernels(name):
    result = run("check", FIXTURES / name)
    assert result.returncode == 0, result.stderr
    assert "each image is an item" in result.stdout
    assert result.stdout.count("against the unfused graph") == (2 if name == "siglip" else 1)
