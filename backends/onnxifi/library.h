#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/onnxifi/abi.h"
#include "base/dtype.h"

namespace kerf::onnxifi {

// Nothing in a library tells which it has, so whoever loads it must know.
enum class Layout : uint8_t { kOnnx, kFoxi };

// An array of tensor descriptors in either layout. Borrows the tensors' memory.
class Descriptors {
 public:
  Descriptors(std::span<const TensorView> tensors, Layout layout);

  uint32_t count() const { return static_cast<uint32_t>(names_.size()); }
  const void* data() const;

 private:
  std::vector<std::string> names_;
  std::vector<onnxTensorDescriptorV1> onnx_;
  std::vector<foxiTensorDescriptorV1> foxi_;
};

// The functions of a loaded ONNXIFI library. It stays loaded, since backends start threads.
struct Library {
  static absl::StatusOr<Library> Load(const std::filesystem::path& path, Layout layout);

  onnxStatus InitGraph(onnxBackend backend, std::string_view model, const Descriptors& weights,
                       onnxGraph* graph) const;

  // Null if the backend does not offer it.
  template <typename Function>
  Function Extension(onnxBackendID id, const char* name) const {
    onnxExtensionFunctionPointer function = nullptr;
    if (onnxGetExtensionFunctionAddress == nullptr ||
        onnxGetExtensionFunctionAddress(id, name, &function) != ONNXIFI_STATUS_SUCCESS) {
      return nullptr;
    }
    // The compiler lets any function pointer be cast to this one type and back.
    return reinterpret_cast<Function>(reinterpret_cast<void (*)()>(function));
  }

  Layout layout = Layout::kOnnx;
  void* init_graph = nullptr;
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define KERF_MEMBER(name, parameters, arguments) onnxStatus(*name) parameters = nullptr;
  ONNXIFI_COMMON_FUNCTIONS(KERF_MEMBER)
#undef KERF_MEMBER
};

}  // namespace kerf::onnxifi
