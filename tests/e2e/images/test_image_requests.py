"""What the routes for images take and refuse, and which checkpoints are refused."""

import re
import shutil
import struct

import numpy as np
import openai
import pictures
import pytest
from checkpoints import read_weights, write_weights
from daemon import Daemon, failed_start
from huggingface_hub import InferenceClient
from mock_hub import MODEL, UNNEEDED
from pictures import FIXTURES, LABELS, PROCESSOR, ROOT, in_base64, picture, recorded, saved, vary
from serving import infer, refusal, texts

NAMES = ["vit-classifier", "dinov2-embedder", "detr", "clip"]
FILES = pictures.files()
LIMIT = 100_000


@pytest.fixture(scope="module")
def served():
    flags = [f"--max-image-pixels={LIMIT}", "--max-request-texts=8"]
    with Daemon(*flags, *(f"--model={FIXTURES / name}" for name in NAMES)) as running:
        yield running


def post(daemon, name, body):
    return daemon.request("POST", f"/models/{name}", body)


def embeddings(daemon, name, inputs, **more):
    return daemon.request("POST", "/v1/embeddings", {"model": name, "input": inputs, **more})


def vectors_of(reply):
    assert reply.status == 200, reply.body
    return np.array([each["embedding"] for each in reply.json()["data"]])


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4)


# Tasks


def test_an_image_may_come_raw_in_base64_or_as_a_data_url(served):
    text = in_base64(FILES[0])
    bodies = [FILES[0], {"inputs": text}, {"inputs": f"data:image/png;base64,{text}"}]
    for body in bodies:
        got = post(served, "dinov2-embedder", body).json()
        assert_close(got, recorded("tiny")["dinov2-embedder"]["vectors"][:1])


def test_the_type_that_a_client_names_does_not_matter(served):
    reply = served.request("POST", "/models/detr", FILES[0], {"Content-Type": "image/jpeg"})
    assert reply.json() == post(served, "detr", FILES[0]).json()


def test_a_classifier_takes_top_k_and_a_function(served):
    client = InferenceClient(model=f"http://{served.address}/models/vit-classifier")
    [logits] = infer(served.client(), "vit-classifier", {"image": np.array(FILES[:1], object)})[
        "logits"
    ]
    got = client.image_classification(FILES[0], top_k=2, function_to_apply="none")
    assert_close([each.score for each in got], sorted(logits)[:-3:-1])
    assert len(client.image_classification(FILES[0], top_k=99)) == len(logits)


def test_a_detector_keeps_the_objects_over_a_half_by_default(served):
    def scores(**parameters):
        body = {"inputs": in_base64(FILES[0]), "parameters": parameters}
        return [each["score"] for each in post(served, "detr", body).json()]

    assert len(every := scores(threshold=0)) == 6
    assert scores() == [score for score in every if score > 0.5]
    assert len(scores(threshold=float(np.median(every)))) == 3


def test_captions_are_scored_against_each_image(served):
    inputs = {"image": np.array(FILES, object), "caption": texts(LABELS)}
    got = infer(served.client(), "clip", inputs, ["logits", "caption_embedding", "embedding"])
    assert_close(got["caption_embedding"], recorded("tiny")["clip"]["texts"][:-1])
    ratios = got["logits"] / (got["embedding"] @ got["caption_embedding"].T)
    np.testing.assert_allclose(ratios, ratios[0, 0], rtol=1e-3)

    client = InferenceClient(model=f"http://{served.address}/models/clip")
    ranked = client.zero_shot_image_classification(FILES[1], LABELS, hypothesis_template="{}")
    scores = np.exp(got["logits"][1]) / np.exp(got["logits"][1]).sum()
    assert_close([each.score for each in ranked], sorted(scores, reverse=True))

    del inputs["caption"]
    assert "needs the input 'caption'" in refusal(
        served.client(), "clip", inputs, outputs=["logits"]
    )


def test_a_dual_encoder_embeds_a_raw_image_and_asks_json_for_labels(served):
    assert_close(post(served, "clip", FILES[0]).json(), recorded("tiny")["clip"]["vectors"][:1])
    assert "candidate_labels" in post(served, "clip", {"inputs": in_base64(FILES[0])}).error


