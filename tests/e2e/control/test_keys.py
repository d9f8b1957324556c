"""Who may call which route and RPC."""

import os
import queue
from concurrent.futures import ThreadPoolExecutor

import client as tensorctl
import grpc
import numpy as np
import openai
import pytest
from daemon import PATIENCE_S, Daemon, failed_start
from frames import Http2Peer, infer_request, pb
from grpc_health.v1 import health_pb2
from repositories import ADMIN, adder, put, rescan, serve
from rpcs import OPTIONS, Code, assert_fails, client_of, make_input, stub_of
from texts import EMBEDDER, model_flags
from tritonclient.utils import InferenceServerException
from wire import SOFTMAX, Peer, assert_refused, softmax_json

API_KEY, OTHER_KEY, ADMIN_KEY = "api-0123", "rotated#", "admin-4567"
HEALTH_ROUTES = dict.fromkeys(["/health", "/v2/health/live", "/v2/health/ready"], 200)
HEALTH_ROUTES |= dict.fromkeys(["/v2/models/m/ready", "/v2/models/m/versions/1/ready"], 200)
HEALTH_ROUTES["/models/m/health"] = 503  # it takes no text
OPEN_ROUTES = HEALTH_ROUTES | {"/access": 200, "/console": 308, "/console/": 200}
OPEN_ROUTES["/console/index.html"] = 200
HEALTH_RPCS = {"ServerLive", "ServerReady", "ModelReady", "Check", "Watch"}


def bearer(key):
    return {"authorization": f"Bearer {key}"} if key else {}


def key_flags(folder, *kinds):
    (folder / "api").write_bytes(f"\ufeff#production\r\n {API_KEY} \r\n\r\n{OTHER_KEY}".encode())
    (folder / "admin").write_text(ADMIN_KEY + "\n")
    return [f"--{kind}-key-file={folder / kind}" for kind in kinds]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    put(folder / "models", "m")
    flags = *key_flags(folder, "api", "admin"), *model_flags(EMBEDDER), "--log-level=debug"
    with serve(folder / "models", *flags) as daemon:
        daemon.folder = folder
        yield daemon
        assert not any(key in daemon.log() for key in (API_KEY, OTHER_KEY, ADMIN_KEY))


def routes_of(daemon):
    paths = daemon.request("GET", "/openapi.json", None, bearer(API_KEY)).json()["paths"]
    names = {"model": "m", "version": 1, "file": "index.html"}
    return [(m.upper(), p.format(**names)) for p in paths for m in paths[p]]


def is_for_admins(name):
    return name.startswith("/admin") or name.lower().endswith("load")


def rpc_codes(address, key=None, **headers):
    """How each RPC of the stock schemas that the daemon has ends, given an empty message."""
    services = (
        *pb.DESCRIPTOR.services_by_name.values(),
        *health_pb2.DESCRIPTOR.services_by_name.values(),
    )
    paths = [
        f"/{service.full_name}/{method.name}" for service in services for method in service.methods
    ]
    paths += [
        f"/grpc.reflection.{v}.ServerReflection/ServerReflectionInfo" for v in ("v1", "v1alpha")
    ]

    codes = {}
    with grpc.insecure_channel(address, OPTIONS) as channel:
        for path in paths:
            call = channel.unary_stream(path)(b"", metadata=list((bearer(key) | headers).items()))
            try:
                next(call)
                codes[path] = Code.OK
            except grpc.RpcError as error:
                codes[path] = error.code()
            call.cancel()
    return {path: code for path, code in codes.items() if code != Code.UNIMPLEMENTED}


@pytest.mark.parametrize(
    "key", [None, "wrong", API_KEY[:-1], API_KEY + "4", "#production", "k" * 600]
)
def test_every_route_and_rpc_but_health_needs_a_key(guarded, key):
    for address in guarded.address, guarded.admin_address:
        for method, path in routes_of(guarded):
            reply = guarded.request(method, path, b"{}", bearer(key), address)
            assert reply.status == OPEN_ROUTES.get(path, 401), (method, path)
            assert reply.status != 401 or reply.headers["WWW-Authenticate"] == "Bearer"

        codes = rpc_codes(address, key)
        assert len(codes) == 16
        for path, code in codes.items():
            assert code == (Code.OK if path.split("/")[-1] in HEALTH_RPCS else Code.UNAUTHENTICATED)


