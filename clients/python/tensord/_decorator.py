"""The decorator, apart from all that needs PyTorch, which is slow to import and optional."""

from collections.abc import Callable, Mapping
from typing import Any, overload

from tensord._server import Server

Function = Callable[..., Any]
Op = Callable[..., None]

# For each of a function's parameters that has any: a name for each axis whose size may vary.
DynamicAxes = Mapping[str, Mapping[int, str]]


@overload
def graph_op(function: Function, /) -> Op: ...


@overload
def graph_op(
    *, outputs: int = 1, dynamic: DynamicAxes | None = None, server: Server | None = None
) -> Callable[[Function], Op]: ...


def graph_op(
    function: Function | None = None,
    /,
    *,
    outputs: int = 1,
    dynamic: DynamicAxes | None = None,
    server: Server | None = None,
) -> Op | Callable[[Function], Op]:
    """Turns a function of tensors into a PyTorch custom op that runs on the server.

    The op takes `outputs` tensors to write to, and then the function's own: `op(out, a, b)`. It is
    exported and uploaded on its first call, and again only for other datatypes, or for other sizes
    along an axis that is not `dynamic`: `{"a": {0: "rows"}}`. Axes of one name have one size.
    The sizes 0 and 1 always get exports of their own.
    """
    from tensord._remote import RemoteFunction, define_op

    def decorate(function: Function) -> Op:
        return define_op(RemoteFunction(function, outputs, dynamic or {}, server or Server()))

    return decorate(function) if function else decorate
