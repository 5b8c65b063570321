"""Starts a kerfd, transforms one net under two model ids, and runs each in its own Caffe2."""

from __future__ import annotations

import contextlib
import http.client
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from daemon import BUILD, kerfd

EXAMPLES = Path(__file__).resolve().parent


def step(title: str, command: list[str | Path], **environment: str) -> None:
    print(f"\n== {title}", flush=True)
    subprocess.run(command, check=True, env={**os.environ, **environment})


def compile_count(address: str) -> str:
    with contextlib.closing(http.client.HTTPConnection(address)) as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    return next(line for line in lines if line.startswith("kerf_graph_compiles_total"))


def main() -> None:
    kerf = BUILD / "bin/kerf"
    net, spec = EXAMPLES / "ranker/predict_net.pbtxt", EXAMPLES / "ranker/spec.json"
    with tempfile.TemporaryDirectory() as scratch, kerfd(Path(scratch, "store")) as daemon:
        server, web = daemon.grpc, daemon.http
        for model_id in ("ranker-eu", "ranker-us"):
            out = Path(scratch, f"{model_id}.pb")
            ids = ["--model-id", model_id, "--weights-version", "1"]
            step(
                f"Transform {model_id}, from shapes alone",
                [kerf, "transform", net, "--spec", spec, "-o", out, *ids],
                KERF_SERVER=server,
            )
            step(
                f"Run {model_id} in a stock Caffe2 process",
                [sys.executable, EXAMPLES / "run_ranker.py", out],
                KERF_SERVER=server,
                LD_LIBRARY_PATH=str(BUILD / "lib/kerf/remote"),
            )
        step("Two models and two processes, one graph", [kerf, "graphs"], KERF_SERVER=server)
        print(compile_count(web))


if __name__ == "__main__":
    main()
