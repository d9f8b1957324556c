"""Kernel against kernel on one thread: products against OpenBLAS, and the rest against PyTorch."""

import statistics
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np
from harness import Row, pinned, race, selection, show_time
from onnx_peer import Floats
from peak import KERNEL_TURNS, time_and_flops
from remote import Remote, remote

Shape = tuple[int, ...]

WEIGHTS = [(384, 1152), (384, 384), (384, 1536), (1536, 384)]  # MiniLM's, with Q, K and V as one
SOFTMAX_ELEMENTS = 2**16
HEADS = 12
TURN_S = 0.03
ROUNDS = 15


@dataclass
class Case:
    work: str
    op: str
    output: Shape
    inputs: list[Shape]
    flops: float  # or 0
    target: float


@dataclass
class OurKernel:
    process: subprocess.Popen[bytes]

    def load(self, operands: Sequence[Floats], output: Shape) -> Floats:
        assert self.process.stdin
        assert self.process.stdout
        self.process.stdin.writelines(operand.tobytes() for operand in operands)
        self.process.stdin.flush()
        result = self.process.stdout.read(4 * int(np.prod(output)))
        return np.frombuffer(result, np.float32).reshape(output)

    def seconds(self, repeats: int) -> float:
        assert self.process.stdin
        assert self.process.stdout
        self.process.stdin.write(b"%d\n" % repeats)
        self.process.stdin.flush()
        return statistics.median(map(int, self.process.stdout.readline().split())) / 1e9


def compare(case: Case, peers: dict[str, tuple[Remote, str]]) -> Row:
    """Each peer comes with its name for the kernel."""
    rng = np.random.default_rng(0)
    operands = [rng.standard_normal(shape, np.float32) for shape in case.inputs]
    shapes = [",".join(map(str, shape)) for shape in [case.output, *case.inputs]]

    pipe = subprocess.PIPE
    with subprocess.Popen([KERNEL_TURNS, case.op, *shapes], stdin=pipe, stdout=pipe) as process:
        ours = OurKernel(process)
        result = ours.load(operands, case.output)
        for peer, kernel in peers.values():
            expected = peer.call("load", kernel, operands)
            np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5 * abs(expected).max())

        repeats = int(TURN_S / ours.seconds(1)) | 1
        theirs: dict[str, Callable[[], float]] = {
            name: partial(peer.seconds, repeats) for name, (peer, _) in peers.items()
        }
        outcome = race(partial(ours.seconds, repeats), theirs, ROUNDS)
    return outcome.row(
        case.work, time_and_flops(case.flops) if case.flops else show_time, case.target
    )


def against(library: str, kernels: dict[str, str], cases: Sequence[Case]) -> Iterator[Row]:
    """`kernels` maps the library's ways to compute the op to what follows its name."""
    if not (cases := [case for case in cases if selection.wants(case.work)]):
        return
    with pinned(1), ExitStack() as stack:
        peers = {}
        for kernel, note in kernels.items():
            peer = stack.enter_context(remote("library_kernels.py", library))
            peers[peer.call("describe") + note] = (peer, kernel)
        for case in cases:
            yield compare(case, peers)


def gemm() -> Iterator[Row]:
    cases = [
        Case(f"GEMM, {m} x {k} x {n}", "linear", (m, n), [(m, k), (k, n)], 2 * m * k * n, target)
        for m, target in [(16, 1.2), (128, 1.0), (1024, 1.0)]
        for k, n in WEIGHTS
    ]
    return against("openblas", {"linear": "", "linear-transposed": ", transposed"}, cases)


def softmax() -> Iterator[Row]:
    shapes = [(SOFTMAX_ELEMENTS // length, length) for length in (128, 512, 2048, 8192)]
    cases = [Case(f"Softmax, rows of {s[1]}", "softmax", s, [s], 0, 1.2) for s in shapes]
    return against("pytorch", {"softmax": ""}, cases)


def attention() -> Iterator[Row]:
    def case(length: int, size: int) -> Case:
        work, shape = f"Attention, {length} tokens, heads of {size}", (1, HEADS, length, size)
        return Case(work, "attention", shape, [shape] * 3, 4 * HEADS * size * length**2, 1.2)

    cases = [case(length, size) for size in (32, 64) for length in (64, 128, 512, 2048)]
    return against("pytorch", {"attention": ""}, cases)
