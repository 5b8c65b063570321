"""Workers behind nginx as it comes, as it is shipped, and on a network that drops connections."""

import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from servers import Link, Nginx, free_port

from harness import children, stopped, wait_until
from onnx_models import assert_same, floats, mlp, plain_session, thin_session, transform

ROWS = {"x": floats(3, 40)}
EXPECTED = plain_session(mlp()).run(None, ROWS)
RUNS = 'kerf_calls_total{code="OK",method="ModelInfer"}'


def with_stock_limits(config):
    """128 streams and 1,000 calls on a connection."""
    config, count = re.subn(r"\n *(http2_max_concurrent_streams|keepalive_requests) .*", "", config)
    assert count == 3
    return config


def test_a_worker_has_a_thousand_sessions_through_stock_nginx(kerfd, tmp_path):
    thin = transform(mlp(), tmp_path, kerfd)
    with Nginx(tmp_path / "nginx", [kerfd], edit=with_stock_limits) as proxy:
        sessions = []
        for _ in range(1000):
            sessions.append(thin_session(thin.path, proxy))
            assert_same(sessions[-1].run(None, ROWS), EXPECTED)
        assert kerfd.metric("kerf_graph_leases") == 1000
        kerfd.kill()
        kerfd.start()
        wait_until(lambda: kerfd.metric("kerf_graph_leases") == 1000)
        for session in 2 * sessions:
            assert_same(session.run(None, ROWS), EXPECTED)
        assert kerfd.metric(RUNS) == 2000


def test_a_run_outlasts_the_proxys_timeout_and_runs_once(configured, tmp_path):
    server = configured(keepalive_seconds=1)
    thin = transform(mlp(), tmp_path, server)

    def shorten(config):
        return config.replace("_timeout 60s", "_timeout 3s")

    with Nginx(tmp_path / "nginx", [server], edit=shorten) as proxy, ThreadPoolExecutor(1) as pool:
        session = thin_session(thin.path, proxy)
        with stopped(children(server, "runner")):
            run = pool.submit(session.run, None, ROWS)
            time.sleep(7)
        assert_same(run.result(), EXPECTED)
        assert "timed out" not in proxy.log
    assert 'method="ModelInfer"' not in server.log
    assert server.metric(RUNS) == 1


@pytest.mark.parametrize("status", [400, 401, 403, 404])
def test_a_proxys_refusal_is_not_tried_again(status, kerfd, tmp_path):
    thin = transform(mlp(), tmp_path, kerfd)

    def refuse(config):
        logged = config.replace("access_log off", "access_log calls")
        return logged.replace("grpc_pass $replicas", f"return {status}")

    with Nginx(tmp_path / "proxy", [kerfd], edit=refuse) as proxy:
        with pytest.raises(Exception, match=f"refused the call.* HTTP status {status}") as error:
            thin_session(thin.path, proxy)
        assert "start kerfd" not in str(error.value)
        wait_until((tmp_path / "proxy/calls").read_text)
    assert len((tmp_path / "proxy/calls").read_text().splitlines()) == 1


def test_an_idle_connection_that_died_silently_fails_no_run(kerfd, tmp_path, monkeypatch):
    # Past the patience of the test, so that waiting it out would be a hang.
    monkeypatch.setenv("KERF_TIMEOUT", "600")
    monkeypatch.setenv("KERF_RUN_TIMEOUT", "60")
    thin, port = transform(mlp(), tmp_path, kerfd), free_port()
    with Link(tmp_path / "link", port, kerfd.address.split(":")[1]) as link:
        session = thin_session(thin.path, SimpleNamespace(address=f"127.0.0.1:{port}"))
        assert_same(session.run(None, ROWS), EXPECTED)
        link.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: "forgotten" in link.log)
        time.sleep(1.1)
        assert_same(session.run(None, ROWS), EXPECTED)
    assert kerfd.metric(RUNS) == 2
