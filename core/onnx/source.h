#pragma once

#include <memory>
#include <string_view>

#include "core/source.h"

namespace kerf {

// `model` is a serialized ModelProto. Its weights hold their elements, or else a digest mark (see
// tensors.h). `options` must outlive the result.
absl::StatusOr<std::unique_ptr<Source>> OpenOnnxSource(std::string_view model,
                                                       const TransformOptions& options);

}  // namespace kerf
