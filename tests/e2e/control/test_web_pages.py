"""A server with no API key keeps web pages out, by their Origin and on loopback by their Host."""

from contextlib import ExitStack

import grpc
import numpy as np
import pytest
from daemon import Daemon, failed_start
from frames import Http2Peer, pb
from rpcs import OPTIONS, Code, assert_fails, client_of, make_input
from secure import Secure
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub
from wire import SOFTMAX, Peer, assert_refused, post, softmax_json

PAGE = "https://page.test"


def infer(daemon, address=None, **headers):
    return daemon.request("POST", SOFTMAX, softmax_json(), headers, address)


@pytest.mark.parametrize("origin", [PAGE, "null", "http://localhost:3000", ""])
def test_no_origin_is_trusted_by_default(daemon, origin):
    assert_refused(infer(daemon, Origin=origin), 403, f"'{origin}'", "--allow-origin")


@pytest.mark.parametrize(
    "host", ["page.test", "localhost.page.test", "127.0.0.1.page.test:80", "192.0.2.1", "[::1"]
)
def test_loopback_refuses_a_foreign_host(daemon, host):
    assert_refused(infer(daemon, Host=host), 403, f"'{host}'", "--allow-host")


@pytest.mark.parametrize("host", ["localhost", "LocalHost:8000", "127.0.0.2:1", "[::1]:8000"])
def test_loopback_takes_its_own_names(daemon, host):
    assert infer(daemon, Host=host).status == 200


def test_loopback_takes_the_name_that_it_was_told_to_listen_on():
    with Daemon("--listen=127.1:0") as daemon:
        assert infer(daemon, Host="127.1:0").status == 200
        assert infer(daemon, Host="127.2:0").status == 403


def test_http2_and_grpc_are_checked_too(daemon):
    with Http2Peer(daemon) as peer:
        for headers in {"origin": PAGE}, {":authority": "page.test"}:
            assert peer.post(SOFTMAX, softmax_json(), headers).status == 403
        assert peer.post(SOFTMAX, softmax_json()).status == 200

    options = [*OPTIONS, ("grpc.default_authority", "page.test")]
    with grpc.insecure_channel(daemon.address, options) as channel:
        call = GRPCInferenceServiceStub(channel).ServerMetadata
        assert_fails(call, pb.ServerMetadataRequest(), Code.PERMISSION_DENIED, "--allow-host")


def test_tls_is_checked_too(certificates):
    with Secure(certificates) as daemon:
        assert_refused(infer(daemon, Origin=PAGE), 403, "--allow-origin")
        assert_refused(infer(daemon, Host="page.test"), 403, "--allow-host")
        assert infer(daemon).status == 200


@pytest.mark.threads
def test_every_event_loop_checks_the_host():
    request = post(SOFTMAX, softmax_json(), {"Host": "page.test"})
    with Daemon("--event-loops=3") as daemon, ExitStack() as stack:
        for peer in [stack.enter_context(Peer(daemon)) for _ in range(6)]:
            peer.send(request)
            assert_refused(peer.reply(), 403, "--allow-host")


def test_other_listeners_check_only_the_origin(tmp_path):
    """A sidecar reaches a wildcard listener over loopback, and passes the service's name on."""
    with Daemon("--listen=0.0.0.0:0", f"--listen=unix:{tmp_path}/socket") as daemon:
        wildcard, unix = daemon.addresses
        for address in wildcard.replace("0.0.0.0", "127.0.0.1"), unix:
            assert infer(daemon, address, Host="tensord.default.svc").status == 200
            assert_refused(infer(daemon, address, Origin=PAGE), 403, "--allow-origin")

        with client_of(daemon, address=unix) as client:
            result = client.infer("softmax", [make_input("x", np.float32([1]))])
            assert result.get_response().model_name == "softmax"


@pytest.mark.parametrize("source", ["flags", "variables", "file"])
def test_named_origins_and_hosts_are_let_in(tmp_path, source):
    allowed = {"origin": [PAGE, "http://localhost:3000"], "host": ["models.test", "proxy.test:81"]}
    pairs = [f"allow-{key}={value}" for key in allowed for value in allowed[key]]
    (tmp_path / "conf").write_text("\n".join(pairs))
    variables = {f"TENSORD_ALLOW_{key.upper()}": ",".join(allowed[key]) for key in allowed}
    flags = {"flags": [f"--{pair}" for pair in pairs], "file": ["--config", tmp_path / "conf"]}

    with Daemon(*flags.get(source, []), env=None if source in flags else variables) as daemon:
        for origin in allowed["origin"]:
            assert infer(daemon, Origin=origin).status == 200
            assert infer(daemon, Origin=origin, Host="page.test").status == 403
        for origin in "http://page.test", PAGE + ":8443", PAGE + ".test", "http://localhost:300":
            assert infer(daemon, Origin=origin).status == 403

        for host in "models.test", "Models.Test:8000", "proxy.test:81", "localhost":
            assert infer(daemon, Host=host).status == 200
        for host in "a.models.test", "models.test.test", "models.test:1@a", "proxy.test:82", "":
            assert infer(daemon, Host=host).status == 403


def test_a_star_lets_in_all():
    with Daemon("--allow-origin=*", "--allow-host=*") as daemon:
        assert infer(daemon, Origin="null", Host="page.test").status == 200


