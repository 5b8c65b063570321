#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/backend.h"
#include "core/options.h"
#include "core/passes/plan.h"

namespace kerf {

// The digests that a request gives.
class WeightDigests {
 public:
  WeightDigests() = default;
  explicit WeightDigests(std::span<const WeightInfo> weights);

  void Add(const std::string& name, const Digest& digest) { digests_.emplace(name, digest); }

  // In the order of graph.weights(); nothing unless all are known.
  std::optional<std::vector<Digest>> Of(const Graph& graph) const;
  // Those that are known, by name.
  std::map<std::string, Digest> KnownOf(const Graph& graph) const;
  // Adds what is known of each of the graph's weights.
  void HashInto(const Graph& graph, Hasher& hasher) const;

 private:
  absl::flat_hash_map<std::string, Digest> digests_;
};

// Gives each partition its payload and ids. Caffe2 keys its own graph map on model_id and net_pos
// alone, so net_pos ends in a digest of the partition, its tensors' names and its weights.
void LabelPartitions(const Graph& source, Plan& plan, const std::string& model_id,
                     const WeightDigests& digests, const TransformOptions& options,
                     std::span<const Backend* const> backends);

}  // namespace kerf
