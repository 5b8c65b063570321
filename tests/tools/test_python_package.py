"""The Python package, as pip installs it from the wheel, with today's NumPy and ONNX Runtime."""

import gc
import importlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from harness import PATIENCE, Kerfd, run_kerf
from nets import CAFFE2_PYTHON, RANKER
from onnx_models import assert_same, floats, mlp, parse, plain_session, save


@pytest.fixture(scope="module")
def kerf(site):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        yield importlib.import_module("kerf")


@pytest.fixture
def client(kerf, kerfd, tmp_path):
    """With the model "mlp", which is also in thin.onnx."""
    client = kerf.Client(kerfd.address)
    client.transform(
        save(mlp(), tmp_path / "m.onnx"), tmp_path / "thin.onnx", model_id="mlp", max_batch=8
    )
    return client


def expected(x, seed=0):
    return plain_session(mlp(seed)).run(None, {"x": x})


def test_transform_graphs_and_run(client, tmp_path):
    (graph,) = client.graphs()["graphs"]
    (first,) = graph["names"]
    assert (first["model_id"], graph["compiled"]) == ("mlp", True)
    report = client.transform(
        save(mlp(1), tmp_path / "m.onnx"), tmp_path / "t.onnx", model_id="mlp"
    )
    assert report["partitions"][0]["ops"] == [0, 1, 2]
    x = floats(3, 40)
    assert_same([client.run("mlp:0", {"x": x})["y"]], expected(x, seed=1))
    assert_same([client.run("mlp:0", {"x": x}, version=first["version"])["y"]], expected(x))


def test_revisions(client, kerf, tmp_path):
    x = floats(3, 40)
    assert (
        client.transform(save(mlp(1), tmp_path / "m.onnx"), model_id="mlp", stage=True)["revision"]
        == 2
    )
    assert_same([client.run("mlp", {"x": x})["y"]], expected(x))
    assert_same([client.run("mlp", {"x": x}, version=2)["y"]], expected(x, seed=1))
    assert (client.promote("mlp"), client.rollback("mlp"), client.promote("mlp", 2)) == (2, 1, 2)
    client.delete("mlp", 1)
    (model,) = client.models()["models"]
    assert [(each["number"], each["live"], each["calls"]) for each in model["revisions"]] == [
        (2, True, 1)
    ]
    assert not client.explain(tmp_path / "thin.onnx")["runnable"]
    client.delete("mlp")
    with pytest.raises(kerf.NotFoundError, match="'-mlp' is not known"):
        client.models("-mlp")


def test_strings(client, kerf, tmp_path):
    model = parse("g (string[n, k] s) => (string[k, n] t) { t = Transpose(s) }")
    client.transform(save(model, tmp_path / "m.onnx"), model_id="words")
    words = [["a", "é\0"], ["", "\udcff"]]
    assert client.run("words", {"s": words})["t"].T.tolist() == words
    for array in (np.array([["a", "bc"]]), np.array([[b"a", b"bc"]])):
        assert client.run("words", {"s": array})["t"].tolist() == [["a"], ["bc"]]
    with pytest.raises(kerf.InvalidArgumentError, match="has None among its strings"):
        client.run("words", {"s": [["a", None]]})


def test_arrays_of_any_layout(client):
    x = floats(6, 40)
    for array in (np.asfortranarray(x), x.astype(">f4"), x[::-2], x[:0]):
        y = client.run("mlp:0", {"x": array})["y"]
        assert y.flags.writeable
        assert_same([y], expected(np.ascontiguousarray(array, "float32")))


def test_scalars_and_other_types(client, tmp_path):
    text = "g (int64 n, float16[k] h) => (bool b, float16[k] r) { b = Greater(n, n)  r = Neg(h) }"
    client.transform(save(parse(text), tmp_path / "m.onnx"), tmp_path / "t.onnx", model_id="a:b")
    outputs = client.run("a:b:0", {"n": 3, "h": np.array([1.5], "float16")})
    assert_same([outputs["b"], outputs["r"]], [np.array(False), np.array([-1.5], "float16")])


