from __future__ import annotations

import contextlib
import functools
import json
import os
import subprocess
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from kerf._bundle import KERF
from kerf._errors import KerfError, error_for
from kerf._samples import save_samples

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray
    from typing_extensions import Unpack

    from kerf._native import Runner
    from kerf._samples import Samples

# What --json-errors writes before its record, as in RFC 7464.
_RECORD_SEPARATOR = "\x1e"
_WARNING = "kerf: warning: "


class Options(TypedDict, total=False):
    """The flags of the commands that take a net."""

    spec: str | os.PathLike[str] | Mapping[str, Any]
    weights: str | os.PathLike[str]
    inputs: Mapping[str, Sequence[int] | str]
    max_batch: int
    max_seq: int
    dims: Mapping[str, int]
    pad: Mapping[str, float]
    freeze_initializers: bool
    model_id: str
    backend: str
    block: Iterable[int]
    block_ops: Iterable[str]
    min_ops: int
    offload: Literal["all", "worthwhile"]
    offload_lookups: bool
    netdef_payloads: bool
    weights_version: str
    affinity: str
    debug: str | os.PathLike[str]
    recipe: str | os.PathLike[str] | Mapping[str, Any]


_REPEATED = {"inputs": "input", "dims": "dim", "block": "block", "block_ops": "block-op"}


def _text(value: object) -> str:
    if isinstance(value, (str, os.PathLike)):
        return os.fsdecode(value)
    return ",".join(map(str, value)) if isinstance(value, Iterable) else str(value)


def _flags(options: Mapping[str, Any]) -> Iterator[str]:
    """Each is one word, so that no value can pass for a flag."""
    for key, value in options.items():
        flag = "--" + _REPEATED.get(key, key.replace("_", "-"))
        if value is None or value is False or (isinstance(value, str) and not value):
            continue
        if value is True:
            yield flag
        elif isinstance(value, Mapping):
            yield from (f"{flag}={name}={_text(item)}" for name, item in value.items())
        elif key in _REPEATED and not isinstance(value, str):
            yield from (f"{flag}={item}" for item in value)
        else:
            yield f"{flag}={_text(value)}"


def _revision_name(model: str, revision: int | None) -> str:
    return model if revision is None else f"{model}@{revision}"


def _failure(result: subprocess.CompletedProcess[str]) -> KerfError:
    _, separator, rest = result.stderr.rpartition(_RECORD_SEPARATOR)
    if separator:
        with contextlib.suppress(json.JSONDecodeError):  # It was killed in mid-record.
            error, _ = json.JSONDecoder().raw_decode(rest)
            return error_for(error["code"], error["message"])
    return KerfError(f"kerf ended with status {result.returncode}: {result.stderr}")


def _pass_on_warnings(result: subprocess.CompletedProcess[str]) -> None:
    for line in result.stderr.splitlines():
        if line.startswith(_WARNING):
            warnings.warn(line[len(_WARNING) :], stacklevel=3)


