"""Runs the stages of scripts/gpu-check on this host's first NVIDIA card."""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gpu_race
import numpy as np
from gpu_host import DEVICE, PROGRAMS, Bundle, embed, sample_texts

LEAST_COSINE = 0.9999
SUITE_LIMIT_S = 480
SHOWN_LINES = 25

# Files of the kernel suite that launch nothing on a card, or that need a process for each test.
UNSANITIZED_CASES = re.compile("(cpu|device_set|gemm|gpu|reference|variants)_test")

# The emulator has the whole suite in the usual tests.
REHEARSED_CASES = ["gemm_test.c", "reduce_test.c"]

CPU_FLAGS = ["avx2", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "amx_tile"]


def run(
    label: str,
    command: Sequence[str | Path],
    env: Mapping[str, str],
    deadline: float,
    text: str = "",
) -> bool:
    """Prints one line on a program's outcome, and the end of its output if it failed."""
    start = time.monotonic()
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command,
        env=env,
        stdin=pipe,
        stdout=pipe,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(text, max(deadline - start, 1))[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            output = process.communicate()[0] + "\nstopped: it did not finish in time"

    # gpu_test.c makes wrong kernels of its own.
    is_switched_off = "switching off" in output and "gpu_test" not in label
    is_all_skipped = re.search(r"unit: 0 passed, 0 failed, [1-9]\d* skipped\n$", output) is not None
    has_passed = (process.returncode == 0 or is_all_skipped) and not is_switched_off
    lines = output.strip().splitlines() or [""]
    shown = lines[-1] if has_passed else "\n    ".join(["FAILED", *lines[-SHOWN_LINES:]])
    shown += "".join(f"\n    {line}" for line in sorted(set(re.findall("skipped: .*", output)))[:8])
    print(f"{label} ({time.monotonic() - start:.0f} s): {shown}\n", end="")
    return has_passed


def cases_of(bundle: Bundle) -> list[str]:
    return (
        REHEARSED_CASES
        if bundle.is_rehearsal
        else (bundle.folder / "cases.txt").read_text().split()
    )


def run_cases(bundle: Bundle, cases: Sequence[str], tool: Sequence[str] = (), **env: str) -> bool:
    """The files of the kernel suite, side by side."""
    deadline = time.monotonic() + SUITE_LIMIT_S

    def run_case(case: str) -> bool:
        variables = bundle.env | env | {"CK_RUN_SUITE": "kernels", "CK_RUN_CASE": case}
        return run(case, [*tool, bundle.folder / "unit-tests"], variables, deadline)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = list(pool.map(run_case, cases))
    return all(outcomes)


def suite(bundle: Bundle) -> bool:
    """the kernel suite, on the card"""
    return run_cases(bundle, cases_of(bundle))


def cpu(bundle: Bundle) -> bool:
    """the kernel suite, on each instruction set that this processor has"""
    facts = Path("/proc/cpuinfo").read_text()
    print(*re.findall(r"model name\s*: (.*)", facts)[:1])
    print(", ".join(f"{flag}: {'yes' if flag in facts.split() else 'NO'}" for flag in CPU_FLAGS))
    cases = [case for case in cases_of(bundle) if case != "gpu_test.c"]
    return run_cases(bundle, cases, CUDA_VISIBLE_DEVICES="-1")


def sanitize(name: str, options: Sequence[str], bundle: Bundle) -> bool:
    tool = []
    if not bundle.is_rehearsal:
        path = f"{os.environ['PATH']}:/usr/local/cuda/bin"
        tool = [shutil.which("compute-sanitizer", path=path) or "compute-sanitizer"]
        tool += ["--tool", name, "--error-exitcode", "1", "--print-limit", "5", *options]
    else:
        print("a rehearsal: these run without compute-sanitizer")

    # A model brings in graphs, live launches and filler rows.
    work = f"model {bundle.embedder} 3 9 7\n"
    model = partial(run, "a model", [*tool, *bundle.bench_command(samples=1)], bundle.env)
    cases = [case for case in cases_of(bundle) if not UNSANITIZED_CASES.match(case)]
    with ThreadPoolExecutor(1) as pool:
        is_model_clean = pool.submit(model, time.monotonic() + SUITE_LIMIT_S, work)
        return run_cases(bundle, cases, tool, CK_FORK="no") & is_model_clean.result()


def memcheck(bundle: Bundle) -> bool:
    """the kernel suite and a model under compute-sanitizer's memcheck"""
    return sanitize("memcheck", [], bundle)


def racecheck(bundle: Bundle) -> bool:
    """the same under racecheck, for our own kernels"""
    return sanitize("racecheck", ["--kernel-name", "kns=gpu_work"], bundle)


def check_embedder(bundle: Bundle, precision: str, kernels: str) -> bool:
    """Texts go alone, in fives and all at once. Each goes often enough to meet a graph."""
    texts, expected = sample_texts(bundle.is_rehearsal), np.load(bundle.expected)
    flags = ["--precision", precision, "--gpu-kernels", kernels, "--log-level", "debug"]
    cosines = []
    with bundle.daemon(bundle.embedder, *flags) as daemon:
        for size in [len(texts), 5, 1] * 2:
            for first in [*range(0, len(texts), size)] * 3:
                got = embed(daemon.address, texts[first : first + size])
                want = expected[first : first + size]
                norms = np.linalg.norm(got, axis=1) * np.linalg.norm(want, axis=1)
                cosines += list((got * want).sum(axis=1) / norms)
            time.sleep(0 if bundle.is_rehearsal else 1)  # for the profiler
        log = daemon.log()

    least, graphs = np.min(cosines), log.count("recorded a graph")
    warnings = re.findall("(?:warning|error): .*", log)
    reasons = sorted(set(re.findall("rows directly: (.*)", log)))
    has_passed = least >= LEAST_COSINE and graphs > 0 and not warnings
    print(f"{precision}, {kernels} kernels: least cosine {least:.6f}, {graphs} graphs", end="")
    print(
        "" if has_passed else ": FAILED",
        *warnings,
        *(f"unrecorded: {why}" for why in reasons),
        sep="\n    ",
    )
    return bool(has_passed)


def models(bundle: Bundle) -> bool:
    """MiniLM against f32 on the CPU, and small exports against the reference kernels"""
    variants = [("f16", "untried"), ("f16", "best"), ("f16", "portable"), ("f32", "best")]
    outcomes = [check_embedder(bundle, *variant) for variant in variants]

    exports = sorted((bundle.folder / "exports").iterdir())
    for path in exports[:1] if bundle.is_rehearsal else exports:
        command = [str(bundle.folder / "tensord"), "check", str(path), "--device", DEVICE]
        outcomes.append(run(path.name, command, bundle.env, time.monotonic() + 60))
    return all(outcomes)


STAGES: dict[str, Callable[[Bundle], bool]] = {
    stage.__name__.replace("_", "-"): stage
    for stage in [suite, models, memcheck, racecheck, cpu, *gpu_race.STAGES]
}


def print_card(bundle: Bundle) -> None:
    """Ends the run if tensord cannot open it, since the kernel suite would pass without it."""
    opened = subprocess.run(
        bundle.bench_command(1), env=bundle.env, input="", stdout=subprocess.PIPE, text=True
    )
    if opened.returncode != 0:
        sys.exit("the card does not open")
    print(f"card: {opened.stdout.strip()}; kernels: {bundle.kernels}")
    if bundle.is_rehearsal:
        print("a rehearsal on the emulator: no figure below means anything")
    elif shutil.which("nvidia-smi"):
        subprocess.run(
            [
                "nvidia-smi",
                "--query-gpu=name,driver_version,memory.total,power.limit",
                "--format=csv",
            ]
        )


def run_stage(name: str, bundle: Bundle) -> bool:
    print(f"\n## {name}: {STAGES[name].__doc__}")
    start = time.monotonic()
    try:
        has_passed = STAGES[name](bundle)
    except Exception:  # time on a card is too short to lose the later stages
        traceback.print_exc(file=sys.stdout)
        has_passed = False
    print(f"{name}: {'passed' if has_passed else 'FAILED'} in {time.monotonic() - start:.0f} s")
    return has_passed


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="gpu-check",
        description=__doc__,
        epilog="\n".join(f"  {name:10} {stage.__doc__}" for name, stage in STAGES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("stages", nargs="*", metavar="STAGE", help="the default is all")
    parser.add_argument("--gpu-kernels", choices=["best", "portable", "untried"], default="untried")
    arguments = parser.parse_args()
    if unknown := set(arguments.stages) - set(STAGES):
        parser.error(f"no stage is named {', '.join(unknown)}")

    folder = Path(__file__).parent
    if not (folder / "tensord").exists():
        shutil.unpack_archive(folder / PROGRAMS, folder)

    bundle = Bundle(folder, arguments.gpu_kernels)
    print_card(bundle)
    failed = [name for name in arguments.stages or STAGES if not run_stage(name, bundle)]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
