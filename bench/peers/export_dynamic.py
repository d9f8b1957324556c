"""Exports a model whose shapes depend on its data, with PyTorch's TorchScript exporter.

python export_dynamic.py detector|HUB_ID FILE
"""

import sys

import torch
from torchvision.models import resnet18
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.ssd import SSD
from transformers import AutoModelForSequenceClassification


class Detector(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """torchvision's SSD on ResNet-18, with random weights and 20 classes."""

    def __init__(self) -> None:
        super().__init__()
        backbone = torch.nn.Sequential(*list(resnet18().children())[:-3])
        backbone.out_channels = [256]  # type: ignore[assignment, unused-ignore]
        self.model = SSD(backbone, DefaultBoxGenerator([[2, 3]]), (320, 320), 21, score_thresh=0.5)

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        found = self.model([image])[0]
        return found["scores"], found["boxes"], found["labels"]


class Classifier(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, source: str) -> None:
        super().__init__()
        self.model = AutoModelForSequenceClassification.from_pretrained(source, use_cache=False)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


def main() -> None:
    source, target = sys.argv[1:]
    torch.manual_seed(0)
    model: torch.nn.Module
    if source == "detector":
        model, inputs, axes = Detector(), {"image": torch.rand(3, 320, 320)}, {}
    else:
        ids = torch.tensor([[0, 5, 6, 2, 2, 7, 2]] * 2)
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        model, axes = Classifier(source), {name: {0: "batch", 1: "tokens"} for name in inputs}

    torch.onnx.export(
        model.eval(),
        tuple(inputs.values()),
        target,
        input_names=list(inputs),
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
