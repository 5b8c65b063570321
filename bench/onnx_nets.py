"""The benchmarks' ONNX models, and the ways to open each."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from measure import THREADS
from onnx import numpy_helper
from ort_worker import Worker

import onnx_models
from harness import Kerfd, kerf


class Net(NamedTuple):
    name: str
    model: Any
    feeds: dict[str, Any]
    flags: tuple[str, ...] = ()

    def last_weight(self) -> Any:
        """Of the last matrix product that has one."""
        weights = {tensor.name: tensor for tensor in self.model.graph.initializer}
        products = [node for node in self.model.graph.node if node.op_type in ("Gemm", "MatMul")]
        return [weights[node.input[1]] for node in products if node.input[1] in weights][-1]

    def variant(self, seed: int) -> Net:
        """With another last weight."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        last = self._replace(model=model).last_weight()
        drawn = 0.05 * onnx_models.floats(*last.dims, seed=seed)
        last.CopyFrom(numpy_helper.from_array(drawn, last.name))
        return self._replace(name=f"{self.name}-{seed}", model=model)


def resnet50() -> Net:
    """The onnx package's, with seeded weights in place of its constant ones."""
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx")
    graph, rng = model.graph, np.random.default_rng(0)
    known = {tensor.name: tensor for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        dims = numpy_helper.to_array(known.pop(node.input[0]))
        if len(dims) > 1:
            weight = rng.standard_normal(dims) / np.sqrt(np.prod(dims[1:]))
        else:
            weight = rng.uniform(0.5, 0.7, dims)
        known[node.output[0]] = numpy_helper.from_array(weight.astype(np.float32), node.output[0])
        graph.node.remove(node)
    read = {name for node in graph.node for name in node.input}
    (image,) = [value for value in graph.input if value.name in read - known.keys()]
    weights = [tensor for name, tensor in known.items() if name in read]
    plain = onnx.helper.make_graph(graph.node, graph.name, [image], graph.output, weights)
    model = onnx.helper.make_model(plain, opset_imports=model.opset_import, ir_version=8)
    return Net("ResNet-50", model, {image.name: onnx_models.floats(1, 3, 224, 224)})


def minilm() -> Net:
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    ids = np.random.default_rng(0).integers(0, 30_000, (8, 128))
    feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    return Net("MiniLM", model, feeds, ("--max-batch", "32", "--max-seq", "256"))


class Side(NamedTuple):
    """A model file, and how a worker opens it."""

    path: str
    feeds: dict[str, Any]
    library: str | None = None
    optimize: bool = True

    def open(self, worker: Worker, threads: int = THREADS) -> float:
        return float(worker.call("open", self.path, threads, self.library, self.optimize))

    def run(self, worker: Worker) -> Any:
        return worker.call("run", self.path, self.feeds)

    def time(self, worker: Worker, runs: int) -> float:
        return float(worker.call("time", self.path, self.feeds, runs))


def both_sides(net: Net, server: Kerfd, folder: Path) -> tuple[Side, Side]:
    """The plain model and the thin one, whose answers agree. Later workers call `server`."""
    thin = onnx_models.transform(
        net.model, folder / net.name, server, "--model-id", net.name, *net.flags
    )
    assert thin.ops == ["Onnxifi"]
    thin.check(net.feeds)
    os.environ["KERF_SERVER"] = server.address
    return Side(str(thin.source), net.feeds, None), Side(
        str(thin.path), net.feeds, str(server.build / "lib/kerf/libkerf_ort_ops.so")
    )


def plain(net: Net, folder: Path) -> Side:
    return Side(str(onnx_models.save(net.model, folder / net.name / "model.onnx")), net.feeds)


def by_hand(source: Side) -> Side:
    """What a careful user does: saves it optimized and prepacked, and opens that as it is."""
    path = Path(source.path).with_name("by_hand.onnx")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(path)
    for key, value in [
        ("optimized_model_external_initializers_file_name", "by_hand.data"),
        ("optimized_model_external_initializers_min_size_in_bytes", "1024"),
        ("save_external_prepacked_constant_initializers", "1"),
    ]:
        options.add_session_config_entry(f"session.{key}", value)
    onnxruntime.InferenceSession(source.path, options)
    return Side(str(path), source.feeds, optimize=False)


def linked(source: Side) -> Side:
    """In a folder of its own, and with the source's answers."""
    path = Path(source.path).parent / "linked" / "model.onnx"
    kerf("link", source.path, "-o", path)
    ours, theirs = (onnx_models.plain_session(each) for each in (path, source.path))
    onnx_models.assert_same(ours.run(None, source.feeds), theirs.run(None, source.feeds))
    return Side(str(path), source.feeds)
