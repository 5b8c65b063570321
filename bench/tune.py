"""What `kerf tune` chooses, against plain ONNX Runtime, its quantizer and plain OpenVINO."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import onnx
import openvino
from huggingface_hub import hf_hub_download
from measure import (
    THREADS,
    alternate,
    cosine,
    fresh_kerfd,
    heading,
    multiple,
    row,
    seconds,
    speedup,
)
from onnx import helper, numpy_helper
from onnx_nets import Side, minilm
from onnxruntime.quantization import quantize_dynamic
from ort_worker import Worker
from real_samples import Request, photographs, texts
from resnet_layers import resnet50_layers
from safetensors.numpy import load_file

import onnx_models
from harness import BUILD, Kerfd, kerf

ROUNDS, ROUND_SECONDS = 11, 0.2


class Case(NamedTuple):
    name: str
    source: Path
    samples: Path
    unseen: list[Request]
    flags: tuple[str, ...] = ()

    @property
    def plain(self) -> Side:
        return Side(str(self.source), self.unseen[0])


class Tuned(NamedTuple):
    side: Side
    engine: str
    choice: str
    seconds: float


def make_case(name: str, model: Path, requests: list[Request], *flags: str) -> Case:
    """Half of the requests are the samples."""
    samples = model.parent / name / "samples"
    samples.mkdir(parents=True)
    for index, request in enumerate(requests[::2]):
        np.savez(samples / f"{index:04}.npz", **request)
    return Case(name, model, samples, requests[1::2], flags)


def resnet50(folder: Path) -> Case:
    """Also writes what caffe2_tune.py reads."""
    stored = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    weights = {name: array for name, array in stored.items() if array.ndim > 0}
    nodes = []
    for op, inputs, output, kernel, stride in resnet50_layers():
        window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4}
        attributes = window if kernel else {"transB": 1} if op == "Gemm" else {}
        nodes.append(helper.make_node(op, inputs, [output], output, **attributes))
    model = onnx_models.parse("g (float[1, 3, 224, 224] image) => (float[1, 1000] logits) {}")
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    case = make_case("ResNet-50", onnx_models.save(model, folder / "resnet.onnx"), photographs(128))
    np.savez(case.samples.with_name("weights.npz"), **weights)
    np.save(case.samples.with_name("unseen.npy"), [request["image"] for request in case.unseen])
    return case


def tune(case: Case, server: Kerfd, *flags: str) -> Tuned:
    folder = case.samples.with_name("_".join(["tuned", *flags]))
    folder.mkdir()
    recipe, out, where = folder / "recipe.json", folder / "model.onnx", ("--server", server.address)
    command = [BUILD / "bin/kerf", "tune", case.source, "--samples", case.samples, "-o", recipe]
    command += [*case.flags, *flags, *where]
    took = seconds(lambda: subprocess.run(command, check=True, stdout=sys.stderr))
    if "--link" in flags:
        kerf("link", case.source, "--recipe", recipe, "-o", out)
    else:
        kerf("transform", case.source, *case.flags, "--recipe", recipe, "-o", out, *where)
    (chosen,) = json.loads(recipe.read_text())["partitions"]
    exact = f" with {len(chosen['exact'])} ops exact" if chosen["exact"] else ""
    library = None if "--link" in flags else str(onnx_models.LIBRARY)
    side = Side(str(out), case.unseen[0], library)
    return Tuned(side, chosen["engine"], f"{chosen['engine']} {chosen['precision']}{exact}", took)


def worst_cosine(case: Case, side: Side, worker: Worker) -> float:
    return min(
        cosine(*(worker.call("run", each.path, request)[0] for each in (side, case.plain)))
        for request in case.unseen
    )


def after_a_pause(turn: Callable[[], float]) -> float:
    time.sleep(0.1)  # The last engine's threads still spin.
    return turn()


def race(
    case: Case, sides: list[Side], *others: Callable[[int], float]
) -> tuple[list[list[float]], list[float]]:
    """The times of the source, the sides and the others, and each side's worst cosine."""
    with Worker() as worker:
        for side in (case.plain, *sides):
            side.open(worker)
        cosines = [worst_cosine(case, side, worker) for side in sides]
        runs = 2 + int(ROUND_SECONDS / case.plain.time(worker, 2))
        turns = [partial(side.time, worker, runs) for side in (case.plain, *sides)]
        turns += [partial(other, runs) for other in others]
        return alternate(ROUNDS, *(partial(after_a_pause, turn) for turn in turns)), cosines


