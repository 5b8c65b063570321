"""Two thousand variants of MiniLM, with memory for a tenth. The arguments are other counts."""

from __future__ import annotations

import hashlib
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import onnx
from catalog import print_table
from onnx_nets import minilm

from harness import Kerfd
from onnx_models import assert_same, floats, plain_session
from rpc_client import Rpc, without_weights


class Variants:
    """They differ in one weight, as those of Net.variant do."""

    def __init__(self) -> None:
        net = minilm()
        self._feeds = {name: value[:1, :16].copy() for name, value in net.feeds.items()}
        self._stripped, self._weights = without_weights(net.model)
        self._last = last = net.last_weight()
        self._digest = hashlib.sha256(last.raw_data).hexdigest()
        del self._weights[self._digest]
        # As an input, so that one plain session gives the answers of all.
        as_input = onnx.helper.make_tensor_value_info(last.name, last.data_type, last.dims)
        net.model.graph.input.append(as_input)
        self._plain = plain_session(net.model)

    def _weight(self, index: int) -> Any:
        return 0.05 * floats(*self._last.dims, seed=index)

    def deploy(self, rpc: Rpc, index: int) -> None:
        own = self._weight(index).tobytes()
        digest = hashlib.sha256(own).hexdigest()
        stripped = self._stripped.replace(self._digest.encode(), digest.encode())
        weights = {**self._weights, digest: own}
        rpc.deploy(f"minilm-{index}", stripped, weights, max_batch_size=32, max_seq_size=256)

    def call(self, rpc: Rpc, index: int) -> float:
        start = time.perf_counter()
        answer = rpc.run(f"minilm-{index}", self._feeds)
        taken = time.perf_counter() - start
        feeds = {**self._feeds, self._last.name: self._weight(index)}
        assert_same(answer, self._plain.run(None, feeds))
        return taken


def budget_for(count: int, variants: Variants, folder: Path) -> int:
    with Kerfd(folder) as server:
        sizes = []
        for index in range(2):
            variants.deploy(Rpc(server), index)
            sizes.append(server.metric("kerf_resident_bytes"))
    return int(sizes[0] + (count - 1) * (sizes[1] - sizes[0]))


def main(few: int = 200, many: int = 2_000) -> None:
    variants = Variants()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        budget = budget_for(many // 10, variants, folder / "trial")
        config = folder / "config.json"
        config.write_text(json.dumps({"limits": {"graph_memory_bytes": budget}}))
        with Kerfd(folder / "kerfd", "--config", config) as server:
            title = f"MiniLM variants, with a budget of {budget / 1e6:,.0f} MB"
            print_table(title, server, variants, few, many)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
