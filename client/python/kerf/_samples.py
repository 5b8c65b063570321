from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Union

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    Arrays = Mapping[str, ArrayLike]
    Samples = Union[str, os.PathLike[str], Arrays, Sequence[Arrays]]


def _save(arrays: Arrays, path: Path) -> Path:
    """As numpy.savez, whose own arguments, such as "file", an input may be named like."""
    import numpy as np

    with zipfile.ZipFile(path, "w") as archive:
        for name, value in arrays.items():
            array = np.asarray(value)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array.astype(str) if array.dtype == object else array)
    return path


def save_samples(samples: Samples, scratch: Path) -> Path:
    """Returns what --samples takes."""
    if isinstance(samples, (str, os.PathLike)):
        return Path(samples)
    if isinstance(samples, Mapping):
        return _save(samples, scratch / "samples.npz")
    (scratch / "samples").mkdir()
    for index, request in enumerate(samples):
        _save(request, scratch / "samples" / f"{index:09}.npz")
    return scratch / "samples"
