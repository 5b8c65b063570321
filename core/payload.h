#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/digest.h"
#include "core/backend.h"
#include "core/ir/signature.h"

namespace kerf {

// What an Onnxifi op hands to its library: one whole partition, and the ids that Caffe2 does not
// pass on. On the wire it is an ONNX model or a NetDef, with a trailer: see proto/kerf/payload/v1.
struct Payload {
  static constexpr int kFormat = 1;
  // For a graph with attributes among its weights, which readers of format 1 cannot put back.
  static constexpr int kFormatWithHeldAttributes = 2;
  // For a graph with weights of a lower precision, which earlier readers would take for exact.
  static constexpr int kFormatWithPrecisions = 3;

  // The position of a graph that is a whole model. Only records hold such a payload.
  static constexpr int kWhole = -1;

  // Whether the bytes claim to be a payload, of any format.
  static bool Recognizes(std::string_view bytes);
  static absl::StatusOr<Payload> Parse(std::string_view bytes);
  std::string Serialize() const;
  // All of that but the graph, which goes before it.
  std::string Trailer() const;
  Signature signature() const;

  std::string model_id;
  int position = 0;
  std::string backend;
  std::string affinity;
  // The ops' positions in the caller's net: "3,7-9".
  std::string ops;
  // Whether the caller's net was an ONNX model.
  bool from_onnx = false;
  // Its inputs, weights and outputs have the caller's names.
  Graph graph;
  // The weights that the service holds, by name. The host passes the others.
  std::map<std::string, Digest> held;
  int format = kFormat;
  // Large tables that the host passes with each run too, under kLentPrefix and their names. What it
  // passes only once may go away, so the local library would have to copy them.
  std::set<std::string> lent;
  // How its requests are joined, as a serialized Batching. Empty if they may not be.
  std::string batching;
};

// Checks a model_id or an affinity key.
absl::Status CheckId(std::string_view what, std::string_view id);

// Hashes a graph once, for all the weights and backends that it comes with. No name is hashed, and
// `weights` are in the order of graph.weights().
class GraphHasher {
 public:
  explicit GraphHasher(const Graph& graph);

  // The identity of a graph, whatever runs it: its structure, its bounds and its weights' contents.
  Digest GraphId(std::span<const Digest> weights) const;
  // The identity of that graph as one version of one backend compiles it.
  Digest Fingerprint(std::span<const Digest> weights, std::string_view backend,
                     std::string_view version, bool fixed_shapes) const;

 private:
  Hasher structure_;
};

Digest Fingerprint(const Graph& graph, std::span<const Digest> weights, const Backend& backend);

// A digest of the names of the graph's inputs, weights and outputs.
Digest NamesDigest(const Graph& graph);

}  // namespace kerf
