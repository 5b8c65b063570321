"""What one caller cannot do to a server: overload it, exhaust it, or crash it."""

import base64
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import BUILD, PATIENCE, run_kerf, wait_until
from onnx_models import floats, mlp, parse, save, transform

# Runs for as many rounds as it is told.
COUNTER = """g (int64 n) => (float y) <float zero = {0}> {
    y = Loop(n, "", zero) <body = b (int64 i, bool go, float s) => (bool on, float t) {
      on = Identity(go)  t = Cos(s) }> }"""
FOREVER = {"n": np.array(2**62)}
INFER = "inference.GRPCInferenceService/ModelInfer"

PAIR = "g (int64[n] a, int64[n] b) => (int64[m] y)"
HAZARDS = [
    (PAIR + "{ y = Div(a, b) }", {"a": [6], "b": [3]}, {"a": [6], "b": [0]}, "divided by zero"),
    (PAIR + "{ y = Mod(a, b) }", {"a": [6], "b": [-1]}, {"a": [-(2**63)], "b": [-1]}, "overflow"),
    (
        PAIR + "{ y = Gather(a, b) }",
        {"a": [6], "b": [-1]},
        {"a": [6], "b": [1]},
        "out of data bounds",
    ),
    (
        "g (int64[n, m] a, int64[1] k) => (int64[n, j] y) { y, i = TopK(a, k) }",
        {"a": [[1, 2]], "k": [1]},
        {"a": np.zeros((0, 2), np.int64), "k": [1]},
        "TopK cannot take an empty tensor",
    ),
    (
        PAIR
        + """{ c = Constant<value = bool {1}>()  d = Sub(b, a)  y = If(c) <
            then_branch = t () => (int64[m] p) { p = Div(a, d) },
            else_branch = e () => (int64[m] p) { p = Neg(a) }> }""",
        {"a": [6], "b": [3]},
        {"a": [6], "b": [6]},
        "divided by zero",
    ),
]


@pytest.mark.parametrize(("text", "good", "bad", "message"), HAZARDS, ids=range(len(HAZARDS)))
def test_data_that_would_crash_a_kernel_fails_its_run(text, good, bad, message, kerfd, tmp_path):
    thin = transform(parse(text), tmp_path, kerfd)
    with pytest.raises(Exception, match=message):
        thin.session().run(None, {name: np.array(value) for name, value in bad.items()})
    assert thin.check({name: np.array(value) for name, value in good.items()}).ops == ["Onnxifi"]


def test_a_run_has_a_cap_on_memory(configured, tmp_path):
    server = configured(limits={"run_memory_bytes": 10 << 20})
    text = "g (int64[1] n) => (float y) { a = ConstantOfShape(n)  y = ReduceSum<keepdims=0>(a) }"
    thin = transform(parse(text), tmp_path, server)
    with pytest.raises(Exception, match=r"limit is 10.0 MiB \(limits.run_memory_bytes\)"):
        thin.session().run(None, {"n": np.array([3 << 20])})
    thin.check({"n": np.array([2 << 20])})


def endless_request(model_id):
    tensor = {"name": "n", "datatype": "INT64", "shape": []}
    raw = [base64.b64encode(FOREVER["n"].tobytes()).decode()]
    return {"model_name": f"{model_id}:0", "inputs": [tensor], "raw_input_contents": raw}


def test_a_run_ends_at_the_callers_deadline_or_at_the_servers(configured, tmp_path):
    server = configured(limits={"runs": 1, "run_seconds": 3})
    thin = transform(parse(COUNTER), tmp_path, server, "--model-id", "m")
    result = server.grpcurl(INFER, request=endless_request("m"), flags=["-max-time", "0.5"])
    assert "DeadlineExceeded" in result.stderr
    wait_until(lambda: "the caller gave up on the run" in server.log)
    with pytest.raises(Exception, match=r"took more than 3 seconds \(limits.run_seconds\)"):
        thin.session().run(None, FOREVER)
    thin.check({"n": np.array(3)})


@pytest.mark.parametrize("limits", [{"runs": 1, "queue": 1}, {"calls": 2}], ids=str)
def test_overload_is_refused_early_while_health_checks_answer(limits, configured, tmp_path):
    server = configured(limits=limits)
    transform(parse(COUNTER), tmp_path, server, "--model-id", "m")
    command = [
        "grpcurl",
        "-plaintext",
        "-d",
        json.dumps(endless_request("m")),
        server.address,
        INFER,
    ]
    callers = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(3)]
    try:
        wait_until(lambda: any(caller.poll() is not None for caller in callers))
        (refused,) = [caller for caller in callers if caller.poll() is not None]
        assert f"in progress (limits.{next(iter(limits))})" in refused.stderr.read()
        assert "SERVING" in server.grpcurl("grpc.health.v1.Health/Check").stdout
        assert "true" in server.grpcurl("inference.GRPCInferenceService/ServerLive").stdout
        assert server.get("/healthz") == "ok\n"
    finally:
        for caller in callers:
            caller.kill()
            caller.communicate()
    wait_until(lambda: server.log.count("CANCELLED") == 2)


