"""OpenTelemetry: the spans of a request, and their way to a collector."""

import random
import secrets
from pathlib import Path

import numpy as np
import pytest
from chat import events_of, said
from collectors import GrpcCollector, HttpCollector, attributes_of
from daemon import Daemon, wait_until
from opentelemetry import propagate
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.sdk.trace import TracerProvider, sampling
from pipelines import chain, put_ensemble
from repositories import put
from rpcs import Code, client_of, make_input
from scripted import CONTEXT, ENDLESS, prompt_tokens
from texts import EMBEDDER, LONG, model_flags
from wire import (
    SLOW,
    SOFTMAX,
    Peer,
    occupy,
    one_stream_flags,
    pending,
    post,
    softmax_json,
    tensor,
)

pytestmark = pytest.mark.threads

PARENT = "b7ad6b7169203331"
SOFTMAX_TREE = ["decode", "stages", "queue", ("compute", ["batch"]), "stages", "encode"]
SOFTMAX_SPANS = 8
each_transport = pytest.mark.parametrize("kind", [HttpCollector, GrpcCollector])


def new_context(flags="01", trace_id=None):
    trace_id = trace_id or secrets.token_hex(16)
    return trace_id, {"traceparent": f"00-{trace_id}-{PARENT}-{flags}"}


def call(daemon, headers=None):
    assert daemon.request("POST", SOFTMAX, softmax_json(), headers).status == 200


def tree_of(spans, parent=None):
    """The names below a span. Each lies within its parent's time, and after the one before it."""
    parent = parent or spans[0]
    assert len({span.span_id for span in spans}) == len(spans)
    tree, since = [], parent.start_time_unix_nano
    for span in (span for span in spans if span.parent_span_id == parent.span_id):
        assert since <= span.start_time_unix_nano <= span.end_time_unix_nano, span.name
        assert span.end_time_unix_nano <= parent.end_time_unix_nano, span.name
        since = span.start_time_unix_nano if span.name == "batch" else span.end_time_unix_nano
        below = tree_of(spans, span)
        tree.append((span.name, below) if below else span.name)
    return tree


def named(spans, name):
    return [attributes_of(span) for span in spans if span.name == name]


def await_counts(daemon, exported, dropped):
    def counts():
        return [daemon.metric(f"tensord_spans_{kind}_total") for kind in ("exported", "dropped")]

    wait_until(lambda: sum(counts()) >= exported + dropped, "the spans to be counted")
    assert counts() == [exported, dropped]


@pytest.fixture(scope="module")
def collector():
    with HttpCollector() as running:
        yield running


@pytest.fixture(scope="module")
def traced(collector, reciter_folder):
    flags = *model_flags(EMBEDDER), "--model", reciter_folder, "--access-log", "--event-loops=2"
    resource = "team=a%2Cb, service.name=loses"
    env = collector.environment(SERVICE_NAME="search", RESOURCE_ATTRIBUTES=resource)
    with Daemon(*flags, env=env) as daemon:
        yield daemon


def test_a_request_continues_the_trace_of_a_stock_client(traced, collector):
    headers = {"X-Request-Id": "mine", "tracestate": "a=1 , b=2"}
    with TracerProvider().get_tracer("test").start_as_current_span("client") as client:
        propagate.inject(headers)
        reply = traced.request("POST", "/embed", {"inputs": ["a fox", "b"]}, headers)
    trace_id = f"{client.context.trace_id:032x}"
    root, *_ = spans = collector.trace(trace_id)

    assert (root.name, root.kind) == ("POST /embed", Span.SPAN_KIND_SERVER)
    assert root.parent_span_id.hex() == f"{client.context.span_id:016x}"
    assert client.start_time < root.start_time_unix_nano < root.end_time_unix_nano < client.end_time
    assert {span.trace_state for span in spans} == {"a=1,b=2"}
    assert tree_of(spans) == [SOFTMAX_TREE[0], ("stages", ["tokenize"]), *SOFTMAX_TREE[2:]]
    assert root.status.code == Status.STATUS_CODE_UNSET

    tokens = traced.request("POST", "/v1/embeddings", {"input": ["a fox", "b"]}).json()["usage"]
    assert attributes_of(root) == {
        "http.request.method": "POST",
        "http.route": "/embed",
        "http.response.status_code": reply.status,
        "tensord.request_id": "mine",
        "gen_ai.request.model": EMBEDDER,
        "tensord.model_version": "1",
        "gen_ai.usage.input_tokens": tokens["prompt_tokens"],
    }
    (batch,) = named(spans, "batch")
    assert batch["tensord.device"] == "cpu"
    assert batch["tensord.own_items"] == batch["tensord.batch_items"] == 2
    traced.wait_for_log(f"trace_id={trace_id}")

    resource = attributes_of(collector.requests[0].resource_spans[0].resource)
    assert resource.items() > {"service.name": "search", "team": "a,b"}.items()


