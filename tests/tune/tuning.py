"""Samples, recipes, and judging what they give."""

import json
from pathlib import Path

import numpy as np
import onnx

from harness import run_kerf
from onnx_models import floats, parse, plain_session, save, transform

CPU_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
HAS_VNNI = bool({"avx512_vnni", "avx_vnni"} & CPU_FLAGS)
HAS_BF16 = "avx512_bf16" in CPU_FLAGS
INT8 = "int8" if HAS_VNNI else "int8-reduced"


def layers(count=2, width=64, seed=0, **weights):
    """Products with a Tanh after each."""
    ops = [f"p{i} = MatMul(h{i}, w{i})  h{i + 1} = Tanh(p{i})" for i in range(count)]
    drawn = {
        f"w{i}": floats(width, width, seed=100 * seed + i) / np.float32(np.sqrt(width))
        for i in range(count)
    }
    text = f"g (float[batch, {width}] h0) => (float[batch, {width}] h{count}) {{ {' '.join(ops)} }}"
    return parse(text, weights={**drawn, **weights})


def rows(count=32, width=64, seed=1):
    return {"h0": floats(count, width, seed=seed)}


def save_samples(samples, folder):
    """Arrays become one file, and a list of requests a folder."""
    if isinstance(samples, Path):
        return samples
    if isinstance(samples, dict):
        np.savez(folder / "samples.npz", **samples)
        return folder / "samples.npz"
    (folder / "samples").mkdir()
    for index, request in enumerate(samples):
        np.savez(folder / "samples" / f"{index}.npz", **request)
    return folder / "samples"


def run_tune(model, samples, folder, *flags):
    source = save(model, folder / "model.onnx") if isinstance(model, onnx.ModelProto) else model
    samples = save_samples(samples, folder)
    return run_kerf("tune", source, "--samples", samples, "-o", folder / "recipe.json", *flags)


def cosine(first, second):
    first, second = (array.ravel().astype(float) for array in (first, second))
    return first @ second / np.linalg.norm(first) / np.linalg.norm(second)


def error(actual, expected):
    return np.abs(actual - expected).max() / np.abs(expected).max()


class Tuned:
    """A model and its recipe, which a test may edit as a user could."""

    def __init__(self, model, samples, folder, server, *flags):
        self.folder, self.server = folder, server
        self.source, self.path = save(model, folder / "model.onnx"), folder / "recipe.json"
        self.result = run_tune(self.source, samples, folder, "--server", server.address, *flags)
        assert self.result.returncode == 0, self.result.stderr
        self.recipe = json.loads(self.path.read_text())
        self.plain = plain_session(self.source)

    @property
    def candidates(self):
        """By "engine precision". Those that leave ops exact come last, and have a "*" too."""
        return {
            f"{each['engine']} {each['precision']}{'*' * bool(each['exact_ops'])}": each
            for each in self.recipe["measured"]["candidates"]
        }

    def choose(self, precision, engine="ort", exact=()):
        for partition in self.recipe["partitions"]:
            partition.update(engine=engine, precision=precision)
            partition["exact"] = [{"weight": name} for name in exact]
        self.path.write_text(json.dumps(self.recipe))
        return self

    def transform(self, *flags):
        flags = ("--recipe", self.path, *flags)
        return transform(self.source, self.folder / "thin", self.server, *flags)

    def run(self, command, *flags):
        return run_kerf(command, self.source, "--recipe", self.path, *flags)

    def link(self, *flags):
        out = self.folder / "linked/model.onnx"
        result = self.run("link", "-o", out, *flags)
        assert result.returncode == 0, result.stderr
        return out
