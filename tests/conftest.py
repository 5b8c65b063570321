import contextlib
import json
import os

import pytest

from harness import Kerfd


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure in CI: {report.longrepr[2]}"


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    for name in ("SERVER", "TOKEN", "TLS_CA", "TLS_CERT", "TLS_KEY"):
        monkeypatch.delenv(f"KERF_{name}", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture
def kerfd(tmp_path):
    """A server of the test's own."""
    with Kerfd(tmp_path / "kerfd") as server:
        yield server


@pytest.fixture(scope="session")
def shared_kerfd(tmp_path_factory):
    """A server for tests that do not look at its state."""
    with Kerfd(tmp_path_factory.mktemp("shared")) as server:
        yield server


@pytest.fixture(scope="session")
def one_slot(tmp_path_factory):
    """A server on which one run keeps all others of its graph waiting."""
    folder = tmp_path_factory.mktemp("one_slot")
    (folder / "config.json").write_text(json.dumps({"limits": {"runs": 1}}))
    with Kerfd(folder, "--config", folder / "config.json") as server:
        yield server


@pytest.fixture
def configured(tmp_path):
    """Starts a server of the test's own, with the given configuration."""
    with contextlib.ExitStack() as servers:

        def start(**config):
            (tmp_path / "config.json").write_text(json.dumps(config))
            flags = ["--config", tmp_path / "config.json"]
            return servers.enter_context(Kerfd(tmp_path / "configured", *flags))

        yield start