def test_grpc_takes_the_context_from_its_metadata(traced, collector):
    trace_id, headers = new_context()
    with client_of(traced) as client:
        client.infer("softmax", [make_input("x", np.ones(2, np.float32))], headers=headers)

    root, *_ = spans = collector.trace(trace_id)
    assert root.name == "inference.GRPCInferenceService/ModelInfer"
    assert root.parent_span_id.hex() == PARENT
    expected = {"rpc.system": "grpc", "rpc.method": "ModelInfer", "rpc.grpc.status_code": 0}
    assert attributes_of(root).items() > expected.items()
    assert tree_of(spans) == SOFTMAX_TREE


def test_a_long_generation_has_few_spans_and_counts_all_its_batches(traced, collector):
    trace_id, headers = new_context()
    tokens = CONTEXT - 100
    body = {"messages": said(ENDLESS), "max_tokens": tokens, "stream": True}
    before = traced.metric("nv_inference_exec_count", model="reciter")
    assert traced.request("POST", "/v1/chat/completions", body, headers).status == 200
    batches = traced.metric("nv_inference_exec_count", model="reciter") - before

    root, *_ = spans = collector.trace(trace_id)
    assert ("compute", ["batch"] * 16) in tree_of(spans)
    assert 100 < named(spans, "compute")[0]["tensord.batches"] < batches  # less its tickets
    facts = attributes_of(root)
    assert facts["gen_ai.usage.input_tokens"] == prompt_tokens(ENDLESS)
    assert facts["gen_ai.usage.output_tokens"] == tokens
    duration = (root.end_time_unix_nano - root.start_time_unix_nano) / 1e9
    assert 0 < facts["gen_ai.response.time_to_first_chunk"] < duration


def test_the_slices_of_a_long_stage_make_one_span(traced, collector):
    trace_id, headers = new_context()
    body = {"inputs": ["x" * 100_000 + LONG] * 8, "truncate": True}
    assert traced.request("POST", "/embed", body, headers).status == 200
    assert tree_of(collector.trace(trace_id))[:3] == ["decode", ("stages", ["tokenize"]), "queue"]


def test_an_ensemble_has_spans_for_its_steps_as_far_as_they_fit(collector, tmp_path):
    def trace_of(model):
        trace_id, headers = new_context()
        body = {"inputs": [tensor(shape=[1, 3], data=[0, 0, 0])]}
        assert daemon.request("POST", f"/v2/models/{model}/infer", body, headers).status == 200
        return collector.trace(trace_id)

    put(tmp_path, "m")
    put_ensemble(tmp_path, "short", chain("m", "softmax"))
    put_ensemble(tmp_path, "long", chain(*["m"] * 100))
    with Daemon("--model-repository", tmp_path, env=collector.environment()) as daemon:
        short, long = trace_of("short"), trace_of("long")

    assert tree_of(short) == SOFTMAX_TREE[:4] + SOFTMAX_TREE[2:]
    assert [span["tensord.model"] for span in named(short, "queue")] == ["m", "softmax"]
    assert len(long) == 1 + 96
    assert len(tree_of(long)) + attributes_of(long[0])["tensord.omitted_spans"] == 4 + 2 * 100


