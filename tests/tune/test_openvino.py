"""OpenVINO as a backend, held to plain ONNX Runtime."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import onnx
import pytest

import openvino_ops
from differential import answers
from forked import in_fork
from harness import kerf, run_kerf, wait_until
from onnx_models import assert_same, floats, mlp, parse, plain_session, save, transform
from random_models import BOUNDS
from rpc_client import Rpc
from test_conformance import DATA, SETS, Case
from test_real_models import LIGHT, MINILM_BOUNDS, minilm, tokens, with_seeded_weights
from tuning import layers, rows

OPENVINO = ("--backend", "openvino")


def fallbacks(server):
    """For each graph that has given a run to ONNX Runtime, the first cause."""
    return re.findall(r'event=openvino_fallback cause="(.*)"', server.log)


def test_it_is_found_but_takes_ops_only_by_name(kerfd, tmp_path):
    backends = Rpc(kerfd).call("ListBackends").backends
    assert [backend.name for backend in backends] == ["ort", "openvino"]
    for flags, backend in [((), backends[0]), (OPENVINO, backends[1])]:
        thin = transform(mlp(), tmp_path, kerfd, *flags).check({"x": floats(3, 40)})
        (partition,) = thin.report["partitions"]
        assert (partition["backend"], partition["backend_version"]) == (
            backend.name,
            backend.version,
        )
    assert len({graph["fingerprint"] for graph in kerfd.graphs()}) == 2
    assert fallbacks(kerfd) == []


def test_what_it_is_not_offered_goes_to_the_next_backend(configured, tmp_path):
    server = configured(backends=[{"name": "openvino"}, {"name": "ort"}])
    text = """g (float[n, 40] x) => (double[n, 30] y) {
        h = MatMul(x, w)  d = Cast<to=11>(h)  y = Mul(d, d) }"""
    model = parse(text, weights={"w": (40, 30)})
    thin = transform(model, tmp_path, server).check({"x": floats(3, 40)})
    assert [each["backend"] for each in thin.report["partitions"]] == ["openvino", "ort"]
    reasons = transform(model, tmp_path, server, *OPENVINO).reasons
    assert "not known to give ONNX Runtime's answers for Mul with float64" in reasons["Mul"]


def test_it_tiles_only_by_constants(shared_kerfd, tmp_path):
    """With these repeats as an input, it gives the elements in another order."""
    x, repeats = floats(2, 3, 4, 5), np.array([2, 2, 2, 2])
    text = "g (float[2, 3, 4, 5] x%s) => (float[a, b, c, d] y) { y = Tile(x, r) }"
    constant = transform(
        parse(text % "", weights={"r": repeats}), tmp_path, shared_kerfd, *OPENVINO
    )
    assert constant.check({"x": x}).ops == ["Onnxifi"]
    given = transform(parse(text % ", int64[4] r"), tmp_path, shared_kerfd, *OPENVINO)
    assert "repeats that are not constant" in given.check({"x": x, "r": repeats}).reasons["Tile"]


def test_the_conformance_suite(kerfd, tmp_path, capsys):
    def judge(folder):
        try:
            case = Case(folder)
            case.check(plain_session(case.path))
        except Exception:
            return None
        try:
            thin = transform(case.path, tmp_path / folder.parent.name / case.name, kerfd, *OPENVINO)
            case.check(thin.session())
        except Exception as error:
            return f"{case.name}: {error}"
        return "Onnxifi" in thin.ops

    folders = [folder for name in SETS for folder in sorted((DATA / name).iterdir())]
    with ThreadPoolExecutor(2) as pool:
        outcomes = [outcome for outcome in pool.map(judge, folders) if outcome is not None]
    assert [outcome for outcome in outcomes if isinstance(outcome, str)] == []
    with capsys.disabled():
        print(
            f"\nOpenVINO has ops of {sum(outcomes)} of {len(outcomes)} conformance cases, ", end=""
        )
        print(f"and {len(fallbacks(kerfd))} of its graphs fall back on ONNX Runtime.")
    assert sum(outcomes) > 700
    assert len(fallbacks(kerfd)) < 100


def check_random_model(seed, folder, server):
    """Returns how many runs of OpenVINO's partitions it compared."""
    drawing = openvino_ops.draw(seed)
    model = drawing.undeclared()
    if in_fork(lambda: plain_session(model) and True) is None:
        return 0
    plain, unoptimized = plain_session(model), plain_session(model, optimize=False)
    thin = transform(model, folder, server, *BOUNDS, *OPENVINO, "--model-id", "random")
    session, runs, shapes = thin.session(), 0, None
    try:
        for feeds in drawing.feeds():
            shapes = [array.shape for array in feeds.values()]
            expected = in_fork(lambda feeds=feeds: answers(plain, [unoptimized], feeds, 1e-5))
            if expected is not None:
                assert_same(session.run(None, feeds), expected)
                runs += "Onnxifi" in thin.ops
    except Exception as error:
        del model.graph.initializer[:]
        raise AssertionError(f"{seed}, {shapes}: {error}\n{onnx.printer.to_text(model)}") from error
    return runs


