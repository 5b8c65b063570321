"""The programs and libraries that the wheel carries, laid out as `make install` does."""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

_PREFIX = Path(__file__).parent / "bundle"
LIBRARY_DIR = _PREFIX / "lib/kerf"
KERF = _PREFIX / "bin/kerf"


def _become(program: Path) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and so would the program.
    os.execv(program, [str(program), *sys.argv[1:]])


def kerf_main() -> NoReturn:
    _become(KERF)


def kerfd_main() -> NoReturn:
    _become(_PREFIX / "bin/kerfd")
