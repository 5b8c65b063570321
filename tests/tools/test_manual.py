"""Runs the manual's commands, as someone would who had installed kerf into ~/.local."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BUILD, ROOT
from nets import CAFFE2_PYTHON, op
from onnx_models import parse, save
from sandbox import DEV, run_without_the_checkout

GUIDES = [
    "installation",
    "linking",
    "tuning",
    "onnx",
    "caffe2",
    "serving",
    "cli",
    "api",
    "writing-a-backend",
]
RUN_PAGES = [ROOT / "README.md", *(ROOT / f"docs/{name}.md" for name in GUIDES)]
ALL_PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
MODEL = """g (int64[batch, seq] input_ids) => (float[batch, seq, 4] scores) {
    e = Gather(table, input_ids)  r = Relu(e)  scores = MatMul(r, w) }"""
CAFFE2_NETS = {
    "predict_net.pb": [op("Conv", ["data", "w"], ["y"], kernel="i: 1", stride="i: 32")],
    "init_net.pb": [
        op("GivenTensorFill", [], ["w"], shape="ints: [1, 3, 1, 1]", values="floats: [1, 2, 3]")
    ],
}
# These need the checkout, which is hidden here. Every other line runs as it is typed.
RUN_ELSEWHERE = {
    "pip install '.[onnx]'",  # test_installation.py
    "make install PREFIX=~/.local",  # test_installation.py
    "make demo",  # tests/e2e/test_main_job.py
    "make demo-ranker",  # tests/lookups/test_embedding_bag.py
    "make demo-onnx",  # tests/ort/test_real_models.py
    "make build",
    "make test",
}


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.M | re.S)


def as_script(page):
    script = ""
    for language, text in blocks(page):
        if language == "python":
            script += f"python - <<'PYTHON'\n{text}PYTHON\n"
        elif language == "sh":
            lines = text.splitlines(keepends=True)
            script += "".join(x for x in lines if x.partition("#")[0].strip() not in RUN_ELSEWHERE)
    return script


@pytest.fixture
def run(tmp_path, unpacked, site):
    """In a home with the files that the manual speaks of."""
    (tmp_path / ".local").mkdir()
    for folder in ("bin", "lib"):
        (tmp_path / ".local" / folder).symlink_to(unpacked / folder)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "build/examples").mkdir(parents=True)
    shutil.copy(BUILD / "examples/libkerf_toy_backend.so", tmp_path / "build/examples")
    # The toy backend finds kerf's shared library as it would in the build.
    (tmp_path / "build/lib").symlink_to(unpacked / "lib")
    save(parse(MODEL, weights={"table": (100, 16), "w": (16, 4)}), tmp_path / "model.onnx")
    for name, ops in CAFFE2_NETS.items():
        encode = [
            "protoc",
            "-I",
            ROOT / "proto",
            "--encode=kerf.caffe2.NetDef",
            "kerf/caffe2/netdef.proto",
        ]
        (tmp_path / name).write_bytes(subprocess.check_output(encode, input="".join(ops).encode()))

    def run_script(script, python=sys.executable, kerf_on_path=True):
        path = [*kerf_on_path * [tmp_path / ".local/bin"], Path(python).parent, DEV / "bin"]
        return run_without_the_checkout(script, tmp_path, path, PYTHONPATH=site)

    return run_script


@pytest.mark.parametrize("page", RUN_PAGES, ids=lambda page: page.stem)
def test_the_commands_work_and_print_what_is_shown(page, run):
    assert "kerf " in as_script(page)
    python = CAFFE2_PYTHON if page.stem == "caffe2" else sys.executable
    output = run(as_script(page), python, kerf_on_path=page.stem != "installation")
    shown = [
        line for language, text in blocks(page) if language == "text" for line in text.splitlines()
    ]
    assert [line for line in shown if line.removesuffix("...") not in output] == [], output


def test_grpcurl_on_the_other_pages(run):
    texts = [text for page in set(ALL_PAGES) - set(RUN_PAGES) for _, text in blocks(page)]
    commands = [text for text in texts if text.startswith("grpcurl -plaintext")]
    setup = """kerfd &
until kerf graphs --server 127.0.0.1:7450; do sleep 1; done
kerf transform model.onnx -o t.onnx --model-id ranker --server 127.0.0.1:7450
"""
    assert '"datatype": "INT64"' in run(setup + "".join(commands))


def test_the_make_targets_exist():
    text = "".join(page.read_text() for page in ALL_PAGES)
    named = set(re.findall(r"(?:^|`)make ([a-z][\w-]*)(?=`| +[A-Z#]|$)", text, re.M))
    database = subprocess.run(
        ["make", "-C", ROOT, "--print-data-base", "--question", "clean"],
        capture_output=True,
        text=True,
    )
    assert "install" in named
    assert named - set(re.findall(r"^([\w-]+):", database.stdout, re.M)) == set()


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
            ]
