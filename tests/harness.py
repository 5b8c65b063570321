"""The real programs, as processes: kerf, kerfd, and Caffe2 with one of our libraries."""

import contextlib
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("KERF_BUILD", ROOT / "build"))
PATIENCE = 120  # Seconds after which a wait counts as a hang.


def run_kerf(*args, **options):
    command = [str(arg) for arg in (BUILD / "bin/kerf", *args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)


def kerf(*args):
    result = run_kerf(*args)
    assert result.returncode == 0, result.stderr
    return result.stdout


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def http_get(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=PATIENCE) as response:
        return response.read().decode()


class Kerfd:
    def __init__(self, folder, *flags, listen="127.0.0.1:0", bare=False, store=None, build=BUILD):
        folder.mkdir(exist_ok=True)
        self.store = store or folder / "store"
        self._log = folder / "log"
        self._flags = flags
        self._bare = bare
        self.build = build
        self.address = listen
        self.start()

    def start(self):
        """Starts it, after a stop on the same address and store."""
        command = [self.build / "bin/kerfd", *self._flags]
        if not self._bare:
            command += ["--listen", self.address, "--http", "127.0.0.1:0", "--store", self.store]
            # The first release has no --rest.
            if self.build == BUILD and "--rest" not in self._flags:
                command += ["--rest", "127.0.0.1:0"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen([str(arg) for arg in command], stderr=log)
        pattern = r'event=listening grpc="([^"]*)"(?: rest="(.*)")? http="(.*)"'
        wait_until(lambda: re.search(pattern, self.log) or self.process.poll() is not None)
        found = re.search(pattern, self.log)
        assert found, self.log
        self.address, self.rest, self.http = found.groups()

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def log(self):
        return self._log.read_text()

    def get(self, path):
        return http_get(f"http://{self.http}{path}")

    def metric(self, name):
        return float(re.search(rf"^{re.escape(name)} (\S+)$", self.get("/metrics"), re.M).group(1))

    @property
    def compiles(self):
        return self.metric("kerf_graph_compiles_total")

    def graphs(self):
        return json.loads(kerf("graphs", "--json", "--server", self.address))["graphs"]

    def revisions(self, model):
        listing = json.loads(kerf("models", model, "--json", "--server", self.address))
        return {revision["number"]: revision for revision in listing["models"][0]["revisions"]}

    def states(self, model):
        """By number, with "live" for that one."""
        return {n: "live" if r["live"] else r["state"] for n, r in self.revisions(model).items()}

    def grpcurl(self, *args, request=None, flags=()):
        data = [] if request is None else ["-d", "@"]
        return subprocess.run(
            ["grpcurl", "-plaintext", *flags, *data, self.address, *args],
            input=json.dumps(request),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )


def children(server, role=""):
    """The ids of those that live. The roles are "compiler" and "runner"."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == server.process.pid:
                arguments = stat.with_name("cmdline").read_text().split("\0")
                if len(arguments) > 1 and role in arguments[1]:
                    found.append(int(stat.parent.name))
    return found


@contextlib.contextmanager
def stopped(pids):
    """A signal stops a process's threads only some time after it is sent."""

    def is_stopped(stat):
        with contextlib.suppress(OSError):
            return stat.read_text().rpartition(")")[2].split()[0] == "T"
        return True

    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
            wait_until(
                lambda pid=pid: all(map(is_stopped, Path(f"/proc/{pid}/task").glob("*/stat")))
            )
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


class HostError(Exception):
    """What Caffe2 raised, and what the process wrote to stderr meanwhile."""


class Host:
    """A stock Caffe2 process. Its methods are the functions of host_process.py."""

    def __init__(self, library):
        self._stderr = tempfile.TemporaryFile("a+")  # noqa: SIM115 (closed in close)
        self.process = subprocess.Popen(
            [sys.executable, str(ROOT / "tests/e2e/host_process.py")],
            env={
                **os.environ,
                "LD_LIBRARY_PATH": str(BUILD / "lib/kerf" / library),
                "PYTHONPATH": str(ROOT / "tests"),
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
        )

    @property
    def alive(self):
        return self.process.poll() is None

    def __getattr__(self, name):
        return lambda *args, **kwargs: self._call(name, args, kwargs)

    def _call(self, name, args, kwargs):
        self._stderr.seek(0)
        self._stderr.truncate()
        pickle.dump((name, args, kwargs), self.process.stdin)
        self.process.stdin.flush()
        try:
            error, result = pickle.load(self.process.stdout)
        except EOFError:
            self._stderr.seek(0)
            status = self.process.wait()
            raise AssertionError(f"Caffe2 died ({status}): {self._stderr.read()}") from None
        if error is not None:
            self._stderr.seek(0)
            raise HostError(f"{error}\n{self._stderr.read()}")
        return result

    def close(self):
        self.process.kill()
        self.process.communicate()
        self._stderr.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
