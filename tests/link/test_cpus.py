"""A linked model on a CPU that it was not linked for."""

import shutil

import pytest
from onnx import numpy_helper

from linked_models import (
    IMAGE,
    RELEASES,
    ROWS,
    assert_same_run,
    convolutions,
    dense,
    four_bit_layer,
    int8_layer,
    link,
    packed_for,
    refusal,
    run_in,
)
from onnx_models import save

LINK_AGAIN = "linked for another kind of CPU: link it again"
MODELS = {
    "convolutions": (convolutions, IMAGE),
    "float": (dense, ROWS),
    "int8": (int8_layer, ROWS),
    "4 bits": (four_bit_layer, ROWS),
}
OTHER_CPUS = {
    "without AVX-512": ["valgrind.bin", "--quiet", "--tool=none"],
    "without AVX": ["qemu-x86_64", "-cpu", "Nehalem"],
}


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("cpu", OTHER_CPUS)
def test_it_is_right_or_says_to_link_again(cpu, release, tmp_path):
    under = OTHER_CPUS[cpu]
    if shutil.which(under[0]) is None:
        pytest.skip(f"{under[0]} is not on the PATH; `make test-link` puts it there")
    jobs = []
    for name, (model, feeds) in MODELS.items():
        native = link(model(), tmp_path / name)
        portable = link(native.source, tmp_path / f"portable {name}", "--portable")
        jobs += [(path, feeds) for path in (native.source, native.path, portable.path)]
    results = iter(run_in(release, *jobs, under=under))
    for name, plain, native, portable in zip(MODELS, results, results, results):
        assert_same_run(portable, plain)
        if name == "convolutions" and "error" in native:
            assert LINK_AGAIN in native["error"]
        else:
            assert_same_run(native, plain)


@pytest.mark.parametrize("release", RELEASES)
def test_a_model_with_another_block_size_does_not_open(release, tmp_path):
    """On a machine without AVX-512, nothing above has another block size."""
    linked = link(convolutions(), tmp_path / "out")
    linked.check_in(release, IMAGE)
    model = linked.model
    (block,) = [it for it in model.graph.initializer if it.name == model.graph.node[1].input[1]]
    other = {8: 16, 16: 8}[block.dims[1]]
    block.CopyFrom(
        numpy_helper.from_array(numpy_helper.to_array(block)[:, :1].repeat(other, 1), block.name)
    )
    (result,) = run_in(release, (save(model, linked.path), {}))
    assert LINK_AGAIN in result["error"]


@pytest.mark.parametrize("name", MODELS)
def test_a_portable_model_has_nothing_of_the_cpus(name, tmp_path):
    linked = link(MODELS[name][0](), tmp_path / "out", "--portable")
    assert linked.parts
    assert not packed_for(linked.model)
    assert b"nchwc" not in linked.path.read_bytes()


def test_a_model_that_is_already_laid_out_for_a_cpu_is_refused(tmp_path):
    linked = link(convolutions(), tmp_path / "out")
    message = refusal("link", linked.path, "--portable", "-o", tmp_path / "again.onnx")
    assert "link the model that it was made from" in message
