"""`kerf verify`, with real ONNX Runtime and real Caffe2 as its judges."""

import json
import re
import sys

import numpy as np
import pytest

from harness import kerf, run_kerf
from nets import CAFFE2_PYTHON, FAULTY, RANKER, chain, corpus, op, write
from onnx_models import floats, mlp, parse, save

CAFFE2 = ["--caffe2-python", CAFFE2_PYTHON]


@pytest.fixture(autouse=True)
def _nothing_is_left(tmp_path, tmp_path_factory, monkeypatch):
    scratch = tmp_path_factory.mktemp("t")
    monkeypatch.setenv("TMPDIR", str(scratch))
    yield
    assert list(scratch.iterdir()) == []
    assert not (tmp_path / "data").exists()


@pytest.fixture
def faulty(tmp_path):
    (tmp_path / "faulty.json").write_text(json.dumps({"backends": [FAULTY]}))
    return ["--config", tmp_path / "faulty.json"]


@pytest.fixture
def model(tmp_path):
    return lambda *args, **options: save(parse(*args, **options), tmp_path / "model.onnx")


def table(text):
    rows = [re.split(r"  +", line) for line in text.splitlines()[1:]]
    return [row for row in rows if len(row) == 5]


def onnx_chain(model, *kinds):
    nodes = " ".join(f"v{i + 1} = {kind}(v{i})" for i, kind in enumerate(kinds))
    signature = f"g (float[batch, 8] v0) => (float[batch, 8] v{len(kinds)})"
    return [model(f"{signature} {{ {nodes} }}"), "--max-batch", "4"]


def test_an_onnx_model_at_three_sizes(tmp_path):
    text = kerf("verify", save(mlp(), tmp_path / "model.onnx"), "--max-batch", "9")
    assert [(row[0], row[1], row[2], row[4]) for row in table(text)] == [
        ("smallest", "y", "float32[1,30]", "ok"),
        ("middle", "y", "float32[5,30]", "ok"),
        ("largest", "y", "float32[9,30]", "ok"),
    ]
    assert text.endswith("The outputs agree, with 1 partition offloaded\n")


@pytest.mark.parametrize("case", ["dlrm_fused8", "weighted_sum", "ncf", "inplace_reuse"])
def test_a_caffe2_net_from_metadata_alone(case, tmp_path):
    result = run_kerf("verify", *corpus(case, tmp_path), "--offload-lookups", *CAFFE2)
    assert (result.returncode, result.stderr) == (0, "")
    assert {row[0] for row in table(result.stdout)} == {"smallest", "middle", "largest"}


def test_an_init_net_with_random_fills_and_a_placeholder(tmp_path):
    fills = [
        op("XavierFill", [], ["w"], shape="ints: 3 ints: 8"),
        op("GivenTensorFill", [], ["b"], shape="ints: 3", values="floats: [1, 2, 3]"),
        op("ConstantFill", [], ["x"], shape="ints: 1"),
    ]
    net, init = write(tmp_path, [op("FC", "xwb", "y")]), write(tmp_path, fills, "init.pbtxt")
    text = kerf("verify", net, "--weights", init, "--input", "x=2,8", "--max-batch", "2", *CAFFE2)
    assert [row[2] for row in table(text)] == ["float32[1,3]", "float32[2,3]"]


@pytest.mark.parametrize("wrong", [0, 2, 4])
def test_it_names_the_first_partition_that_a_backend_gets_wrong(wrong, model, faulty):
    kinds = ["Neg", "Identity"] * 5
    kinds[2 * wrong] = kinds[8] = "Sin"
    result = run_kerf("verify", *onnx_chain(model, *kinds), "--block-op", "Identity", *faulty)
    assert (result.returncode, result.stderr) == (1, "kerf: the outputs differ\n")
    assert "DIFFERS: more than 0.001" in result.stdout
    assert f"is partition {wrong} on faulty; --block {2 * wrong} keeps it" in result.stdout


def test_caffe2_catches_a_wrong_backend(tmp_path, faulty):
    net = [*chain(tmp_path, "Tanh", "Cos", "Tanh", "Sin"), "--block-op", "Cos", *CAFFE2, *faulty]
    result = run_kerf("verify", *net)
    assert result.returncode == 1
    assert "is partition 1 on faulty; --block 2-3 keeps it" in result.stdout
    kerf("verify", *net, "--block", "2-3")


def test_the_error_is_relative_to_the_largest_output(model, faulty, tmp_path):
    np.save(tmp_path / "x.npy", np.array([[np.pi / 2, np.arcsin(0.1)]]))
    path = model("g (float[1, 2] x) => (float[1, 2] y) { y = Sin(x) }")
    flags = [path, "--feed", f"x={tmp_path / 'x.npy'}", *faulty]
    # The fault turns 0.1 into 0.025.
    assert table(run_kerf("verify", *flags).stdout)[0][3] == "7.5e-02"
    assert run_kerf("verify", *flags, "--tolerance", "0.07").returncode == 1
    assert run_kerf("verify", *flags, "--tolerance", "0.08").returncode == 0


def test_the_seed_decides_the_inputs(model, faulty):
    net = [*onnx_chain(model, "Sin"), *faulty]
    first, again, other = (run_kerf("verify", *net, "--seed", n).stdout for n in (1, 1, 2))
    assert first == again != other


