"""A build's compile commands, each with the files that it reads."""

from __future__ import annotations

import json
import shlex
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Sequence

# clang-tidy defines __clang_analyzer__ by this, and headers may look for it.
AS_CLANG_TIDY = ("-Xclang", "-setup-static-analyzer")


@dataclass(frozen=True)
class Compilation:
    source: Path
    directory: Path
    compiler: str
    flags: tuple[str, ...]
    inputs: tuple[str, ...] = ()


def read_compilations(build: Path) -> list[Compilation]:
    compilations = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        compiler, *flags = shlex.split(entry["command"])
        for option in ("-o", "-c"):
            at = flags.index(option)
            del flags[at : at + 2]
        source, directory = Path(entry["file"]), Path(entry["directory"])
        compilations.append(Compilation(source, directory, compiler, tuple(flags)))
    return compilations


def write_database(folder: str, compilations: Sequence[Compilation], *more_flags: str) -> Path:
    entries = [
        {
            "directory": str(each.directory),
            "file": str(each.source),
            "arguments": [each.compiler, *each.flags, *more_flags, "-c", str(each.source)],
        }
        for each in compilations
    ]
    path = Path(folder, "compile_commands.json")
    path.write_text(json.dumps(entries))
    return path


def with_inputs(compilations: Sequence[Compilation], jobs: int) -> list[Compilation]:
    """Raises CalledProcessError if a source cannot be preprocessed."""
    with tempfile.TemporaryDirectory() as folder:
        database = write_database(folder, compilations, *AS_CLANG_TIDY)
        command = ["clang-scan-deps", "-format", "experimental-full", "-j", str(jobs)]
        listing = subprocess.check_output([*command, "-compilation-database", str(database)])
    scanned = []
    for index, unit in enumerate(json.loads(listing)["translation-units"]):
        (scan,) = unit["commands"]
        assert Path(scan["input-file"]) == compilations[index].source
        scanned.append(replace(compilations[index], inputs=tuple(sorted(set(scan["file-deps"])))))
    assert len(scanned) == len(compilations)
    return scanned
