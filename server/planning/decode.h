#pragma once

#include "absl/status/statusor.h"
#include "core/options.h"

namespace kerf::v1 {
class TransformRequest;
class Weight;
}  // namespace kerf::v1

namespace kerf::planning {

absl::StatusOr<Digest> DecodeDigest(std::string_view hex);
absl::StatusOr<WeightInfo> DecodeWeight(const v1::Weight& weight);
absl::StatusOr<TransformOptions> DecodeOptions(const v1::TransformRequest& request);

}  // namespace kerf::planning
