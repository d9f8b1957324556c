"""Exports a public checkpoint to ONNX with PyTorch's default exporter, as its users would.

python export.py classifier|embedder HUB_ID FILE
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModel, AutoModelForImageClassification

BATCH, TOKENS = torch.export.Dim("batch"), torch.export.Dim("tokens", max=512)


class Embedder(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """An encoder with the mean pooling and the norm of sentence-transformers."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(source)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        tokens = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask.unsqueeze(-1).to(tokens.dtype)
        mean = (tokens * mask).sum(1) / mask.sum(1).clamp(min=1e-9)
        return torch.nn.functional.normalize(mean, dim=1)


def main() -> None:
    kind, source, target = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    if kind == "classifier":
        model = AutoModelForImageClassification.from_pretrained(source)
        inputs, axes = {"pixel_values": torch.zeros(2, 3, 224, 224)}, {0: BATCH}
    else:
        model = Embedder(source)
        inputs = {name: torch.ones(2, 9).long() for name in ("input_ids", "attention_mask")}
        axes = {0: BATCH, 1: TOKENS}

    program = torch.onnx.export(
        model.eval(),
        kwargs=inputs,
        output_names=["result"],
        dynamic_shapes=dict.fromkeys(inputs, axes),
        verbose=False,
    )
    assert program
    program.save(target, external_data=False)


if __name__ == "__main__":
    main()
