"""The cache and the store over time: leases, eviction, updates, restarts, damage and deletion."""

import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

from faults import FAULTY, megabytes, signal_runners
from harness import BUILD, Kerfd, kerf, run_kerf, wait_until
from onnx_models import LIBRARY, assert_same, floats, mlp, parse, thin_session, transform

ROWS = {"x": floats(3, 40)}


def large(seed):
    """8 MB of weights."""
    text = "g (int64[n] i) => (float[n, 1000] y) { y = Gather(w, i) }"
    return parse(text, weights={"w": (2000, 1000)}, seed=seed)


def files(server, kind):
    return sorted((server.store / kind).iterdir())


def test_eviction_keeps_to_the_budget_and_gives_memory_back(configured, tmp_path):
    server = configured(limits={"graph_memory_bytes": 20 << 20})
    every_row = {"i": np.arange(2000)}
    thins, memory = [], []
    for seed in range(12):
        thins.append(transform(large(seed), tmp_path / str(seed), server).check(every_row))
        memory.append(megabytes(server, "VmRSS"))
    assert (server.metric("kerf_graphs"), server.metric("kerf_graph_evictions_total")) == (2, 10)
    assert memory[-1] - memory[3] < 30  # Eight more graphs would be 64 MB.
    sessions = [thin.session() for thin in thins[:2]]
    with pytest.raises(Exception, match=r"needs 7.7 MiB, .* take 15.4 MiB of the 20.0 MiB"):
        thins[2].session()
    sessions.pop()
    wait_until(lambda: server.metric("kerf_graph_leases") == 1)
    thins[2].check(every_row)
    assert server.compiles == 12


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_silent_worker_pins_nothing(how, configured, tmp_path):
    server = configured(keepalive_seconds=1)
    thin = transform(mlp(), tmp_path, server)
    idle = thin.session()
    script = """import sys, onnxruntime as ort
options = ort.SessionOptions(); options.register_custom_ops_library(sys.argv[1])
session = ort.InferenceSession(sys.argv[2], options); input()"""
    with subprocess.Popen(
        [sys.executable, "-c", script, LIBRARY, thin.path], stdin=subprocess.PIPE
    ) as worker:
        try:
            wait_until(lambda: server.metric("kerf_graph_leases") == 2)
            worker.send_signal(how)
            wait_until(lambda: server.metric("kerf_graph_leases") < 2)
        finally:
            worker.kill()
    idle.run(None, ROWS)
    assert server.metric('kerf_calls_total{code="OK",method="AcquireGraph"}') == 2


def test_versions_serve_side_by_side_and_a_miss_says_what_changed(kerfd, tmp_path):
    retrained = mlp()
    retrained.graph.initializer[1].CopyFrom(mlp(seed=1).graph.initializer[1])
    rewired = mlp()
    rewired.graph.node[1].op_type = "Tanh"
    steps = [
        (mlp(), (), []),
        (mlp(), (), []),
        (retrained, (), ["weight 'v'"]),
        (retrained, ("--max-batch", 5), ["bound"]),
        (rewired, ("--max-batch", 5), ["graph", "weight 'v'"]),
        (rewired, ("--max-batch", 5, "--block", 2), ["graph", "option block"]),
    ]
    thins = []
    for index, (model, flags, changed) in enumerate(steps):
        thins.append(transform(model, tmp_path / str(index), kerfd, "--model-id", "m", *flags))
        assert thins[-1].report["partitions"][0]["changed"] == changed
        assert not changed or f'event=miss model="m:0" changed="{", ".join(changed)}"' in kerfd.log
    sessions = [thin.session() for thin in thins]
    for thin in thins:
        thin.check(ROWS)
    assert (kerfd.compiles, kerfd.metric("kerf_graphs"), len(sessions)) == (5, 5, 6)


def test_a_new_backend_or_cpu_compiles_again_and_says_so(configured, tmp_path, monkeypatch):
    server = configured(backends=[FAULTY])
    thin = transform(mlp(), tmp_path, server, "--model-id", "m")
    (before,) = server.graphs()
    server.kill()
    (manifest,) = files(server, "artifacts")
    manifest.rename(str(manifest)[:-16] + "0" * 16)
    server.start()
    thin.check(ROWS)
    assert (server.compiles, 'changed="CPU"' in server.log) == (1, True)
    server.kill()
    monkeypatch.setenv("KERF_FAULT_VERSION", ".1")
    server.start()
    thin = transform(mlp(), tmp_path, server, "--model-id", "m").check(ROWS)
    assert (server.compiles, thin.report["partitions"][0]["changed"]) == (1, ["backend"])
    (after,) = server.graphs()
    assert (after["graph_id"], after["names"]) == (before["graph_id"], before["names"])
    assert after["fingerprint"] != before["fingerprint"]


