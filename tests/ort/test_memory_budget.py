"""One budget for kerfd and its children, whatever their own limits add up to."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from harness import wait_until
from onnx_models import (
    assert_same,
    deploy,
    floats,
    memory_hog,
    mlp,
    parse,
    plain_session,
    transform,
)
from rpc_client import Rpc, reason_of

LIMITS = {"memory_bytes": 800 << 20, "run_memory_bytes": 0, "compile_memory_bytes": 0}
ROWS = {"x": floats(3, 40)}


def megabytes(count):
    return {"n": np.array([count << 18])}


def test_runs_that_do_not_fit_fail_and_no_other_does(configured, tmp_path):
    server = configured(limits=LIMITS)
    deploy(memory_hog(), tmp_path, server, "hog")
    deploy(mlp(), tmp_path, server, "small")
    rpc, expected = Rpc(server), plain_session(mlp()).run(None, ROWS)
    with ThreadPoolExecutor(2) as pool:
        hogs = [pool.submit(rpc.refusal, "hog", megabytes(1000)) for _ in range(2)]
        while not all(hog.done() for hog in hogs):
            assert_same(rpc.run("small", ROWS), expected)
    for hog in hogs:
        assert hog.result().code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert "limits.memory_bytes" in hog.result().details()
    assert server.metric('kerf_runner_exits_total{cause="memory"}') >= 2
    assert rpc.run("hog", megabytes(10)) == pytest.approx([1 + np.sin(1)])


def test_runs_that_fit_only_in_turn_all_succeed(configured, tmp_path):
    server = configured(limits={**LIMITS, "runs": 8})
    for index in range(8):
        deploy(memory_hog(index), tmp_path, server, f"hog{index}")
    rpc = Rpc(server)
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda index: rpc.run(f"hog{index % 8}", megabytes(70)), range(24))
        for index, answer in enumerate(answers):
            assert answer == pytest.approx([index % 8 + np.sin(index % 8)])
    assert server.metric('kerf_runner_exits_total{cause="memory"}') >= 1


def test_a_compile_that_does_not_fit_fails_and_leaves_the_runner_alone(configured, tmp_path):
    server = configured(limits=LIMITS)
    thin = transform(mlp(), tmp_path / "small", server)
    session = thin.session()
    # The engine folds the constants when it compiles.
    text = """g (float[1] x) => (float[1] y) <int64[1] n = {200000000}> {
        a = ConstantOfShape<value = float[1] {1}>(n)  b = Sin(a)  c = ReduceMax(b)
        y = Add(x, c) }"""
    with pytest.raises(AssertionError, match=r"limits\.memory_bytes"):
        transform(parse(text), tmp_path, server)
    assert_same(session.run(None, ROWS), plain_session(mlp()).run(None, ROWS))
    assert 'ended="worker"' in server.log
    assert "backend_restarting" not in server.log


def test_a_server_whose_own_memory_is_spent_refuses_calls_but_not_probes(configured):
    server = configured(limits={"memory_bytes": 1 << 20})
    rpc = Rpc(server)
    # It first ends the worker and the runner that it started with.
    wait_until(lambda: rpc.start("ListGraphs").exception())
    error = rpc.start("ListGraphs").exception()
    assert reason_of(error) == "OVERLOADED"
    assert "limits.memory_bytes" in error.details()
    assert rpc.call("ServerLive").live
    rpc.call("CollectGarbage")
