"""Calls to POST /models/NAME, by the stock client and without it."""

from huggingface_hub import InferenceClient


def client_of(daemon, model):
    return InferenceClient(model=f"http://{daemon.address}/models/{model}")


def refusal_of(daemon, model, inputs, status=400, **parameters):
    """The message with which a request is refused."""
    reply = daemon.request("POST", f"/models/{model}", {"inputs": inputs, "parameters": parameters})
    assert reply.status == status, reply.body
    assert reply.json()["error_type"] == "validation"
    return reply.error
