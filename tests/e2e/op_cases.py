"""For each op type, a function that adds one op with random arguments and shapes to a net."""

import numpy as np
from caffe2.python import workspace

from models import make_model, op

MAX_BATCH = 4
MAX_SEQ = 3 * MAX_BATCH
INT32, BOOL, INT64, DOUBLE = 2, 5, 10, 13
CASES = {}


class Net:
    def __init__(self):
        self.rng = None
        self.ops, self.inputs, self.weights, self.outputs = [], {}, {}, []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def int(self, low, high):
        """Both ends included."""
        return int(self.rng.integers(low, high + 1))

    def real(self, low, high):
        return float(self.rng.uniform(low, high))

    def flag(self):
        return self.int(0, 1)

    def sizes(self, count, low=1, high=5):
        return [self.int(low, high) for _ in range(count)]

    def dims(self, least=1, most=4):
        return ["b", *self.sizes(self.int(least, most) - 1)]

    def axis(self, dims, least=0):
        """Counted from the front or from the back."""
        return self.int(least, len(dims) - 1) - self.pick(0, len(dims))

    def maybe(self, **args):
        return {name: value for name, value in args.items() if self.flag()}

    def feed(self, draw):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = draw
        return name

    def x(self, dims, change=None):
        """An input of normal floats, or of what `change` makes of them."""
        if change is None:
            return self.feed(dims)

        def draw(rng, batch):
            sizes = [batch if size == "b" else size for size in dims]
            return np.asarray(change(rng.standard_normal(sizes).astype(np.float32)))

        draw.dims = dims
        return self.feed(draw)

    def w(self, dims_or_array):
        name = f"w{len(self.weights)}"
        self.weights[name] = dims_or_array
        return name

    def positive(self, dims):
        return self.w(self.rng.uniform(0.5, 2, dims).astype(np.float32))

    def ints(self, values, dtype=np.int64):
        return self.w(np.array(values, dtype))

    def step(self, kind, inputs, count=1, **args):
        names = [f"{kind}{len(self.ops)}_{i}" for i in range(count)]
        self.ops.append(op(kind, inputs, names, **args))
        return names[0] if count == 1 else names

    def add(self, kind, inputs, count=1, **args):
        """As step, and the net returns the results."""
        names = self.step(kind, inputs, count, **args)
        self.outputs += [names] if count == 1 else names

    def add_test(self, kind, inputs, **args):
        """Bools cannot leave a partition."""
        self.add("Cast", [self.step(kind, inputs, **args)], to=INT32)

    def add_any_rank(self, kind, inputs, count=1, **args):
        """Nor can scalars."""
        names = self.step(kind, inputs, count, **args)
        for name in [names] if count == 1 else names:
            self.add("ExpandDims", [name], dims=[0])

    def segments(self, dtype=np.int32):
        """Returns the name of the lengths, and a function that adds a list of their total size."""
        seed = self.int(0, 1000)

        def lengths(_, batch):
            shares = np.full(batch, 1 / max(batch, 1))
            drawn = np.random.default_rng(seed).multinomial(3 * batch, shares) if batch else []
            return np.array(drawn, dtype)

        return self.feed(lengths), lambda draw: self.feed(lambda rng, batch: draw(rng, 3 * batch))

    def model(self):
        model = make_model(self.ops, self.inputs, self.outputs, self.weights, MAX_BATCH)
        model.spec["max_seq_size"] = MAX_SEQ
        return model


def case(*kinds):
    def register(function):
        CASES.update(dict.fromkeys(" ".join(kinds).split(), function))
        return function

    return register


def model_of(kind, seeds):
    """A net with one variant of the op for each seed."""
    net = Net()
    for seed in seeds:
        net.rng = np.random.default_rng([seed, *kind.encode()])
        CASES[kind](net, kind)
    return net.model()


def whole(dtype):
    return lambda x: np.rint(3 * x).astype(dtype)


def image(n, channels, extent):
    """Returns the dims, and the order argument."""
    order = n.pick("NCHW", "NHWC")
    return (["b", channels, *extent] if order == "NCHW" else ["b", *extent, channels]), order


@case(
    "Abs Atan Cbrt Ceil Cos Cosh Cube Erf Exp Floor Mish Negative Relu Sigmoid Sign Sin Sinh",
    "Softplus Softsign Sqr Swish Tanh Alias Copy CopyFromCPUInput EnsureCPUOutput EnsureDense",
    "StopGradient MakeTwoClass FlattenToVec FloatToHalf",
)
def _(n, kind):
    n.add(kind, [n.x(n.dims(), lambda x: 3 * x)])


@case("Log Reciprocal Rsqrt Sqrt")
def _(n, kind):
    n.add(kind, [n.x(n.dims(), np.exp)])


@case("Acos Asin Tan")
def _(n, kind):
    n.add(kind, [n.x(n.dims(), np.tanh)])


