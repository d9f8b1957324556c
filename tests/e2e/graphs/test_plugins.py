"""Custom ops from shared libraries."""

import re
import shutil
from functools import partial

import numpy as np
import pytest
from daemon import Daemon, failed_start
from plugin_builds import EXAMPLE, PROBES, ROOT, Workshop, save_custom, succeed
from serving import infer, plan_of, queued_together, refusal
from test_check import check
from test_emulated_gpu import MODULES, emulated
from wire import one_stream_flags

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    "up": RANDOM.standard_normal((6, 16), np.float32),
    "down": RANDOM.standard_normal((8, 3), np.float32),
}
GIVEN, TAKEN = (", ".join(f"{letter}{i}" for i in range(40)) for letter in "ab")
MULTIPLES = " ".join(f"a{i + 1} = Add(a{i}, x)" for i in range(39))
MODELS = {
    "mlp": """g (float[batch,length,6] x) => (float[batch,length,3] y) {
        wide = MatMul(x, up)
        gated = com.example.SwiGLU<beta = 1.5>(wide)
        y = MatMul(gated, down) }""",
    "any_width": "g (float[n,width] x) => (float[n,?] y) { y = com.example.SwiGLU(x) }",
    "strided": """g (float[n,4] x) => (float[4,?] y) {
        turned = Transpose(x)
        y = com.example.SwiGLU(turned) }""",
    "spaced": """g (float[1,8] x) => (float[1,2] y) <int64[1] a = {0}, int64[1] b = {4},
                                                      int64[1] axis = {1}> {
        negated = Neg(x)
        half = Slice(negated, a, b, axis)
        y = com.example.SwiGLU(half) }""",
    "constant": """g (float[6,8] x) => (float[6,8] y) {
        gated = com.example.SwiGLU(up)
        y = Add(x, gated) }""",
    "double": "g (float[n] x) => (float[n] y) { y = test.Double(x) }",
    "rows": """g (float[n,2] x) => (float[n,2] y) {
        negated = Neg(x)
        y = test.Rows(negated) }""",
    "echo": """g (float[n] x, int64[n] extra) => (uint8[128] all, uint8[128] few, float[n] y) {
        all, again = test.Echo<count = -7, ratio = 2.5, word = "hi", ints = [1, 2],
                               floats = [0.25, 4.0]>(x, extra)
        few = test.Echo<count = 1>(x)
        y = Neg(again) }""",
    "reverse": f"""g (float[n] x) => (float[?] y) {{
        a0 = Identity(x) {MULTIPLES}
        {TAKEN} = test.Reverse({GIVEN})
        y = Concat<axis = 0>({TAKEN}) }}""",
    "shorter": 'g (float[n] x) => (float[?] y) { y = test.Careless<mistake = "negative">(x) }',
}


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def swiglu(x, beta=1.0):
    gate, value = np.split(x.astype(np.float64), 2, axis=-1)
    return gate / (1 + np.exp(-beta * gate)) * value


def mlp(x):
    return swiglu(x @ WEIGHTS["up"], 1.5) @ WEIGHTS["down"]


def assert_near(got, expected):
    np.testing.assert_allclose(got["y"], expected, rtol=1e-5, atol=1e-5)


def model_flags(folder, *names):
    paths = [save_custom(folder, name, MODELS[name], **WEIGHTS) for name in names]
    return [f"--model={path}" for path in paths]


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    return Workshop(tmp_path_factory.mktemp("workshop"))


@pytest.fixture(scope="module")
def plugin_flags(workshop):
    libraries = [workshop.build("swiglu", EXAMPLE / "swiglu.c"), workshop.build("probes", PROBES)]
    return [f"--op-plugin={library}" for library in libraries]


