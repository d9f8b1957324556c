"""Who may call which route and RPC."""

import client as tensorctl
import grpc
import numpy as np
import openai
import pytest
from daemon import Daemon, failed_start
from frames import Http2Peer, pb
from grpc_health.v1 import health_pb2
from repositories import ADMIN, adder, put, serve
from rpcs import OPTIONS, Code, assert_fails, client_of, make_input, stub_of
from texts import EMBEDDER, model_flags
from tritonclient.utils import InferenceServerException
from wire import SOFTMAX, Peer, assert_refused, softmax_json

API_KEY, OTHER_KEY, ADMIN_KEY = "api-0123", "rotated#", "admin-4567"
HEALTH_ROUTES = {"/health", "/v2/health/live", "/v2/health/ready", "/v2/models/m/ready"}
HEALTH_ROUTES |= {"/v2/models/m/versions/1/ready"}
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
    return [(m.upper(), p.format(model="m", version=1)) for p in paths for m in paths[p]]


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
            assert reply.status == (200 if path in HEALTH_ROUTES else 401), (method, path)
            assert reply.status == 200 or reply.headers["WWW-Authenticate"] == "Bearer"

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
    with serve(tmp_path) as daemon:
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
