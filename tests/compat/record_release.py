"""record_release.py CHECKOUT: records what a release writes and offers, beside this file.

$KERF_BUILD is the build of that checkout. Each model is Relu(x w' + b) with weights of its own, and
NumPy gives its answers.
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import interface
import numpy as np

from harness import Kerfd, kerf
from onnx_models import parse, save

GRAPH = """g (float[n, 32] x) => (float[n, 16] y) {
    p = Gemm <transB = 1> (x, w)  h = Add(p, b)  y = Relu(h) }"""
NET = """
op { type: "FC" input: ["x", "w", "b"] output: "h" }
op { type: "Relu" input: "h" output: "y" }
name: "net" external_input: ["x", "w", "b"] external_output: "y"
"""
TOKEN = {"token": "the-search-tenants-token", "tenant": "search", "rights": "admin"}
EVERY_KEY = {
    "backends": [
        {
            "name": "toy",
            "library": "libkerf_toy_backend.so",
            "layout": "foxi",
            "in_process": False,
            "op_types": ["Relu"],
            "dtypes": ["float32"],
            "fixed_shapes": True,
            "max_graph_bytes": 1 << 24,
            "payload": "onnx",
        },
        {"name": "netdef", "payload": "netdef"},
        {"name": "ort", "in_process": True},
    ],
    "retention_seconds": 604800,
    "keepalive_seconds": 30,
    "sync_seconds": 5,
    "log_runs": True,
    "batching": True,
    "limits": {
        "net_bytes": 1 << 27,
        "run_bytes": 1 << 27,
        "ops": 100_000,
        "nesting": 16,
        "rank": 16,
        "weight_bytes": 1 << 30,
        "graph_memory_bytes": 2e9,
        "store_bytes": 3e9,
        "compile_seconds": 120,
        "compile_memory_bytes": 4e9,
        "run_seconds": 60,
        "run_memory_bytes": 1e9,
        "compiles": 2,
        "transforms": 2,
        "runs": 4,
        "queue": 64,
        "calls": 512,
    },
}


def write_json(path, value):
    path.write_text(json.dumps(value, indent=2) + "\n")


def pack(archive, root, *members):
    def anonymous(entry):
        return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(archive, "w:gz") as tar:
        for member in members:
            tar.add(root / member, member, filter=anonymous)


class Models:
    """Transforms models into `folder`. Their sources are in `scratch`."""

    def __init__(self, folder, scratch):
        folder.mkdir()
        self._folder, self._scratch = folder, scratch

    def onnx(self, name, model_id, server, *flags):
        source = save(parse(GRAPH, weights=self._draw(name)), self._scratch / "model.onnx")
        flags = [*flags, "--model-id", model_id, "--max-batch", 8, "--server", server.address]
        kerf("transform", source, "-o", self._folder / f"{name}.onnx", *flags)
        return source

    def caffe2(self, name, *flags, held=False):
        weights = self._draw(name)
        spec = {"max_batch_size": 8, "inputs": {"x": {"dims": [8, 32]}}}
        if held:
            fills = [
                f'op {{ type: "GivenTensorFill" output: "{blob}" '
                f'arg {{ name: "shape" ints: {list(array.shape)} }} '
                f'arg {{ name: "values" floats: {array.ravel().tolist()} }} }}'
                for blob, array in weights.items()
            ]
            init_net, rest = self._scratch / "init.pbtxt", self._folder / f"{name}-init.pb"
            init_net.write_text("\n".join(fills))
            flags += ("--weights", init_net, "--out-weights", rest)
        else:
            spec["weights"] = {blob: {"dims": array.shape} for blob, array in weights.items()}
        write_json(self._scratch / "spec.json", spec)
        (self._scratch / "net.pbtxt").write_text(NET)
        flags += ("--spec", self._scratch / "spec.json", "--model-id", name)
        kerf("transform", self._scratch / "net.pbtxt", "-o", self._folder / f"{name}.pb", *flags)

    def _draw(self, name):
        rng = np.random.default_rng(list(name.encode()))
        x, w, b = (rng.standard_normal(dims, "float32") for dims in [(3, 32), (16, 32), 16])
        y = np.maximum(x.astype(float) @ w.T + b, 0).astype("float32")
        np.savez(self._folder / f"{name}.npz", x=x, w=w, b=b, y=y)
        return {"w": w, "b": b}


def fill_store(out, scratch):
    """Returns the names of both tenants."""
    models, names = Models(out / "models", scratch), {}
    with Kerfd(scratch) as server:
        models.onnx("ranker-1", "ranker", server)
        source = models.onnx("ranker-2", "ranker", server)
        (out / "models/ranker-2-source.onnx").write_bytes(source.read_bytes())
        models.onnx("cut", "cut", server, "--block-op", "Add")
        models.caffe2("held", "--server", server.address, held=True)
        models.caffe2("awaiting", "--server", server.address)
        models.caffe2("acquired")
        interface.run_in_caffe2(out / "models", ["acquired"], "remote", server)
        names["default"] = interface.names(server)
        assert server.stop() == 0
    write_json(out / "tokens.json", {"tokens": [TOKEN]})
    os.environ["KERF_TOKEN"] = TOKEN["token"]
    with Kerfd(scratch, "--tokens", out / "tokens.json") as server:
        models.onnx("tenants-ranker", "ranker", server)
        names[TOKEN["tenant"]] = interface.names(server)
        assert server.stop() == 0
    pack(out / "store.tar.gz", scratch, "store")
    return names


def record(checkout, scratch):
    out = Path(__file__).with_name(kerf("--version").split()[1])
    out.mkdir()  # What has been released is never recorded again.
    write_json(out / "names.json", fill_store(out, scratch))
    write_json(out / "config.json", EVERY_KEY)
    write_json(out / "flags.json", interface.flags())
    write_json(out / "headers.json", interface.install_headers(scratch / "prefix"))
    with Kerfd(scratch / "new") as server:
        write_json(out / "metrics.json", interface.metrics(server))
    # Packed, so that no formatter or refactoring reaches them.
    pack(out / "examples.tar.gz", checkout / "examples", "backend", "cpp")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(sys.argv[1]), Path(folder))
