"""Parses libraries' headers once for several sources. Most of clang-tidy's time goes into those.

A source gets only headers that it includes anyway, so it sees nothing new. None of them is ours, so
nothing that clang-tidy reports on is hidden from it.
"""

from __future__ import annotations

import itertools
import subprocess
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence

from compilations import AS_CLANG_TIDY, Compilation

# With a guess at the seconds that each adds to those above it, which only steers the grouping.
COSTLY_HEADERS = {
    "string": 0.5,
    "algorithm": 0.2,
    "functional": 0.3,
    "memory": 0.3,
    "chrono": 1.0,
    "filesystem": 0.3,
    "absl/status/statusor.h": 1.5,
    "absl/container/flat_hash_map.h": 0.5,
    "google/protobuf/message.h": 2.0,
    "kerf/v1/compiler.pb.h": 0.5,
    "onnx/onnx_pb.h": 0.5,
    "nlohmann/json.hpp": 1.0,
    "grpcpp/grpcpp.h": 2.0,
    "gtest/gtest.h": 0.7,
    "gmock/gmock.h": 0.7,
}
# To make one takes as long as two uses save.
BREAK_EVEN_USES = 2


class Group(NamedTuple):
    """Compilations with equal flags, and headers that all of them include."""

    headers: frozenset[str]
    members: list[Compilation]


def costly_headers_of(compilation: Compilation) -> frozenset[str]:
    paths = "\n".join(compilation.inputs) + "\n"
    return frozenset(header for header in COSTLY_HEADERS if f"/{header}\n" in paths)


def seconds(headers: frozenset[str]) -> float:
    return sum(COSTLY_HEADERS[header] for header in headers)


def choose(included: list[frozenset[str]]) -> list[frozenset[str]]:
    """For each source's costly headers, those to precompile: what saves the most comes first."""
    chosen = [frozenset[str]()] * len(included)

    def with_set(offer: frozenset[str]) -> list[frozenset[str]]:
        return [
            max(best, offer, key=seconds) if offer <= headers else best
            for best, headers in zip(chosen, included)
        ]

    def saving(offer: frozenset[str]) -> float:
        gain = sum(map(seconds, with_set(offer))) - sum(map(seconds, chosen))
        return gain - BREAK_EVEN_USES * seconds(offer)

    offers = sorted({a & b for a, b in itertools.product(set(included), repeat=2)}, key=sorted)
    while saving(offer := max(offers, key=saving)) > 0:
        chosen = with_set(offer)
    return chosen


def group(compilations: Sequence[Compilation]) -> Iterator[Group]:
    """Each is in one group, which has no headers if it would gain nothing."""
    for flags in dict.fromkeys(compilation.flags for compilation in compilations):
        alike = [compilation for compilation in compilations if compilation.flags == flags]
        chosen = choose([costly_headers_of(compilation) for compilation in alike])
        for headers in dict.fromkeys(chosen):
            yield Group(headers, [each for each, its in zip(alike, chosen) if its == headers])


def precompile(group: Group, stem: Path) -> tuple[str, ...]:
    """Returns the flags with which the group's members use the result."""
    if not group.headers:
        return ()
    header, output, first = stem.with_suffix(".h"), stem.with_suffix(".pch"), group.members[0]
    header.write_text("".join(f"#include <{h}>\n" for h in COSTLY_HEADERS if h in group.headers))
    flags = [*first.flags, *AS_CLANG_TIDY, "-fpch-instantiate-templates", "-x", "c++-header"]
    command = ["clang++", *flags, "-c", str(header), "-o", str(output)]
    subprocess.run(command, cwd=first.directory, check=True)
    return ("-include-pch", str(output))
