"""`kerf explain` on a terminal and for scripts."""

import json

import onnx
import pytest

import onnx_models
from harness import BUILD, ROOT, kerf, run_kerf
from nets import RANKER, chain, corpus, op, write

OWN_CASES = sorted(path.name for path in (ROOT / "tests/corpus").iterdir())


def explain(*args):
    return json.loads(kerf("explain", *args, "--json"))


def test_the_screen(tmp_path):
    ops = [
        op("Relu", ["x"], ["a"]),
        op("Sin", ["a"], ["b"], name="wave"),
        op("Softmax", ["b"], ["c"], axis="i: 0"),
        op("Sin", ["c"], ["y"]),
    ]
    flags = ["--input", "x=4,8", "--max-batch", "4", "--block-op", "Sin"]
    assert kerf("explain", write(tmp_path, ops), *flags).splitlines() == [
        "Offloaded: 2 of 4 ops (50%) and 50% of the estimated work, in 2 partitions",
        "Memory: 0 B of weights, at most 256 B of activations for each run in progress",
        "Offloading Sin would merge the 2 partitions into 1 and move 2 ops off the host",
        "Best run linked: only if the host's ops have an ONNX form, which 'kerf link' checks",
        "Or thin: a call to kerfd is slow beside its work",
        "Or by name: for callers that have only an HTTP or a gRPC client, at the cost of a call",
        "",
        "Partition 0 on ort: 1 op, 25% of the work, 0 B of weights, at most 256 B of activations",
        "  inputs   x float32[batch<=4,8]",
        "  outputs  a float32[batch<=4,8]",
        "  batching yes",
        "  padding  safe",
        "Partition 1 on ort: 1 op, 25% of the work, 0 B of weights, at most 256 B of activations",
        "  inputs   b float32[batch<=4,8]",
        "  outputs  c float32[batch<=4,8]",
        "  batching no: Softmax (op 2): it mixes rows",
        "  padding  not safe: Softmax (op 2): padding would change an op that mixes rows",
        "",
        "On the host, 2 ops: it is on the blocklist",
        "  Sin 'wave' (op 1), Sin 'y' (op 3)",
    ]


@pytest.mark.parametrize("case", OWN_CASES)
def test_it_says_what_a_transform_does(case, tmp_path):
    net = corpus(case, tmp_path)
    kerf("transform", *net, "-o", tmp_path / "out.pb", "--report", tmp_path / "report.json")
    done, said = json.loads((tmp_path / "report.json").read_text()), explain(*net)
    assert said["host_ops"] == done["host_ops"]
    keys = ("ops", "inputs", "outputs", "weights", "weight_bytes", "work")
    for told, made in zip(said["partitions"], done["partitions"], strict=True):
        assert [told[key] for key in keys] == [made[key] for key in keys]


@pytest.mark.parametrize("case", ["batch_mixing", "dlrm", "second_outputs", "din_attention"])
def test_padding_is_safe_where_a_backend_of_fixed_shapes_takes_all(case, tmp_path):
    net = corpus(case, tmp_path)
    refused = {op["net_pos"] for op in explain(*net, "--adjust-batch", "ops")["host_ops"]}
    for partition in explain(*net)["partitions"]:
        assert partition["padding_safe"] == refused.isdisjoint(partition["ops"])


def test_the_peak_counts_what_is_live_at_once(tmp_path):
    row = 4 * 8 * 4
    (straight,) = explain(*chain(tmp_path, *["Relu"] * 9))["partitions"]
    assert straight["peak_activation_bytes"] == 3 * row  # The input, and one op's two.
    branches = [op("Relu", ["v0"], [name]) for name in "abc"]
    ops = [*branches, op("Concat", "abc", ["wide", "sizes"]), op("Tanh", ["wide"], ["y"])]
    net = write(tmp_path, [*ops, 'external_output: "y"'])
    (wide,) = explain(net, "--input", "v0=4,8", "--max-batch", "4")["partitions"]
    assert wide["peak_activation_bytes"] == (1 + 3 + 3) * row + 3 * 4


def test_no_peak_is_promised_without_a_bound_or_for_a_subgraph(tmp_path):
    model = onnx_models.parse("""g (bool c, float[batch, 1] x) => (float[batch, 1] y) {
        y = If(c) <else_branch = e () => (float[batch, 1] n) { n = Neg(x) },
                   then_branch = t () => (float[batch, 1] m) {
            r = Constant<value = int64[2] {1, 1000}>()  wide = Tile(x, r)
            a = Constant<value = int64[1] {1}>()  m = ReduceMax(wide, a) }> }""")
    path = onnx_models.save(model, tmp_path / "model.onnx")
    plain = onnx_models.save(onnx_models.mlp(), tmp_path / "plain.onnx")
    for arguments in ([path, "--max-batch", "5"], [plain]):
        assert "peak_activation_bytes" not in explain(*arguments)["partitions"][0]
        assert "no bound on activations" in kerf("explain", *arguments)


def test_the_advice_comes_true(tmp_path):
    net = chain(tmp_path, "Cos", "Cos", "Cos", "Relu", "Sin", "Relu", "Sin", "Relu", "Exp", "Relu")
    blocked = {"Sin", "Cos", "Exp"}
    found = explain(*net, "--block-op", ",".join(blocked))["explanation"]["opportunities"]
    assert [(o["op_type"], o["partitions_saved"]) for o in found] == [
        ("Sin", 2),
        ("Exp", 1),
        ("Cos", 0),
    ]
    for opportunity in found:
        after = explain(*net, "--block-op", ",".join(blocked - {opportunity["op_type"]}))
        assert len(after["partitions"]) == 4 - opportunity["partitions_saved"]
        assert after["explanation"]["offloaded_op_count"] == 4 + opportunity["ops_gained"]