def test_one_graph_has_an_executable_on_each_backend(configured, tmp_path):
    server = configured(backends=[{"name": "ort"}, FAULTY])
    for backend in ("ort", "faulty"):
        flags = ("--model-id", "m", "--backend", backend)
        transform(mlp(), tmp_path / backend, server, *flags).check(ROWS)
    graphs = server.graphs()
    assert len({graph["graph_id"] for graph in graphs}) == 1
    assert {g["backend"]: g["names"][0]["latest"] for g in graphs} == {"ort": False, "faulty": True}


def test_a_restart_compiles_nothing(kerfd, tmp_path):
    thin = transform(mlp(), tmp_path, kerfd, "--block", 1)
    kerfd.kill()
    kerfd.start()
    thin.check(ROWS)
    assert (kerfd.compiles, kerfd.metric("kerf_graph_loads_total")) == (0, 2)


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_a_bit(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 0x40]))


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("damage", [truncate, flip_a_bit])
@pytest.mark.parametrize("kind", ["parts", "artifacts", "records"])
def test_a_damaged_file_is_set_aside_and_rebuilt(kind, damage, restart, kerfd, tmp_path):
    thin = transform(mlp(), tmp_path, kerfd)
    session = thin.session()
    expected = session.run(None, ROWS)
    for path in files(kerfd, kind):
        damage(path)
    if restart:
        kerfd.kill()
        kerfd.start()
    assert_same(session.run(None, ROWS), expected, tolerance=0)
    if restart or kind == "parts":
        assert {path.name.split("-")[0] for path in files(kerfd, "damaged")} == {kind}
        assert len(kerfd.graphs()) == 1


def test_gc_spares_the_weights_of_a_record_that_it_has_just_found_damaged(kerfd, tmp_path):
    def backdate(*kinds):
        for kind in kinds:
            for path in files(kerfd, kind):
                os.utime(path, (0, 0))

    transform(mlp(), tmp_path, kerfd)
    weights = files(kerfd, "weights")
    flip_a_bit(*files(kerfd, "records"))
    backdate("records", "weights")
    for _ in range(2):
        kerf("gc", "--server", kerfd.address)
        assert (files(kerfd, "weights"), len(files(kerfd, "damaged"))) == (weights, 1)
    backdate("damaged")
    kerf("gc", "--server", kerfd.address)
    assert files(kerfd, "weights") + files(kerfd, "damaged") == []


def test_a_damaged_weight_is_asked_for_again(kerfd, tmp_path):
    transform(mlp(), tmp_path, kerfd)
    flip_a_bit(files(kerfd, "weights")[0])
    thin = transform(mlp(), tmp_path, kerfd, "--max-batch", 9).check(ROWS)
    assert re.search(r"\([57].\d KiB new\)", thin.stderr), thin.stderr
    assert len(files(kerfd, "damaged")) == 1


def make_unreadable(path):
    """Even for root."""
    path.unlink()
    path.symlink_to(path)


def test_an_artifact_that_cannot_be_read_is_compiled_again_and_the_log_says_why(kerfd, tmp_path):
    thin = transform(mlp(), tmp_path, kerfd)
    kerfd.kill()
    make_unreadable(*files(kerfd, "artifacts"))
    kerfd.start()
    thin.check(ROWS)
    assert re.search("event=artifact_unreadable .*symbolic links", kerfd.log)


def test_a_weight_that_cannot_be_read_is_not_taken_for_a_missing_one(kerfd, tmp_path):
    transform(mlp(), tmp_path, kerfd)
    make_unreadable(files(kerfd, "weights")[0])
    with pytest.raises(AssertionError, match=r"cannot read .*symbolic links"):
        transform(mlp(), tmp_path, kerfd, "--max-batch", 9)


