"""libkerf_ort_ops.so in other people's processes."""

import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

import onnx_models
from harness import BUILD, PATIENCE, Kerfd, run_kerf, wait_until
from onnx_models import LIBRARY, floats, mlp, parse, plain_session, save, thin_session
from test_limits import COUNTER, FOREVER


def output_of(command, server):
    # ONNX Runtime's wheels would report to their maker, on a thread that does not survive a fork.
    environment = {**os.environ, "KERF_SERVER": server.address, "ORT_DISABLE_TELEMETRY": "1"}
    result = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=PATIENCE
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_it_exports_one_function_and_brings_no_runtime_of_its_own():
    dynamic = subprocess.check_output(["readelf", "-W", "-d", "--dyn-syms", LIBRARY], text=True)
    needed = re.findall(r"NEEDED.*\[(.*)\]", dynamic)
    assert "libc.so.6" in needed
    assert [
        name for name in needed if re.search(r"grpc|protobuf|absl|stdc|onnx|ssl|crypto", name)
    ] == []
    assert re.findall(r"(?:GLOBAL|WEAK|UNIQUE) +DEFAULT +\d+ (\S+)", dynamic) == [
        "RegisterCustomOps"
    ]


@pytest.mark.parametrize("packages", ["conda-forge", "pypi"])
@pytest.mark.parametrize(
    "steps",
    [
        "grpc open run grpc",
        "open run grpc run",
        "fork open run grpc",
        "open fork run",
        "open run fork run fork open run",
        "grpc open run fork run",
    ],
)
def test_a_worker(packages, steps, transform):
    python = os.environ["KERF_PYPI_PYTHON"] if packages == "pypi" else sys.executable
    thin = transform(mlp(), "--block", 1)
    script = Path(__file__).with_name("worker_process.py")
    versions = output_of(
        [python, script, LIBRARY, thin.source, thin.path, *steps.split()], thin.server
    )
    assert len(versions.split()) == 2 ** steps.count("fork")
    assert versions.startswith("1.24") == (packages == "conda-forge")


def test_a_cpp_worker(transform):
    thin = transform(mlp())
    printed = output_of([BUILD / "tests/kerf_cpp_worker", LIBRARY, thin.path], thin.server)
    expected = plain_session(mlp()).run(None, {"x": np.ones((2, 40), np.float32)})
    onnx_models.assert_same([np.array(printed.split(), np.float32).reshape(2, 30)], expected)


def test_a_session_holds_a_lease_and_rides_through_a_restart(kerfd, tmp_path, monkeypatch):
    monkeypatch.setenv("KERF_TIMEOUT", "1")
    thin = onnx_models.transform(mlp(), tmp_path, kerfd)
    session, feeds = thin.session(), {"x": floats(2, 40)}
    before = session.run(None, feeds)
    assert kerfd.metric("kerf_graph_leases") == 1
    kerfd.kill()
    for attempt in (lambda: session.run(None, feeds), thin.session):
        with pytest.raises(Exception, match=f"kerf: cannot reach kerfd at {kerfd.address}"):
            attempt()
    kerfd.start()
    onnx_models.assert_same(session.run(None, feeds), before)


def test_a_server_without_the_weights_says_how_to_upload_them(transform, kerfd):
    with pytest.raises(Exception, match=r"lacks weight 'w'.*run 'kerf transform MODEL.onnx"):
        thin_session(transform(mlp()).path, kerfd)


def test_a_model_transformed_without_a_server_runs_on_one_with_that_store(tmp_path):
    result = run_kerf("transform", save(mlp(), tmp_path / "m.ONNX"), "-o", tmp_path / "thin.onnx")
    assert "holds 2 weights of 13.7 KiB" in result.stderr
    with Kerfd(tmp_path, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", bare=True) as server:
        feeds = {"x": floats(2, 40)}
        actual = thin_session(tmp_path / "thin.onnx", server).run(None, feeds)
    onnx_models.assert_same(actual, plain_session(mlp()).run(None, feeds))


@pytest.mark.parametrize(
    ("contents", "flags", "message"),
    [
        (b"", (), "is not an ONNX model"),
        (mlp().SerializeToString()[:500], (), "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", (), "Git LFS pointer"),
        (mlp().SerializeToString(), ("--weights", "init.pb"), "--weights is for Caffe2 nets"),
        (mlp().SerializeToString(), ("--keep-edge-ops",), "are for Caffe2 nets"),
        (mlp().SerializeToString(), ("--block", 3), "the net has 3 ops"),
    ],
    ids=range(6),
)
def test_a_wrong_file_or_flag_is_named(contents, flags, message, tmp_path):
    (tmp_path / "model.onnx").write_bytes(contents)
    result = run_kerf("transform", tmp_path / "model.onnx", "-o", tmp_path / "thin.onnx", *flags)
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr


def test_other_threads_run_while_a_session_waits_for_its_server(kerfd, tmp_path):
    thin = onnx_models.transform(mlp(), tmp_path, kerfd)
    kerfd.kill()
    # Only a thread that runs during the wait can start the server that ends it.
    starter = threading.Timer(0.5, kerfd.start)
    starter.start()
    try:
        thin.check({"x": floats(2, 40)})
    finally:
        starter.join()


@pytest.mark.parametrize("setting", ["variable", "entry"])
def test_a_run_ends_at_its_timeout_and_the_server_stops_it(setting, kerfd, tmp_path, monkeypatch):
    thin = onnx_models.transform(parse(COUNTER), tmp_path, kerfd)
    monkeypatch.setenv("KERF_SERVER", kerfd.address)
    monkeypatch.setenv("KERF_TIMEOUT", "1000")
    monkeypatch.setenv("KERF_RUN_TIMEOUT", "1" if setting == "variable" else "1000")
    options = ort.SessionOptions()
    options.register_custom_ops_library(str(LIBRARY))
    if setting == "entry":
        options.add_session_config_entry("kerf.run_timeout", "1")
    session = ort.InferenceSession(thin.path, options)
    with pytest.raises(Exception, match="longer than KERF_RUN_TIMEOUT"):
        session.run(None, FOREVER)
    wait_until(lambda: "the caller gave up on the run" in kerfd.log)
    assert session.run(None, {"n": np.array(1)}) == [1]
    kerfd.kill()
    with pytest.raises(Exception, match="longer than KERF_RUN_TIMEOUT"):
        session.run(None, {"n": np.array(1)})
    monkeypatch.setenv("KERF_RUN_TIMEOUT", "soon")
    with pytest.raises(Exception, match="KERF_RUN_TIMEOUT is 'soon', but must be a positive"):
        thin.session()
