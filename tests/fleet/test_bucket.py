"""The shared store, against SeaweedFS."""

import hashlib
import json
import re
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from servers import free_port
from workers import Worker, deploy

import lifecycle
from certificates import Authority
from harness import BUILD, PATIENCE, Kerfd, kerf, run_kerf, wait_until
from onnx_models import assert_same, floats, mlp, parse, plain_session, transform

ROWS = {"x": floats(3, 40)}
PLAIN = {"library": str(BUILD / "tests/libkerf_faulty_plain.so"), "layout": "onnx"}


def table(rows, seed=0):
    text = "g (int64[n] i) => (float[n, 1000] y) { y = Gather(w, i) }"
    return parse(text, weights={"w": (rows, 1000)}, seed=seed)


def at(replica, thin):
    thin.server = replica
    return thin


def call(replica, method, **request):
    service = "inference.GRPCInferenceService" if "Model" in method else "kerf.v1.CompilerService"
    return replica.grpcurl(f"{service}/{method}", request=request)


def versions(replica, name):
    return json.loads(call(replica, "ModelMetadata", name=name).stdout or "{}").get("versions", [])


def remove_all(fleet, kind):
    for key in fleet.objects(kind):
        fleet.remove(key)


def test_another_replica_loads_a_graph_without_compiling_or_fetching_weights(fleet, tmp_path):
    first, second = fleet.replica(), fleet.replica()
    thin = transform(mlp(), tmp_path, first, "--model-id", "../m")
    first.kill()
    assert len(versions(second, "../m:0")) == 1
    at(second, thin).check(ROWS)
    assert (second.compiles, list((second.store / "weights").iterdir())) == (0, [])
    assert second.metric('kerf_cache_hits_total{tier="bucket"}') == 1
    assert {key.split("/")[0] for key in fleet.objects()} == {
        *("weights", "records", "revisions", "artifacts", "parts")
    }
    again = transform(mlp(), tmp_path, second, "--model-id", "../m", "--max-batch", 9).check(ROWS)
    assert (again.report["partitions"][0]["changed"], second.compiles) == (["bound"], 1)
    assert second.metric("kerf_uploaded_bytes_total") == 0


def test_replicas_link_a_model_with_one_compile_and_keep_it_with_its_name(fleet, tmp_path):
    replicas = [fleet.replica() for _ in range(3)]
    thin = transform(mlp(), tmp_path, replicas[0], "--model-id", "m", "--block", 2)

    def link(index):
        out = tmp_path / f"machine {index}/model.onnx"
        flags = ["--model", "m", "--server", replicas[index].address, "-o", out]
        result = run_kerf("link", *flags, env={"XDG_DATA_HOME": str(out.parent)})
        assert result.returncode == 0, result.stderr
        assert_same(plain_session(out).run(None, ROWS), plain_session(thin.source).run(None, ROWS))

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(link, (1, 2)))
    kerf("gc", "--grace", 0, "--server", replicas[1].address)
    link(0)
    assert sum(it.metric('kerf_cache_miss_causes_total{cause="link"}') for it in replicas) == 1
    kerf("delete", "m", "--server", replicas[0].address)
    kerf("gc", "--grace", 0, "--server", replicas[0].address)
    assert not fleet.objects("parts")


def test_replicas_that_want_one_graph_at_once_compile_it_once(fleet, tmp_path):
    replicas = [fleet.replica() for _ in range(3)]
    transform(table(2000), tmp_path, replicas[0])
    remove_all(fleet, "artifacts")

    def work(index):
        transform(table(2000), tmp_path / str(index), replicas[index], "--max-batch", 5)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, range(3)))
    assert sum(replica.compiles for replica in replicas) == 2
    assert fleet.objects("claims") == {}


def test_an_artifact_for_another_cpu_or_backend_version_is_not_used(fleet, tmp_path, monkeypatch):
    library = {"library": str(BUILD / "tests/libkerf_faulty.so"), "layout": "foxi"}
    backends = [{"name": "own", **library}]
    thin = transform(mlp(), tmp_path, fleet.replica(backends=backends))
    (key,) = fleet.objects("artifacts")
    fleet.write(key[:-16] + "0" * 16, fleet.read(key))
    fleet.remove(key)
    at(other := fleet.replica(backends=backends), thin).check(ROWS)
    assert other.metric('kerf_cache_miss_causes_total{cause="cpu"}') == 1
    monkeypatch.setenv("KERF_FAULT_VERSION", ".1")
    at(newer := fleet.replica(backends=backends), thin).check(ROWS)
    assert newer.metric('kerf_cache_miss_causes_total{cause="backend"}') == 1
    kerf("gc", "--grace", 0, "--server", newer.address)
    assert len(fleet.objects("artifacts")) == 3


