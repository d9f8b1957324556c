"""The Helm chart and the KServe runtime. A real API server judges the objects, and the daemon
their flags and probes. There is no kubelet, so no pod runs."""

import http.client
import json
import os
import secrets
import ssl
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from daemon import PATIENCE_S, Daemon, wait_until
from deployment import DEPLOY, attempt, free_addresses, needs, running, succeed
from repositories import put
from texts import model_flags

pytestmark = needs("helm", "etcd", "kube-apiserver", "openssl")

CHART = DEPLOY / "helm" / "tensord"
LEAST = {"image": "tensord:test"}
MOST = LEAST | {
    "models": [flag.removeprefix("--model=") for flag in model_flags("reranker")],
    "repository": {"persistentVolumeClaim": {"claimName": "models"}},
    "keys": {"secretName": "keys", "admin": "admin-keys"},
    "extraArgs": ["--max-queue-requests=64"],
    "env": [{"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}}],
    "autoscaling": {"enabled": True},
    "gpu": {"count": 2},
    "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
}
POOLED = LEAST | {"inferencePool": {"enabled": True, "endpointPicker": {"name": "picker"}}}
CORE = "/api/v1/namespaces/default"


class Cluster:
    """etcd and an API server on loopback. Its namespace admits only "restricted" pods."""

    def __init__(self, folder, stack):
        self.folder, self.token = folder, secrets.token_hex()
        # Nothing of the caller's, which might name a real cluster.
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": "kubeconfig"}
        store, peer, self.address = free_addresses(3)
        self.certificate = folder / "apiserver.crt"
        self.write_credentials()

        etcd = [
            "etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls=http://{store}",
            f"--advertise-client-urls=http://{store}",
            f"--listen-peer-urls=http://{peer}",
            f"--initial-advertise-peer-urls=http://{peer}",
            f"--initial-cluster=default=http://{peer}",
        ]
        server = [
            "kube-apiserver",
            f"--etcd-servers=http://{store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.address.split(':')[1]}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--tls-cert-file=apiserver.crt",
            "--tls-private-key-file=key",
            "--token-auth-file=tokens",
            "--authorization-mode=RBAC",
            "--service-account-issuer=test",
            "--service-account-key-file=key",
            "--service-account-signing-key-file=key",
            "--disable-admission-plugins=ServiceAccount",  # no controller makes the accounts
        ]
        stack.enter_context(running(folder, etcd, lambda: True, env=self.env))
        stack.enter_context(running(folder, server, self.is_ready, env=self.env))

        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        assert self.call("PUT", CORE, {"metadata": {"name": "default", "labels": labels}})[0] == 200

    def write_credentials(self):
        subject = "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"
        files = "-keyout", self.folder / "key", "-out", self.certificate
        succeed("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files)
        (self.folder / "tokens").write_text(f"{self.token},test,test,system:masters\n")

        server = {"server": f"https://{self.address}", "certificate-authority": "apiserver.crt"}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.folder / "kubeconfig").touch(0o600)
        (self.folder / "kubeconfig").write_text(json.dumps(config))

    def is_ready(self):
        return self.call("GET", CORE)[0] == 200 and self.call("GET", "/readyz")[0] == 200

    def call(self, method, path, body=None):
        context = ssl.create_default_context(cafile=self.certificate)
        connection = http.client.HTTPSConnection(self.address, timeout=PATIENCE_S, context=context)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        try:
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def spec(self, group, kind, name):
        status, text = self.call("GET", f"/apis/{group}/namespaces/default/{kind}/{name}")
        return json.loads(text)["spec"] if status == 200 else None

    def helm(self, command, release, values):
        words = "helm", command, release, CHART, "--values", "-"
        return attempt(*words, input=json.dumps(values), env=self.env, cwd=self.folder)

    def install(self, release, values):
        """Returns the Deployment's spec, as the server stored it."""
        status, output = self.helm("install", release, values)
        assert status == 0, output
        return self.spec("apps/v1", "deployments", f"{release}-tensord")

    def objection_to(self, pod_spec):
        pod = {"metadata": {"name": "pod"}, "spec": pod_spec}
        status, text = self.call("POST", f"{CORE}/pods?dryRun=All&fieldValidation=Strict", pod)
        return None if status == 201 else text


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack)


def daemon_for(container, mounts):
    """With the container's flags, but on loopback, with folders for volumes, and quick to stop."""
    local = {"--listen": "127.0.0.1:0", "--admin-listen": "127.0.0.1:0"}
    local |= {"--log-format": "text", "--shutdown-grace": "0"}
    flags = []
    for name, value in (flag.split("=", 1) for flag in container["args"]):
        for mount, folder in mounts.items():
            if value.startswith(mount):
                value = f"{folder}{value.removeprefix(mount)}"
        flags += [name, local.get(name, value)]
    return Daemon(*flags)


def assert_probes_pass(daemon, container):
    probes = [probe for name, probe in container.items() if name.endswith("Probe")]
    assert {daemon.request("GET", probe["httpGet"]["path"]).status for probe in probes} == {200}


def test_the_chart_installs_and_upgrades_with_an_image_alone(cluster):
    spec = cluster.install("least", LEAST)
    pod = spec["template"]["spec"]
    assert cluster.objection_to(pod) is None
    assert pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    assert pod["terminationGracePeriodSeconds"] > 10 + 30
    assert (spec["replicas"], spec["strategy"]["rollingUpdate"]["maxUnavailable"]) == (2, 0)

    labels = spec["template"]["metadata"]["labels"]
    budget = cluster.spec("policy/v1", "poddisruptionbudgets", "least-tensord")
    service = json.loads(cluster.call("GET", f"{CORE}/services/least-tensord")[1])["spec"]
    assert budget["selector"]["matchLabels"] == service["selector"] == labels
    assert not cluster.spec("autoscaling/v2", "horizontalpodautoscalers", "least-tensord")

    status, output = cluster.helm("upgrade", "least", MOST)
    assert status == 0, output


def test_the_chart_installs_with_gpus_keys_and_autoscaling(cluster):
    spec = cluster.install("most", MOST)
    assert spec["strategy"]["rollingUpdate"] == MOST["rollingUpdate"]
    pod = spec["template"]["spec"]
    assert cluster.objection_to(pod) is None
    (container,) = pod["containers"]
    assert container["resources"]["limits"] == {"cpu": "2", "memory": "4Gi", "nvidia.com/gpu": "2"}
    assert {"--device=cuda:0", "--device=cuda:1"} < set(container["args"])

    scaler = cluster.spec("autoscaling/v2", "horizontalpodautoscalers", "most-tensord")
    assert scaler["scaleTargetRef"]["name"] == "most-tensord"
    assert scaler["metrics"][0]["pods"]["target"]["averageValue"] == "8"


def test_the_chart_asks_for_amds_gpus(cluster):
    values = LEAST | {"gpu": {"count": 1, "module": "rocm"}}
    (container,) = cluster.install("amd", values)["template"]["spec"]["containers"]
    assert container["resources"]["limits"]["amd.com/gpu"] == "1"
    assert "--device=rocm:0" in container["args"]


def test_mistakes_are_refused(cluster):
    values = LEAST | {"gpu": {"count": 1, "module": "amd"}}
    assert "must be cuda or rocm" in cluster.helm("install", "vendor", values)[1]
    assert "set image to" in cluster.helm("install", "imageless", {})[1]
    status, output = cluster.helm("install", "misspelt", LEAST | {"resources": {"limitz": {}}})
    assert status != 0
    assert "limitz" in output
    assert "PodSecurity" in cluster.objection_to({"containers": [{"name": "root", "image": "x"}]})


def test_an_inference_pool_selects_the_pods_and_needs_a_picker_that_can_read_them(cluster):
    status, output = cluster.helm("template", "pool", POOLED)
    assert status == 0, output
    specs = {item["kind"]: item["spec"] for item in yaml.safe_load_all(output)}
    pool, pod = specs["InferencePool"], specs["Deployment"]["template"]
    assert pool["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert pool["targetPorts"] == [
        {"number": pod["spec"]["containers"][0]["ports"][0]["containerPort"]}
    ]

    nameless = LEAST | {"inferencePool": {"enabled": True}}
    assert "endpointPicker.name" in cluster.helm("template", "pool", nameless)[1]
    keyed = POOLED | {"keys": {"secretName": "keys"}}
    assert "reads /metrics with no key" in cluster.helm("template", "pool", keyed)[1]
    keyed["keys"] |= {"api": "", "admin": "admin-keys"}
    assert cluster.helm("template", "pool", keyed)[0] == 0


def test_the_extensions_own_schema_accepts_the_inference_pool(cluster):
    """No package holds the schema. It is in the manifests.yaml of the extension's releases."""
    if not (path := os.environ.get("TENSORD_INFERENCE_POOL_CRD")):
        pytest.skip("TENSORD_INFERENCE_POOL_CRD names no file with the InferencePool's definition")
    group = "inference.networking.k8s.io"
    items = filter(None, yaml.safe_load_all(Path(path).read_text()))
    (schema,) = (item for item in items if item["metadata"]["name"] == f"inferencepools.{group}")
    status, text = cluster.call(
        "POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", schema
    )
    assert status == 201, text
    wait_until(lambda: cluster.call("GET", f"/apis/{group}/v1")[0] == 200, "the new kind")

    # The server drops what its schema does not know, so all that was sent must be there.
    cluster.install("pool", POOLED)
    assert (
        cluster.spec(f"{group}/v1", "inferencepools", "pool-tensord").items()
        >= {
            "selector": {
                "matchLabels": {
                    "app.kubernetes.io/name": "tensord",
                    "app.kubernetes.io/instance": "pool",
                }
            },
            "targetPorts": [{"number": 8000}],
            "endpointPickerRef": {
                "group": "",
                "kind": "Service",
                "name": "picker",
                "port": {"number": 9002},
                "failureMode": "FailOpen",
            },
        }.items()
    )

    wrong = {"enabled": True, "endpointPicker": {"name": "picker", "failureMode": "Open"}}
    assert (
        "Unsupported value" in cluster.helm("install", "wrong", LEAST | {"inferencePool": wrong})[1]
    )


def test_the_daemon_takes_the_charts_flags(cluster, tmp_path):
    (container,) = cluster.install("cpu", MOST | {"gpu": {}})["template"]["spec"]["containers"]
    put(tmp_path / "models", "m")
    (tmp_path / "api-keys").write_text("the-key-of-a-client\n")
    (tmp_path / "admin-keys").write_text("the-key-of-an-admin\n")
    mounts = {"/models": tmp_path / "models", "/keys": tmp_path}
    assert set(mounts) < {mount["mountPath"] for mount in container["volumeMounts"]}

    with daemon_for(container, mounts) as daemon:
        assert_probes_pass(daemon, container)
        key = {"Authorization": "Bearer the-key-of-a-client"}
        for path in ("/v2/models/m", "/v2/models/reranker"):
            assert daemon.request("GET", path).status == 401
            assert daemon.request("GET", path, headers=key).status == 200


def test_the_kserve_runtimes_container_is_admitted_and_serves(cluster, tmp_path):
    (container,) = yaml.safe_load((DEPLOY / "kserve.yaml").read_text())["spec"]["containers"]
    assert cluster.objection_to({"containers": [container]}) is None

    put(tmp_path, "m")
    with daemon_for(container, {"/mnt/models": tmp_path}) as daemon:
        assert_probes_pass(daemon, container)
        assert daemon.request("GET", "/v2/models/m/ready").status == 200
