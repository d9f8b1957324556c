"""Multiplies two matrices on a tensord server, as a PyTorch op. Start `tensord` first."""

import tensord
import torch


@tensord.graph_op
def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a @ b


def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    out = a.new_empty(a.shape[0], b.shape[1])
    matmul(out, a, b)
    return out


def main() -> None:
    a = torch.randn(128, 256)
    b = torch.randn(256, 512)
    for mode, function in ("eager", product), ("compiled", torch.compile(product, fullgraph=True)):
        torch.testing.assert_close(function(a, b), torch.matmul(a, b), rtol=1e-4, atol=1e-4)
        print(f"{mode}: matches torch.matmul")


if __name__ == "__main__":
    main()