@pytest.mark.parametrize("limit", ["instances", "watches"])
def test_kerfd_does_not_start_if_it_cannot_watch_its_store(limit, tmp_path):
    script = f'echo 0 > /proc/sys/user/max_inotify_{limit} && exec "$@"'
    addresses = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    command = ["unshare", "--map-root-user", "sh", "-c", script, "sh", BUILD / "bin/kerfd"]
    result = subprocess.run([*command, *addresses], capture_output=True, text=True, timeout=20)
    if not result.stderr.startswith("kerfd"):
        pytest.skip(f"no user namespace can be made: {result.stderr}")
    assert (result.returncode, "fs.inotify" in result.stderr) == (1, True)


def test_two_servers_share_one_store(kerfd, tmp_path):
    with Kerfd(tmp_path / "second", store=kerfd.store) as second:
        thin = transform(mlp(), tmp_path, kerfd, "--model-id", "m")
        assert [graph["compiled"] for graph in second.graphs()] == [False]
        assert_same(thin_session(thin.path, second).run(None, ROWS), thin.session().run(None, ROWS))
        assert second.compiles == 0
        kerf("delete", "m", "--server", second.address)
        assert kerfd.graphs() == []


def test_deleting_frees_what_only_that_model_needs_and_spares_its_workers(kerfd, tmp_path):
    variant = mlp()
    variant.graph.initializer[1].CopyFrom(mlp(seed=1).graph.initializer[1])
    doomed = transform(mlp(), tmp_path / "a", kerfd, "--model-id", "../a")
    kept = transform(variant, tmp_path / "b", kerfd, "--model-id", "b")
    session = doomed.session()
    expected = session.run(None, ROWS)
    assert "../a: deleted, which freed" in kerf("delete", "../a", "--server", kerfd.address)
    assert (len(files(kerfd, "weights")), len(files(kerfd, "artifacts"))) == (2, 1)
    assert len(kerfd.graphs()) == 1
    assert signal_runners(kerfd, signal.SIGKILL) == 1
    assert_same(session.run(None, ROWS), expected)
    kerf("gc", "--grace", 0, "--server", kerfd.address)
    assert "is not known" in run_kerf("delete", "../a", "--server", kerfd.address).stderr
    kerfd.kill()
    kerfd.start()
    kept.check(ROWS)
    wait_until(lambda: kerfd.metric("kerf_graph_leases") == 0)
    kerf("delete", "b", "--server", kerfd.address)
    assert kerfd.metric("kerf_resident_bytes") == 0
    assert [path.name for path in kerfd.store.rglob("*") if path.is_file()] == ["FORMAT"]


def test_gc_removes_only_what_no_version_needs(kerfd, tmp_path):
    thin = transform(mlp(), tmp_path, kerfd)
    (kerfd.store / "weights" / ("0" * 64)).write_bytes(bytes(5000))
    assert kerf("gc", "--server", kerfd.address).startswith("freed 0 B")
    assert kerf("gc", "--grace", 0, "--server", kerfd.address).startswith("freed 4.9 KiB")
    kerfd.kill()
    kerfd.start()
    thin.check(ROWS)
    assert kerfd.compiles == 0


def test_retention_ends_old_versions_that_nobody_leases(configured, tmp_path):
    server = configured(retention_seconds=1)
    leased = transform(mlp(0), tmp_path / "0", server, "--model-id", "m").session()
    transform(mlp(1), tmp_path / "1", server, "--model-id", "m")
    # The one before the latest stays for a rollback.
    previous = transform(mlp(2), tmp_path / "2", server, "--model-id", "m")
    latest = transform(mlp(3), tmp_path / "3", server, "--model-id", "m")
    wait_until(lambda: len(files(server, "weights")) == 6)
    leased.run(None, ROWS)
    del leased
    wait_until(lambda: len(files(server, "weights")) == 4)
    assert len(server.graphs()) == 2
    previous.check(ROWS)
    latest.check(ROWS)


def test_a_full_store_gives_up_artifacts_but_never_a_weight(configured, tmp_path):
    server = configured(limits={"store_bytes": 39_000_000, "graph_memory_bytes": 9_000_000})
    thins = [transform(large(seed), tmp_path / str(seed), server) for seed in range(2)]
    thins.append(transform(large(2), tmp_path / "2", server))
    assert (len(files(server, "weights")), len(files(server, "artifacts"))) == (3, 1)
    with pytest.raises(AssertionError, match="the store is full"):
        transform(large(3), tmp_path / "3", server, "--model-id", "last")
    kerf("delete", "last", "--server", server.address)
    assert len(files(server, "weights")) == 3
    for thin in thins:
        thin.check({"i": np.array([7])})