@case("Elu HardSigmoid LeakyRelu Selu ThresholdedRelu ReluN Scale Clip Gelu StumpFunc")
def _(n, kind):
    args = n.maybe(
        alpha=n.real(0.1, 2),
        beta=n.real(0, 1),
        scale=n.real(1.1, 2),
        n=n.real(1, 3),
        min=n.real(-2, 0),
        max=n.real(0, 2),
        fast_gelu=1,
        threshold=n.real(-1, 1),
        low_value=-2.0,
        high_value=3.0,
    )
    n.add(kind, [n.x([*n.dims(), 8], lambda x: 3 * x)], **args)


@case("Logit")
def _(n, kind):
    n.add(kind, [n.x(n.dims())], **n.maybe(eps=n.real(0.001, 0.3)))


def with_nans(x):
    return np.where(x > 0.5, np.float32("nan"), x)


@case("ReplaceNaN")
def _(n, kind):
    n.add(kind, [n.x(n.dims(), with_nans)], **n.maybe(value=n.real(-3, 3)))


@case("IsNaN")
def _(n, kind):
    n.add_test(kind, [n.x(n.dims(), with_nans)])


@case("PRelu")
def _(n, kind):
    dims, order = image(n, 3, n.sizes(n.int(0, 2)))
    n.add(kind, [n.x(dims), n.w([n.pick(1, 3)])], order=order)


@case("Glu")
def _(n, kind):
    dims = ["b", 2 * n.int(1, 3), 2 * n.int(1, 3)]
    n.add(kind, [n.x(dims)], **n.maybe(dim=n.pick(1, 2)))


@case("Dropout")
def _(n, kind):
    n.outputs.append(n.step(kind, [n.x(n.dims())], 2, is_test=1, ratio=0.3)[0])


def operands(n, change=None):
    """Two inputs that broadcast in NumPy's way or in the legacy one, and the arguments for that."""
    dims = n.dims(2)
    style = n.pick("numpy", "suffix", "axis", "letter", "one")
    if style == "numpy":
        a, b = ([n.pick(size, size, 1) for size in dims] for _ in range(2))
        return [n.x(a, change), n.x(b[n.int(0, len(b) - 1) :], change)], {}
    if style == "letter":
        dims, order = image(n, 3, n.sizes(2))
        return [n.x(dims, change), n.x([3], change)], {
            "broadcast": 1,
            "axis_str": "C",
            "order": order,
        }
    start = n.int(0, len(dims) - 1)
    other, args = {
        "suffix": (dims[start:], {}),
        "axis": (dims[start : n.int(start + 1, len(dims))], {"axis": start}),
        "one": ([1], {}),
    }[style]
    return [n.x(dims, change), n.x(other, change)], {"broadcast": 1, **args}


@case("Add Sub Mul")
def _(n, kind):
    inputs, args = operands(n, n.pick(None, None, whole(np.int32), whole(np.int64)))
    n.add(kind, inputs, **args)


@case("Div")
def _(n, kind):
    inputs, args = operands(n, np.exp)
    n.add(kind, inputs, **args)


@case("EQ NE LT LE GT GE")
def _(n, kind):
    inputs, args = operands(n, whole(n.pick(np.float32, np.int32, np.int64)))
    n.add_test(kind, inputs, **args)


def condition(n, dims):
    return n.step("GT", [n.x(dims), n.w(np.zeros(1, np.float32))], broadcast=1)


@case("And Or Xor Not")
def _(n, kind):
    dims = n.dims()
    n.add_test(kind, [condition(n, dims) for _ in range(1 if kind == "Not" else 2)])


@case("ScaleBlobs")
def _(n, kind):
    n.add(kind, [n.x(n.dims()), n.x(n.dims())], 2, scale=n.real(-2, 2))


@case("SumReduceLike")
def _(n, kind):
    dims = n.dims(2)
    start = n.int(0, len(dims) - 1)
    like = dims[start : n.int(start + 1, len(dims))]
    n.add(kind, [n.x(dims, np.abs), n.x(like)], axis=start)


@case("ReduceFrontWeightedSum")
def _(n, kind):
    n.add(kind, [n.x(n.dims(2), np.abs), n.x(["b"], np.abs)])


@case("Where Conditional")
def _(n, kind):
    dims, on_rows = n.dims(), n.flag() if kind == "Where" else 1
    chosen = condition(n, dims[:1] if on_rows else dims)
    n.add(kind, [chosen, n.x(dims), n.x(dims)], broadcast_on_rows=on_rows)


@case("Pow")
def _(n, kind):
    dims = n.dims(2)
    if n.flag():
        n.add(kind, [n.x(dims, np.exp)], exponent=n.pick(2.0, -1.0, 0.5, n.real(-2, 2)))
    else:
        legacy = n.flag()
        n.add(kind, [n.x(dims, np.exp), n.x(dims[legacy:], np.tanh)], broadcast=legacy)


