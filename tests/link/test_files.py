"""The files of linked models: sharing, replacing, pruning, whole folders, and disks that fail."""

import hashlib
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest

from harness import BUILD, kerf
from linked_models import (
    KERF,
    ROWS,
    assert_runs_as,
    dense,
    link,
    on_machine,
    parts_in,
    refusal,
    with_own_mounts,
)
from onnx_models import assert_same, mlp, plain_session, save


def inodes(linked):
    return {part.stat().st_ino for part in linked.parts.values()}


def test_variants_in_different_folders_share_their_equal_parts(tmp_path):
    first = link(dense(), tmp_path / "first").check()
    second = link(dense(last_seed=5), tmp_path / "second").check()
    assert len(inodes(first) & inodes(second)) == 2
    for name, part in first.parts.items():
        assert hashlib.sha256(part.read_bytes()).hexdigest() == name
    again = link(first.source, tmp_path / "again")
    assert "from the store" in again.stdout
    assert inodes(again) == inodes(first)


def test_copies_suit_tools_that_refuse_hard_links(tmp_path):
    link(dense(), tmp_path / "out")
    copied = link(dense(), tmp_path / "out", "--copy").check()
    assert [part.stat().st_nlink for part in copied.parts.values()] == [1, 1, 1]
    onnx.checker.check_model(onnx.load(copied.path))
    assert [part.stat().st_nlink for part in link(dense(), tmp_path / "out").parts.values()] == [
        2
    ] * 3


def test_it_outlives_the_store_and_a_move(tmp_path):
    linked = link(dense(), tmp_path / "out")
    kerf("gc", "--grace", 0)
    assert not list((tmp_path / "data/kerf/parts").iterdir())
    linked.check()
    shutil.rmtree(tmp_path / "data")
    moved = linked.path.parent.rename(tmp_path / "moved")
    assert_runs_as(moved / "model.onnx", linked.source)


@pytest.mark.parametrize("flags", [(), ("--copy",)])
def test_linking_again_mends_a_damaged_part(flags, tmp_path):
    linked = link(dense(), tmp_path / "out", *flags)
    for part in linked.parts.values():
        part.chmod(0o644)
        with part.open("r+b") as file:
            file.write(b"damage")
    for name, part in link(dense(), tmp_path / "out", *flags).check().parts.items():
        assert hashlib.sha256(part.read_bytes()).hexdigest() == name


def test_workers_get_one_whole_model_while_others_are_linked_over_it(tmp_path):
    sources = [save(dense(seed), tmp_path / f"{seed}.onnx") for seed in range(3)]
    answers = [plain_session(source).run(None, ROWS)[0] for source in sources]
    out = link(sources[0], tmp_path / "out").path
    running = plain_session(out)

    def relink(i):
        link(sources[i % 3], out.parent, *(["--copy"] if i % 2 else []))

    seen = set()
    with ThreadPoolExecutor(3) as pool:
        links = [pool.submit(relink, i) for i in range(24)]
        while not all(each.done() for each in links):
            (y,) = plain_session(out).run(None, ROWS)
            (which,) = [i for i, answer in enumerate(answers) if (y == answer).all()]
            seen.add(which)
            assert_same(running.run(None, ROWS), answers[:1])
        for each in links:
            each.result()
    assert len(seen) > 1
    kerf("prune", out.parent)
    assert len(parts_in(out.parent)) == 3
    assert_same(running.run(None, ROWS), answers[:1])


def test_links_at_once_each_give_a_whole_result_beside_collectors(tmp_path):
    source = save(dense(), tmp_path / "model.onnx")
    (tmp_path / "out/kerf-parts").mkdir(parents=True)
    with ThreadPoolExecutor(8) as pool:
        links = [pool.submit(link, source, tmp_path / "out", name=f"{i}.onnx") for i in range(6)]
        pool.submit(kerf, "gc", "--grace", 0).result()
        while not all(each.done() for each in links):
            kerf("prune", tmp_path / "out")
    for each in links:
        each.result().check()
    assert len(os.listdir(tmp_path / "out")) == 7


def test_prune_removes_only_the_parts_that_nothing_names(tmp_path):
    out = tmp_path / "models/deep"
    kept = link(dense(0), out)
    kept.path = kept.path.rename(out / "model.onnx.bak")
    link(dense(1), out, name="b.onnx")
    last = link(dense(2), out, name="b.onnx")
    (out / "kerf-parts/notes").write_text("not a part")
    (out / ".kerf-killed").mkdir()
    os.utime(out / ".kerf-killed", (0, 0))

    (out / "cut.onnx").write_bytes(last.path.read_bytes()[:50])
    assert "no part was removed" in refusal("prune", tmp_path / "models")
    assert len(parts_in(out)) == 10
    (out / "cut.onnx").unlink()

    assert kerf("prune", tmp_path / "models").startswith("Removed 3 parts of 1.1 MiB")
    assert len(parts_in(out)) == 7
    assert not (out / ".kerf-killed").exists()
    last.check()
    assert_same(plain_session(kept.path).run(None, ROWS), plain_session(dense(0)).run(None, ROWS))
    assert "is not a folder" in refusal("prune", last.path)


def test_a_link_at_the_output_is_replaced_and_its_target_is_not(tmp_path):
    blob = save(mlp(), tmp_path / "blobs/blob")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/model.onnx").symlink_to(blob)
    link(dense(), tmp_path / "out").check()
    assert blob.read_bytes() == mlp().SerializeToString()


