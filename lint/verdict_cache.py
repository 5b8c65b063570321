"""Remembers what clang-tidy has passed, by all that its verdict depends on."""

from __future__ import annotations

import functools
import hashlib
import os
import subprocess
import time
from pathlib import Path

from compilations import Compilation

UNUSED_LIFETIME_SECONDS = 30 * 24 * 3600


@functools.lru_cache(maxsize=None)
def _digest_at(path: str, _modified: int) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _digest(path: str) -> str:
    return _digest_at(path, os.stat(path).st_mtime_ns)


class VerdictCache:
    """An empty file for each pass. Its name holds no path of a checkout, so all share them."""

    def __init__(self, folder: Path, root: Path, build: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._root, self._build = folder, root, build
        scripts = sorted(Path(__file__).parent.glob("*.py"))
        self._tools = [
            subprocess.check_output(["clang-tidy", "--version"], text=True),
            *(_digest(str(script)) for script in scripts),
        ]

    def key(self, compilation: Compilation) -> str:
        """Covers whole files, since a comment can turn a check off."""
        files = [*compilation.inputs, *self._configurations(compilation)]
        lines = [*self._tools, str(compilation.source), compilation.compiler, *compilation.flags]
        lines += sorted(self._portable(f"{_digest(path)} {path}") for path in files)
        return hashlib.sha256(self._portable("\n".join(lines)).encode()).hexdigest()

    def has(self, key: str) -> bool:
        try:
            os.utime(self._folder / key)
        except FileNotFoundError:
            return False
        return True

    def add(self, key: str) -> None:
        (self._folder / key).touch()

    def forget_unused(self) -> None:
        for path in self._folder.iterdir():
            if path.stat().st_mtime < time.time() - UNUSED_LIFETIME_SECONDS:
                path.unlink(missing_ok=True)

    def _configurations(self, compilation: Compilation) -> list[str]:
        """A header's names are judged by the configuration of its own folder."""
        ours = [Path(path) for path in compilation.inputs if path.startswith(f"{self._root}/")]
        places = {folder / ".clang-tidy" for path in ours for folder in path.parents}
        return [str(place) for place in places if self._root in place.parents and place.exists()]

    def _portable(self, text: str) -> str:
        return text.replace(str(self._build), "<build>").replace(str(self._root), "<root>")
