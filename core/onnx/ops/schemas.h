#pragma once

#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/backend.h"
#include "core/onnx/ops/op.h"

namespace kerf::onnx_ops {

// Whether ONNX defines the op, in any opset.
bool HasSchema(const std::string& domain, const std::string& op);

// Asks those who define an op for its outputs' types: libonnx, or else the backends. Sizes that
// they cannot tell are unknown. Not thread-safe.
class Schemas {
 public:
  // Both must outlive this.
  Schemas(const Graph& top, std::span<const Backend* const> backends)
      : top_(top), backends_(backends) {}

  // `node` is one of `graph`. UNIMPLEMENTED says why nobody could tell; any other error means that
  // a backend could not be asked.
  absl::StatusOr<Facts> Infer(const Graph& graph, const Node& node, std::span<const Fact> inputs);

 private:
  absl::StatusOr<Facts> AskBackends(const Graph& graph, const Node& node,
                                    std::span<const Fact> inputs);

  const Graph& top_;
  std::span<const Backend* const> backends_;
  absl::flat_hash_map<std::string, absl::StatusOr<std::string>> answers_;
};

}  // namespace kerf::onnx_ops
