"""Runs clang-tidy on a build's sources, but for those that it has already passed as they are."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compilations import Compilation, read_compilations, with_inputs, write_database
from precompiled_headers import group, precompile
from verdict_cache import VerdictCache


def is_clean(compilation: Compilation, more_flags: tuple[str, ...]) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        write_database(folder, [compilation], *more_flags)
        command = ["clang-tidy", "--quiet", "-p", folder, str(compilation.source)]
        result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode == 0 and not result.stdout:
        return True
    print(f"clang-tidy refuses {compilation.source}:\n{result.stdout}{result.stderr}", flush=True)
    return False


def lint(compilations: list[Compilation], cache: VerdictCache, jobs: int) -> bool:
    keys = {compilation: cache.key(compilation) for compilation in compilations}
    groups = list(group([each for each, key in keys.items() if not cache.has(key)]))

    def check(compilation: Compilation, more_flags: tuple[str, ...]) -> bool:
        clean = is_clean(compilation, more_flags)
        # A file that was edited meanwhile may not be the one that passed.
        if clean and cache.key(compilation) == keys[compilation]:
            cache.add(keys[compilation])
        return clean

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(jobs) as pool:
        stems = [Path(scratch, str(index)) for index in range(len(groups))]
        flags = list(pool.map(precompile, groups, stems))
        work = [(member, more) for each, more in zip(groups, flags) for member in each.members]
        verdicts = list(pool.map(lambda job: check(*job), work))
    print(
        f"clang-tidy: {len(keys) - len(work)} unchanged, {sum(verdicts)} clean, "
        f"{verdicts.count(False)} refused; precompiled headers: {sum(map(bool, flags))}"
    )
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="sources, or folders of them")
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()

    build, wanted = options.build.resolve(), {path.resolve() for path in options.paths}
    chosen = [c for c in read_compilations(build) if wanted & {c.source, *c.source.parents}]
    if not chosen:
        parser.error("the build compiles none of these")
    cache = VerdictCache(options.cache, Path.cwd(), build)
    try:
        clean = lint(with_inputs(chosen, options.jobs), cache, options.jobs)
    except subprocess.CalledProcessError as error:
        print(f"{error.cmd[0]} failed", file=sys.stderr)
        return 1
    cache.forget_unused()
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main())
