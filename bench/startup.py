"""How long a worker takes to open a session."""

from __future__ import annotations

from measure import alternate, faster, fresh_kerfd, heading, row
from onnx_nets import Net, Side, both_sides, minilm, resnet50
from ort_worker import Worker

from harness import Kerfd


def open_again(side: Side, worker: Worker) -> float:
    worker.call("close", side.path)
    return side.open(worker)


def open_first(side: Side) -> float:
    with Worker() as worker:
        return side.open(worker)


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
        with Worker() as worker:
            plain.open(worker)
            thin.open(worker)
            peer, ours = alternate(
                15, lambda: open_again(plain, worker), lambda: open_again(thin, worker)
            )
            row(f"{net.name}, cached in `kerfd`", peer, ours, faster(50))
            peer, ours = alternate(7, lambda: open_first(plain), lambda: open_first(thin))
            row(f"{net.name}, cached, as a process's first", peer, ours, faster(20))
            peer, ours = alternate(
                7,
                lambda: open_again(plain, worker),
                lambda: open_after_restart(thin, worker, server),
            )
            row(f"{net.name}, from the store after a restart", peer, ours, faster(3))


if __name__ == "__main__":
    heading("Opening a session", "Plain ONNX Runtime")
    compare(resnet50())
    compare(minilm())
