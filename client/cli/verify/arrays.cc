#include "client/cli/verify/arrays.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <stdexcept>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/elements.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/net_file.h"

namespace kerf::cli {
namespace {

// `strides` say how many elements of `tensor` lie between neighbours along each axis.
Tensor Gather(const Tensor& tensor, std::vector<int64_t> dims,
              const std::vector<int64_t>& strides) {
  const size_t width = Info(tensor.dtype).bits / 8;
  Tensor result{tensor.dtype, std::move(dims)};
  const int64_t count = CountOf(result);
  for (int64_t index = 0; index < count; ++index) {
    int64_t offset = 0;
    for (int64_t axis = std::ssize(strides), rest = index; axis-- > 0; rest /= result.dims[axis])
      offset += rest % result.dims[axis] * strides[axis];
    result.bytes.append(tensor.bytes, offset * width, width);
  }
  return result;
}

// The header is a Python dict, as in "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }".
std::string_view Between(std::string_view header, std::string_view start, char end) {
  const size_t at = header.find(start);
  if (at == std::string_view::npos) return "?";
  header.remove_prefix(at + start.size());
  return header.substr(0, header.find(end));
}

std::optional<DType> DTypeOfDescr(std::string_view descr) {
  for (const DTypeInfo& info : AllDTypes()) {
    if (info.inference_name.empty() || info.dtype == DType::kBFloat16) continue;
    if (descr == absl::StrFormat("%c%c%d", info.bits == 8 ? '|' : '<', info.name[0], info.bits / 8))
      return info.dtype;
  }
  return std::nullopt;
}

struct Npy {
  static absl::StatusOr<Npy> Parse(std::string_view file) {
    if (file.starts_with("PK"))
      return Invalid("it is an .npz archive; save each array with numpy.save");
    const size_t start = file.find('{');
    const size_t end = file.find('\n', start);
    if (!file.starts_with("\x93NUMPY") || end == std::string_view::npos)
      return Invalid("it is not an array that numpy.save wrote");
    const std::string_view header = file.substr(start, end - start);
    Npy npy{.descr = Between(header, "'descr': '", '\''),
            .elements = file.substr(end + 1),
            .fortran_order = Between(header, "'fortran_order': ", ',') == "True"};
    for (const std::string_view dim :
         absl::StrSplit(Between(header, "'shape': (", ')'), ',', absl::SkipWhitespace())) {
      if (!absl::SimpleAtoi(dim, &npy.dims.emplace_back()))
        return Invalid("its shape is malformed");
    }
    return npy;
  }

  Tensor InRowOrder(Tensor tensor) const {
    if (!fortran_order) return tensor;
    std::vector<int64_t> strides(dims.size());
    std::exclusive_scan(dims.begin(), dims.end(), strides.begin(), int64_t{1}, std::multiplies());
    return Gather(tensor, dims, strides);
  }

