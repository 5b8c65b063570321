"""Bounds from metadata, judged by the sizes that plain ONNX Runtime produces."""

import itertools
import random

import numpy as np
import pytest

from harness import run_kerf
from onnx_models import Observer, floats, parse, save

CONSTANTS = {
    **{name: np.array([value]) for name, value in zip("lmzotf", (2**63 - 1, -1, 0, 1, 2, 4))},
    "zero": np.array(0),
    "one": np.array(1),
    "two": np.array(2),
    "half": np.array([0.5], np.float32),
    "table": floats(20, 4),
    "kernel": floats(3, 4, 3),
}
SIZES = "s = Shape(x)  b = Slice(s, z, o)  n = Slice(s, o, t)  len = Gather(s, one)"

# Each computes y from x, float[batch <= 3, seq <= 7, 4].
CASES = [
    ("w = Concat<axis=0>(b, n, t, m)  y = Reshape(x, w)", [3, 7, 2, 2]),
    ("w = Concat<axis=0>(m, f)  y = Reshape(x, w)", [21, 4]),
    ("p = Mul(b, n)  w = Concat<axis=0>(p, m)  y = Reshape(x, w)", [21, 4]),
    ("y = Range(zero, len, one)", [7]),
    ("y = Range(one, len, two)", [3]),
    ("y = Slice(table, z, n)", [7, 4]),
    ("y = Slice(x, o, l, o)", [3, 6, 4]),
    ("y = Slice(x, m, l, o)", [3, 1, 4]),
    ("y = Slice(x, z, m, o)", [3, 6, 4]),
    ("y = Slice(x, z, l, o, t)", [3, 4, 4]),
    ("e = Add(n, f)  y = Slice(table, f, e)", [7, 4]),
    ("y = Concat<axis=1>(x, x, x)", [3, 21, 4]),
    ("w = Concat<axis=0>(o, n, t)  y = Tile(x, w)", [3, 49, 8]),
    ("w = Concat<axis=0>(z, n, z, z, o, z)  y = Pad(x, w)", [3, 15, 4]),
    ("w = Concat<axis=0>(n, n)  y = ConstantOfShape(w)", [7, 7]),
    ("h = Div(n, t)  y = ConstantOfShape(h)", [3]),
    (
        """a = Cast<to=1>(n)  c = Mul(a, half)  d = Ceil(c)  h = Cast<to=7>(d)
           y = ConstantOfShape(h)""",
        [4],
    ),
    (
        "w = Concat<axis=0>(b, m, m)  e = Equal(w, m)  v = Where(e, o, w)  y = Expand(table, v)",
        [3, 20, 4],
    ),
    ("c = Transpose<perm=[0, 2, 1]>(x)  y = Conv<strides=[2], pads=[1, 1]>(c, kernel)", [3, 3, 4]),
    ("c = Transpose<perm=[0, 2, 1]>(x)  y = MatMul(x, c)", [3, 7, 7]),
    ("y = MaxPool<kernel_shape=[1], strides=[2], ceil_mode=1>(x)", [3, 7, 2]),
    ("y = Flatten<axis=2>(x)", [21, 4]),
    ('w = Concat<axis=0>(b, n, n)  y = Resize(x, "", "", w)', [3, 7, 7]),
    ("y = NonZero(x)", [3, 84]),
    ("y = Unique(x)", [84]),
    (
        """a = ArgMax<axis=1>(x)  r = ReduceMax<keepdims=0>(a)  q = Unsqueeze(r, z)
           y, i = TopK<axis=1>(x, q)""",
        [3, 7, 4],
    ),
    ("c = Transpose<perm=[0, 2, 1]>(x)  y = NonMaxSuppression(x, c, t)", [24, 3]),
    ("p = SplitToSequence<axis=1>(x, two)  y = SequenceAt(p, zero)", [3, 2, 4]),
    (
        """c = Greater(len, two)  y = If(c) <then_branch = p () => (r) { r = Concat<axis=1>(x, x) },
                                             else_branch = q () => (r) { r = Neg(x) }>""",
        [3, 14, 4],
    ),
    (
        """e, y = Loop(len, "", x) <body = p (int64 i, bool c, float[] v)
                 => (bool d, float[] u, float[] r) {
             d = Identity(c)  u = Neg(v)  r = Gather<axis=1>(v, i) }>""",
        [7, 3, 4],
    ),
    (
        """y = Loop(len, "", x) <body = p (int64 i, bool c, float[] v) => (bool d, float[] u) {
             d = Identity(c)  u = Concat<axis=1>(v, x) }>""",
        [3, None, 4],
    ),
]