@pytest.fixture(scope="module")
def served(plugin_flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    flags = [*plugin_flags, *model_flags(folder, *MODELS), *one_stream_flags(folder)]
    with Daemon("--log-level", "debug", *flags) as running:
        yield running


@pytest.mark.parametrize("shape", [(1, 1, 6), (3, 17, 6), (2, 0, 6)])
def test_the_example_matches_numpy(served, shape):
    x = floats(*shape)
    assert_near(infer(served.client(), "mlp", {"x": x}), mlp(x))


def test_inference_works_on_a_named_dimension(served):
    for width in (2, 10):
        x = floats(3, width)
        assert_near(infer(served.client(), "any_width", {"x": x}), swiglu(x))

    message = refusal(served.client(), "any_width", {"x": floats(3, 5)})
    assert "x is [3,5]; its last dimension must be even" in message


def test_a_kernel_gets_dense_tensors_from_views_and_constants(served):
    x = floats(6, 4)
    assert_near(infer(served.client(), "strided", {"x": x}), swiglu(x.T))
    x = floats(6, 8)
    assert_near(infer(served.client(), "constant", {"x": x}), x + swiglu(WEIGHTS["up"]))


@pytest.mark.parametrize(
    ("model", "shapes", "expected"),
    [
        ("mlp", [(1, 5, 6), (2, 1, 6), (3, 9, 6)], mlp),
        ("spaced", [(1, 8)] * 3, lambda x: swiglu(-x[:, :4])),
    ],
)
def test_requests_in_one_batch_get_their_own_results(served, model, shapes, expected):
    arrays = [floats(*shape) for shape in shapes]
    calls = [partial(infer, model=model, inputs={"x": x}) for x in arrays]
    for x, got in zip(arrays, queued_together(served, model, calls), strict=True):
        assert_near(got, expected(x))


def test_independent_rows_of_many_requests_are_one_call(served):
    step = next(step for step in plan_of(served, "mlp") if step["op"] == "com.example.SwiGLU")
    assert step["layout"] == "packed"

    calls = [partial(infer, model="rows", inputs={"x": floats(n, 2)}) for n in (1, 2, 4)]
    for got in queued_together(served, "rows", calls):
        assert set(got["y"].flat) == {7}


def test_a_refusal_fails_only_its_own_request(served):
    x = np.arange(5, dtype=np.float32)
    first, message, last = queued_together(
        served,
        "double",
        [
            partial(infer, model="double", inputs={"x": x}),
            partial(refusal, model="double", inputs={"x": x - 2}),
            partial(infer, model="double", inputs={"x": x + 1}),
        ],
    )
    assert message == "Double 'y': it met -2"
    assert_near(first, 2 * x)
    assert_near(last, 2 * x + 2)


def test_a_kernel_that_fails_is_the_servers_fault(served):
    message = refusal(served.client(), "double", {"x": np.float32([13])}, status=500)
    assert message == "test.Double failed on cpu: it met 13"
    assert_near(infer(served.client(), "double", {"x": np.float32([1])}), [2])


def test_attributes_optional_inputs_and_several_outputs(served):
    x = floats(3)
    got = infer(served.client(), "echo", {"x": x, "extra": np.arange(3)})
    texts = {name: got[name].tobytes().rstrip(b"\0").decode() for name in ("all", "few")}
    assert texts == {
        "all": "count=-7 ratio=2.5 word=hi ints=1,2, floats=0.25,4, extra=7",
        "few": "count=1 ratio=0.5 word=none ints= floats= extra=0",
    }
    assert_near(got, -x)


def test_an_op_may_have_dozens_of_inputs_and_outputs(served):
    x = floats(3)
    got = infer(served.client(), "reverse", {"x": x})
    assert_near(got, np.outer(np.arange(40, 0, -1), x).ravel())


def test_a_size_that_turns_out_negative_is_refused(served):
    assert infer(served.client(), "shorter", {"x": floats(5)})["y"].shape == (2,)
    assert "would have a negative size" in refusal(served.client(), "shorter", {"x": floats(2)})


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("y = com.example.Other(x)", "ops that tensord lacks: com.example.Other"),
        ("y = com.example.SwiGLU<gamma = 1.0>(x)", "attribute 'gamma' is not supported"),
        ("y = com.example.SwiGLU<beta = 1>(x)", "attribute 'beta' must be of type FLOAT"),
        ("y = com.example.SwiGLU(x, x)", "it has 2 inputs, and the op takes 1"),
        ("y, z = com.example.SwiGLU(x)", "it has 2 outputs, and the op gives 1"),
        ("y = com.example.SwiGLU(x)", "x is [n,5]; its last dimension must be even"),
        ("z = Cast<to = 7>(x) y = com.example.SwiGLU(z)", "SwiGLU 'y': x must be FP32"),
        ("y = test.Echo(x)", "attribute 'count' is missing"),
        ('y = test.Careless<mistake = "width">(x)', "the sizes are -1 and 5"),
        ('y = test.Careless<mistake = "no output">(x)', "output 0 the datatype number 0"),
        ('y = test.Careless<mistake = "rank">(x)', "the rank 9"),
        ('y = test.Careless<mistake = "unset size">(x)', "used a size that is not set"),
        ('y = test.Careless<mistake = "axis">(x)', "calls axis 2 of input 0 independent"),
    ],
)
def test_a_node_that_does_not_fit_its_op_is_refused(plugin_flags, tmp_path, nodes, reason):
    path = save_custom(tmp_path, "m", f"g (float[n,5] x) => (float[n,?] y) {{ {nodes} }}")
    assert reason in failed_start(*plugin_flags, "--model", path)


