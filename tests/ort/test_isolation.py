"""Graphs that crash, hang or take all memory, and libraries that are not kerf's."""

import contextlib
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest

from faults import BACKENDS, FAULTY, PLAIN, exits, one_op, signal_runners
from harness import BUILD, children, kerf, run_kerf, wait_until
from onnx_models import assert_same, floats, mlp, parse, plain_session, save, transform
from rpc_client import Rpc, reason_of

LIMITS = {"compile_seconds": 3, "compile_memory_bytes": 700 << 20, "graph_memory_bytes": 50 << 20}
ROWS = {"x": floats(3, 40)}
each_backend = pytest.mark.parametrize("backend", BACKENDS.values(), ids=BACKENDS)


@contextlib.contextmanager
def under_load(server, folder, count=2):
    """Runs healthy models by name, with a client that retries nothing. No call may fail.

    Gives a function that waits until each has been answered again.
    """
    done, answered = threading.Event(), [0] * count

    def work(index, expected):
        client = Rpc(server)
        while not done.wait(0.002):
            assert_same(client.run(f"healthy{index}:0", ROWS), expected)
            answered[index] += 1

    def all_answer():
        before = list(answered)
        wait_until(
            lambda: (
                all(now > then + 1 for now, then in zip(answered, before))
                or any(worker.done() for worker in workers)
            )
        )

    with ThreadPoolExecutor(count) as pool:
        for index in range(count):
            transform(
                mlp(index), folder / f"healthy{index}", server, "--model-id", f"healthy{index}"
            )
        workers = [
            pool.submit(work, i, plain_session(mlp(i)).run(None, ROWS)) for i in range(count)
        ]
        try:
            all_answer()
            yield all_answer
            all_answer()
        finally:
            done.set()
        for worker in workers:
            worker.result()


def test_kerfd_loads_no_engine(configured, tmp_path):
    narrow = {**FAULTY, "op_types": ["Relu"], "in_process": True}
    server = configured(backends=[narrow, {"name": "ort"}])
    transform(mlp(), tmp_path, server).check(ROWS)

    def has_engine(pid):
        return "libonnxruntime" in Path(f"/proc/{pid}/maps").read_text()

    assert not has_engine(server.process.pid)
    assert [has_engine(pid) for pid in children(server, "runner")] == [True, True]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV], ids=lambda n: n.name)
def test_a_runner_that_is_killed_under_load_fails_no_call_of_ten_models(number, kerfd, tmp_path):
    with under_load(kerfd, tmp_path, count=10) as all_answer:
        session = transform(mlp(), tmp_path, kerfd).session()
        killed = 0
        for _ in range(4):
            killed += signal_runners(kerfd, number)
            all_answer()
    session.run(None, ROWS)
    assert exits(kerfd, "signal") == killed >= 4
    assert kerfd.metric("kerf_graph_leases") == 1
    assert kerfd.metric('kerf_calls_total{code="OK",method="AcquireGraph"}') == 1
    assert kerfd.compiles == 10
    assert "event=backend_restarting" in kerfd.log


@each_backend
def test_a_request_that_crashes_fails_alone_and_is_not_sent_again(backend, configured, tmp_path):
    server = configured(backends=[backend])
    thin = transform(one_op("Asin"), tmp_path, server, "--model-id", "m")
    session, good = thin.session(), {"x": np.full((3, 40), 0.5, np.float32)}
    with under_load(server, tmp_path):
        with pytest.raises(Exception, match=r"crashes model 'm:0'.* died of signal 11"):
            session.run(None, {"x": -good["x"]})
        thin.check(good)
    assert exits(server, "crash") == 2
    assert server.metric('kerf_calls_total{code="INTERNAL",method="ModelInfer"}') == 1


