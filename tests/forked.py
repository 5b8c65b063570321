"""Runs work that may crash, or that must be in a child, in a forked process."""

import faulthandler
import os
import pickle


def in_fork(work):
    """Its result, from a forked process. None if it fails, or crashes as some kernels do."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            faulthandler.disable()
            with os.fdopen(writer, "wb") as pipe:
                pipe.write(pickle.dumps(work()))
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        result = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(result) if result else None
