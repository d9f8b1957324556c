"""The stock gRPC client and stubs, for a test's daemon."""

from contextlib import contextmanager

import grpc
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2_grpc

Code = grpc.StatusCode
OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]


def client_of(daemon, module=triton, address=None):
    return module.InferenceServerClient(address or daemon.address, channel_args=OPTIONS)


def channel_to(daemon):
    return grpc.insecure_channel(daemon.address, OPTIONS)


@contextmanager
def stub_of(daemon):
    with channel_to(daemon) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def make_input(name, array, datatype="FP32"):
    return triton.InferInput(name, list(array.shape), datatype).set_data_from_numpy(array)


def assert_fails(call, request, code, part):
    with pytest.raises(grpc.RpcError) as caught:
        call(request)
    assert caught.value.code() == code, caught.value.details()
    assert part in caught.value.details()
