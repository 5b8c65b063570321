#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace onnx {
class ModelProto;
}  // namespace onnx

// Sessions with none of the backend's own settings, guards or allocator. UNIMPLEMENTED means that a
// kernel is missing, and RESOURCE_EXHAUSTED that memory or the disk is.
namespace kerf::ort {

// What a session tells its caller about the model.
struct Interface {
  struct Value {
    std::string name;
    std::vector<int64_t> dims;
    std::vector<std::string> dim_names;

    bool operator==(const Value&) const = default;
  };

  std::vector<Value> inputs;
  std::vector<Value> overridable;
  std::vector<Value> outputs;

  bool operator==(const Interface&) const = default;
};

// With ONNX's own opset, and no nodes.
onnx::ModelProto EmptyModel();

// `data` is the folder of the model's external data.
absl::StatusOr<Interface> OpenAsWorker(const onnx::ModelProto& model,
                                       const std::filesystem::path& data);

bool OpensLessOptimized(const onnx::ModelProto& model, const std::filesystem::path& data);

// Opens it, and saves what the optimizer has made of it into `folder`: see saved_data.h.
absl::StatusOr<Interface> Optimize(const onnx::ModelProto& model, const std::filesystem::path& data,
                                   bool portable, const std::filesystem::path& folder);

}  // namespace kerf::ort
