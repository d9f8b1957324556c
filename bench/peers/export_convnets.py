"""Exports a convolutional network with random weights to ONNX: export_convnets.py NAME SIDE FILE.

The classifiers are torchvision's. The detector has the layers of YOLOv8n, and the U-Net those of
Ronneberger et al. at half their width, with padding and BatchNorm.
"""

import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torchvision.models import efficientnet_b0, mobilenet_v3_large, resnet50
from torchvision.ops import Conv2dNormActivation

CLASSES, BOX_BINS = 80, 16

silu_conv = partial(Conv2dNormActivation, activation_layer=nn.SiLU)


class CrossStage(nn.Module):  # type: ignore[misc, unused-ignore]
    """Half of the channels go through a row of blocks, and every block's result is kept."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, adds: bool = False) -> None:
        super().__init__()
        half, self.adds = outputs // 2, adds
        self.first = silu_conv(inputs, outputs, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(silu_conv(half, half), silu_conv(half, half)) for _ in range(depth)
        )
        self.last = silu_conv((2 + depth) * half, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]) if self.adds else block(parts[-1]))
        return torch.as_tensor(self.last(torch.cat(parts, 1)))


class Detector(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        self.stem = silu_conv(3, 16, stride=2)
        self.backbone = nn.ModuleList(
            nn.Sequential(silu_conv(c // 2, c, stride=2), CrossStage(c, c, depth, adds=True))
            for c, depth in [(32, 1), (64, 2), (128, 2), (256, 1)]
        )
        self.before_pools, self.after_pools = silu_conv(256, 128, 1), silu_conv(512, 256, 1)
        self.upwards = nn.ModuleList([CrossStage(384, 128), CrossStage(192, 64)])
        self.shrinks = nn.ModuleList(silu_conv(c, c, stride=2) for c in (64, 128))
        self.downwards = nn.ModuleList([CrossStage(192, 128), CrossStage(384, 256)])
        self.boxes, self.classes = (
            nn.ModuleList(
                nn.Sequential(silu_conv(c, n), silu_conv(n, n), nn.Conv2d(n, n, 1))
                for c in (64, 128, 256)
            )
            for n in (4 * BOX_BINS, CLASSES)
        )

    def features(self, image: Tensor) -> list[Tensor]:
        levels = [self.stem(image)]
        for stage in self.backbone:
            levels.append(stage(levels[-1]))

        pooled = [self.before_pools(levels[-1])]
        for _ in range(3):
            pooled.append(nn.functional.max_pool2d(pooled[-1], 5, 1, 2))
        levels = [*levels[2:4], self.after_pools(torch.cat(pooled, 1))]

        for i, stage in zip((1, 0), self.upwards, strict=True):
            larger = nn.functional.interpolate(levels[i + 1], scale_factor=2)
            levels[i] = stage(torch.cat([larger, levels[i]], 1))
        for i, shrink, stage in zip((1, 2), self.shrinks, self.downwards, strict=True):
            levels[i] = stage(torch.cat([shrink(levels[i - 1]), levels[i]], 1))
        return levels

    def forward(self, image: Tensor) -> Tensor:
        """For each place: the expected distances to a box's four sides, and each class's score."""
        levels = self.features(image)
        bins, logits = (
            torch.cat([head(x).flatten(2) for head, x in zip(heads, levels, strict=True)], 2)
            for heads in (self.boxes, self.classes)
        )
        shares = bins.reshape(-1, 4, BOX_BINS, bins.shape[2]).transpose(1, 2).softmax(1)
        steps = torch.linspace(0, 1, BOX_BINS).reshape(1, BOX_BINS, 1, 1)
        return torch.cat([nn.functional.conv2d(shares, steps).flatten(1, 2), logits.sigmoid()], 1)


def two_convs(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        Conv2dNormActivation(inputs, outputs), Conv2dNormActivation(outputs, outputs)
    )


class UNet(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        widths = [32, 64, 128, 256, 512]
        self.first, self.last = two_convs(3, widths[0]), nn.Conv2d(widths[0], 2, 1)
        self.downwards = nn.ModuleList(two_convs(a, b) for a, b in pairwise(widths))
        self.spreads = nn.ModuleList(
            nn.ConvTranspose2d(a, b, 2, 2) for a, b in pairwise(widths[::-1])
        )
        self.upwards = nn.ModuleList(two_convs(a, b) for a, b in pairwise(widths[::-1]))

    def forward(self, image: Tensor) -> Tensor:
        x, skipped = self.first(image), []
        for stage in self.downwards:
            skipped.append(x)
            x = stage(nn.functional.max_pool2d(x, 2))
        for spread, stage in zip(self.spreads, self.upwards, strict=True):
            x = stage(torch.cat([skipped.pop(), spread(x)], 1))
        return torch.as_tensor(self.last(x))


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "resnet": resnet50,
    "mobilenet": mobilenet_v3_large,
    "efficientnet": efficientnet_b0,
    "detector": Detector,
    "unet": UNet,
}


def calibrate(network: nn.Module, images: Tensor) -> None:
    """Gives each BatchNorm the statistics of its input, which keeps values near 1."""
    network.eval()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.train().momentum = 1.0
            nn.init.constant_(module.weight, 0.5)
    with torch.no_grad():
        network(images)
    network.eval()


def export(name: str, side: int, target: str) -> None:
    torch.manual_seed(0)
    network, images = NETWORKS[name](), torch.randn(1, 3, side, side)
    calibrate(network, images)
    torch.onnx.export(
        network,
        (images,),
        target,
        input_names=["image"],
        output_names=["result"],
        dynamic_axes={"image": {0: "batch"}, "result": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    export(sys.argv[1], int(sys.argv[2]), sys.argv[3])
