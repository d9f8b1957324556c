"""One ONNX file on both sides: in tensord through the stock client, and in ONNX Runtime here."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tritonclient.http as triton
from harness import Row, alternate, pinned, seconds, tensord, time_row
from numpy.typing import NDArray
from tritonclient.utils import np_to_triton_dtype

Inputs = Mapping[str, NDArray[Any]]

PEER = f"ONNX Runtime {onnxruntime.__version__}"


def infer(client: triton.InferenceServerClient, inputs: Inputs) -> NDArray[np.float32]:
    """The first output of the model named m."""
    tensors = [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array
        )
        for name, array in inputs.items()
    ]
    reply = client.infer("m", tensors)
    return np.asarray(reply.as_numpy(reply.get_response()["outputs"][0]["name"]))


@dataclass
class Sides:
    address: str
    session: onnxruntime.InferenceSession

    def race(self, work: str, requests: Sequence[Inputs], repeats: int = 1, pairs: int = 15) -> Row:
        """Checks that the sides agree, and times them. Each pair of runs takes the next request."""
        client = triton.InferenceServerClient(self.address)
        expected = self.session.run(None, requests[0])[0]
        np.testing.assert_allclose(infer(client, requests[0]), expected, rtol=0, atol=1e-4)

        ours = cycle(partial(infer, client, inputs) for inputs in requests)
        theirs = cycle(partial(self.session.run, None, inputs) for inputs in requests)
        figures = alternate(
            lambda: seconds(next(ours), repeats), lambda: seconds(next(theirs), repeats), pairs
        )
        return time_row(work, PEER, figures)


@contextmanager
def both_sides(path: Path | str, threads: int) -> Iterator[Sides]:
    """Everything shares one core for each thread, so HTTP and its client count against tensord."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    with pinned(threads), tensord("--model", f"m={path}", "--threads", str(threads)) as server:
        yield Sides(server.address, onnxruntime.InferenceSession(path, options))
