"""Revisions across replicas that share a bucket, and HTTP through the proxy."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from callers import ROWS, live_revision, under_load
from harness import kerf, wait_until
from onnx_models import deploy, mlp
from rest_client import Rest, RestError
from test_cache import flip_a_bit

RUNS = 'kerf_calls_total{code="OK",method="ModelInfer"}'


def test_a_switch_has_reached_every_replica_when_it_returns(fleet, tmp_path):
    first, second = replicas = [fleet.replica(sync_seconds=3600) for _ in range(2)]
    deploy(mlp(1), tmp_path, first, "m", "--block", 1)
    with under_load(*replicas) as seen:
        deploy(mlp(2), tmp_path, second, "m", "--block", 1, "--stage")
        assert [live_revision(replica, version=2) for replica in replicas] == [2, 2]
        for command, asked, number in [
            ("promote", first, 2),
            ("rollback", second, 1),
            ("promote", second, 2),
        ]:
            kerf(command, "m", "--server", asked.address)
            assert [live_revision(replica) for replica in replicas] == [number, number]
    assert seen == {1, 2}
    assert fleet.replica().states("m") == {1: "ready", 2: "live"}


def test_a_record_that_is_damaged_in_the_cache_changes_no_revision(fleet, tmp_path):
    replica = fleet.replica(sync_seconds=3600)
    records = replica.store / "records"
    deploy(mlp(1), tmp_path, replica, "m")
    earlier = set(records.iterdir())
    deploy(mlp(2), tmp_path, replica, "m")
    assert replica.states("m") == {1: "ready", 2: "live"}
    (live,) = set(records.iterdir()) - earlier
    time.sleep(1)  # Until it has followed its own switch.
    flip_a_bit(live)
    os.utime(records)
    wait_until(lambda: "damaged_file" in replica.log)
    assert live_revision(replica) == 2
    kerf("link", "--model", "m", "-o", tmp_path / "out/m.onnx", "--server", replica.address)
    for command, number in [
        (["link", "--model", "m", "--portable", "-o", tmp_path / "out/m.onnx"], 2),
        (["promote", "m@1"], 1),
    ]:
        for path in records.iterdir():
            flip_a_bit(path)
        kerf(*command, "--server", replica.address)
        assert live_revision(replica) == number
    # One that is lost here and deleted there does not stay.
    live.unlink(missing_ok=True)
    for key in fleet.objects("records"):
        if key.endswith(live.name):
            fleet.remove(key)
    assert replica.states("m") == {1: "live"}


def test_deploys_at_once_get_different_numbers(fleet, tmp_path):
    replicas = [fleet.replica() for _ in range(2)]
    jobs = [(mlp(seed), tmp_path / str(seed), replicas[seed % 2], "m") for seed in range(8)]
    with ThreadPoolExecutor(len(jobs)) as pool:
        said = [result.stdout for result in pool.map(lambda job: deploy(*job), jobs)]
    numbers = sorted(int(re.search(r"revision (\d+)", text)[1]) for text in said)
    assert numbers == [1, 2, 3, 4, 5, 6, 7, 8]
    assert replicas[0].states("m") == replicas[1].states("m")
    assert list(replicas[0].states("m")) == numbers
    kerf("delete", "m", "--server", replicas[0].address)
    assert list(fleet.objects("revisions/")) == ["revisions/switched"]


def test_http_through_the_proxy_stays_on_one_replica_and_outlives_it(fleet, tmp_path):
    replicas = [fleet.replica() for _ in range(2)]
    proxy = fleet.proxy(replicas)
    deploy(mlp(1), tmp_path, proxy, "m")
    assert (live_revision(proxy), live_revision(proxy, version=1)) == (1, 1)
    Rest(proxy).run("m:0", ROWS)
    assert sorted(replica.metric(RUNS) for replica in replicas) == [0, 3]
    with under_load(proxy, proxy):
        busy, idle = sorted(replicas, key=lambda replica: -replica.metric(RUNS))
        busy.kill()
        assert live_revision(proxy) == 1
    idle.kill()
    with pytest.raises(RestError, match="503: no replica"):
        live_revision(proxy)
    with pytest.raises(RestError, match=r"413: .*limits\.run_bytes"):
        Rest(proxy).json("/v2/models/m/infer", "", {"Content-Length": 1 << 30})
