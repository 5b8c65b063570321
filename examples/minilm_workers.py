"""Four workers serve MiniLM, first each with its own copy and then from one kerfd."""

from __future__ import annotations

import multiprocessing
import os
import subprocess
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from daemon import BUILD, kerfd

WORKERS = 4


def serve(model: Path, thin: bool, requests: Connection) -> None:
    options = onnxruntime.SessionOptions()
    if thin:
        options.register_custom_ops_library(str(BUILD / "lib/kerf/libkerf_ort_ops.so"))
    session = onnxruntime.InferenceSession(model, options)
    while (ids := requests.recv()) is not None:
        feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        requests.send(session.run(None, feeds)[0])


def megabytes(pid: int | None) -> float:
    """The proportional set size, which counts shared pages once, of a process and its children."""
    process = Path(f"/proc/{pid}")
    own = float((process / "smaps_rollup").read_text().split("Pss:")[1].split()[0]) * 1024 / 1e6
    children = " ".join(path.read_text() for path in process.glob("task/*/children"))
    return own + sum(megabytes(int(child)) for child in children.split())


def run_workers(model: Path, server_pid: int | None = None) -> tuple[list[Any], float]:
    """Sends each worker a batch of 8 x 128 tokens. Returns the answers, and the memory in use."""
    context = multiprocessing.get_context("spawn")
    workers, answers = [], []
    for seed in range(WORKERS):
        ours, theirs = context.Pipe()
        worker = context.Process(target=serve, args=(model, bool(server_pid), theirs), daemon=True)
        worker.start()
        theirs.close()
        workers.append((worker, ours))
        ours.send(np.random.default_rng(seed).integers(0, 30_000, (8, 128)))
        answers.append(ours.recv())
    memory = sum(megabytes(worker.pid) for worker, _ in workers)
    memory += megabytes(server_pid) if server_pid else 0
    for worker, requests in workers:
        requests.send(None)
        worker.join()
    return answers, memory


def main() -> None:
    from huggingface_hub import hf_hub_download  # Here, so that the workers do not load it.

    model = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    expected, plain_memory = run_workers(model)
    with tempfile.TemporaryDirectory() as folder, kerfd(Path(folder, "store")) as server:
        os.environ["KERF_SERVER"] = server.grpc
        thin = Path(folder, "thin.onnx")
        bounds = ["--max-batch", "32", "--max-seq", "256", "--model-id", "minilm"]
        subprocess.run([BUILD / "bin/kerf", "transform", model, "-o", thin, *bounds], check=True)
        answers, shared_memory = run_workers(thin, server.pid)
    np.testing.assert_allclose(answers, expected, atol=1e-4)
    print("The answers agree.")
    print(f"{WORKERS} workers on their own: {plain_memory:5.0f} MB")
    print(f"{WORKERS} workers and a kerfd:  {shared_memory:5.0f} MB")


if __name__ == "__main__":
    main()