def test_sigterm_finishes_a_running_call_and_exits_0(configured, tmp_path, monkeypatch):
    monkeypatch.setenv("KERF_TIMEOUT", "5")
    server = configured(limits={"runs": 1, "queue": 0, "run_seconds": 4})
    session = transform(parse(COUNTER), tmp_path, server).session()
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(session.run, None, FOREVER) for _ in range(2)]
        wait_until(lambda: "overloaded" in server.log)
        server.process.terminate()
        wait_until(lambda: server.metric("kerf_graph_leases") == 0)
        with pytest.raises(OSError, match="503"):
            server.get("/readyz")
        assert sum("limits.run_seconds" in str(run.exception()) for run in runs) == 1
    assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("ops", 2, "limit of 2 ops"),
        ("net_bytes", 100, "the limit is 100"),
        ("rank", 1, "'x' has 2 dimensions; the limit is 1"),
        ("weight_bytes", 7000, "weight 'w' has 8000 bytes; the limit is 7000"),
        ("nesting", 0, "nested more than 0 deep"),
        ("store_bytes", 9000, "the store is full"),
    ],
)
def test_a_limit_is_named_with_its_setting(setting, value, message, configured, tmp_path):
    server = configured(limits={setting: value})
    source = save(parse(COUNTER) if setting == "nesting" else mlp(), tmp_path / "m.onnx")
    result = run_kerf("transform", source, "-o", tmp_path / "t.onnx", "--server", server.address)
    assert result.returncode == 1
    assert message in result.stderr
    assert f"(limits.{setting})" in result.stderr


def test_a_run_request_has_a_limit(configured, tmp_path):
    server = configured(limits={"run_bytes": 16_000})
    with pytest.raises(Exception, match=r"16160 bytes; .* is 16000 \(limits.run_bytes\)"):
        transform(mlp(), tmp_path, server).session().run(None, {"x": floats(101, 40)})
    thin = transform(mlp(), tmp_path, server, "--max-batch", 101).check({"x": floats(90, 40)})
    assert (thin.ops, "(limits.run_bytes)" in thin.stderr) == (["Onnxifi"], True)
    wide = parse("g (float[n, 5000] x) => (float[n, 5000] y) { y = Neg(x) }")
    thin = transform(wide, tmp_path, server).check({"x": floats(1, 5000)})
    assert "even its smallest inputs pass" in thin.reasons["Neg"]


def test_a_long_chain_needs_no_deep_stack(transform):
    ops = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(30_000))
    thin = transform(
        parse(f"g (float[2] v0) => (float[2] v30000) {{ {ops} }}"), "--block-op", "Neg"
    )
    assert len(thin.report["host_ops"]) == 30_000


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"limits": {"opps": 1}}, "limits: unknown key 'opps'"),
        ({"limits": {"rank": 33}}, '"rank" can be at most 32'),
        ({"limits": {"runs": 0}}, "takes whole numbers from 1"),
        ({"backends": [{"name": "b", "library": "x.so"}]}, 'come with a "layout"'),
        (
            {"backends": [{"name": "b", "library": "x.so", "layout": "onnx"}]},
            "backend 'b': cannot load",
        ),
    ],
)
def test_a_wrong_configuration_is_named(config, message, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    command = [BUILD / "bin/kerfd", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    command += ["--config", tmp_path / "config.json"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr


@pytest.mark.parametrize(
    ("op", "reason"),
    [
        ("y = Attention<kv_num_heads=0, q_num_heads=3>(x, x, x)", "'kv_num_heads' is out of range"),
        ("y = MaxPool<kernel_shape=[1], strides=[0]>(x)", "'strides' is out of range"),
        ("k = Constant<value_int=0>()  y = SplitToSequence(x, k)", "parts of no size"),
    ],
)
def test_a_zero_that_inference_would_divide_by(op, reason, transform):
    thin = transform(parse(f"g (float[2, 4, 24] x) => (y) {{ {op} }}", opset=23))
    assert reason in " ".join(thin.reasons.values())
