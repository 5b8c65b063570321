"""Transforms from metadata: against Caffe2's own transformer, and as nets grow."""

from __future__ import annotations

import base64
import ctypes
import functools
import itertools
from typing import Any

from caffe2.python import workspace
from caffe2.python.onnx.onnxifi import onnxifi_caffe2_net
from measure import RpcTimer, alternate, fresh_kerfd, heading, peak, row, seconds, speedup
from synthetic_nets import SHAPES, chain

from harness import BUILD, Host, kerf
from models import Model, corpus_model

BLOCKED = "Sin"


def request_for(model: Model, batch: int | None = None) -> dict[str, Any]:
    batch = batch or model.spec["max_batch_size"]
    return {
        "caffe2_net": base64.b64encode(model.net.SerializeToString()).decode(),
        "max_batch_size": batch,
        "inputs": [
            {"name": name, "dims": [batch, *hint["dims"][1:]]}
            for name, hint in model.spec["inputs"].items()
        ],
        "weights": [{"name": name, **weight} for name, weight in model.spec["weights"].items()],
        "blocked_op_types": [BLOCKED],
    }


def caffe2_transform(model: Model) -> Any:
    return onnxifi_caffe2_net(
        model.net,
        {name: hint["dims"] for name, hint in model.spec["inputs"].items()},
        max_batch_size=model.spec["max_batch_size"],
        use_onnx=False,
        block_list=[i for i, op in enumerate(model.net.op) if op.type == BLOCKED],
    )


def against_caffe2(name: str, model: Model) -> None:
    workspace.ResetWorkspace()
    for blob, weight in model.weights.items():
        workspace.FeedBlob(blob, weight)
    with fresh_kerfd() as (server, folder), RpcTimer("transform", server.address) as timer:
        ours = model.transform("--block-op", BLOCKED, server=server)
        theirs = [op.type for op in caffe2_transform(model).op]
        for kind in ("Onnxifi", BLOCKED):
            assert ours.types.count(kind) == theirs.count(kind), f"the two differ in {kind} ops"
        with Host("local") as host:
            model.verify(host, ours.net, [1])
        command = [*model.write(folder), "-o", folder / "out.pb", "--block-op", BLOCKED]
        request = request_for(model)
        new_bounds = itertools.count(model.spec["max_batch_size"] + 1)
        peer, rpc, whole, unseen = alternate(
            7,
            lambda: seconds(lambda: caffe2_transform(model)),
            lambda: timer.time(request)[0],
            lambda: seconds(lambda: kerf("transform", *command, "--server", server.address)),
            lambda: timer.time(request_for(model, next(new_bounds)))[0],
        )
    row(f"{name}, as an RPC", peer, rpc, speedup)
    row(f"{name}, as a `kerf transform` command", peer, whole, speedup)
    row(f"{name}, as an RPC with bounds that the server has not seen", peer, unseen, speedup)


def first_transform(request: dict[str, Any], peaks: list[float]) -> float:
    """On a new server, which has yet to ask its backend. Also notes how far its memory grows."""
    with fresh_kerfd() as (server, _), RpcTimer("transform", server.address) as timer:
        timer.time(request_for(chain(10)))
        before = peak(server.process.pid)
        (took,) = timer.time(request)
        peaks.append(peak(server.process.pid) - before)
        return took


def main() -> None:
    workspace.GlobalInit(["bench", "--caffe2_log_level=3"])
    ctypes.CDLL(str(BUILD / "bench/accepting/libonnxifi.so"))  # Caffe2 then finds it by its name.
    heading("Transform on a warm server", "Caffe2")
    against_caffe2("DenseNet-121", corpus_model("densenet121"))
    against_caffe2("10,000-op chain", chain(10_000))

    heading("Transform of 100,000 ops", "kerf at 10,000")
    for name, make in SHAPES.items():
        peaks: tuple[list[float], list[float]] = ([], [])
        requests = [request_for(make(size)) for size in (10_000, 100_000)]
        small, large = alternate(
            5, *(functools.partial(first_transform, *pair) for pair in zip(requests, peaks))
        )
        row(f"Time, {name}", small, large)
        row(f"Memory, {name}", *peaks, unit="MB")


if __name__ == "__main__":
    main()
