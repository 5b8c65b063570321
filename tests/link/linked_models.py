"""Linking models for the tests, and running them as workers do."""

import os
import pickle
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest

from differential import interface
from harness import BUILD, run_kerf
from onnx_models import assert_same, floats, parse, plain_session, save

KERF = BUILD / "bin/kerf"
RELEASES = ["bundled", "newest"]
ROWS = {"x": floats(3, 256)}
IMAGE = {"x": floats(1, 3, 12, 12)}


def python_named_by(variable):
    if variable not in os.environ:
        pytest.skip(f"{variable} names no Python; `make test-link` sets it")
    return os.environ[variable]


def run_in(release, *jobs, under=()):
    """Each job is a model's path and its feeds. `under` is a command that runs the Python."""
    python = sys.executable if release == "bundled" else python_named_by("KERF_PYPI_PYTHON")
    result = subprocess.run(
        [*under, python, Path(__file__).with_name("stock_process.py")],
        input=pickle.dumps([(str(path), feeds) for path, feeds in jobs]),
        env={"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1", "PATH": os.environ["PATH"]},
        capture_output=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr.decode(errors="replace")
    return pickle.loads(result.stdout)


def assert_same_run(linked, plain, tolerance=1e-4):
    assert (linked.get("error"), plain.get("error")) == (None, None)
    assert linked["interface"] == plain["interface"]
    assert_same(linked["outputs"], plain["outputs"], tolerance)


def dense(seed=0, last_seed=None, width=256, **options):
    """Three layers, whose last may be drawn apart."""
    text = """g (float[batch, 256] x) => (float[batch, 64] y) {
        a = MatMul(x, u)  b = Relu(a)  c = MatMul(b, v)  d = Relu(c)  y = MatMul(d, w) }"""
    last = floats(width, 64, seed=100 + (seed if last_seed is None else last_seed))
    return parse(
        text, weights={"u": (256, width), "v": (width, width), "w": last}, seed=seed, **options
    )


def convolutions():
    text = """g (float[n, 3, 12, 12] x) => (float[n, 40, 8, 8] y) {
        a = Conv(x, u)  b = Relu(a)  y = Conv(b, v) }"""
    return parse(text, weights={"u": (48, 3, 3, 3), "v": (40, 48, 3, 3)})


def integers(dtype, *dims):
    info = np.iinfo(dtype)
    return np.random.default_rng(0).integers(info.min // 2, info.max // 2, dims, dtype)


def int8_layer():
    text = """g (float[batch, 256] x) => (float[batch, 128] y) <float step = {0.01}> {
        q, scale, zero = DynamicQuantizeLinear(x)
        i = MatMulInteger(q, w, zero)  f = Cast<to = 1>(i)
        both = Mul(scale, step)  y = Mul(f, both) }"""
    return parse(text, weights={"w": integers(np.int8, 256, 128)})


def four_bit_layer(accuracy_level=4):
    text = f"""g (float[batch, 256] x) => (float[batch, 128] y) {{
        y = com.microsoft.MatMulNBits<K = 256, N = 128, bits = 4, block_size = 32,
                                      accuracy_level = {accuracy_level}>(x, w, scales) }}"""
    weights = {"w": integers(np.uint8, 128, 8, 16), "scales": (1024,)}
    return parse(text, weights=weights, com_microsoft=1)


def parts_in(folder):
    return {path.name: path for path in Path(folder).glob("kerf-parts/*")}


def packed_for(model):
    """The types of the ops that it has packed weights for."""
    entries = [entry for tensor in model.graph.initializer for entry in tensor.external_data]
    return {entry.value.split("+")[0] for entry in entries if entry.key.startswith("prepacked")}


def assert_runs_as(path, source, feeds=ROWS, tolerance=1e-4):
    linked, plain = plain_session(path), plain_session(source)
    assert interface(linked) == interface(plain)
    assert_same(linked.run(None, feeds), plain.run(None, feeds), tolerance)


@dataclass
class Linked:
    source: Path
    path: Path
    stdout: str
    stderr: str

    @property
    def model(self):
        return onnx.load(self.path, load_external_data=False)

    @property
    def ops(self):
        return [node.op_type for node in self.model.graph.node]

    @property
    def parts(self):
        return parts_in(self.path.parent)

    def check(self, feeds=ROWS, tolerance=1e-4):
        assert_runs_as(self.path, self.source, feeds, tolerance)
        return self

    def check_in(self, release, feeds=ROWS, tolerance=1e-4):
        linked, plain = run_in(release, (self.path, feeds), (self.source, feeds))
        assert_same_run(linked, plain, tolerance)
        return linked


def link(model, folder, *flags, name="model.onnx", **options):
    """`model` is a ModelProto, a path, or None for flags that name one."""
    is_proto = isinstance(model, onnx.ModelProto)
    source = save(model, folder.with_name(f"{folder.name}-source") / name) if is_proto else model
    result = run_kerf("link", *filter(None, [source]), "-o", folder / name, *flags, **options)
    assert result.returncode == 0, result.stderr
    return Linked(source, folder / name, result.stdout, result.stderr)


def refusal(*arguments, status=1, **options):
    result = run_kerf(*arguments, **options)
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    return result.stderr


def on_machine(folder, **variables):
    """Options for run_kerf that give it a store of its own."""
    return {"env": {**os.environ, "XDG_DATA_HOME": str(folder / "data"), **variables}}


def with_own_mounts(script, folder):
    """Runs a shell script in `folder`, in a mount namespace of its own."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine allows no mount namespace")
    return subprocess.run(
        [*unshare, "sh", "-ec", f'kerf() {{ {shlex.quote(str(KERF))} "$@"; }}\n{script}'],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=600,
    )