def test_without_its_plugin_an_op_is_missing(tmp_path):
    assert "lacks: com.example.SwiGLU" in failed_start(*model_flags(tmp_path, "mlp"))


def test_check_shows_a_false_claim_of_independence(plugin_flags, tmp_path):
    honest = save_custom(tmp_path, "honest", MODELS["any_width"])
    assert re.search(r"com.example.SwiGLU +plugin +cpu", check(honest, *plugin_flags))

    boastful = save_custom(tmp_path, "boastful", MODELS["double"].replace("Double", "Rows"))
    assert "is 1, expected 2" in check(boastful, *plugin_flags, status=1)


# Loading

FLAWED = """
#include <tensord/op.h>
static void infer(struct tensord_node *node) { (void)node; }
static enum tensord_result run(const struct tensord_call *call) { return !call; }
static struct tensord_attribute attribute = {"a", TENSORD_ATTRIBUTE_INT, 0, 0};
static struct tensord_op op = {
    sizeof op, "test", "Flawed", .input_count = 1, .output_count = 1, .attributes = &attribute,
    .attribute_count = 1, .parameters_bytes = 8, .infer = infer, .cpu = run};
static const struct tensord_op *ops[] = {&op, &op};
static struct tensord_plugin plugin = {sizeof plugin, 1, 0, ops, 1};
const struct tensord_plugin *tensord_plugin_entry(void) { FLAW; return &plugin; }
"""


@pytest.mark.parametrize(
    ("flaw", "reason"),
    [
        ("plugin.version_major = 2", "built for version 2.0 of tensord/op.h, and this tensord has"),
        ("plugin.version_minor = 99", "built for version 1.99"),
        ("plugin.op_count = 0", "it lists no ops"),
        ("plugin.op_count = 2", "op test.Flawed: {library} has defined it already"),
        ("if (plugin.ops) return 0", "tensord_plugin_entry() returned NULL"),
        ("op.struct_bytes = 0", "op 0: its struct_bytes must be sizeof(struct tensord_op)"),
        ("op.name = 0", "op 0: it needs a domain and a name"),
        ('op.domain = "ai.onnx"', "its domain is ONNX's own"),
        ("op.flags = 6", "the unknown flags 0x6"),
        ("op.input_count = 99", "it has 99 inputs"),
        ("op.output_count = 0", "it has 0 outputs"),
        ("op.cpu = 0", "it has no 'cpu' function"),
        ("attribute.type = 4", "attribute 'a' has the unknown type 4"),
        ("attribute.offset = 1", "takes 8 bytes at offset 1, but parameters_bytes is 8"),
        ("void absent(void); absent()", "undefined symbol: absent"),
    ],
)
def test_a_flawed_plugin_stops_the_start(workshop, tmp_path, flaw, reason):
    source = tmp_path / "flawed.c"
    source.write_text(FLAWED.replace("FLAW", flaw))
    library = workshop.build("flawed", source)

    log = failed_start("--op-plugin", library)
    assert f"cannot load plugin {library}: " in log
    assert reason.format(library=library) in log


