#pragma once

#include <map>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/batch/role.h"
#include "core/onnx/fuse/match.h"
#include "core/onnx/ops/schemas.h"

// Follows the rows from a graph's inputs to its outputs.
namespace kerf::batch {

// An input that divides lists into a bag for each row. Rows stay apart only if each request's bags
// cover its lists exactly, which whoever joins requests has to check.
struct Bags {
  lookup_op::Bags form = lookup_op::Bags::kLengths;
  // The lists' lengths.
  std::vector<Dim> lists;
};

struct Port {
  Role role;
  // Nothing without a rank.
  std::optional<Shape> dims;
};

struct Trace {
  std::vector<Port> outputs;
  // By the input's position.
  std::map<size_t, Bags> bags;
};

struct OnnxContext {
  // Those with lengths or offsets.
  std::span<const fuse::Match> lookups;
  std::span<const Backend* const> backends;
  onnx_ops::InferenceOptions inference;
};

// Infers the graph's shapes anew from those of `inputs`. Fails only if a backend cannot be asked.
absl::StatusOr<Trace> TraceOnnx(const Graph& graph, std::span<const Port> inputs,
                                const OnnxContext& context = {});

// For some nodes of a Caffe2 net, whose types are exact. `ports` are those of `inputs`.
Trace TraceCaffe2(const Graph& graph, std::span<const NodeId> nodes,
                  std::span<const ValueId> inputs, std::span<const Port> ports,
                  std::span<const ValueId> outputs);

// Whether only the first dimension varies, as a multiple of one symbol.
bool VariesByRows(const TensorType& type);
// For a size that is such a multiple.
Rows RowsOfSize(const Dim& size, int64_t axis = 0);

}  // namespace kerf::batch
