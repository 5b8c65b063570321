"""Metrics, logs, the dashboard and the alerts, with a real Prometheus."""

import json
import math
import re
import shutil
import urllib.parse

import pytest
import yaml
from servers import CHART, DEPLOY, Server, accepts, free_port, require, run
from workers import Worker, deploy

from harness import ROOT, http_get, run_kerf, wait_until
from onnx_models import floats, mlp, transform

RULES = CHART / "files/rules.yml"
ROWS = {"x": floats(3, 40)}


def samples(server):
    lines = [line for line in server.get("/metrics").splitlines() if not line.startswith("#")]
    return {series: float(value) for series, value in (line.rsplit(" ", 1) for line in lines)}


def test_all_series_exist_from_the_start_and_follow_the_conventions(kerfd, configured, tmp_path):
    require("promtool")
    at_start = samples(kerfd)
    transform(mlp(), tmp_path, kerfd, "--model-id", "anything").check(ROWS)
    run_kerf("delete", "unknown", "--server", kerfd.address)
    assert samples(kerfd).keys() == at_start.keys()
    run("promtool", "check", "metrics", input=kerfd.get("/metrics"))

    services = ["kerf.v1.CompilerService", "inference.GRPCInferenceService"]
    listed = "".join(kerfd.grpcurl("list", service).stdout for service in services)
    labels = re.findall(r'method="(\w+)"', "".join(at_start))
    assert set(labels) == {line.split(".")[-1] for line in listed.split()}

    by_model = configured(model_metrics=1)
    transform(mlp(), tmp_path, by_model).check(ROWS)
    run("promtool", "check", "metrics", input=by_model.get("/metrics"))
    exported = set(re.findall(r"# TYPE (kerf_\w+)", by_model.get("/metrics")))
    documented = re.findall(r"`(kerf_\w+)", (ROOT / "docs/operations.md").read_text())
    assert set(documented) == exported
    in_rules = re.findall(r"(?<![:\w])kerf_\w+", RULES.read_text())
    assert set(in_rules) <= {series.split("{")[0] for series in at_start}


def test_the_figures_are_those_of_what_happened(kerfd, tmp_path):
    retrained = mlp()
    retrained.graph.initializer[1].CopyFrom(mlp(seed=1).graph.initializer[1])
    thin = transform(mlp(), tmp_path / "a", kerfd, "--model-id", "a")
    alone = kerfd.metric("kerf_resident_bytes")
    assert kerfd.metric("kerf_shared_bytes") == 0
    transform(mlp(), tmp_path, kerfd, "--model-id", "twin")
    assert kerfd.metric("kerf_shared_bytes") == kerfd.metric("kerf_resident_bytes") == alone
    transform(retrained, tmp_path, kerfd, "--model-id", "twin")
    assert kerfd.metric("kerf_shared_bytes") >= alone + 40 * 50 * 4
    transform(retrained, tmp_path, kerfd, "--model-id", "twin", "--max-batch", 5)
    causes = {s.split('"')[1]: n for s, n in samples(kerfd).items() if "causes" in s and n}
    assert causes == {"new": 1, "weight": 1, "bound": 1}
    passes = {n for s, n in samples(kerfd).items() if "pass_duration_seconds_count" in s}
    assert passes == {kerfd.metric('kerf_calls_total{code="OK",method="Transform"}')}

    kerfd.kill()
    kerfd.start()
    thin.check(ROWS, ROWS)
    expected = {
        'kerf_cache_misses_total{tier="memory"}': 1,
        'kerf_cache_hits_total{tier="disk"}': 1,
        'kerf_cache_hits_total{tier="memory"}': 2,
        'kerf_cache_misses_total{tier="disk"}': 0,
        'kerf_queue_duration_seconds_count{queue="runs"}': 2,
        'kerf_queue_duration_seconds_sum{queue="runs"}': 0,
        "kerf_run_duration_seconds_count": 2,
    }
    assert {series: kerfd.metric(series) for series in expected} == expected


def test_an_error_names_its_line_in_the_log(configured, tmp_path):
    server = configured(log_runs=True)
    session = transform(mlp(), tmp_path, server, "--max-batch", 4, "--model-id", "a b").session()
    session.run(None, ROWS)
    with pytest.raises(Exception, match=r"\(request \w{16}\)") as in_worker:
        session.run(None, {"x": floats(5, 40)})
    in_command = run_kerf("delete", "unknown", "--server", server.address).stderr
    for error, fields in [
        (str(in_worker.value), 'method="ModelInfer" affinity="a b" .*status="INVALID_ARGUMENT'),
        (in_command, 'method="DeleteModel" affinity="unknown" .*status="NOT_FOUND'),
    ]:
        (request,) = re.findall(r"\(request (\w+)\)", error)
        assert re.search(f'event=call request="{request}" {fields}', server.log)
    requests = re.findall(r'event=call request="(\w+)"', server.log)
    calls = sum(n for series, n in samples(server).items() if series.startswith("kerf_calls_total"))
    assert len(set(requests)) == len(requests) == calls


def test_each_alert_fires_when_it_should():
    require("promtool")
    cases = ROOT / "tests/fleet/rules_test.yml"
    run("promtool", "test", "rules", cases)
    tested = re.findall(r"alertname: (\w+)\n +exp_alerts", cases.read_text())
    assert set(tested) == set(re.findall(r"alert: (\w+)", RULES.read_text()))
    assert not re.search(r"record: kerf_", RULES.read_text())


def test_every_query_of_the_dashboard_has_data(fleet, tmp_path):
    require("prometheus")
    replica, port, folder = fleet.replica(model_metrics=5), free_port(), tmp_path / "prometheus"
    config = yaml.safe_load((DEPLOY / "compose/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "250ms", "evaluation_interval": "1s"}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [replica.http]}]
    folder.mkdir()
    (folder / "prometheus.yml").write_text(json.dumps(config))
    shutil.copy(RULES, folder)

    def has_data(query):
        for name, value in [("$job", "kerf"), ("$instance", ".+"), ("$__rate_interval", "5m")]:
            query = query.replace(name, value)
        answer = http_get(f"http://127.0.0.1:{port}/api/v1/query?query={urllib.parse.quote(query)}")
        return any(
            math.isfinite(float(r["value"][1])) for r in json.loads(answer)["data"]["result"]
        )

    def is_ready():
        return accepts(port) and "Server is ready" in (folder / "log").read_text()

    panels = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    queries += re.findall(r"record: (\S+)", RULES.read_text())
    assert len(queries) > 25
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with Server(
        folder, "prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}", ready=is_ready
    ):
        wait_until(lambda: has_data("kerf_build_info"))
        with Worker("ort", [deploy("ort", 0, tmp_path, replica)], replica) as worker:
            worker.check()
            run_kerf("delete", "unknown", "--server", replica.address)
            for query in queries:
                print(query)
                wait_until(lambda query=query: has_data(query))
        # KerfAbsent is pending from the start until the alerts' next turn after the first scrape.
        wait_until(lambda: not has_data('ALERTS{alertname="KerfAbsent"}'))
        assert not has_data("ALERTS")
