"""Runs the stages of scripts/gpu-check on this host's first NVIDIA GPU."""

import argparse
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import gpu_race
import numpy as np
from gpu_host import DEVICE, PROGRAMS, START_TIMEOUT_S, Bundle, embed, sample_texts

LEAST_COSINE = 0.9999
SHOWN_LINES = 25

# A stage's programs are stopped so long before the stage is, and it then shows what they printed.
REPORTING_S = 5

SANITIZER_OPTIONS = {
    "--error-exitcode": 1,
    "--print-limit": 5,
    "--report-api-errors": "no",  # the libraries probe for features, and we check our own calls
    "--max-connections": 256,  # one runs on each processor, and the default has room for 10
    "--launch-timeout": 0,
}

# It watches the GPU's memory in use, which any other process changes.
SOLITARY_CASE = "variants_test.c"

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
    lacks_gpu = f"not using {DEVICE.partition(':')[0]}" in output
    is_all_skipped = re.search(r"unit: 0 passed, 0 failed, [1-9]\d* skipped\n$", output) is not None
    has_passed = (process.returncode == 0 or is_all_skipped) and not (is_switched_off or lacks_gpu)
    lines = output.strip().splitlines() or [""]
    shown = lines[-1] if has_passed else "\n    ".join(["FAILED", *lines[-SHOWN_LINES:]])
    shown += "".join(f"\n    {line}" for line in sorted(set(re.findall("skipped: .*", output)))[:8])
    print(f"{label} ({time.monotonic() - start:.0f} s): {shown}\n", end="")
    return has_passed


def cases_of(bundle: Bundle, name: str = "cases.txt") -> list[str]:
    return REHEARSED_CASES if bundle.is_rehearsal else (bundle.folder / name).read_text().split()


def run_cases(bundle: Bundle, cases: Sequence[str], tool: Sequence[str] = (), **env: str) -> bool:
    """The files of the kernel suite, side by side."""

    def run_case(case: str) -> bool:
        variables = bundle.env | env | {"CK_RUN_SUITE": "kernels", "CK_RUN_CASE": case}
        return run(case, [*tool, bundle.folder / "unit-tests"], variables, bundle.deadline)

    outcomes = [run_case(case) for case in cases if case == SOLITARY_CASE]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes += pool.map(run_case, [case for case in cases if case != SOLITARY_CASE])
    return all(outcomes)


def suite(bundle: Bundle) -> bool:
    """the kernel suite, on the GPU"""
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
        tool += ["--tool", name, *options]
        tool += [str(word) for option in SANITIZER_OPTIONS.items() for word in option]
    else:
        print("a rehearsal: these run without compute-sanitizer")

    # A model brings in graphs, live launches and filler rows.
    work = f"model {bundle.embedder} 3 9 7\n"
    model = partial(run, "a model", [*tool, *bundle.bench_command(samples=1)], bundle.env)
    cases = cases_of(bundle, "device-cases.txt")
    with ThreadPoolExecutor(1) as pool:
        is_model_clean = pool.submit(model, bundle.deadline, work)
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
    warnings = re.findall("(?:warning|error): .*|.* has no BLAS.*", log)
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
        outcomes.append(run(path.name, command, bundle.env, bundle.deadline))
    return all(outcomes)


# Each stage with the seconds that it may take. A part stays under ten minutes, and all three under
# 25. The limits come from that, and from no measurement on a GPU.
PARTS: dict[str, dict[Callable[[Bundle], bool], int]] = {
    "results": {suite: 120, models: 180, cpu: 60},
    "sanitizers": {memcheck: 210, racecheck: 270},
    "speed": {
        gpu_race.attention: 70,
        gpu_race.memory: 40,
        gpu_race.serving: 90,
        gpu_race.minilm: 160,
        gpu_race.bert_base: 210,
    },
}
LIMITS_S = {stage: limit_s for part in PARTS.values() for stage, limit_s in part.items()}


def name_of(stage: Callable[[Bundle], bool]) -> str:
    return stage.__name__.replace("_", "-")


def print_gpu(bundle: Bundle) -> None:
    """Ends the run if tensord cannot open it, since the kernel suite would pass without it."""
    opened = subprocess.run(
        bundle.bench_command(1),
        env=bundle.env,
        input="",
        stdout=subprocess.PIPE,
        text=True,
        timeout=START_TIMEOUT_S,
    )
    if opened.returncode != 0:
        sys.exit("the GPU does not open")
    print(f"GPU: {opened.stdout.strip()}; kernels: {bundle.kernels}")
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


def run_stage(stage: Callable[[Bundle], bool], bundle: Bundle, limit_s: float) -> bool:
    """In a process of its own, so that no crash or hang costs the later stages their time."""
    print(f"\n## {name_of(stage)}: {stage.__doc__}", flush=True)
    start = time.monotonic()
    bundle.deadline = start + limit_s - REPORTING_S

    def work() -> None:
        os.setsid()
        sys.exit(not stage(bundle))

    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    assert process.pid
    try:
        process.join(limit_s)
        verdict = {0: "passed", None: "STOPPED at its limit"}.get(process.exitcode, "FAILED")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()

    print(f"{name_of(stage)}: {verdict} after {time.monotonic() - start:.0f} s")
    return verdict == "passed"


def list_stages() -> str:
    lines = []
    for name, part in PARTS.items():
        lines.append(f"{name}: at most {sum(part.values())} s")
        lines += [f"  {name_of(stage):10} {part[stage]:3} s  {stage.__doc__}" for stage in part]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="gpu-check",
        description=__doc__,
        epilog=list_stages(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="STAGE", help="or a part; the default is all")
    parser.add_argument("--gpu-kernels", choices=["best", "portable", "untried"], default="untried")
    parser.add_argument("--limit", type=float, metavar="SECONDS", help="for each stage")
    arguments = parser.parse_args()

    known = {name: [*part] for name, part in PARTS.items()}
    known |= {name_of(stage): [stage] for stage in LIMITS_S}
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no stage is named {', '.join(unknown)}")

    # Each time, since a newer bundle may have been copied over this one.
    folder = Path(__file__).parent
    shutil.unpack_archive(folder / PROGRAMS, folder)

    bundle = Bundle(folder, arguments.gpu_kernels)
    print_gpu(bundle)
    stages = [stage for name in arguments.names or PARTS for stage in known[name]]
    failed = [
        name_of(stage)
        for stage in stages
        if not run_stage(stage, bundle, arguments.limit or LIMITS_S[stage])
    ]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
