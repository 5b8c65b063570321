#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/backend.h"
#include "core/options.h"
#include "core/pass_clock.h"
#include "core/passes/label.h"
#include "core/passes/plan.h"
#include "core/passes/shape_gaps.h"

namespace kerf {

// A net as a typed graph.
struct Analysis {
  Graph graph;
  // The op types of the caller's net, by position.
  std::vector<std::string> source_ops;
  // Their own names, which may be empty.
  std::vector<std::string> source_names;
  // The weights that stand for ONNX's Constant ops, by the op's position.
  std::map<int, ValueId> constant_ops;
  WeightDigests digests;
  // By node: whether the blocklist names it.
  std::vector<bool> blocked;
  ShapeGaps gaps;
  std::vector<std::string> warnings;
  PassClock clock;
  // If the options ask for it: file names, and the text of the graph after each pass.
  std::vector<std::pair<std::string, std::string>> dumps;
  std::vector<Group> groups;
  // The ops that kerf put in itself. Each has the position of the op that it serves.
  std::set<NodeId> added_ops;
};

// The caller's net, and the steps of a transform that depend on its format. They are called in
// this order, each at most once. Any of them may add warnings.
class Source {
 public:
  virtual ~Source() = default;

  // Sets the graph, source_ops, source_names, constant_ops and digests.
  virtual absl::Status Import(Analysis& analysis) = 0;
  // Types the graph's values, and sets the gaps and the groups.
  virtual absl::Status InferShapes(std::span<const Backend* const> backends,
                                   Analysis& analysis) = 0;
  // Checks those types against the rules, if the format has rules that give them again.
  virtual absl::Status VerifyShapes(const Graph& /*graph*/) const { return absl::OkStatus(); }
  // The id that the net gives itself, or empty.
  virtual std::string model_id() const = 0;
  // For a default id: adds what decides the service's answers, but is not in the net's graph.
  virtual void HashWhatGraphLacks(const Graph& /*graph*/, Hasher& /*hasher*/) const {}
  // The EdgeRule of the runtime that hosts this format, for a value of the analysis's graph.
  virtual absl::Status CheckCrossesEdge(const Value& value, Direction direction) const = 0;
  // May change ops next to the plan's edges. If it returns true, the graph is cut again.
  virtual bool AdaptToEdges(const Plan& /*plan*/, Analysis& /*analysis*/) { return false; }
  // May change the partitions' own graphs.
  virtual void FinishPartitions(Plan& /*plan*/, Analysis& /*analysis*/) {}
  // The serialized net with an Onnxifi op for each partition.
  virtual absl::StatusOr<std::string> Export(const Plan& plan, Analysis& analysis) = 0;
};

}  // namespace kerf