@case("Sum SumRelu Mean Max Min")
def _(n, kind):
    dims = n.dims()
    n.add(kind, [n.x(dims) for _ in range(n.int(1, 4))])


@case("WeightedSum")
def _(n, kind):
    dims = n.dims()
    n.add(kind, [name for _ in range(n.int(1, 3)) for name in (n.x(dims), n.w([1]))])


@case("Mod")
def _(n, kind):
    x = n.x(n.dims(), whole(n.pick(np.int32, np.int64)))
    n.add(kind, [x], divisor=n.int(1, 4), sign_follow_divisor=n.flag())


@case("Cast")
def _(n, kind):
    x = n.x(n.dims(), n.pick(lambda x: 3 * x, whole(np.int32), whole(np.int64)))
    middle = n.step(kind, [x], to=n.pick(INT32, INT64, BOOL, DOUBLE, "int32"))
    n.add(kind, [middle], to=1)


@case("HalfToFloat")
def _(n, kind):
    n.add(kind, [n.step("FloatToHalf", [n.x(n.dims())])])


@case("ElementwiseLinear")
def _(n, kind):
    dims = n.dims(2)
    axis = n.int(1, len(dims) - 1)
    size = int(np.prod(dims[axis:]))
    n.add(kind, [n.x(dims), n.w([size]), n.w([size])], axis=axis)


@case("BatchBoxCox")
def _(n, kind):
    size = n.int(1, 6)
    exponents = np.array([n.pick(0, n.real(0.2, 2)) for _ in range(size)], np.float32)
    n.add(kind, [n.x(["b", size]), n.w(exponents), n.positive([size])])


@case("Bucketize")
def _(n, kind):
    boundaries = sorted({float(n.int(-4, 4)) for _ in range(4)})
    n.add(kind, [n.x(n.dims(), whole(np.float32))], boundaries=boundaries)


@case("RowMul SquareRootDivide")
def _(n, kind):
    n.add(kind, [n.x(n.dims(2)), n.x(["b"], lambda x: np.abs(np.rint(2 * x)))])


@case("DotProduct L1Distance SquaredL2Distance CosineSimilarity")
def _(n, kind):
    dims = n.dims(1, 3)
    n.add(kind, [n.x(dims), n.x(dims)])


@case("FC FCTransposed")
def _(n, kind):
    dims = n.dims(2)
    axis = n.axis(dims, 1)
    outer, inner = n.sizes(n.int(1, 2)), dims[axis:]
    weight, split = (outer + inner, len(outer)) if kind == "FC" else (inner + outer, len(inner))
    n.add(kind, [n.x(dims), n.w(weight), n.w([int(np.prod(outer))])], axis=axis, axis_w=split)


@case("FbFCPacked FbGemmPack FbGemmPackTranspose")
def _(n, kind):
    dims = n.dims(2)
    axis = n.axis(dims, 1)
    outer, inner = n.sizes(n.int(1, 2)), dims[axis:]
    packer = n.pick("FbGemmPack", "FbGemmPackTranspose") if kind == "FbFCPacked" else kind
    first, second = (outer, inner) if packer == "FbGemmPack" else (inner, outer)
    # Some are too large for float16.
    weight = (n.pick(1, 1e5) * n.rng.standard_normal(first + second)).astype(np.float32)
    packed = n.step(packer, [n.w(weight)], axis_w=len(first))
    n.add("FbFCPacked", [n.x(dims), packed, n.w([int(np.prod(outer))])], axis=axis)


@case("MatMul")
def _(n, kind):
    inner, columns = n.pick(["b"], n.sizes(1), n.sizes(2)), n.pick(["b"], n.sizes(1))
    trans_a, trans_b = n.flag(), n.flag()
    a = (inner, ["b"]) if trans_a else (["b"], inner)
    b = (columns, inner) if trans_b else (inner, columns)
    args = {"trans_a": trans_a, "trans_b": trans_b, "axis_a": len(a[0]), "axis_b": len(b[0])}
    n.add(kind, [n.x(a[0] + a[1]), n.x(b[0] + b[1])], **args)


@case("BatchMatMul")
def _(n, kind):
    batch, (rows, inner, columns) = n.dims(1, 2), n.sizes(3)
    trans_a, trans_b = n.flag(), n.flag()
    a = batch + ([inner, rows] if trans_a else [rows, inner])
    b = n.pick(batch, batch[1:], [], [1]) + ([columns, inner] if trans_b else [inner, columns])
    if not trans_a and n.flag():
        a, b = n.pick((a, [inner]), ([inner], b), ([inner], [inner]))
    n.add(kind, [n.x(a), n.x(b)], trans_a=trans_a, trans_b=trans_b, broadcast=1)


def spelled(n, name, values, sides):
    """One of Caffe2's three ways to give a setting."""
    if len(values) != len(sides) or n.flag():
        return {name + "s": values}
    if len(set(values)) == 1:
        return {name: values[0]}
    return {f"{name}_{side}": value for side, value in zip(sides, values)}


