#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "client/cli/flags.h"
#include "kerf/v1/compiler.pb.h"

namespace kerf::cli {

// "data=1,3,224,224:float32"; the dims may also be written 1x3x224x224.
absl::StatusOr<v1::TensorBounds> ParseInputFlag(std::string_view text);

// "3" or "7-9"
absl::StatusOr<v1::PositionRange> ParseBlockFlag(std::string_view text);

// Reads the net and the spec. Flags override what the spec says.
absl::StatusOr<v1::TransformRequest> BuildRequest(const Flags& flags);

}  // namespace kerf::cli
