"""Uploading 1 GiB of weights."""

from __future__ import annotations

import hashlib
import os
import tempfile

from measure import RpcTimer, alternate, fresh_kerfd, heading, row, seconds

SIZE = 1 << 30


def hash_and_write(weight: bytes) -> float:
    with tempfile.NamedTemporaryFile(buffering=0) as file:

        def work() -> None:
            hashlib.sha256(weight)
            assert file.write(weight) == SIZE
            os.fsync(file.fileno())

        return seconds(work)


def main() -> None:
    weight = os.urandom(SIZE)
    with_digest: list[float] = []

    def upload() -> float:
        with fresh_kerfd() as (server, _), RpcTimer("upload", server.address) as timer:
            hashing, sending = timer.time(SIZE)
        with_digest.append(hashing + sending)
        return sending

    peer, ours = alternate(5, lambda: hash_and_write(weight), upload)
    heading("Upload", "SHA-256 and a synced write")
    row("1 GiB", peer, ours)
    row("The same, and the client's own SHA-256 before it", peer, with_digest)


if __name__ == "__main__":
    main()