def test_random_models(kerfd, tmp_path):
    seeds = range(int(os.environ.get("KERF_OPENVINO_SEEDS", 60)))
    # In the last, inputs that share a dimension's name differ in size, and the run falls back.
    compared = [check_random_model(seed, tmp_path, kerfd) for seed in [*seeds, 475]]
    assert sum(runs > 0 for runs in compared) > 0.8 * len(seeds)


def integers(*numbers):
    return np.array(numbers, np.int64)


INTEGERS = "g (int64[n] x) => (int64[n] y)"
FLOATS = "g (float[n] x) => (float[m] y)"


@pytest.mark.parametrize(
    ("text", "ordinary", "odd", "cause"),
    [
        (INTEGERS + "{ y = Identity(x) }", integers(-5), integers(2**40 + 1), "more than 32 bits"),
        (INTEGERS + "{ y = Mul(x, x) }", integers(-50), integers(100_001), "may not be exact"),
        (INTEGERS + "{ y = Abs(x) }", integers(-50), integers(-(2**24) - 1), "may not be exact"),
        (
            INTEGERS + "{ two = Constant<value_int=2>()  y = Div(x, two) }",
            integers(7),
            integers(-7),
            "may not be exact",
        ),
        (
            "g (int64 x) => (int64[n] y) { one = Constant<value_int=1>()  y = Range(one, x, one) }",
            np.array(4),
            np.array(-4),
            "empty",
        ),
        (
            "g (int64[n] x) => (bool[n] y) { y = Cast<to=9>(x) }",
            integers(0, 1),
            integers(-3, 256),
            "may not be exact",
        ),
        (FLOATS + "{ y = Relu(x) }", floats(3), np.array([np.nan], "f"), "not finite"),
        (FLOATS + "{ y = Log(x) }", np.ones(2, "f"), np.array([-1, 0], "f"), "not finite"),
        (FLOATS + "{ y = ReduceMax(x) }", floats(3), floats(0), "empty"),
        (
            FLOATS + "{ s = Sqrt(x)  y = Relu(s) }",
            np.ones(2, "f"),
            np.array([-1, 4], "f"),
            "not finite",
        ),
        (FLOATS + "{ l = Log(x)  y = Tanh(l) }", np.ones(2, "f"), -np.ones(2, "f"), "not finite"),
        (FLOATS + "{ q = Div(x, x)  y = Erf(q) }", floats(2), np.zeros(2, "f"), "not finite"),
        (
            FLOATS + "{ p = Pow(x, x)  y = Relu(p) }",
            np.ones(2, "f"),
            np.array([-0.5], "f"),
            "not finite",
        ),
    ],
)
def test_odd_values_get_onnx_runtimes_answers(text, ordinary, odd, cause, kerfd, tmp_path):
    thin = transform(parse(text), tmp_path, kerfd, *OPENVINO).check({"x": ordinary})
    assert (thin.ops, fallbacks(kerfd)) == (["Onnxifi"], [])
    thin.check({"x": odd}, {"x": ordinary})
    (logged,) = fallbacks(kerfd)
    assert cause in logged