def test_a_backend_without_artifacts_gets_its_weights_from_the_bucket(fleet, tmp_path):
    backends = [{"name": "plain", **PLAIN}]
    thin = transform(mlp(), tmp_path, fleet.replica(backends=backends), "--max-batch", 4)
    at(second := fleet.replica(backends=backends), thin).check(ROWS)
    assert (second.compiles, fleet.objects("artifacts")) == (1, {})


def test_a_large_weight_goes_in_parts_and_comes_back_whole(fleet, tmp_path):
    thin = transform(table(10_000), tmp_path, fleet.replica())
    ((key, weight),) = fleet.objects("weights").items()
    assert weight["ETag"].strip('"').endswith("-3")
    assert key == "weights/" + hashlib.sha256(fleet.read(key)).hexdigest()
    remove_all(fleet, "artifacts")
    at(fleet.replica(), thin).check({"i": np.arange(10_000)})


def test_listings_go_past_their_first_page(fleet, tmp_path):
    replica = fleet.replica()
    thin = transform(mlp(), tmp_path, replica)
    needed = fleet.objects()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: fleet.write(f"weights/{n:064x}", b"x"), range(1030)))
    assert kerf("gc", "--server", replica.address).startswith("freed 0 B")
    assert kerf("gc", "--grace", 0, "--server", replica.address).startswith("freed 1.0 KiB")
    assert fleet.objects() == needed
    at(fleet.replica(), thin).check(ROWS)


def flip_a_bit(data):
    return data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]


