#pragma once

#include <stdexcept>
#include <string_view>

#include "base/dtype.h"
#include "base/lookup_op.h"

namespace kerf::kernels {

// One table's part of a PooledLookup op. The tensors that its form lacks are not read.
struct Lookup {
  lookup_op::Form form;
  // What errors call it.
  std::string_view label;
  TensorView table;
  TensorView indices;
  TensorView bags;
  TensorView weights;
  TensorView scales;
};

// Says which lookup is at fault, and which of its numbers.
class BadLookup : public std::runtime_error {
 public:
  BadLookup(const Lookup& lookup, const std::string& problem)
      : std::runtime_error(std::string(lookup.label) + ": " + problem) {}
};

// A tensor of int32 or int64, as a flat list.
class Integers {
 public:
  // Throws BadLookup for another type. `role` is what errors call the tensor.
  Integers(const Lookup& lookup, const TensorView& tensor, std::string_view role)
      : data_(tensor.bytes.data()),
        is_wide_(tensor.dtype == DType::kInt64),
        size_(std::ssize(tensor.bytes) / (is_wide_ ? 8 : 4)) {
    if (!is_wide_ && tensor.dtype != DType::kInt32) {
      throw BadLookup(lookup, "its " + std::string(role) + " are " +
                                  Describe(tensor.dtype, tensor.dims) + ", not int32 or int64");
    }
  }

  int64_t size() const { return size_; }
  int64_t operator[](int64_t at) const {
    return Visit([&](const auto* elements) -> int64_t { return elements[at]; });
  }

  // Calls `visit` with a pointer of their own type, so that a loop tests for it once.
  template <typename Function>
  auto Visit(const Function& visit) const -> decltype(visit(static_cast<const int64_t*>(nullptr))) {
    return is_wide_ ? visit(static_cast<const int64_t*>(data_))
                    : visit(static_cast<const int32_t*>(data_));
  }

 private:
  const void* data_;
  bool is_wide_;
  int64_t size_;
};

}  // namespace kerf::kernels
