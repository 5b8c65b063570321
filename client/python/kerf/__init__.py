"""Links, tunes and transforms ONNX models and Caffe2 nets, and runs their graphs in kerfd.

Importing and using this package loads no protobuf or gRPC into the process.
"""

from kerf._bundle import LIBRARY_DIR
from kerf._caffe2 import onnxifi_caffe2_net
from kerf._client import Client
from kerf._errors import (
    AccessError,
    InvalidArgumentError,
    KerfError,
    LimitError,
    NotFoundError,
    UnavailableError,
)
from kerf._link import link
from kerf._session import session
from kerf._tune import tune

__all__ = [
    "LIBRARY_DIR",
    "AccessError",
    "Client",
    "InvalidArgumentError",
    "KerfError",
    "LimitError",
    "NotFoundError",
    "UnavailableError",
    "link",
    "onnxifi_caffe2_net",
    "session",
    "tune",
]
