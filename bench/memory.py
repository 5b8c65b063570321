"""The memory of all processes, once every session has run."""

from __future__ import annotations

import contextlib

from measure import alternate, fresh_kerfd, heading, pss, row
from onnx_nets import Net, Side, both_sides, by_hand, minilm, resnet50
from ort_worker import Worker

OTHER_PEERS = ("Tuned by hand", "Opened before a fork")


def footprint(sides_of_workers: list[list[Side]], *others: int) -> float:
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(Worker()) for _ in sides_of_workers]
        for worker, sides in zip(workers, sides_of_workers):
            for side in sides:
                side.open(worker)
                side.run(worker)
        return sum(pss(pid) for pid in (*(worker.pid for worker in workers), *others))


def footprint_of_forks(sides: list[Side], processes: int) -> float:
    """As `gunicorn --preload` has it. A session's other threads would not outlive the fork."""
    with Worker() as parent:
        for side in sides:
            side.open(parent, threads=1)
        for _ in range(processes):
            parent.call("fork", sides[0].feeds)
        return pss(parent.pid)


def compare(work: str, nets: list[Net], processes: int) -> None:
    """kerfd is the one that compiled the graphs, moments before."""
    with fresh_kerfd() as (server, folder):
        plain, thin = map(list, zip(*(both_sides(net, server, folder) for net in nets)))
        tuned = [by_hand(side) for side in plain]
        peer, ours, *others = alternate(
            3,
            lambda: footprint([plain] * processes),
            lambda: footprint([thin] * processes, server.process.pid),
            lambda: footprint([tuned] * processes),
            lambda: footprint_of_forks(plain, processes),
        )
        row(work, peer, ours, unit="MB", other_peers=others)


def main() -> None:
    heading("Memory (PSS), with `kerfd` and its children", "Plain ONNX Runtime", *OTHER_PEERS)
    for net in (resnet50(), minilm()):
        variants = [net.variant(seed) for seed in range(8)]
        compare(f"8 {net.name} variants in one worker", variants, 1)
        compare(f"8 workers on one {net.name}", [net], 8)


if __name__ == "__main__":
    main()
