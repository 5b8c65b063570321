#pragma once

#include <optional>
#include <vector>

#include "core/ir/graph.h"

// Finds the ops that could compute with a weight of lower precision.
namespace kerf {

// A MatMul or a Gemm by a float32 matrix that no op computes, perhaps transposed.
struct WeightProduct {
  // Nothing for any other node.
  static std::optional<WeightProduct> Of(const Graph& graph, const Node& node);

  ValueId activations = kNoValue;
  ValueId matrix = kNoValue;
  ValueId bias = kNoValue;
  // Whether the matrix has a row for each output channel, and not a column.
  bool transposed = false;
  float alpha = 1;
};

struct Operand {
  ValueId weight;
  WeightUse use;
  // The first op that uses it so.
  NodeId reader;
};

// Of a partition's graph, with each weight once. Those too small to matter are left out.
std::vector<Operand> FindOperands(const Graph& lowered);

}  // namespace kerf
