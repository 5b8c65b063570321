"""Builds kerf into the wheel. That needs only micromamba and make, which installs the rest."""

from __future__ import annotations

import os
import subprocess
import sysconfig
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BundleHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("kerf cannot be installed as editable; use 'pip install .'")
        self._prefix = tempfile.TemporaryDirectory()
        # pip isolates this process through these, which would break conda's own Python.
        variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
        command = [
            "make",
            "install",
            "COMPONENT=runtime",
            f"PREFIX={self._prefix.name}",
            "DESTDIR=",
        ]
        subprocess.run(command, cwd=self.root, env=variables, check=True)
        build_data["force_include"][self._prefix.name] = "kerf/bundle"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._prefix.cleanup()
