#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/ir/graph.h"
#include "core/passes/lower.h"
#include "core/passes/oracle.h"
#include "core/passes/place.h"

namespace kerf {

// Ops that become one Onnxifi op.
struct Partition {
  int backend = 0;
  std::vector<NodeId> nodes;
  Lowered lowered;

  // Set by LabelPartitions.
  std::string model_id;
  std::string net_pos;
  std::string payload;
};

// One op of the returned net.
struct Step {
  bool partition = false;
  int index = 0;  // Of a partition, or else of a host node.
};

struct Plan {
  std::vector<Step> steps;
  std::vector<Partition> partitions;  // In the order of their steps.
  Placement placement;
};

// Cuts the graph into lowered partitions that their backends accept whole. A partition that is
// refused is split; what is too small or has no use goes back to the host, with the reason.
absl::StatusOr<Plan> MakePlan(const Graph& graph, Placement placement, int64_t min_ops,
                              Oracle& oracle);

// Checks, without trusting the cut, that each node runs once and where it was placed, and that each
// step finds its inputs and the caller its outputs.
absl::Status VerifyPlan(const Graph& graph, const Plan& plan);

}  // namespace kerf
