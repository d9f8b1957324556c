"""Exports a two-layer LSTM classifier with random weights: export_lstm.py UNITS FILE."""

import sys

import torch
from torch import nn

WORDS = 10000


class Classifier(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, units: int) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, units)
        self.lstm = nn.LSTM(units, units, num_layers=2, batch_first=True)
        self.head = nn.Linear(units, 4)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        states, _ = self.lstm(self.words(ids))
        return self.head(states[:, -1])  # type: ignore[no-any-return, unused-ignore]


torch.manual_seed(0)
torch.onnx.export(
    Classifier(int(sys.argv[1])).eval(),
    (torch.zeros(1, 5, dtype=torch.int64),),
    sys.argv[2],
    input_names=["ids"],
    dynamic_axes={"ids": {0: "batch", 1: "steps"}},
    dynamo=False,
)