def test_the_list_of_models_shows_their_traits(served):
    listed = {each["id"]: each for each in served.request("GET", "/v1/models").json()["data"]}
    assert listed["detr"]["task"] == "object-detection"
    assert listed["clip"]["width"] == 12
    assert listed["clip"]["limits"]["image_pixels"] == LIMIT


# /v1/embeddings


def test_openai_embeds_texts_and_images_in_one_request(served):
    client = openai.OpenAI(base_url=f"http://{served.address}/v1", api_key="none")
    first, second = ({"image": in_base64(file)} for file in FILES)
    reply = client.embeddings.create(
        model="clip", input=[LABELS[0], first, second, {"text": LABELS[1]}]
    )

    record = recorded("tiny")["clip"]
    expected = [record["texts"][0], *record["vectors"], record["texts"][1]]
    assert_close([each.embedding for each in reply.data], expected)
    assert reply.usage == client.embeddings.create(model="clip", input=LABELS[:2]).usage


@pytest.mark.parametrize("name", ["vit-classifier", "dinov2-embedder", "clip"])
def test_an_embedding_is_cut_and_normalized_on_request(served, name):
    inputs = [{"image": in_base64(file)} for file in FILES]
    expected = np.array(recorded("tiny")[name]["vectors"])
    assert_close(vectors_of(embeddings(served, name, inputs)), expected)

    cut = expected[:, :5] / np.linalg.norm(expected[:, :5], axis=1, keepdims=True)
    assert_close(vectors_of(embeddings(served, name, inputs, dimensions=5, normalize=True)), cut)


def test_the_only_embedder_of_images_needs_no_name():
    with Daemon(
        f"--model={FIXTURES / 'dinov2-embedder'}", f"--model={FIXTURES / 'detr'}"
    ) as daemon:
        got = vectors_of(embeddings(daemon, "", {"image": in_base64(FILES[0])}))
    assert_close(got, recorded("tiny")["dinov2-embedder"]["vectors"][:1])


IMAGE = {"image": in_base64(FILES[0])}


@pytest.mark.parametrize(
    ("name", "inputs", "more", "status", "words"),
    [
        ("", [IMAGE], {}, 400, "several could answer"),
        ("detr", [IMAGE], {}, 400, "this route needs an embedder of images"),
        ("dinov2-embedder", ["a cat"], {}, 400, "this route needs an embedder;"),
        ("dinov2-embedder", [IMAGE, "a cat"], {}, 400, "embeds only images"),
        ("dinov2-embedder", [IMAGE], {"prompt_name": "query"}, 400, "prompt_name"),
        (
            "clip",
            [IMAGE, {"image": "http://127.0.0.1/a.png"}],
            {},
            400,
            "input[1]: the server fetches no URL",
        ),
        ("clip", [IMAGE, {"image": "AAAA"}], {}, 400, "image 1: the file is not an image"),
        ("clip", [{"pdf": "AAAA"}], {}, 400, "found 'pdf'"),
        ("clip", [IMAGE | {"text": "a"}], {}, 400, "input[0]: expected a single"),
        ("clip", [{}], {}, 400, "input[0]: expected a single"),
        ("clip", [IMAGE], {"dimensions": 13}, 400, "must be 1 to 12"),
        ("clip", [IMAGE] * 9, {}, 413, "--max-request-texts"),
    ],
)
def test_embeddings_refuses(served, name, inputs, more, status, words):
    reply = embeddings(served, name, inputs, **more)
    assert reply.status == status
    assert words in reply.error["message"]


# Files


def jpeg_that_claims(width, height):
    file = saved(picture(16, 16), "JPEG")
    at = file.index(b"\xff\xc0") + 5
    return file[:at] + struct.pack(">HH", height, width) + file[at + 4 :]


def damaged_png():
    at = FILES[0].index(b"IDAT") + 40
    return FILES[0][:at] + bytes(8) + FILES[0][at + 8 :]


