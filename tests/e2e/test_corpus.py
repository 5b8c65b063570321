"""Whole nets: the generated ones that live here, and the published ones in ../shared."""

import json

import pytest

from harness import run_kerf
from models import OWN_CORPUS, Model, corpus_model, load_case, shared_file, spec_of

GENERATED = sorted(path.name for path in OWN_CORPUS.iterdir())
CLASSIFIERS = ["bvlc_alexnet", "inception_v1", "inception_v2", "resnet50", "densenet121"]
DETECTORS = ["faster_rcnn_r50_c4", "mask_rcnn_2go_fp32", "mask_rcnn_2go_int8"]


def metadata_of(name):
    case = load_case(name)
    return Model(case.net, spec_of(case), {}, None, [])


@pytest.mark.parametrize("name", GENERATED + CLASSIFIERS + DETECTORS)
def test_both_libraries_give_caffe2s_answers(name, remote, local):
    model = corpus_model(name)
    net = model.transform().net
    inputs = [model.draw_inputs(batch) for batch in model.batches]
    expected = [model.expected(batch) for batch in inputs]
    for host in (remote, local):
        model.load(host, net)
        for batch, answers in zip(inputs, expected):
            model.compare(host.run("model", batch, model.outputs), answers)
        host.reset()


@pytest.mark.parametrize("name", GENERATED + CLASSIFIERS + DETECTORS)
def test_openvino_gives_caffe2s_answers(name, kerfd, remote):
    model = corpus_model(name)
    result = model.transform("--backend", "openvino", server=kerfd)
    assert {partition["backend"] for partition in result.report["partitions"]} <= {"openvino"}
    assert name in DETECTORS or not {"Conv", "FC"} & set(result.host_types)
    model.verify(remote, result.net, model.batches[:2])
    assert name in DETECTORS or "openvino_fallback" not in kerfd.log


@pytest.mark.parametrize("name", GENERATED)
@pytest.mark.parametrize("backend", ["fixed", "netdef"])
def test_narrowed_backends_give_caffe2s_answers(name, backend, narrowed, local):
    model = corpus_model(name)
    result = model.transform("--backend", backend, "--offload-lookups", server=narrowed.server)
    assert {partition["backend"] for partition in result.report["partitions"]} == {backend}
    model.verify(narrowed.host, result.net)
    model.verify(local, result.net)


@pytest.mark.parametrize("name", GENERATED + CLASSIFIERS + DETECTORS)
def test_bounds_are_those_of_a_run_at_the_largest_size(name):
    spec = load_case(name).spec
    shapes = metadata_of(name).shapes()
    for blob, dims in spec["blobs"].items():
        bounds = shapes[blob]["dims"]
        if blob not in spec["data_dependent_blobs"]:
            dtype = spec["blob_dtypes"].get(blob, "float32")
            assert (blob, shapes[blob]["dtype"], bounds) == (blob, dtype, dims)
        elif bounds is not None:
            assert len(bounds) == len(dims), blob
            assert all(bound >= size for bound, size in zip(bounds, dims)), blob
    for blob in spec["unset_blobs"]:
        assert "puts no tensor in it" in shapes[blob]["reason"]


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_leaves_no_op_on_the_host(name):
    assert metadata_of(name).transform().types == ["Onnxifi", "Slice"]


@pytest.mark.parametrize("name", DETECTORS[:2])
def test_a_float_detector_leaves_only_detection_ops_on_the_host(name):
    detection = {"GenerateProposals", "BBoxTransform", "BoxWithNMSLimit", "IsEmpty", "If"}
    assert set(metadata_of(name).transform().host_types) <= detection


def test_no_small_net_crashes_anything(shared_kerfd, tmp_path):
    paths = sorted(shared_file("caffe2-ops").glob("*.pbtxt"))
    assert len(paths) == 140
    for path in paths:
        where = ["--server", shared_kerfd.address, "-o", tmp_path / "out.pb"]
        attempts = [["--weights", path]]
        listing = run_kerf("shapes", path, "--json", "--block", "0", *where[:2])
        blobs = json.loads(listing.stdout or "{}")
        inputs = [name for name, blob in blobs.items() if "has no hint" in blob.get("reason", "")]
        for dims in ("4", "4,4", "4,3,4,4"):
            attempts.append(["--max-batch", 4, *(f"--input={name}={dims}" for name in inputs)])
        for flags in attempts:
            result = run_kerf("transform", path, *flags, "--offload-lookups", *where)
            assert result.returncode in (0, 1), (path, result.stderr)
            assert "broke the graph" not in result.stderr, path
    assert 'status="INTERNAL' not in shared_kerfd.log
    assert shared_kerfd.get("/readyz") == "ready\n"
