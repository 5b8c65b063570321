import json
from types import SimpleNamespace

import pytest

from harness import Host, Kerfd


@pytest.fixture(scope="session")
def _hosts():
    hosts = {}
    yield hosts
    for host in hosts.values():
        host.close()


def _reused(hosts, library):
    """Importing Caffe2 takes seconds, so one process serves many tests."""
    if library not in hosts or not hosts[library].alive:
        hosts[library] = Host(library)
    hosts[library].reset()
    return hosts[library]


@pytest.fixture
def remote(_hosts, kerfd):
    """Caffe2 with the remote library, on the `kerfd` fixture's server."""
    host = _reused(_hosts, "remote")
    host.setenv(KERF_SERVER=kerfd.address, KERF_TIMEOUT="20")
    yield host
    host.reset()


@pytest.fixture
def local(_hosts):
    """Caffe2 with the local library."""
    return _reused(_hosts, "local")


@pytest.fixture(params=["remote", "local"])
def host(request, _hosts, shared_kerfd):
    """Caffe2 with each of the libraries."""
    host = _reused(_hosts, request.param)
    host.setenv(KERF_SERVER=shared_kerfd.address, KERF_TIMEOUT="20")
    return host


@pytest.fixture
def expendable(_hosts):
    """A Caffe2 that runs nothing itself, and so can fork for nets that may crash it."""
    return _reused(_hosts, "none")


@pytest.fixture(scope="session")
def _narrowed_kerfd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("narrowed")
    backends = [{"name": "fixed", "fixed_shapes": True}, {"name": "netdef", "payload": "netdef"}]
    (folder / "config.json").write_text(json.dumps({"backends": backends}))
    with Kerfd(folder, "--config", folder / "config.json") as server:
        yield server


@pytest.fixture
def narrowed(_hosts, _narrowed_kerfd):
    """A server with the backends "fixed" and "netdef", and a Caffe2 that uses it."""
    host = _reused(_hosts, "remote")
    host.setenv(KERF_SERVER=_narrowed_kerfd.address, KERF_TIMEOUT="20")
    return SimpleNamespace(server=_narrowed_kerfd, host=host)