def test_a_partition_that_crashes_is_named(model, faulty, monkeypatch):
    monkeypatch.setenv("KERF_TIMEOUT", "0.1")
    net = onnx_chain(model, "Exp", "Identity", "Exp", "Acosh")[0]
    result = run_kerf("verify", net, "--max-batch", "1", "--block", "1", *faulty)
    assert result.returncode == 1
    assert "DIFFERS: it fails: " in result.stdout
    assert "is partition 1 " in result.stdout


def test_a_random_net_is_not_blamed_on_a_partition(tmp_path):
    ops = [op("Relu", "x", "a"), op("GaussianFill", "a", "y")]
    net = write(tmp_path, [*ops, op("Add", "ay", "z")])
    result = run_kerf("verify", net, "--input", "x=1,8", *CAFFE2)
    assert result.returncode == 1
    assert "differ with nothing offloaded too" in result.stdout


@pytest.mark.parametrize(
    "array",
    [floats(5, 3), np.asfortranarray(floats(5, 3)), floats(5, 3).astype("float64")],
    ids=["plain", "fortran", "float64"],
)
def test_given_inputs_are_read_as_numpy_reads_them(array, model, tmp_path):
    path = model(
        """g (float[batch, 3] x, float[batch, 3] drawn) => (int64[2, n] y, float[batch, 3] z) {
        same = Equal(x, row)  y = NonZero(same)  z = Add(x, drawn) }""",
        weights={"row": floats(5, 3)[1]},
    )
    np.save(tmp_path / "a=b.npy", array)
    text = kerf("verify", path, "--max-batch", "8", "--feed", f"x={tmp_path / 'a=b.npy'}")
    assert [row[2] for row in table(text)] == [
        *("int64[2,0]", "float32[1,3]"),
        *("int64[2,3]", "float32[3,3]"),
        *("int64[2,3]", "float32[5,3]"),
    ]


def test_given_index_lists_are_cut_consistently(tmp_path):
    arrays = {"item_ids": np.arange(10), "item_counts": np.array([7, 0, 1, 2])}
    for name, array in arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
    feeds = [f"--feed={name}={tmp_path / name}.npy" for name in arrays]
    text = kerf("verify", *RANKER, *feeds, *CAFFE2)
    assert [row[2] for row in table(text)] == ["float32[1,1]", "float32[2,1]", "float32[4,1]"]


@pytest.mark.parametrize(
    ("name", "save_as", "message"),
    [
        ("idz", lambda f: np.save(f, [1]), "no such input; did you mean 'ids'?"),
        ("ids", lambda f: np.save(f, [1] * 5), "is int64[5], but the input is int32[batch<=4]"),
        ("ids", lambda f: np.save(f, [[1]]), "is int64[1,1], but the input is"),
        ("ids", lambda f: np.save(f, [0.5]), "it has 0.5, which int32 cannot hold"),
        ("ids", lambda f: np.save(f, [2**40]), "which int32 cannot hold"),
        ("ids", lambda f: np.save(f, ["text"]), "are not little-endian real numbers"),
        ("ids", lambda f: np.savez(f, [1]), "it is an .npz archive"),
        ("ids", lambda f: f.write(b"1,2,3\n"), "not an array that numpy.save wrote"),
        ("ids", lambda f: (np.save(f, [1, 2]), f.truncate(130)), "are not int64[2]"),
    ],
)
def test_a_bad_feed(name, save_as, message, model, tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        save_as(file)
    path = model("g (int32[batch] ids) => (int32[batch] y) { y = Neg(ids) }")
    result = run_kerf("verify", path, "--max-batch", "4", "--feed", f"{name}={tmp_path / 'x.npy'}")
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


def test_outputs_that_are_not_plain_tensors_and_inputs_with_defaults(model):
    path = model(
        """g (float16[batch] x, int64[1] shape) => (string[n] s, seq(float16[n]) q, bool[n] b) {
        a = Reshape(x, shape)  i = Cast<to = 7>(a)  s = Cast<to = 8>(i)
        q = SequenceConstruct(a, x)  b = Cast<to = 9>(i) }""",
        weights={"shape": np.array([-1])},
    )
    assert [row[1] for row in table(kerf("verify", path))] == ["s", "q[0]", "q[1]", "b"] * 3


def test_what_proves_nothing_is_said(model):
    path = model("""g (float[batch] x) => (float[1] y) {
        i = Constant<value = int64[1] {3}>()  a = Gather(x, i)  z = Sub(a, a)  y = Div(z, z) }""")
    result = run_kerf("verify", path, "--max-batch", "4")
    assert result.returncode == 0
    assert "the smallest size is not checked, since the source fails at it" in result.stderr
    assert "the source's 'y' is all NaN" in result.stderr
    result = run_kerf("verify", path, "--max-batch", "2")
    assert result.returncode == 1
    assert "the source net does not run" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "name a Python that has it with --caffe2-python"),
        (["--caffe2-python", sys.executable], "No module named 'caffe2'"),
        (["--caffe2-python", "/no/python"], "cannot run '/no/python'"),
    ],
)
def test_a_caffe2_net_needs_caffe2(flags, message):
    result = run_kerf("verify", *RANKER, *flags)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


def test_a_servers_own_backend_is_judged_and_its_models_stay_as_they_are(
    model, configured, tmp_path
):
    server = configured(backends=[FAULTY])
    flags = ["--model-id", "live", "--server", server.address]
    kerf("transform", *onnx_chain(model, "Neg"), "-o", tmp_path / "thin.onnx", *flags)
    before = server.graphs()
    assert run_kerf("verify", *onnx_chain(model, "Sin"), *flags).returncode == 1
    assert run_kerf("verify", *onnx_chain(model, "Neg"), *flags).returncode == 0
    assert server.graphs() == before