def test_the_api_key_opens_all_but_the_admins_routes(guarded):
    for method, path in routes_of(guarded):
        status = guarded.request(
            method, path, b"{}", bearer(OTHER_KEY), guarded.admin_address
        ).status
        assert status != 401
        assert (status == 403) == is_for_admins(path), (method, path)

    for path, code in rpc_codes(guarded.address, API_KEY).items():
        assert code != Code.UNAUTHENTICATED
        assert (code == Code.PERMISSION_DENIED) == is_for_admins(path), path


def test_the_admin_key_works_on_any_listener_and_from_anywhere(guarded):
    headers = {"Authorization": f"bearer  {ADMIN_KEY}", "Host": "example.test", "Origin": "null"}
    assert guarded.request("PUT", "/admin/models/new", adder(1), headers).status == 200
    assert guarded.request("POST", SOFTMAX, softmax_json(), headers).status == 200
    with client_of(guarded) as client:
        client.unload_model("new", headers=bearer(ADMIN_KEY))


@pytest.mark.parametrize(
    ("key", "allowed", "needs_key"),
    [
        (None, [], ["client", "control", "admin"]),
        ("wrong", [], ["client", "control", "admin"]),
        (API_KEY, ["client"], []),
        (ADMIN_KEY, ["client", "control", "admin"], []),
    ],
)
def test_a_caller_can_ask_what_it_may_do(guarded, key, allowed, needs_key):
    rights = guarded.request("POST", "/access", None, bearer(key)).json()
    assert [name for name in rights if rights[name]["allowed"]] == allowed
    assert [name for name in rights if rights[name].get("needs_key")] == needs_key

    refusal = guarded.request("GET", "/admin/status", None, bearer(key)).json().get("error")
    assert rights["admin"].get("reason") == refusal


def test_the_stock_clients_send_keys(guarded):
    def embed(key):
        with openai.OpenAI(base_url=f"http://{guarded.address}/v1", api_key=key) as client:
            return client.embeddings.create(model=EMBEDDER, input="hi")

    assert embed(API_KEY).model == EMBEDDER
    with pytest.raises(openai.AuthenticationError, match="the key is wrong"):
        embed("wrong")

    with client_of(guarded) as client:
        client.infer("softmax", [make_input("x", np.float32([1]))], headers=bearer(API_KEY))

    url = "--url", guarded.address
    assert "give it with --key-file" in tensorctl.refusal("status", *url)
    tensorctl.run("status", *url, "--key-file", guarded.folder / "admin")
    tensorctl.run(
        "embed", "-", *url, stdin=b"hi\n", env={"TENSORD_KEY_FILE": guarded.folder / "api"}
    )


def test_a_caller_with_no_key_is_refused_before_its_body_and_learns_no_name(guarded):
    head = f"POST {SOFTMAX} HTTP/1.1\r\nContent-Length: 60000000\r\nExpect: 100-continue\r\n\r\n"
    with Peer(guarded, head.encode()) as peer:
        assert_refused(peer.reply(), 401, "Authorization: Bearer")
    assert "softmax" not in guarded.request("GET", "/v2/models/absent/ready").error
    assert guarded.request("GET", "/v2/models/absent").status == 401


def test_a_caller_with_no_key_gets_no_memory(guarded):
    for start in "POST /nowhere", "GET /v2/health/live", "DELETE /metrics":
        head = f"{start} HTTP/1.1\r\nContent-Length: 60000000\r\nExpect: 100-continue\r\n\r\n"
        with Peer(guarded, head.encode()) as peer:
            assert b"100 Continue" in peer.stream.readline()
            assert (
                guarded.request("GET", "/admin/status", None, bearer(ADMIN_KEY)).json()[
                    "inflight_bytes"
                ]
                < 1 << 20
            )

    with stub_of(guarded) as stub:
        request = pb.ModelReadyRequest(name="n" * 5000)
        assert_fails(stub.ModelReady, request, Code.RESOURCE_EXHAUSTED, "this RPC takes 1024")