def test_on_another_file_system_the_parts_are_copies(tmp_path):
    source = save(dense(), tmp_path / "model.onnx")
    result = with_own_mounts(
        """mkdir other; mount -t tmpfs none other
        kerf link model.onnx -o other/out.onnx; cp -a other kept""",
        tmp_path,
    )
    assert result.returncode == 0, result.stderr
    assert "are copies" in result.stderr
    assert_runs_as(tmp_path / "kept/out.onnx", source)


@pytest.mark.parametrize("exists", [True, False])
def test_a_read_only_store_is_done_without(exists, tmp_path):
    source = save(dense(), tmp_path / "model.onnx")
    link(mlp(), tmp_path / "before") if exists else (tmp_path / "data").mkdir()
    result = with_own_mounts(
        """mount --bind data data; mount -o remount,bind,ro data
        kerf link model.onnx -o out/out.onnx""",
        tmp_path,
    )
    assert result.returncode == 0, result.stderr
    assert "Read-only file system" in result.stderr
    assert sorted(os.listdir(tmp_path / "out")) == ["kerf-parts", "out.onnx"]
    assert_runs_as(tmp_path / "out/out.onnx", source)


def test_a_full_disk_leaves_the_model_that_was_there(tmp_path):
    old = save(dense(), tmp_path / "old.onnx")
    save(dense(1, width=1024), tmp_path / "new.onnx")
    result = with_own_mounts(
        """mkdir small; mount -t tmpfs -o size=5m none small
        kerf link old.onnx -o small/out.onnx
        kerf link new.onnx -o small/out.onnx && exit 1
        cp -a small kept""",
        tmp_path,
    )
    assert result.returncode == 0, result.stderr
    assert "No space left on device" in result.stderr
    assert (len(os.listdir(tmp_path / "kept")), len(parts_in(tmp_path / "kept"))) == (2, 3)
    assert_runs_as(tmp_path / "kept/out.onnx", old)


@pytest.mark.parametrize("megabytes", [2, 7, 12, 18, 24])
def test_a_full_store_is_an_error_and_no_worse_model(megabytes, tmp_path):
    """The weights are copied, saved and split, and the disk may fill up in each step."""
    source = save(dense(width=1024), tmp_path / "model.onnx")
    result = with_own_mounts(
        f"""mkdir data; mount -t tmpfs -o size={megabytes}m none data
        kerf link model.onnx -o out/out.onnx --copy && exit 1
        test ! -e out/out.onnx
        mount -o remount,size=64m data
        kerf link model.onnx -o out/out.onnx --copy""",
        tmp_path,
    )
    assert result.returncode == 0, result.stderr
    (error,) = result.stderr.splitlines()
    assert "No space left on device" in error or "disk filled up" in error
    assert_runs_as(tmp_path / "out/out.onnx", source)


def test_a_disk_that_was_full_for_a_moment_is_not_taken_for_a_lack_of_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", str(BUILD / "tests/libbriefly_full.so"))
    source = save(dense(), tmp_path / "model.onnx")
    error = refusal("link", source, "-o", tmp_path / "out/out.onnx", **on_machine(tmp_path))
    assert "disk filled up" in error
    assert "memory" not in error


def snapshot(root):
    """As the Hugging Face cache has it: links to blobs."""
    plain = root / "plain"
    save(dense(1), plain / "Second.ONNX")
    (plain / "onnx").mkdir()
    onnx.save(
        dense(), plain / "onnx/model.onnx", save_as_external_data=True, location="model.onnx_data"
    )
    for name in (
        "config.json",
        ".gitattributes",
        "onnx/._model.onnx",
        "onnx/a file; with $odd\n name",
    ):
        (plain / name).write_text(name)
    folder = root / "snapshots/main"
    (root / "blobs").mkdir()
    for i, file in enumerate(path for path in plain.rglob("*") if path.is_file()):
        entry = folder / file.relative_to(plain)
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.symlink_to(os.path.relpath(shutil.copy(file, root / f"blobs/{i}"), entry.parent))
    (folder / "empty").mkdir()
    return plain, folder


@pytest.mark.parametrize("spelling", ["{}", "{}/", "./{}/."])
def test_a_folder_has_its_models_linked_and_the_rest_copied(spelling, tmp_path):
    plain, _ = snapshot(tmp_path)
    for _ in range(2):
        command = [KERF, "link", spelling.format("snapshots/main"), "-o", spelling.format("out")]
        printed = subprocess.check_output(command, cwd=tmp_path, text=True)
        assert "2 models linked, and 4 other files copied" in printed
    out = tmp_path / "out"
    for model in ("Second.ONNX", "onnx/model.onnx"):
        assert_runs_as(out / model, plain / model)
    assert sorted(os.listdir(out)) == [
        ".gitattributes",
        "Second.ONNX",
        "config.json",
        "empty",
        "kerf-parts",
        "onnx",
    ]
    assert (out / "config.json").read_text() == "config.json"
    assert not (out / "onnx/model.onnx_data").exists()
    assert not any(path.is_symlink() for path in out.rglob("*"))


def test_a_folder_that_cannot_be_linked_whole_is_not_written(tmp_path):
    _, folder = snapshot(tmp_path)
    out = tmp_path / "out"
    for inside in (folder, folder / "linked", tmp_path / "blobs"):
        assert "would change the input" in refusal("link", folder, "-o", inside)
    assert "-o must name one too" in refusal("link", folder, "-o", tmp_path / "out.onnx")
    assert "has no .onnx file" in refusal("link", tmp_path / "blobs", "-o", out)
    (folder / "z.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "z.onnx' is a Git LFS pointer" in refusal("link", folder, "-o", out)
    (folder / "z.onnx").unlink()
    (folder / "loop").symlink_to(".")
    assert "leads to a folder that it is in" in refusal("link", folder, "-o", out)
    assert not out.exists()
