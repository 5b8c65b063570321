"""kerf tune: what it tries, what it holds the candidates to, and how it reads samples."""

import json
import zipfile

import numpy as np
import pytest

from harness import kerf, run_kerf
from onnx_models import floats, parse, save
from tuning import HAS_BF16, INT8, Tuned, cosine, error, layers, rows, run_tune

QUICKLY = ("--backend", "ort")


def test_without_a_limit_it_tries_only_float32_and_leaves_nothing_behind(kerfd, tmp_path):
    model = Tuned(layers(), rows(), tmp_path, kerfd)
    assert list(model.candidates) == ["ort float32", "openvino float32"]
    for candidate in model.candidates.values():
        assert candidate["error"] < 1e-5
        assert candidate["seconds"] > 0
        assert candidate["memory_bytes"] > 2 * 64 * 64 * 4
    (winner,) = [line for line in model.result.stdout.splitlines() if line.startswith("*")]
    assert winner.split()[1:3] == [
        model.recipe["partitions"][0][key] for key in ("engine", "precision")
    ]
    assert model.recipe["measured"]["cpu"] in model.result.stdout
    assert "trying openvino float32" in model.result.stderr
    assert kerfd.graphs() == []
    model.transform().check(rows(seed=2))


@pytest.mark.parametrize(("flag", "limit"), [("--min-cosine", 0.999), ("--tolerance", 0.06)])
def test_candidates_are_held_to_the_limit(flag, limit, tuned):
    model = tuned(layers(), rows(), flag, limit)
    expected = {"ort float32", "openvino float32", f"ort {INT8}", "ort block8", "ort block4"}
    assert {name.rstrip("*") for name in model.candidates} == expected | (
        {"openvino bf16"} if HAS_BF16 else set()
    )
    assert model.candidates["ort block4"]["verdict"] == "misses the limit"
    assert "limit" not in model.candidates["ort block8"]["verdict"]
    assert model.recipe["limit"] == {flag[2:].replace("-", "_"): limit}
    # What it reports is what the recipe gives on the samples that were held back.
    session = model.choose("block8").transform().session()
    held_back = [{"h0": row[None]} for row in rows()["h0"][1::2]]
    pairs = [(*session.run(None, feeds), *model.plain.run(None, feeds)) for feeds in held_back]
    reported = model.candidates["ort block8"]
    assert reported["cosine"] == pytest.approx(min(cosine(*pair) for pair in pairs), abs=1e-8)
    assert reported["error"] == pytest.approx(max(error(*pair) for pair in pairs), rel=1e-3)


def with_one_sensitive_product():
    """An outlier among the activations that w5 ignores takes all of their 8-bit levels."""
    ops = []
    for i in range(8):
        source = f"h{i}" if i != 5 else "spiked"
        ops += ["spiked = Add(h5, spike)"] * (i == 5) + [f"h{i + 1} = MatMul({source}, w{i})"]
    weights = {f"w{i}": floats(1024, 1024, seed=i) / 32 for i in range(8)}
    weights["w5"][::32] = 0
    weights["spike"] = np.where(np.arange(1024) % 32 == 0, 3000, 0).astype("f")
    text = f"g (float[batch, 1024] h0) => (float[batch, 1024] h8) {{ {' '.join(ops)} }}"
    return parse(text, weights=weights)


def test_it_finds_the_op_that_causes_the_error(tuned):
    # Its weights do not fit the caches, so that a quarter of their bytes is worth a search.
    model = tuned(with_one_sensitive_product(), rows(16, 1024), "--min-cosine", 0.99, *QUICKLY)
    assert model.candidates[f"ort {INT8}"]["verdict"] == "misses the limit"
    mended = [each for name, each in model.candidates.items() if name.endswith("*")]
    assert 1 in [each["exact_ops"] for each in mended]
    assert all(each["cosine"] >= 0.99 for each in mended)
    (partition,) = model.recipe["partitions"]
    assert partition["precision"] == "float32" or "w5" in [
        op["weight"] for op in partition["exact"]
    ]
    feeds = rows(1, 1024, seed=9)
    assert (
        cosine(*model.transform().session().run(None, feeds), *model.plain.run(None, feeds)) > 0.99
    )


def test_a_candidate_must_keep_the_limit_on_the_samples_held_back(tuned):
    weight = floats(64, 64)
    weight[0] = 0
    samples = rows()
    samples["h0"][1::2, 0] = 1e4
    model = tuned(layers(1, w0=weight / 8), samples, "--min-cosine", 0.99, *QUICKLY)
    assert model.candidates["ort block8"]["verdict"] == "misses the limit on the samples held back"
    assert model.recipe["partitions"][0]["precision"] == "float32"


