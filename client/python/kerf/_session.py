from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from kerf._bundle import LIBRARY_DIR

if TYPE_CHECKING:
    import onnxruntime


def session(
    model: str | os.PathLike[str] | bytes,
    sess_options: onnxruntime.SessionOptions | None = None,
    *,
    server: str | None = None,
    **arguments: Any,
) -> onnxruntime.InferenceSession:
    """An ONNX Runtime session for a thin model, on the kerfd at `server` or else at $KERF_SERVER.

    `sess_options` are changed to that end. They and the other arguments go to InferenceSession.
    """
    import onnxruntime

    options = sess_options or onnxruntime.SessionOptions()
    try:
        options.get_session_config_entry("kerf.server")
    except RuntimeError:  # Options that were here before have the ops, and would refuse them again.
        options.register_custom_ops_library(str(LIBRARY_DIR / "libkerf_ort_ops.so"))
    options.add_session_config_entry("kerf.server", server or "")
    return onnxruntime.InferenceSession(model, options, **arguments)