def test_what_follows_an_unknown_op_is_one_group_and_counts_for_it(tmp_path):
    text = kerf("explain", *chain(tmp_path, "Relu", "Mystery", *["Relu"] * 30))
    assert "Offloading Mystery would move 31 ops off the host" in text
    assert "The estimate leaves out 31 ops without shapes" in text
    assert "On the host, 30 ops: the shape of an input is not known: Mystery (op 1)" in text
    assert text.count("On the host") == 2


def test_the_way_that_suits_a_net(tmp_path):
    def best(*arguments):
        ways = explain(*arguments)["explanation"]["ways"]
        assert sorted(way["name"] for way in ways) == ["by name", "linked", "thin"]
        return ways[0]["name"]

    spec = tmp_path / "spec.json"
    spec.write_text(json.dumps({"weights": {"w": {"dims": [4096, 4096]}}}))
    heavy = write(tmp_path, [op("MatMul", ["x", "w"], ["y"])])
    assert best(heavy, "--input", "x=64,4096", "--max-batch", 64, "--spec", spec) == "thin"
    assert best(*chain(tmp_path, "Relu")) == "linked"

    text = "g (float[1, 4096] x) => (float[1, 4096] y) { y = MatMul(x, w) }"
    model = onnx_models.parse(text, weights={"w": (4096, 4096)})
    source = onnx_models.save(model, tmp_path / "model.onnx")
    assert best(source) == "linked"
    other = {
        "name": "other",
        "library": str(BUILD / "tests/libkerf_faulty_plain.so"),
        "layout": "onnx",
    }
    (tmp_path / "config.json").write_text(json.dumps({"backends": [other]}))
    assert best(source, "--config", tmp_path / "config.json") == "thin"


@pytest.mark.parametrize(("blocked", "warns"), [("Sin", True), ("Concat", False)])
def test_a_transform_warns_if_a_kv_cache_would_cross_the_wire(blocked, warns, tmp_path):
    text = """g (float[b, 2, 1, 8] x, float[b, 2, p, 8] k0, float[b, 2, p, 8] v0)
        => (float[b, 2, t, 8] k1, float[b, 2, t, 8] v1) {
        k = Sin(x)  v = Cos(x)  k1 = Concat<axis = 2>(k0, k)  v1 = Concat<axis = 2>(v0, v) }"""
    source = onnx_models.save(onnx_models.parse(text), tmp_path / "model.onnx")
    result = run_kerf("transform", source, "-o", tmp_path / "thin.onnx", "--block-op", blocked)
    assert result.returncode == 0
    assert ("2 inputs, such as 'k0', look like a KV cache" in result.stderr) == warns


def test_many_partitions_and_reasons_fit_a_screen(tmp_path):
    text = kerf("explain", *chain(tmp_path, *["Relu", "Sin"] * 500), "--block-op", "Sin")
    assert "and 494 more partitions" in text
    assert len(text.splitlines()) < 45
    assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize(
    ("percent", "status"),
    [("87.5", 0), ("87.5%", 0), ("87.6", 1), ("100", 1), ("101", 2), ("nan", 2)],
)
def test_require_offload(percent, status):
    result = run_kerf("explain", *RANKER, "--block", 2, "--json", "--require-offload", percent)
    assert result.returncode == status
    if status == 1:
        assert "87.5% of the ops are offloaded" in result.stderr
        assert json.loads(result.stdout)["explanation"]["offloaded_op_count"] == 7


def test_nearly_all_is_not_shown_as_all(tmp_path):
    text = kerf("explain", *chain(tmp_path, *["Relu"] * 2999, "Sin"), "--block-op", "Sin")
    assert "2999 of 3000 ops (99.9%)" in text


def test_it_needs_no_weights_and_leaves_no_trace(tmp_path, kerfd):
    path = tmp_path / "model.onnx"
    model = onnx_models.mlp()
    model.graph.node[1].name = "my/activation"
    onnx.save(model, path, save_as_external_data=True, location="weights")
    (tmp_path / "weights").unlink()
    flags = [path, "--max-batch", "4", "--block", "1"]
    alone = explain(*flags)
    assert [partition["weight_bytes"] for partition in alone["partitions"]] == [8000, 6000]
    assert "Relu 'my/activation' (op 1)" in kerf("explain", *flags)
    assert explain(*flags, "--server", kerfd.address) == alone
    assert not (tmp_path / "data").exists()
    assert (kerfd.graphs(), kerfd.compiles) == ([], 0)


def test_names_cannot_drive_the_terminal(tmp_path):
    evil = "\x1b[2J\n"
    ops = [op("Relu", ["x"], [evil]), op(evil, [evil], ["y"], name=evil)]
    result = run_kerf("explain", write(tmp_path, ops), "--input", "x=4,8")
    assert result.stdout.count(r"\x1B[2J\x0A") == 5
    assert "\x1b" not in result.stdout + result.stderr


def test_offload_worthwhile(tmp_path):
    net = chain(tmp_path, "Relu")
    assert len(explain(*net, "--offload", "all")["partitions"]) == 1
    assert explain(*net, "--offload", "worthwhile")["partitions"] == []


def test_every_onnx_op_on_the_host_is_listed(tmp_path):
    model = onnx_models.parse("""g (float[4] x) => (float[4] y) {
        two = Constant<value = float {2.0}>()  a = Relu(x)  y = Mul(a, two) }""")
    text = kerf("explain", onnx_models.save(model, tmp_path / "model.onnx"), "--block", "2")
    assert "Offloaded: 1 of 3 ops" in text
    assert "the host needs its value\n  Constant 'two' (op 0)" in text
