"""Calls and memory, beside the last release."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

import numpy as np
from calls import WORKERS, runs_per_second
from measure import alternate, fresh_kerfd, heading, release_build, row
from memory import footprint
from onnx_nets import Net, Side, both_sides, minilm, resnet50
from ort_worker import Worker

import onnx_models
from harness import BUILD


@contextlib.contextmanager
def on_both_builds(net: Net, count: int = 1) -> Iterator[list[tuple[Side, list[Worker]]]]:
    """The release is first."""
    with contextlib.ExitStack() as stack:
        opened = []
        for build in (release_build(), BUILD):
            _, thin = both_sides(net, *stack.enter_context(fresh_kerfd(build)))
            workers = [stack.enter_context(Worker()) for _ in range(count)]
            for worker in workers:
                thin.open(worker)
                thin.run(worker)
            opened.append((thin, workers))
        yield opened


def calls(net: Net, rounds: int, runs: int) -> None:
    with on_both_builds(net) as opened:
        turns = (functools.partial(side.time, worker, runs) for side, (worker,) in opened)
        released, ours = alternate(rounds, *turns)
    row(f"A call of {net.name}", released, ours)


def throughput(net: Net) -> None:
    with on_both_builds(net, WORKERS) as opened:
        turns = (functools.partial(runs_per_second, *each) for each in opened)
        released, ours = alternate(7, *turns)
    row(f"{net.name}, {WORKERS} workers at once", released, ours, unit="runs/s")


def memory(work: str, nets: list[Net], processes: int) -> None:
    """One build at a time, since they would split the pages of the libraries that both use."""
    figures = []
    for build in (release_build(), BUILD):
        with fresh_kerfd(build) as (server, folder):
            thin = [both_sides(net, server, folder)[1] for net in nets]
            figures.append([footprint([thin] * processes, server.process.pid) for _ in range(3)])
    row(f"Memory of {work}", figures[0], figures[1], unit="MB")


def main() -> None:
    heading("Beside the last release", "Release")
    relu = onnx_models.parse("g (float[16] x) => (float[16] y) { y = Relu(x) }")
    calls(Net("one Relu", relu, {"x": np.arange(16, dtype=np.float32)}), 21, 1000)
    nets = [resnet50(), minilm()]
    for net in nets:
        calls(net, 61, 2)
        throughput(net)
    for net in nets:
        memory(f"8 {net.name} variants in one worker", [net.variant(seed) for seed in range(8)], 1)
        memory(f"8 workers on one {net.name}", [net], 8)


if __name__ == "__main__":
    main()
