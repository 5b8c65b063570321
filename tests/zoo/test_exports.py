"""What exporters and quantizers really write, whole and cut, against plain ONNX Runtime."""

import collections
import shutil

import onnx
import pytest

import classical  # noqa: F401 (each of these adds its entries)
import quantized  # noqa: F401
from differential import interface
from exports import ENTRIES, ExportFailed
from forked import in_fork
from harness import BUILD, run_kerf
from onnx_models import assert_same, plain_session, transform

CUTS_BY_TYPE = 4


def exported(name):
    """Exports take minutes, so they stay in the build folder."""
    folder = BUILD / "zoo" / name
    if not folder.exists():
        unfinished = folder.with_suffix(".new")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        try:
            ENTRIES[name].export(unfinished / "model.onnx")
        except ExportFailed as error:
            (unfinished / "failure").write_text(str(error))
        unfinished.rename(folder)
    if (folder / "failure").exists():
        pytest.skip(f"the exporter fails: {(folder / 'failure').read_text()}")
    return folder / "model.onnx"


def cuts(source):
    """The flags of each: at a middle op, and at all ops of a frequent and of a rare type."""
    nodes = onnx.load(source, load_external_data=False).graph.node
    counts = collections.Counter(node.op_type for node in nodes if node.op_type != "Constant")
    types = [kind for kind, _ in counts.most_common()]
    chosen = types[:: max(1, len(types) // CUTS_BY_TYPE)]
    middle = [i for i, node in enumerate(nodes) if node.op_type != "Constant"][counts.total() // 2]
    return [("--block", middle), *(("--block-op", kind) for kind in chosen)]


def plain_answers(entry, source):
    if in_fork(lambda: bool(plain_session(source))) is None:
        pytest.skip("plain ONNX Runtime cannot open it")
    plain = plain_session(source)
    cases = [
        (feeds, in_fork(lambda feeds=feeds: plain.run(None, feeds))) for feeds in entry.feeds()
    ]
    cases = [(feeds, expected) for feeds, expected in cases if expected is not None]
    if not cases:
        pytest.skip("plain ONNX Runtime cannot run it")
    return plain, cases


@pytest.mark.parametrize("name", ENTRIES)
def test_a_linked_export_gives_plain_onnx_runtimes_answers(name, tmp_path):
    source = exported(name)
    plain, cases = plain_answers(ENTRIES[name], source)
    for flags in [(), ("--portable",)]:
        result = run_kerf("link", source, "-o", tmp_path / "linked.onnx", *flags)
        assert (result.returncode, result.stderr) == (0, "")
        session = plain_session(tmp_path / "linked.onnx")
        assert interface(session) == interface(plain)
        for feeds, expected in cases:
            assert_same(session.run(None, feeds), expected)


@pytest.mark.parametrize("name", ENTRIES)
def test_an_export_gives_plain_onnx_runtimes_answers(name, kerfd, tmp_path):
    entry, source = ENTRIES[name], exported(name)
    plain, cases = plain_answers(entry, source)
    for cut in [(), *cuts(source)]:
        print("flags:", *entry.flags, *cut)
        thin = transform(source, tmp_path, kerfd, *entry.flags, *cut)
        session = thin.session()
        assert interface(session) == interface(plain)
        for feeds, expected in cases:
            assert_same(session.run(None, feeds), expected, 1e-3 if cut else 1e-4)
        if not cut:
            assert thin.ops.count("Onnxifi") == 1
            assert set(thin.reasons) - {"Constant"} <= entry.on_host, thin.reasons
    verified = run_kerf("verify", source, *entry.flags, "--server", kerfd.address)
    assert verified.returncode == 0, verified.stdout + verified.stderr
