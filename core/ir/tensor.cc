#include "core/ir/tensor.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace kerf {

Dim SizeTo(const Shape& dims, int64_t axis) { return Product(std::span(dims).first(axis)); }
Dim SizeFrom(const Shape& dims, int64_t axis) { return Product(std::span(dims).subspan(axis)); }

Shape With(Shape dims, int64_t axis, const Dim& size) {
  dims.at(axis) = size;
  return dims;
}

std::string ToString(const Shape& shape) {
  const auto append = [](std::string* out, const Dim& dim) { *out += dim.ToString(); };
  return absl::StrCat("[", absl::StrJoin(shape, ",", append), "]");
}

bool TensorType::is_static() const {
  return ranked && std::ranges::all_of(dims, &Dim::is_constant);
}

std::vector<int64_t> TensorType::Bounds() const {
  std::vector<int64_t> bounds(dims.size());
  std::ranges::transform(dims, bounds.begin(), &Dim::bound);
  return bounds;
}

int64_t TensorType::MaxBytes() const {
  absl::InlinedVector<int64_t, 8> bounds;
  for (const Dim& dim : dims) bounds.push_back(dim.bound());
  if (!ranked || std::ranges::count(bounds, kUnbounded) > 0) return kUnbounded;
  return ByteSize(dtype, bounds).value_or(kUnbounded);
}

std::string TensorType::ToString() const {
  return absl::StrCat(Info(dtype).name, ranked ? kerf::ToString(dims) : "[...]");
}

std::optional<std::vector<int64_t>> Tensor::Integers() const {
  if (dtype == DType::kInt64) return Elements<int64_t>();
  if (dtype != DType::kInt32) return std::nullopt;
  const std::vector<int32_t> narrow = Elements<int32_t>();
  return std::vector<int64_t>(narrow.begin(), narrow.end());
}

}  // namespace kerf
