import pytest

from fused import Fused


@pytest.fixture
def fuse(tmp_path, shared_kerfd):
    return lambda model: Fused(model, tmp_path, shared_kerfd)
