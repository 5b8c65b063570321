#pragma once

#include <filesystem>

#include "client/api/client.h"

namespace onnx {
class TensorProto;
}  // namespace onnx

namespace kerf::cli {

// Where an ONNX tensor keeps its elements.
struct ExternalRange {
  WeightReader reader() const;

  std::filesystem::path file;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// Resolves the tensor's reference, which must lead to a regular file inside the folder of `model`.
// If `model` is a link, as in a Hugging Face snapshot, a link beside it may also lead to a file
// beside its target.
absl::StatusOr<ExternalRange> LocateExternal(const onnx::TensorProto& tensor,
                                             const std::filesystem::path& model);

}  // namespace kerf::cli