def test_a_file_that_is_no_plugin_stops_the_start(workshop, tmp_path):
    assert "No such file" in failed_start("--op-plugin", tmp_path / "absent.so")
    assert "invalid ELF header" in failed_start("--op-plugin", PROBES)

    (tmp_path / "plain.c").write_text("int plain(void) { return 1; }")
    library = workshop.build("plain", tmp_path / "plain.c")
    assert "it has no symbol tensord_plugin_entry" in failed_start("--op-plugin", library)


def test_a_bare_file_name_is_in_the_current_folder(workshop, plugin_flags, monkeypatch, tmp_path):
    monkeypatch.chdir(workshop.folder)
    with Daemon("--op-plugin", "swiglu.so", *model_flags(tmp_path, "any_width")) as daemon:
        x = floats(1, 4)
        assert_near(infer(daemon.client(), "any_width", {"x": x}), swiglu(x))


@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
def test_the_header_is_c_plus_plus_too(workshop, tmp_path):
    source = tmp_path / "plugin.cc"
    source.write_text("#include <tensord/op.h>\nstatic tensord_op op;\nTENSORD_PLUGIN(&op)\n")
    library = workshop.build("unmangled", "-std=c++11", source)
    assert "op 0: its struct_bytes" in failed_start("--op-plugin", library)


# GPUs


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
@pytest.mark.unsanitized
def test_the_example_builds_with_its_cuda_kernel(workshop, tmp_path):
    """The CUDA kernel runs only where `auto` finds a GPU. Elsewhere this shows that it links."""
    library = tmp_path / "swiglu.so"
    sources = [EXAMPLE / "swiglu.c", EXAMPLE / "swiglu.cu"]
    flags = ["-shared", "-Xcompiler", "-fPIC", "-DWITH_CUDA", workshop.include]
    succeed("nvcc", *flags, *sources, "-o", library)

    with Daemon("--op-plugin", library, *model_flags(tmp_path, "mlp")) as daemon:
        x = floats(2, 300, 6)
        assert_near(infer(daemon.client(), "mlp", {"x": x}), mlp(x))


@pytest.mark.skipif(not any(MODULES.glob("*.so")), reason="the emulator was not built")
def test_a_gpu_runs_a_plugins_kernel_on_its_stream_or_else_the_cpus(workshop, tmp_path):
    emulator = [f"-I{ROOT}", f"-I{ROOT}/tests/emulator/include", f"-Wl,-rpath,{MODULES}"]
    libraries = [
        workshop.build("emulated", "-DEMULATED", PROBES, MODULES / "tensord-cuda.so", *emulator),
        workshop.build("cpu_only", EXAMPLE / "swiglu.c"),
    ]
    flags = [f"--op-plugin={library}" for library in libraries]

    with emulated("cuda:1", *flags, *model_flags(tmp_path, "double", "mlp")) as daemon:
        x = np.arange(20, dtype=np.float32)
        assert_near(infer(daemon.client(), "double", {"x": x}), 2 * x)
        assert "the device met a negative" in refusal(daemon.client(), "double", {"x": x - 1})

        x = floats(2, 3, 6)
        assert_near(infer(daemon.client(), "mlp", {"x": x}), mlp(x))
        steps = plan_of(daemon, "double") + plan_of(daemon, "mlp")

    devices = {step["op"]: step["device"] for step in steps}
    assert (devices["test.Double"], devices["com.example.SwiGLU"]) == ("cuda:1", "cpu")
