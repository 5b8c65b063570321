"""Replicas behind nginx and over SeaweedFS, as they come and go."""

import contextlib
import itertools
import re
import shutil
import time

import grpc
import numpy as np
from servers import Nginx
from workers import Worker, deploy, model_id

from harness import PATIENCE, wait_until
from onnx_models import floats, mlp, parse, transform

RUNS = 'kerf_calls_total{code="OK",method="ModelInfer"}'
FETCHED = 'kerf_cache_hits_total{tier="bucket"}'
ACQUIRES = 'kerf_calls_total{code="OK",method="AcquireGraph"}'


def seeds_by_replica(runtime, replicas, proxy):
    """Asks the proxy where models would go. That depends on the replicas' random ports."""
    seeds = range(200)
    with grpc.insecure_channel(proxy.address, [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.unary_unary("/kerf.v1.CompilerService/ListBackends")
        for seed in seeds:
            call(b"", timeout=PATIENCE, metadata=[("kerf-affinity", model_id(runtime, seed))])
    logs = [replica.log for replica in replicas]
    return [[s for s in seeds if f'affinity="{model_id(runtime, s)}"' in log] for log in logs]


def test_a_fleet_under_load_loses_no_call_and_compiles_each_model_once(fleet, tmp_path):
    everyone = [fleet.replica() for _ in range(4)]
    newcomer, victim, *others = everyone
    # With all four up, each has at least four of the models, so that every step below moves some.
    seeds = {}
    with Nginx(tmp_path / "probe", everyone) as proxy:
        for runtime in ("ort", "caffe2"):
            in_turn = zip(*seeds_by_replica(runtime, everyone, proxy))
            seeds[runtime] = list(itertools.chain(*in_turn))[:10]
    newcomer.kill()
    shutil.rmtree(newcomer.store)

    replicas = [victim, *others]
    proxy = fleet.proxy(replicas)
    ended_logs = []

    def compiled():
        logs = "".join([*ended_logs, *(replica.log for replica in replicas)])
        return sorted(re.findall(r'event=compiled model="(.*?):0"', logs))

    models = {r: [deploy(r, seed, tmp_path, proxy) for seed in seeds[r]] for r in seeds}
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

        lost = victim.metric("kerf_graphs")
        assert lost >= 6
        victim.kill()
        replicas.remove(victim)
        ended_logs.append(victim.log)
        check()
        assert sum(replica.metric(FETCHED) for replica in replicas) == lost

        newcomer.start()
        replicas.append(newcomer)
        proxy.reload(everyone)
        wait_until(lambda: newcomer.metric(FETCHED) >= 6)
        check()

        def start_and_wait_for_runs(replica):
            # nginx shuns a replica for a while after a failure. To stop the next one before it is
            # back would leave fewer and fewer.
            replica.start()
            wait_until(lambda: replica.metric(RUNS) > 0)

        start_and_wait_for_runs(victim)
        replicas.append(victim)
        for replica in replicas:
            assert replica.stop() == 0
            check()
            ended_logs.append(replica.log)
            start_and_wait_for_runs(replica)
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
