#pragma once

#include <memory>
#include <string_view>

#include "core/source.h"

namespace kerf::caffe2 {

// `net` is a serialized NetDef. `options` must outlive the result.
absl::StatusOr<std::unique_ptr<Source>> OpenSource(std::string_view net,
                                                   const TransformOptions& options);

}  // namespace kerf::caffe2
