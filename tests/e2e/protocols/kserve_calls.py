"""Calls the model `m` at the given address with KServe's clients. It runs in their environment."""

import asyncio
import sys

import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig


def requests():
    yield InferRequest("m", [InferInput("x", [1, 3], "FP32", [1.0, 2.0, 3.0])])
    for is_binary in False, True:
        x = InferInput("x", [1, 3], "FP32")
        x.set_data_from_numpy(np.float32([[1, 2, 3]]), is_binary)
        yield InferRequest("m", [x], request_id="7")


async def main(address):
    url = f"http://{address}"
    rest, grpc = InferenceRESTClient(RESTConfig(protocol="v2")), InferenceGRPCClient(address)
    assert await rest.is_server_live(url)
    assert await rest.is_server_ready(url)
    assert await rest.is_model_ready(url, "m")
    assert not await rest.is_model_ready(url, "absent")
    assert await grpc.is_server_live()
    assert await grpc.is_server_ready()
    assert await grpc.is_model_ready("m")

    for request in requests():
        print((await rest.infer(url, request, "m")).outputs[0].as_numpy().tolist())
    for request in requests():
        print((await grpc.infer(request)).outputs[0].as_numpy().tolist())
    try:
        await rest.infer(url, next(requests()), "absent")
    except Exception as error:
        print(error)

    await rest.close()
    await grpc.close()


asyncio.run(main(sys.argv[1]))
