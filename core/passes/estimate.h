#pragma once

#include <span>
#include <string>

#include "core/ir/graph.h"
#include "core/passes/lower.h"

// What ops and partitions cost, from their shapes alone. A size without a bound counts as 1.
namespace kerf {

// A figure with every size that varies at 1, and at its bound.
struct Span {
  Span& operator+=(const Span& other);

  double least = 0;
  double most = 0;
};

// Arithmetic operations, or for an op that only moves data, its elements. 0 if its shapes are not
// known.
Span WorkOf(const Graph& graph, const Node& node);

// The size of the values with every size that varies at 1, and at its bound.
int64_t LeastBytes(const Graph& graph, std::span<const ValueId> values);
int64_t MostBytes(const Graph& graph, std::span<const ValueId> values);
// A request has more in it than its tensors' elements.
inline int64_t RoomForElements(int64_t run_bytes) { return run_bytes - (run_bytes / 256); }

// One run of a partition.
struct Estimate {
  static Estimate Of(const Graph& graph, std::span<const NodeId> nodes, const Lowered& lowered);

  // Whether, at its least and its most, a call takes under a tenth of the time that the host would
  // for the work. No backend is assumed to be faster than the host: that tenth buys shared weights.
  bool is_worthwhile() const;
  // The figures, for one that is not.
  std::string WhyNotWorthwhile() const;

  Span work;
  Span traffic_bytes;
  int64_t weight_bytes = 0;
};

}  // namespace kerf
