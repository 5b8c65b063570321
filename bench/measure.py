"""What the benchmarks share: alternating rounds, their table, and the memory of processes."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any, Callable

import numpy as np

from harness import BUILD, Kerfd

THREADS = len(os.sched_getaffinity(0))  # What kerfd takes, and so what its peers get.
RatioFormat = Callable[[float], str]  # Formats kerf's figure divided by the peer's.


def multiple(ratio: float) -> str:
    return f"{ratio:.2f}x"


def speedup(ratio: float) -> str:
    """For a ratio of times."""
    return f"{1 / ratio:.3g}x faster" if ratio < 1 else f"{ratio:.3g}x slower"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def alternate(rounds: int, *contenders: Callable[[], float]) -> list[list[float]]:
    """Each contender's figures. They take turns, so a slow spell of the machine hits them alike."""
    figures: list[list[float]] = [[] for _ in contenders]
    turns = list(zip(contenders, figures))
    for _ in range(rounds):
        for contender, own in turns:
            own.append(contender())
        turns.reverse()
    return figures


def _cell(figures: Sequence[float], unit: str) -> str:
    """The median, and half of the range of the middle half."""
    ordered, middle = sorted(figures), median(figures)
    spread = (ordered[-1 - len(ordered) // 4] - ordered[len(ordered) // 4]) / 2 / middle
    while unit in ("s", "ms") and middle < 1:
        middle, unit = 1000 * middle, "ms" if unit == "s" else "us"
    return (
        f"{middle:,.0f} {unit} ±{spread:.0%}"
        if middle >= 100
        else f"{middle:.3g} {unit} ±{spread:.0%}"
    )


def heading(title: str, peer: str, *other_peers: str) -> None:
    """The ratio is against `peer`."""
    columns = [title, *other_peers, peer, "kerf", "Ratio"]
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")


def row(
    work: str,
    peer: Sequence[float],
    kerf: Sequence[float],
    ratio_format: RatioFormat = multiple,
    unit: str = "s",
    other_peers: Sequence[Sequence[float]] = (),
) -> None:
    ratio = ratio_format(median(kerf) / median(peer))
    cells = [_cell(figures, unit) if figures else "" for figures in (*other_peers, peer, kerf)]
    print(f"| {' | '.join([work, *cells, ratio])} |", flush=True)


def cosine(first: Any, second: Any) -> float:
    first, second = (array.ravel().astype(float) for array in (first, second))
    return float(first @ second / np.linalg.norm(first) / np.linalg.norm(second))


def megabytes(pid: int, file: str, key: str) -> float:
    return (
        float(Path(f"/proc/{pid}/{file}").read_text().split(f"\n{key}:")[1].split()[0]) * 1024 / 1e6
    )


def children(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


def pss(pid: int) -> float:
    """Megabytes of a process and its children, with each shared page split among its users."""
    return megabytes(pid, "smaps_rollup", "Pss") + sum(map(pss, children(pid)))


def peak(pid: int) -> float:
    """The sum of the most megabytes that a process and each of its children have had."""
    return megabytes(pid, "status", "VmHWM") + sum(map(peak, children(pid)))


def release_build() -> Path:
    return Path(os.environ["KERF_RELEASE_BUILD"])


@contextlib.contextmanager
def fresh_kerfd(build: Path = BUILD) -> Iterator[tuple[Kerfd, Path]]:
    """On loopback TCP, which is the default, with an empty store. Also gives a scratch folder."""
    with tempfile.TemporaryDirectory() as name, Kerfd(Path(name, "kerfd"), build=build) as server:
        yield server, Path(name)


class RpcTimer(subprocess.Popen):  # type: ignore[type-arg] # Python 3.8's takes no argument.
    """See rpc_timer.cc."""

    def __init__(self, mode: str, address: str) -> None:
        command = [BUILD / "bench/kerf_rpc_timer", mode, address]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def read(self) -> list[float]:
        assert self.stdout is not None
        return [float(word) for word in self.stdout.readline().split()]

    def time(self, request: Any) -> list[float]:
        print(json.dumps(request), file=self.stdin, flush=True)
        return self.read()
