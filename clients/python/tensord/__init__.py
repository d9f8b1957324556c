"""Runs PyTorch functions, and any ONNX model, on a tensord server."""

from tensord._decorator import graph_op
from tensord._server import Error, Server

__all__ = ["Error", "Server", "graph_op"]
