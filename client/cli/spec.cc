#include "client/cli/spec.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "core/base/dtype.h"
#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "kerf/v1/compiler.pb.h"

namespace kerf::cli {
namespace {

using Json = nlohmann::json;

// JSON lets a key repeat, and the library would silently keep the last.
absl::StatusOr<Json> ParseJson(std::string_view text) {
  std::vector<std::set<std::string>> open_objects;
  absl::Status status;
  const auto watch = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > kMaxNesting) throw std::runtime_error("it is nested too deeply");
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key && !open_objects.back().insert(parsed).second) {
      status.Update(Invalid("the key %s appears twice", Quote(parsed.get<std::string>())));
    }
    return true;
  };
  try {
    Json json = Json::parse(text, watch, /*allow_exceptions=*/true, /*ignore_comments=*/true);
    KERF_RETURN_IF_ERROR(status);
    return json;
  } catch (const std::exception& error) {
    std::string_view what = error.what();
    if (what.starts_with('[')) what.remove_prefix(what.find("] ") + 2);
    return Invalid("not valid JSON: %s", Printable(what));
  }
}

absl::Status CheckKeys(const Json& object, std::initializer_list<std::string_view> known) {
  if (!object.is_object()) return Invalid("must be an object with %s", absl::StrJoin(known, ", "));
  for (const auto& entry : object.items()) {
    if (std::ranges::count(known, entry.key()) > 0) continue;
    return Invalid("unknown key %s; the keys are %s", Quote(entry.key()),
                   absl::StrJoin(known, ", "));
  }
  return absl::OkStatus();
}

// Some writers spell 32 as 32.0.
std::optional<int64_t> IntegerOf(const Json& json) {
  if (json.is_number_unsigned() && !std::in_range<int64_t>(json.get<uint64_t>()))
    return std::nullopt;
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_boolean() || !json.is_number_float()) return std::nullopt;
  const auto number = json.get<double>();
  if (std::trunc(number) != number || std::abs(number) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(number);
}

absl::StatusOr<int64_t> SizeOf(const Json& json, std::string_view key, int64_t least) {
  const std::optional<int64_t> size = IntegerOf(json);
  if (size && *size >= least) return *size;
  return Invalid("\"%s\" has %s, but takes whole numbers from %d", key, Quote(json.dump()), least);
}

template <typename Message>
absl::Status ReadTensor(const std::string& name, const Json& entry, Message& tensor) {
  tensor.set_name(name);
  const Json dtype = entry.value("dtype", Json("float32"));
  if (!dtype.is_string()) return Invalid(R"("dtype" must be a name such as "float32")");
  tensor.set_dtype(dtype.get<std::string>());
  const Json dims = entry.value("dims", Json());
  if (!dims.is_array()) return Invalid("\"dims\" must be a list of sizes");
  for (const Json& dim : dims) {
    KERF_ASSIGN_OR_RETURN(const int64_t size, SizeOf(dim, "dims", 0));
    tensor.add_dims(size);
  }
  return absl::OkStatus();
}

absl::Status ReadInput(const std::string& name, const Json& entry, v1::TransformRequest& request) {
  KERF_RETURN_IF_ERROR(CheckKeys(entry, {"dtype", "dims", "kinds"}));
  v1::TensorBounds& input = *request.add_inputs();
  KERF_RETURN_IF_ERROR(ReadTensor(name, entry, input));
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

template <typename Read>
absl::Status ReadSection(const Json& spec, const std::string& key, Read read,
                         v1::TransformRequest& request) {
  if (!spec.contains(key)) return absl::OkStatus();
  if (!spec[key].is_object()) return Invalid("\"%s\" must map blob names to their types", key);
  for (const auto& entry : spec[key].items()) {
    KERF_RETURN_IF_ERROR(
        Within(key + ": " + Quote(entry.key()), read(entry.key(), entry.value(), request)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ParseSpec(std::string_view json, v1::TransformRequest& request) {
  KERF_ASSIGN_OR_RETURN(const Json spec, ParseJson(json));
  KERF_RETURN_IF_ERROR(CheckKeys(spec, {"max_batch_size", "max_seq_size", "inputs", "weights"}));
  KERF_ASSIGN_OR_RETURN(const int64_t max_batch,
                        SizeOf(spec.value("max_batch_size", Json(1)), "max_batch_size", 1));
  KERF_ASSIGN_OR_RETURN(const int64_t max_seq,
                        SizeOf(spec.value("max_seq_size", Json(1)), "max_seq_size", 1));
  request.set_max_batch_size(max_batch);
  request.set_max_seq_size(max_seq);
  KERF_RETURN_IF_ERROR(ReadSection(spec, "inputs", ReadInput, request));
  return ReadSection(spec, "weights", ReadWeight, request);
}

}  // namespace kerf::cli
