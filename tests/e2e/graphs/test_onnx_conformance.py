"""All of ONNX's own node tests, through one daemon: each is right, or is refused at load.

One that ONNX Runtime passes may be refused only if the manual lists it, with the cause.
"""

import copy
import random
import re
import subprocess
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from daemon import TENSORD, Daemon
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator
from serving import infer, run_session, runtime_session
from tritonclient.utils import InferenceServerException

with warnings.catch_warnings(action="ignore"):
    CASES = {case.name: case for case in collect_testcases() if case.model}

MANUAL = Path(__file__).parents[3] / "docs" / "onnx.md"
EXCEPTIONS = set(re.findall(r"`(test_\w+)`", MANUAL.read_text()))

# Booleans, strings, and numbers of 8 bits or more but for the 8-bit floats and the complex ones.
WIRE_TYPES = {*range(1, 14), onnx.TensorProto.BFLOAT16}

# Inputs that decide a plan's structure, and that real models hold as constants. A case is run as it
# stands, and again with them fixed.
STRUCTURAL = {"axes", "axis", "steps", "scales", "depth", "start", "limit", "delta"}
FIXED = "-fixed"

# A valid model is never refused as invalid: the reason must name what we lack.
LACK = re.compile("supported|tensord lacks|must be constant|must follow from|not a short list")

# Its expected values round to FP16 at each step within Softmax, and the tolerance is one step of
# FP16. It is held to ONNX Runtime's result instead, at the same tolerance.
JUDGED_BY_RUNTIME = {"test_attention_4d_causal_fp16_expanded"}

# Their expected values are NumPy's own draws, which ONNX does not ask of a runtime. Dropout is held
# to ONNX Runtime's, and test_onnx_signals.py has Bernoulli's chances.
JUDGED_BY_RUNTIME |= {name for name in CASES if name.startswith("test_training_dropout")}
JUDGED_BY_SHAPE = {name for name in CASES if name.startswith("test_bernoulli")}

# NumPy made their expected values in FP32, with 2e-7 for what is exactly 0. They are held to ONNX's
# reference on FP64 inputs, at the same tolerance.
JUDGED_IN_FP64 = {"test_dft_inverse", "test_dft_inverse_opset19"}


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return np.asarray(onnx.numpy_helper.to_array(value) if is_proto else value)


def inputs_of(case):
    """But for the optional ones that it leaves out."""
    pairs = zip(case.model.graph.input, case.data_sets[0][0], strict=True)
    return {port.name: value for port, value in pairs if value is not None}


def forms_of(case):
    """The models to serve for a case, by name."""
    yield case.name, case.model

    fixed = onnx.ModelProto()
    fixed.CopyFrom(case.model)
    for name, value in inputs_of(case).items():
        if name in STRUCTURAL:
            fixed.graph.initializer.append(onnx.numpy_helper.from_array(as_array(value), name))
    if fixed != case.model:
        yield case.name + FIXED, fixed


def save_version(folder, name, model):
    (folder / name / "1").mkdir(parents=True)
    onnx.save(model, folder / name / "1" / "model.onnx")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for case in CASES.values():
        for name, model in forms_of(case):
            save_version(folder, name, model)
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with Daemon("--model-repository", repository) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def index(server):
    listed = server.request("POST", "/v2/repository/index", b"{}").json()
    return {entry["name"]: entry for entry in listed}


def as_bytes(x):
    """Strings as the client gives them."""
    return np.vectorize(str.encode, otypes=[object])(x) if x.dtype.kind in "OU" else x


