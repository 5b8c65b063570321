"""Replicas behind nginx and over SeaweedFS, as they come and go."""

import contextlib
import re
import time

import numpy as np
from workers import Worker, deploy

from harness import wait_until
from onnx_models import floats, mlp, parse, transform

RUNS = 'kerf_calls_total{code="OK",method="ModelInfer"}'
ACQUIRES = 'kerf_calls_total{code="OK",method="AcquireGraph"}'


def test_a_fleet_under_load_loses_no_call_and_compiles_each_model_once(fleet, tmp_path):
    replicas = [fleet.replica() for _ in range(3)]
    proxy = fleet.proxy(replicas)
    ended_logs = []

    def compiled():
        logs = "".join([*ended_logs, *(replica.log for replica in replicas)])
        return sorted(re.findall(r'event=compiled model="(.*?):0"', logs))

    models = {
        runtime: [deploy(runtime, seed, tmp_path, proxy) for seed in range(10)]
        for runtime in ("ort", "caffe2")
    }
    each_once = sorted(folder.name for folders in models.values() for folder in folders)
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(Worker(r, models[r], proxy)) for r in 2 * list(models)]

        def check():
            runs = sum(worker.check() for worker in workers)
            assert compiled() == each_once
            return runs

        check()
        assert sum(replica.compiles for replica in replicas) == 20
        assert sum(replica.metric("kerf_graphs") for replica in replicas) == 20

        victim = max(replicas, key=lambda replica: replica.metric("kerf_graphs"))
        lost = victim.metric("kerf_graphs")
        victim.kill()
        replicas.remove(victim)
        ended_logs.append(victim.log)
        check()
        fetched = 'kerf_cache_hits_total{tier="bucket"}'
        assert sum(replica.metric(fetched) for replica in replicas) == lost

        replicas.append(newcomer := fleet.replica())
        proxy.reload([victim, *replicas])
        wait_until(lambda: newcomer.metric(RUNS) > 0)
        check()
        assert newcomer.metric(fetched) > 0

        victim.start()
        replicas.append(victim)
        for replica in replicas:
            assert replica.stop() == 0
            check()
            ended_logs.append(replica.log)
            replica.start()
            check()
        assert sum(replica.compiles for replica in replicas) == 0
        print(check(), "runs")


def test_a_large_upload_and_more_leases_than_nginx_allows_by_default_get_through(fleet, tmp_path):
    proxy = fleet.proxy([replica := fleet.replica()])
    text = "g (int64[n] i) => (float[n, 1000] y) { y = Gather(w, i) }"
    table = parse(text, weights={"w": (10_000, 1000)})
    transform(table, tmp_path / "table", proxy).check({"i": np.arange(0, 10_000, 3)})
    thin = transform(mlp(), tmp_path, proxy)
    sessions = [thin.session() for _ in range(150)]
    thin.check({"x": floats(3, 40)})
    assert replica.metric("kerf_graph_leases") >= len(sessions)


def test_an_idle_lease_outlasts_all_of_the_proxys_timeouts(fleet, tmp_path):
    def hurried(text):
        return re.sub(r"(read|send|body)_timeout \d+s", r"\1_timeout 4s", text)

    replica = fleet.replica(keepalive_seconds=1)
    thin = transform(mlp(), tmp_path, replica)
    thin.server = fleet.proxy([replica], edit=hurried)
    session = thin.session()
    time.sleep(6)
    session.run(None, {"x": floats(3, 40)})
    assert (replica.metric("kerf_graph_leases"), replica.metric(ACQUIRES)) == (1, 1)