def test_labels_must_stay_the_same(tuned):
    text = """g (float[n, 64] h0) => (float[n, 64] scores, int64[n, 64] order) {
        scores = MatMul(h0, w)  k = Constant<value_ints=[64]>()  top, order = TopK(scores, k) }"""
    model = tuned(parse(text, weights={"w": (64, 64)}), rows(), "--tolerance", 0.5)
    assert model.candidates["ort block4"]["verdict"] == "misses the limit"
    assert "answers for TopK" in model.candidates["openvino float32"]["verdict"]


@pytest.mark.parametrize("objective", ["latency", "throughput"])
def test_a_model_with_ops_on_the_host(objective, tuned):
    cut = ("--block", 1)
    model = tuned(layers(), rows(), "--min-cosine", 0.999, "--for", objective, *cut)
    assert len(model.recipe["partitions"]) == 2
    assert model.recipe["measured"]["for"] == objective
    assert 0.999 < model.candidates["ort block8"]["cosine"] < 1
    model.transform(*cut).check(rows(), tolerance=0.1)


def test_each_partition_gets_an_engine_that_takes_it(tuned):
    text = """g (float[n, 64] h0) => (float[n, 64] y) {
        a = MatMul(h0, w)  b = Neg(a)  c = Softsign(b)  y = MatMul(c, w) }"""
    model = tuned(parse(text, weights={"w": (64, 64)}), rows(4), "--block", 1, "--budget", 15)
    assert model.candidates["openvino float32"]["error"] < 1e-5


def test_throughput_has_requests_joined(kerfd, tmp_path):
    Tuned(layers(4, 512), rows(32, 512), tmp_path, kerfd, "--for", "throughput", *QUICKLY)
    assert kerfd.metric("kerf_batch_requests_sum") > kerfd.metric("kerf_batch_requests_count")


def test_link_tries_only_what_a_linked_model_holds(tuned):
    model = tuned(layers(), rows(), "--link", "--min-cosine", 0.9)
    assert {each["engine"] for each in model.candidates.values()} == {"ort"}
    assert model.link().exists()


def test_a_budget_that_is_spent_leaves_the_default(tuned):
    model = tuned(layers(8, 1024), rows(64, 1024), "--min-cosine", 0.9, "--budget", 1)
    first, *others = model.candidates.values()
    assert first["verdict"] == "winner"
    assert {each["verdict"] for each in others} == {"not tried within the budget"}
    assert "the budget cut the search short" in model.result.stderr


def test_without_a_server_it_leaves_no_store(tmp_path):
    result = run_tune(layers(), rows(4), tmp_path, *QUICKLY)
    assert result.returncode == 0, result.stderr
    assert result.stdout.endswith("ort float32, the default\n")
    assert not (tmp_path / "data").exists()
    kerf("explain", tmp_path / "model.onnx", "--recipe", tmp_path / "recipe.json")


@pytest.fixture
def tune(tmp_path, shared_kerfd):
    return lambda model, samples, *flags: run_tune(
        model, samples, tmp_path, "--server", shared_kerfd.address, *QUICKLY, *flags
    )


def counts(result, folder):
    assert result.returncode == 0, result.stderr
    measured = json.loads((folder / "recipe.json").read_text())["measured"]
    return measured["search_samples"], measured["held_back_samples"]


@pytest.mark.parametrize(
    "write",
    [
        lambda path, x: np.savez_compressed(path, h0=x),
        lambda path, x: np.savez(path, x),
        lambda path, x: np.savez(path, h0=np.asfortranarray(x)),
        lambda path, x: np.savez(path, h0=np.concatenate([x, x])),
        lambda path, x: np.savez(path, h0=np.stack([x, 2 * x], axis=1)),
    ],
    ids=["compressed", "unnamed", "fortran", "repeats", "stacked requests"],
)
def test_files_as_people_save_them(write, tune, tmp_path):
    write(tmp_path / "données 1.npz", floats(5, 64))
    assert counts(tune(layers(), tmp_path / "données 1.npz"), tmp_path) == (3, 2)


def test_a_folder_has_a_request_in_each_file(tune, tmp_path):
    (tmp_path / "requests").mkdir()
    for name, count in [("a.npz", 1), ("b.npz", 7), ("C.NPZ", 3)]:
        with (tmp_path / "requests" / name).open("wb") as file:
            np.savez(file, **rows(count))
    for name in ("._a.npz", "notes.txt"):
        (tmp_path / "requests" / name).write_text("x")
    assert counts(tune(layers(), tmp_path / "requests"), tmp_path) == (2, 1)
    result = tune(layers(), tmp_path / "requests", "--max-batch", 4)
    assert "b.npz': array 'h0': a sample of it has the shape [7,64]" in result.stderr


