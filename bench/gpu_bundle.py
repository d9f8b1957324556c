"""Makes BUILD/gpu-bundle: all that scripts/gpu-check needs on a host with a GPU."""

import argparse
import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
from gpu_host import PROGRAMS, Bundle, embed, sample_texts
from huggingface_hub import snapshot_download

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
LIMIT_MIB = 64

# These must be the host's own.
HOST_LIBRARIES = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|ssl|crypto|z|cu.*)\.so")

# One of each kind of network that the GPU has kernels for.
EXPORTS = [
    "bert-v5-script-sdpa-20",
    "gpt2-v5-script-sdpa-20",
    "mobilenetv2-v5-script-eager-17",
    "resnet-v5-script-eager-17",
    "vit-v5-script-sdpa-20",
]


def copy_program(program: Path, to: Path, libraries: Path) -> None:
    """Without its debugging information, and with the libraries that a host may lack."""
    to.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["strip", "--strip-debug", "-o", to, program], check=True)
    needed = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    for name, path in re.findall(r"(\S+) => (/\S+)", needed):
        if not HOST_LIBRARIES.match(name):
            shutil.copy(path, libraries / name)


def halve_weights(source: Path, to: Path) -> None:
    """Rewrites a safetensors file with its F32 tensors as F16."""
    data = source.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])

    body = bytearray()
    for name, entry in header.items():
        if name == "__metadata__":
            continue
        first, end = entry["data_offsets"]
        tensor = data[start + first : start + end]
        if entry["dtype"] == "F32":
            entry["dtype"], tensor = "F16", np.frombuffer(tensor, "<f4").astype("<f2").tobytes()
        entry["data_offsets"] = [len(body), len(body) + len(tensor)]
        body += tensor

    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    to.write_bytes(len(text).to_bytes(8, "little") + text + body)


def add_embedder(bundle: Bundle, source: Path) -> None:
    """The model in FP16, and what the CPU makes of the sample texts from its original weights."""
    ignored = shutil.ignore_patterns("*.safetensors", "*.md", "*.txt", "*.bin", "onnx", "expected*")
    shutil.copytree(source, bundle.embedder, ignore=ignored)
    halve_weights(source / "model.safetensors", bundle.embedder / "model.safetensors")

    with bundle.daemon(source, "--precision", "f32", device="cpu") as daemon:
        np.save(bundle.expected, embed(daemon.address, sample_texts(bundle.is_rehearsal)))


def list_cases(folder: Path) -> None:
    """The files of the kernel suite, and those of them that run their cases on every device."""
    files = sorted((ROOT / "tests" / "unit" / "kernels").glob("*_test.c"))
    on_devices = [path for path in files if "rig_check(" in path.read_text()]
    for name, paths in [("cases.txt", files), ("device-cases.txt", on_devices)]:
        (folder / name).write_text("\n".join(path.name for path in paths))


def compress(folder: Path, names: list[str]) -> None:
    """The weights take two thirds of the limit, which a checkout may have to share."""
    with tarfile.open(folder / PROGRAMS, "w:xz", preset=2) as archive:
        for name in names:
            archive.add(folder / name, name)
            if (folder / name).is_dir():
                shutil.rmtree(folder / name)
            else:
                (folder / name).unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--emulator", action="store_true", help="for a rehearsal with no GPU")
    arguments = parser.parse_args()

    build, folder = arguments.build, arguments.build / "gpu-bundle"

    # Without the emulator, the kernel suite would count every test as skipped.
    modules = [Path("tests/emulator/.libs/tensord-cuda.so")]
    modules += [] if arguments.emulator else [Path(".libs/tensord-cuda.so")]
    for module in modules:
        if not (build / module).exists():
            raise SystemExit(f"{build / module} is missing: configure found no compiler for it")

    shutil.rmtree(folder, ignore_errors=True)
    (folder / "lib").mkdir(parents=True)
    for program in ["tensord", "unit-tests", "gpu-bench", *modules]:
        copy_program(build / program, folder / program, folder / "lib")
    for script in [ROOT / "scripts" / "gpu-check", *(ROOT / "bench").glob("gpu_*.py")]:
        shutil.copy(script, folder)

    list_cases(folder)
    (folder / "exports").mkdir()
    for name in EXPORTS:
        shutil.copy(FIXTURES / "exports" / f"{name}.onnx", folder / "exports")

    source = FIXTURES / "checkpoints" / "bert-embedder"
    if not arguments.emulator:
        source = Path(snapshot_download(MINILM, allow_patterns=["*.json", "model.safetensors"]))
    add_embedder(Bundle(folder), source)
    compress(folder, ["tensord", "unit-tests", "gpu-bench", "lib", *(m.parts[0] for m in modules)])

    size_mib = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 2**20
    print(f"{folder}: {size_mib:.1f} MiB")
    if size_mib > LIMIT_MIB:
        raise SystemExit(f"that is over the limit of {LIMIT_MIB} MiB")


if __name__ == "__main__":
    main()
