from __future__ import annotations

import os
import tempfile
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kerf._bundle import LIBRARY_DIR
from kerf._client import Client
from kerf._link import LinkedFolder

if TYPE_CHECKING:
    import onnxruntime


def _link_into(folder: Path, model: str | os.PathLike[str] | bytes, server: str | None) -> str:
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        if isinstance(model, bytes):
            file.write(model)
            file.flush()
            model = file.name
        Client(server).link(model, folder / "model.onnx", kernels=True)
    return str(folder / "model.onnx")


def session(
    model: str | os.PathLike[str] | bytes,
    sess_options: onnxruntime.SessionOptions | None = None,
    *,
    server: str | None = None,
    link: bool = False,
    **arguments: Any,
) -> onnxruntime.InferenceSession:
    """An ONNX Runtime session for a thin model, on the kerfd at `server` or else at $KERF_SERVER.

    `sess_options` are changed to that end. They and the other arguments go to InferenceSession.

    With `link`, any ONNX model is linked with kerf's kernels, and then runs in this process.
    That needs no server.
    """
    import onnxruntime

    options = sess_options or onnxruntime.SessionOptions()
    try:
        options.get_session_config_entry("kerf.server")
    except RuntimeError:  # Options that were here before have the ops, and would refuse them again.
        options.register_custom_ops_library(str(LIBRARY_DIR / "libkerf_ort_ops.so"))
    options.add_session_config_entry("kerf.server", server or "")
    if link:
        folder = LinkedFolder()
        try:
            linked = onnxruntime.InferenceSession(
                _link_into(folder.path, model, server), options, **arguments
            )
        except BaseException:
            folder.remove()
            raise
        # A session opens its file again when its providers change.
        weakref.finalize(linked, folder.remove)
        return linked

    return onnxruntime.InferenceSession(model, options, **arguments)
