"""ONNX's own backend tests and random models, linked. `make zoo` draws more of those."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from differential import check_random_link
from linked_models import KERF, run_in
from onnx_models import plain_session
from test_conformance import DATA, SETS, Case, assert_conforms


def passes(case, path):
    try:
        case.check(plain_session(path))
    except Exception:
        return False
    return True


def test_the_conformance_suite(tmp_path, capsys):
    cases = [Case(folder) for name in SETS for folder in sorted((DATA / name).iterdir())]
    passing = [case for case in cases if passes(case, case.path)]
    assert len(passing) >= 1654
    # Without ONNX, the newest release's process cannot make the rarer types.
    feedable = [case for case in cases if not case.raw]
    plain = dict(zip(feedable, run_in("newest", *((it.path, it.data[0][0]) for it in feedable))))
    in_newest = [case for case in feedable if conforms(case, plain[case])]

    def path_in(root, case):
        half = str(len(case.name) % 2)
        return tmp_path / root / half / f"{case.path.parents[1].name}-{case.name}.onnx"

    for case in {*passing, *in_newest}:
        path_in("sources", case).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(case.path, path_in("sources", case))
    with ThreadPoolExecutor(2) as pool:
        warnings = "".join(pool.map(lambda half: link_folder(tmp_path, half), "01"))

    assert [case.name for case in passing if not passes(case, path_in("linked", case))] == []
    results = run_in("newest", *((path_in("linked", it), it.data[0][0]) for it in in_newest))
    assert {
        it.name: got.get("error") for it, got in zip(in_newest, results) if not conforms(it, got)
    } == {}
    assert [
        it.name for it, got in zip(in_newest, results) if got["interface"] != plain[it]["interface"]
    ] == []
    unoptimized = [case.name for case in passing if f"{path_in('linked', case)}'" in warnings]
    with capsys.disabled():
        print(f"\n{len(passing)} cases pass linked, and {len(in_newest)} in the newest release.")
    assert unoptimized == []


def conforms(case, result):
    try:
        assert_conforms(result["outputs"], case.data[0][1])
    except Exception:
        return False
    return True


def link_folder(root, name):
    command = [KERF, "link", root / "sources" / name, "-o", root / "linked" / name]
    result = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    assert result.returncode == 0, result.stderr
    return result.stderr


@pytest.mark.parametrize("family", ["general", "float16", "quantized"])
def test_random_models_give_plain_onnx_runtimes_answers(family, tmp_path):
    # Among the float16 ones, 22 has inputs that share a name and 111 has false sizes.
    assert sum(check_random_link(family, seed, tmp_path) > 0 for seed in [*range(30), 111]) > 24
