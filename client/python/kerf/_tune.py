from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from kerf._client import Client

if TYPE_CHECKING:
    from kerf._samples import Samples


def tune(
    net: str | os.PathLike[str],
    samples: Samples,
    out: str | os.PathLike[str] | None = None,
    *,
    server: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """As Client.tune, on the kerfd at `server`, or else at $KERF_SERVER, or else here."""
    return Client(server).tune(net, samples, out, **options)
