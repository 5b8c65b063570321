#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/backend.h"
#include "core/options.h"
#include "core/passes/infer_shapes.h"
#include "core/passes/plan.h"

namespace kerf {

// A net as a typed graph.
struct Analysis {
  Graph graph;
  // By node: whether the blocklist names it.
  std::vector<bool> blocked;
  ShapeGaps gaps;
  std::vector<std::string> warnings;
  // If the options ask for it: file names, and the text of the graph after each pass.
  std::vector<std::pair<std::string, std::string>> dumps;
};

struct Transformed {
  Analysis analysis;
  std::string model_id;
  Plan plan;
  // In the format of the source.
  std::string net;
};

// Imports a serialized Caffe2 NetDef and infers its bound shapes.
absl::StatusOr<Analysis> AnalyzeCaffe2(std::string_view net, const TransformOptions& options);

// Puts Onnxifi ops in place of all that `backends` can run. Equal arguments give equal bytes.
//
// Returns INVALID_ARGUMENT for a fault in the net or the options, and INTERNAL if a pass breaks the
// graph. Safe to call concurrently.
absl::StatusOr<Transformed> TransformCaffe2(std::string_view net, const TransformOptions& options,
                                            std::span<const Backend* const> backends);

}  // namespace kerf
