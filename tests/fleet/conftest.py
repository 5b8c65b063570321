import contextlib
import os
import sys

import pytest
from servers import AWS_VARIABLES, Fleet, SeaweedFS

from harness import ROOT

sys.path.append(str(ROOT / "tests/ort"))


@pytest.fixture(autouse=True)
def _static_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in AWS_VARIABLES.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with SeaweedFS(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def fleet(s3, tmp_path):
    with contextlib.ExitStack() as servers:
        yield Fleet(s3, tmp_path, servers)