def test_an_empty_batch_into_an_lstm_costs_that_request_alone(kerfd, tmp_path):
    text = (
        """g (float[5, n, 8] x) => (float[5, 1, n, 16] y) { y = LSTM<hidden_size=16>(x, w, r) }"""
    )
    model = parse(text, weights={"w": (1, 64, 8), "r": (1, 64, 16)})
    thin = transform(model, tmp_path, kerfd, "--model-id", "m")
    with under_load(kerfd, tmp_path):
        error = Rpc(kerfd).refusal("m:0", {"x": floats(5, 0, 8)})
        assert (error.code(), reason_of(error)) == (grpc.StatusCode.INTERNAL, "RUNNER_CRASHED")
        thin.check({"x": floats(5, 2, 8)})


def test_a_graph_that_keeps_crashing_is_quarantined(configured, tmp_path):
    server = configured(backends=[FAULTY], quarantine_seconds=3)
    deploy = lambda: transform(one_op("Acosh"), tmp_path, server, "--model-id", "m")  # noqa: E731
    session, client = deploy().session(), Rpc(server)

    def reasons(count):
        return [reason_of(client.refusal("m:0", ROWS)) for _ in range(count)]

    with under_load(server, tmp_path):
        assert reasons(20) == 3 * ["RUNNER_CRASHED"] + 17 * ["QUARANTINED"]
        assert (exits(server, "crash"), server.metric("kerf_quarantined_graphs")) == (6, 1)
        wait_until(lambda: server.metric("kerf_quarantined_graphs") == 0)
        assert reasons(2) == ["RUNNER_CRASHED", "QUARANTINED"]
    with pytest.raises(Exception, match=r"quarantined for another [1-6] second"):
        session.run(None, ROWS)
    assert not client.call("ModelReady", name="m:0").ready
    assert " quarantined " in kerf("graphs", "--server", server.address)
    deploy()
    assert not any(graph["quarantined"] for graph in server.graphs())
    assert reasons(2) == 2 * ["RUNNER_CRASHED"]


@each_backend
def test_a_hung_run_is_killed_at_its_deadline(backend, configured, tmp_path):
    server = configured(backends=[backend], limits={"run_seconds": 1})
    session = transform(one_op("Atanh"), tmp_path, server).session()
    with under_load(server, tmp_path), pytest.raises(Exception, match=r"limits\.run_seconds"):
        session.run(None, ROWS)
    assert exits(server, "hang") == 1


@each_backend
def test_a_hung_run_whose_caller_has_left_is_killed(backend, configured, tmp_path):
    server = configured(backends=[backend])
    transform(one_op("Atanh"), tmp_path, server, "--model-id", "m")
    with under_load(server, tmp_path):
        Rpc(server).refusal("m:0", ROWS, timeout=1)
        wait_until(lambda: "the caller gave up on the run" in server.log)
    assert exits(server, "hang") == 1


def test_a_part_that_is_truncated_under_running_graphs_fails_no_call(kerfd, tmp_path):
    text = "g (float[n, 1000] x) => (float[n, 1000] y) { y = MatMul(x, w) }"
    model, feeds = parse(text, weights={"w": (1000, 1000)}), {"x": floats(500, 1000)}
    transform(model, tmp_path, kerfd, "--model-id", "m")
    part = max((kerfd.store / "parts").iterdir(), key=lambda path: path.stat().st_size)
    client = Rpc(kerfd)
    expected = client.start_run("m:0", feeds).result()
    with under_load(kerfd, tmp_path):
        runs = [client.start_run("m:0", feeds) for _ in range(16)]
        runs[0].result()
        os.truncate(part, 0)
        assert all(run.result() == expected for run in runs)
    assert client.start_run("m:0", feeds).result() == expected
    assert (kerfd.compiles, kerfd.metric("kerf_quarantined_graphs")) == (4, 0)


@each_backend
def test_a_fault_while_compiling_fails_that_request_alone(backend, configured, tmp_path):
    server = configured(backends=[backend], limits=LIMITS)
    with under_load(server, tmp_path, count=1) as all_answer:
        for op, message in [
            ("Sinh", "its process died of signal 11"),
            ("Cosh", "took more than 3 seconds (limits.compile_seconds)"),
            ("Asinh", "700.0 MiB of memory: limits.compile_memory_bytes"),
        ]:
            with pytest.raises(AssertionError, match="with --block 0") as failure:
                transform(one_op(op), tmp_path, server)
            assert message in str(failure.value)
            all_answer()
    # Without artifacts, a compile is in the runner, which ends for the crash and for the hang. A
    # graph that was running at the crash has a runner of its own by the time of the hang.
    assert server.compiles in ((1,) if backend is FAULTY else (2, 3))