def window(n, axes, legacy_modes, dilate=False):
    kernel = n.sizes(axes, 1, 3)
    mode = n.pick(0, 0, *legacy_modes)
    # With larger strides, legacy padding crops the input or puts a window outside it.
    strides = [n.int(1, {2: size + 1, 3: size}.get(mode, 3)) for size in kernel]
    args = {**spelled(n, "kernel", kernel, "hw"), **spelled(n, "stride", strides, "hw")}
    if mode in (0, 3):
        args.update(spelled(n, "pad", [n.int(0, size - 1) for size in 2 * kernel], "tlbr"))
    if dilate and mode != 2:
        args.update(spelled(n, "dilation", n.sizes(axes, 1, 2), "hw"))
    return kernel, {**args, "legacy_pad": mode} if mode else args


def axes_of(n, kind):
    return int(kind[-2]) if kind.endswith("D") else n.pick(2, 2, 2, 1, 3)


@case("Conv Conv1D Conv2D Conv3D ConvRelu")
def _(n, kind):
    axes, group, width = axes_of(n, kind), n.pick(1, 1, 2, 4), n.pick(1, 3, 8)
    kernel, args = window(n, axes, (1, 2), dilate=True)
    dims, order = image(n, group * width, n.sizes(axes, 5, 8))
    filters = group * n.pick(1, 2, 8)
    weight = [filters, width, *kernel] if order == "NCHW" else [filters, *kernel, width]
    bias = [n.w([filters])] if n.flag() else []
    n.add(kind, [n.x(dims), n.w(weight), *bias], order=order, group=group, **args)


@case("ConvTranspose")
def _(n, kind):
    kernel, strides, group, width = n.sizes(2, 1, 3), n.sizes(2, 1, 3), n.int(1, 2), n.int(1, 3)
    dims, order = image(n, 2 * group, n.sizes(2, 4, 6))
    weight = [2 * group, width, *kernel] if order == "NCHW" else [2 * group, *kernel, width]
    args = {
        **spelled(n, "kernel", kernel, "hw"),
        **spelled(n, "stride", strides, "hw"),
        **spelled(n, "pad", [n.int(0, size - 1) for size in 2 * kernel], "tlbr"),
        **spelled(n, "adj", [n.int(0, stride - 1) for stride in strides], "hw"),
    }
    bias = [n.w([group * width])] if n.flag() else []
    n.add(kind, [n.x(dims), n.w(weight), *bias], order=order, group=group, **args)


@case(*(kind + rank for kind in ("MaxPool", "AveragePool") for rank in ("", "1D", "2D", "3D")))
def _(n, kind):
    axes = axes_of(n, kind)
    dims, order = image(n, n.pick(3, 16), n.sizes(axes, 5, 8))
    everything = {"global_pooling": 1, "kernels": [0] * axes}
    args = everything if n.int(0, 4) == 0 else window(n, axes, (1, 2, 3))[1]
    n.add(kind, [n.x(dims)], order=order, **args, **n.maybe(count_include_pad=1))


@case("LpPool")
def _(n, kind):
    dims, order = image(n, 3, n.sizes(2, 5, 8))
    n.add(kind, [n.x(dims)], order=order, **window(n, 2, ())[1], **n.maybe(p=n.real(1, 3)))


@case("SpatialBN")
def _(n, kind):
    dims, order = image(n, 3, n.sizes(n.int(0, 3)))
    inputs = [n.x(dims), n.w([3]), n.w([3]), n.w([3]), n.positive([3])]
    n.add(kind, inputs, is_test=1, order=order, **n.maybe(epsilon=n.real(0.01, 1)))


@case("AffineChannel InstanceNorm")
def _(n, kind):
    dims, order = image(n, 4, n.sizes(n.int(1, 3), 2, 5))
    count = n.pick(1, 3) if kind == "InstanceNorm" else 1
    n.add(kind, [n.x(dims), n.w([4]), n.w([4])], count, order=order, **n.maybe(epsilon=0.1))


@case("GroupNorm")
def _(n, kind):
    dims, order = image(n, 6, n.sizes(n.int(1, 3), 2, 5))
    args = {"group": n.pick(1, 2, 3, 6), "order": order, **n.maybe(epsilon=0.1)}
    n.add(kind, [n.x(dims), n.w([6]), n.w([6])], n.pick(1, 3), **args)


@case("NormalizePlanarYUV")
def _(n, kind):
    n.add(kind, [n.x(["b", 3, *n.sizes(2)]), n.w([1, 3]), n.positive([1, 3])])


