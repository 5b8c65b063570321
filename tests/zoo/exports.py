"""What a zoo entry is, and PyTorch's two exporters."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

ENTRIES = {}


@dataclass
class Entry:
    # Writes the model to the path that it is given.
    export: Callable
    # Returns the inputs of each run.
    feeds: Callable
    flags: tuple = ()
    # The op types that may stay on the host when nothing is blocked.
    on_host: set = field(default_factory=set)


class ExportFailed(Exception):
    """The tool cannot write this model, which says nothing of kerf."""


def from_torch(make, example, inputs, dynamo):
    """`inputs` has the names of each input's varying dimensions, by axis."""

    def export(path):
        torch.manual_seed(0)
        module = make().eval()
        if dynamo:
            names = {name for axes in inputs.values() for name in axes.values()}
            dims = {name: name if " " in name else torch.export.Dim(name) for name in names}
            shapes = tuple(
                {axis: dims[name] for axis, name in axes.items()} for axes in inputs.values()
            )
            options = {"dynamic_shapes": shapes}
        else:
            options = {"dynamic_axes": inputs, "opset_version": 18}
        try:
            torch.onnx.export(
                module,
                example(),
                path,
                input_names=list(inputs),
                dynamo=dynamo,
                verbose=False,
                **options,
            )
        except Exception as error:
            raise ExportFailed(" ".join(str(error.__cause__ or error).split())[:200]) from error

    return export


EXPORTERS = {"script": False, "dynamo": True}
