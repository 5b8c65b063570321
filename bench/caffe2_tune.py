"""The row of tune.py that needs Caffe2. Its argument is a folder of weights and samples."""

from __future__ import annotations

import json
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from caffe2_runs import turn
from measure import THREADS, alternate, cosine, fresh_kerfd, row, speedup
from resnet_layers import Layer, resnet50_layers

from harness import Host, kerf
from models import make_model, op

IN_CAFFE2: dict[str, tuple[str, dict[str, int]]] = {
    "BatchNormalization": ("SpatialBN", {"is_test": 1}),
    "GlobalAveragePool": ("AveragePool", {"global_pooling": 1}),
    "Add": ("Sum", {}),
    "Gemm": ("FC", {}),
}


def in_caffe2(layer: Layer) -> Any:
    kind, arguments = IN_CAFFE2.get(layer.op, (layer.op, {}))
    if layer.kernel:
        arguments = {"kernel": layer.kernel, "stride": layer.stride, "pad": layer.kernel // 2}
    return op(kind, layer.inputs, layer.output, **arguments)


def main(folder: Path) -> None:
    os.environ.update(OMP_NUM_THREADS=str(THREADS), MKL_NUM_THREADS=str(THREADS))
    ops, weights = list(map(in_caffe2, resnet50_layers())), dict(np.load(folder / "weights.npz"))
    model = make_model(ops, {"image": ["b", 3, 224, 224]}, ["logits"], weights, max_batch=1)
    flags = ["--weights", model.write_init_net(folder)]
    recipe = folder / "caffe2.json"
    with fresh_kerfd() as (server, _), Host("remote") as remote, Host("local") as local:
        limit = ["--samples", folder / "samples", "--min-cosine", 0.999]
        kerf("tune", *model.write(folder), *flags, *limit, "-o", recipe, "--server", server.address)
        remote.setenv(KERF_SERVER=server.address)
        model.load(remote, model.transform(*flags, "--recipe", recipe, server=server).net)
        model.load(local, model.net)
        worst = min(
            cosine(
                *(
                    host.run("model", {"image": image}, ["logits"])["logits"]
                    for host in (remote, local)
                )
            )
            for image in np.load(folder / "unseen.npy")
        )
        peer, ours = alternate(9, *(partial(turn, host, "model", 5) for host in (local, remote)))
    (choice,) = json.loads(recipe.read_text())["partitions"]
    work = f"ResNet-50 from Caffe2, against its own ops: {choice['engine']} {choice['precision']}"
    row(f"{work}, cosine {worst:.5f}", peer, ours, speedup)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
