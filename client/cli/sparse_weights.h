#pragma once

#include "client/api/client.h"

namespace onnx {
class SparseTensorProto;
}  // namespace onnx

namespace kerf::cli {

// Reads the tensor as a dense one, as runtimes do, and holds only its values and their places.
absl::StatusOr<WeightReader> ReadAsDense(const onnx::SparseTensorProto& sparse);

}  // namespace kerf::cli
