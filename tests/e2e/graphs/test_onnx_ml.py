"""The ops of ai.onnx.ml in the forms that exporters rarely write, and files that are wrong."""

import numpy as np
import onnx
import pytest
from daemon import Daemon, failed_start
from onnx import helper
from serving import infer, plan_of, refusal, run_session, runtime_session, save_model
from test_pipelines import as_served, assert_agree

RNG = np.random.default_rng(0)
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
LEVELS = [-np.inf, -2, -1, -0.0, 0, 0.5, 1, 2, 3, np.inf, np.nan]
CASES = {}


def model_of(op, x, outputs=1, version=3, domain="ai.onnx.ml", more=(), **attributes):
    """One node, whose first input has any number of rows. Its others are constants."""
    constants = [onnx.numpy_helper.from_array(array, f"c{i}") for i, array in enumerate(more)]
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(
        op, ["x", *(c.name for c in constants)], results, domain=domain, **attributes
    )
    port = helper.make_tensor_value_info(
        "x", helper.np_dtype_to_tensor_dtype(x.dtype), ["n", *x.shape[1:]]
    )
    graph = helper.make_graph(
        [node], "g", [port], [onnx.ValueInfoProto(name=name) for name in results], constants
    )
    opsets = {"": 21, "ai.onnx.ml": version, "com.microsoft": 1}
    imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
    return helper.make_model(graph, ir_version=10, opset_imports=imports)


def add(name, op, x, *arguments, **attributes):
    CASES[name] = model_of(op, x, *arguments, **attributes), x


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def listed(*shape):
    return floats(*shape).ravel().tolist()


def tensor(values, dtype):
    return onnx.numpy_helper.from_array(np.array(values, dtype))


def strings(*values):
    return np.array(values, object)


def levels(dtype=np.float32):
    return RNG.choice(LEVELS, (200, 4)).astype(dtype)


def grow(count, targets, word="target", depth=12, weight=RNG.standard_normal):
    """Lopsided trees with every kind of test."""
    nodes, votes = [], []

    def add_node(tree, depth_left):
        at = len(nodes)
        nodes.append((tree, at, 0, "LEAF", 0.0, 0, 0, 0))
        if depth_left > 0 and RNG.random() < 0.9:
            depths = RNG.permutation([depth_left - 1, min(depth_left - 1, 1)])
            children = [add_node(tree, each) for each in depths]
            test = int(RNG.integers(4)), str(RNG.choice(MODES)), float(RNG.choice(LEVELS))
            nodes[at] = (tree, at, *test, *children, int(RNG.integers(2)))
        else:
            votes.extend((tree, at, target, float(weight())) for target in targets(tree))
        return at

    for tree in range(count):
        add_node(5 * tree, depth)
    names = (
        "treeids nodeids featureids modes values truenodeids falsenodeids missing_value_tracks_true"
    )
    keys = [f"nodes_{name}" for name in names.split()]
    keys += [f"{word}_{name}" for name in ["treeids", "nodeids", "ids", "weights"]]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return dict(zip(keys, map(list, columns), strict=True))


def some_of_three(_):
    return [target for target in range(3) if RNG.random() < 0.5] or [1]


for aggregate in ["SUM", "AVERAGE", "MIN", "MAX"]:
    for count, targets in [(1, lambda _: [0]), (3, some_of_three)]:
        add(
            f"trees-{aggregate}-{count}",
            "TreeEnsembleRegressor",
            levels(),
            **grow(11 if aggregate in ("SUM", "AVERAGE") else 2, targets),
            n_targets=count,
            aggregate_function=aggregate,
            base_values=listed(count) if count == 1 or aggregate in ("SUM", "AVERAGE") else None,
        )
for dtype in [np.float64, np.int64, np.int32]:
    x = levels(dtype) if dtype == np.float64 else RNG.integers(-3, 4, (50, 4), dtype)
    trees = grow(9, lambda tree: [tree % 3], "class")
    add(
        f"trees-{dtype.__name__}",
        "TreeEnsembleClassifier",
        x,
        2,
        **trees,
        classlabels_int64s=[1, 2, 3],
    )
add(
    "trees-of-one-leaf",
    "TreeEnsembleRegressor",
    levels(),
    **grow(3, lambda _: [0], depth=0),
    n_targets=1,
)

IN_DOUBLES = grow(9, lambda _: [0])
for key in ["nodes_values", "target_weights"]:
    IN_DOUBLES[f"{key}_as_tensor"] = tensor(np.array(IN_DOUBLES.pop(key)) + 1e-12, np.float64)
