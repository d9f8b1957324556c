"""Uploads and calls models. It needs no PyTorch."""

import http.client
import json
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any
from urllib.parse import SplitResult, quote, urlsplit

import gevent.ssl
import tritonclient.http as triton
from numpy.typing import NDArray
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_ADMIN_URL = "http://127.0.0.1:8002"


class Error(RuntimeError):
    """A refusal, with its HTTP status, or with None a server that could not be reached."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def _parse(url: str) -> SplitResult:
    parts = urlsplit(url.rstrip("/") if "://" in url else f"http://{url}")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError(f"expected a URL such as {DEFAULT_URL}, found {url!r}")
    return parts


def _bearer(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def _reason(body: bytes) -> str:
    try:
        return str(json.loads(body)["error"])
    except (ValueError, KeyError, TypeError):  # a proxy's page
        return body[:200].decode(errors="replace")


class Server:
    """Where a daemon is, and its keys. Any thread may use it.

    What is not given comes from $TENSORD_URL, $TENSORD_ADMIN_URL, $TENSORD_API_KEY and
    $TENSORD_ADMIN_KEY, or else is that of a daemon started with no flags. If only `url` is known,
    uploads go there too, which takes the admin key.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        admin_url: str | None = None,
        api_key: str | None = None,
        admin_key: str | None = None,
        timeout_s: float = 300,
    ) -> None:
        url = url or os.environ.get("TENSORD_URL")
        admin_url = admin_url or os.environ.get("TENSORD_ADMIN_URL")
        self._url = _parse(url or DEFAULT_URL)
        self._admin_url = _parse(admin_url or url or DEFAULT_ADMIN_URL)
        self._headers = _bearer(api_key or os.environ.get("TENSORD_API_KEY"))
        self._admin_headers = _bearer(admin_key or os.environ.get("TENSORD_ADMIN_KEY"))
        self._timeout_s = timeout_s
        self._per_thread = threading.local()

    def upload(self, name: str, onnx_bytes: bytes) -> None:
        """Serves an ONNX file under that name, and returns once it can be called."""
        url = self._admin_url
        connect = (
            http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        )
        path = f"{url.path}/admin/models/{quote(name, safe='')}"
        try:
            with closing(connect(url.netloc, timeout=self._timeout_s)) as connection:
                response = self._put(connection, path, onnx_bytes)
                body = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise Error(f"cannot upload '{name}' to {url.geturl()}: {error}") from error

        if response.status != http.client.OK:
            message = f"cannot upload '{name}' to {url.geturl()}: {_reason(body)}"
            raise Error(message, response.status)

    def is_serving(self, model: str) -> bool:
        with self._client() as client:
            return bool(client.is_model_ready(model, headers=dict(self._headers)))

    def infer(self, model: str, inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Arrays by name in, and all of the model's outputs by name out."""
        tensors = []
        for name, array in inputs.items():
            datatype = np_to_triton_dtype(array.dtype)
            if datatype is None:
                raise TypeError(f"input '{name}' is {array.dtype}, which cannot be sent")
            tensors.append(
                triton.InferInput(name, array.shape, datatype).set_data_from_numpy(array)
            )

        with self._client() as client:
            reply = client.infer(model, tensors, headers=dict(self._headers))
        return {
            output["name"]: reply.as_numpy(output["name"]).reshape(output["shape"])
            for output in reply.get_response()["outputs"]
        }

    def _put(
        self, connection: http.client.HTTPConnection, path: str, body: bytes
    ) -> http.client.HTTPResponse:
        headers = self._admin_headers | {"Content-Type": "application/octet-stream"}
        # A server may refuse before it has read a large body, and its answer then says why.
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.request("PUT", path, body, headers)
        return connection.getresponse()

    @contextmanager
    def _client(self) -> Iterator[Any]:
        """Triton's client, which belongs to the thread that made it, with its errors as ours."""
        if not hasattr(self._per_thread, "client"):
            self._per_thread.client = triton.InferenceServerClient(
                self._url.netloc + self._url.path,
                ssl=self._url.scheme == "https",
                ssl_context_factory=gevent.ssl.create_default_context,
                connection_timeout=self._timeout_s,
                network_timeout=self._timeout_s,
            )

        try:
            yield self._per_thread.client
        except InferenceServerException as error:
            raise Error(error.message(), int(error.status() or 0) or None) from None
        except (OSError, http.client.HTTPException) as error:
            raise Error(f"cannot reach {self._url.geturl()}: {error}") from error
