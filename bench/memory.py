"""The memory of all processes, once every session has run."""

from __future__ import annotations

import contextlib

from measure import Target, alternate, at_most, fresh_kerfd, heading, pss, row
from onnx_nets import Net, Side, both_sides, minilm, resnet50
from ort_worker import Worker


def footprint(sides: list[Side], processes: int, *others: int) -> float:
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(Worker()) for _ in range(processes)]
        for worker in workers:
            for side in sides:
                side.open(worker)
                side.run(worker)
        return sum(pss(pid) for pid in (*(worker.pid for worker in workers), *others))


def compare(work: str, nets: list[Net], processes: int, target: Target) -> None:
    """kerfd is the one that compiled the graphs, moments before."""
    with fresh_kerfd() as (server, folder):
        plain, thin = zip(*(both_sides(net, server, folder) for net in nets))
        peer, ours = alternate(
            3,
            lambda: footprint(list(plain), processes),
            lambda: footprint(list(thin), processes, server.process.pid),
        )
        row(work, peer, ours, target, "MB")


def main() -> None:
    heading("Memory (PSS), with `kerfd` and its children", "Plain ONNX Runtime")
    for net, target in [(resnet50(), at_most(0.25)), (minilm(), at_most(0.35))]:
        variants = [net.variant(seed) for seed in range(8)]
        compare(f"8 {net.name} variants in one worker", variants, 1, target)
        compare(f"8 workers on one {net.name}", [net], 8, at_most(0.35))


if __name__ == "__main__":
    main()
