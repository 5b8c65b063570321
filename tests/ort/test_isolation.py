"""Backends that crash, hang or take all memory, and libraries that are not kerf's."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import BUILD, run_kerf, wait_until
from onnx_models import floats, mlp, parse, save, transform

FAULTY = {"name": "faulty", "library": str(BUILD / "tests/libkerf_faulty.so"), "layout": "foxi"}
PLAIN = {**FAULTY, "library": str(BUILD / "tests/libkerf_faulty_plain.so"), "layout": "onnx"}
HOSTINGS = {"pool": {**FAULTY, "in_process": True}, "child": FAULTY, "plain child": PLAIN}
LIMITS = {"compile_seconds": 5, "compile_memory_bytes": 700 << 20, "graph_memory_bytes": 50 << 20}
ROWS = {"x": floats(3, 40)}


def one_op(op):
    return parse(f"g (float[n, 40] x) => (float[n, 40] y) {{ y = {op}(x) }}")


def children(server):
    lists = Path(f"/proc/{server.process.pid}/task").glob("*/children")
    return [int(pid) for path in lists for pid in path.read_text().split()]


@pytest.mark.parametrize("hosting", HOSTINGS)
def test_a_fault_while_compiling_fails_that_request_alone(hosting, configured, tmp_path):
    server = configured(backends=[HOSTINGS[hosting]], limits=LIMITS)
    healthy = transform(mlp(), tmp_path / "healthy", server)
    session = healthy.session()
    expected = session.run(None, ROWS)
    for op, message in [
        ("Sinh", "its process died of signal 11"),
        ("Cosh", "took more than 5 seconds (limits.compile_seconds)"),
        ("Asinh", "700.0 MiB of memory: limits.compile_memory_bytes"),
    ]:
        source = save(one_op(op), tmp_path / "faulty.onnx")
        result = run_kerf(
            "transform", source, "-o", tmp_path / "t.onnx", "--server", server.address
        )
        assert message in result.stderr
        assert "with --block 0" in result.stderr
        assert (session.run(None, ROWS)[0] == expected[0]).all()
    healthy.check(ROWS)
    # A child's graphs end with it, once for the crash and once for the hang.
    assert server.compiles == (1 if hosting == "pool" else 3)


@pytest.mark.parametrize("hosting", ["pool", "child"])
def test_a_crash_while_planning_fails_that_request_alone(hosting, configured, tmp_path):
    server = configured(backends=[HOSTINGS[hosting]])
    with pytest.raises(AssertionError, match="its process died of signal 11"):
        transform(one_op("Atan"), tmp_path, server)
    transform(mlp(), tmp_path, server).check(ROWS)


@pytest.mark.parametrize("hosting", ["pool", "child"])
def test_callers_share_a_slow_compile_that_delays_nobody_else(
    hosting, configured, tmp_path, monkeypatch
):
    hold = tmp_path / "hold"
    hold.touch()
    monkeypatch.setenv("KERF_FAULT_HOLD", str(hold))
    server = configured(backends=[HOSTINGS[hosting]])
    source = save(one_op("Tan"), tmp_path / "slow.onnx")
    command = [BUILD / "bin/kerf", "transform", source, "-o", tmp_path / "t.onnx"]
    with subprocess.Popen([*command, "--server", server.address]) as first, ThreadPoolExecutor(
        4
    ) as pool:
        try:
            wait_until(lambda: list((server.store / "scratch").iterdir()) or hosting == "child")
            waiters = [pool.submit(transform, source, tmp_path / str(i), server) for i in range(4)]
            transform(mlp(), tmp_path / "other", server).check(ROWS)
            first.kill()
            wait_until(lambda: "the call ended while its graph was compiling" in server.log)
            assert (server.compiles, any(waiter.done() for waiter in waiters)) == (1, False)
        finally:
            hold.unlink()
        for waiter in waiters:
            waiter.result().check(ROWS)
    assert server.compiles == 2


def test_workers_end_when_idle_and_with_the_server(configured, tmp_path):
    server = configured(backends=[{"name": "ort", "op_types": ["MatMul"]}, FAULTY])
    transform(mlp(), tmp_path, server).check(ROWS)
    wait_until(lambda: len(children(server)) == 1)
    (child,) = children(server)
    server.kill()
    stat = Path(f"/proc/{child}/stat")
    wait_until(lambda: not stat.exists() or ") Z " in stat.read_text())


@pytest.mark.parametrize("hosting", ["child", "plain child"])
def test_a_supervised_backend_may_crash_or_hang_in_a_run(
    hosting, configured, tmp_path, monkeypatch
):
    monkeypatch.setenv("KERF_TIMEOUT", "2")
    server = configured(backends=[HOSTINGS[hosting]], limits={"run_seconds": 1})
    healthy = transform(mlp(), tmp_path / "healthy", server)
    for op, message in [("Acosh", "died of signal 11"), ("Atanh", "limits.run_seconds")]:
        with pytest.raises(Exception, match=message):
            transform(one_op(op), tmp_path, server).session().run(None, ROWS)
        healthy.check(ROWS)
    os.kill(children(server)[0], 9)
    healthy.check(ROWS)
    assert "event=backend_restarting" in server.log


def test_a_library_without_extensions_gets_only_shapes_that_inputs_determine(configured, tmp_path):
    model = parse("g (float[n, 40] x) => (int64[2, k] y) { a = Relu(x)  y = NonZero(a) }")
    thin = transform(model, tmp_path, configured(backends=[PLAIN])).check(ROWS)
    assert thin.ops == ["Onnxifi", "NonZero"]
    assert "it returns no shapes" in thin.reasons["NonZero"]


def test_debians_dummy_backend(configured, tmp_path):
    library = Path("/usr/lib/x86_64-linux-gnu/libonnxifi_dummy.so")
    if not library.exists():
        pytest.skip("Debian's libonnxifi is not installed")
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
