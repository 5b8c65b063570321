"""A stand-in for caffe2.python.onnx.onnxifi. Caffe2 is imported only when it is called."""

from __future__ import annotations

import ctypes
import hashlib
import logging
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kerf._bundle import LIBRARY_DIR
from kerf._client import Client

if TYPE_CHECKING:
    from caffe2.proto.caffe2_pb2 import NetDef, TensorBoundShapes
    from numpy.typing import NDArray

_MOST_INLINE_BYTES = 1024
_log = logging.getLogger("kerf")


def _blobs_taken_by(net: NetDef, written: set[str]) -> set[str]:
    """What the net, or one inside it, may read before writing it."""
    taken: set[str] = set()
    for op in net.op:
        taken.update(name for name in op.input if name not in written)
        for arg in op.arg:
            for inner in [arg.n, *arg.nets] if arg.HasField("n") else arg.nets:
                taken |= _blobs_taken_by(inner, set()) - written
        written.update(op.output)
    return taken


def _fetch(name: str) -> NDArray[Any] | None:
    """None unless the workspace has a tensor of numbers by that name."""
    import numpy as np
    from caffe2.python import workspace

    blob = workspace.C.fetch_blob(name) if workspace.HasBlob(name) else None
    return blob if isinstance(blob, np.ndarray) and blob.dtype != object else None


def _describe_weight(array: NDArray[Any]) -> dict[str, Any]:
    entry = {"dtype": array.dtype.name, "dims": array.shape}
    entry["sha256"] = hashlib.sha256(array.data).hexdigest()
    if array.dtype.kind == "i" and array.nbytes <= _MOST_INLINE_BYTES:
        entry["values"] = array.ravel().tolist()
    return entry


def _lookup_dtypes(net: NetDef) -> dict[str, str]:
    """What Caffe2 takes the inputs of sparse lookups for."""
    dtypes: dict[str, str] = {}
    for op in net.op:
        if op.type.startswith("SparseLengths"):
            dtypes.update(zip(op.input[2 if "Weighted" in op.type else 1 :], ["int64", "int32"]))
    return dtypes


def _describe_inputs(
    net: NetDef, shapes: Mapping[str, Sequence[int]], max_batch_size: int
) -> dict[str, Any]:
    """Caffe2 takes a first dimension for the batch, whether or not it is at its largest."""
    lookups = _lookup_dtypes(net)
    rows = [
        int(dims[0]) for name, dims in shapes.items() if len(dims) and lookups.get(name) != "int64"
    ]
    batch = max_batch_size if max_batch_size in rows or not rows else rows[0]
    largest = max(batch, max_batch_size)
    inputs = {}
    for name, shape in shapes.items():
        dims = [int(dim) for dim in shape]
        if dims[:1] == [batch]:
            dims[0] = largest
        fed = _fetch(name)
        inputs[name] = {
            "dims": dims,
            "dtype": lookups.get(name, "float32") if fed is None else fed.dtype.name,
        }
    return {"max_batch_size": largest, "inputs": inputs}


def _load_onnxifi(remote: bool) -> None:
    """Caffe2 asks for libonnxifi.so by name, and gets one that is loaded already."""
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    if not any(Path(folder, "libonnxifi.so").exists() for folder in folders):
        ctypes.CDLL(str(LIBRARY_DIR / ("remote" if remote else "local") / "libonnxifi.so"))


def onnxifi_caffe2_net(
    pred_net: NetDef,
    input_shapes: Mapping[str, Sequence[int]] | TensorBoundShapes,
    max_batch_size: int = 1,
    max_seq_size: int = 1,
    debug: bool = False,
    use_onnx: bool = True,
    block_list: Iterable[int] | None = None,
    weight_names: Iterable[str] | None = None,
) -> NetDef:
    """Returns the net with Onnxifi ops, ready to run in this process.

    Its graphs live in the kerfd at $KERF_SERVER or, without one, in this process. The weights are
    the blobs of the current workspace in `weight_names`, or else all that the net reads and
    `input_shapes` does not list. `debug` writes each pass's graph into the folder kerf_debug.
    """
    if not isinstance(input_shapes, Mapping):
        input_shapes = {hint.name: hint.shape.dims for hint in input_shapes.shapes}
    taken = _blobs_taken_by(pred_net, set())
    names = taken.intersection(weight_names or taken) - input_shapes.keys()
    arrays = ((name, _fetch(name)) for name in sorted(names))
    spec = {
        **_describe_inputs(pred_net, input_shapes, max_batch_size),
        "max_seq_size": max_seq_size,
        "weights": {name: _describe_weight(array) for name, array in arrays if array is not None},
    }
    remote = bool(os.environ.get("KERF_SERVER"))
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "net.pb"), Path(folder, "out.pb")
        source.write_bytes(pred_net.SerializeToString())
        report = Client().transform(
            source,
            out,
            spec=spec,
            block=block_list or (),
            netdef_payloads=not use_onnx,
            debug="kerf_debug" if debug else "",
        )
        net = type(pred_net).FromString(out.read_bytes())
    for warning in report["warnings"]:
        _log.warning("%s", warning)
    _load_onnxifi(remote)
    return net