def truncate(data):
    return data[: len(data) // 2]


@pytest.mark.parametrize("damage", [flip_a_bit, truncate])
@pytest.mark.parametrize("kind", ["parts", "artifacts", "records"])
def test_a_damaged_object_is_noticed_and_replaced(kind, damage, fleet, tmp_path):
    thin = transform(mlp(), tmp_path, fleet.replica())
    key = max(fleet.objects(kind).items(), key=lambda item: item[1]["Size"])[0]
    fleet.write(key, damage(fleet.read(key)))
    at(second := fleet.replica(), thin).check(ROWS)
    assert f'event=damaged_object key="v1/{key}"' in second.log
    at(third := fleet.replica(), thin).check(ROWS)
    assert (second.compiles, third.compiles) == (kind != "records", 0)


def test_a_damaged_weight_is_asked_for_again(fleet, tmp_path):
    transform(mlp(), tmp_path, fleet.replica())
    key = min(fleet.objects("weights"))
    whole = fleet.read(key)
    fleet.write(key, flip_a_bit(whole))
    transform(mlp(), tmp_path, fleet.replica(), "--max-batch", 9).check(ROWS)
    assert fleet.read(key) == whole


def test_a_gateway_that_answers_in_chunks_costs_no_weight(fleet, tmp_path):
    thin = transform(table(3000), tmp_path, fleet.replica())
    remove_all(fleet, "artifacts")
    weights = fleet.objects("weights")
    fleet.chunking_gateway(port := free_port())
    at(replica := fleet.replica(port=port), thin).check({"i": np.arange(3000)})
    kerf("gc", "--grace", 0, "--server", replica.address)
    assert (fleet.objects("weights"), "damaged" in replica.log) == (weights, False)


def test_replies_that_are_lost_cost_no_wait_and_no_revision_number(fleet, tmp_path):
    # A replica that took its own claim for another's would wait again after each new one.
    gateway = fleet.chunking_gateway(port := free_port(), losing_one_in=1)
    replica = fleet.replica(port=port)
    thin = transform(mlp(), tmp_path, replica, "--model-id", "m").check(ROWS)
    for kind in ("weights", "records", "revisions", "claims", "artifacts", "parts"):
        assert re.search(rf"lost the reply to PUT \S*/{kind}/", gateway.log), kind
    assert replica.states("m") == {1: "live"}
    assert fleet.objects("claims") == {}
    at(fleet.replica(), thin).check(ROWS)
    kerf("delete", "m", "--server", replica.address)
    kerf("gc", "--grace", 0, "--server", replica.address)
    assert fleet.objects("weights") == {}


def test_what_is_damaged_on_disk_comes_from_the_bucket_again(fleet, tmp_path):
    replica = fleet.replica()
    thin = transform(mlp(), tmp_path, replica)
    for path in [*(replica.store / "parts").iterdir(), *(replica.store / "weights").iterdir()]:
        with path.open("r+b") as file:
            file.write(b"oops")
    thin.check(ROWS)
    assert replica.compiles == 1
    assert "(0 B new)" in transform(mlp(), tmp_path, replica, "--max-batch", 9).check(ROWS).stderr


def test_a_disk_that_is_smaller_than_the_models_is_enough(fleet, tmp_path):
    replica = fleet.replica(limits={"store_bytes": 26_000_000, "graph_memory_bytes": 9_000_000})
    thins = [transform(table(2000, seed), tmp_path / str(seed), replica) for seed in range(5)]
    for thin in thins:
        thin.check({"i": np.arange(2000)})
    assert replica.compiles == 5
    assert replica.metric("kerf_stored_bytes") <= 26_000_000


def test_without_the_bucket_cached_graphs_serve_and_writes_fail_clearly(
    fleet, tmp_path, monkeypatch
):
    monkeypatch.setenv("KERF_TIMEOUT", "1")
    link = fleet.link(port := free_port())
    owner, replica = fleet.replica(), fleet.replica(port=port)
    thin = at(replica, transform(mlp(), tmp_path, owner)).check(ROWS)
    net = deploy("caffe2", 0, tmp_path, owner)
    for server in (owner, replica):
        with Worker("caffe2", [net], server) as worker:
            worker.check()
    uncached = transform(mlp(2), tmp_path / "uncached", owner, "--model-id", "uncached")
    assert versions(replica, "uncached:0")
    link.kill()
    replica.kill()
    replica.start()
    thin.check(ROWS)
    with Worker("caffe2", [net], replica) as worker:
        worker.check()
    assert replica.get("/readyz") == "ready\n"

    doubt = call(replica, "FindMissingWeights", sha256=uncached.report["held_sha256"])
    assert "the bucket is unavailable" in doubt.stderr
    weight = {"sha256": hashlib.sha256(b"abc").hexdigest(), "size": 3, "data": "YWJj"}
    refusal = call(replica, "UploadWeights", **weight).stderr
    assert re.search("Unavailable.*was not stored: the bucket is unavailable", refusal, re.S)
    assert list((replica.store / "weights").iterdir()) == []
    with pytest.raises(AssertionError, match="the bucket is unavailable"):
        transform(mlp(1), tmp_path / "new", replica)
    assert replica.metric('kerf_bucket_failures_total{operation="list"}') > 0

    fleet.link(port)
    transform(mlp(1), tmp_path / "new", replica).check(ROWS)


def test_a_silent_bucket_holds_up_no_cached_graph(fleet, tmp_path):
    link = fleet.link(port := free_port())
    replica = fleet.replica(port=port)
    thin = transform(mlp(), tmp_path, replica)
    link.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(1) as threads:
        stuck = threads.submit(transform, mlp(1), tmp_path / "new", replica)
        wait_until(lambda: replica.metric('kerf_pass_duration_seconds_count{pass="export"}') == 2)
        thin.check(ROWS)
        assert not stuck.done()
        link.process.send_signal(signal.SIGCONT)
        stuck.result().check(ROWS)


def test_cleaning_up_without_grace_takes_no_weight_from_a_model_that_comes_back(fleet, tmp_path):
    writer, cleaner = fleet.replica(), fleet.replica()
    done = threading.Event()

    def clean():
        while not done.is_set():
            kerf("gc", "--grace", 0, "--server", cleaner.address)

    with ThreadPoolExecutor(1) as threads:
        cleaning = threads.submit(clean)
        try:
            for _ in range(5):
                thin = transform(mlp(), tmp_path, writer, "--model-id", "m")
                kerf("gc", "--grace", 0, "--server", writer.address)
                assert list(fleet.objects("weights")) == sorted(
                    f"weights/{digest}" for digest in thin.report["held_sha256"]
                )
                kerf("delete", "m", "--server", writer.address)
        finally:
            done.set()
        cleaning.result()


def test_replicas_follow_each_others_updates_and_deletions(fleet, tmp_path):
    first, second = fleet.replica(), fleet.replica()
    old = transform(mlp(0), tmp_path / "old", first, "--model-id", "m")
    transform(mlp(2), tmp_path / "other", first, "--model-id", "other")
    assert len(versions(second, "m:0")) == 1
    transform(mlp(1), tmp_path / "new", first, "--model-id", "m")
    wait_until(lambda: versions(second, "m:0") == versions(first, "m:0"))
    assert len(list((second.store / "records").iterdir())) == 2

    at(third := fleet.replica(), old).check(ROWS)
    assert versions(third, "m:0") == versions(first, "m:0")
    kerf("delete", "m", "--server", fleet.replica().address)
    wait_until(lambda: not any(versions(replica, "m:0") for replica in (first, second, third)))
    assert "is not known" in run_kerf("delete", "m", "--server", second.address).stderr
    kerf("gc", "--grace", 0, "--server", second.address)
    assert (len(fleet.objects("weights")), len(fleet.objects("artifacts"))) == (2, 1)
    kerf("delete", "other", "--server", second.address)
    kerf("gc", "--grace", 0, "--server", second.address)
    assert fleet.objects().keys() == {"revisions/switched"}


def test_a_lease_on_one_replica_keeps_a_version_from_all_replicas_retention(fleet, tmp_path):
    holder, other = (fleet.replica(retention_seconds=8) for _ in range(2))
    session = transform(mlp(0), tmp_path / "0", holder, "--model-id", "m").session()
    for seed in (1, 2, 3):
        transform(mlp(seed), tmp_path / str(seed), other, "--model-id", "m")
    leased, _, previous, latest = versions(other, "m:0")
    wait_until(lambda: len(versions(other, "m:0")) < 4)
    time.sleep(1)
    assert versions(other, "m:0") == [leased, previous, latest]
    session.run(None, ROWS)


def test_any_sequence_of_deploys_and_faults_keeps_the_guarantees_on_replicas(fleet, tmp_path):
    replicas = [fleet.replica(**lifecycle.CONFIG) for _ in range(2)]
    lifecycle.walk(replicas, tmp_path, lifecycle.SEEDS[0])


def test_tenants_share_nothing_in_the_bucket(fleet, tmp_path, monkeypatch):
    tokens = [{"token": name * 16, "tenant": name, "rights": "admin"} for name in "ab"]
    (tmp_path / "tokens").write_text(json.dumps({"tokens": tokens}))
    first, second = (fleet.replica("--tokens", tmp_path / "tokens") for _ in range(2))
    monkeypatch.setenv("KERF_TOKEN", "a" * 16)
    thin = at(second, transform(mlp(), tmp_path, first))
    monkeypatch.setenv("KERF_TOKEN", "b" * 16)
    kerf("gc", "--grace", 0, "--server", second.address)
    assert second.graphs() == []
    with pytest.raises(Exception, match="lacks weight"):
        thin.session()
    monkeypatch.setenv("KERF_TOKEN", "a" * 16)
    thin.check(ROWS)


def refusal(store, *flags):
    addresses = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    command = [BUILD / "bin/kerfd", *addresses, "--store", store, *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 1
    return result.stderr


def test_a_wrong_setting_stops_a_new_replica(fleet, tmp_path, monkeypatch):
    store, flags = tmp_path / "store", fleet.flags()
    assert "is not s3://BUCKET" in refusal(store, flags[0], "kerf/x", *flags[2:])
    assert "must start with https://" in refusal(store, *flags[:3], flags[3][len("http://") :])
    assert "NoSuchBucket" in refusal(store, flags[0], "s3://absent", *flags[2:])
    assert "the bucket is unavailable" in refusal(store, *fleet.flags(free_port()))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "HTTP 403" in refusal(store, *flags)
    assert not store.exists()


def test_an_endpoint_with_tls_must_have_a_trusted_certificate(fleet, tmp_path, monkeypatch):
    authority = Authority(tmp_path / "ca")
    fleet.link(port := free_port(), *authority.issue("s3"))
    flags = [*fleet.flags()[:3], f"https://127.0.0.1:{port}"]
    assert "certificate" in refusal(tmp_path / "store", *flags)
    monkeypatch.setenv("AWS_CA_BUNDLE", str(authority.certificate))
    with Kerfd(tmp_path / "replica", *flags) as replica:
        thin = transform(mlp(), tmp_path, replica)
    at(fleet.replica(), thin).check(ROWS)


def test_a_store_and_a_cache_are_never_taken_for_each_other(fleet, kerfd):
    replica = fleet.replica()
    assert "is no bucket's cache" in refusal(kerfd.store, *fleet.flags())
    assert f"is a cache of {fleet.url};" in refusal(replica.store)
    retyped = fleet.flags()
    retyped[1] = retyped[1].rstrip("/")
    with Kerfd(replica.store.parent / "again", *retyped, store=replica.store) as again:
        assert again.graphs() == []


def test_by_default_a_cache_lies_beside_the_store_that_commands_use(fleet, tmp_path):
    addresses = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    with Kerfd(tmp_path / "replica", *fleet.flags(), *addresses, bare=True) as replica:
        transform(mlp(), tmp_path, replica)
        assert json.loads(kerf("graphs", "--json"))["graphs"] == []


def test_only_a_replica_loads_the_sdk(fleet, kerfd):
    def loads_it(server):
        return "libaws" in Path(f"/proc/{server.process.pid}/maps").read_text()

    assert (loads_it(kerfd), loads_it(fleet.replica())) == (False, True)
