"""The runtime client, through ctypes. native.cc has the declarations."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Iterator, Mapping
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


# Before each string.
_LENGTH = struct.Struct("<I")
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


def _packed_strings(name: str, strings: NDArray[Any]) -> Iterator[bytes]:
    for element in strings.flat:
        if not isinstance(element, (str, bytes)):
            raise InvalidArgumentError(f"input {name!r} has {element!r} among its strings")
        encoded = element.encode(errors="surrogateescape") if isinstance(element, str) else element
        yield _LENGTH.pack(len(encoded)) + encoded


def _lend(name: str, value: ArrayLike, kept: list[NDArray[Any]]) -> _Array:
    """The result points into an array that it adds to `kept`."""
    array = np.asarray(value)
    if array.dtype.kind in "OSTU":
        # NumPy's own strings would lose their trailing NULs.
        strings = np.asarray(value, object)
        dtype, packed = "object", np.frombuffer(b"".join(_packed_strings(name, strings)), np.uint8)
    else:
        dtype = array.dtype.name
        packed = array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
    kept.append(packed)
    dims = (c_int64 * array.ndim)(*array.shape)
    return _Array(
        _c_string(name), dtype.encode(), dims, array.ndim, packed.ctypes.data, packed.nbytes
    )


def _copy(lent: _Array) -> NDArray[Any]:
    array = np.empty(lent.dims[: lent.rank], lent.dtype.decode())
    if array.dtype != object:
        ctypes.memmove(array.ctypes.data, lent.data, lent.size)
        return array
    packed, end = ctypes.string_at(lent.data, lent.size), 0
    for index in np.ndindex(array.shape):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(packed, end)[0]
        array[index] = packed[start:end].decode(errors="surrogateescape")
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
        kept: list[NDArray[Any]] = []
        lent = (_Array * len(inputs))(*(_lend(name, value, kept) for name, value in inputs.items()))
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
