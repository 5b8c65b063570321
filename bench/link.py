"""Linked models: their runs, their start-up and memory, and the link itself."""

from __future__ import annotations

import itertools
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from measure import alternate, heading, row, seconds, speedup
from memory import footprint, footprint_of_forks
from onnx_nets import Net, Side, by_hand, linked, minilm, plain, resnet50
from ort_worker import Worker
from startup import open_again, open_first

import decoder
import onnx_models
from harness import kerf

WORKERS = 8


def time_runs(side: Side, runs: int) -> float:
    """In a new process each time, since where its memory lies changes a session's speed."""
    with Worker() as worker:
        side.open(worker)
        side.time(worker, max(2, runs // 4))
        return min(side.time(worker, runs) for _ in range(5))


def compare_runs(net: Net, runs: int, folder: Path) -> None:
    source = plain(net, folder)
    peer, ours = alternate(15, *(partial(time_runs, it, runs) for it in (source, linked(source))))
    row(net.name, peer, ours)


def compare_decoding(folder: Path) -> None:
    source = decoder.build(folder / "decoder")
    kerf("link", source, "-o", folder / "linked-decoder")

    def time_token(model: Path) -> float:
        return float(decoder.generate(model, tokens=200)["seconds_per_token"])

    peer, ours = alternate(
        9, *(partial(time_token, it) for it in (source, folder / "linked-decoder"))
    )
    row("A token of SmolLM2-135M at 4 bits, in onnxruntime-genai", peer, ours)


def compare_opening(net: Net, folder: Path) -> None:
    source = plain(net, folder)
    sides = source, linked(source), by_hand(source)
    with Worker() as worker:
        for side in sides:
            side.open(worker)
        peer, ours, tuned = alternate(15, *(partial(open_again, side, worker) for side in sides))
    row(net.name, peer, ours, speedup, other_peers=[tuned])
    peer, ours, tuned = alternate(9, *(partial(open_first, side) for side in sides))
    row(f"{net.name}, as a process's first", peer, ours, speedup, other_peers=[tuned])


def compare_memory(work: str, nets: list[Net], folder: Path) -> None:
    sources = [plain(net, folder) for net in nets]

    def of(sides: list[Side]) -> float:
        return footprint([[side] for side in sides] * (WORKERS // len(sides)))

    tuned, ours, untuned = alternate(
        3,
        *(
            partial(of, list(sides))
            for sides in (map(by_hand, sources), map(linked, sources), sources)
        ),
    )
    # A parent can preload only what all its workers serve.
    forked = [footprint_of_forks(sources, WORKERS) for _ in range(3)] if len(nets) == 1 else []
    row(work, tuned, ours, unit="MB", other_peers=[untuned, forked])


def compare_linking(net: Net, folder: Path) -> None:
    source = plain(net, folder).path
    names = (folder / f"{net.name}-copy-{i}" for i in itertools.count())

    def copy() -> float:
        target = next(names)
        took = seconds(lambda: subprocess.run(["cp", source, target], check=True))
        target.unlink()
        return took

    def link() -> float:
        return seconds(lambda: kerf("link", source, "-o", next(names) / "model.onnx"))

    def link_first() -> float:
        with tempfile.TemporaryDirectory(dir=folder) as store:
            os.environ["XDG_DATA_HOME"] = store
            took = link()
        os.environ["XDG_DATA_HOME"] = str(folder / "data")
        return took

    link()
    os.sync()
    peer, ours = alternate(15, copy, link)
    row(f"{net.name}, already compiled", peer, ours)
    peer, ours = alternate(3, copy, link_first)
    row(f"{net.name}, with an empty store", peer, ours)


def main(folder: Path) -> None:
    os.environ["XDG_DATA_HOME"] = str(folder / "data")
    os.environ.pop("KERF_SERVER", None)
    resnet, bert = resnet50(), minilm()
    short = {name: array[:1, :16] for name, array in bert.feeds.items()}

    heading("A run of a linked model", "Plain ONNX Runtime")
    compare_runs(resnet, 4, folder)
    compare_runs(bert._replace(name="MiniLM, 1 x 16", feeds=short), 50, folder)
    compare_runs(bert._replace(name="MiniLM, 8 x 128"), 2, folder)
    tiny = Net("A tiny MLP", onnx_models.mlp(), {"x": onnx_models.floats(1, 40)})
    compare_runs(tiny, 10_000, folder)
    compare_decoding(folder)

    heading("Opening a linked model", "Plain ONNX Runtime", "Tuned by hand")
    compare_opening(resnet, folder)
    compare_opening(bert, folder)

    heading(
        "Memory (PSS) of 8 workers", "Tuned by hand", "Plain ONNX Runtime", "Opened before a fork"
    )
    for net in (resnet, bert._replace(feeds=short)):
        compare_memory(f"One {net.name}", [net], folder)
        variants = [net.variant(seed) for seed in range(WORKERS)]
        compare_memory(f"8 {net.name} variants, each in its own folder", variants, folder)

    heading("`kerf link`", "Copying the file")
    compare_linking(resnet, folder)
    compare_linking(bert, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