@pytest.mark.parametrize("index", [100, -101])
def test_an_index_out_of_range_is_an_error(index, shared_kerfd, tmp_path):
    text = "g (int64[n] x) => (float[n, 8] y) { [embedding] y = Gather(table, x) }"
    thin = transform(parse(text, weights={"table": (100, 8)}), tmp_path, shared_kerfd, *OPENVINO)
    thin.check({"x": integers(99, -100)})
    with pytest.raises(Exception, match=f"embedding.*out of data bounds, idx={index}"):
        thin.session().run(None, {"x": integers(1, index)})


def test_minilm_matches_at_every_size_with_one_compile(kerfd, tmp_path):
    thin = transform(minilm(), tmp_path, kerfd, *MINILM_BOUNDS, *OPENVINO)
    assert thin.ops == ["Onnxifi"]
    thin.check(tokens(1, 1), tokens(3, 17), tokens(1, 256), tokens(32, 9))
    assert (kerfd.compiles, fallbacks(kerfd)) == (1, [])
    # Its weights, and the packed form of those that products read.
    assert 120e6 < int(kerfd.graphs()[0]["memory_bytes"]) < 220e6


@pytest.mark.parametrize("name", ["resnet50", "shufflenet", "squeezenet"])
def test_a_light_model(name, kerfd, tmp_path):
    (path,) = [path for path in LIGHT if path.stem == f"light_{name}"]
    thin = transform(with_seeded_weights(onnx.load(path)), tmp_path, kerfd, *OPENVINO)
    (data,) = thin.session().get_inputs()
    thin.check({data.name: floats(*data.shape)}, tolerance=1e-3)
    assert "Conv" not in thin.ops
    assert fallbacks(kerfd) == []


def test_variants_share_their_artifacts_parts_and_a_restart_compiles_nothing(kerfd, tmp_path):
    first = transform(layers(4), tmp_path / "a", kerfd, *OPENVINO)
    parts = set(kerfd.store.rglob("parts/*"))
    transform(layers(4, w3=floats(64, 64)), tmp_path / "b", kerfd, *OPENVINO)
    assert (len(parts), len(set(kerfd.store.rglob("parts/*")) - parts)) == (5, 1)
    kerfd.stop()
    kerfd.start()
    first.check(rows(3))
    assert kerfd.compiles == 0


def test_requests_are_joined(configured, tmp_path):
    server = configured(limits={"runs": 1})
    model = layers(8, 512)
    transform(model, tmp_path, server, *OPENVINO, "--model-id", "m", "--max-batch", 64)
    rpc, plain = Rpc(server), plain_session(model)

    def are_joined():
        requests = [rows(1 + seed % 3, 512, seed) for seed in range(40)]
        for feeds, call in [(feeds, rpc.start_run("m:0", feeds)) for feeds in requests]:
            (answer,) = call.result().raw_output_contents
            assert_same([np.frombuffer(answer, "f").reshape(-1, 512)], plain.run(None, feeds))
        return server.metric("kerf_batch_requests_sum") > server.metric("kerf_batch_requests_count")

    wait_until(are_joined)
    assert fallbacks(server) == []


def test_a_run_stops_at_its_deadline_and_its_runner_lives(configured, tmp_path):
    server = configured(limits={"run_seconds": 1})
    # Each op must end within the 250 ms that a run has to stop, also on a busy machine.
    ops = " ".join(f"p{i} = MatMul(h{i}, h0)  h{i + 1} = Tanh(p{i})" for i in range(800))
    model = parse(f"g (float[n, n] h0) => (float[n, n] h800) {{ {ops} }}")
    transform(model, tmp_path, server, *OPENVINO, "--model-id", "slow")
    rpc = Rpc(server)
    refusal = rpc.refusal("slow:0", {"h0": floats(1000, 1000)})
    assert refusal.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    assert rpc.run("slow:0", {"h0": floats(2, 2)})[0].shape == (2, 2)
    assert "backend_restarting" not in server.log
    assert fallbacks(server) == []


def test_without_a_server(tmp_path):
    source = save(mlp(), tmp_path / "model.onnx")
    report = json.loads(kerf("explain", source, "--json", *OPENVINO))
    assert report["partitions"][0]["backend"] == "openvino"
    result = run_kerf("verify", source, *OPENVINO)
    assert result.returncode == 0, result.stderr
    assert "openvino-" in result.stdout
