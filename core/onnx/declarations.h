#pragma once

#include "core/ir/graph.h"
#include "core/onnx/host_view.h"
#include "core/onnx/types.h"
#include "core/passes/plan.h"

namespace kerf {

// A host takes what a model declares for a fact wherever it cannot infer better, and it infers
// nothing through an Onnxifi op. So this has a thin model declare its outputs as a host would see
// them in the source, and of its other values only what is both `believed` and proven.
void DeclareShapes(const Graph& graph, const BelievedShapes& believed, onnx::GraphProto& thin);

// An optimizer fuses ops only where it knows their shapes to be equal, and exporters' value_info
// tells it so. This passes those claims on to the values inside the partition, without the ranks
// and constants that kerf does not find too. The backend then knows no more than a host would.
void PassOnClaims(const Graph& graph, const absl::flat_hash_map<std::string, OnnxType>& claims,
                  Partition& partition);

// A Loop that never runs takes its results' shapes from what the runtime has inferred. So the
// inputs of a partition with one must not tell a backend more than a host would know. The first
// returns the names of those, and the second makes their types no more precise than `believed`.
std::vector<std::string> ShapesThatShow(const Graph& graph, const Partition& partition);
void DeclareInputs(const Graph& graph, const BelievedShapes& believed, Partition& partition);

}  // namespace kerf
