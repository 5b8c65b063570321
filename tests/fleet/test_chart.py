"""The Helm chart: against an API server, and with the programs started as it says."""

import contextlib
import json
import os
import ssl
import stat
import types

import pytest
import yaml
from kubernetes import OPERATOR, ApiServer, Dns, Etcd, Pod
from servers import AWS_VARIABLES, CHART, run

from certificates import Authority
from harness import kerf, run_kerf, wait_until
from onnx_models import assert_same, floats, mlp, transform
from rest_client import Rest

ROWS = {"x": floats(3, 40)}
TOKEN = "a-token-of-the-tests"
OPTIONS = {
    "tls": {"secret": "tls", "clientCertificates": True},
    "tokens": {"secret": "tokens"},
    "rest": {"enabled": True},
    "gc": {"tokenSecrets": ["admin"]},
    "monitoring": {"serviceMonitor": True, "rules": True, "dashboard": True, "labels": {"a": "b"}},
    "networkPolicy": {"enabled": True},
    "storage": {"persistent": True, "className": "fast"},
    "config": {"retention_seconds": 31536000, "limits": {"graph_memory_bytes": 6000000000}},
    "remoteStore": {"url": "s3://kerf/x", "credentialsSecret": "aws"},
}
VALUES = {
    "node": {},
    "node-all": OPTIONS,
    "replicas": {"mode": "replicas", "insecure": True, "remoteStore": {"url": "s3://kerf"}},
    "replicas-all": {"mode": "replicas", **OPTIONS},
}


@pytest.fixture
def flags_for(tmp_path, monkeypatch):
    for kind in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"HELM_{kind}_HOME", str(tmp_path / "helm"))

    def write(values):
        (tmp_path / "values.json").write_text(json.dumps(values))
        return [CHART, "--values", tmp_path / "values.json"]

    return write


@pytest.fixture
def render(flags_for):
    def objects(values):
        text = run("helm", "template", "kerf", *flags_for(values), "--namespace", "ml")
        return {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(text) if o}

    return objects


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    with Etcd(folder / "etcd") as etcd, ApiServer(folder / "api", etcd.url) as server:
        for kind in ("ServiceMonitor", "PrometheusRule"):
            server.define(kind)
        wait_until(lambda: "prometheusrules" in server.send(f"/apis/{OPERATOR}/v1")[1])
        yield server


@pytest.fixture
def dns(tmp_path):
    with Dns(tmp_path / "dns") as server:
        yield server


def pod_templates(objects):
    specs = [o["spec"].get("jobTemplate", o)["spec"] for o in objects.values() if "spec" in o]
    return [spec["template"] for spec in specs if "template" in spec]


@pytest.mark.parametrize("name", VALUES)
def test_an_api_server_accepts_the_chart(name, api, flags_for, render):
    values = VALUES[name]
    run("helm", "lint", "--strict", *flags_for(values))
    # A node's folders take more than the strictest policy allows.
    level = "privileged" if name.startswith("node") else "restricted"
    labels = {"pod-security.kubernetes.io/enforce": level}
    api.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
    objects = render(values)
    for (kind, _), body in objects.items():
        root = "api" if body["apiVersion"] == "v1" else "apis"
        plural = kind.lower().replace("policy", "policie") + "s"
        api.create(f"/{root}/{body['apiVersion']}/namespaces/{name}/{plural}", body, dry=True)
    templates = pod_templates(objects)
    for template in templates:
        if name == "replicas-all":
            claim = {"name": "store", "persistentVolumeClaim": {"claimName": "store"}}
            template["spec"]["volumes"].append(claim)
        template["metadata"]["name"] = "pod"
        api.create(f"/api/v1/namespaces/{name}/pods", template, dry=True)
    for (kind, _), body in objects.items():
        if kind in ("Service", "PodDisruptionBudget", "NetworkPolicy", "ServiceMonitor"):
            selector = body["spec"].get("selector") or body["spec"]["podSelector"]
            wanted = selector.get("matchLabels", selector).items()
            assert sum(wanted <= t["metadata"]["labels"].items() for t in templates) == 1

    assert "KERF_SERVER=" in api.helm("install", "a", *flags_for(values), "--namespace", name)
    changed = {**values, "replicas": 5, "config": {"log_runs": True}}
    assert "REVISION: 2" in api.helm("upgrade", "a", *flags_for(changed), "--namespace", name)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"mode": "replicas", "insecure": True}, "set remoteStore.url"),
        ({**VALUES["replicas"], "insecure": False}, "set tls.secret"),
        ({**VALUES["replicas"], "tokens": {"secret": "t"}}, "needs gc.tokenSecrets"),
        ({"tls": {"clientCertificates": True}}, "needs tls.secret"),
        ({"remoteStore": {"uri": "s3://kerf"}}, "'uri' not allowed"),
    ],
)
def test_values_that_cannot_work_are_refused(values, message, render):
    with pytest.raises(AssertionError, match=message):
        render(values)


