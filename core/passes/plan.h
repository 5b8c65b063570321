#pragma once

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/digest.h"
#include "core/ir/graph.h"
#include "core/passes/edges.h"
#include "core/passes/estimate.h"
#include "core/passes/lower.h"
#include "core/passes/oracle.h"
#include "core/passes/place.h"

namespace kerf {

// Ops that become one Onnxifi op.
struct Partition {
  int backend = 0;
  std::vector<NodeId> nodes;
  Lowered lowered;
  // The StructureOf its lowered graph.
  std::string structure;
  // Results that shapes alone fix, such as a Concat's sizes. The host fills these in.
  std::vector<ValueId> constants;
  Estimate estimate;

  // Set by ProveBatching. One of the two is empty.
  std::string batching;
  std::string batch_hazard;
  bool pads = false;

  // Set by LabelPartitions.
  std::string model_id;
  std::string net_pos;
  std::string payload;
  // The weights that the service holds, by name.
  std::map<std::string, Digest> held;
  // As in Payload.
  std::set<std::string> lent;

  // Why it is not part of the partition before it. Empty for the first.
  std::string cut_reason;
  // The contents of the weights that were its ops' attributes, by name.
  std::map<std::string, std::string> held_attributes;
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
// refused is split; what is too small, has no use or breaks `edge_rule` goes back to the host, with
// the reason. No edge comes between the ops of a group.
absl::StatusOr<Plan> MakePlan(const Graph& graph, Placement placement,
                              const TransformOptions& options, const EdgeRule& edge_rule,
                              const Oracle& oracle, std::span<const Group> groups = {});

// The positions of the nodes in the caller's net, ascending and without repeats.
std::vector<int> PositionsOf(const Graph& graph, std::span<const NodeId> nodes);

// The tensors that the partition takes or computes and that have no bound.
std::vector<ValueId> UnboundedIn(const Graph& graph, const Partition& partition);

// Checks, without trusting the cut, that each node runs once and where it was placed, and that each
// step finds its inputs and the caller its outputs.
absl::Status VerifyPlan(const Graph& graph, const Plan& plan);

}  // namespace kerf
