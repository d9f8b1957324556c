"""The ROCm module: its own sources on the emulator, and what hipcc and clang make of them."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from daemon import TENSORD, Daemon, failed_start
from plugin_builds import ROOT, Workshop, save_custom, succeed
from serving import infer, plan_of, run_session, runtime_session
from test_gpu_pipeline import assert_like_runtime, layer

BUILD = Path(TENSORD).parent
EMULATED = BUILD / "tests" / "emulator" / "rocm" / ".libs" / "tensord-rocm.so"
BUILT = BUILD / ".libs" / "tensord-rocm.so"

needs_emulator = pytest.mark.skipif(not EMULATED.exists(), reason="the emulator was not built")
needs_no_gpu = pytest.mark.skipif(Path("/dev/kfd").exists(), reason="AMD's driver is here")


def emulated_rocm(folder, *flags, has_rocblas):
    """The pretend rocBLAS is in the module itself, and a link gives it the library's name."""
    if has_rocblas:
        (folder / "librocblas.so").symlink_to(EMULATED)
    env = {"TENSORD_MODULE_DIR": str(EMULATED.parent), "LD_LIBRARY_PATH": str(folder)}
    return Daemon("--kernel-cache", "none", "--log-level", "debug", *flags, env=env)


@needs_emulator
@pytest.mark.parametrize(
    ("device", "has_rocblas"), [("rocm:0", True), ("rocm:0", False), ("rocm:1", False)]
)
def test_products_use_rocblas_where_it_is_installed(tmp_path, device, has_rocblas):
    path = ROOT / "tests" / "fixtures" / "exports" / "bert-v4-script-eager-12.onnx"
    ids = np.random.default_rng(0).integers(2, 50, (3, 9))
    inputs = {"input_ids": ids, "attention_mask": np.tril(np.ones_like(ids), 4)}

    flags = ["--device", device, "--model", f"m={path}"]
    with emulated_rocm(tmp_path, *flags, has_rocblas=has_rocblas) as daemon:
        got = infer(daemon.client(), "m", inputs)
        products = [step for step in plan_of(daemon, "m") if step["op"].startswith("linear")]
        assert "warning" not in daemon.log()

    assert {(step["device"], step["kernel"] == "blas") for step in products} == {
        (device, has_rocblas)
    }
    for name, expected in run_session(runtime_session(path), inputs).items():
        np.testing.assert_allclose(got[name], expected, rtol=0, atol=1e-4)


@needs_emulator
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_rocblas_multiplies_batches(tmp_path, dtype):
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(dtype) for shape in [(3, 5, 7), (3, 7, 6)])
    with emulated_rocm(tmp_path, "--device", "rocm:0", has_rocblas=True) as daemon:
        [got] = infer(daemon.client(), "matmul", {"a": a, "b": b}).values()
        assert "blas" in {step["kernel"] for step in plan_of(daemon, "matmul")}
    np.testing.assert_allclose(got, a.astype(float) @ b, rtol=np.finfo(dtype).eps, atol=1e-6)


@needs_emulator
@pytest.mark.parametrize("rows", [1, 5])
def test_rocblas_runs_in_a_graph(tmp_path, rows):
    path, inputs = layer(tmp_path)
    inputs = {"x": inputs["x"][:rows]}
    with emulated_rocm(tmp_path, "--device", "rocm:0", "--model", path, has_rocblas=True) as daemon:
        for _ in range(8):
            assert_like_runtime(infer(daemon.client(), "m", inputs), path, inputs)
    assert f"recorded a graph for {rows} rows" in daemon.log()


@needs_emulator
def test_a_rocblas_that_brings_another_runtime_is_not_used(tmp_path):
    source = tmp_path / "runtime.c"
    source.write_text("int cudaSetDevice(int device) { return device; }\n")
    link = ["-Wl,--no-as-needed", EMULATED, f"-Wl,-rpath,{EMULATED.parent}"]
    succeed("cc", "-shared", "-fPIC", source, *link, "-o", tmp_path / "librocblas.so")

    flags = ["--device", "rocm:0", "--model", layer(tmp_path)[0]]
    with emulated_rocm(tmp_path, *flags, has_rocblas=False) as daemon:
        assert "tiled" in {step["kernel"] for step in plan_of(daemon, "m")}
    assert "rocm:0 has no BLAS" in daemon.log()


@needs_emulator
def test_a_plugins_rocm_kernel_is_the_one_called(tmp_path):
    source = ROOT / "tests" / "e2e" / "support" / "plugins" / "vendors.c"
    options = [f"-I{ROOT}", f"-I{ROOT}/tests/emulator/include", f"-Wl,-rpath,{EMULATED.parent}"]
    library = Workshop(tmp_path).build("vendors", source, EMULATED, *options)
    text = "g (float[1] x) => (float[1] y) { negated = Neg(x) y = test.Vendor(negated) }"

    flags = [
        "--device",
        "rocm:1",
        "--op-plugin",
        library,
        "--model",
        save_custom(tmp_path, "m", text),
    ]
    with emulated_rocm(tmp_path, *flags, has_rocblas=False) as daemon:
        for _ in range(8):  # often enough that other plans would be recorded
            assert infer(daemon.client(), "m", {"x": np.ones(1, np.float32)})["y"] == [2]


@needs_no_gpu
def test_without_amds_driver_the_start_up_says_so():
    assert "cannot open rocm:0: no AMD driver (/dev/kfd)" in failed_start("--device", "rocm:0")


@needs_no_gpu
@pytest.mark.skipif(not BUILT.exists(), reason="configured without --with-rocm")
def test_the_real_module_loads_and_finds_no_gpu():
    log = failed_start("--device", "rocm:0", env={"TENSORD_MODULE_DIR": str(BUILT.parent)})
    assert "cannot open rocm:0: the number of visible AMD GPUs is 0" in log


@pytest.mark.full
@pytest.mark.parametrize("target", ["gfx942", "gfx1151"])
def test_the_device_code_compiles_for_newer_gpus(tmp_path, target):
    """Debian 12's hipcc is too old for these. `scripts/test --full` installs what is used here."""
    prefix = Path(os.environ.get("ROCM_DEVICE_LIBS", ROOT / ".venv-rocm"))
    if not shutil.which("clang++-19") or not prefix.exists():
        pytest.skip("clang-19 or ROCm's device libraries are missing")

    output = tmp_path / "programs.s"
    command = ["clang++-19", "-xhip", "-std=c++17", "-O2", "-D__HIP_PLATFORM_AMD__", f"-I{ROOT}"]
    command += [f"--rocm-path={prefix}", f"--rocm-device-lib-path={prefix}/lib/amdgcn/bitcode"]
    command += [f"--offload-arch={target}", "--offload-device-only", "-S", "-o", output]
    subprocess.run([*command, ROOT / "kernels/gpu/programs/programs.cu"], check=True)

    assembly = output.read_text()
    assert f"amdgcn-amd-amdhsa--{target}" in assembly
    assert ".amdhsa_kernel" in assembly
