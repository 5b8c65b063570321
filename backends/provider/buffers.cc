#include "backends/provider/buffers.h"

#include <algorithm>
#include <map>

#include "base/size_outputs.h"
#include "base/text.h"

namespace kerf::provider {
namespace {

Buffer Read(const Descriptor& descriptor) {
  if (descriptor.tag != ONNXIFI_TAG_TENSOR_DESCRIPTOR_V1) {
    throw Failure(ONNXIFI_STATUS_UNSUPPORTED_TAG, "a tensor descriptor has an unknown tag");
  }
  if (descriptor.name == nullptr || (descriptor.shape == nullptr && descriptor.dimensions > 0)) {
    throw Failure(ONNXIFI_STATUS_INVALID_POINTER, "a tensor descriptor has no name or shape");
  }
  const auto fail = [&](onnxStatus status, const std::string& problem) {
    return Failure(status, "tensor " + Quote(descriptor.name) + " " + problem);
  };
  if (descriptor.memoryType != ONNXIFI_MEMORY_TYPE_CPU) {
    throw fail(ONNXIFI_STATUS_UNSUPPORTED_MEMORY_TYPE, "is not in the CPU's memory");
  }
  const std::optional<DType> dtype = DTypeFromOnnx(descriptor.dataType);
  if (!dtype) throw fail(ONNXIFI_STATUS_UNSUPPORTED_DATATYPE, "has an unknown element type");
  Buffer buffer{.name = descriptor.name,
                .dtype = *dtype,
                .dims = {descriptor.shape, descriptor.shape + descriptor.dimensions},
                // NOLINTNEXTLINE(performance-no-int-to-ptr): the ABI holds it as an integer.
                .data = reinterpret_cast<char*>(descriptor.buffer)};
  const std::optional<int64_t> size = ByteSize(buffer.dtype, buffer.dims);
  if (!size) throw fail(ONNXIFI_STATUS_INVALID_SHAPE, "is too large");
  if (*size > 0 && buffer.data == nullptr)
    throw fail(ONNXIFI_STATUS_INVALID_POINTER, "has no data");
  buffer.size = *size;
  return buffer;
}

class OutputWriter {
 public:
  explicit OutputWriter(const std::vector<Buffer>& outputs) {
    for (const Buffer& output : outputs) unwritten_[output.name] = &output;
    WriteSizes(size_outputs::kZero, {{0}});
  }

  void Write(const TensorView& output) {
    namespace sizes = size_outputs;
    const Buffer* buffer = Take(output.name);
    if (buffer == nullptr) return;
    const int64_t count = std::ssize(output.bytes) * 8 / Info(output.dtype).bits;
    const bool flat = WriteSizes(sizes::Name(sizes::kCount, output.name), {{count}});
    WriteSizes(sizes::Name(sizes::kShape, output.name), output.dims);
    const bool by_rows = !output.dims.empty() &&
                         WriteSizes(sizes::Name(sizes::kRows, output.name), output.dims.first(1));
    const size_t cut = by_rows ? 1 : 0;
    const bool same_layout =
        output.dims.size() == buffer->dims.size() &&
        std::ranges::equal(output.dims.subspan(cut), std::span(buffer->dims).subspan(cut));
    if (output.dtype != buffer->dtype || output.bytes.size() > buffer->size ||
        (!flat && !same_layout)) {
      throw Failure(ONNXIFI_STATUS_MISMATCHING_SHAPE, "output " + Quote(output.name) + " is " +
                                                          Describe(output.dtype, output.dims) +
                                                          ", which does not fit its buffer, " +
                                                          Describe(buffer->dtype, buffer->dims));
    }
    std::ranges::copy(output.bytes, buffer->data);
  }

  void CheckComplete() const {
    if (unwritten_.empty()) return;
    throw Failure(ONNXIFI_STATUS_UNIDENTIFIED_NAME,
                  "the graph has no output " + Quote(unwritten_.begin()->first));
  }

 private:
  const Buffer* Take(std::string_view name) {
    const auto entry = unwritten_.extract(name);
    return entry ? entry.mapped() : nullptr;
  }

  // Returns whether the caller asked for them.
  bool WriteSizes(std::string_view name, std::span<const int64_t> sizes) {
    const Buffer* buffer = Take(name);
    if (buffer == nullptr) return false;
    if (buffer->dtype != DType::kInt64 || buffer->size != sizes.size_bytes()) {
      throw Failure(ONNXIFI_STATUS_MISMATCHING_SHAPE, "output " + Quote(name) + " must be int64[" +
                                                          std::to_string(sizes.size()) + "]");
    }
    std::copy_n(reinterpret_cast<const char*>(sizes.data()), buffer->size, buffer->data);
    return true;
  }

  std::map<std::string_view, const Buffer*> unwritten_;
};

}  // namespace

std::vector<Buffer> ReadDescriptors(uint32_t count, const void* descriptors) {
  if (count > 0 && descriptors == nullptr) {
    throw Failure(ONNXIFI_STATUS_INVALID_POINTER, "the tensor descriptors are null");
  }
  std::vector<Buffer> buffers;
  buffers.reserve(count);
  for (const auto& descriptor : std::span(static_cast<const Descriptor*>(descriptors), count)) {
    buffers.push_back(Read(descriptor));
  }
  return buffers;
}

std::vector<TensorView> ViewsOf(const std::vector<Buffer>& buffers) {
  std::vector<TensorView> views(buffers.size());
  std::ranges::transform(buffers, views.begin(), &Buffer::view);
  return views;
}

void RunInto(Runnable& graph, const std::vector<Buffer>& inputs,
             const std::vector<Buffer>& outputs) {
  OutputWriter writer(outputs);
  graph.Run(ViewsOf(inputs), {}, [&](const TensorView& output) { writer.Write(output); });
  writer.CheckComplete();
}

}  // namespace kerf::provider
