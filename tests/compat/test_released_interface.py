"""All that a release offered is still there. More may have come."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import interface
import pytest

from harness import BUILD, PATIENCE, Kerfd
from onnx_models import floats, mlp, save, transform

DEV = Path(os.environ["KERF_DEV"])


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, timeout=PATIENCE, **options)


def test_the_flags(release):
    def pairs(flags):
        return {(command, flag) for command in flags for flag in flags[command]}

    assert pairs(release.read("flags")) - pairs(interface.flags()) == set()


def test_the_metrics_with_their_types_and_labels(release, shared_kerfd):
    def facts(metrics):
        for name, metric in metrics.items():
            yield name, metric["type"]
            for label, values in metric["labels"].items():
                yield name, "label", label
                yield from ((name, label, value) for value in values)

    now = interface.metrics(shared_kerfd)
    assert set(facts(release.read("metrics"))) - set(facts(now)) == set()


def test_a_configuration_with_every_key(release, tmp_path):
    config = release.read("config")
    shutil.copy(release.folder / "config.json", tmp_path)
    library = config["backends"][0]["library"]
    (tmp_path / library).symlink_to(BUILD / "examples" / library)
    with Kerfd(tmp_path / "kerfd", "--config", tmp_path / "config.json") as server:
        thin = transform(mlp(), tmp_path, server, "--max-batch", 4).check({"x": floats(3, 40)})
        assert [each["backend"] for each in thin.report["partitions"]] == ["ort", "toy", "ort"]
        assert server.metric("kerf_resident_limit_bytes") == config["limits"]["graph_memory_bytes"]
        assert server.metric("kerf_stored_limit_bytes") == config["limits"]["store_bytes"]
        assert 'method="ModelInfer"' in server.log


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    interface.install_headers(folder)
    return folder


def test_the_headers_and_the_example_that_links_the_libraries(
    release, prefix, shared_kerfd, tmp_path
):
    headers = release.read("headers")
    assert [path for path in headers if not (prefix / "include/kerf" / path).exists()] == []

    release.unpack("examples", tmp_path)
    source, build = tmp_path / "cpp", tmp_path / "build"
    # After the example's own code, so that they cannot supply what its includes no longer do.
    with (source / "plan_and_ask.cc").open("a") as example:
        example.writelines(f'#include "{path}"\n' for path in headers)
    flags = [f"-DCMAKE_PREFIX_PATH={prefix};{DEV}", f"-DCMAKE_CXX_COMPILER={DEV}/bin/g++"]
    run("cmake", "-S", source, "-B", build, "-G", "Ninja", *flags)
    run("cmake", "--build", build)
    command = [build / "plan_and_ask", save(mlp(), tmp_path / "model.onnx"), shared_kerfd.address]
    output = subprocess.check_output(command, text=True, timeout=PATIENCE)
    assert output == "partitions on the npu: 2\npartitions in kerfd: 1\n"


def test_the_example_backend_compiles_in_the_tree(release, tmp_path):
    release.unpack("examples", tmp_path)
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    (entry,) = [entry for entry in entries if entry["file"].endswith("/toy_backend.cc")]
    command = shlex.split(entry["command"].partition(" -o ")[0])
    run(*command, "-fsyntax-only", tmp_path / "backend/toy_backend.cc", cwd=entry["directory"])
