#pragma once

#include "absl/status/statusor.h"
#include "server/rest/message.h"
#include "server/rest/read_infer.h"

namespace inference {
class ModelInferResponse;
}  // namespace inference

namespace kerf::rest {

// Takes the binary outputs' contents out of `answer`.
absl::StatusOr<Response> WriteInfer(inference::ModelInferResponse& answer,
                                    const BinaryOutputs& binary);

}  // namespace kerf::rest
