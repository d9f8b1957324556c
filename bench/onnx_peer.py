"""One model on all sides: in tensord through the stock client, and in each peer's own process."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.http as triton
from harness import Race, pinned, race, seconds, tensord
from numpy.typing import NDArray
from remote import Remote, remote
from tritonclient.utils import np_to_triton_dtype

Inputs = Mapping[str, NDArray[Any]]
Floats = NDArray[np.float32]

# Between two roundings to 8 or 16 bits. It only shows that both sides ran the same model.
LEAST_COSINE = 0.9


def infer(client: triton.InferenceServerClient, inputs: Inputs, model: str = "m") -> Floats:
    """The model's first output."""
    tensors = [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array
        )
        for name, array in inputs.items()
    ]
    reply = client.infer(model, tensors)
    return np.asarray(reply.as_numpy(reply.get_response()["outputs"][0]["name"]))


def assert_close(ours: Floats, theirs: Floats) -> None:
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)


def cosine(first: Floats, second: Floats) -> float:
    """Of the embeddings: the means of a text's tokens."""
    a, b = (answer.mean(1, dtype=np.float64).ravel() for answer in (first, second))
    return float(a @ b / np.linalg.norm(a) / np.linalg.norm(b))


def assert_alike(ours: Floats, theirs: Floats) -> None:
    np.testing.assert_array_less(LEAST_COSINE, cosine(ours, theirs))


@dataclass
class Peer:
    engine: str  # as peers/engines.py names it
    path: Path | str
    note: str = ""  # follows its name


@dataclass
class Sides:
    address: str
    peers: dict[str, Remote]
    assert_agreement: Callable[[Floats, Floats], None] = assert_close

    def check(self, inputs: Inputs, ours: Floats) -> None:
        for peer in self.peers.values():
            self.assert_agreement(ours, peer.call("answer", inputs))

    def race(self, requests: Sequence[Inputs], repeats: int = 1, rounds: int = 11) -> Race:
        """Checks that the sides agree, and times them. Each round takes the next request."""
        client = triton.InferenceServerClient(self.address)
        self.check(requests[0], infer(client, requests[0]))

        def ours(inputs: Inputs) -> float:
            return seconds(lambda: infer(client, inputs), repeats)

        def turns(side: Callable[[Inputs], float]) -> Callable[[], float]:
            return map(side, cycle(requests)).__next__

        def theirs(peer: Remote) -> Callable[[], float]:
            return turns(lambda inputs: peer.seconds([inputs], repeats))

        return race(turns(ours), {name: theirs(peer) for name, peer in self.peers.items()}, rounds)

    def race_at_once(self, requests: Sequence[Inputs], rounds: int = 11) -> Race:
        """tensord gets all requests at once, each from a client of its own. A peer has no batcher,
        and padding would slow it down, so it runs one at a time."""
        local = threading.local()

        def connect() -> None:
            local.client = triton.InferenceServerClient(self.address)

        def theirs(peer: Remote) -> Callable[[], float]:
            return lambda: peer.seconds(requests, 1)

        with ThreadPoolExecutor(len(requests), initializer=connect) as pool:

            def answers() -> list[Floats]:
                return list(pool.map(lambda inputs: infer(local.client, inputs), requests))

            for inputs, answer in zip(requests, answers(), strict=True):
                self.check(inputs, answer)
            peers = {f"{name}, one at a time": theirs(peer) for name, peer in self.peers.items()}
            return race(lambda: seconds(answers), peers, rounds)


@contextmanager
def all_sides(
    path: Path | str, peers: Sequence[Peer], threads: int, *flags: str
) -> Iterator[Sides]:
    """Everything shares one core for each thread, so HTTP and its client count against tensord."""
    with pinned(threads), ExitStack() as stack:
        server = stack.enter_context(tensord(f"--model=m={path}", f"--threads={threads}", *flags))
        named = {}
        for peer in peers:
            engine = stack.enter_context(remote("engines.py", peer.engine, peer.path, threads))
            named[", ".join(filter(None, [engine.call("describe"), peer.note]))] = engine
        yield Sides(server.address, named)
