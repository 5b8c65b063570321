"""Small models for both runtimes, and worker processes that keep running them."""

import json
import os
import select
import subprocess
import sys

import numpy as np
import pytest

from harness import BUILD, PATIENCE, ROOT, kerf
from onnx_models import LIBRARY, parse, transform

NET = """
op { type: "FC" input: ["x", "w", "b"] output: "h" }
op { type: "Relu" input: "h" output: "y" }
name: "net" external_input: ["x", "w", "b"] external_output: "y"
"""
GRAPH = "g (float[n, 32] x) => (float[n, 16] y) { h = Gemm <transB = 1> (x, w, b)  y = Relu(h) }"


def model_id(runtime, seed):
    return f"{runtime}-{seed}"


def deploy(runtime, seed, folder, server):
    """Transforms a model. The service holds the weights of ONNX models, and Caffe2 hosts theirs."""
    folder = folder / model_id(runtime, seed)
    folder.mkdir()
    rng = np.random.default_rng([seed, len(runtime)])
    x, w, b = (rng.standard_normal(dims, "float32") for dims in [(7, 32), (16, 32), 16])
    np.savez(folder / "case.npz", x=x, w=w, b=b, y=np.maximum(x.astype(float) @ w.T + b, 0))
    flags = ["--model-id", folder.name, "--max-batch", 7]
    if runtime == "ort":
        transform(parse(GRAPH, weights={"w": w, "b": b}), folder, server, *flags)
        return folder
    weights = {name: {"dtype": "float32", "dims": v.shape} for name, v in [("w", w), ("b", b)]}
    (folder / "spec.json").write_text(json.dumps({"weights": weights}))
    (folder / "net.pbtxt").write_text(NET)
    flags += ["--spec", folder / "spec.json", "--input", "x=7,32", "--server", server.address]
    kerf("transform", folder / "net.pbtxt", "-o", folder / "thin.pb", *flags)
    return folder


class Worker:
    """See load_process.py."""

    def __init__(self, runtime, folders, server):
        python = sys.executable if runtime == "ort" else os.environ.get("KERF_CAFFE2_PYTHON")
        if python is None:
            pytest.skip("KERF_CAFFE2_PYTHON is not set; run make test-fleet")
        libraries = {"LD_LIBRARY_PATH": str(BUILD / "lib/kerf/remote")}
        self._process = subprocess.Popen(
            [python, ROOT / "tests/fleet/load_process.py", runtime, LIBRARY, *folders],
            env={**os.environ, **libraries, "KERF_SERVER": server.address},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def check(self):
        """Waits until it has run each model again. Returns its runs, all of which were right."""
        print(file=self._process.stdin, flush=True)
        assert select.select([self._process.stdout], [], [], PATIENCE)[0], "the worker hangs"
        counts = json.loads(self._process.stdout.readline() or "null")
        assert counts, "the worker has died"
        assert (counts["wrong"], counts["errors"]) == (0, [])
        return counts["runs"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()
