#pragma once

#include <string>
#include <vector>

#include "backends/provider/provider.h"

namespace kerf::provider {

#ifdef KERF_ONNX_LAYOUT
using Descriptor = onnxTensorDescriptorV1;
#else
using Descriptor = foxiTensorDescriptorV1;
#endif

// A checked copy of a caller's descriptor. The memory stays the caller's.
struct Buffer {
  TensorView view() const { return {name, dtype, dims, {data, size}}; }

  std::string name;
  DType dtype = DType::kFloat32;
  std::vector<int64_t> dims;
  char* data = nullptr;
  size_t size = 0;
};

std::vector<Buffer> ReadDescriptors(uint32_t count, const void* descriptors);
std::vector<TensorView> ViewsOf(const std::vector<Buffer>& buffers);

// Runs `graph` and fills every one of `outputs`, those of base/size_outputs.h included. An
// output that does not fit its buffer is an error.
void RunInto(Runnable& graph, const std::vector<Buffer>& inputs,
             const std::vector<Buffer>& outputs);

}  // namespace kerf::provider
