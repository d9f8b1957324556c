"""Where tensorctl pull must behave as huggingface_hub does: its variables, and a busy hub."""

import json
import subprocess
import sys
import threading
import time

import client
import pytest
from client import Answer
from daemon import PATIENCE_S
from huggingface_hub.utils import parse_ratelimit_headers
from mock_hub import EMBEDDER, MODEL
from test_tensorctl_pull import pull, refusal, spoil_weights

ENVIRONMENTS = [
    {},
    {"HF_HUB_CACHE": "~/a", "HUGGINGFACE_HUB_CACHE": "~/old", "HF_HOME": "~/b"},
    {"HUGGINGFACE_HUB_CACHE": "~/old", "HF_TOKEN_PATH": "$HOME/b/token"},
    {"HF_HOME": "~/b", "XDG_CACHE_HOME": "~/c"},
    {"XDG_CACHE_HOME": "~/c"},
    {"HF_HOME": "${HOME}/$PART", "PART": "b"},
    {"HF_HUB_CACHE": "$HOME/${PART}x/$PART.$UNSET/${UNSET}$/${PART", "PART": "p q"},
    {"HF_TOKEN": "new", "HUGGING_FACE_HUB_TOKEN": "old"},
    {"HF_TOKEN": "", "HUGGING_FACE_HUB_TOKEN": " old\r\n"},
    {"HF_TOKEN": " "},
    {"HF_TOKEN": "new", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "Yes"},
    {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"},
    {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "0"},
    {"HF_HUB_OFFLINE": "True"},
    {"HF_HUB_OFFLINE": "2"},
    {"TRANSFORMERS_OFFLINE": "on"},
    {"TRANSFORMERS_OFFLINE": "1", "HF_HUB_OFFLINE": "0"},
    {"TRANSFORMERS_OFFLINE": "1", "HF_HUB_OFFLINE": ""},
]

ASK_THE_LIBRARY = """
import importlib, json, os, sys
from huggingface_hub import constants
from huggingface_hub.utils import build_hf_headers

for variables in json.load(sys.stdin):
    os.environ.update(variables)
    importlib.reload(constants)
    token = build_hf_headers().get("authorization")
    print(json.dumps([constants.HF_HUB_CACHE, token, constants.HF_HUB_OFFLINE]))
    for name in variables:
        del os.environ[name]
"""


def test_the_variables_mean_what_they_do_to_the_library(hub, tmp_path):
    for folder in ("b", "c/huggingface", ".cache/huggingface"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "token").write_text(f"from-{folder}\n")
    common = {"HOME": str(tmp_path), "HF_ENDPOINT": f"{hub.url}/"}
    answers = subprocess.check_output(
        [sys.executable, "-c", ASK_THE_LIBRARY],
        input=json.dumps(ENVIRONMENTS).encode(),
        env=client.environment(common),
    )

    for variables, line in zip(ENVIRONMENTS, answers.splitlines(), strict=True):
        cache, token, is_offline = json.loads(line)
        hub.requests.clear()
        output, _ = client.run("pull", MODEL, env=common | variables)
        assert output == f"{cache}/{hub.snapshot.relative_to(hub.cache)}\n", variables
        sent = {request.headers["Authorization"] for request in hub.requests}
        assert sent == (set() if is_offline else {token}), variables


def test_a_refusal_names_the_variable_that_caused_it(hub):
    assert "TRANSFORMERS_OFFLINE forbids" in refusal(hub, env={"TRANSFORMERS_OFFLINE": "1"})
    hub.tamper = lambda *_: Answer(status=401)
    withheld = {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    assert "HF_HUB_DISABLE_IMPLICIT_TOKEN withholds" in refusal(hub, env=withheld)


def test_no_links_and_no_progress(hub):
    env = {"HF_HUB_DISABLE_SYMLINKS": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    assert pull(hub, env=env)[1] == ""
    assert hub.cached() == EMBEDDER
    assert not any(path.is_symlink() for path in hub.cache.rglob("*"))
    assert pull(hub, env=hub.offline)[0] == f"{hub.snapshot}\n"


@pytest.mark.parametrize(
    ("variable", "route"),
    [("HF_HUB_ETAG_TIMEOUT", "/tree/"), ("HF_HUB_DOWNLOAD_TIMEOUT", "/resolve/")],
)
@pytest.mark.full
def test_each_time_out_ends_its_kind_of_request(hub, variable, route):
    released = threading.Event()
    hub.tamper = lambda request, _: route in request.path and released.wait(PATIENCE_S) and None
    try:
        assert "the last 1 seconds" in refusal(hub, "--retries=0", env={variable: "1"})
    finally:
        released.set()


@pytest.mark.parametrize("status", [500, 502, 520])
def test_a_server_error_is_retried_on_every_route(hub, status):
    routes = ["/revision/", "/tree/", "model.safetensors"]

    def fail_once(request, _):
        if routes and routes[0] in request.path:
            routes.pop(0)
            return Answer(b"oops", status)

    hub.tamper = fail_once
    pull(hub, "--retries=1")
    assert not routes
    assert hub.cached() == EMBEDDER


@pytest.mark.parametrize(
    ("headers", "wait_s"),
    [
        ({"RateLimit": '"resolvers";r=0;t=55'}, 56),
        ({"ratelimit": '"api" ; r = 0 ; t = 20', "Retry-After": 15}, 21),
        ({"RateLimit": '"a";r=9;t=99, "b";t=30;r=0, "c";r=0;t=1'}, 31),
        ({"RateLimit": '"api";r=0;t=' + "9" * 30}, 301),
        ({"RateLimit": '"api";r=7;t=200', "Retry-After": 40}, 40),
    ],
)
def test_the_wait_that_a_hub_asks_for_is_announced(hub, headers, wait_s):
    hub.tamper = lambda *_: Answer(status=429, headers=headers)
    with client.start("pull", MODEL, env=hub.env) as process:
        try:
            assert f"a wait of {wait_s} s" in process.stderr.readline().decode()
        finally:
            process.kill()
    assert len(hub.requests) == 1


def test_a_download_waits_until_its_quota_is_renewed(hub):
    headers = {"RateLimit": '"resolvers";r=0;t=0'}
    assert parse_ratelimit_headers(headers).remaining == 0
    spoil_weights(hub, times=1, status=429, headers=headers)
    started = time.monotonic()
    pull(hub, "--retries=1")
    assert time.monotonic() - started >= 1
    assert hub.cached() == EMBEDDER


@pytest.mark.parametrize("value", ["", ";", ",,;=", "r=0;t=", '"a";r=0;t=-5', '"a";r=0;t'])
def test_a_rate_limit_that_makes_no_sense_is_a_plain_retry(hub, value):
    spoil_weights(hub, times=1, status=429, headers={"RateLimit": value})
    assert "wait" not in pull(hub, "--retries=1")[1]
    assert hub.cached() == EMBEDDER
