"""Idle sessions take their leases again by themselves."""

import os
import subprocess
import sys
import time

import pytest

from certificates import Authority
from harness import PATIENCE, Kerfd, wait_until
from onnx_models import LIBRARY, assert_same, floats, mlp, plain_session, transform

ROWS = {"x": floats(2, 40)}


def wait_for_leases(server, count):
    wait_until(lambda: server.metric("kerf_graph_leases") == count)


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_an_idle_session_has_its_lease_again_after_each_restart(how, kerfd, tmp_path, monkeypatch):
    monkeypatch.setenv("KERF_TIMEOUT", "1")
    session = transform(mlp(), tmp_path, kerfd).session()
    # The second outage outlasts the timeout, which only calls have.
    for seconds in (0, 2.5):
        getattr(kerfd, how)()
        time.sleep(seconds)
        kerfd.start()
        wait_for_leases(kerfd, 1)
    assert_same(session.run(None, ROWS), plain_session(mlp()).run(None, ROWS))
    assert kerfd.metric("kerf_graph_leases") == 1
    del session
    wait_for_leases(kerfd, 0)


def test_sessions_let_a_server_stop_and_only_the_open_ones_come_back(kerfd, tmp_path):
    thin = transform(mlp(), tmp_path, kerfd)
    sessions = [thin.session() for _ in range(20)]
    start = time.monotonic()
    assert kerfd.stop() == 0
    assert time.monotonic() - start < 15  # It would wait 30 seconds for a stream.
    del sessions[5:]
    kerfd.start()
    wait_for_leases(kerfd, 5)
    time.sleep(0.5)
    assert kerfd.metric("kerf_graph_leases") == 5


def test_a_process_forks_and_exits_while_it_renews_a_lease_over_tls(tmp_path, monkeypatch):
    script = """if True:
        import ctypes, os, signal, sys, numpy, onnxruntime
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.register_custom_ops_library(sys.argv[1])
        session = onnxruntime.InferenceSession(sys.argv[2], options)
        print(flush=True)
        input()
        if os.fork() == 0:
            signal.alarm(60)
            (y,) = session.run(None, {"x": numpy.ones((2, 40), "float32")})
            os._exit(y.shape != (2, 30))
        print(os.wait()[1], flush=True)
        input()
        ctypes.CDLL(None).exit(0)  # The exit handlers run, and the session is still open."""
    authority = Authority(tmp_path / "ca")
    for name, value in authority.client_variables().items():
        monkeypatch.setenv(name, value)
    with Kerfd(tmp_path / "kerfd", *authority.server_flags(mutual=True)) as server:
        command = [sys.executable, "-c", script, LIBRARY, transform(mlp(), tmp_path, server).path]
        environment = {**os.environ, "KERF_SERVER": server.address, "ORT_DISABLE_TELEMETRY": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=environment, **pipes) as worker:
            try:
                assert worker.stdout.readline() == "\n"
                server.stop()
                time.sleep(0.5)
                print(file=worker.stdin, flush=True)
                server.start()
                assert worker.stdout.readline() == "0\n"
                wait_for_leases(server, 1)
                server.stop()
                worker.communicate("\n", timeout=PATIENCE)
                assert worker.returncode == 0
            finally:
                worker.kill()
