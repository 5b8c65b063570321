#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace kerf::v1 {
class TransformRequest;
}  // namespace kerf::v1

namespace kerf::cli {

// Adds the bounds, hints and weights of a spec, in JSON, to the request. Errors name the key.
absl::Status ParseSpec(std::string_view json, v1::TransformRequest& request);

}  // namespace kerf::cli
