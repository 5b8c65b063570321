import json
import tarfile
from pathlib import Path

import numpy as np
import pytest


class Release:
    """What record_release.py wrote."""

    def __init__(self, folder):
        self.folder, self.models = folder, folder / "models"

    def read(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())

    def unpack(self, name, destination):
        with tarfile.open(self.folder / f"{name}.tar.gz") as tar:
            # The filter "data" would make read-only files writable.
            tar.extractall(destination, filter="tar")

    def case(self, model):
        """An input, and its right answer."""
        arrays = np.load(self.models / f"{model}.npz")
        return arrays["x"], arrays["y"]


@pytest.fixture(scope="session", params=["0.1.0"])
def release(request):
    return Release(Path(__file__).with_name(request.param))