def test_with_no_admin_key_only_the_admin_listener_serves_admins(tmp_path):
    put(tmp_path, "m")
    strangers = [
        {"Origin": "http://localhost"},
        {"Host": "example.test"},
        {"Host": "localhost.test"},
    ]
    strangers += [
        {"Host": "127.0.0.1.test:80"},
        {"Host": "localhost:80@example.test"},
        {"Host": "[::1"},
    ]
    with serve(tmp_path, "--allow-origin=*", "--allow-host=*") as daemon:
        for method, path in routes_of(daemon):
            if is_for_admins(path):
                assert_refused(
                    daemon.request(method, path, b"{}", bearer("any")), 403, "--admin-listen"
                )
                for headers in strangers:
                    assert_refused(
                        daemon.request(method, path, b"{}", headers, daemon.admin_address), 403
                    )

        for host in "localhost", "LOCALHOST:8002", "127.0.0.2:1", "[::1]:8002":
            assert daemon.admin("GET", "status", None, {"Host": host}).status == 200

        for address, headers in (daemon.address, {}), (daemon.admin_address, {"origin": "null"}):
            for path, code in rpc_codes(address, **headers).items():
                assert (code == Code.PERMISSION_DENIED) == is_for_admins(path), path

        with Http2Peer(daemon, address=daemon.admin_address) as peer:
            id = peer.h2.get_next_available_stream_id()
            head = {
                ":method": "GET",
                ":scheme": "http",
                ":authority": "example.test",
                ":path": "/admin/status",
            }
            peer.h2.send_headers(id, head.items(), end_stream=True)
            peer.ping()
            assert peer.reply(id).status == 403


def test_a_keyless_admin_listener_must_be_local(tmp_path):
    assert "must be loopback or a Unix socket" in failed_start("--admin-listen", "0.0.0.0:0")
    with Daemon("--admin-listen", f"unix:{tmp_path}/admin") as daemon:
        assert '"ready"' in tensorctl.run("status", "--admin-url", daemon.admin_address)[0]


@pytest.mark.parametrize("kinds", [(), ("api",), ("api", "admin")])
def test_explicit_mode_opens_plain_loads_and_no_upload(tmp_path, kinds):
    put(tmp_path / "models", "m")
    load = "/v2/repository/models/m/load"
    headers = bearer(API_KEY)
    with serve(
        tmp_path / "models", "--model-control-mode=explicit", *key_flags(tmp_path, *kinds)
    ) as daemon:
        assert daemon.request("POST", load, None, headers).status == 200
        assert daemon.request("POST", load).status == (401 if kinds else 200)
        assert daemon.request("POST", load, None, {"Origin": "null"}).status in (401, 403)
        assert daemon.request("PUT", "/admin/models/m", adder(2), headers).status == 403

        for parameters in {"config": "{}"}, {"file:1/model.onnx": "AAAA"}:
            assert_refused(daemon.request("POST", load, {"parameters": parameters}, headers), 403)
        with (
            client_of(daemon) as client,
            pytest.raises(InferenceServerException, match="PERMISSION"),
        ):
            client.load_model("m", headers, "{}", {"file:1/model.onnx": adder(2)})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot open"),
        (b"\n# only a comment\n", "holds no key"),
        (b"good\nBearer secret\n", "keys:2: a key must be printable ASCII"),
        (b"# CR\r\rgood\r\nBearer secret\r", "keys:4: a key must be printable ASCII"),
        ("secret".encode("utf-16"), "is UTF-16"),
    ],
)
def test_a_bad_key_file_stops_the_start(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "keys").write_bytes(content)
    log = failed_start(*ADMIN, "--api-key-file", tmp_path / "keys")
    assert cause in log
    assert "secret" not in log.replace(str(tmp_path), "")