def assert_close(case, got, expected):
    expected = as_bytes(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if case.name in JUDGED_BY_SHAPE:
        assert set(got.ravel()) <= {0, 1}
    elif expected.dtype.kind in "biuO":
        np.testing.assert_array_equal(got, expected)
    else:
        # ONNX's own runner allows BF16 this much.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol, case.atol)


def expected_of(case):
    ports = (port.name for port in case.model.graph.output)
    return dict(zip(ports, map(as_array, case.data_sets[0][1]), strict=True))


def runtime_passes(case, path):
    """Whether ONNX Runtime does, and an API can carry the case."""
    ports = [*case.model.graph.input, *case.model.graph.output]
    if any(port.type.tensor_type.elem_type not in WIRE_TYPES for port in ports):
        return False

    inputs = {port: as_array(value) for port, value in inputs_of(case).items()}
    try:
        got = run_session(runtime_session(path), inputs)
        for port, expected in expected_of(case).items():
            assert_close(case, as_bytes(got[port]), expected)
    except Exception:  # its errors have no class in common
        return False
    return True


@pytest.mark.parametrize("name", CASES)
def test_node(name, server, index, repository):
    case = CASES[name]
    path = repository / name / "1" / "model.onnx"
    if index[name]["state"] != "READY":
        assert LACK.search(index[name]["reason"]), index[name]["reason"]
        assert runtime_passes(case, path) == (name in EXCEPTIONS), index[name]["reason"]
        return

    assert name not in EXCEPTIONS
    if any(value is None for value in inputs_of(case).values()):
        pytest.skip("no API can carry an empty optional")

    inputs = {port: as_array(value) for port, value in inputs_of(case).items()}
    expected = expected_of(case)
    if name in JUDGED_BY_RUNTIME:
        expected = run_session(runtime_session(path), inputs)
    if name in JUDGED_IN_FP64:
        wide = {**inputs, "x": inputs["x"].astype(float)}
        expected = {"y": ReferenceEvaluator(case.model).run(None, wide)[0].astype(np.float32)}

    with server.client() as client:
        replies = [infer(client, name, inputs)]
        if name + FIXED in index:
            rest = {port: x for port, x in inputs.items() if port not in STRUCTURAL}
            replies.append(infer(client, name + FIXED, rest))
    for got in replies:
        for port, value in expected.items():
            assert_close(case, got[port], value)


def test_as_many_cases_are_served_as_the_manual_says(index):
    served = sum(index[name]["state"] == "READY" for name in CASES)
    stated = re.search(r"Of the ([\d,]+) node tests .* ([\d,]+) are served", MANUAL.read_text())
    assert stated[1] == f"{len(CASES):,}"
    assert served >= int(stated[2].replace(",", ""))
    assert CASES.keys() >= EXCEPTIONS


def test_all_of_classic_ml_and_strings_are_served(index):
    names = [name for name in CASES if re.search("ai_onnx_ml|string|strnorm|regex|tfidf", name)]
    assert len(names) > 30
    assert [name for name in names if index[name]["state"] != "READY"] == []


def damage(model, rng):
    """Changes one input's shape, or one node's attribute or operand."""
    odd = [0, 1, -1, 2, 3, -5, 9, 2**31, 2**63 - 1, -(2**63)]
    node = model.graph.node[0]
    kind = rng.randrange(4)
    if kind == 0 and node.attribute:
        attribute = rng.choice(node.attribute)
        attribute.i = rng.choice(odd)
        attribute.ints[rng.randint(0, len(attribute.ints)) :] = rng.choices(odd, k=rng.randrange(3))
    elif kind == 1:
        node.input[rng.randrange(len(node.input))] = rng.choice([*node.input, ""])
    else:
        dims = rng.choice(model.graph.input).type.tensor_type.shape.dim
        if dims and kind == 2:
            rng.choice(dims).dim_value = rng.randrange(4)
        elif dims and rng.randrange(2):
            del dims[rng.randrange(len(dims))]
        else:
            dims.add(dim_value=rng.randrange(4))


@pytest.mark.parametrize("seed", range(3))
def test_damaged_cases_are_served_or_refused(tmp_path, index, seed):
    rng = random.Random(seed)
    models = {}
    for case in CASES.values():
        is_served = index[case.name]["state"] == "READY"
        if is_served and len(case.model.graph.node) == 1 and case.model.graph.input:
            models[case.name] = model = copy.deepcopy(rng.choice(list(forms_of(case)))[1])
            damage(model, rng)
            save_version(tmp_path, case.name, model)

    statuses = Counter()
    with Daemon("--model-repository", tmp_path) as daemon, daemon.client() as client:
        for entry in client.get_model_repository_index():
            if entry["name"] not in models or entry["state"] != "READY":
                continue
            given = inputs_of(CASES[entry["name"]])
            inputs = {
                port["name"]: np.resize(as_array(given[port["name"]]), port["shape"])
                for port in client.get_model_metadata(entry["name"])["inputs"]
                if port["name"] in given
            }
            try:
                infer(client, entry["name"], inputs)
                statuses["200"] += 1
            except InferenceServerException as error:
                statuses[error.status()] += 1
    assert statuses["200"] > 100
    assert statuses.keys() <= {"200", "400", "413"}


def test_the_manual_has_the_table_that_the_importers_print():
    table = subprocess.check_output([Path(TENSORD).parent / "onnx-ops"], text=True)
    assert f"\n\n{table}\n" in MANUAL.read_text(), (
        "paste the output of build/onnx-ops into docs/onnx.md"
    )
