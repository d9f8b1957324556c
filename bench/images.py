"""From a JPEG file to a model's result in FP32, against the best of ONNX Runtime and PyTorch."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import tritonclient.http as triton
from harness import Race, Row, pinned, race, seconds, selection, tensord
from onnx_peer import infer
from remote import Remote, made, remote

TARGET = 1.15
ROUNDS = 7
CLIP = "CLIP ViT-B/32, random weights"

SOURCES = {
    "ViT-base": "google/vit-base-patch16-224",
    "DINOv2-small": "facebook/dinov2-small",
    "SigLIP-base": "google/siglip-base-patch16-224",
    CLIP: "",
    "ResNet-50": "microsoft/resnet-50",
    "DETR": "facebook/detr-resnet-50",
}


def race_one_photo(source: str, peer: Remote) -> Race:
    export = made(f"{source.split('/')[-1]}-from-photo.onnx", "vision.py", "export", source)
    engines, photo = peer.call("load", source, str(export))

    with tensord(f"--model=m={source}", "--threads=1") as server:
        client = triton.InferenceServerClient(server.address)
        ask = partial(infer, client, {"image": np.array([photo], object)})
        ours = ask()
        for engine in engines:
            np.testing.assert_allclose(ours, peer.call("answer", engine), rtol=0, atol=1e-3)
        peers = {engine: partial(peer.seconds, engine) for engine in engines}
        return race(lambda: seconds(ask), peers, ROUNDS)


def speed() -> Iterator[Row]:
    with pinned(1), remote("vision.py", "time") as peer:
        for name, source in SOURCES.items():
            if selection.wants(work := f"{name}, one photo"):
                found = source or str(made("random-clip", "vision.py", "write-clip"))
                yield race_one_photo(found, peer).row(work, target=TARGET)
