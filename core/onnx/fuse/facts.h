#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "base/lookup_op.h"
#include "core/ir/graph.h"

// What the matchers ask of a value or a node.
namespace kerf::fuse {

// The type that holds in every run, if that has a rank. Otherwise null.
const TensorType* ProvenType(const Graph& graph, ValueId id);
bool HasRank(const Graph& graph, ValueId id, size_t rank);
bool HoldsIndices(const Graph& graph, ValueId id);
// A matrix of float32 or float16.
bool IsTable(const Graph& graph, ValueId id);

// Null unless it is one of these standard ops, with at least so many inputs.
const Node* ProducerOf(const Graph& graph, ValueId id, std::initializer_list<std::string_view> ops,
                       size_t inputs = 1);
bool GathersRows(const Node& gather);
bool CastsTo(const Node& cast, DType dtype);

// The earliest value that has the same elements in the same order, as indices or weights that the
// kernel can read.
ValueId Flattest(const Graph& graph, ValueId id);

// Nothing for an op that is no sum, mean or maximum along axes.
std::optional<lookup_op::Pooling> PoolingOf(const Node& node);

}  // namespace kerf::fuse
