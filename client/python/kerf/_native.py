"""The runtime client, through ctypes. native.cc has the declarations."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Mapping
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import TYPE_CHECKING, Any

import numpy as np

from kerf._bundle import LIBRARY_DIR
from kerf._errors import InvalidArgumentError, error_for

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


class _Array(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("dims", POINTER(c_int64)),
        ("rank", c_size_t),
        ("data", c_void_p),
        ("size", c_size_t),
    )


_OnOutput = CFUNCTYPE(None, POINTER(_Array))
_OnError = CFUNCTYPE(None, c_int, c_char_p)


@functools.lru_cache(maxsize=None)
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(LIBRARY_DIR / "libkerf_python.so"))
    library.KerfOpen.restype = c_void_p
    library.KerfClose.argtypes = [c_void_p]
    texts, arrays = (c_char_p, c_char_p, c_char_p), (POINTER(_Array), c_size_t)
    library.KerfRun.argtypes = (c_void_p, *texts, *arrays, _OnOutput, _OnError)
    return library


def _c_string(text: str) -> bytes:
    if "\0" in text:
        raise InvalidArgumentError(f"{text!r} has a NUL in it")
    return text.encode()


def _packed(value: ArrayLike) -> NDArray[Any]:
    array = np.asarray(value)
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


def _lend(name: str, array: NDArray[Any]) -> _Array:
    dims = (c_int64 * array.ndim)(*array.shape)
    dtype = array.dtype.name.encode()
    return _Array(_c_string(name), dtype, dims, array.ndim, array.ctypes.data, array.nbytes)


def _copy(lent: _Array) -> NDArray[Any]:
    array = np.empty(lent.dims[: lent.rank], lent.dtype.decode())
    ctypes.memmove(array.ctypes.data, lent.data, lent.size)
    return array


class Runner:
    """Keeps a connection between runs. Threads can share one, and it survives a fork."""

    def __init__(self) -> None:
        self._handle = _library().KerfOpen()
        self._close = _library().KerfClose

    def __del__(self) -> None:
        self._close(self._handle)

    def run(
        self, server: str, model: str, version: str, inputs: Mapping[str, ArrayLike]
    ) -> dict[str, NDArray[Any]]:
        arrays = {name: _packed(value) for name, value in inputs.items()}
        lent = (_Array * len(arrays))(*(_lend(name, array) for name, array in arrays.items()))
        outputs: dict[str, NDArray[Any]] = {}
        failures: list[BaseException] = []

        def on_output(output: Any) -> None:
            try:
                outputs[output.contents.name.decode()] = _copy(output.contents)
            except BaseException as error:  # ctypes would print it and go on.
                failures.append(error)

        def on_error(code: int, message: bytes) -> None:
            failures.append(error_for(code, message.decode(errors="backslashreplace")))

        texts = [_c_string(text) for text in (server, model, version)]
        callbacks = _OnOutput(on_output), _OnError(on_error)
        _library().KerfRun(self._handle, *texts, lent, len(lent), *callbacks)
        if failures:
            raise failures[0]
        return outputs
