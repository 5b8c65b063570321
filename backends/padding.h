#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "backends/engine.h"
#include "core/ir/signature.h"

namespace kerf {

// Makes a graph that was compiled at its bounds take the sizes of `signature`: inputs are padded
// with rows of zeros, and outputs cut back. Fails if more than rows vary.
absl::StatusOr<std::unique_ptr<CompiledGraph>> WithPadding(std::unique_ptr<CompiledGraph> fixed,
                                                           Signature signature);

}  // namespace kerf