def with_a_limit(text_cases: list[Case], images: Case, server: Kerfd) -> None:
    quantized = text_cases[0].source.with_name("quantized.onnx")
    quantize_dynamic(text_cases[0].source, quantized)
    against_quantizer, durations = [], []
    heading("Tuned to a limit: the choice, and the worst unseen cosine", "Plain ONNX Runtime")
    for case in text_cases:
        ways = {"thin": (), "linked": ("--link",)}
        tuned = [tune(case, server, "--min-cosine", "0.99", *flags) for flags in ways.values()]
        sides = [Side(str(quantized), case.unseen[0]), *(each.side for each in tuned)]
        (plain, peer, *times), (theirs, *cosines) = race(case, sides)
        for way, each, ours, worst in zip(ways, tuned, times, cosines):
            row(f"{case.name}, {way}: {each.choice}, {worst:.4f}", plain, ours, speedup)
            against_quantizer.append(
                (f"{case.name}, {way}; its cosine is {theirs:.4f}", peer, ours)
            )
            durations.append(f"{each.seconds:.0f} s")
    each = tune(images, server, "--min-cosine", "0.999")
    (plain, ours), (worst,) = race(images, [each.side])
    row(f"{images.name}, thin: {each.choice}, {worst:.5f}", plain, ours, speedup)
    script = Path(__file__).with_name("caffe2_tune.py")
    subprocess.run([os.environ["KERF_CAFFE2_PYTHON"], script, images.samples.parent], check=True)
    heading("The same models against ONNX Runtime's quantizer", "`quantize_dynamic`")
    for work, peer, ours in against_quantizer:
        row(work, peer, ours, multiple)
    print(f"\nTuning MiniLM took {', '.join(durations)}, and ResNet-50 {each.seconds:.0f} s.")


def plain_openvino(case: Case) -> Callable[[int], float]:
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": THREADS,
        "ENABLE_HYPER_THREADING": True,
    }
    request = openvino.compile_model(case.source, "CPU", settings).create_infer_request()
    request.infer(case.unseen[0])
    return lambda runs: seconds(lambda: [request.infer(case.unseen[0]) for _ in range(runs)]) / runs


def without_a_limit(cases: list[Case], server: Kerfd) -> None:
    heading("No limit, thin: the choice", "The faster", "Plain ONNX Runtime", "Plain OpenVINO")
    for case in cases:
        tuned = tune(case, server)
        (ort, ours, vino), _ = race(case, [tuned.side], plain_openvino(case))
        best = min(ort, vino, key=median)
        row(f"{case.name}: {tuned.engine}", best, ours, multiple, other_peers=[ort, vino])


def main() -> None:
    with fresh_kerfd() as (server, folder):
        os.environ["KERF_SERVER"] = server.address
        net = minilm()
        source = folder / "minilm.onnx"
        onnx.save(net.model, source)
        text_cases = [
            make_case(
                f"MiniLM at {batch} x {length}", source, texts(count, batch, length), *net.flags
            )
            for count, batch, length in [(512, 1, 16), (64, 8, 128)]
        ]
        images = resnet50(folder)
        with_a_limit(text_cases, images, server)
        without_a_limit([*text_cases, images], server)


if __name__ == "__main__":
    main()
