#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/ir/graph.h"

namespace kerf {

// A graph as text, for tests, dumps and fingerprints:
//
//   dim batch <= 32
//   input %x: float32[batch,4]
//   weight %"fc/w": float32[8,4]
//   weight %b: float32[8]
//   %y: float32[batch,8] = caffe2::FC(%x, %"fc/w", %b) {axis=1} @0
//   %y#1 = caffe2::Relu(%y) @1
//   return %y#1
//
// "#1" marks the second value of a name, and "@0" an op's position in the caller's net. A weight
// of a lower precision has that before its name: "weight int8 %w".
std::string PrintGraph(const Graph& graph);

// The text of Anonymized(graph), without the copy. Fingerprints hash it, so a change to it changes
// every version's id.
std::string PrintAnonymized(const Graph& graph);
// The same for graphs that differ only in their bounds.
std::string PrintAnonymizedWithoutBounds(const Graph& graph);

// All that decides how a node is lowered alone, if `results` are its outputs that are needed: no
// name of a value is in it. Nothing for a node with bodies or very many inputs.
std::optional<std::string> OpSignature(const Graph& graph, const Node& node,
                                       std::span<const ValueId> results);

// Reads what PrintGraph writes, with any spacing, and verifies the graph.
absl::StatusOr<Graph> ParseGraph(std::string_view text);

}  // namespace kerf