def test_nothing_that_a_client_wrote_enters_a_span(traced, collector):
    secret, headers = "swordfish", {"Authorization": "Bearer swordfish", "User-Agent": "swordfish"}
    events_of(traced, "/v1/chat/completions", messages=said(secret), user=secret, stop=secret)
    traced.request("POST", f"/embed?{secret}", {"inputs": secret}, headers)
    traced.request("POST", f"/{secret}", secret)
    assert secret in traced.request("POST", f"/v2/models/{secret}/infer", "{}").error

    trace_id, headers = new_context()
    assert secret in traced.request("POST", SOFTMAX, {"inputs": [tensor(secret)]}, headers).error
    root, *_ = collector.trace(trace_id)
    assert attributes_of(root)["http.response.status_code"] == 400
    assert attributes_of(root)["tensord.failure"] == "INVALID"
    assert root.status.code == Status.STATUS_CODE_UNSET

    sent = b"".join(request.SerializeToString() for request in collector.requests)
    assert b"POST /v1/chat/completions" in sent
    assert secret.encode() not in sent
    assert b"Hello" not in sent


def test_probes_scrapes_and_what_a_caller_did_not_sample_are_left_out(traced, collector):
    skipped, headers = new_context()
    for path in "/v2/health/ready", "/metrics":
        assert traced.request("GET", path, headers=headers).status == 200
    assert traced.request("POST", "/access", headers=headers).status == 200
    with client_of(traced) as client:
        assert client.is_server_live(headers=headers)
    call(traced, new_context("00", skipped)[1])

    # A wrong header counts as none, and takes the state with it.
    wrong = {"traceparent": f"00-{skipped}-{PARENT}", "tracestate": "a=1", "X-Request-Id": "wrong"}
    call(traced, wrong)
    (root,) = wait_until(
        lambda: [s for s in collector.spans() if "wrong" in attributes_of(s).values()], "its span"
    )
    assert (root.parent_span_id, root.trace_state, len(root.trace_id)) == (b"", "", 16)
    assert skipped not in {span.trace_id.hex() for span in collector.spans()}


def test_a_request_that_ends_in_the_queue_shows_its_wait(collector, tmp_path):
    with Daemon(*one_stream_flags(tmp_path), env=collector.environment()) as daemon, occupy(daemon):
        late, headers = new_context()
        body = {"inputs": [tensor(shape=[1, 1], data=[1])], "parameters": {"timeout": 20_000}}
        assert daemon.request("POST", SLOW, body, headers).status == 503

        left, headers = new_context()
        with Peer(daemon, post(SLOW, bytes(4), headers | {"Inference-Header-Content-Length": 0})):
            wait_until(lambda: pending(daemon) == 1, "the request to queue")

        for trace_id, failure in (late, "EXPIRED"), (left, "CANCELLED"):
            root, *_ = spans = collector.trace(trace_id)
            assert tree_of(spans) == ["decode", "stages", "queue"]
            assert attributes_of(root)["tensord.failure"] == failure
            assert (root.status.code == Status.STATUS_CODE_ERROR) == (failure == "EXPIRED")


def test_a_ratio_keeps_the_traces_that_the_stock_sdk_keeps():
    draw, sampler = random.Random(1), sampling.TraceIdRatioBased(0.25)
    ids = [draw.getrandbits(128) for _ in range(100)]
    kept = {f"{i:032x}" for i in ids if sampler.should_sample(None, i, "").decision.is_sampled()}

    with HttpCollector() as collector:
        env = collector.environment(
            TRACES_SAMPLER="traceidratio", TRACES_SAMPLER_ARG=0.25, BSP_MAX_QUEUE_SIZE=10_000
        )
        with Daemon(env=env) as daemon, Peer(daemon) as peer:
            for headers in [new_context("00", f"{i:032x}")[1] for i in ids] + [{}] * 800:
                peer.send(post(SOFTMAX, b"{}", headers))
                assert peer.reply().status == 400

    roots = [span for span in collector.spans() if span.kind == Span.SPAN_KIND_SERVER]
    assert {root.trace_id.hex() for root in roots if root.parent_span_id} == kept
    own = [root.trace_id for root in roots if not root.parent_span_id]
    assert 120 < len(own) == len(set(own)) < 280  # over six standard deviations


