#include "backends/onnxifi/library.h"

#include <dlfcn.h>

#include "base/status.h"
#include "base/text.h"

namespace kerf::onnxifi {
namespace {

template <typename Descriptor>
Descriptor Describe(const TensorView& tensor, const std::string& name) {
  return {.tag = ONNXIFI_TAG_TENSOR_DESCRIPTOR_V1,
          .name = name.c_str(),
          .dataType = static_cast<uint64_t>(tensor.dtype),
          .memoryType = ONNXIFI_MEMORY_TYPE_CPU,
          .dimensions = static_cast<uint32_t>(tensor.dims.size()),
          .shape = reinterpret_cast<const uint64_t*>(tensor.dims.data()),
          .buffer = reinterpret_cast<uint64_t>(tensor.bytes.data())};
}

}  // namespace

Descriptors::Descriptors(std::span<const TensorView> tensors, Layout layout) {
  names_.reserve(tensors.size());  // The descriptors point into these.
  for (const TensorView& tensor : tensors) {
    const std::string& name = names_.emplace_back(tensor.name);
    if (layout == Layout::kFoxi) {
      foxi_.push_back(Describe<foxiTensorDescriptorV1>(tensor, name));
    } else {
      onnx_.push_back(Describe<onnxTensorDescriptorV1>(tensor, name));
    }
  }
}

const void* Descriptors::data() const {
  if (foxi_.empty()) return onnx_.data();
  return foxi_.data();
}

absl::StatusOr<Library> Library::Load(const std::filesystem::path& path, Layout layout) {
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return Error(absl::StatusCode::kFailedPrecondition, "cannot load the backend library: %s",
                 Printable(dlerror()));  // NOLINT(concurrency-mt-unsafe): per thread in glibc.
  }
  std::string_view missing;
  const auto find = [&](std::string_view name) {
    void* symbol = dlsym(handle, std::string(name).c_str());
    if (symbol == nullptr && name != "onnxGetExtensionFunctionAddress") missing = name;
    return symbol;
  };
  Library library{.layout = layout, .init_graph = find("onnxInitGraph")};
#define KERF_FIND(name, parameters, arguments) \
  library.name = reinterpret_cast<decltype(library.name)>(find(#name));
  ONNXIFI_COMMON_FUNCTIONS(KERF_FIND)
#undef KERF_FIND
  if (missing.empty()) return library;
  return Error(absl::StatusCode::kFailedPrecondition, "%s is not an ONNXIFI library: it lacks %s",
               Quote(path.string()), missing);
}

onnxStatus Library::InitGraph(onnxBackend backend, std::string_view model,
                              const Descriptors& weights, onnxGraph* graph) const {
  if (layout == Layout::kFoxi) {
    return reinterpret_cast<foxiInitGraphFunction>(init_graph)(backend, nullptr, model.size(),
                                                               model.data(), weights.count(),
                                                               weights.data(), graph, 0, nullptr);
  }
  return reinterpret_cast<onnxInitGraphFunction>(init_graph)(
      backend, nullptr, model.size(), model.data(), weights.count(), weights.data(), graph);
}

}  // namespace kerf::onnxifi
