#include "client/cli/spec.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "base/dtype.h"
#include "base/json.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"
#include "google/protobuf/json/json.h"
#include "kerf/caffe2/netdef.pb.h"
#include "kerf/v1/compiler.pb.h"

namespace kerf::cli {
namespace {

template <typename Message>
absl::Status ReadTensor(const std::string& name, const Json& entry, Message& tensor) {
  tensor.set_name(name);
  const Json dtype = entry.value("dtype", Json("float32"));
  if (!dtype.is_string()) return Invalid(R"("dtype" must be a name such as "float32")");
  tensor.set_dtype(dtype.get<std::string>());
  const auto dims = entry.find("dims");
  if (dims == entry.end() || !dims->is_array()) return Invalid("\"dims\" must be a list of sizes");
  for (const Json& dim : *dims) {
    KERF_ASSIGN_OR_RETURN(const int64_t size, SizeOf(dim, "dims", 0));
    tensor.add_dims(size);
  }
  return absl::OkStatus();
}

absl::Status ReadInput(const std::string& name, const Json& entry, v1::TransformRequest& request) {
  KERF_RETURN_IF_ERROR(CheckKeys(entry, {"dtype", "dims", "kinds"}));
  v1::TensorBounds& input = *request.add_inputs();
  KERF_RETURN_IF_ERROR(ReadTensor(name, entry, input));
  if (!entry.contains("dtype")) input.clear_dtype();
  for (const Json& kind : entry.value("kinds", Json::array())) {
    v1::DimKind parsed{};
    if (!kind.is_string() ||
        !v1::DimKind_Parse("DIM_KIND_" + absl::AsciiStrToUpper(kind.get<std::string>()), &parsed)) {
      return Invalid("\"kinds\" has %s, but takes batch, seq and constant", Quote(kind.dump()));
    }
    input.add_kinds(parsed);
  }
  return absl::OkStatus();
}

template <typename T>
absl::Status AppendIntegers(const Json& values, std::string& bytes) {
  if (values.is_array()) {
    for (const Json& value : values) KERF_RETURN_IF_ERROR(AppendIntegers<T>(value, bytes));
    return absl::OkStatus();
  }
  const std::optional<int64_t> number = IntegerOf(values);
  if (!number || !std::in_range<T>(*number)) {
    return Invalid("\"values\" has %s, which its dtype cannot hold", Quote(values.dump()));
  }
  const auto element = static_cast<T>(*number);
  bytes.append(reinterpret_cast<const char*>(&element), sizeof(T));
  return absl::OkStatus();
}

absl::Status ReadWeight(const std::string& name, const Json& entry, v1::TransformRequest& request) {
  KERF_RETURN_IF_ERROR(CheckKeys(entry, {"dtype", "dims", "values", "sha256"}));
  v1::Weight& weight = *request.add_weights();
  KERF_RETURN_IF_ERROR(ReadTensor(name, entry, weight));
  const Json digest = entry.value("sha256", Json(""));
  if (!digest.is_string()) return Invalid("\"sha256\" must be a string");
  weight.set_sha256(absl::AsciiStrToLower(digest.get<std::string>()));

  // Only a short list of integers can fix a shape. Other values reach the backend from the host.
  const std::optional<DType> dtype = DTypeNamed(weight.dtype());
  if (!entry.contains("values") || (dtype != DType::kInt32 && dtype != DType::kInt64)) {
    return absl::OkStatus();
  }
  std::string bytes;
  KERF_RETURN_IF_ERROR(dtype == DType::kInt32 ? AppendIntegers<int32_t>(entry["values"], bytes)
                                              : AppendIntegers<int64_t>(entry["values"], bytes));
  if (bytes.size() <= kMaxInlineBytes) weight.set_values(std::move(bytes));
  return absl::OkStatus();
}

absl::Status ReadDevice(const std::string& name, const Json& entry, v1::TransformRequest& request) {
  caffe2::DeviceOption device;
  const absl::Status parsed = google::protobuf::json::JsonStringToMessage(entry.dump(), &device);
  if (!parsed.ok()) return Invalid("not a DeviceOption: %s", Printable(parsed.message()));
  (*request.mutable_devices())[name] = device.SerializeAsString();
  return absl::OkStatus();
}

template <typename Read>
absl::Status ReadSection(const Json& spec, const std::string& key, Read read,
                         v1::TransformRequest& request) {
  if (!spec.contains(key)) return absl::OkStatus();
  if (!spec[key].is_object()) return Invalid("\"%s\" must be an object whose keys are blobs", key);
  for (const auto& entry : spec[key].items()) {
    if (const absl::Status status = read(entry.key(), entry.value(), request); !status.ok())
      return Within(key + ": " + Quote(entry.key()), status);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ParseSpec(std::string_view json, v1::TransformRequest& request) {
  KERF_ASSIGN_OR_RETURN(const Json spec, ParseJson(json));
  KERF_RETURN_IF_ERROR(
      CheckKeys(spec, {"max_batch_size", "max_seq_size", "inputs", "weights", "devices"}));
  KERF_ASSIGN_OR_RETURN(const int64_t max_batch,
                        SizeOf(spec.value("max_batch_size", Json(1)), "max_batch_size", 1));
  KERF_ASSIGN_OR_RETURN(const int64_t max_seq,
                        SizeOf(spec.value("max_seq_size", Json(1)), "max_seq_size", 1));
  if (spec.contains("max_batch_size")) request.set_max_batch_size(max_batch);
  if (spec.contains("max_seq_size")) request.set_max_seq_size(max_seq);
  KERF_RETURN_IF_ERROR(ReadSection(spec, "inputs", ReadInput, request));
  KERF_RETURN_IF_ERROR(ReadSection(spec, "devices", ReadDevice, request));
  return ReadSection(spec, "weights", ReadWeight, request);
}

}  // namespace kerf::cli
