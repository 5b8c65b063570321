#pragma once

#include <string>
#include <vector>

#include "core/transform.h"

namespace kerf {

struct Converted {
  Analysis analysis;
  std::string model;
  // The model's inputs that stand for weights.
  std::vector<std::string> weights;
};

// Lowers the whole net to one plain ONNX model, whose weights are among its inputs. `judge` must
// accept every op. Otherwise the error lists the ops that prevent it.
absl::StatusOr<Converted> ConvertCaffe2(std::string_view net, const TransformOptions& options,
                                        const Backend& judge);

}  // namespace kerf
