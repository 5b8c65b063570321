#include "server/rpc/given_tensors.h"

#include <utility>

#include "base/status.h"
#include "base/string_ops.h"
#include "base/text.h"
#include "inference/inference.pb.h"

namespace kerf::calls {
namespace {

template <typename T, typename Field>
absl::StatusOr<std::string> Pack(const Field& field) {
  std::string bytes;
  bytes.reserve(field.size() * sizeof(T));
  for (const auto wide : field) {
    const auto element = static_cast<T>(wide);
    if constexpr (sizeof(T) < sizeof(wide)) {
      if (!std::in_range<T>(wide)) return Invalid("%d is out of range", wide);
    }
    bytes.append(reinterpret_cast<const char*>(&element), sizeof(T));
  }
  return bytes;
}

absl::StatusOr<std::string> PackContents(const inference::InferTensorContents& contents,
                                         DType dtype) {
  // clang-format off
  switch (dtype) {
    case DType::kBool:    return Pack<bool>(contents.bool_contents());
    case DType::kInt8:    return Pack<int8_t>(contents.int_contents());
    case DType::kInt16:   return Pack<int16_t>(contents.int_contents());
    case DType::kInt32:   return Pack<int32_t>(contents.int_contents());
    case DType::kInt64:   return Pack<int64_t>(contents.int64_contents());
    case DType::kUInt8:   return Pack<uint8_t>(contents.uint_contents());
    case DType::kUInt16:  return Pack<uint16_t>(contents.uint_contents());
    case DType::kUInt32:  return Pack<uint32_t>(contents.uint_contents());
    case DType::kUInt64:  return Pack<uint64_t>(contents.uint64_contents());
    case DType::kFloat32: return Pack<float>(contents.fp32_contents());
    case DType::kFloat64: return Pack<double>(contents.fp64_contents());
    default: break;
  }
  // clang-format on
  return Invalid("its datatype must be sent in raw_input_contents");
}

std::string PackStrings(const inference::InferTensorContents& contents) {
  std::string bytes;
  for (const std::string& element : contents.bytes_contents()) string_ops::Append(element, bytes);
  return bytes;
}

}  // namespace

absl::StatusOr<std::vector<GivenTensor>> DecodeInputs(const inference::ModelInferRequest& request,
                                                      std::list<std::string>& packed) {
  const bool raw = !request.raw_input_contents().empty();
  if (raw && request.raw_input_contents_size() != request.inputs_size()) {
    return Invalid("the request has %d inputs but %d raw_input_contents", request.inputs_size(),
                   request.raw_input_contents_size());
  }
  std::vector<GivenTensor> given;
  for (int i = 0; i < request.inputs_size(); ++i) {
    const inference::ModelInferRequest::InferInputTensor& input = request.inputs(i);
    const std::optional<DType> dtype = DTypeFromInferenceName(input.datatype());
    if (!dtype && input.datatype() != string_ops::kDatatype) {
      return Invalid("input %s has the unsupported datatype %s", Quote(input.name()),
                     Quote(input.datatype()));
    }
    if (raw && input.has_contents()) {
      return Invalid("input %s has both raw and typed contents", Quote(input.name()));
    }
    if (!raw) {
      absl::StatusOr<std::string> bytes =
          dtype ? PackContents(input.contents(), *dtype) : PackStrings(input.contents());
      if (!bytes.ok()) return Within("input " + Quote(input.name()), bytes.status());
      packed.push_back(*std::move(bytes));
    }
    given.push_back({input.datatype(),
                     {input.name(), dtype.value_or(DType::kUInt8),
                      std::span(input.shape().data(), input.shape_size()),
                      raw ? request.raw_input_contents(i) : packed.back()}});
  }
  return given;
}

}  // namespace kerf::calls