@pytest.mark.parametrize(("ops", "expected"), CASES)
def test_a_bound_is_true_and_tight(ops, expected, shapes, tmp_path):
    model = parse(f"g (float[batch, seq, 4] x) => (y) {{ {SIZES}  {ops} }}", weights=CONSTANTS)
    bounds = shapes(save(model, tmp_path / "model.onnx"), "--max-batch", 3, "--max-seq", 7)
    observer = Observer(model)
    for batch, length in itertools.product((1, 3), (1, 2, 5, 7)):
        observer.check(bounds, {"x": floats(batch, length, 4)})
    assert bounds["y"]["dims"] == expected


@pytest.mark.parametrize("seed", range(20))
def test_random_arithmetic_on_sizes_never_gives_too_low_a_bound(seed, shapes, tmp_path):
    draw = random.Random(seed)
    numbers, ops = ["b", "n", "m", "z", "o", "t", "f"], []
    for i in range(30):
        first, second = draw.choice(numbers), draw.choice(numbers)
        op = draw.choice(["Add", "Sub", "Sub", "Min", "Max", "Mul", "Div", "Mod"])
        if op in ("Mul", "Div", "Mod"):
            second = draw.choice(["t", "f", "n", "b"])
        numbers.append(f"v{i}")
        start, end = draw.choice(numbers), draw.choice([*numbers, "l"])
        ops += [
            f"v{i} = {op}({first}, {second})",
            f"cut{i} = Slice(x, {start}, {end}, o, {draw.choice('ootm')})",
            f"part{i} = Slice(table, {start}, {end})",
            f"stop{i} = Squeeze(v{i}, z)  range{i} = Range(zero, stop{i}, two)",
        ]
    text = f"g (float[batch, seq, 4] x) => (v0) {{ {SIZES}  {'  '.join(ops)} }}"
    model = parse(text, weights=CONSTANTS)
    bounds = shapes(save(model, tmp_path / "model.onnx"), "--max-batch", 3, "--max-seq", 7)
    observer = Observer(model)
    for batch, length in itertools.product(range(1, 4), range(1, 8)):
        observer.check(bounds, {"x": floats(batch, length, 4)})


IMAGE = """g (float[N, 3, height, width] x, float[1, tokens] t, float[?] u)
    => (float[1, 3, 8, 8] y, float[k] r) {
    y = Relu(x)  m = ReduceMax<keepdims=0>(u)  r = Range(m, m, m) }"""


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((), {"y": [None, 3, None, None], "r": [None]}),
        (("--max-batch", 8, "--max-seq", 50), {"y": [8, 3, 50, None], "t": [1, 50], "u": [8]}),
        (("--max-seq", 50, "--dim", "height=9", "--dim", "width=7"), {"y": [None, 3, 9, 7]}),
        (("--input", "x=2x3x30x40", "--max-batch", 8), {"y": [2, 3, 30, 40]}),
        (("--dim", "k=100"), {"r": [100]}),
    ],
)
def test_where_a_dimension_gets_its_bound(flags, expected, shapes, tmp_path):
    bounds = shapes(save(parse(IMAGE), tmp_path / "model.onnx"), *flags)
    assert {name: bounds[name]["dims"] for name in expected} == expected


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (("--dim", "hieght=9"), 1, "dimension 'hieght', but the model names only 'N', 'height'"),
        (("--dim", "height"), 2, "is not NAME=N"),
        (("--input", "x=2,4,30,40"), 1, "says float32[2,4,30,40], but the model says float32[?,3,"),
        (("--input", "u=2:int64"), 1, "says int64[2], but the model says float32[?]"),
        (("--input", "z=2"), 1, "hint for 'z', but the model has no such input"),
    ],
)
def test_a_wrong_bound_is_named(flags, status, message, tmp_path):
    result = run_kerf("shapes", save(parse(IMAGE), tmp_path / "model.onnx"), *flags)
    assert (result.returncode, message in result.stderr) == (status, True), result.stderr


def test_a_tensor_without_a_bound_is_offloaded_and_reported(transform):
    model = parse("g (int64[1] n) => (float[k] y) { a = ConstantOfShape(n)  y = Cos(a) }")
    thin = transform(model).check({"n": np.array([0])}, {"n": np.array([5000])})
    assert thin.report["partitions"][0]["unbounded"] == ["a", "y"]
    assert "takes 2 tensors with no bound, such as 'a'" in thin.stderr
