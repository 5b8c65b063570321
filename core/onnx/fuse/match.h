#pragma once

#include <optional>
#include <vector>

#include "base/lookup_op.h"
#include "core/ir/graph.h"

// Ways in which standard ops spell a pooled lookup. Each takes a graph that has its types, and
// gives nothing unless it has proved that the kernel computes the same.
namespace kerf::fuse {

struct Match {
  // The op's inputs for it, in order.
  std::vector<ValueId> operands() const;

  lookup_op::Form form;
  ValueId result = kNoValue;
  // The result's. The kernel computes in float32.
  DType dtype = DType::kFloat32;
  ValueId table = kNoValue;
  ValueId indices = kNoValue;
  ValueId bags = kNoValue;
  ValueId weights = kNoValue;
  ValueId scales = kNoValue;
  // The values that hold a row for each index, which the kernel never writes out.
  std::vector<ValueId> gathered;
};

// Gather, perhaps Mul, and then a reduction over the indices' last axis.
std::optional<Match> MatchReducedGather(const Graph& graph, const Node& last);

// A Loop that pools one bag in each turn, as PyTorch exports an EmbeddingBag.
std::optional<Match> MatchBagLoop(const Graph& graph, const Node& last);

// What core/caffe2/ops/lookup.cc makes of the SparseLengths family.
std::optional<Match> MatchSegmentSum(const Graph& graph, const Node& last);

}  // namespace kerf::fuse