@case("LayerNorm RMSNorm")
def _(n, kind):
    dims = ["b", *n.sizes(n.int(1, 3), 4, 6)]
    axis = n.axis(dims, 1)
    affine = [n.w(dims[axis:]), n.w(dims[axis:])] if kind == "RMSNorm" or n.flag() else []
    args = {"axis": axis, "elementwise_affine": len(affine) // 2, **n.maybe(epsilon=0.1, eps=0.1)}
    n.add(kind, [n.x(dims), *affine], 3 if kind == "LayerNorm" else 2, **args)


@case("Softmax Normalize NormalizeL1")
def _(n, kind):
    dims = n.dims(2)
    n.add(kind, [n.x(dims)], **n.maybe(axis=n.axis(dims)))


@case("LRN")
def _(n, kind):
    dims, order = image(n, n.int(3, 7), n.sizes(2))
    args = {"size": n.pick(1, 3, 5), "alpha": n.real(0.1, 2), "beta": n.real(0.2, 1)}
    n.add(kind, [n.x(dims)], n.int(1, 2), order=order, **args, **n.maybe(bias=n.real(1, 2)))
    args.update(size=n.pick(3, 17), alpha=-1e-3, bias=2.0)  # A scale that could be negative.
    n.add(kind, [n.x(dims)], order=order, **args)


@case("ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 Moments")
def _(n, kind):
    dims = n.dims()
    axes = [
        axis - n.pick(0, len(dims) * (kind != "Moments")) for axis in range(len(dims)) if n.flag()
    ]
    args = {**({"axes": axes} if axes else {}), **n.maybe(keepdims=0)}
    count = 2 if kind == "Moments" else 1
    keeps_rank = "keepdims" not in args or 0 < len(axes) < len(dims)
    (n.add if keeps_rank else n.add_any_rank)(kind, [n.x(dims)], count, **args)


@case(*(f"Reduce{end}{how}" for end in ("Front", "Back") for how in ("Sum", "Mean", "Max")))
def _(n, kind):
    dims = n.dims(2)
    n.add(kind, [n.x(dims)], **n.maybe(num_reduce_dim=n.int(0, len(dims) - 1)))


@case("SumElements SumSqrElements")
def _(n, kind):
    n.add_any_rank(kind, [n.x(n.dims(), np.abs)], average=n.flag())


@case("LpNorm")
def _(n, kind):
    n.add(kind, [n.x(n.dims())], p=n.int(1, 2), average=n.flag())


@case("RowwiseMax ColwiseMax ReduceTailSum")
def _(n, kind):
    n.add(kind, [n.x(n.dims(3, 3))])


@case("BatchMoments ChannelStats")
def _(n, kind):
    dims, order = image(n, 3, n.sizes(2))
    n.add(kind, [n.x(dims)], 2, order=order)


@case("ArgMax ArgMin")
def _(n, kind):
    dims = n.dims(2)
    n.add(
        kind, [n.x(dims, whole(np.float32))], **n.maybe(axis=n.int(-1, len(dims) - 1), keepdims=0)
    )


@case("TopK")
def _(n, kind):
    dims = n.dims(2)
    axis = n.int(1, len(dims) - 1)
    n.add(kind, [n.x(dims, whole(np.float32))], 2, axis=axis, k=n.int(1, dims[axis]))


@case("Reshape")
def _(n, kind):
    x = n.x(["b", 6, 4])
    shape = n.pick([-1, 8], [-1], [2, -1, 3], [-1, 2, 12], [-1, 6, 1, 4])
    if n.flag():
        n.add(kind, [x], 2, shape=shape)
    else:
        n.add(kind, [x, n.ints(shape, n.pick(np.int32, np.int64))], 2)


@case("Flatten")
def _(n, kind):
    dims = n.dims()
    n.add(kind, [n.x(dims)], **n.maybe(axis=n.int(0, len(dims))))


@case("Squeeze")
def _(n, kind):
    n.add(kind, [n.x(["b", 1, 3, 1])], dims=n.pick([1], [3], [3, 1], [1, 1]))


@case("ExpandDims")
def _(n, kind):
    n.add(kind, [n.x(["b", 3])], dims=n.pick([0], [2], [3, 1], [1, 2]))


@case("MergeDim PrependDim")
def _(n, kind):
    merged = n.step("MergeDim", [n.x(["b", 6, *n.sizes(n.int(0, 2))])])
    n.add("PrependDim", [merged], dim_size=n.pick(1, 2, 3))


@case("ResizeLike")
def _(n, kind):
    n.add(kind, [n.x(["b", 6]), n.x(n.pick(["b", 2, 3], [6, "b"]))])


@case("Transpose")
def _(n, kind):
    dims = n.dims()
    n.add(kind, [n.x(dims)], **n.maybe(axes=n.rng.permutation(len(dims)).tolist()))


@case("NCHW2NHWC NHWC2NCHW")
def _(n, kind):
    n.add(kind, [n.x(n.dims(3, 5))])


@case("Slice")
def _(n, kind):
    dims = ["b", *n.sizes(n.int(1, 2), 4, 6)]
    starts, ends, axis = [0] * len(dims), [-1] * len(dims), n.int(0, len(dims) - 1)
    spans = [(0, 2), (0, 9)] if axis == 0 else [(1, 3), (1, -2), (-3, -1), (2, 9)]
    starts[axis], ends[axis] = n.pick(*spans)
    if n.flag():
        n.add(kind, [n.x(dims)], starts=starts, ends=ends)
    else:
        n.add(kind, [n.x(dims), n.ints(starts, np.int32), n.ints(ends, np.int32)])


@case("Tile")
def _(n, kind):
    dims, tiles = n.dims(), n.int(1, 3)
    x, axis = n.x(dims), n.int(0, len(dims) - 1)
    style = n.int(0, 3)
    if style == 0:
        n.add(kind, [x], tiles=tiles, axis=axis)
    elif style == 1:
        n.add(kind, [x, n.ints([tiles], n.pick(np.int32, np.int64))], axis=axis)
    elif style == 2:
        n.add(kind, [x, n.ints([tiles], np.int32), n.ints([axis], np.int32)])
    else:
        n.add(kind, [n.w([1, 3]), n.step("Shape", [x], axes=[0])], axis=0)


@case("NumpyTile")
def _(n, kind):
    dims = n.dims()
    n.add(kind, [n.x(dims), n.ints(n.sizes(len(dims), 1, 3))])


@case("Expand")
def _(n, kind):
    if n.flag():
        n.add(kind, [n.x(["b", 1, 3]), n.ints(n.pick([4, 3], [2, 1, 2, 1], [-1, 2, -1]))])
    else:
        n.add(kind, [n.w([1, 3]), n.step("Shape", [n.x(["b", 3])])])


@case("ResizeNearest UpsampleBilinear ResizeNearest3D")
def _(n, kind):
    axes = ["temporal", "height", "width"][0 if kind.endswith("3D") else 1 :]
    scales = {f"{axis}_scale": n.pick(1.0, 2.0, 2.0, 3.0, n.real(0.5, 3)) for axis in axes}
    dims, order = ["b", 2, *n.sizes(len(axes), 2, 6)], "NCHW"
    if kind == "ResizeNearest3D":  # All that Caffe2 implements.
        scales = {"temporal_scale": n.pick(1.0, 2.0), "height_scale": 2.0, "width_scale": 2.0}
    if kind == "ResizeNearest":
        dims, order = image(n, 2, n.sizes(2, 2, 6))
    n.add(kind, [n.x(dims)], order=order, **scales)


@case("PadImage")
def _(n, kind):
    dims, order = image(n, 2, n.sizes(2, 3, 5))
    args = {**spelled(n, "pad", n.sizes(4, 0, 2), "tlbr"), **n.maybe(value=1.5)}
    padded = n.step(
        kind, [n.x(dims)], order=order, mode=n.pick("constant", "reflect", "edge"), **args
    )
    n.add("MaxPool", [padded], kernel=3, order=order) if n.flag() else n.outputs.append(padded)


@case("Im2Col Col2Im")
def _(n, kind):
    dims, order = image(n, 2, n.sizes(2, 5, 7))
    sides = n.maybe(kernel_w=n.int(1, 3), stride_h=2, stride=n.int(1, 2), dilation_w=2, pad=1)
    args = {"order": order, "kernel": n.int(1, 3), **sides}
    x = n.x(dims)
    columns = n.step("Im2Col", [x], **args)
    n.outputs.append(columns)
    n.add("Col2Im", [columns, x], **args)


@case("SequenceMask")
def _(n, kind):
    mode = n.pick("sequence", "window", "upper", "lower", "upperdiag", "lowerdiag")
    dims, args = n.pick((["b", 4], {}), (["b", 2, 3], {}), (["b", 3, 4], {"axis": 2, "batch": 0}))
    rows = dims[1:2] if args else dims[:1]
    given = [n.x(rows, below(4))] if mode in ("sequence", "window") else []
    n.add(kind, [n.x(dims), *given], mode=mode, radius=1, **args, **n.maybe(fill_val=-9.0))


@case("SinusoidPositionEncoding")
def _(n, kind):
    args = n.maybe(embedding_size=n.int(2, 9), alpha=100.0, amplitude=2.0)
    n.add(kind, [n.x(["b", n.int(1, 3)], below(20, 1))], **args)


@case("Range")
def _(n, kind):
    stop = n.step("Shape", [n.x(["b", 7])], axes=[n.flag()])
    n.add(kind, n.pick([stop], [n.ints([1]), stop], [n.ints([0]), stop, n.ints([3])]))


@case("ChannelShuffle")
def _(n, kind):
    dims, order = image(n, 6, n.sizes(2))
    n.add(kind, [n.x(dims)], order=order, group=n.pick(1, 2, 3))


@case("SpaceToBatch BatchToSpace")
def _(n, kind):
    block, pad = n.int(2, 3), n.int(0, 1)
    x = n.x(["b", 2, *(block * n.int(2, 3) - 2 * pad for _ in range(2))])
    blocks = n.step("SpaceToBatch", [x], block_size=block, pad=pad)
    n.outputs.append(blocks)
    n.add("BatchToSpace", [blocks], block_size=block, pad=n.int(0, 1))


@case("Concat DepthConcat")
def _(n, kind):
    dims, count = n.dims(), n.int(1, 3)
    if n.flag():
        n.add(kind, [n.x(dims) for _ in range(count)], 2, axis=n.axis([*dims, 1]), add_axis=1)
        return
    axis = n.axis(dims)
    args = {"axis": axis}
    if n.flag():
        dims, order = image(n, 1, n.sizes(2))
        axis, args = order.index("C"), {"order": order}
    parts = [list(dims) for _ in range(count)]
    for part in parts:
        part[axis] = n.pick(dims[axis], n.int(1, 3))
    n.add(kind, [n.x(part) for part in parts], 2, **args)


@case("Split DepthSplit")
def _(n, kind):
    x, axis = n.x(["b", 6, 2, 6]), n.pick(1, 3, -1)
    style = n.int(0, 4)
    if style == 0:
        n.add(kind, [x], n.pick(2, 3), **n.pick({"axis": axis}, {"order": "NHWC"}, {}))
    elif style == 1:
        n.add(kind, [x], 3, axis=axis, split=[1, 3, 2])
    elif style == 2:
        n.add(kind, [x, n.ints([4, 2], np.int32)], 2, axis=axis)
    elif style == 3:
        n.add(kind, [x], 2, axis=2, add_axis=1)
    else:
        n.add(kind, n.step("Concat", [x, n.w([2, 6, 2, 6])], 2, axis=0), 2, axis=0)


def below(limit, low=0):
    return lambda x: (np.abs(100 * x).astype(np.int32) % (limit - low)) + low


@case("Gather BatchGather")
def _(n, kind):
    axis = 1 if kind == "BatchGather" else n.int(0, 2)
    args = {} if kind == "BatchGather" else {"axis": axis}
    if axis == 0:
        n.add(kind, [n.w([5, 3]), n.x(n.dims(1, 2), below(5, -5))], **args)
    elif n.flag():
        n.add(
            kind, [n.x(["b", 4, 4]), n.ints(n.rng.integers(4, size=n.sizes(n.int(1, 2))))], **args
        )
    else:
        indices = n.x([*["b", 4][:axis], 3], below(4))
        n.add(kind, [n.x(["b", 4, 4]), indices], match_outer=1, **args)


@case("BatchPermutation")
def _(n, kind):
    order = n.feed(lambda rng, batch: rng.permutation(batch).astype(np.int32))
    n.add(kind, [n.x(n.dims(2)), order])


@case("ConstantFill")
def _(n, kind):
    value = n.pick({}, {"value": 1.5}, {"value": 3}, {"value": -2, "dtype": INT32})
    x, style = n.x(n.dims()), n.int(0, 2)
    if style == 0:
        filled = n.step(kind, [], shape=n.sizes(2), **value)
    elif style == 1:
        filled = n.step(kind, [x], **value, **n.maybe(extra_shape=[2]))
    else:
        filled = n.step(kind, [n.step("Shape", [x])], input_as_shape=1, **value)
    n.add("Cast", [filled], to=1)


@case(*(f"GivenTensor{dtype}Fill" for dtype in ("", "Double", "Bool", "Int16", "Int", "Int64")))
def _(n, kind):
    values = n.sizes(6, 0, 1 if "Bool" in kind else 9)
    if kind in ("GivenTensorFill", "GivenTensorDoubleFill"):
        values = [value / 4 for value in values]
    n.add("Cast", [n.step(kind, [], shape=[2, 3], values=values)], to=1)


@case("Shape Size")
def _(n, kind):
    dims = n.dims()
    n.add_any_rank(kind, [n.x(dims)], **n.maybe(axes=[len(dims) - 1, 0]))


def floats(*row):
    return lambda rng, size: rng.standard_normal([size, *row]).astype(np.float32)


def ids(n, limit):
    dtype = n.pick(np.int32, np.int64)
    return lambda rng, size: rng.integers(limit, size=size).astype(dtype)


def quantized(kind, table, outputs=1):
    """The table in a storage format, as Caffe2 itself writes it."""
    names = [f"quantized{i}" for i in range(outputs)]
    workspace.FeedBlob("table", table)
    workspace.RunOperatorOnce(op(kind, ["table"], names))
    return [workspace.FetchBlob(name) for name in names]


STORAGES = ("", "Fused8BitRowwise", "Fused4BitRowwise", "Fused2BitRowwise", "8BitsRowwise")


@case(
    *(
        f"SparseLengths{how}{storage}"
        for how in ("Sum", "Mean", "WeightedSum")
        for storage in STORAGES
    ),
    "SparseLengthsWeightedMean8BitsRowwise SparseLengthsPositionalWeightedSum",
)
def _(n, kind):
    lengths, add_list = n.segments()
    table = n.rng.normal(n.real(-2, 2), 10 ** n.real(-5, 1), [9, 4 * n.int(1, 3)]).astype(
        np.float32
    )
    extra = []
    if "Fused" in kind:
        (table,) = quantized(f"FloatToFused{kind[-11]}BitRowwiseQuantized", table)
    elif "8Bits" in kind:
        table, scale_and_bias = quantized("FloatToRowwiseQuantized8Bits", table, 2)
        extra = [n.w(scale_and_bias)]
    else:
        table = n.pick(table, table.astype(np.float16), table.reshape(9, 2, -1))
    weights = (
        [n.w([MAX_SEQ])] if "Positional" in kind else [add_list(floats())] * ("Weighted" in kind)
    )
    n.add(kind, [n.w(table), *weights, add_list(ids(n, 9)), lengths, *extra])


@case("LengthsSum LengthsMean LengthsWeightedSum")
def _(n, kind):
    lengths, add_list = n.segments()
    weights = [add_list(floats())] if "Weighted" in kind else []
    n.add(kind, [add_list(floats(*n.sizes(n.int(0, 2)))), *weights, lengths])


@case("LengthsRangeFill LengthsToSegmentIds LengthsToRanges")
def _(n, kind):
    n.add(kind, [n.segments()[0]])


@case("GatherRanges")
def _(n, kind):
    _, add_list = n.segments()
    count, dtype = n.int(1, 3), n.pick(np.int32, np.int64)

    def ranges(rng, batch):
        # A row's lengths add up to 3 at most, and at the largest batch exactly.
        lengths = rng.multinomial(3 if batch == MAX_BATCH else 2, [1 / count] * count, batch)
        return np.stack([rng.integers(3 * batch - lengths + 1), lengths], -1).astype(dtype)

    ranges.dims = ["b", count, 2]
    n.add(kind, [add_list(n.pick(floats(), ids(n, 99))), n.feed(ranges)], 2)


@case("OneHot")
def _(n, kind):
    classes = n.int(1, 6)
    n.add(kind, [n.x(["b"], lambda x: np.int64(abs(9 * x)) % classes), n.ints([classes])])


@case("SegmentOneHot")
def _(n, kind):
    (lengths, add_list), classes = n.segments(), n.int(1, 6)
    indices = add_list(lambda rng, size: rng.integers(classes, size=size))
    n.add(kind, [lengths, indices, n.ints([classes])])


@case("BatchOneHot BatchBucketOneHot")
def _(n, kind):
    """Features often equal an element of their list, which may have it twice."""
    lengths = n.sizes(n.int(1, 4), 0 if kind == "BatchOneHot" else 1, 4)
    lengths[0] += 1
    dtype = n.pick(np.int32, np.int64) if kind == "BatchOneHot" else np.float32
    lists = np.concatenate([np.sort(n.rng.integers(-2, 3, size)) for size in lengths])
    features = n.x(["b", len(lengths)], lambda x: (np.round(4 * x) / 2).astype(dtype))
    n.add(kind, [features, n.ints(lengths, np.int32), n.w(lists.astype(dtype))])


@case("SparseToDense")
def _(n, kind):
    _, add_list = n.segments()
    inputs = [add_list(ids(n, 5)), add_list(floats(*n.sizes(n.int(0, 2))))]
    n.add(kind, [*inputs, n.w([5, 1])]) if n.flag() else n.add(kind, inputs, output_first_dim=6)


@case("BatchSparseToDense")
def _(n, kind):
    lengths, add_list = n.segments(np.int64)
    inputs = [lengths, add_list(lambda rng, size: rng.integers(5, size=size)), add_list(floats())]
    n.add(kind, inputs, dense_last_dim=5, **n.maybe(default_value=1.5))


@case("SparseToDenseMask")
def _(n, kind):
    (lengths, add_list), row = n.segments(), n.sizes(n.int(0, 2))
    inputs = [add_list(ids(n, 6)), add_list(floats(*row)), n.w(np.full(row, 7, np.float32))]
    n.add(kind, inputs + [lengths] * n.flag(), mask=[4, 0, 2])


@case("RoIAlign")
def _(n, kind):
    order, columns = n.pick("NCHW", "NHWC"), n.pick(4, 5)
    images = 1 if columns == 4 else 2

    def boxes(rng, batch):
        corner = rng.uniform(0, 10, [batch, 2])
        index = rng.integers(images, size=[batch, 1])
        whole = np.hstack([index, corner, corner + rng.uniform(0.5, 8, [batch, 2])])
        return whole[:, -columns:].astype(np.float32)

    args = n.maybe(pooled_h=3, pooled_w=2, sampling_ratio=n.int(0, 2), spatial_scale=0.5, aligned=1)
    n.add(kind, [n.x([images, 8, 8, 8]), n.feed(boxes)], order=order, **args)