class Client:
    """A client of the kerfd at `server`, or else at $KERF_SERVER. Threads can share one.

    With neither, `run` uses the default address, and the rest needs no server. `config` is then a
    JSON file of backends and limits. Tokens and TLS come from the environment.
    """

    def __init__(
        self, server: str | None = None, *, config: str | os.PathLike[str] | None = None
    ) -> None:
        self._server = server
        self._config = config

    def link(
        self,
        net: str | os.PathLike[str] | None,
        out: str | os.PathLike[str],
        *,
        model: str | None = None,
        portable: bool = False,
        copy: bool = False,
        kernels: bool = False,
        **options: Unpack[Options],
    ) -> None:
        """Writes plain, optimized ONNX to `out`, with its weights in shared files beside it.

        `net` is a file or a folder, or None for the transformed model whose id is `model`.
        With `kernels`, the result may need kerf.session to open it.
        """
        own = {"out": out, "model": model, "portable": portable, "copy": copy, "kernels": kernels}
        _pass_on_warnings(self._on_net("link", net, options, own))

    def tune(
        self,
        net: str | os.PathLike[str],
        samples: Samples,
        out: str | os.PathLike[str] | None = None,
        *,
        tolerance: float | None = None,
        min_cosine: float | None = None,
        objective: Literal["latency", "throughput"] = "latency",
        budget: float | None = None,
        link: bool = False,
        caffe2_python: str | os.PathLike[str] | None = None,
        **options: Unpack[Options],
    ) -> dict[str, Any]:
        """Measures engines and precisions, and returns the recipe, which it also writes to `out`.

        `samples` is an .npz file or a folder of them, or arrays by input whose rows are the
        samples, or a sequence with such a mapping for each request.
        """
        with tempfile.TemporaryDirectory() as folder:
            recipe = Path(folder, "recipe.json") if out is None else Path(out)
            own = {
                "samples": save_samples(samples, Path(folder)),
                "out": recipe,
                "tolerance": tolerance,
                "min_cosine": min_cosine,
                "for": objective,
                "budget": budget,
                "link": link,
                "caffe2_python": caffe2_python,
            }
            _pass_on_warnings(self._on_net("tune", net, options, own))
            return dict(json.loads(recipe.read_bytes()))

    def transform(
        self,
        net: str | os.PathLike[str],
        out: str | os.PathLike[str] | None = None,
        *,
        out_weights: str | os.PathLike[str] | None = None,
        stage: bool = False,
        **options: Unpack[Options],
    ) -> dict[str, Any]:
        """Deploys the net as a revision, and returns the report, which has its number.

        With `out`, it writes the thin net there. Without, callers run the model by name.
        With `stage`, the revision runs only for callers who name it.
        """
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder, "report.json")
            files = {"out": out, "out_weights": out_weights, "report": report, "stage": stage}
            self._on_net("transform", net, options, files)
            return dict(json.loads(report.read_bytes()))

    def explain(
        self,
        net: str | os.PathLike[str],
        *,
        html: str | os.PathLike[str] | None = None,
        **options: Unpack[Options],
    ) -> dict[str, Any]:
        """The report that a transform would give, with its "explanation". Registers nothing.

        For a thin model, it is its "partitions", and whether it is "runnable" on the server.
        """
        result = self._on_net("explain", net, options, {"json": True, "html": html})
        return dict(json.loads(result.stdout))

    def graphs(self) -> dict[str, Any]:
        """The cached graphs and their names, as `kerf graphs --json` gives them."""
        return dict(json.loads(self._call("graphs", ["--json"]).stdout))

    def models(self, model: str | None = None) -> dict[str, Any]:
        """All models or one, with their revisions, as `kerf models --json` gives them."""
        return dict(json.loads(self._call("models", ["--json"], model=model).stdout))

    def promote(self, model: str, revision: int | None = None) -> int:
        """Makes that revision live, by default the newest, and returns its number."""
        result = self._call("promote", ["--json"], model=_revision_name(model, revision))
        return int(json.loads(result.stdout)["revision"])

    def rollback(self, model: str) -> int:
        """Goes back to the revision that was live before, and returns its number."""
        return int(json.loads(self._call("rollback", ["--json"], model=model).stdout)["revision"])

    def delete(self, model: str, revision: int | None = None) -> None:
        """Removes that revision, or else all of the model."""
        self._call("delete", [], model=_revision_name(model, revision))

    def run(
        self, model: str, inputs: Mapping[str, ArrayLike], *, version: str | int | None = None
    ) -> dict[str, NDArray[Any]]:
        """Runs the whole model "<model_id>", or the partition "<model_id>:<position>".

        `version` is a revision's number or a partition's version. The default is the live one.
        Strings come back as arrays of str, as from ONNX Runtime.
        """
        wanted = "" if version is None else str(version)
        return self._runner.run(self._server or "", model, wanted, inputs)

    @functools.cached_property
    def _runner(self) -> Runner:
        # The `kerf` command starts through this package, and should not wait for NumPy.
        from kerf._native import Runner

        return Runner()

    def _on_net(
        self,
        command: str,
        net: str | os.PathLike[str] | None,
        options: Options,
        own: Mapping[str, Any],
    ) -> subprocess.CompletedProcess[str]:
        for key in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"{command}() got an unexpected keyword argument {key!r}")
        flags, spec = {**options, **own}, None
        if isinstance(flags.get("spec"), Mapping):
            spec, flags["spec"] = json.dumps(flags["spec"]), "/dev/stdin"
        # "./" keeps a name from being read as a flag.
        path = [] if net is None else [os.path.join(".", net)]
        with contextlib.ExitStack() as stack:
            if isinstance(flags.get("recipe"), Mapping):
                file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "recipe.json")
                file.write_text(json.dumps(flags["recipe"]))
                flags["recipe"] = file
            return self._call(command, [*path, *_flags(flags)], spec or "")

    def _call(
        self, command: str, arguments: Iterable[str], stdin: str = "", model: str | None = None
    ) -> subprocess.CompletedProcess[str]:
        where = _flags({"server": self._server, "config": self._config})
        # "--" keeps an id from being read as a flag.
        named = [] if model is None else ["--", model]
        result = subprocess.run(
            [KERF, "--json-errors", command, *arguments, *where, *named],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
        )
        if result.returncode != 0:
            raise _failure(result)
        return result
