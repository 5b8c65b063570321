#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "kerf/store/v1/record.pb.h"

namespace kerf::v1 {
class TransformRequest;
class TransformResponse;
}  // namespace kerf::v1

// The whole nets that models are linked from.
namespace kerf::planning {

// What a transform's record keeps. Nothing if the weights have no digests, or the net passes 256
// MiB.
std::optional<store::v1::Record::Source> SourceOf(const v1::TransformRequest& request,
                                                  const v1::TransformResponse& response);

// The ONNX model that a Caffe2 net was converted to, with the digests that `request` has.
absl::StatusOr<store::v1::Record::Source> SourceOfConverted(const v1::TransformRequest& request,
                                                            const v1::TransformResponse& response);

}  // namespace kerf::planning
