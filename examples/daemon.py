"""A kerfd for the length of an example."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

BUILD = Path(os.environ.get("KERF_BUILD", Path(__file__).resolve().parents[1] / "build"))


class Daemon(NamedTuple):
    grpc: str
    http: str
    pid: int


@contextlib.contextmanager
def kerfd(store: Path) -> Iterator[Daemon]:
    """Listens on free ports."""
    flags = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--store", str(store)]
    with subprocess.Popen(
        [BUILD / "bin/kerfd", *flags], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stderr is not None
            line = server.stderr.readline()
            addresses = re.search(r'grpc="(.*)" http="(.*)"', line)
            if addresses is None:
                sys.exit(line)
            yield Daemon(addresses[1], addresses[2], server.pid)
        finally:
            server.terminate()
            server.communicate()
