#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/onnx/op_names.h"
#include "core/payload.h"
#include "server/batching/recipe.h"

// A *name* points to versions. A *version* is a graph under its tensors' names, and the executable
// that runs it. A *graph* is a partition with its weights, whatever runs it.
namespace kerf {

struct GraphName {
  // Reads "<model_id>:<position>", split at the last colon.
  static std::optional<GraphName> Parse(std::string_view text);
  std::string ToString() const;
  bool is_whole() const { return position == Payload::kWhole; }

  std::string model_id;
  int position = 0;

  auto operator<=>(const GraphName&) const = default;
};

// What kerfd keeps of a payload, for all the weights that it comes with. Its ops are for workers.
struct ParsedPayload {
  ParsedPayload(std::string bytes, const Payload& payload);

  // Whether the host passes some of its weights.
  bool has_host_weights() const { return held.size() < signature.weights.size(); }
  // Whether it works on a server that has never heard of it, as a Caffe2 net with its own weights.
  bool is_self_contained() const { return !from_onnx && held.empty(); }

  std::string bytes;
  GraphName name;
  // These four are as in Payload.
  std::string backend;
  std::string ops;
  bool from_onnx;
  std::map<std::string, Digest> held;
  Signature signature;
  GraphHasher hasher;
  Digest tensor_names;
  int64_t weight_bytes;
  int64_t node_count;
  OpNames op_names;
  // Null if its requests may not be joined.
  std::shared_ptr<const JoinRecipe> recipe;
  // Those of its weights that are below float32.
  std::vector<Precision> precisions;
};

struct WeightedGraph {
  // `weights` are in the order of the payload's.
  WeightedGraph(std::shared_ptr<const ParsedPayload> source, std::vector<Digest> weights);

  std::shared_ptr<const ParsedPayload> source;
  std::vector<Digest> weights;
  Digest id;
};

// A configured backend, as a worker has described it.
struct BackendInfo {
  size_t index = 0;
  std::string name;
  std::string version;
  bool fixed_shapes = false;
  bool saves_artifacts = false;
  std::vector<std::string> precisions;
};

// A graph as one backend compiles it. ArtifactId adds the CPU and the version of kerf's compiler.
struct Executable {
  // `backend` must outlive it.
  Executable(WeightedGraph graph, const BackendInfo& backend);

  WeightedGraph graph;
  const BackendInfo& backend;
  Digest fingerprint;
};

struct Version {
  // `recorded` is the fingerprint that it had when it was registered, if it has been.
  explicit Version(Executable executable, std::string_view recorded = "");

  const ParsedPayload& source() const { return *executable.graph.source; }
  const GraphName& name() const { return source().name; }
  const std::vector<Digest>& weights() const { return executable.graph.weights; }
  const Digest& fingerprint() const { return executable.fingerprint; }

  Executable executable;
  // What it would be called if it were new. Equal versions have the same.
  std::string current_id;
  // What callers know it by, which an upgrade of its backend does not change.
  std::string id;
};

}  // namespace kerf
