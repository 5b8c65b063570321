#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/ir/tensor.h"

// Tensors as numbers. A long double holds every value of every element type exactly.
namespace kerf::cli {

bool IsFloat(DType dtype);

// For these, the element types must be those that a run can carry.
int64_t CountOf(const Tensor& tensor);
long double ElementOf(const Tensor& tensor, int64_t index);
Tensor Generate(DType dtype, std::vector<int64_t> dims,
                const std::function<long double(int64_t)>& element);
// Its first `dims` elements along each axis.
Tensor Crop(const Tensor& tensor, std::vector<int64_t> dims);

struct Strings {
  std::vector<int64_t> dims;
  std::vector<std::string> elements;
};
Strings Crop(const Strings& strings, const std::vector<int64_t>& dims);

// What numpy.save writes. Errors name the file.
absl::StatusOr<Tensor> ReadNpy(const std::filesystem::path& path);
absl::StatusOr<Strings> ReadNpyOfStrings(const std::filesystem::path& path);
// The same for such a file's contents.
absl::StatusOr<Tensor> ParseNpy(std::string_view file);
absl::StatusOr<Strings> ParseNpyOfStrings(std::string_view file);

// The largest difference, as a share of the largest finite magnitude in `expected`. NaN equals NaN.
// The types and shapes must be equal.
double RelativeError(const Tensor& actual, const Tensor& expected);
// Likewise, of the finite elements. It is -1 if the others differ, and 0 if only one is all zeros.
double Cosine(const Tensor& actual, const Tensor& expected);

}  // namespace kerf::cli
