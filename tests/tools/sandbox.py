"""Runs a shell script with a network and processes of its own, which end with it."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BUILD, PATIENCE, ROOT

DEV = Path(os.environ["KERF_DEV"])
UNSHARE = [
    "unshare",
    "--map-root-user",
    "--mount",
    "--net",
    "--pid",
    "--kill-child",
    "--mount-proc",
]


def run_without_the_checkout(script, folder, path, also_hidden=(), **variables):
    """The checkout and the build look empty. `path` are folders to look for programs in first."""
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode != 0:
        pytest.skip("this needs user namespaces")
    hidden = [shlex.quote(str(hidden)) for hidden in (BUILD, ROOT, *also_hidden)]
    prologue = f"""{shlex.join([sys.executable, str(ROOT / "tests/bring_up_loopback.py")])}
for d in {" ".join(hidden)}; do mount -t tmpfs none "$d"; done
"""
    environment = {
        "PATH": ":".join([*map(str, path), "/usr/bin", "/bin", "/usr/sbin"]),
        "HOME": str(folder),
        "ORT_DISABLE_TELEMETRY": "1",
        **{name: str(value) for name, value in variables.items()},
    }
    result = subprocess.run(
        [*UNSHARE, "bash", "-euo", "pipefail", "-c", prologue + script],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout
