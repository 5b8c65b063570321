import pytest

from tuning import Tuned


@pytest.fixture
def tuned(tmp_path, shared_kerfd):
    return lambda model, samples, *flags: Tuned(model, samples, tmp_path, shared_kerfd, *flags)
