from __future__ import annotations


class KerfError(Exception):
    """Any failure of kerf's. It is raised itself for a fault in kerf, a backend or the store."""


class InvalidArgumentError(KerfError, ValueError):
    """A net, an option or an input is wrong, or beyond its bounds."""


class NotFoundError(KerfError, LookupError):
    """There is no such file, model or version."""


class AccessError(KerfError, PermissionError):
    """The token is missing, unknown or lacks the right, or a file may not be opened."""


class LimitError(KerfError):
    """A limit on time, memory, space or load was reached. The message names it."""


class UnavailableError(KerfError, ConnectionError):
    """The server cannot be reached, or cannot reach its store."""


# By the numbers of gRPC's status codes.
_CLASSES: dict[int, type[KerfError]] = {
    3: InvalidArgumentError,
    4: LimitError,
    5: NotFoundError,
    7: AccessError,
    8: LimitError,
    14: UnavailableError,
    16: AccessError,
}


def error_for(code: int, message: str) -> KerfError:
    return _CLASSES.get(code, KerfError)(message)