  std::string_view descr;
  std::vector<int64_t> dims;
  std::string_view elements;
  bool fortran_order = false;
};

absl::StatusOr<Tensor> ParseNumbers(std::string_view file) {
  KERF_ASSIGN_OR_RETURN(const Npy npy, Npy::Parse(file));
  const std::optional<DType> dtype = DTypeOfDescr(npy.descr);
  if (!dtype)
    return Invalid("its elements, %s, are not little-endian real numbers", Quote(npy.descr));
  if (ByteSize(*dtype, npy.dims) != std::ssize(npy.elements))
    return Invalid("its %d bytes of elements are not %s", npy.elements.size(),
                   Describe(*dtype, npy.dims));
  return npy.InRowOrder({*dtype, npy.dims, std::string(npy.elements)});
}

// 0, 1, 2 and so on: rearranged, these say where each string goes.
Tensor Places(const std::vector<int64_t>& dims) {
  return Generate(DType::kInt64, dims, [](int64_t i) { return i; });
}

// NumPy pads each string with NULs to one length, in bytes or in UTF-32.
absl::StatusOr<Strings> ParseStrings(std::string_view file) {
  KERF_ASSIGN_OR_RETURN(const Npy npy, Npy::Parse(file));
  const bool is_utf32 = npy.descr.starts_with("<U");
  int64_t length = 0;
  if ((!is_utf32 && !npy.descr.starts_with("|S")) ||
      !absl::SimpleAtoi(npy.descr.substr(2), &length) || length < 1)
    return Invalid("its elements, %s, are not strings; save it with astype(str)", Quote(npy.descr));
  std::vector<int64_t> characters = npy.dims;
  characters.push_back(length);
  if (ByteSize(is_utf32 ? DType::kUInt32 : DType::kUInt8, characters) != std::ssize(npy.elements))
    return Invalid("its %d bytes of elements do not fill its shape", npy.elements.size());
  const int64_t width = length * (is_utf32 ? 4 : 1);
  Strings strings{npy.dims};
  for (const int64_t place : npy.InRowOrder(Places(npy.dims)).Elements<int64_t>()) {
    std::string text(npy.elements.substr(place * width, width));
    if (is_utf32) {
      const std::vector code_points = Tensor{.bytes = text}.Elements<char32_t>();
      text = std::filesystem::path(code_points.begin(), code_points.end()).string();
    }
    text.erase(text.find_last_not_of('\0') + 1);
    if (!text.empty() && !IsValidName(text)) return Invalid("%s is not UTF-8 text", Quote(text));
    strings.elements.push_back(std::move(text));
  }
  return strings;
}

template <typename T>
absl::StatusOr<T> ReadWith(absl::StatusOr<T> (*parse)(std::string_view),
                           const std::filesystem::path& path) {
  KERF_ASSIGN_OR_RETURN(const std::string file, ReadUsersFile(path));
  absl::StatusOr<T> array = parse(file);
  KERF_RETURN_IF_ERROR(Within(Quote(path.string()), array.status()));
  return array;
}

}  // namespace

bool IsFloat(DType dtype) { return Info(dtype).name.find("float") != std::string_view::npos; }

int64_t CountOf(const Tensor& tensor) {
  return std::reduce(tensor.dims.begin(), tensor.dims.end(), int64_t{1}, std::multiplies());
}

long double ElementOf(const Tensor& tensor, int64_t index) {
  return WithType(tensor.dtype, [&](auto element) {
    std::memcpy(&element, &tensor.bytes[index * sizeof(element)], sizeof(element));
    return static_cast<long double>(element);
  });
}

Tensor Generate(DType dtype, std::vector<int64_t> dims,
                const std::function<long double(int64_t)>& element) {
  Tensor tensor{dtype, std::move(dims)};
  const int64_t count = CountOf(tensor);
  WithType(dtype, [&]<typename T>(T) {
    tensor.bytes.resize(count * sizeof(T));
    for (int64_t i = 0; i < count; ++i) {
      const auto value = static_cast<T>(element(i));
      std::memcpy(&tensor.bytes[i * sizeof(T)], &value, sizeof(T));
    }
  });
  return tensor;
}

Tensor Crop(const Tensor& tensor, std::vector<int64_t> dims) {
  if (dims == tensor.dims) return tensor;
  std::vector<int64_t> strides(dims.size());
  std::exclusive_scan(tensor.dims.rbegin(), tensor.dims.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies());
  return Gather(tensor, std::move(dims), strides);
}

Strings Crop(const Strings& strings, const std::vector<int64_t>& dims) {
  Strings cropped{dims};
  for (const int64_t place : Crop(Places(strings.dims), dims).Elements<int64_t>())
    cropped.elements.push_back(strings.elements[place]);
  return cropped;
}

absl::StatusOr<Tensor> ReadNpy(const std::filesystem::path& path) {
  return ReadWith(ParseNumbers, path);
}

absl::StatusOr<Strings> ReadNpyOfStrings(const std::filesystem::path& path) {
  return ReadWith(ParseStrings, path);
}

absl::StatusOr<Tensor> ParseNpy(std::string_view file) { return ParseNumbers(file); }

absl::StatusOr<Strings> ParseNpyOfStrings(std::string_view file) { return ParseStrings(file); }

double Cosine(const Tensor& actual, const Tensor& expected) {
  if (actual.bytes == expected.bytes) return 1;
  if (Info(expected.dtype).inference_name.empty()) return -1;
  long double product = 0;
  long double actual_square = 0;
  long double expected_square = 0;
  for (int64_t i = 0, count = CountOf(expected); i < count; ++i) {
    const long double got = ElementOf(actual, i);
    const long double wanted = ElementOf(expected, i);
    if (std::isfinite(got) && std::isfinite(wanted)) {
      product += got * wanted;
      actual_square += got * got;
      expected_square += wanted * wanted;
    } else if (got != wanted && !(std::isnan(got) && std::isnan(wanted))) {
      return -1;
    }
  }
  if (actual_square == 0 || expected_square == 0) return actual_square == expected_square ? 1 : 0;
  return static_cast<double>(product / std::sqrt(actual_square * expected_square));
}

double RelativeError(const Tensor& actual, const Tensor& expected) {
  if (actual.bytes == expected.bytes) return 0;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (Info(expected.dtype).inference_name.empty()) return kInfinity;
  long double scale = 0;
  long double worst = 0;
  for (int64_t i = 0, count = CountOf(expected); i < count; ++i) {
    const long double got = ElementOf(actual, i);
    const long double wanted = ElementOf(expected, i);
    if (std::isfinite(wanted)) scale = std::max(scale, std::abs(wanted));
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
    if (!std::isfinite(got) || !std::isfinite(wanted)) return kInfinity;
    worst = std::max(worst, std::abs(got - wanted));
  }
  return worst == 0 ? 0 : static_cast<double>(worst / scale);
}

}  // namespace kerf::cli
