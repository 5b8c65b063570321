"""The lint's runner, with the real clang-tidy: its cache and precompiled headers hide nothing."""

import json
import re
import shutil
import subprocess

import pytest

from harness import PATIENCE, ROOT
from sandbox import DEV

CONFIG = """Checks: -*,clang-diagnostic-*,modernize-use-nullptr
WarningsAsErrors: '*'
ExtraArgs: [-Wthread-safety]
"""
UNGUARDED = """struct [[clang::capability("mutex")]] Mutex {} mutex;
int guarded __attribute__((guarded_by(mutex)));
int Read() { return guarded; }
"""
EXCUSED = "inline int* Null() { return 0; }  // NOLINT\n"
SOURCE = """#include "null.h"
#ifdef SLOPPY
int* sloppy = 0;
#endif
typedef int Old;
"""


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    (folder / "src").mkdir(parents=True)
    (folder / ".clang-tidy").write_text(CONFIG)
    (folder / "src/null.h").write_text(EXCUSED)
    (folder / "src/a.cc").write_text(SOURCE)
    return folder


def lint(project, flags="", precompiled=0):
    """Returns how many sources were unchanged, clean and refused."""
    (project / "build").mkdir(exist_ok=True)
    entries = [
        {
            "directory": str(project / "build"),
            "file": str(source),
            "command": f"{DEV}/bin/g++ -I{project} {flags} -o x.o -c {source}",
        }
        for source in sorted(project.glob("src/*.cc"))
    ]
    (project / "build/compile_commands.json").write_text(json.dumps(entries))
    command = [DEV / "bin/python", ROOT / "lint/clang_tidy.py", "src", "--build", "build"]
    command += ["--cache", project.parent / "cache"]
    result = subprocess.run(command, cwd=project, capture_output=True, text=True, timeout=PATIENCE)
    found = re.search(r"(\d+) unchanged, (\d+) clean, (\d+) refused", result.stdout)
    assert found, result.stderr
    assert result.stdout.endswith(f"precompiled headers: {precompiled}\n")
    assert (result.returncode == 0) == (found[3] == "0")
    return tuple(map(int, found.groups()))


def test_a_pass_holds_for_another_checkout(project):
    assert lint(project) == (0, 1, 0)
    assert lint(shutil.copytree(project, project.with_name("elsewhere"))) == (1, 0, 0)


@pytest.mark.parametrize(
    ("path", "text", "flags"),
    [
        ("src/null.h", EXCUSED.replace("NOLINT", "nolint"), ""),
        ("src/a.cc", SOURCE + "int* added = 0;\n", ""),
        ("src/a.cc", SOURCE, "-DSLOPPY"),
        (".clang-tidy", CONFIG.replace("nullptr", "using"), ""),
        ("src/.clang-tidy", CONFIG.replace("nullptr", "using"), ""),
    ],
    ids=["a-headers-comment", "the-source", "a-flag", "the-configuration", "a-new-configuration"],
)
def test_a_change_is_noticed_and_a_refusal_is_not_remembered(project, path, text, flags):
    assert lint(project) == (0, 1, 0)
    (project / path).write_text(text)
    assert [lint(project, flags) for _ in range(2)] == 2 * [(0, 0, 1)]


def test_sources_that_share_a_precompiled_header_are_judged_as_without_it(project):
    for name, text in {
        "b": "#include <string>\nstd::string fine;\n",
        "c": "#include <string>\n" + UNGUARDED.replace("return guarded", "return 0"),
        "d": "#include <string>\nstd::string* sloppy = 0;\n",
        "e": "#include <string>\n" + UNGUARDED,
        "f": "std::string not_included;\n",
    }.items():
        (project / f"src/{name}.cc").write_text(text)
    assert lint(project, precompiled=1) == (0, 3, 3)
