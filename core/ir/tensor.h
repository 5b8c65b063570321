#pragma once

#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "core/ir/dim.h"

namespace kerf {

using Shape = std::vector<Dim>;

// "[batch,16]"
std::string ToString(const Shape& shape);
// The product of the dimensions before `axis`, and of those from `axis` on.
Dim SizeTo(const Shape& dims, int64_t axis);
Dim SizeFrom(const Shape& dims, int64_t axis);
// `dims` with another size at `axis`.
Shape With(Shape dims, int64_t axis, const Dim& size);

struct TensorType {
  DType dtype = DType::kFloat32;
  Shape dims;
  // If not, even the number of dimensions is decided at run time, and `dims` is empty.
  bool ranked = true;

  bool is_static() const;
  std::vector<int64_t> Bounds() const;
  // The size at the bounds, or kUnbounded.
  int64_t MaxBytes() const;
  // "float32[batch,16]", or "float32[...]" without a rank.
  std::string ToString() const;

  bool operator==(const TensorType&) const = default;
};

// A small tensor whose values are part of a graph's structure.
struct Tensor {
  DType dtype = DType::kFloat32;
  std::vector<int64_t> dims;
  std::string bytes;  // Packed, little-endian.

  template <typename T>
  static Tensor Of(DType dtype, std::vector<int64_t> dims, const std::vector<T>& elements) {
    const auto* begin = reinterpret_cast<const char*>(elements.data());
    return {dtype, std::move(dims), std::string(begin, begin + (elements.size() * sizeof(T)))};
  }

  template <typename T>
  std::vector<T> Elements() const {
    std::vector<T> elements(bytes.size() / sizeof(T));
    if (!elements.empty()) std::memcpy(elements.data(), bytes.data(), elements.size() * sizeof(T));
    return elements;
  }

  TensorType type() const { return {dtype, Shape(dims.begin(), dims.end())}; }
  // The elements of an int32 or int64 tensor; nothing for other types.
  std::optional<std::vector<int64_t>> Integers() const;

  bool operator==(const Tensor&) const = default;
};

}  // namespace kerf
