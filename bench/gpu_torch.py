"""PyTorch's side of the GPU benchmarks, timed as gpu_bench.c times ours."""

import shutil
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

# As in gpu_bench.c.
GRAPH_US = 2000
MOST_REPEATS = 200

HEADS = 12


class Peer:
    """In a rehearsal it runs on the CPU, with no graphs and no compiler."""

    def __init__(self, is_rehearsal: bool, samples: int) -> None:
        import torch.nn.attention  # it takes seconds, and only the benchmarks need it

        torch.manual_seed(0)
        torch.set_grad_enabled(False)
        if is_rehearsal:
            torch.set_num_threads(1)
        self.torch = torch
        self.has_gpu = not is_rehearsal
        self.device = "cuda" if self.has_gpu else "cpu"
        self.samples = samples
        print(f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")

    def random(self, *shape: int, dtype: str = "FP16") -> Any:
        kind = {"FP16": self.torch.float16, "FP32": self.torch.float32}[dtype]
        return self.torch.empty(shape, device=self.device, dtype=kind).uniform_(-2, 2)

    def wait(self) -> None:
        if self.has_gpu:
            self.torch.cuda.synchronize()

    def eager_us(self, work: Callable[[], object]) -> float:
        times = []
        for _ in range(3 + self.samples):
            self.wait()
            start = time.perf_counter()
            work()
            self.wait()
            times.append((time.perf_counter() - start) * 1e6)
        return statistics.median(times[3:])

    def graph_us(self, work: Callable[[], object], repeats: int) -> float:
        if not self.has_gpu:
            return self.eager_us(work)

        # Compiling and choosing kernels must be over before a capture, and on another stream.
        cuda = self.torch.cuda
        self.wait()
        with cuda.stream(cuda.Stream()):
            for _ in range(3):
                work()
        self.wait()

        graph = cuda.CUDAGraph()
        with cuda.graph(graph):
            for _ in range(repeats):
                work()
        return self.eager_us(graph.replay) / repeats

    def kernel_us(self, work: Callable[[], object]) -> float:
        return self.graph_us(work, min(1 + int(GRAPH_US / self.graph_us(work, 1)), MOST_REPEATS))

    def bandwidths(self, elements: int) -> tuple[float, float]:
        """Bytes a microsecond: read and written, and only written."""
        x, y = self.random(elements), self.random(elements)
        both_us = self.kernel_us(lambda: self.torch.neg(x, out=y))
        write_us = self.kernel_us(lambda: y.view(self.torch.float32).fill_(1.5))
        return 2 * x.nbytes / both_us, x.nbytes / write_us

    def attention_us(self, shape: Sequence[int], is_causal: bool, backend: str) -> float:
        attention = self.torch.nn.attention
        q, k, v = (self.random(*shape) for _ in range(3))
        attend = self.torch.nn.functional.scaled_dot_product_attention
        with attention.sdpa_kernel(
            getattr(attention.SDPBackend, backend if self.has_gpu else "MATH")
        ):
            return self.kernel_us(lambda: attend(q, k, v, is_causal=is_causal))

    def softmax_us(self, rows: int, length: int, dtype: str) -> float:
        x = self.random(rows, length, dtype=dtype)
        return self.kernel_us(lambda: x.softmax(-1))

    def outer_us(self, batch: int, m: int, n: int) -> float:
        a, b = self.random(batch, m, 1), self.random(batch, 1, n)
        return self.kernel_us(lambda: a.bmm(b).tanh())

    def random_bert(self, depth: int, width: int, like: Path, folder: Path) -> Any:
        """transformers' model, which is also saved as a checkpoint with the tokenizer in `like`."""
        from transformers import BertConfig, BertModel, logging

        logging.disable_progress_bar()
        config = BertConfig(
            num_hidden_layers=depth,
            hidden_size=width,
            num_attention_heads=HEADS,
            intermediate_size=4 * width,
        )
        model = BertModel(config, add_pooling_layer=False).half().eval()
        model.save_pretrained(folder)
        shutil.copy(like / "tokenizer.json", folder)
        return model.to(self.device)

    def compiled_us(self, model: Any, batch: int, length: int) -> float:
        """The layers as a careful user writes them: one product for Q, K and V, and no mask."""
        torch, functional = self.torch, self.torch.nn.functional
        layers = []
        for layer in model.encoder.layer:
            parts = [getattr(layer.attention.self, name) for name in ["query", "key", "value"]]
            layers.append(
                (torch.cat([p.weight for p in parts]), torch.cat([p.bias for p in parts]), layer)
            )

        def forward(ids: Any) -> Any:
            x = model.embeddings.LayerNorm(model.embeddings.word_embeddings(ids))
            for weight, bias, layer in layers:
                qkv = functional.linear(x, weight, bias).view(batch, length, 3, HEADS, -1)
                heads = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4))
                mixed = layer.attention.output.dense(heads.transpose(1, 2).flatten(2))
                x = layer.attention.output.LayerNorm(x + mixed)
                hidden = functional.gelu(layer.intermediate.dense(x))
                x = layer.output.LayerNorm(x + layer.output.dense(hidden))
            return x

        torch.compiler.reset()
        backend = "inductor" if self.has_gpu else "eager"
        compiled = torch.compile(forward, dynamic=False, fullgraph=True, backend=backend)
        ids = torch.randint(1000, 20000, (batch, length), device=self.device)
        return self.graph_us(lambda: compiled(ids), repeats=1)

    def padded_us(self, model: Any, lengths: Sequence[int]) -> float:
        torch = self.torch
        mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long().to(self.device)
        ids = torch.randint(1000, 20000, mask.shape, device=self.device)
        return self.eager_us(lambda: model(input_ids=ids, attention_mask=mask))
