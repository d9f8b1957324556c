"""Convolutional networks through the socket, against ONNX Runtime and OpenVINO in process."""

from collections.abc import Iterator

import numpy as np
from harness import Row, selection
from onnx_peer import Peer, all_sides
from remote import made

# What peers/export_convnets.py calls it, its image's side, and the ratio that we aim for.
NETWORKS = {
    "ResNet-50": ("resnet", 224, 1.15),
    "MobileNetV3-Large": ("mobilenet", 224, 1.15),
    "EfficientNet-B0": ("efficientnet", 224, 1.15),
    "YOLOv8n-shaped detector": ("detector", 640, 1.1),
    "U-Net": ("unet", 256, 1.1),
}


def speed() -> Iterator[Row]:
    for title, (name, side, target) in NETWORKS.items():
        image = np.random.default_rng(0).standard_normal((1, 3, side, side), np.float32)
        for threads, label in [(1, "1 thread"), (2, "2 threads")]:
            if not selection.wants(work := f"{title}, one {side}x{side} image, {label}"):
                continue

            path = made(f"{name}-{side}.onnx", "export_convnets.py", name, side)
            peers = [Peer("onnxruntime", path), Peer("openvino-static", path, "static shapes")]
            with all_sides(path, peers, threads) as sides:
                yield sides.race([{"image": image}], repeats=3).row(work, target=target)
