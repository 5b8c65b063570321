#include "core/passes/check_limits.h"

#include "base/status.h"
#include "base/text.h"

namespace kerf {
namespace {

absl::Status CountOps(const Graph& graph, int depth, const Limits& limits, int64_t& ops) {
  if (depth > limits.nesting)
    return Invalid("subgraphs are nested more than %d deep (limits.nesting)", limits.nesting);
  ops += graph.node_count();
  for (const Node& node : graph.nodes()) {
    for (const auto& [name, body] : node.bodies)
      KERF_RETURN_IF_ERROR(CountOps(*body, depth + 1, limits, ops));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckOpCount(int64_t ops, const Limits& limits) {
  if (ops <= limits.ops) return absl::OkStatus();
  return Invalid("the net has %d ops; the limit is %d (limits.ops)", ops, limits.ops);
}

absl::Status CheckNetSize(size_t bytes, const Limits& limits) {
  if (std::cmp_less_equal(bytes, limits.net_bytes)) return absl::OkStatus();
  return Invalid("the net has %d bytes without its weights; the limit is %d (limits.net_bytes)",
                 bytes, limits.net_bytes);
}

absl::Status CheckLimits(const Graph& graph, const Limits& limits) {
  int64_t ops = 0;
  KERF_RETURN_IF_ERROR(CountOps(graph, 0, limits, ops));
  KERF_RETURN_IF_ERROR(CheckOpCount(ops, limits));
  for (const Value& value : graph.values()) {
    if (!value.type || value.producer != kNoNode) continue;
    if (std::ssize(value.type->dims) > limits.rank) {
      return Invalid("%s has %d dimensions; the limit is %d (limits.rank)", Quote(value.name),
                     value.type->dims.size(), limits.rank);
    }
    if (value.role == Value::Role::kWeight && value.type->MaxBytes() > limits.weight_bytes) {
      return Invalid("weight %s has %d bytes; the limit is %d (limits.weight_bytes)",
                     Quote(value.name), value.type->MaxBytes(), limits.weight_bytes);
    }
  }
  return absl::OkStatus();
}

}  // namespace kerf
