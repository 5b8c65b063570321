#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/lookup_op.h"
#include "core/ir/graph.h"

namespace onnx {
class ModelProto;
class NodeProto;
}  // namespace onnx

namespace kerf {

// A lookup that FuseLookups has found, by the names of its tensors.
struct FusedLookup {
  // "weighted sum"
  std::string Describe() const;

  lookup_op::Form form;
  std::string result;
  std::string table;
  std::string indices;
  // Empty if the indices' last axis makes the bags.
  std::string bags;
};

// Replaces the standard ops that spell pooled lookups with as few PooledLookup ops as can hold
// them. Its large weights must be inputs, or marked with their digests. A model without any, or one
// that kerf cannot read, stays as it is.
//
// The result gives the same answers for all that PyTorch or Caffe2 would take. Offsets that
// decrease or pass the indices, and lengths that do not add up to them, become errors.
std::vector<FusedLookup> FuseLookups(onnx::ModelProto& model);

// If that has written the node, has its lookups in the float32 tables that `quantized` names read
// the tables of Storage::kFused8 that it gives for them.
void UseQuantizedTables(const std::map<std::string, std::string>& quantized, onnx::NodeProto& node);

// What FuseLookups finds in a partition's graph, of either format.
std::vector<FusedLookup> LookupsIn(const Graph& lowered);

}  // namespace kerf
