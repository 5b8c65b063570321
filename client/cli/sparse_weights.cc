#include "client/cli/sparse_weights.h"

#include <algorithm>

#include "base/status.h"
#include "core/onnx/tensors.h"
#include "onnx/onnx_pb.h"

namespace kerf::cli {
namespace {

struct Entry {
  uint64_t offset;  // In the dense bytes.
  size_t source;    // In the values' bytes.
};

// ONNX Runtime takes any signed type.
absl::StatusOr<std::vector<int64_t>> ReadIndices(const onnx::TensorProto& proto) {
  KERF_ASSIGN_OR_RETURN(const Tensor tensor, ReadTensor(proto));
  const auto widened = [](const auto& narrow) {
    return std::vector<int64_t>(narrow.begin(), narrow.end());
  };
  if (tensor.dtype == DType::kInt8) return widened(tensor.Elements<int8_t>());
  if (tensor.dtype == DType::kInt16) return widened(tensor.Elements<int16_t>());
  if (std::optional<std::vector<int64_t>> indices = tensor.Integers()) return *std::move(indices);
  return Invalid("its indices are %s", Info(tensor.dtype).name);
}

// Indices are a list of places in the flat tensor, or a matrix with a row for each value.
absl::StatusOr<std::vector<Entry>> EntriesOf(const onnx::SparseTensorProto& sparse, size_t count,
                                             size_t width, int64_t elements) {
  std::vector<Entry> entries;
  if (count == 0) return entries;
  KERF_ASSIGN_OR_RETURN(const std::vector<int64_t> indices, ReadIndices(sparse.indices()));
  std::vector<int64_t> dims = {elements};
  if (sparse.indices().dims_size() == 2) dims.assign(sparse.dims().begin(), sparse.dims().end());
  if (indices.size() != count * dims.size())
    return Invalid("it has %d values, but %d indices", count, indices.size());
  auto index = indices.begin();
  for (size_t i = 0; i < count; ++i) {
    uint64_t flat = 0;
    for (const int64_t size : dims) {
      if (*index < 0 || *index >= size) return Invalid("its index %d is out of range", *index);
      flat = (flat * size) + *index++;
    }
    entries.push_back({flat * width, i * width});
  }
  std::ranges::stable_sort(entries, {}, &Entry::offset);
  return entries;
}

}  // namespace

absl::StatusOr<WeightReader> ReadAsDense(const onnx::SparseTensorProto& sparse) {
  KERF_ASSIGN_OR_RETURN(Tensor values, ReadTensor(sparse.values()));
  const size_t width = Info(values.dtype).bits / 8;
  const std::optional<int64_t> size = ByteSize(values.dtype, sparse.dims());
  if (!size || width == 0) return Invalid("a sparse tensor cannot have its type or shape");
  KERF_ASSIGN_OR_RETURN(
      std::vector<Entry> entries,
      EntriesOf(sparse, values.bytes.size() / width, width, *size / static_cast<int64_t>(width)));
  const auto shared = std::make_shared<const std::pair<std::vector<Entry>, std::string>>(
      std::move(entries), std::move(values.bytes));
  // Pieces start at multiples of every width.
  const auto read = [shared, width](uint64_t offset, size_t bytes) {
    const auto& [sorted, elements] = *shared;
    std::string piece(bytes, '\0');
    for (auto entry = std::ranges::lower_bound(sorted, offset, {}, &Entry::offset);
         entry != sorted.end() && entry->offset + width <= offset + bytes; ++entry)
      elements.copy(&piece[entry->offset - offset], width, entry->source);
    return piece;
  };
  return WeightReader{static_cast<uint64_t>(*size), read};
}

}  // namespace kerf::cli
