"""Pictures, and the cases for which fixtures/make_images.py records what transformers does."""

import base64
import io
import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[3]
FIXTURES = ROOT / "tests" / "fixtures" / "images"
ORIENTATION = 0x112


def picture(width, height):
    """Ramps, edges and noise, so that a wrong filter or offset shows."""
    y, x = np.mgrid[:height, :width]
    noise = (x * 7919 + y * 104729 + x * y * 31) % 251
    ramp, squares = x * 255 // width, (x // 5 + y // 3) % 2 * 255
    channels = [(ramp * 3 + noise) // 4, squares, (y * 255 // height + noise) // 2]
    return Image.fromarray(np.stack(channels, -1).astype(np.uint8))


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def turned(orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return exif


def in_base64(file):
    return base64.b64encode(file).decode()


def recorded(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())


def files():
    return [saved(picture(97, 60)), saved(picture(70, 45), exif=turned(6))]


def photos():
    """scikit-learn's two, of which one is as a phone stores it. Empty if it is not installed."""
    for folder in ROOT.glob(".venv-peers/lib/*/site-packages/sklearn/datasets/images"):
        flower = Image.open(folder / "flower.jpg").transpose(Image.Transpose.ROTATE_90)
        return [(folder / "china.jpg").read_bytes(), saved(flower, "JPEG", exif=turned(6))]
    return []


LABELS = ["a flower", "Black/white <Pagoda>,  by a lake!", "crème brûlée 塔 🌸", ""]
LONG_TEXT = "a photo of a dog " * 30

PROCESSOR = "preprocessor_config.json"
MASKS = {"model_input_names": ["input_ids", "attention_mask"]}

# A checkpoint, and the changes to its files.
TINY = {
    "vit-classifier": ("vit-classifier", {}),
    "vit-embedder": ("vit-embedder", {}),
    "dinov2-classifier": ("dinov2-classifier", {}),
    "dinov2-embedder": ("dinov2-embedder", {}),
    "resnet-classifier": ("resnet-classifier", {}),
    "resnet-embedder": ("resnet-embedder", {}),
    "detr": ("detr", {}),
    "clip": ("clip", {}),
    "siglip": ("siglip", {}),
    "vit-multi-label": (
        "vit-classifier",
        {"config.json": {"problem_type": "multi_label_classification", "hidden_act": "relu"}},
    ),
    "resnet-early-stride": (
        "resnet-classifier",
        {"config.json": {"downsample_in_bottleneck": True, "hidden_act": "silu"}},
    ),
    "resnet-any-size": ("resnet-embedder", {PROCESSOR: {"do_resize": False}}),
    "detr-auxiliary": ("detr", {"config.json": {"auxiliary_loss": True}}),
    "clip-first-config": (
        "clip",
        {
            "config.json": {
                "text_config_dict": {
                    "vocab_size": 60,
                    "hidden_size": 16,
                    "intermediate_size": 24,
                    "num_hidden_layers": 2,
                    "max_position_embeddings": 64,
                    "eos_token_id": 2,
                }
            }
        },
    ),
    "siglip-masked": ("siglip", {"tokenizer_config.json": MASKS}),
}

PUBLIC = {
    "vit": ("google/vit-base-patch16-224", {}),
    "dinov2": ("facebook/dinov2-small", {}),
    "resnet": ("microsoft/resnet-50", {}),
    "detr": ("facebook/detr-resnet-50", {}),
    "detr-dilated": (
        "facebook/detr-resnet-50",
        {"config.json": {"dilation": True}, PROCESSOR: {"size": 300, "max_size": 400}},
    ),
    "siglip": ("google/siglip-base-patch16-224", {}),
}


def vary(source, changes, folder):
    """A folder of links to the source's files, but for those that change."""
    shutil.copytree(source, folder, copy_function=lambda old, new: Path(new).symlink_to(old))
    for name, settings in changes.items():
        changed = json.loads((folder / name).read_text()) | settings
        (folder / name).unlink()
        (folder / name).write_text(json.dumps(changed))
    return folder


def as_sentence_transformer(folder):
    """The tiny CLIP, laid out as sentence-transformers/clip-ViT-B-32 is."""
    vary(FIXTURES / "clip", {}, folder / "0_CLIPModel")
    module = {"name": "0", "path": "0_CLIPModel", "type": "sentence_transformers.models.CLIPModel"}
    (folder / "modules.json").write_text(json.dumps([module]))
    return folder


def processor(kind, **settings):
    return {"image_processor_type": f"{kind}ImageProcessor", **settings}


SIZES = [(640, 427), (333, 1000), (31, 20), (224, 224), (1500, 40)]

PROCESSORS = {
    "vit": processor("ViT"),
    "bit": processor("Bit"),
    "clip": processor("CLIP"),
    "siglip": processor("Siglip"),
    "convnext": processor("ConvNext"),
    "detr": processor("Detr"),
    "old names": {"feature_extractor_type": "CLIPFeatureExtractor", "size": 50, "crop_size": 47},
    "old longest side": processor("Detr", size=100, max_size=170),
    "square": processor("ViT", size=33),
    "list": processor("ViT", size=[20, 45], resample=3),
    "lanczos": processor("ViT", size={"height": 51, "width": 40}, resample=1),
    "crop by part": processor("ConvNext", size=56, crop_pct=0.9),
    "crop over the edge": processor("Bit", size=21, crop_size={"height": 30, "width": 28}),
    "only a crop": processor("CLIP", do_resize=False, crop_size=25),
    "no crop": processor("CLIP", size=40, do_center_crop=False),
    "one mean": processor("ViT", size=16, image_mean=0.25, image_std=[0.1, 0.2, 0.3]),
    "own scale": processor("ViT", size=16, rescale_factor=0.5, do_normalize=False),
    "null": processor("ViT", size=16, do_rescale=None),
}
AS_BYTES = {"do_rescale": False, "do_normalize": False}
