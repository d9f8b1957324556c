"""The cases of test_python_package.py that need PyTorch. The environment names the server."""
# ruff: noqa: PT009, PT027  (.venv-peers has no pytest)

import unittest
from concurrent.futures import ThreadPoolExecutor

import tensord
import torch
from torch.testing import assert_close


class CountingServer(tensord.Server):
    """Counts uploads, and can pretend that the daemon has restarted and lost them."""

    def __init__(self):
        super().__init__()
        self.uploads = []
        self.suffix = ""

    def upload(self, name, onnx_bytes):
        self.uploads.append(name)
        super().upload(name + self.suffix, onnx_bytes)

    def is_serving(self, model):
        return super().is_serving(model + self.suffix)

    def infer(self, model, inputs):
        return super().infer(model + self.suffix, inputs)


class GraphOps(unittest.TestCase):
    def setUp(self):
        self.server = CountingServer()

    def op(self, function, **options):
        return tensord.graph_op(server=self.server, **options)(function)

    def assert_computes(self, op, function, *inputs):
        expected = function(*inputs).detach()
        out = torch.empty_like(expected)
        self.assertIsNone(op(out, *inputs))
        assert_close(out, expected)

    def test_it_is_exported_once_for_each_type_and_shape(self):
        traces = []

        def shifted(a, b):
            traces.append(a.shape)
            return a - 2 * b

        op = self.op(shifted)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: op(torch.empty(3), torch.ones(3), torch.ones(3)), range(3)))
        self.assertEqual((len(traces), len(self.server.uploads)), (1, 1))

        for a in torch.randn(3), torch.randn(4), torch.arange(4), torch.randn(3).bfloat16():
            self.assert_computes(op, lambda a, b: a - 2 * b, a, a.flip(0))
        self.assertEqual((len(traces), len(set(self.server.uploads))), (4, 4))

        self.server.suffix = "-restarted"
        self.assert_computes(op, lambda a, b: a - 2 * b, torch.randn(3), torch.randn(3))
        self.assertEqual((len(traces), len(self.server.uploads)), (4, 5))

    def test_dynamic_axes_share_one_export_with_its_weights(self):
        layer = torch.nn.Linear(4, 3)

        def scores(x):
            return layer(x).softmax(-1)

        op = self.op(scores, dynamic={"x": {0: "rows"}})
        for rows in 5, 2, 3:
            self.assert_computes(op, scores, torch.randn(4, rows, requires_grad=True).T)
        self.assertEqual(len(self.server.uploads), 1)

    def test_a_dynamic_axis_of_size_one_takes_its_own_branch(self):
        def centre(x):
            return x + 1 if x.shape[0] == 1 else x - x.mean()

        op = self.op(centre, dynamic={"x": {0: "n"}})
        for size in 3, 1:
            self.assert_computes(op, centre, torch.randn(size))

    def test_an_axis_that_the_function_fixes_cannot_be_dynamic(self):
        op = self.op(lambda x: x * 2 if len(x) == 4 else x, dynamic={"x": {0: "n"}})
        with self.assertRaisesRegex(Exception, "Constraints violated"):
            op(torch.empty(4), torch.ones(4))

    def test_several_outputs_with_the_first_call_compiled(self):
        op = self.op(lambda x: (x.sum(0), x > 0), outputs=2)

        @torch.compile(fullgraph=True, backend="aot_eager")
        def around(x):
            sums, signs = x.new_empty(2, 3), x.new_empty(4, 3, dtype=torch.bool)
            op(sums.zero_()[1], signs, x + 1)
            return sums * 2, signs

        x = torch.randn(4, 3)
        sums, signs = around(x)
        assert_close(sums, torch.stack([torch.zeros(3), 2 * (x + 1).sum(0)]))
        assert_close(signs, x + 1 > 0)

    def test_it_passes_pytorchs_own_checks_of_a_custom_op(self):
        op = self.op(lambda x: x.exp())
        results = torch.library.opcheck(op, (torch.empty(5), torch.randn(5)))
        self.assertEqual(set(results.values()), {"SUCCESS"})

    def test_functions_of_one_name_stay_apart(self):
        functions = [lambda x: x + 1, lambda x: x + 2]
        for op, function in zip(list(map(self.op, functions)), functions, strict=True):
            self.assert_computes(op, function, torch.randn(2))

    def test_an_input_can_be_returned(self):
        self.assert_computes(self.op(lambda x, unused: x), lambda x, _: x, *torch.randn(2, 3))

    def test_mistakes_are_named(self):
        x = torch.ones(2, 2)
        op = self.op(lambda x: x.sum(0))
        with self.assertRaisesRegex(ValueError, r"is torch.float32 \[2, 2\], but .* \[2\]"):
            op(torch.empty(2, 2), x)
        with self.assertRaisesRegex(ValueError, "is torch.float64"):
            op(torch.empty(2).double(), x)

        with self.assertRaisesRegex(TypeError, "give graph_op outputs=2"):
            self.op(lambda x: (x + 1, x + 2))(torch.empty(2, 2), x)
        with self.assertRaisesRegex(TypeError, "changes an input in place"):
            self.op(lambda x: x.add_(1) * 2)(torch.empty(2, 2), x)
        with self.assertRaisesRegex(tensord.Error, "FLOAT8E5M2 is not supported"):
            self.op(lambda x: x.to(torch.float8_e5m2).float())(torch.empty(2, 2), x)

        with self.assertRaisesRegex(TypeError, "fixed number of positional tensors"):
            self.op(lambda *tensors: tensors[0])
        with self.assertRaisesRegex(ValueError, r"dynamic names \['y'\]"):
            self.op(lambda x: x, dynamic={"y": {0: "n"}})


if __name__ == "__main__":
    unittest.main()
