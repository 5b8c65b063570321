import os
import subprocess
import sys

import pytest

from harness import BUILD, PATIENCE

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def wheel():
    (path,) = (BUILD / "dist").glob("*.whl")
    return path


@pytest.fixture(scope="session")
def site(tmp_path_factory, wheel):
    """A folder into which pip has installed the wheel."""
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, wheel]
    subprocess.run(command, check=True, timeout=PATIENCE)
    return folder


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    """The prefix that the archive holds."""
    folder = tmp_path_factory.mktemp("unpacked")
    (archive,) = (BUILD / "dist").glob("*.tar.gz")
    subprocess.run(["tar", "xf", archive, "-C", folder], check=True, timeout=PATIENCE)
    (prefix,) = folder.iterdir()
    return prefix
