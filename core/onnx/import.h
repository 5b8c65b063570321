#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/onnx/types.h"
#include "core/source.h"

namespace onnx {
class ModelProto;
}  // namespace onnx

namespace kerf {

// Before this version every initializer had to be an input too, and none could be overridden.
inline constexpr int kFirstIrWithOverrides = 4;

// What the later steps need to know of an import.
struct OnnxImport {
  // By node: its index among the model's nodes.
  std::vector<int> node_protos;
  // By value: the type that the model declares for it.
  std::vector<OnnxType> declared;
  // By name: what its value_info claims of a value.
  absl::flat_hash_map<std::string, OnnxType> claims;
};

// Builds the analysis's graph, with types for its inputs and weights. On the way it changes `model`
// into an equivalent one: functions inlined, nodes in order, and weights in the main graph.
//
// Initializers and Constant ops become weights. Those that a caller can override, and those that
// are sparse or hold strings, become inputs, which the host fills.
absl::StatusOr<OnnxImport> ImportOnnx(onnx::ModelProto& model, const TransformOptions& options,
                                      Analysis& analysis);

}  // namespace kerf
