import functools

import pytest

import onnx_models


@pytest.fixture
def transform(tmp_path, shared_kerfd):
    """Transforms a model on the shared server."""
    return lambda model, *flags: onnx_models.transform(model, tmp_path, shared_kerfd, *flags)


@pytest.fixture
def shapes(shared_kerfd):
    return functools.partial(_shapes, shared_kerfd)


def _shapes(server, path, *flags):
    return onnx_models.shapes(path, server, *flags)
