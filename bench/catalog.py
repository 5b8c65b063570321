"""What it costs to keep many models on one server, measured at two counts."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Protocol

from measure import THREADS, megabytes, pss, seconds

from harness import BUILD, Kerfd, children
from rpc_client import Rpc

SAMPLES, IDLE_SECONDS = 30, 10
Figures = dict[str, tuple[float, str]]  # A value and its unit, by row.


class Catalog(Protocol):
    def deploy(self, rpc: Rpc, index: int) -> None: ...

    def call(self, rpc: Rpc, index: int) -> float:
        """Checks the model's answer, and returns the seconds that it took."""


def _repeated(work: Callable[[], object], times: int = 5) -> tuple[float, str]:
    return 1e3 * median(seconds(work) for _ in range(times)), "ms"


def _own_megabytes(server: Kerfd, key: str = "RssAnon") -> float:
    return megabytes(server.process.pid, "status", key)


def _command(server: Kerfd, name: str) -> Figures:
    pid, peaks = server.process.pid, []

    def run() -> None:
        command = [str(BUILD / "bin/kerf"), name, "--server", server.address]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            peak = 0.0
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
                peak = float(status.split()[0]) * 1024 / 1e6 if status else peak
                time.sleep(0.002)
        assert process.returncode == 0
        peaks.append(peak)

    Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets its peak.
    taken = _repeated(run)
    peak = max(peaks) + _own_megabytes(server, "VmHWM")
    return {f"`kerf {name}`": taken, f"`kerf {name}`: peak memory with `kerfd`": (peak, "MB")}


def _idle_share(server: Kerfd) -> float:
    def cpu_seconds() -> float:
        tasks = Path(f"/proc/{server.process.pid}/task").glob("*/schedstat")
        return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9

    time.sleep(2)
    before = cpu_seconds()
    time.sleep(IDLE_SECONDS)
    return (cpu_seconds() - before) / IDLE_SECONDS


def _start(server: Kerfd) -> Figures:
    stops, times = [], []
    for _ in range(3):
        stops.append(1e3 * seconds(server.stop))
        assert server.process.returncode == 0
        times.append(1e3 * seconds(server.start))
    return {
        "A stop, with its graphs in memory": (stops[0], "ms"),
        "A start": (median(times), "ms"),
        "Private memory of `kerfd` after it": (_own_megabytes(server), "MB"),
    }


def _serve(server: Kerfd, catalog: Catalog, count: int) -> Figures:
    rpc = Rpc(server)
    cold = [catalog.call(rpc, index) for index in range(count)]
    warm = [catalog.call(rpc, count - 1) for _ in range(10 * SAMPLES)]
    runners = children(server, "runner")
    mappings = [len(Path(f"/proc/{pid}/maps").read_text().splitlines()) for pid in runners]
    assert server.compiles == 0
    return {
        "A call that loads its model": (1e3 * median(cold), "ms"),
        "A call of a loaded model": (1e3 * median(warm), "ms"),
        "Graphs in memory": (server.metric("kerf_graphs"), ""),
        "Memory (PSS) of `kerfd` and its children": (pss(server.process.pid), "MB"),
        "Runners": (len(runners), ""),
        "Mappings of the fullest runner": (max(mappings), ""),
        "A scrape of `/metrics`": _repeated(lambda: server.get("/metrics")),
        "`kerfd` at rest": (100 * _idle_share(server), "% of a core"),
    }


def grow_and_measure(server: Kerfd, catalog: Catalog, present: int, count: int) -> Figures:
    rpc = Rpc(server)
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda index: catalog.deploy(rpc, index), range(present, count - SAMPLES)))
    last = iter(range(count - SAMPLES, count))
    return {
        "A transform, with its upload and compile": _repeated(
            lambda: catalog.deploy(rpc, next(last)), SAMPLES
        ),
        **_start(server),
        **_command(server, "graphs"),
        **_command(server, "gc"),
        **_serve(server, catalog, count),
    }


def print_table(title: str, server: Kerfd, catalog: Catalog, few: int, many: int) -> None:
    before = grow_and_measure(server, catalog, 0, few)
    after = grow_and_measure(server, catalog, few, many)
    print(f"\n| {title} | {few:,} | {many:,} | Ratio |\n|---|---|---|---|")
    for name, (first, unit) in before.items():
        second = after[name][0]
        cells = [f"{x:,.0f} {unit}" if x >= 100 else f"{x:.3g} {unit}" for x in (first, second)]
        print(f"| {name} | {' | '.join(map(str.strip, cells))} | {second / first:.1f}x |")
