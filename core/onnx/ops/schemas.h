#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/backend.h"
#include "core/onnx/ops/op.h"

namespace kerf::onnx_ops {

// Whether ONNX defines the op, in any opset.
bool HasSchema(const std::string& domain, const std::string& op);

// What inference may need besides a graph.
struct InferenceOptions {
  // The model's own, if the graph's were lowered for the backends.
  std::map<std::string, int64_t> opsets;
  // As in TransformOptions.
  std::function<absl::Status(const std::function<void()>&)> dry_run;
  // What the names of new symbols start with. No input may have such a one.
  std::string symbol_prefix = "n";
};

// Asks those who define an op for its outputs' types: libonnx, or else the backends. Sizes that
// they cannot tell are unknown. Not thread-safe.
class Schemas {
 public:
  // The first two must outlive this.
  Schemas(const Graph& top, std::span<const Backend* const> backends, InferenceOptions options = {})
      : top_(top), backends_(backends), options_(std::move(options)) {
    if (options_.opsets.empty()) options_.opsets = top.opsets();
  }

  // `node` is one of `graph`. UNIMPLEMENTED says why nobody could tell; any other error means that
  // a backend could not be asked.
  absl::StatusOr<Facts> Infer(const Graph& graph, const Node& node, std::span<const Fact> inputs);

 private:
  absl::StatusOr<Facts> AskBackends(const Graph& graph, const Node& node,
                                    std::span<const Fact> inputs);

  const Graph& top_;
  std::span<const Backend* const> backends_;
  InferenceOptions options_;
  absl::flat_hash_map<std::string, absl::StatusOr<std::string>> answers_;
};

}  // namespace kerf::onnx_ops