def test_an_admin_key_alone_leaves_inference_shut_to_pages_that_lack_it(tmp_path):
    (tmp_path / "keys").write_text("key")
    with Daemon("--admin-key-file", tmp_path / "keys") as daemon:
        assert infer(daemon, Origin=PAGE, Authorization="Bearer guess").status == 403
        assert infer(daemon, Origin=PAGE, Authorization="Bearer key").status == 200


@pytest.mark.parametrize(
    ("flag", "value"),
    [("--allow-origin", value) for value in ("page.test", PAGE + "/", "https://*.test", "")]
    + [("--allow-host", value) for value in (PAGE, "*.test", "a.test,b.test", "")],
)
def test_a_value_that_could_never_match_stops_the_start(flag, value):
    assert f"{flag}: expected " in failed_start(f"{flag}={value}")


@pytest.mark.parametrize(
    ("site", "destination", "status"),
    [
        ("cross-site", "image", 403),
        ("cross-site", "empty", 403),
        ("same-site", "iframe", 403),
        ("cross-site", "document", 200),
        ("same-origin", "empty", 200),
        ("none", "document", 200),
    ],
)
def test_another_page_may_link_to_it_but_not_embed_it(hospitable, site, destination, status):
    """Such a GET has no Origin."""
    headers = {"Sec-Fetch-Site": site, "Sec-Fetch-Dest": destination}
    assert hospitable.request("GET", "/v2/models/softmax", None, headers).status == status
    assert hospitable.admin("GET", "status", None, headers).status == status


# The console is a page too, and the daemon knows it for its own.


def from_page(host, site="same-origin", scheme="http"):
    headers = {"Host": host, "Origin": f"{scheme}://{host}"}
    return headers | ({"Sec-Fetch-Site": site} if site else {})


@pytest.mark.parametrize(
    ("headers", "is_client", "is_admin"),
    [
        (from_page("localhost:8002"), True, True),
        (from_page("[::1]:8002", scheme="https"), True, True),
        (from_page("localhost:8002", site=None), False, False),
        (from_page("localhost", site="cross-site"), False, False),
        (from_page("localhost:8002") | {"Origin": "http://localhost:3000"}, False, False),
        (from_page("192.0.2.1:8000", site=None), True, False),
        (from_page("[2001:db8::1]:8000", site=None), True, False),
        (from_page("models.test:8000", site=None), True, False),
        (from_page("models.test", site="cross-site"), False, False),
        (from_page("rebound.test:8000"), False, False),
    ],
)
def test_a_page_of_its_own_is_let_in(hospitable, headers, is_client, is_admin):
    assert infer(hospitable, **headers).status == (200 if is_client else 403)
    assert hospitable.admin("GET", "status", None, headers).status == (200 if is_admin else 403)


def test_a_page_of_its_own_is_known_over_http2(daemon):
    headers = {":authority": "localhost:1", "sec-fetch-site": "same-origin"}
    with Http2Peer(daemon) as peer:
        for origin, status in ("https://localhost:1", 200), ("https://localhost:2", 403):
            assert peer.post(SOFTMAX, softmax_json(), headers | {"origin": origin}).status == status


# CORS


@pytest.fixture(scope="module")
def hospitable():
    hosts = "--allow-host=*", "--allow-host=models.test"
    with Daemon(f"--allow-origin={PAGE}", "--admin-listen=127.0.0.1:0", *hosts) as daemon:
        yield daemon


def cors_of(reply):
    prefix = "Access-Control-"
    return {k.removeprefix(prefix): v for k, v in reply.headers.items() if k.startswith(prefix)}


def preflight(daemon, path, origin=PAGE):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-a,x-b"}
    return daemon.request("OPTIONS", path, None, {"Origin": origin} | asked)


READABLE = {"Allow-Origin": PAGE, "Expose-Headers": "*"}


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        (SOFTMAX, softmax_json(), 200),
        ("/v2/models/softmax/generate_stream", {"x": [1]}, 200),
        (SOFTMAX, "{", 400),
        ("/admin/drain", None, 403),
        ("/nowhere", None, 404),
        ("/metrics", None, 405),
    ],
)
def test_an_allowed_page_can_read_each_kind_of_reply(hospitable, path, body, status):
    reply = hospitable.request("POST", path, body, {"Origin": PAGE})
    assert (reply.status, cors_of(reply), reply.headers["Vary"]) == (status, READABLE, "Origin")

    for headers in {"Origin": "https://other.test"}, {}:
        reply = hospitable.request("POST", path, body, headers)
        assert (cors_of(reply), reply.headers["Vary"]) == ({}, "Origin")


def test_a_preflight_needs_an_allowed_origin_and_no_key(tmp_path, daemon):
    (tmp_path / "keys").write_text("key")
    with Daemon("--api-key-file", tmp_path / "keys", f"--allow-origin={PAGE}") as guarded:
        reply = preflight(guarded, SOFTMAX)
        granted = {"Allow-Methods": "POST", "Allow-Headers": "x-a,x-b", "Max-Age": "7200"}
        assert (reply.status, cors_of(reply)) == (200, READABLE | granted)

        reply = infer(guarded, Origin=PAGE)
        assert (reply.status, cors_of(reply)) == (401, READABLE)
        assert guarded.request("OPTIONS", SOFTMAX, None, {"Origin": PAGE}).status == 405

        for reply in preflight(guarded, SOFTMAX, "https://other.test"), preflight(daemon, SOFTMAX):
            assert_refused(reply, 403, "--allow-origin")
            assert cors_of(reply) == {}
