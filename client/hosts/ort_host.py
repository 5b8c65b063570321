"""kerf-ort-host.py JOB.json: runs a model in this Python's ONNX Runtime for `kerf verify`.

See cli/verify/host.h.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime


def read(tensor: dict[str, Any]) -> Any:
    if "strings" in tensor:
        return np.array(tensor["strings"], object).reshape(tensor["dims"])
    return np.fromfile(tensor["file"], tensor["dtype"]).reshape(tensor["dims"])


def tensors_of(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A map is its keys and its values."""
    if isinstance(value, dict):
        value = [np.array(list(value)), np.array(list(value.values()))]
    if isinstance(value, list):
        for i, element in enumerate(value):
            yield from tensors_of(f"{name}[{i}]", element)
    elif value is not None:
        yield name, np.asarray(value)


def write(name: str, array: Any, file: str) -> dict[str, Any]:
    is_text = array.dtype.kind in "OU"
    Path(file).write_bytes(repr(array.tolist()).encode() if is_text else array.tobytes())
    dtype = "" if is_text else array.dtype.name
    return {"name": name, "dtype": dtype, "dims": array.shape, "file": file}


def work(job: dict[str, Any]) -> None:
    Path(job["runtime"]).write_text(f"onnxruntime-{onnxruntime.__version__}")
    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2 if job["vary"] else 1
    options.enable_cpu_mem_arena = not job["vary"]
    if "library" in job:
        options.register_custom_ops_library(job["library"])
    session = onnxruntime.InferenceSession(job["net"], options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    for run in job["runs"]:
        values = session.run(names, {tensor["name"]: read(tensor) for tensor in run["inputs"]})
        tensors = [pair for name, value in zip(names, values) for pair in tensors_of(name, value)]
        outputs = [write(*pair, f"{run['outputs']}-{i}") for i, pair in enumerate(tensors)]
        Path(run["outputs"]).write_text(json.dumps(outputs))


if __name__ == "__main__":
    try:
        work(json.loads(Path(sys.argv[1]).read_bytes()))
    except Exception as error:  # ONNX Runtime's have no other base.
        sys.exit(" ".join(str(error).split()))
