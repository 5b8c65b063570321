"""Nets that are in no corpus: those of Caffe2's own model builders, and a transformer layer."""

import numpy as np
import pytest
from caffe2.python import model_helper, workspace
from caffe2.python.models import resnet, shufflenet

from models import make_model, op

BUILDERS = {
    "shufflenet": ("NCHW", 224, shufflenet.create_shufflenet),
    "resnext": (
        "NCHW",
        224,
        lambda *args, **kwargs: resnet.create_resnext(*args, 50, 32, 4, no_loss=True, **kwargs),
    ),
    "cifar_resnet": (
        "NHWC",
        32,
        lambda *args, **kwargs: resnet.create_resnet_32x32(*args[:3], 2, args[3], **kwargs),
    ),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_caffe2s_own_models_are_offloaded_whole(local, name):
    order, side, build = BUILDERS[name]
    helper = model_helper.ModelHelper(arg_scope={"order": order})
    build(helper, "data", 3, 10, is_test=True)
    workspace.ResetWorkspace()
    helper.param_init_net.Proto().device_option.random_seed = 1
    workspace.RunNetOnce(helper.param_init_net)
    weights = {blob: workspace.FetchBlob(blob) for blob in workspace.Blobs()}
    ops = list(helper.net.Proto().op)
    logits = next(op for op in reversed(ops) if op.type == "FC").output[0]
    dims = ["b", 3, side, side] if order == "NCHW" else ["b", side, side, 3]
    model = make_model(ops, {"data": dims}, [logits], weights, max_batch=2)
    result = model.transform()
    assert result.types == ["Onnxifi", "Slice"]
    model.verify(local, result.net)


def transformer_layer():
    """Both the batch and the length vary, and the shapes for Reshape are built at run time."""
    weights = {"table": [50, 16], "gain": [16], "shift": [16]}
    weights.update(heads=np.array([4, 4]), width=np.array([16]))
    ops = [
        op("Gather", ["table", "ids"], "x"),
        op("Shape", "ids", "outer"),
        op("Concat", ["outer", "heads"], ["split_shape", "unused"], axis=0),
        op("Concat", ["outer", "width"], ["joined_shape", "unused"], axis=0),
    ]
    for name in "qkv":
        weights.update({name + "_w": [16, 16], name + "_b": [16]})
        ops += [
            op("FC", ["x", name + "_w", name + "_b"], "t", axis=2),
            op("Reshape", ["t", "split_shape"], ["t", "old"]),
            op("Transpose", "t", name, axes=[0, 2, 1, 3]),
        ]
    ops += [
        op("BatchMatMul", ["q", "k"], "scores", trans_b=1),
        op("Scale", "scores", "scores", scale=0.05),
        op("ExpandDims", "mask", "wide_mask", dims=[1, 2]),
        op("Add", ["scores", "wide_mask"], "masked"),
        op("Softmax", "masked", "attention", axis=3),
        op("BatchMatMul", ["attention", "v"], "context"),
        op("Transpose", "context", "t", axes=[0, 2, 1, 3]),
        op("Reshape", ["t", "joined_shape"], ["t", "old"]),
        op("Add", ["t", "x"], "t"),
        op("LayerNorm", ["t", "gain", "shift"], ["n", "mean", "std"], axis=2, elementwise_affine=1),
        op("Gelu", "n", "y"),
        op("Slice", "y", "first", starts=[0, 0, 0], ends=[-1, 1, -1]),
        op("ReduceMean", "y", "pooled", axes=[1], keepdims=0),
    ]
    inputs = {
        "ids": lambda rng, batch: rng.integers(50, size=[batch, 2 * batch]),
        "mask": lambda rng, batch: rng.standard_normal([batch, 2 * batch]).astype(np.float32),
    }
    model = make_model(ops, inputs, ["y", "first", "pooled"], weights)
    for hint in model.spec["inputs"].values():
        hint["kinds"] = ["batch", "seq"]
    return model


@pytest.mark.parametrize("blocked", [[], ["Softmax"], ["Shape"], ["Reshape", "Add"]])
def test_a_transformer_layer(local, narrowed, blocked):
    model = transformer_layer()
    flags = [f"--block-op={kind}" for kind in blocked]
    result = model.transform(*flags)
    assert set(result.host_types) == set(blocked)
    model.verify(local, result.net)
    model.verify(narrowed.host, model.transform(*flags, server=narrowed.server).net)