def test_threads_and_a_restart(client, kerfd):
    def work(seed):
        x = floats(4, 40, seed=seed)
        assert_same([client.run("mlp:0", {"x": x})["y"]], expected(x))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(64)))
    kerfd.kill()
    kerfd.start()
    work(0)


def test_explain_takes_the_commands_options_and_needs_no_server(kerf, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("--net.pbtxt").write_bytes(RANKER[0].read_bytes())
    report = kerf.Client().explain(
        "--net.pbtxt",
        spec=json.loads(RANKER[2].read_text()),
        inputs={"user": np.array([16, 64]), "item_counts": "16:int32"},
        max_batch=16,
        block=range(6, 8),
        block_ops=["Relu"],
        offload_lookups=True,
        offload="all",
    )
    assert [op["net_pos"] for op in report["host_ops"]] == [1, 5, 6, 7]
    assert report["partitions"][0]["inputs"][0]["dims"] == [16, 64]
    assert (
        kerf.Client().explain(RANKER[0], spec=RANKER[2], offload="worthwhile")["partitions"] == []
    )
    with pytest.raises(TypeError, match="'max_batch_size'"):
        kerf.Client().explain(RANKER[0], max_batch_size=4)


def test_exceptions_go_by_cause(kerf, client, configured, tmp_path, monkeypatch):
    monkeypatch.setenv("KERF_TIMEOUT", "0.1")
    model, x = tmp_path / "m.onnx", {"x": floats(1, 40)}
    nobody = kerf.Client(f"unix:{tmp_path}/nobody")
    small = kerf.Client(configured(limits={"run_bytes": 4096}).address)
    small.transform(model, tmp_path / "t.onnx", model_id="mlp")
    (tmp_path / "tokens").write_text(
        json.dumps({"tokens": [{"token": "t" * 16, "tenant": "a", "rights": "run"}]})
    )
    with Kerfd(tmp_path / "guarded", "--tokens", tmp_path / "tokens") as server:
        guarded = kerf.Client(server.address)
        for error, message, call in [
            (kerf.InvalidArgumentError, "--max-batch", lambda: client.explain(model, max_batch=0)),
            (
                kerf.InvalidArgumentError,
                "no such input",
                lambda: client.explain(model, inputs={"z": [1]}),
            ),
            (kerf.InvalidArgumentError, "9.*8", lambda: client.run("mlp:0", {"x": floats(9, 40)})),
            (kerf.InvalidArgumentError, "take strings", lambda: client.run("mlp:0", {"x": ["a"]})),
            (kerf.InvalidArgumentError, "NUL", lambda: client.run("mlp:0\0", x)),
            (kerf.InvalidArgumentError, "HOST:PORT", lambda: kerf.Client("here").run("mlp:0", x)),
            (kerf.NotFoundError, "No such file", lambda: client.explain(tmp_path / "none.onnx")),
            (kerf.NotFoundError, "'other:0' is not known", lambda: client.run("other:0", x)),
            (
                kerf.LimitError,
                "limits.run_bytes",
                lambda: small.run("mlp:0", {"x": floats(99, 40)}),
            ),
            (kerf.AccessError, "token", guarded.graphs),
            (kerf.AccessError, "token", lambda: guarded.run("mlp:0", x)),
            (kerf.UnavailableError, "cannot reach kerfd", nobody.graphs),
            (kerf.UnavailableError, "cannot reach kerfd", lambda: nobody.run("mlp:0", x)),
        ]:
            with pytest.raises(error, match=message):
                call()


@pytest.mark.parametrize(
    ("arguments", "status", "code"),
    [(['none "é"\n.onnx'], 1, 5), (["m.onnx", "--max-batch=0"], 2, 3), (["--max-bacth"], 2, 3)],
)
def test_the_command_gives_its_error_as_json(arguments, status, code, tmp_path):
    plain = run_kerf("explain", *arguments, cwd=tmp_path)
    typed = run_kerf("--json-errors", "explain", *arguments, cwd=tmp_path)
    assert (plain.returncode, typed.returncode) == (status, status)
    message = plain.stderr.splitlines()[0].removeprefix("kerf: ")
    assert typed.stderr[0] == "\x1e"
    assert json.loads(typed.stderr[1:]) == {"code": code, "message": message}


def test_the_command_still_shows_the_code_in_text(tmp_path):
    result = run_kerf("--show-code", "explain", tmp_path / "none.onnx")
    assert (result.returncode, result.stderr[:9]) == (1, "kerf: 5: ")


@pytest.mark.parametrize(
    ("stderr", "status", "error", "message"),
    [
        ('kerf: 5: a\n\x1e{"code": 8, "message": "b"}\nkerf: 7: c\n', 1, "LimitError", "^b$"),
        ("kerf: 5: only text\n", 1, "KerfError", "status 1: kerf: 5: only text"),
        ("", 2, "KerfError", "status 2"),
        ('\x1e{"code": 8, "mes', 137, "KerfError", "status 137"),
    ],
)
def test_only_the_record_decides_the_exception(
    stderr, status, error, message, kerf, tmp_path, monkeypatch
):
    command = tmp_path / "kerf"
    command.write_text(f"#!/bin/sh\nprintf %s '{stderr}' >&2\nexit {status}\n")
    command.chmod(0o755)
    monkeypatch.setattr("kerf._client.KERF", command)
    with pytest.raises(kerf.KerfError, match=message) as raised:
        kerf.Client().graphs()
    assert raised.type is getattr(kerf, error)


def test_session(kerf, client, kerfd, tmp_path, monkeypatch):
    x, options = floats(2, 40), onnxruntime.SessionOptions()
    monkeypatch.setenv("KERF_SERVER", kerfd.address)
    assert_same(kerf.session(tmp_path / "thin.onnx").run(None, {"x": x}), expected(x))
    monkeypatch.setenv("KERF_SERVER", f"unix:{tmp_path}/nobody")
    for _ in range(2):
        session = kerf.session(tmp_path / "thin.onnx", options, server=kerfd.address)
        assert_same(session.run(None, {"x": x}), expected(x))


def test_link(kerf, client, kerfd, tmp_path):
    x = floats(2, 40)
    kerf.link(tmp_path / "m.onnx", tmp_path / "a/model.onnx", portable=True)
    kerf.link(None, tmp_path / "b/model.onnx", model="mlp", server=kerfd.address, copy=True)
    for folder in "ab":
        assert_same(
            plain_session(tmp_path / folder / "model.onnx").run(None, {"x": x}), expected(x)
        )
    with pytest.raises(kerf.NotFoundError, match="'other' is not known"):
        client.link(None, tmp_path / "c.onnx", model="other")
    with pytest.warns(UserWarning, match="cannot reach kerfd"):
        kerf.link(
            save(mlp(1), tmp_path / "m.onnx"), tmp_path / "c.onnx", server=f"unix:{tmp_path}/no"
        )


def test_a_linked_session_needs_no_server_and_leaves_nothing_behind(kerf, tmp_path):
    x, scratch = floats(2, 40), tmp_path / "data/kerf/scratch"
    for model in (save(mlp(), tmp_path / "m.onnx"), mlp().SerializeToString()):
        session = kerf.session(model, link=True)
        (folder,) = scratch.iterdir()
        os.utime(folder, (0, 0))
        assert run_kerf("gc", "--grace", 0).returncode == 0
        session.set_providers(["CPUExecutionProvider"])
        assert_same(session.run(None, {"x": x}), expected(x))
        assert f"{folder}/kerf-parts/" in Path("/proc/self/maps").read_text()
        del session
        gc.collect()
        assert not list(scratch.iterdir())
    with pytest.raises(kerf.InvalidArgumentError, match="not an ONNX model"):
        kerf.session(b"nonsense", link=True)
    assert not list(scratch.iterdir())


def test_a_linked_session_has_the_kernels(kerf):
    text = """g (int64[b, n] ids) => (float[b, 5] y) {
        rows = Gather(table, ids)  y = ReduceSum<keepdims=0, axes=[1]>(rows) }"""
    model = parse(text, opset=11, weights={"table": np.ones((9, 5), "float32")})
    session = kerf.session(model.SerializeToString(), link=True)
    assert session.run(None, {"ids": np.array([[0, 8]])})[0].tolist() == [[2] * 5]
    with pytest.raises(Exception, match="index 9 at position 1 is outside its table"):
        session.run(None, {"ids": np.array([[0, 9]])})


@pytest.mark.parametrize("python", [sys.executable, CAFFE2_PYTHON], ids=["current", "caffe2"])
def test_it_loads_no_protobuf_or_grpc(python, site, client, kerfd, tmp_path):
    script = """if True:
        import os, re, sys, kerf, numpy
        client = kerf.Client(sys.argv[1])
        client.transform("m.onnx", "t.onnx", model_id="again")
        client.explain("m.onnx"), client.graphs()
        run = lambda: client.run("again:0", {"x": numpy.ones((2, 40), "float32")})["y"].shape
        assert run() == (2, 30)
        if os.fork() == 0:
            os._exit(run() != (2, 30))
        assert os.wait()[1] == 0
        libraries = re.findall(r"[^/]+[.]so", open("/proc/self/maps").read())
        loaded = " ".join([*sys.modules, *libraries])
        print(sorted(set(re.findall("protobuf|grpc|absl|libkerf_python", loaded))))"""
    environment = {**os.environ, "PYTHONPATH": str(site)}
    command = [python, "-c", script, kerfd.address]
    output = subprocess.check_output(
        command, cwd=tmp_path, env=environment, text=True, timeout=PATIENCE
    )
    assert output == "['libkerf_python']\n"


def test_its_types_reach_its_users(site, tmp_path):
    (tmp_path / "user.py").write_text(
        "import kerf\n"
        "kerf.Client().explain('m.onnx', max_batch=4, inputs={'x': (4, 2)})\n"
        "kerf.Client().explain('m.onnx', max_batch='4')\n"
    )
    environment = {**os.environ, "PYTHONPATH": str(site)}
    result = subprocess.run(
        ["mypy", "user.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert [line.split(": ")[0] for line in result.stdout.splitlines() if ": error" in line] == [
        "user.py:3"
    ]


@pytest.mark.parametrize("where", ["remote", "local"])
def test_caffe2_users_change_only_an_import(where, site, kerfd, tmp_path):
    environment = {**os.environ, "PYTHONPATH": str(site)}
    environment.pop("LD_LIBRARY_PATH", None)
    if where == "remote":
        environment["KERF_SERVER"] = kerfd.address
    command = [CAFFE2_PYTHON, "-m", "pytest", Path(__file__).with_name("in_caffe2.py")]
    result = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=PATIENCE
    )
    assert result.returncode == 0, result.stdout
    assert (kerfd.compiles > 0) == (where == "remote")


@pytest.mark.parametrize("as_requests", [False, True])
def test_tune_takes_arrays_and_its_recipe_is_an_option(as_requests, kerf, kerfd, tmp_path):
    source, x = save(mlp(), tmp_path / "m.onnx"), floats(6, 40)
    samples = [{"x": x[:i]} for i in range(1, 7)] if as_requests else {"x": x}
    with pytest.warns(UserWarning, match="checked on only 3 samples"):
        recipe = kerf.tune(source, samples, server=kerfd.address, min_cosine=0.9, backend="ort")
    assert recipe["limit"] == {"min_cosine": 0.9}
    recipe["partitions"][0]["precision"] = "block8"
    report = kerf.Client(kerfd.address).transform(source, tmp_path / "t.onnx", recipe=recipe)
    assert report["partitions"][0]["precision"] == "block8"
    with pytest.raises(kerf.InvalidArgumentError, match="too few"):
        kerf.tune(source, {"x": x[:1]})