@each_transport
def test_batches_are_compressed_carry_the_headers_and_are_flushed_at_the_end(kind):
    with kind() as collector:
        env = collector.environment(
            EXPORTER_OTLP_COMPRESSION="gzip",
            EXPORTER_OTLP_HEADERS="authorization=Bearer%20hush",
            BSP_SCHEDULE_DELAY=3_600_000,
            BSP_MAX_EXPORT_BATCH_SIZE=2 * SOFTMAX_SPANS,
        )
        with Daemon(env=env) as daemon:
            for _ in range(7):
                call(daemon)
            await_counts(daemon, exported=6 * SOFTMAX_SPANS, dropped=0)

    assert len(collector.spans()) == 7 * SOFTMAX_SPANS
    assert [headers["authorization"] for headers in collector.headers] == ["Bearer hush"] * 4
    assert "hush" not in daemon.log()
    assert "warning" not in daemon.log()


@each_transport
def test_both_sides_prove_who_they_are(kind, certificates):
    with kind(certificates) as collector:
        for authority, exported in ("stranger", 0), ("root", SOFTMAX_SPANS):
            env = collector.environment(
                EXPORTER_OTLP_CERTIFICATE=certificates / f"{authority}.pem",
                EXPORTER_OTLP_CLIENT_CERTIFICATE=certificates / "user.pem",
                EXPORTER_OTLP_CLIENT_KEY=certificates / "user.key",
                BSP_EXPORT_TIMEOUT=1,
            )
            with Daemon(env=env) as daemon:
                call(daemon)
                await_counts(daemon, exported, dropped=SOFTMAX_SPANS - exported)
            assert ("certificate" in daemon.log()) == (not exported)


@pytest.mark.parametrize(
    ("kind", "passing", "lasting"),
    [(HttpCollector, 503, 400), (GrpcCollector, Code.UNAVAILABLE, Code.INVALID_ARGUMENT)],
)
def test_only_a_refusal_that_may_pass_is_retried(kind, passing, lasting):
    with kind() as collector, Daemon(env=collector.environment()) as daemon:
        collector.refusals = [passing]
        call(daemon)
        await_counts(daemon, exported=SOFTMAX_SPANS, dropped=0)

        collector.refusals = [lasting]
        call(daemon)
        await_counts(daemon, exported=SOFTMAX_SPANS, dropped=SOFTMAX_SPANS)

        collector.response.partial_success.rejected_spans = 3
        call(daemon)
        await_counts(daemon, exported=2 * SOFTMAX_SPANS - 3, dropped=SOFTMAX_SPANS + 3)
        assert len(collector.headers) == 4
        assert daemon.log().count("cannot export spans: the collector answered") == 1


def test_a_collector_that_comes_late_gets_the_spans():
    collector = HttpCollector()
    with Daemon(env=collector.environment()) as daemon:
        trace_id, headers = new_context()
        call(daemon, headers)
        daemon.wait_for_log("cannot export spans")
        with collector:
            assert tree_of(collector.trace(trace_id)) == SOFTMAX_TREE


def test_a_collector_that_hangs_holds_up_neither_requests_nor_the_exit():
    with HttpCollector() as collector:
        collector.is_open.clear()
        env = collector.environment(EXPORTER_OTLP_TIMEOUT=0, BSP_MAX_QUEUE_SIZE=5 * SOFTMAX_SPANS)
        with Daemon(env=env) as daemon:
            call(daemon)
            wait_until(lambda: collector.headers, "the first batch")
            for _ in range(50):
                call(daemon)
            await_counts(daemon, exported=0, dropped=45 * SOFTMAX_SPANS)
        assert not collector.requests


def test_with_tracing_off_nothing_that_could_dial_out_is_loaded(collector):
    def has_libcurl(daemon):
        return "libcurl" in Path(f"/proc/{daemon.pid}/maps").read_text()

    wrong = collector.environment(EXPORTER_OTLP_ENDPOINT=collector.url.removeprefix("http://"))
    for env, line in [
        ({"OTEL_SERVICE_NAME": "a", "OTEL_TRACES_SAMPLER": "always_on"}, ""),
        (collector.environment(SDK_DISABLED="true"), ""),
        (wrong, "warning: tracing is off: OTEL_EXPORTER_OTLP_ENDPOINT must begin with http://"),
    ]:
        with Daemon(env=env) as daemon:
            call(daemon, new_context()[1])
            assert not has_libcurl(daemon)
            assert line in daemon.log()

    with Daemon(env=collector.environment()) as daemon:
        assert has_libcurl(daemon)
