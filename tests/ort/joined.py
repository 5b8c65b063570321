"""A model whose requests go through kerfd together, beside plain ONNX Runtime on each."""

import json

import onnx

import onnx_models
from crowd import Crowd
from harness import kerf


def verdict_on(model, folder, server, *flags):
    """Of a model that is one partition: what prevents batching, or an empty text."""
    path = (
        onnx_models.save(model, folder / "model.onnx")
        if isinstance(model, onnx.ModelProto)
        else model
    )
    report = json.loads(kerf("explain", path, "--json", "--server", server.address, *flags))
    (partition,) = report["partitions"]
    assert partition["batchable"] == (partition["batch_hazard"] == "")
    return partition["batch_hazard"]


class Joined(Crowd):
    def __init__(self, model, folder, server, *flags):
        self.thin = onnx_models.transform(model, folder, server, *flags)
        super().__init__(server, self.thin.report["model_id"] + ":0")
        self.plain = onnx_models.plain_session(self.thin.source)
        self.partition = self.thin.report["partitions"][0]

    def check(self, requests, runs=1, tolerance=1e-4):
        assert self.partition["batch_hazard"] == ""
        inputs, outputs = (
            [it["name"] for it in self.partition[key]] for key in ("inputs", "outputs")
        )
        answers = self.run([{name: feeds[name] for name in inputs} for feeds in requests])
        for feeds, answer in zip(requests, answers):
            onnx_models.assert_same(answer, self.plain.run(outputs, feeds), tolerance)
        assert (self.runs, self.splits) == (runs, 0)
