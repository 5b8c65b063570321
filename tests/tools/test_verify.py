"""`kerf verify`, with real ONNX Runtime and real Caffe2 as its judges."""

import json
import re
import sys

import numpy as np
import onnxruntime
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


def test_the_engines_are_named_and_the_users_own_runtime_can_judge(model):
    path = model(
        """g (float[batch, 2] x) => (string[n] s, seq(map(int64, float)) m) {
        a = Neg(x)  m = ai.onnx.ml.ZipMap<classlabels_int64s=[4, 7]>(a)
        i = Cast<to=7>(a)  s = Cast<to=8>(i) }""",
        ai_onnx_ml=3,
    )
    bundled = kerf("verify", path, "--max-batch", "2")
    assert re.search(
        r"ran on (onnxruntime-1.24.\d+), which kerf bundles, and the partitions on ort \(\1\)",
        bundled,
    )
    own = kerf("verify", path, "--max-batch", "2", "--ort-python", sys.executable)
    assert f"ran on onnxruntime-{onnxruntime.__version__} in '" in own
    assert [row[1] for row in table(own)] == [row[1] for row in table(bundled)]


def test_a_difference_between_releases_is_found(model):
    """ONNX Runtime 1.24 pads a MaxPool wrongly, so kerf's answer is that of later releases."""
    path = model(
        """g (float[1, 1, 2, 2] x) => (y) {
          a = Abs(x)  n = Neg(a)  p = Pad(n, pads)  y = MaxPool<kernel_shape=[2, 2]>(p) }""",
        17,
        weights={"pads": np.array([0, 0, 1, 1] * 2)},
    )
    assert run_kerf("verify", path).returncode == 1
    assert run_kerf("verify", path, "--ort-python", sys.executable).returncode == 0


def test_a_source_that_differs_from_itself_is_not_compared(model):
    result = run_kerf(
        "verify",
        model("g (float[9] x) => (y) { a = Neg(x)  b = RandomNormalLike(x)  y = Add(a, b) }"),
    )
    assert (result.returncode, table(result.stdout)) == (1, [])
    assert "the source does not agree with itself: 'y' differs between two runs" in result.stderr


@pytest.mark.parametrize("name", ["attention_mask", "visible"])
def test_a_mask_has_no_holes(name, model):
    """Here each hole is a random number."""
    path = model(f"""g (float[batch, seq] x, int64[batch, seq] {name}) => (y) {{
        keep = Cast<to=9>({name})  noise = RandomNormalLike(x)  y = Where(keep, x, noise) }}""")
    result = run_kerf("verify", path, "--max-batch", "4", "--max-seq", "9")
    assert (result.returncode, len(table(result.stdout))) == (0, 3), result.stderr


def test_a_decoders_lengths_add_up_and_its_head_size_stays(model):
    cache = "float[batch, 2, past_seq, kv_cache_dim]"
    path = model(
        f"""g (float[batch, seq, 64] q, int64[batch, total_seq] attention_mask,
               {cache} past_key, {cache} past_value) => (y, present_key, present_value) {{
          seen = ReduceSum<keepdims=0>(attention_mask, one)  before = Sub(seen, one)
          lengths = Cast<to=6>(before)
          s = Shape<start=1>(attention_mask)  n = Squeeze(s)  total = Cast<to=6>(n)
          y, present_key, present_value = com.microsoft.GroupQueryAttention<
              num_heads=2, kv_num_heads=2>(q, q, q, past_key, past_value, lengths, total) }}""",
        weights={"one": np.array([1])},
        com_microsoft=1,
    )
    result = run_kerf(
        "verify", path, "--max-batch", "2", "--max-seq", "12", "--dim", "kv_cache_dim=64"
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert [row[2] for row in table(result.stdout) if row[1] != "present_value"] == [
        *("float32[1,1,64]", "float32[1,2,2,32]"),
        *("float32[1,1,64]", "float32[1,2,7,32]"),
        *("float32[2,12,64]", "float32[2,2,12,32]"),
    ]


WORDS = """g (string[{dims}] words, float[?, 2] x) => (int64[2, n] y, z) {{
    ids = ai.onnx.ml.LabelEncoder<
        keys_strings=["élan", "ash"], values_int64s=[1, 1], default_int64=0>(words)
    y = NonZero(ids)  f = Cast<to=1>(ids)  z = Add(f, x) }}"""


@pytest.mark.parametrize("judge", [[], ["--ort-python", sys.executable]], ids=["bundled", "python"])
def test_strings_are_drawn_from_those_that_the_model_knows(judge, model):
    text = kerf(
        "verify", model(WORDS.format(dims="?, 2"), ai_onnx_ml=3), "--max-batch", "3", *judge
    )
    assert [row[2] for row in table(text)][::2] == ["int64[2,2]", "int64[2,4]", "int64[2,6]"]


def test_the_advice_for_strings_without_a_shape_works(model, tmp_path):
    path = model(WORDS.format(dims=""), ai_onnx_ml=3)
    assert "give --input NAME=DIMS or --feed" in run_kerf("verify", path).stderr
    for hint in ("words=3,2", "words=3,2:string"):
        kerf("verify", path, "--input", hint, "--max-batch", "3")


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["U", "S"])
def test_given_strings_are_read_as_numpy_reads_them(dtype, order, model, tmp_path):
    words = np.array([["élan", "ash"], ["", "elan"], ["ash", "ashes"]])
    words = np.char.encode(words) if dtype == "S" else words
    np.save(tmp_path / "words.npy", np.asarray(words, order=order))
    flags = [
        model(WORDS.format(dims="?, 2"), ai_onnx_ml=3),
        "--feed",
        f"words={tmp_path / 'words.npy'}",
    ]
    assert [row[2] for row in table(kerf("verify", *flags))][::2] == [
        "int64[2,2]",
        "int64[2,2]",
        "int64[2,3]",
    ]
    np.save(tmp_path / "words.npy", words.astype(object))
    assert "save it with astype(str)" in run_kerf("verify", *flags).stderr
