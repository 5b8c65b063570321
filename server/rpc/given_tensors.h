#pragma once

#include <list>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/dtype.h"

namespace inference {
class ModelInferRequest;
}  // namespace inference

namespace kerf::calls {

// An input of a request, packed. For strings, the view has their shape, and their bytes as
// base/string_ops.h packs them.
struct GivenTensor {
  std::string_view datatype;
  TensorView view;
};

// The views point into `request` and `packed`.
absl::StatusOr<std::vector<GivenTensor>> DecodeInputs(const inference::ModelInferRequest& request,
                                                      std::list<std::string>& packed);

}  // namespace kerf::calls
