"""/metrics, the alerts and the dashboard, as promtool sees them."""

import json
import re

import pytest
import yaml
from daemon import Daemon
from deployment import DEPLOY, attempt, needs, succeed
from wire import SOFTMAX, assert_refused, softmax_json

pytestmark = needs("promtool")

FOLDER = DEPLOY / "prometheus"
NO_TOTAL = 'counter metrics should have "_total" suffix'
SHORT_UNIT = "metric names should not contain abbreviated units"
COUNT = 'non-histogram and non-summary metrics should not have "_count" suffix'
COLON = "metric names should not contain ':'"

COUNTERPARTS = {
    "request_success": "tensord_requests_succeeded_total",
    "request_failure": "tensord_requests_failed_total",
    "count": "tensord_items_total",
    "exec_count": "tensord_batch_items_count",
    "pending_request_count": "tensord_queued_requests",
    "request_duration_us": "tensord_request_seconds_total",
    "queue_duration_us": "tensord_queue_seconds_sum",
    "compute_input_duration_us": "tensord_decode_seconds_total",
    "compute_infer_duration_us": "tensord_compute_seconds_sum",
    "compute_output_duration_us": "tensord_encode_seconds_total",
}


@pytest.fixture(scope="module")
def metrics(reciter):
    return reciter.request("GET", "/metrics").body.decode()


def alerts():
    (group,) = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"]
    return {rule["alert"]: rule["expr"] for rule in group["rules"]}


def dashboard_queries():
    panels = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def test_promtool_accepts_the_page_with_prometheus_names():
    def samples(query):
        text = daemon.request("GET", f"/metrics{query}").body.decode()
        series = r'(?m)^(\w+)\{model="softmax",version="1"(?:,reason="OTHER")?\} (.+)'
        lines = re.findall(series, text)
        return text, {name: float(value) for name, value in lines}

    with Daemon() as daemon:
        for body in softmax_json(), softmax_json(), b"{":
            daemon.request("POST", SOFTMAX, body)
        _, tritons = samples("")
        text, ours = samples("?names=prometheus")
        assert_refused(daemon.request("GET", "/metrics?names=other"), 400, "triton or prometheus")

    assert attempt("promtool", "check", "metrics", input=text) == (0, "")
    for name in filter(lambda name: name.startswith("nv_"), tritons):
        value = ours[COUNTERPARTS[name.removeprefix("nv_inference_")]]
        if name.endswith("_us"):
            assert 0 <= round(value * 1e9) - tritons[name] * 1000 < 1000, name
        else:
            assert value == tritons[name], name
    assert ours["tensord_requests_succeeded_total"] == 2


def test_our_own_metrics_draw_no_remark(metrics):
    ours = re.sub(r"(?m)^(# \w+ )?(nv_|vllm:).*\n", "", metrics)
    assert "tensord_queue_seconds_bucket" in ours
    assert succeed("promtool", "check", "metrics", input=ours) == ""


def test_borrowed_metrics_draw_remarks_on_their_names_alone(metrics):
    kinds = dict(re.findall(r"# TYPE (nv_\w+) (\w+)", metrics))
    expected = {f"{name} {NO_TOTAL}" for name in kinds if kinds[name] == "counter"}
    expected |= {f"{name} {SHORT_UNIT}" for name in kinds if name.endswith("_us")}
    expected |= {f"{name} {COUNT}" for name in kinds if name.endswith("_count")}
    expected |= {f"{name} {COLON}" for name in re.findall(r"# TYPE (vllm:\w+)", metrics)}

    status, output = attempt("promtool", "check", "metrics", input=metrics)
    assert set(output.splitlines()) == expected
    assert status == 3  # for style; text that does not parse is 1


def test_each_alert_fires_when_it_should():
    succeed("promtool", "check", "rules", "--lint-fatal", FOLDER / "alerts.yaml")
    succeed("promtool", "test", "rules", FOLDER / "alerts_test.yaml")

    tests = yaml.safe_load((FOLDER / "alerts_test.yaml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == set(alerts())


def test_the_dashboards_queries_parse(tmp_path):
    queries = [query.replace("$__rate_interval", "1m") for query in dashboard_queries()]
    rules = [{"record": f"query{i}", "expr": query} for i, query in enumerate(queries)]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    assert f"{len(rules)} rules found" in succeed("promtool", "check", "rules", tmp_path / "rules")


def test_every_metric_and_label_in_a_query_exists(metrics):
    labels = {"up": set()}  # Prometheus's own
    for name, pairs in re.findall(r"(?m)^(\w+)(\S*) ", metrics):
        labels[name] = set(re.findall(r'(\w+)="', pairs))

    for query in [*alerts().values(), *dashboard_queries()]:
        selectors = re.findall(r"(\w+)\{(.*?)\}", query)
        assert len(selectors) == len(re.findall(r"\b(?:nv_|tensord_|up\b)", query)) > 0, query
        grouping = " ".join(re.findall(r"by \((.*?)\)", query))
        for name, matchers in selectors:
            used = {*re.findall(r"(\w+)!?=", matchers), *re.findall(r"\w+", grouping)}
            assert used - {"job", "instance"} <= labels[name], query
