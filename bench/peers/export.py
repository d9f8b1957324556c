"""Exports a public image classifier to ONNX, as its users would.

python export.py HUB_ID FILE
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForImageClassification


def main() -> None:
    source, target = sys.argv[1], Path(sys.argv[2])
    model = AutoModelForImageClassification.from_pretrained(source).eval()
    program = torch.onnx.export(
        model,
        (torch.zeros(2, 3, 224, 224),),
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_shapes=({0: torch.export.Dim("batch")},),
        verbose=False,
    )
    assert program

    # The file appears only once it is whole.
    unfinished = target.with_suffix(".part")
    program.save(unfinished, external_data=False)
    unfinished.rename(target)


if __name__ == "__main__":
    main()
