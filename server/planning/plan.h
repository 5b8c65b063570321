#pragma once

#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "base/limits.h"
#include "core/backend.h"

namespace kerf::worker::v1 {
class Response;
}  // namespace kerf::worker::v1

namespace kerf::planning {

// The part of a Transform call that needs no store, which a worker does. `request` is a serialized
// TransformRequest. The answer has the call's response, and the partitions to register.
absl::Status Plan(std::string_view request, const Limits& limits,
                  std::span<const Backend* const> backends, bool dry_runs,
                  worker::v1::Response& answer);

}  // namespace kerf::planning
