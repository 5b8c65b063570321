"""The shape rules of ops that stay on the host, against what Caffe2 gives."""

import numpy as np
import pytest

from models import make_model, op

SAME = {"Y_scale": 0.1, "Y_zero_point": 100}
NHWC = {"order": "NHWC", **SAME}


def check_bounds(ops, inputs, weights=None, exact=True):
    outputs = list(ops[-1].output)
    model = make_model(ops, inputs, outputs, weights, max_batch=2)
    model.spec["max_seq_size"] = 4
    shapes = model.shapes()
    for name, value in model.expected(model.draw_inputs(2)).items():
        bounds = shapes[name]["dims"]
        assert (shapes[name]["dtype"], len(bounds)) == (value.dtype.name, value.ndim), name
        assert np.all(np.array(bounds) == value.shape if exact else np.array(bounds) >= value.shape)


def int8_fill(name, dims):
    values = bytes(int(np.prod(dims)))
    return op("Int8GivenTensorFill", [], name, shape=dims, values=values, **SAME)


BIAS = op(
    "Int8GivenIntTensorFill", [], "bias", shape=[4], values=[0] * 4, Y_scale=0.01, Y_zero_point=0
)
BOXES = np.array([[0, 1, 1, 4, 4], [1, 0, 0, 3, 5], [1, 2, 2, 5, 5]], np.float32)


@pytest.mark.parametrize(
    "ops",
    [
        *(
            [op(f"Int8{kind}", ["q", "q"], "y", **SAME)]
            for kind in ("Add", "AddRelu", "Sum", "SumRelu")
        ),
        *(
            [op(f"Int8{kind}Pool{relu}", "q", "y", kernel=3, stride=2, pad=1, **NHWC)]
            for kind in ("Max", "Average")
            for relu in ("", "Relu")
        ),
        *([op(f"Int8{kind}", "q", "y", **SAME)] for kind in ("Relu", "LeakyRelu", "Flatten")),
        *(
            [op(f"Int8{kind}", "q", "y", Y_scale=1 / 256, Y_zero_point=0)]
            for kind in ("Sigmoid", "Softmax")
        ),
        [op("Int8ChannelShuffle", "q", "y", group=2, kernel=1, **NHWC)],
        [op("Int8Concat", ["q", "q"], "y", **SAME)],
        [op("Int8Concat", ["q", "q"], "y", **NHWC)],
        [op("Int8Concat", ["q", "q"], "y", axis=1, **SAME)],
        [op("Int8Transpose", "q", "y", axes=[0, 3, 1, 2], **SAME)],
        [op("Int8Slice", "q", "y", starts=[0, 1, 0, 0], ends=[-1, 3, -1, -1], **SAME)],
        [
            op("Int8Reshape", "q", ["y", "old"], shape=[-1, 8], **SAME),
            op("Int8Relu", "y", "z", **SAME),
        ],
        [op("Int8ResizeNearest", "q", "y", width_scale=2.0, height_scale=1.5, **SAME)],
        [op("Int8RoIAlign", ["q", "boxes"], "y", pooled_h=2, pooled_w=3, **NHWC)],
        [
            int8_fill("w", [4, 3, 3, 8]),
            BIAS,
            op("Int8Conv", ["q", "w", "bias"], "y", kernel=3, **NHWC),
        ],
        [
            int8_fill("w", [8, 3, 3, 4]),
            BIAS,
            op("Int8ConvTranspose", ["q", "w", "bias"], "y", kernel=3, stride=2, **NHWC),
        ],
        [int8_fill("w", [4, 288]), BIAS, op("Int8FC", ["q", "w", "bias"], "y", **SAME)],
    ],
    ids=lambda ops: ops[-1].type,
)
def test_int8(ops):
    check_bounds(
        [op("Int8Quantize", "x", "q", **SAME), *ops], {"x": ["b", 6, 6, 8]}, {"boxes": BOXES}
    )


def test_roi_pool():
    pool = op("RoIPool", ["x", "boxes"], "y", pooled_h=2, pooled_w=3, is_test=1)
    check_bounds([pool], {"x": ["b", 3, 6, 6]}, {"boxes": BOXES})


def test_fpn_proposals():
    levels = {"rpn_min_level": 2, "rpn_max_level": 3, "roi_min_level": 2, "roi_max_level": 3}
    weights = {"boxes": BOXES, "scores": [3]}
    inputs = ["boxes", "boxes", "scores", "scores"]
    collect = op("CollectRpnProposals", inputs, "rois", rpn_post_nms_topN=5, **levels)
    check_bounds([collect], {}, weights)
    distribute = op("DistributeFpnProposals", "rois", ["low", "high", "order"], **levels)
    check_bounds([collect, distribute], {}, weights, exact=False)
    both = op(
        "CollectAndDistributeFpnRpnProposals", inputs, ["rois", "low", "high", "order"], **levels
    )
    check_bounds([both], {}, weights, exact=False)


def test_tied_detections_stay_within_their_limit():
    corners = np.arange(6, dtype=np.float32)[:, None] * 10 + [0, 0, 5, 5]
    weights = {
        "scores": np.full([6, 2], 0.5, np.float32),
        "boxes": np.tile(corners, 2).astype(np.float32),
    }
    nms = op("BoxWithNMSLimit", ["scores", "boxes"], ["s", "b", "c", "n"], detections_per_im=4)
    check_bounds([nms], {}, weights)


def test_gather_ranges():
    ranges = {"ranges": lambda _, batch: np.array([[[1, 2]]] * batch, np.int32)}
    check_bounds([op("GatherRanges", ["data", "ranges"], ["y", "lengths"])], ranges, {"data": [5]})