def files_of(objects, **secrets):
    maps = {name: body["data"] for (kind, name), body in objects.items() if kind == "ConfigMap"}
    return {**maps, **secrets}


def test_a_node_serves_its_group_on_a_socket(render, tmp_path):
    objects = render({})
    (template,) = pod_templates(objects)
    with Pod(tmp_path / "p", template["spec"], files_of(objects)) as pod:
        path = tmp_path / "p/run/kerf/kerfd.sock"
        assert stat.S_IMODE(os.stat(path).st_mode) == 0o770
        transform(mlp(), tmp_path, types.SimpleNamespace(address=f"unix:{path}")).check(ROWS)
        assert pod.metric("kerf_stored_limit_bytes") == 40 << 30


def test_replicas_serve_through_the_proxy_with_tls_and_tokens(
    render, fleet, dns, tmp_path, monkeypatch
):
    authority = Authority(tmp_path / "ca")
    remote = dict(zip(["url", "endpoint"], fleet.flags()[1::2]), credentialsSecret="aws")
    values = {"remoteStore": remote, "storage": {}, "proxy": {"resolver": dns.address}}
    objects = render({**VALUES["replicas-all"], **values, "replicas": 2})
    kerfd, nginx = (
        objects[key]["spec"]["template"]["spec"]
        for key in [("StatefulSet", "kerf"), ("Deployment", "kerf-proxy")]
    )
    job = objects["CronJob", "kerf-gc"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    proxy_ip = Pod.new_ip()

    def tls_secret(hosts):
        certificate, key = authority.issue("server", hosts=f"DNS:kerf.ml.svc,{hosts}")
        paths = {"tls.crt": certificate, "tls.key": key, "ca.crt": authority.certificate}
        return {name: path.read_text() for name, path in paths.items()}

    tokens = {"tokens": [{"token": TOKEN, "tenant": "t", "rights": "admin"}]}
    files = files_of(
        objects,
        tls=tls_secret("DNS:outdated"),
        tokens={"tokens.json": json.dumps(tokens)},
        aws=AWS_VARIABLES,
        admin={"KERF_TOKEN": TOKEN},
    )
    with contextlib.ExitStack() as stack:

        def start(index, folder):
            pod = stack.enter_context(Pod(tmp_path / folder, kerfd, files))
            dns.point(f"kerf-{index}.kerf-pods.ml.svc.cluster.local", pod.ip)
            return pod

        pods = [start(index, f"first-{index}") for index in range(2)]
        assert all(pods[0].passes(f"{probe}Probe") for probe in ("startup", "liveness"))
        assert pods[0].metric("kerf_resident_limit_bytes") == 6e9
        proxy = stack.enter_context(Pod(tmp_path / "proxy", nginx, files, proxy_ip))
        for name, value in {**authority.client_variables(), "KERF_TOKEN": TOKEN}.items():
            monkeypatch.setenv(name, value)
        assert run_kerf("graphs", "--server", proxy.address).returncode == 1
        # The secret is renewed under a running proxy.
        files["tls"] = tls_secret(f"IP:{proxy_ip}")
        for name, text in files["tls"].items():
            (tmp_path / "proxy/etc/kerf/tls" / name).write_text(text)
        thin = transform(mlp(), tmp_path, proxy, "--model-id", "m").check(ROWS)

        # The pods come back with new addresses and empty disks, and the model at the same name.
        graphs = [pod.metric("kerf_graphs") for pod in pods]
        for pod in pods:
            pod.kill()
        pods = [start(index, f"second-{index}") for index in range(2)]
        wait_until(lambda: thin.check(ROWS) and pods[graphs.index(1)].metric("kerf_graphs") == 1)
        assert [pod.metric("kerf_graph_compiles_total") for pod in pods] == [0, 0]

        context = ssl.create_default_context(cafile=authority.certificate)
        context.load_cert_chain(*authority.issue("client"))
        rest = Rest(types.SimpleNamespace(rest=f"{proxy_ip}:7452"), TOKEN, context)
        wait_until(lambda: rest.send("/v2/models/m/ready")[0].status == 200)
        assert_same(rest.run("m", ROWS), thin.session().run(None, ROWS))

        job["containers"][0]["command"] += ["--server", proxy.address]
        assert run(*Pod.prepare(tmp_path / "gc", job, files, proxy_ip)).startswith("freed 0 B")
        monkeypatch.delenv("KERF_TOKEN")
        assert "needs a bearer token" in run_kerf("graphs", "--server", proxy.address).stderr
        monkeypatch.setenv("KERF_TOKEN", TOKEN)
        kerf("graphs", "--server", proxy.address)
        for name in ("CERT", "KEY"):
            monkeypatch.delenv(f"KERF_TLS_{name}")
        assert run_kerf("graphs", "--server", proxy.address).returncode == 1