def test_with_no_key_every_route_and_rpc_but_health_refuses_a_web_page(tmp_path):
    put(tmp_path, "m")
    with serve(tmp_path, "--model-control-mode=explicit", "--load-model=m") as daemon:
        for address in daemon.address, daemon.admin_address:
            for headers in {"Origin": "https://page.test"}, {"Host": "page.test"}:
                for method, path in routes_of(daemon):
                    reply = daemon.request(method, path, b"{}", headers, address)
                    assert reply.status == OPEN_ROUTES.get(path, 403), (method, path)

            for path, code in rpc_codes(address, origin="https://page.test").items():
                is_health = path.split("/")[-1] in HEALTH_RPCS
                assert code == (Code.OK if is_health else Code.PERMISSION_DENIED), path
        assert daemon.metric("nv_inference_request_failure", model="m") == 0


def replace(path, text):
    path.with_suffix(".new").write_text(text)
    os.replace(path.with_suffix(".new"), path)


def statuses(daemon, path, *keys):
    return [daemon.request("GET", path, None, bearer(key)).status for key in keys]


def test_sighup_reads_both_key_files_again(tmp_path):
    with Daemon(*key_flags(tmp_path, "api", "admin")) as daemon:
        replace(tmp_path / "api", f"{OTHER_KEY}\nnew-api\n")
        replace(tmp_path / "admin", "new-admin\n")
        assert statuses(daemon, "/v2", API_KEY, "new-api") == [200, 401]

        rescan(daemon)
        assert statuses(daemon, "/v2", API_KEY, ADMIN_KEY, None) == [401] * 3
        assert statuses(daemon, "/v2", OTHER_KEY, "new-api", "new-admin") == [200] * 3
        assert statuses(daemon, "/admin/status", ADMIN_KEY, "new-admin") == [401, 200]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "cannot open"), ("", "holds no key"), ("new\nBearer secret\n", "api:2: a key must")],
)
def test_a_key_file_that_has_gone_bad_leaves_the_old_keys(tmp_path, content, cause):
    with Daemon(*key_flags(tmp_path, "api", "admin")) as daemon:
        (tmp_path / "api").unlink()
        if content is not None:
            replace(tmp_path / "api", content)
        replace(tmp_path / "admin", "new-admin")
        rescan(daemon)

        (line,) = (line for line in daemon.log().splitlines() if "error: --api-key-file" in line)
        assert cause in line
        assert line.endswith("the old keys stay in use")
        assert "secret" not in line.replace(str(tmp_path), "")
        assert statuses(daemon, "/v2", API_KEY, "new-admin") == [200, 200]
        assert statuses(daemon, "/v2", None, "new", ADMIN_KEY) == [401] * 3


def test_revoking_a_key_ends_a_stream_that_it_has_opened(tmp_path):
    requests = queue.SimpleQueue()
    with Daemon(*key_flags(tmp_path, "api")) as daemon, stub_of(daemon) as stub:
        replies = stub.ModelStreamInfer(
            iter(requests.get, None), metadata=list(bearer(API_KEY).items()), timeout=PATIENCE_S
        )
        requests.put(infer_request("softmax", (1, 3)))
        assert next(replies).infer_response.raw_output_contents

        replace(tmp_path / "api", OTHER_KEY)
        rescan(daemon)
        requests.put(infer_request("softmax", (1, 3)))
        requests.put(None)
        assert_fails(next, replies, Code.UNAUTHENTICATED, "the key is wrong")


@pytest.mark.threads
def test_while_keys_change_every_loop_admits_a_kept_one_and_nobody_else(tmp_path):
    def call(_):
        return [statuses(daemon, "/v2", API_KEY, None) for _ in range(50)]

    flags = *key_flags(tmp_path, "api"), "--event-loops=3"
    with Daemon(*flags) as daemon, ThreadPoolExecutor(4) as pool:
        results = pool.map(call, range(4))
        for count in range(20):
            replace(tmp_path / "api", "other\n" * count + API_KEY)
            rescan(daemon)
        assert list(results) == [[[200, 401]] * 50] * 4