BAD_FILES = {
    "the file is GIF; only JPEG, PNG and WebP": (400, saved(picture(9, 9), "GIF")),
    "the file is TIFF": (400, saved(picture(9, 9), "TIFF")),
    "the file is HEIC": (400, b"\0\0\0\x18ftypheic\0\0\0\0"),
    "it starts with the bytes 68 65 6c 6c 6f": (400, b"hello"),
    "the PNG file is cut short": (400, FILES[0][:200]),
    "the PNG file cannot be decoded": (400, damaged_png()),
    "the JPEG file cannot be decoded": (400, jpeg_that_claims(200, 200)),
    "fetches no URL": (400, {"inputs": "http://127.0.0.1/cat.png"}),
    "expected a file": (400, b""),
    f"60000 x 50000 pixels; the limit is {LIMIT} (--max-image-pixels)": (
        413,
        jpeg_that_claims(60000, 50000),
    ),
    "401 x 250 pixels; the limit": (413, saved(picture(401, 250).convert("1"))),
    "250 x 401 pixels; the limit": (413, saved(picture(250, 401), "WEBP", method=0)),
    "too narrow for the model": (400, saved(picture(60000, 1))),
}


@pytest.mark.parametrize("words", BAD_FILES)
def test_a_bad_file_is_refused_with_the_cause(served, words):
    status, body = BAD_FILES[words]
    reply = post(served, "dinov2-embedder", body)
    assert reply.status == status
    assert words in reply.error


def test_images_of_extreme_shapes_are_answered(served):
    for name in NAMES:
        for size in [(1, 1), (400, 250), (2000, 1), (1, 2000)]:
            assert post(served, name, saved(picture(*size), compress_level=0)).status == 200


def test_tensors_of_pixels_are_refused(served):
    pixels = {"image": np.zeros((1, 3, 24, 24), np.float32)}
    assert "each a whole file" in refusal(served.client(), "vit-classifier", pixels)


def test_decoded_pixels_count_against_the_memory_of_requests():
    with Daemon(
        f"--model={FIXTURES / 'detr'}", "--max-inflight-bytes=16MiB", "--max-body-bytes=1MiB"
    ) as daemon:
        reply = post(daemon, "detr", jpeg_that_claims(4000, 3000))
    assert reply.status == 413
    assert "--max-inflight-bytes" in reply.error


# Checkpoints

REFUSED = [
    ("vit-classifier", PROCESSOR, {"size": 32}, "makes 17 tokens, and the model has 10 positions"),
    ("vit-classifier", PROCESSOR, {"do_resize": False}, "needs one size"),
    ("vit-classifier", PROCESSOR, {"resample": 0}, "'resample' is 0"),
    ("vit-classifier", PROCESSOR, {"image_std": [1, 0, 1]}, "'image_std' is"),
    ("vit-classifier", PROCESSOR, {"image_processor_type": "Donut"}, "'image_processor_type' is"),
    (
        "vit-classifier",
        "config.json",
        {"architectures": ["ViTForMaskedImageModeling"]},
        "'architectures' is",
    ),
    (
        "vit-classifier",
        "config.json",
        {"num_hidden_layers": 1},
        "the weights hold 'vit.encoder.layer.1.",
    ),
    ("vit-classifier", "config.json", {"num_channels": 1}, "'num_channels' is 1"),
    ("resnet-embedder", "config.json", {"depths": [1, 3]}, "the weights have no tensor"),
    (
        "resnet-embedder",
        "config.json",
        {"auto_map": {"AutoModel": "own.Net"}},
        "Python code of its own",
    ),
    ("detr", PROCESSOR, {"size": {"max_height": 40, "max_width": 40}}, "'size' is"),
    ("detr", PROCESSOR, {"pad_size": {"height": 64, "width": 64}}, "'pad_size' is"),
    ("detr", "config.json", {"position_embedding_type": "learned"}, "'position_embedding_type' is"),
    (
        "detr",
        "config.json",
        {"backbone_config": None, "backbone": "convnext_tiny"},
        "'backbone' is",
    ),
    ("detr", "config.json", {"backbone_config": {"out_indices": [2]}}, "'out_indices' is"),
    ("siglip", "tokenizer_config.json", {"padding_side": "left"}, "'padding_side' is"),
]


