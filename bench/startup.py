"""How long a worker takes to open a session."""

from __future__ import annotations

from functools import partial

from measure import alternate, fresh_kerfd, heading, row, speedup
from memory import OTHER_PEERS
from onnx_nets import Net, Side, both_sides, by_hand, minilm, resnet50
from ort_worker import Worker

from harness import Kerfd


def open_again(side: Side, worker: Worker) -> float:
    worker.call("close", side.path)
    return side.open(worker)


def open_first(side: Side) -> float:
    with Worker() as worker:
        return side.open(worker)


def fork(parent: Worker) -> float:
    took = float(parent.call("fork", None))
    parent.call("end_children")
    return took


def open_after_restart(side: Side, worker: Worker, server: Kerfd) -> float:
    worker.call("close", side.path)
    server.stop()
    server.start()
    took = side.open(worker)
    assert (server.compiles, server.metric("kerf_graph_loads_total")) == (0, 1)
    return took


def compare(net: Net) -> None:
    with fresh_kerfd() as (server, folder):
        plain, thin = both_sides(net, server, folder)
        tuned = by_hand(plain)
        with Worker() as worker, Worker() as parent:
            for side in (plain, thin, tuned):
                side.open(worker)
            plain.open(parent, threads=1)
            peer, ours, hand = alternate(
                15, *(partial(open_again, side, worker) for side in (plain, thin, tuned))
            )
            row(f"{net.name}, cached in `kerfd`", peer, ours, speedup, "s", [hand, []])
            peer, ours, *others = alternate(
                7,
                *(partial(open_first, side) for side in (plain, thin, tuned)),
                lambda: fork(parent),
            )
            row(f"{net.name}, cached, as a process's first", peer, ours, speedup, "s", others)
            peer, ours = alternate(
                7,
                lambda: open_again(plain, worker),
                lambda: open_after_restart(thin, worker, server),
            )
            row(f"{net.name}, from the store after a restart", peer, ours, speedup, "s", [[], []])


if __name__ == "__main__":
    heading("Opening a session", "Plain ONNX Runtime", *OTHER_PEERS)
    compare(resnet50())
    compare(minilm())
