"""Each way to install kerf does the main job with no checkout, no build and no toolchain."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from harness import BUILD, ROOT
from nets import CAFFE2_PYTHON
from onnx_models import mlp, save
from sandbox import DEV, run_without_the_checkout

BUILD_PATIENCE = 1800  # Without a compiler cache, pip builds all of kerf.
MAIN_JOB = """
kerfd --listen unix:socket --http 127.0.0.1:0 &
until kerf graphs --server unix:socket; do :; done
export KERF_SERVER=unix:socket
kerf verify model.onnx --max-batch 4
kerf verify ranker/predict_net.pbtxt --spec ranker/spec.json --caffe2-python "$CAFFE2"
kerf transform ranker/predict_net.pbtxt --spec ranker/spec.json -o ranker.pb
KERF_SERVER= LD_LIBRARY_PATH="$LIBRARIES/local" "$CAFFE2" run_ranker.py ranker.pb
"""


def run(*command, **options):
    subprocess.run([str(word) for word in command], check=True, timeout=BUILD_PATIENCE, **options)


def do_the_main_job(folder, programs, libraries):
    shutil.copytree(ROOT / "examples", folder / "work")
    save(mlp(), folder / "work/model.onnx")
    output = run_without_the_checkout(
        MAIN_JOB, folder / "work", [programs], [DEV], CAFFE2=CAFFE2_PYTHON, LIBRARIES=libraries
    )
    assert output.count("The outputs agree, with 1 partition") == 2
    assert output.count("from Caffe2's own") == 3


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run(
        "make",
        "-C",
        ROOT,
        "install",
        f"BUILD={BUILD}",
        f"DEV={DEV}",
        f"PREFIX={folder}/first place",
    )
    return (folder / "first place").rename(folder / "moved")


def test_make_install(installed, tmp_path):
    do_the_main_job(tmp_path, installed / "bin", installed / "lib/kerf")
    assert not (installed / "share/kerf").exists()  # Under ~/.local, that is the default store.
    assert "Apache" in (installed / "share/doc/kerf/LICENSE").read_text()
    assert "libgrpc" in (installed / "share/doc/kerf/third-party/PACKAGES").read_text()


def test_nothing_installed_leads_back_to_this_machine(installed):
    texts = [path.read_text() for path in (installed / "lib/cmake/kerf").iterdir()]
    programs = [*installed.glob("bin/*"), *installed.glob("lib/kerf/**/*.so*")]
    texts.append(subprocess.check_output(["readelf", "--dynamic", *programs], text=True))
    assert [place for place in (ROOT, DEV) if any(str(place) in text for text in texts)] == []


def test_the_archive(unpacked, tmp_path):
    do_the_main_job(tmp_path, unpacked / "bin", unpacked / "lib/kerf")


def test_find_package(installed, tmp_path, kerfd):
    source, build = shutil.copytree(ROOT / "examples/cpp", tmp_path / "source"), tmp_path / "build"
    flags = [f"-DCMAKE_PREFIX_PATH={installed};{DEV}", f"-DCMAKE_CXX_COMPILER={DEV}/bin/g++"]
    run("cmake", "-S", source, "-B", build, "-G", "Ninja", *flags)
    run("cmake", "--build", build)
    command = [build / "plan_and_ask", save(mlp(), tmp_path / "model.onnx"), kerfd.address]
    output = subprocess.check_output(command, text=True)
    assert output == "partitions on the npu: 2\npartitions in kerfd: 1\n"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip(source, wheel, tmp_path):
    requirement = f"{wheel}[onnx]"
    if source == "git":
        # A repository of the files as they are now, committed or not.
        git = ["git", "--git-dir", tmp_path / "kerf.git", "--work-tree", ROOT]
        run("git", "init", "--quiet", "--bare", tmp_path / "kerf.git")
        run(*git, "add", "--all", cwd=ROOT)
        run(
            *git, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "kerf"
        )
        requirement = f"git+{(tmp_path / 'kerf.git').as_uri()}"
    run(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    # The build that pip starts shares this one's toolchain and compiler cache, but not its folder.
    environment = {**os.environ, "MAKEFLAGS": f"DEV={DEV} BUILD=build"}
    run(python, "-m", "pip", "install", "--quiet", "--no-cache-dir", requirement, env=environment)
    (metadata,) = tmp_path.glob("venv/lib/*/site-packages/kerf-*/METADATA")
    assert re.search(r"^Requires-Dist: onnxruntime.*extra == .onnx.$", metadata.read_text(), re.M)
    script = "import kerf; print(kerf.LIBRARY_DIR, end='')"
    do_the_main_job(
        tmp_path, python.parent, subprocess.check_output([python, "-c", script], text=True)
    )


@pytest.mark.parametrize("place", ["site/openvino/libs", "site/kerf/bundle/lib/kerf/openvino"])
def test_openvino_is_found_once_it_is_there(place, site, tmp_path):
    shutil.copytree(site, tmp_path / "site", symlinks=True)
    (libraries,) = DEV.glob("lib/python3.??/site-packages/openvino/libs")
    shutil.copytree(libraries, tmp_path / "libs")
    save(mlp(), tmp_path / "model.onnx")
    script = f"""
echo '{{"backends": [{{"name": "openvino"}}]}}' > config.json
site/bin/kerf explain model.onnx --config config.json || true
mkdir -p $(dirname {place}); mv libs {place}
site/bin/kerf verify model.onnx --backend openvino
"""
    output = run_without_the_checkout(script, tmp_path, [], [DEV], PYTHONPATH=tmp_path / "site")
    assert "is not installed; install kerf with its extra [openvino]" in output
    assert "The outputs agree, with 1 partition" in output