@pytest.mark.parametrize(("name", "file", "changes", "words"), REFUSED)
def test_a_setting_that_is_not_applied_is_refused_by_name(tmp_path, name, file, changes, words):
    assert words in failed_start("--model", vary(FIXTURES / name, {file: changes}, tmp_path / "m"))


def test_a_logit_scale_that_overflows_is_refused(tmp_path):
    folder = shutil.copytree(FIXTURES / "clip", tmp_path / "m")
    header, data = read_weights(folder)
    start, end = header["logit_scale"]["data_offsets"]
    write_weights(folder, header, data[:start] + struct.pack("<f", 100) + data[end:])
    assert "no finite logits" in failed_start("--model", folder)


def test_a_checkpoint_needs_its_processor(tmp_path):
    folder = vary(FIXTURES / "vit-embedder", {}, tmp_path / "m")
    (folder / PROCESSOR).unlink()
    assert f"has no {PROCESSOR}" in failed_start("--model", folder)


def test_a_repository_serves_an_image_model_with_its_labels(tmp_path):
    vary(FIXTURES / "vit-classifier", {}, tmp_path / "m")
    body = {
        "inputs": [
            {"name": "image", "datatype": "BYTES", "shape": [1], "data": [in_base64(FILES[0])]}
        ],
        "outputs": [{"name": "logits", "parameters": {"classification": 1}}],
    }
    with Daemon("--model-repository", tmp_path) as daemon:
        [best] = daemon.request("POST", "/v2/models/m/infer", body).json()["outputs"][0]["data"]
        assert daemon.request("GET", "/v2/models/m").json()["platform"] == "tensord_image"
    assert best.split(":")[2] == recorded("tiny")["vit-classifier"]["answers"][0][0]["label"]


@pytest.mark.parametrize("name", ["resnet-classifier", "clip"])
def test_a_model_is_pulled_from_the_hub_and_then_served_offline(hub, name):
    needed = {path.name: path.read_bytes() for path in (FIXTURES / name).iterdir()}
    hub.files = needed | UNNEEDED
    for env in [hub.env, hub.offline]:
        with Daemon("--model", MODEL, env=env) as daemon:
            got = vectors_of(embeddings(daemon, MODEL, IMAGE))
        assert_close(got, recorded("tiny")[name]["vectors"][:1])
    assert hub.cached() == needed


def test_clip_as_sentence_transformers_saves_it_gives_that_library_s_vectors(hub, tmp_path):
    folder = pictures.as_sentence_transformer(tmp_path / "m")
    paths = [path for path in folder.rglob("*") if path.is_file()]
    hub.files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    inputs = [*({"image": in_base64(file)} for file in FILES), *LABELS, pictures.LONG_TEXT]
    with Daemon("--model", MODEL, env=hub.env) as daemon:
        got = vectors_of(embeddings(daemon, MODEL, inputs))
    assert_close(got, recorded("sentence")["vectors"] + recorded("sentence")["texts"])

    (folder / "config_sentence_transformers.json").write_text('{"truncate_dim": 4}')
    assert "'truncate_dim' is 4" in failed_start("--model", folder)
    (folder / "modules.json").write_text(
        (folder / "modules.json").read_text().replace(".CLIPModel", ".Transformer")
    )
    assert "only a CLIPModel by itself" in failed_start("--model", folder)


def test_the_manual_s_examples_run(tmp_path, monkeypatch, capsys):
    sources = {
        "microsoft/resnet-50": "resnet-classifier",
        "facebook/detr-resnet-50": "detr",
        "google/siglip-base-patch16-224": "siglip",
    }
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/images.md").read_text(), re.S)
    assert len(examples) == 4
    monkeypatch.chdir(tmp_path)
    picture(97, 60).save("photo.jpg")

    names = {}
    with Daemon(*(f"--model={name}={FIXTURES / each}" for name, each in sources.items())) as daemon:
        for example in examples:
            exec(example.replace("127.0.0.1:8000", daemon.address), names)
            assert capsys.readouterr().out
