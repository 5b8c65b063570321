"""Stopping at once, systemd's sockets, and one kerfd taking over from another."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from harness import BUILD, PATIENCE, Kerfd, children, http_get, kerf, stopped, wait_until
from onnx_models import assert_same, floats, mlp, plain_session, transform
from rest_client import Rest
from rpc_client import Rpc

ROWS = {"x": floats(3, 40)}
EXPECTED = plain_session(mlp()).run(None, ROWS)
# Short of the 20 and 30 seconds for which gRPC would wait for its clients.
SOON = 10
# Gives a program the descriptors as systemd does: DESCRIPTORS NAMES PROGRAM...
ACTIVATE = """
import fcntl, os, sys
sockets = [fcntl.fcntl(int(n), fcntl.F_DUPFD_CLOEXEC, 100) for n in sys.argv[1].split(",")]
for index, socket in enumerate(sockets):
    os.dup2(socket, 3 + index)
os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS=str(len(sockets)))
os.environ["LISTEN_FDNAMES"] = sys.argv[2]
os.execv(sys.argv[3], sys.argv[3:])
"""


@contextlib.contextmanager
def load(server, thin):
    """Runs by a host, by stock gRPC, which never retries, and by HTTP. None may fail."""
    session, rpc, rest, ended = thin.session(), Rpc(server), Rest(server), threading.Event()
    ways = [
        lambda: session.run(None, ROWS),
        lambda: rpc.run("m", ROWS),
        lambda: rest.run("m", ROWS),
    ]

    def repeat(run):
        while not ended.is_set():
            assert_same(run(), EXPECTED)

    with ThreadPoolExecutor(2 * len(ways)) as pool:
        callers = [pool.submit(repeat, way) for way in 2 * ways]
        try:
            yield
        finally:
            ended.set()
        for caller in callers:
            caller.result()


def successor(old, folder, *flags):
    return Kerfd(folder, "--take-over", *flags, listen=old.address, store=old.store)


def test_a_stop_waits_for_no_idle_session_and_no_health_watch(kerfd, tmp_path):
    session = transform(mlp(), tmp_path, kerfd).session()
    session.run(None, ROWS)
    host, port = kerfd.address.split(":")
    channel = grpc.insecure_channel(kerfd.address, [("grpc.enable_http_proxy", 0)])
    with channel, socket.create_connection((host, int(port))):
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
        assert next(watch) == b"\x08\x01", "SERVING"
        kerfd.process.terminate()
        assert next(watch) == b"\x08\x02", "NOT_SERVING"
        assert kerfd.process.wait(SOON) == 0


def test_a_stop_waits_for_a_run_and_is_not_ready_meanwhile(kerfd, tmp_path):
    transform(mlp(), tmp_path, kerfd, "--model-id", "m")
    rpc = Rpc(kerfd)
    with ThreadPoolExecutor(1) as pool:
        with stopped(children(kerfd, "runner")):
            before = kerfd.metric('kerf_cache_hits_total{tier="memory"}')
            run = pool.submit(rpc.run, "m", ROWS)
            wait_until(lambda: kerfd.metric('kerf_cache_hits_total{tier="memory"}') > before)
            kerfd.process.terminate()
            with pytest.raises(subprocess.TimeoutExpired):
                kerfd.process.wait(1.5)
            with pytest.raises(OSError, match="503"):
                kerfd.get("/readyz")
        assert_same(run.result(), EXPECTED)
    assert kerfd.process.wait(SOON) == 0


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "unix:{}/kerfd.sock"])
def test_taking_over_under_load_fails_no_call(listen, tmp_path):
    with contextlib.ExitStack() as servers:
        old = servers.enter_context(Kerfd(tmp_path / "0", listen=listen.format(tmp_path)))
        thin = transform(mlp(), tmp_path, old, "--model-id", "m")
        transform(mlp(1), tmp_path / "idle", old, "--model-id", "idle")
        with load(old, thin):
            for generation in "123":
                new = servers.enter_context(successor(old, tmp_path / generation))
                assert old.process.wait(SOON) == 0
                assert (new.address, new.rest, new.http) == (old.address, old.rest, old.http)
                assert new.log.split("event=listening")[0].count("event=loaded") == 2
                wait_until(lambda new=new: new.metric("kerf_graph_leases") == 1)
                wait_until(lambda new=new: new.metric("kerf_run_duration_seconds_count") > 50)
                assert new.compiles == 0
                old = new


def test_the_running_one_goes_on_if_the_new_one_fails(kerfd, tmp_path):
    thin = transform(mlp(), tmp_path, kerfd, "--model-id", "m")
    with load(kerfd, thin), socket.create_server(("127.0.0.1", 0)) as taken:
        with pytest.raises(AssertionError, match="choose another --rest"):
            successor(kerfd, tmp_path / "a", "--rest", f"127.0.0.1:{taken.getsockname()[1]}")
        wait_until(lambda: "event=take_over_failed" in kerfd.log)
        with pytest.raises(AssertionError, match="choose another --listen"):
            Kerfd(tmp_path / "another-store", "--take-over", listen=kerfd.address)
        assert kerfd.process.poll() is None
    with successor(kerfd, tmp_path / "b"):
        assert kerfd.process.wait(SOON) == 0


def test_with_none_to_take_over_from_it_starts_as_usual(tmp_path):
    with Kerfd(tmp_path, "--take-over") as server:
        assert server.get("/readyz") == "ready\n"


class Activated:
    """What systemd does for kerfd.socket and kerfd.service."""

    def __init__(self, folder, stack):
        self.address, self._folder, self._stack = f"unix:{folder}/a.sock", folder, stack
        families = [(str(folder / "a.sock"), socket.AF_UNIX), (("127.0.0.1", 0), socket.AF_INET)]
        sockets = [socket.create_server(where, family=family) for where, family in families]
        self._sockets = [stack.enter_context(each).fileno() for each in sockets]
        self.rest = f"127.0.0.1:{sockets[1].getsockname()[1]}"
        self._notices = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self._notices.bind(str(folder / "notify"))
        self._notices.settimeout(PATIENCE)
        self.program = folder / "current"
        self.program.symlink_to(BUILD / "bin/kerfd")
        self.log = folder / "log"

    def start(self):
        command = [sys.executable, "-c", ACTIVATE, ",".join(map(str, self._sockets)), "grpc:rest"]
        command += [self.program, "--store", self._folder / "store", "--http", "127.0.0.1:0"]
        with self.log.open("a") as log:
            process = subprocess.Popen(
                command,
                pass_fds=self._sockets,
                env={**os.environ, "NOTIFY_SOCKET": str(self._folder / "notify")},
                stderr=log,
                start_new_session=True,
            )
        self._stack.callback(self._end, process)
        assert self.main_process() == process.pid
        return process

    def main_process(self):
        while not (ready := re.fullmatch(rb"MAINPID=(\d+)\nREADY=1", self._notices.recv(100))):
            pass
        return int(ready[1])

    @staticmethod
    def _end(process):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def activated(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Activated(tmp_path, stack)


def test_with_systemds_sockets_a_restart_fails_no_call(activated, tmp_path):
    process = activated.start()
    with load(activated, transform(mlp(), tmp_path, activated, "--model-id", "m")):
        for _ in range(2):
            process.terminate()
            assert process.wait(SOON) == 0
            process = activated.start()


def test_a_reload_starts_the_program_that_is_there_now(activated, tmp_path):
    process = activated.start()
    with load(activated, transform(mlp(), tmp_path, activated, "--model-id", "m")):
        for program in (shutil.which("false"), BUILD / "bin/kerfd"):
            assert process.poll() is None
            activated.program.unlink()
            activated.program.symlink_to(program)
            process.send_signal(signal.SIGUSR2)
            wait_until(lambda: "the new kerfd has exited" in activated.log.read_text())
        second = activated.main_process()
        assert process.wait(SOON) == 0
        os.kill(second, signal.SIGUSR2)
        assert activated.main_process() not in (process.pid, second)
        wait_until(lambda: activated.log.read_text().count("has taken over") == 2)
    assert (tmp_path / "a.sock").exists()


@pytest.mark.parametrize("wildcard", ["0.0.0.0", "[::]"])
def test_a_wildcard_takes_both_kinds_of_address(wildcard, tmp_path):
    flags = [part for flag in ("--listen", "--rest", "--http") for part in (flag, f"{wildcard}:0")]
    with Kerfd(tmp_path, *flags, "--insecure", "--store", tmp_path / "store", bare=True) as server:
        rpc, rest, http = (a.rpartition(":")[2] for a in (server.address, server.rest, server.http))
        for host in ["127.0.0.1", *["[::1]"] * has_ipv6()]:
            kerf("graphs", "--server", f"{host}:{rpc}")
            http_get(f"http://{host}:{rest}/v2/health/ready")
            assert http_get(f"http://{host}:{http}/readyz") == "ready\n"


def has_ipv6():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


def test_it_is_not_ready_while_its_store_cannot_be_written(kerfd):
    scratch = kerfd.store / "scratch"
    scratch.rmdir()
    scratch.touch()
    with pytest.raises(OSError, match="503") as refused:
        kerfd.get("/readyz")
    assert b"the store cannot be written" in refused.value.read()
    assert not Rpc(kerfd).call("ServerReady").ready
    scratch.unlink()
    assert kerfd.get("/readyz") == "ready\n"


def test_it_is_not_ready_on_a_volume_without_hard_links(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", str(BUILD / "tests/libno_hard_links.so"))
    with Kerfd(tmp_path) as server:
        with pytest.raises(OSError, match="503") as refused:
            server.get("/readyz")
        assert b"cannot make hard links: Operation not permitted" in refused.value.read()
        assert "event=not_ready" in server.log
        assert server.get("/healthz") == "ok\n"
        assert '"NOT_SERVING"' in server.grpcurl("grpc.health.v1.Health/Check").stdout