def test_a_fixed_batch_takes_that_many_rows(tune, tmp_path):
    model = parse(
        "g (float[4, 64] h0) => (float[4, 64] y) { y = MatMul(h0, w) }", weights={"w": (64, 64)}
    )
    assert counts(tune(model, rows(12)), tmp_path) == (2, 1)


def test_strings_and_an_input_with_a_default(tune, tmp_path):
    text = """g (string[n] words, float[64] shift) => (float[n, 64] y) {
        ids = ai.onnx.ml.LabelEncoder<keys_strings=["é", "b"], values_int64s=[1, 2],
            default_int64=0>(words)
        e = Gather(table, ids)  y = Add(e, shift) }"""
    model = parse(text, weights={"table": (30, 64), "shift": (64,)}, ai_onnx_ml=3)
    assert counts(tune(model, {"words": np.array(["é", "b", "other"])}), tmp_path) == (2, 1)


def test_of_many_samples_some_are_used(tune, tmp_path):
    result = tune(layers(), rows(5000))
    assert counts(result, tmp_path) == (256, 256)
    assert "of the 5000 samples, 512 are used" in result.stderr


TWO_INPUTS = "g (float[n, 4] a, float[n, 4] b) => (float[n, 4] y) { y = Add(a, b) }"
LOOKUP = "g (int64[n] ids) => (float[n, 8] y) { y = Gather(table, ids) }"
SCORE = "g (float[n, 64] h0) => (float[n, 1] y) { y = MatMul(h0, w) }"


@pytest.mark.parametrize(
    ("model", "samples", "message"),
    [
        (layers(), rows(1), "has 1 sample, which is too few to hold some back"),
        (layers(), rows(0), "has 0 samples"),
        (layers(), {"h0": np.ones((9, 64), "f")}, "has 1 sample apart from repeats"),
        (layers(), {"h": floats(4, 64)}, "array 'h' is no input of the model, which takes h0"),
        (layers(), {}, "it has no array for the input 'h0'"),
        (layers(), {"h0": np.ones((4, 64))}, "it is float64, but the input is float32"),
        (layers(), {"h0": np.array([{}, {}])}, "its elements, '|O', are not"),
        (layers(), rows(4, 63), "has the shape [1,63], which does not fit the input, float32["),
        (layers(), [], "has no .npz file"),
        (
            parse(TWO_INPUTS),
            {"a": floats(4, 4), "b": floats(5, 4)},
            "'b' has 5 samples and 'a' has 4",
        ),
        (
            parse(LOOKUP, weights={"table": (50, 8)}),
            {"ids": np.array([1, 2, 3, 50])},
            "the samples do not run",
        ),
        (parse(SCORE, weights={"w": (64, 1)}), rows(), "whose cosine is 1 whatever its error"),
    ],
)
def test_samples_that_do_not_fit(model, samples, message, tune, tmp_path):
    result = tune(model, samples, "--min-cosine", 0.99)
    assert result.returncode == 1
    assert message in result.stderr
    assert not (tmp_path / "recipe.json").exists()


def test_files_that_are_no_samples(tune, tmp_path):
    np.save(tmp_path / "x.npy", floats(4, 64))
    np.savez(tmp_path / "x.npz", **rows())
    whole = (tmp_path / "x.npz").read_bytes()
    (tmp_path / "cut.npz").write_bytes(whole[:-30])
    (tmp_path / "flipped.npz").write_bytes(whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:])
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("h0.npy", b"x")
        archive.filelist[0].file_size = 3 << 30
    for name, message in [
        ("x.npy", "it is not a whole archive that numpy.savez wrote"),
        ("cut.npz", "archive"),
        ("flipped.npz", "array 'h0': it is damaged"),
        ("huge.npz", "the samples have more than 2.0 GiB"),
        ("missing.npz", "No such file"),
    ]:
        result = tune(layers(), tmp_path / name)
        assert (result.returncode, name in result.stderr) == (1, True)
        assert message in result.stderr


def test_the_recipe_replaces_no_sample(tmp_path):
    np.savez(tmp_path / "a.npz", **rows())
    source = save(layers(), tmp_path / "model.onnx")
    for samples in (tmp_path, tmp_path / "a.npz"):
        result = run_kerf("tune", source, "--samples", samples, "-o", tmp_path / "a.npz")
        assert "would replace the input" in result.stderr
