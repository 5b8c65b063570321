"""Measures the figures that docs/deployment.md sizes a fleet with."""

import contextlib
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

from servers import AWS_VARIABLES, Fleet, SeaweedFS, free_port

from onnx_models import floats, mlp, parse, thin_session, transform
from rpc_client import Rpc, without_weights

ROWS = {"x": floats(1, 40)}
MEMORY = "process_resident_memory_bytes"


def seconds(work, *args):
    start = time.perf_counter()
    work(*args)
    return time.perf_counter() - start


def median_of(count, work, *args):
    return statistics.median(seconds(work, *args) for _ in range(count))


def deep_model(width=500):
    """200 ops and 100 weights, which by default have 1 MB each."""
    layers = " ".join(f"h{i} = MatMul(x{i}, w{i}) x{i + 1} = Tanh(h{i})" for i in range(100))
    text = f"g (float[n, {width}] x0) => (float[n, {width}] x100) {{ {layers} }}"
    return parse(text, weights={f"w{i}": (width, width) for i in range(100)})


def measure_tiers(fleet, folder):
    first = fleet.replica()
    idle = first.metric(MEMORY) + first.metric("kerf_child_resident_memory_bytes")
    print(f"an idle replica, with its children: {idle / 1e6:.0f} MB")
    thin = transform(deep_model(), folder / "deep", first)
    stored = sum(o["Size"] for o in fleet.objects().values())
    print(f"100 MB model in the bucket: {stored / 1e6:.0f} MB")
    print(f"  in memory: {first.metric('kerf_resident_bytes') / 1e6:.0f} MB")
    replicas = [first, *(fleet.replica() for _ in range(3))]
    for replica in replicas[1:]:
        thin_session(thin.path, replica)
    times = [re.search(r'event=(compiled|loaded).*seconds="(.*)"', r.log)[2] for r in replicas]
    print(f"  compile and upload: {times[0]} s; from the bucket: {sorted(times[1:])[1]} s")
    print(f"  on a new replica's disk: {replicas[1].metric('kerf_stored_bytes') / 1e6:.0f} MB")
    first.stop()
    first.start()
    thin_session(thin.path, first)
    print("  from disk:", re.search(r'event=loaded.*seconds="(.*)"', first.log)[1], "s")


def measure_proxy(fleet, folder):
    replicas = [fleet.replica() for _ in range(2)]
    proxy = fleet.proxy(replicas)
    thin = transform(mlp(), folder / "small", proxy, "--model-id", "small")
    owner = max(replicas, key=lambda replica: replica.compiles)
    for name, server in [("direct", owner), ("through nginx", proxy)]:
        session = thin_session(thin.path, server)
        print(f"a small run, {name}: {median_of(3000, session.run, None, ROWS) * 1e6:.0f} us")
    before = owner.metric(MEMORY)
    leases = [thin.session() for _ in range(300)]
    print(f"a lease through nginx: {(owner.metric(MEMORY) - before) / len(leases) / 1e3:.0f} kB")
    owner.kill()
    print(f"the first run after a kill: {seconds(session.run, None, ROWS) * 1e3:.0f} ms")


def measure_names(fleet, folder, count=100):
    writer = fleet.replica()
    model = deep_model(width=20)
    for index in range(count):
        transform(model, folder / "names", writer, "--model-id", f"m{index}")
    reader = fleet.replica()
    before = reader.metric(MEMORY)
    took = seconds(reader.graphs)
    each = (reader.metric(MEMORY) - before) / count
    print(f"a name of 200 ops: {each / 1e3:.0f} kB, and {took / count * 1e3:.1f} ms to read")


def measure_latency(fleet, folder):
    os.environ["LINK_LATENCY"] = "0.03"
    fleet.link(port := free_port())
    model = deep_model()
    _, weights = without_weights(model)
    replica = fleet.replica(port=port)
    took = seconds(Rpc(replica).upload, weights)
    print(f"with 30 ms to the bucket, uploading 100 weights of 1 MB: {took:.2f} s")
    thin = transform(model, folder, replica)
    took = seconds(thin_session, thin.path, fleet.replica(port=port))
    print(f"  a new replica's first session: {took:.2f} s")


def main():
    os.environ.update(AWS_VARIABLES)
    with tempfile.TemporaryDirectory() as root, SeaweedFS(Path(root)) as s3:
        for measure in (measure_tiers, measure_proxy, measure_names, measure_latency):
            with contextlib.ExitStack() as servers:
                (folder := Path(root) / measure.__name__).mkdir()
                measure(Fleet(s3, folder, servers), folder)


if __name__ == "__main__":
    main()
