from __future__ import annotations

import fcntl
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from kerf._client import Client


def link(
    net: str | os.PathLike[str] | None,
    out: str | os.PathLike[str],
    *,
    server: str | None = None,
    **options: Any,
) -> None:
    """As Client.link, with the kerfd at `server`, or else at $KERF_SERVER, or else with none."""
    Client(server).link(net, out, **options)


class LinkedFolder:
    """A folder for one session's linked model.

    It is among the store's scratch folders, where hard links reach it, and where kerf removes it
    once no process holds its lock.
    """

    def __init__(self) -> None:
        data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
        scratch = Path(data, "kerf", "scratch")
        try:
            scratch.mkdir(parents=True, exist_ok=True)
            folder = tempfile.mkdtemp(dir=scratch)
        except OSError:  # `kerf link` does without a store too, and says so.
            folder = tempfile.mkdtemp()
        self.path = Path(folder)
        self._owner = os.getpid()
        self._lock = os.open(folder, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def remove(self) -> None:
        os.close(self._lock)
        if os.getpid() == self._owner:  # A forked child shares it.
            shutil.rmtree(self.path, ignore_errors=True)
