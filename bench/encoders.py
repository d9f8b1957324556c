"""MiniLM and BERT-base, against the best of ONNX Runtime and OpenVINO for each shape."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from harness import Row, selection, skip
from minilm import mixed_lengths, model_file, tokens
from onnx_peer import Inputs, Peer, all_sides, assert_alike
from peak import time_and_flops
from remote import made


@dataclass(frozen=True)
class Encoder:
    name: str
    layers: int
    width: int
    file: Callable[[], Path | str]

    def fused_file(self) -> Path:
        return made(f"{self.name.lower()}-fused.onnx", "optimize.py", "fuse", self.file())

    def flops(self, requests: Sequence[Inputs]) -> float:
        """Of the products alone: with twelve square weights' worth, and attention's two."""
        shapes = [inputs["input_ids"].shape for inputs in requests]
        terms = sum(rows * length * (12 * self.width + 2 * length) for rows, length in shapes)
        return float(2 * self.layers * self.width * terms)


def bert_file() -> Path:
    return made("bert-base.onnx", "write_bert.py", "google-bert/bert-base-uncased")


MINILM = Encoder("MiniLM", 6, 384, model_file)
BERT = Encoder("BERT-base", 12, 768, bert_file)


@dataclass
class Case:
    model: Encoder
    threads: int
    shape: tuple[int, int]
    repeats: int  # in one turn
    target: float
    note: str = ""

    @property
    def work(self) -> str:
        threads = f", {self.threads} threads" if self.threads > 1 else ""
        return f"{self.model.name}{self.note}, {self.shape[0]} x {self.shape[1]}{threads}"


CASES = [
    Case(MINILM, 1, (1, 16), 15, 1.4),
    Case(MINILM, 1, (1, 128), 3, 1.2),
    Case(MINILM, 1, (8, 128), 1, 1.2),
    Case(MINILM, 1, (1, 512), 1, 1.15),
    Case(BERT, 1, (1, 128), 1, 1.15),
    Case(MINILM, 2, (1, 16), 25, 1.4),
    Case(MINILM, 2, (1, 128), 5, 1.2),
    Case(MINILM, 2, (8, 128), 1, 1.2),
]
BF16_CASES = [
    Case(model, threads, shape, repeats, target, " in BF16")
    for model in (MINILM, BERT)
    for threads in (1, 2)
    for shape, repeats, target in (((1, 16), 15, 1.4), ((8, 128), 1, 1.25))
]


def peers_for_any_shape(model: Encoder) -> list[Peer]:
    return [
        Peer("onnxruntime", model.file()),
        Peer("onnxruntime", model.fused_file(), "fused"),
        Peer("openvino", model.file()),
    ]


def by_server(cases: Sequence[Case]) -> Iterator[tuple[tuple[Encoder, int], Iterator[Case]]]:
    wanted = (case for case in cases if selection.wants(case.work))
    return groupby(wanted, lambda case: (case.model, case.threads))


def fixed_shapes() -> Iterator[Row]:
    for (model, threads), cases in by_server(CASES):
        peers = [*peers_for_any_shape(model), Peer("openvino-static", model.file(), "static shape")]
        with all_sides(model.file(), peers, threads) as sides:
            for case in cases:
                requests = [tokens(*case.shape)]
                show = time_and_flops(model.flops(requests), threads)
                yield sides.race(requests, case.repeats).row(case.work, show, case.target)


def speed() -> Iterator[Row]:
    yield from fixed_shapes()

    if selection.wants(work := "MiniLM, 32 mixed lengths at once"):
        requests = [tokens(1, length) for length in mixed_lengths(32)]
        with all_sides(MINILM.file(), peers_for_any_shape(MINILM), 1) as sides:
            yield sides.race_at_once(requests).row(
                work, time_and_flops(MINILM.flops(requests)), 1.25
            )


def speed_in_bf16() -> Iterator[Row]:
    """Against OpenVINO alone, since ONNX Runtime does not compute in BF16 on x86."""
    if "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        skip("this processor has no BF16 instructions")
        return

    for (model, threads), cases in by_server(BF16_CASES):
        peers = [
            Peer("openvino-bf16", model.file(), "BF16"),
            Peer("openvino-static-bf16", model.file(), "BF16, static shape"),
        ]
        with all_sides(model.file(), peers, threads, "--precision=bf16") as sides:
            sides.assert_agreement = assert_alike
            for case in cases:
                race = sides.race([tokens(*case.shape)], case.repeats)
                yield race.row(case.work, target=case.target)
