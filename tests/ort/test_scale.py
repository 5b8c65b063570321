"""Many graphs on one server. The benchmarks have the times."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from harness import children
from onnx_models import assert_same, floats, parse
from rpc_client import Rpc, without_weights

LINUX_MAPPING_LIMIT, WEIGHTS = 65_530, 1_000
ROW = floats(1, 1024)


def test_graphs_with_more_weights_than_a_process_can_map_are_all_in_memory(kerfd):
    # Sum's inputs are mapped each, though equal ones have one file.
    names = [f"w{index}" for index in range(WEIGHTS)]
    text = f"g (float[n, 1024] x) => (float[n, 1024] y) {{ y = Sum(x, own, {', '.join(names)}) }}"
    shared = dict.fromkeys(names, np.ones(1024, "float32"))
    rpc, count = Rpc(kerfd), LINUX_MAPPING_LIMIT // WEIGHTS + 2

    def deploy(index):
        model = parse(text, weights={**shared, "own": np.full(1024, index, "float32")})
        rpc.deploy(str(index), *without_weights(model), max_batch_size=1)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(deploy, range(count)))
    for index in range(count):
        assert_same(rpc.run(str(index), {"x": ROW}), [ROW + WEIGHTS + index], tolerance=1e-5)
    assert kerfd.metric("kerf_graphs") == kerfd.compiles == count
    maps = [Path(f"/proc/{pid}/maps").read_text() for pid in children(kerfd, "runner")]
    assert sum(each.count("/parts/") for each in maps) > LINUX_MAPPING_LIMIT
    assert "backend_restarting" not in kerfd.log
