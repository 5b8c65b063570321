"""What a call through kerfd costs: large, tiny, and many at once."""

from __future__ import annotations

import base64
import contextlib
from pathlib import Path

import numpy as np
from measure import RpcTimer, alternate, fresh_kerfd, heading, row, seconds
from onnx_nets import Net, Side, both_sides, minilm, resnet50
from ort_worker import Worker

import onnx_models
from harness import Kerfd

WORKERS = 8


def steady(side: Side, worker: Worker) -> float:
    side.run(worker)  # The other side's threads spin on for a while, and the caches are its.
    return side.time(worker, 4)


def one_at_a_time(name: str, plain: Side, thin: Side) -> None:
    with Worker() as own, Worker() as client:
        plain.open(own)
        thin.open(client)
        peer, ours = alternate(15, lambda: steady(plain, own), lambda: steady(thin, client))
    row(f"{name}, against a session in the same process", peer, ours)


def runs_per_second(side: Side, workers: list[Worker], runs: int = 3) -> float:
    def work() -> None:
        for worker in workers:
            worker.start("time", side.path, side.feeds, runs)
        for worker in workers:
            worker.finish()

    return runs * len(workers) / seconds(work)


def all_at_once(name: str, plain: Side, thin: Side) -> None:
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(Worker()) for _ in range(WORKERS)]
        for worker in workers:
            for side in (plain, thin):
                side.open(worker, threads=1)  # With more workers than cores, one each is fastest.
                side.run(worker)
        peer, ours = alternate(
            7, lambda: runs_per_second(plain, workers), lambda: runs_per_second(thin, workers)
        )
    row(f"{name}, {WORKERS} workers at once, against {WORKERS} sessions", peer, ours, unit="runs/s")


def tiny(server: Kerfd, folder: Path) -> None:
    x = np.arange(16, dtype=np.float32)
    model = onnx_models.parse("g (float[16] x) => (float[16] y) { y = Relu(x) }")
    _, thin = both_sides(Net("tiny", model, {"x": x}), server, folder)
    request = {
        "model_name": "tiny:0",
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [16]}],
        "raw_input_contents": [base64.b64encode(x.tobytes()).decode()],
    }
    with contextlib.ExitStack() as stack:
        (port,) = stack.enter_context(RpcTimer("echo", "127.0.0.1:0")).read()
        echo = stack.enter_context(RpcTimer("infer", f"127.0.0.1:{port:.0f}"))
        kerfd = stack.enter_context(RpcTimer("infer", server.address))
        worker = stack.enter_context(Worker())
        thin.open(worker)
        peer, from_ort, from_grpc = alternate(
            15,
            lambda: echo.time(request)[0],
            lambda: thin.time(worker, 1000),
            lambda: kerfd.time(request)[0],
        )
    row("One Relu from ONNX Runtime in Python, against a gRPC echo in C++", peer, from_ort)
    row("The same from the echo's own client", peer, from_grpc)


def main() -> None:
    heading("Calls through `kerfd`", "Peer")
    with fresh_kerfd() as (server, folder):
        tiny(server, folder)
        for name, net in [("ResNet-50", resnet50()), ("MiniLM at 8 x 128", minilm())]:
            plain, thin = both_sides(net, server, folder)
            one_at_a_time(name, plain, thin)
            all_at_once(name, plain, thin)


if __name__ == "__main__":
    main()