@each_backend
def test_a_crash_while_planning_costs_that_op_alone(backend, configured, tmp_path):
    server = configured(backends=[backend])
    text = "g (float[n, 40] x) => (float[n, 40] y) { a = Neg(x)  b = Atan(a)  y = Abs(b) }"
    thin = transform(parse(text), tmp_path, server).check(ROWS)
    assert thin.ops == ["Onnxifi", "Atan", "Onnxifi"]
    assert "its process died of signal 11" in thin.reasons["Atan"]
    result = run_kerf("explain", tmp_path / "model.onnx", "--server", server.address)
    assert (result.returncode, exits(server, "crash")) == (0, 0)


@each_backend
def test_callers_share_a_slow_compile_that_delays_nobody_else(
    backend, configured, tmp_path, monkeypatch
):
    hold = tmp_path / "hold"
    hold.touch()
    monkeypatch.setenv("KERF_FAULT_HOLD", str(hold))
    server = configured(backends=[backend])
    source = save(one_op("Tan"), tmp_path / "slow.onnx")
    command = [BUILD / "bin/kerf", "transform", source, "-o", tmp_path / "t.onnx"]

    def asked(count):
        return lambda: server.metric('kerf_cache_misses_total{tier="memory"}') == count

    first = subprocess.Popen([*command, "--server", server.address])
    with first, ThreadPoolExecutor(4) as pool:
        try:
            wait_until(asked(1))
            waiters = [pool.submit(transform, source, tmp_path / str(i), server) for i in range(4)]
            wait_until(asked(5))
            transform(mlp(), tmp_path / "other", server).check(ROWS)
            first.kill()
            wait_until(lambda: "the call ended while its graph was compiling" in server.log)
            assert (server.compiles, any(waiter.done() for waiter in waiters)) == (1, False)
        finally:
            hold.unlink()
        for waiter in waiters:
            waiter.result().check(ROWS)
    assert server.compiles == 2


def test_one_worker_serves_transforms_in_turn_and_children_end_with_the_server(kerfd, tmp_path):
    (worker,) = children(kerfd, "compiler")
    for seed in range(2):
        transform(mlp(seed), tmp_path, kerfd).check(ROWS)
    assert children(kerfd, "compiler") == [worker]
    stats = [Path(f"/proc/{pid}/stat") for pid in children(kerfd)]
    kerfd.kill()

    def has_ended(stat):
        with contextlib.suppress(OSError):
            return ") Z " in stat.read_text()
        return True

    wait_until(lambda: len(stats) == 2 and all(map(has_ended, stats)))


def test_a_library_without_extensions_gets_only_shapes_that_inputs_determine(configured, tmp_path):
    model = parse("g (float[n, 40] x) => (int64[2, k] y) { a = Relu(x)  y = NonZero(a) }")
    thin = transform(model, tmp_path, configured(backends=[PLAIN])).check(ROWS)
    assert thin.ops == ["Onnxifi", "NonZero"]
    assert "it returns no shapes" in thin.reasons["NonZero"]


def test_debians_dummy_backend(configured, tmp_path):
    library = Path(os.environ.get("KERF_DUMMY_BACKEND", ""))
    if not library.is_file():
        pytest.skip("Debian's libonnxifi could not be fetched")
    dummy = {"name": "dummy", "library": str(library), "layout": "onnx", "op_types": ["Relu"]}
    server = configured(backends=[dummy, {"name": "ort"}])
    thin = transform(mlp(), tmp_path, server)
    assert [partition["backend"] for partition in thin.report["partitions"]] == [
        "ort",
        "dummy",
        "ort",
    ]
    # It takes every graph, and computes nothing.
    (y,) = thin.session().run(None, ROWS)
    assert (y.shape, y.any()) == ((3, 30), False)