add("trees-in-doubles", "TreeEnsembleRegressor", levels(np.float64), **IN_DOUBLES, n_targets=1)

for transform in TRANSFORMS:
    common = {"outputs": 2, "post_transform": transform}
    add(
        f"three-classes-{transform}",
        "TreeEnsembleClassifier",
        levels(),
        **grow(9, lambda tree: [tree % 3], "class"),
        classlabels_strings=["a", "bb", ""],
        **common,
    )
    for kind, weight in [("margin", RNG.standard_normal), ("share", lambda: RNG.random() / 5)]:
        add(
            f"two-classes-{kind}-{transform}",
            "TreeEnsembleClassifier",
            levels(),
            **grow(5, lambda _: [0], "class", weight=weight),
            classlabels_int64s=[7, -5],
            base_values=[0.01],
            **common,
        )
    for count, labels in [(1, [4, 2]), (3, [4, 2, 9])]:
        add(
            f"linear-{count}-{transform}",
            "LinearClassifier",
            floats(30, 5),
            coefficients=listed(count, 5),
            intercepts=listed(count),
            classlabels_ints=labels,
            **common,
        )
    for counts in [[3, 4], [20, 0, 7, 15]]:
        add(
            f"svm-{len(counts)}-{transform}",
            "SVMClassifier",
            floats(30, 5) + 1000,
            support_vectors=(floats(sum(counts) * 5) + 1000).tolist(),
            vectors_per_class=counts,
            coefficients=listed(len(counts) - 1, sum(counts)),
            rho=listed(len(counts) * (len(counts) - 1) // 2),
            kernel_type="RBF",
            kernel_params=[0.1, 0.0, 3.0],
            classlabels_strings=list("wxyz"[: len(counts)]),
            **common,
        )
add(
    "two-classes-with-votes-for-the-second",
    "TreeEnsembleClassifier",
    levels(),
    2,
    **grow(5, lambda _: [1], "class", weight=lambda: RNG.random() / 5),
    classlabels_int64s=[7, -5],
)
add(
    "probit",
    "LinearRegressor",
    RNG.choice([0.01, 0.2, 0.35, 0.7, 0.999], (20, 2)).astype(np.float32),
    coefficients=[1.0, 0.0, 0.0, 1.0],
    targets=2,
    post_transform="PROBIT",
)
NO_VECTORS = {"rho": [0.5], "kernel_params": [0.0] * 3}
add("svm-of-no-vectors", "SVMRegressor", floats(9, 5), coefficients=listed(5), **NO_VECTORS)
add(
    "svm-one-class", "SVMRegressor", floats(9, 5), coefficients=listed(5), one_class=1, **NO_VECTORS
)
add(
    "svm-classes-of-no-vectors",
    "SVMClassifier",
    floats(9, 5),
    2,
    coefficients=listed(3, 5),
    classlabels_ints=[3, 2, 1],
    **NO_VECTORS,
)

WHOLE = RNG.integers(-2, 3, (20, 3))
for norm in ["MAX", "L1", "L2"]:
    add(f"normalizer-{norm}", "Normalizer", np.vstack([WHOLE, [0, 0, 0]]), norm=norm)
add("normalizer-with-gaps", "Normalizer", np.array([[1, np.nan, 2]], np.float32), norm="MAX")
add("scaler-for-all", "Scaler", WHOLE, offset=[0.5], scale=[3.0])
add("scaler-of-doubles", "Scaler", WHOLE + 1e8, offset=[1e8] * 3, scale=listed(3))
add("imputer", "Imputer", WHOLE, imputed_value_int64s=[7, 2**60 + 1, 9], replaced_value_int64=-1)
add("imputer-for-all", "Imputer", levels(), imputed_value_floats=[7.0])
add("binarizer", "Binarizer", WHOLE.astype(np.float32), threshold=1.0)
add("one-hot-of-floats", "OneHotEncoder", levels(), cats_int64s=[2, 0, -1])
add("extractor", "ArrayFeatureExtractor", WHOLE, more=[np.array([[2, 0], [0, 1]])])
add("extractor-of-a-range", "ArrayFeatureExtractor", WHOLE, more=[np.array([1, 2])])
add(
    "extractor-of-a-vector",
    "ArrayFeatureExtractor",
    strings("a", "b", "c"),
    more=[np.array([2, 0])],
)
add("vectorizer-fills", "FeatureVectorizer", WHOLE, inputdimensions=[5])
add("vectorizer-cuts", "FeatureVectorizer", WHOLE[:1], more=[WHOLE[1:2]], inputdimensions=[2, 3])

WORDS = strings("b", "", "é", "unseen", "a", "ab")
PAIRS = {"cats_strings": ["ab", "a", "é", ""], "cats_int64s": [2, -1, 2**40, 0]}
add("mapper-of-strings", "CategoryMapper", WORDS, **PAIRS, default_int64=77)
add("mapper-of-numbers", "CategoryMapper", WHOLE, **PAIRS)
add("classes-of-strings", "LabelEncoder", WORDS, version=1, classes_strings=["a", "é"])
add("classes-of-numbers", "LabelEncoder", WHOLE, version=1, classes_strings=["a", "é"])
add("strings-to-floats", "LabelEncoder", WORDS, keys_strings=["a", ""], values_floats=[0.5, np.nan])
add(
    "floats-to-strings",
    "LabelEncoder",
    levels(),
    version=4,
    keys_floats=[np.nan, 0.0, np.inf, 0.5],
    values_strings=["missing", "zero", "endless", "half"],
    default_string="other",
)

# Its trees share their subtrees, and test for members of sets.
SHARED = {
    "n_targets": 2,
    "tree_roots": [0, 1, 0],
    "nodes_modes": tensor([6, 6, 1, 6], np.uint8),
    "nodes_featureids": [0, 1, 2, 3],
    "nodes_splits": tensor([0, 0, 0.5, 0], np.float32),
    "nodes_truenodeids": [1, 2, 0, 2],
    "nodes_trueleafs": [0, 0, 1, 1],
    "nodes_falsenodeids": [2, 3, 1, 0],
    "nodes_falseleafs": [0, 0, 1, 1],
    "nodes_missing_value_tracks_true": [1, 0, 1, 0],
    "membership_values": tensor([3, -2, 0.5, 3, 1, np.nan, 0, 2, np.nan, -1, np.nan], np.float32),
    "leaf_targetids": [0, 1, 1],
    "leaf_weights": tensor([1, 10, 100], np.float32),
}
STRICT = model_of("OneHotEncoder", WORDS, cats_strings=["a", "b"], zeros=0)
TWO_BASES = model_of(
    "TreeEnsembleClassifier",
    levels(),
    2,
    **grow(5, lambda _: [0], "class"),
    classlabels_int64s=[7, -5],
    base_values=[0.3, 0.3],
)
ANY_WIDTH = model_of("TreeEnsemble", levels(), version=5, **SHARED)
ANY_WIDTH.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "width"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ml")
    models = {name: model for name, (model, _) in CASES.items()}
    models |= {"strict": STRICT, "shared": ANY_WIDTH, "two-bases": TWO_BASES}
    for name, model in models.items():
        save_model(folder, name, model)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    flags = [f"--model={path.stem}={path}" for path in folder.iterdir()]
    with Daemon(*flags, "--log-level=debug") as daemon:
        yield daemon


@pytest.mark.parametrize("name", CASES)
def test_an_op_agrees_with_onnx_runtime(server, folder, name):
    inputs = {"x": CASES[name][1]}
    expected = run_session(runtime_session(folder / f"{name}.onnx"), inputs)
    with server.client() as client:
        got = infer(client, name, inputs)
    assert_agree(got, {port: as_served(value) for port, value in expected.items()})


def test_one_score_with_two_base_values_is_still_that_of_the_second_class(server, folder):
    inputs = {"x": levels()}
    expected = run_session(runtime_session(folder / "two-bases.onnx"), inputs)
    with server.client() as client:
        got = infer(client, "two-bases", inputs)
    np.testing.assert_array_equal(got["y0"], expected["y0"])
    np.testing.assert_array_equal(got["y1"], expected["y1"][:, :1] * [-1, 1])


def test_trees_may_share_nodes_and_test_for_members(server):
    def leaf_of(node, row):
        holds = [
            row[0] in (3, -2, 0.5, 1) or np.isnan(row[0]),
            row[1] in (0, 2),
            not row[2] >= 0.5,
            row[3] == -1,
        ][node]
        side = "true" if holds else "false"
        link = SHARED[f"nodes_{side}nodeids"][node]
        return link if SHARED[f"nodes_{side}leafs"][node] else leaf_of(link, row)

    x, votes = levels(), np.array([[1, 0], [0, 10], [0, 100]])
    expected = [sum(votes[leaf_of(root, row)] for root in SHARED["tree_roots"]) for row in x]
    with server.client() as client:
        np.testing.assert_array_equal(infer(client, "shared", {"x": x})["y0"], expected)


def test_the_trees_of_all_requests_run_as_one_call_of_the_tuned_kernel(server):
    (step,) = (step for step in plan_of(server, "trees-SUM-1") if step["op"] == "tree_ensemble")
    assert (step["kernel"], step["layout"]) == ("interleaved", "packed")


def test_a_request_with_too_few_features_or_an_unknown_category_is_refused(server):
    with server.client() as client:
        assert "too few features" in refusal(client, "shared", {"x": levels()[:, :3]})
        message = refusal(client, "strict", {"x": strings("a", "é")})
        assert "'é' is not one of its categories" in message
        assert infer(client, "strict", {"x": strings("b")})["y0"].tolist() == [[0, 1]]


STUMP = {
    "n_targets": 1,
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.5, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [1.0, 2.0],
}
SVM = {
    "support_vectors": listed(3, 4),
    "vectors_per_class": [1, 2],
    "coefficients": listed(3),
    "rho": [0.0],
    "classlabels_ints": [0, 1],
}
SOUND = {"TreeEnsembleRegressor": STUMP, "TreeEnsemble": SHARED, "SVMClassifier": SVM}


@pytest.mark.parametrize(
    ("op", "changes", "message"),
    [
        ("TreeEnsembleRegressor", {"nodes_truenodeids": [0, 0, 0]}, "form a cycle"),
        ("TreeEnsembleRegressor", {"nodes_modes": ["BRANCH_LT", "BRANCH_GT", "LEAF"]}, "a cycle"),
        ("TreeEnsembleRegressor", {"nodes_falsenodeids": [3, 0, 0]}, "tree 0 has no node 3"),
        ("TreeEnsembleRegressor", {"nodes_nodeids": [0, 1, 1]}, "tree 0 has node 1 twice"),
        ("TreeEnsembleRegressor", {"nodes_featureids": [-1, 0, 0]}, "feature -1, which is out"),
        ("TreeEnsembleRegressor", {"nodes_featureids": [4, 0, 0]}, "too few features"),
        ("TreeEnsembleRegressor", {"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "mode 'BRANCH'"),
        ("TreeEnsembleRegressor", {"nodes_values": [0.5]}, "has 1 entries, but needs 3"),
        ("TreeEnsembleRegressor", {"target_treeids": [0, 1]}, "tree 1 has no node 2"),
        ("TreeEnsembleRegressor", {"target_ids": [0, 1]}, "target 1, but there are 1"),
        ("TreeEnsembleRegressor", {"n_targets": 2**40}, "cannot have 1099511627776 targets"),
        ("TreeEnsembleRegressor", {"base_values": [1.0, 2.0]}, "'base_values' has 2 entries"),
        ("TreeEnsemble", {"nodes_trueleafs": [0, 0, 0, 1]}, "form a cycle"),
        ("TreeEnsemble", {"tree_roots": [4]}, "refers to node 4, but has 4"),
        ("TreeEnsemble", {"nodes_falsenodeids": [2, 3, -1, 0]}, "refers to leaf -1, but has 3"),
        ("TreeEnsemble", {"nodes_modes": tensor([6, 6, 6, 6], np.uint8)}, "too few sets"),
        ("TreeEnsemble", {"nodes_modes": tensor([7, 0, 0, 0], np.uint8)}, "must be 0 to 6"),
        ("TreeEnsemble", {"leaf_weights": tensor(list("abc"), object)}, "must hold numbers"),
        ("SVMClassifier", {"vectors_per_class": [4, -1]}, "a negative count"),
        ("SVMClassifier", {"vectors_per_class": [1, 1, 1]}, "has 3 entries, but needs 2"),
        ("SVMClassifier", {"support_vectors": listed(3, 5)}, "as many features"),
        ("SVMClassifier", {"coefficients": [1.0]}, "'coefficients' has 1 entries"),
        ("SVMClassifier", {"prob_a": [1.0]}, "'prob_b' has 0 entries"),
        ("LabelEncoder", {"keys_strings": ["a"], "values_int64s": [1]}, "x is FP32, but"),
        ("LabelEncoder", {"keys_floats": [1.0], "values_int64s": [1, 2]}, "has 2 entries"),
        ("Scaler", {"scale": [1.0, 2.0]}, "an entry for each feature"),
        ("ZipMap", {"classlabels_int64s": [1, 2]}, "a label for each score"),
        ("DictVectorizer", {}, "DictVectorizer (it takes a map, which no API can carry)"),
        ("CastMap", {}, "CastMap (it takes a map"),
    ],
)
def test_a_wrong_file_is_refused_at_load(tmp_path, op, changes, message):
    model = model_of(op, levels(), **SOUND.get(op, {}) | changes)
    assert message in failed_start("--model", save_model(tmp_path, "m", model))
