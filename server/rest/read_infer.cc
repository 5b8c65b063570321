#include "server/rest/read_infer.h"

#include <simdjson.h>

#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/string_ops.h"
#include "base/text.h"
#include "inference/inference.pb.h"
#include "server/rest/elements.h"

namespace kerf::rest {
namespace {

namespace json = simdjson::ondemand;
using Input = inference::ModelInferRequest::InferInputTensor;

// Calls `read` with each of an object's keys and values, and puts the key before its errors.
template <typename Read>
absl::Status ForEachField(json::object object, const Read& read) {
  for (json::field field : object) {
    const std::string key(field.unescaped_key().value());
    try {
      KERF_RETURN_IF_ERROR(read(key, field.value()));
    } catch (const simdjson::simdjson_error& error) {
      if (error.error() != simdjson::INCORRECT_TYPE &&
          error.error() != simdjson::NUMBER_OUT_OF_RANGE)
        throw;
      return Invalid("%s has a value of the wrong type", Quote(key));
    }
  }
  return absl::OkStatus();
}

// Packs the elements of one input. They are one flat list, or lists within lists that follow its
// shape.
class DataReader {
 public:
  DataReader(const Input& input, std::optional<DType> dtype, std::string& packed)
      : shape_(input.shape()), datatype_(input.datatype()), dtype_(dtype), packed_(packed) {}

  absl::Status Read(json::array list, size_t axis = 0) {
    const int64_t wanted = ByteSize(DType::kUInt8, shape_.subspan(axis)).value_or(0);
    const int64_t first = count_;
    for (json::value item : list) {
      const bool is_list = item.type() == json::json_type::array;
      if (is_list && axis + 1 >= shape_.size()) return Mismatch("is nested deeper");
      KERF_RETURN_IF_ERROR(is_list ? Read(item.get_array(), axis + 1) : Add(item));
      if (count_ - first > wanted) return Mismatch("has a list that is longer");
    }
    return count_ - first == wanted ? absl::OkStatus() : Mismatch("has a list that is shorter");
  }

 private:
  absl::Status Add(json::value& item) {
    ++count_;
    const std::string_view token = absl::StripAsciiWhitespace(item.raw_json_token());
    if (!dtype_ && token.starts_with('"')) {
      string_ops::Append(item.get_string().value(), packed_);
    } else if (!dtype_ || !PackElement(*dtype_, token, packed_)) {
      return Invalid("element %d, %s, is not %s", count_ - 1, Quote(token),
                     dtype_ ? datatype_ : "a string");
    }
    return absl::OkStatus();
  }

  absl::Status Mismatch(std::string_view how) const {
    return Invalid("its data %s than its shape, [%s], says", how, absl::StrJoin(shape_, ","));
  }

  const std::span<const int64_t> shape_;
  const std::string& datatype_;
  const std::optional<DType> dtype_;
  std::string& packed_;
  int64_t count_ = 0;
};

class RequestReader {
 public:
  RequestReader(std::string_view binary_data, int64_t most_bytes,
                inference::ModelInferRequest& request, BinaryOutputs& binary)
      : binary_data_(binary_data), most_bytes_(most_bytes), request_(request), binary_(binary) {}

  absl::Status Read(std::string_view text) {
    json::parser parser;
    json::document document = parser.iterate(text, text.size() + simdjson::SIMDJSON_PADDING);
    KERF_RETURN_IF_ERROR(
        ForEachField(document.get_object(), std::bind_front(&RequestReader::ReadField, this)));
    if (!document.at_end()) return Invalid("more follows the request's JSON");
    if (!has_inputs_) return Invalid("the request has no 'inputs'");
    if (binary_data_.empty()) return absl::OkStatus();
    return Invalid("no input has a binary_data_size for the body's last %s",
                   Count(std::ssize(binary_data_), "byte"));
  }

 private:
  // What an input says of its elements, which can be read only once its type is known.
  struct Elements {
    bool has_shape = false;
    std::optional<std::string_view> data;
    std::optional<uint64_t> binary_size;
  };

  absl::Status ReadField(const std::string& key, json::value value) {
    if (value.is_null()) return absl::OkStatus();
    if (key == "id") request_.set_id(value.get_string().value());
    if (key == "parameters") return ReadParameters(value, "binary_data_output", binary_.all);
    if (key != "inputs" && key != "outputs") return absl::OkStatus();
    has_inputs_ |= key == "inputs";
    for (const json::object item : value.get_array())
      KERF_RETURN_IF_ERROR(key == "inputs" ? ReadInput(item) : ReadOutput(item));
    return absl::OkStatus();
  }

  // Others are ignored, but for those of Triton's that would change the answer.
  template <typename T, typename Target>
  static absl::Status ReadParametersAs(json::value object, std::string_view name, Target& target) {
    if (object.is_null()) return absl::OkStatus();
    return ForEachField(object.get_object(), [&](const std::string& key, json::value value) {
      if (key == name) target = value.get<T>().value();
      if (key != "classification" && key != "shared_memory_region") return absl::OkStatus();
      return Unsupported("kerfd does not have the extension for the parameter %s", Quote(key));
    });
  }

  template <typename Target>
  static absl::Status ReadParameters(json::value object, std::string_view name, Target& target) {
    return ReadParametersAs<bool>(object, name, target);
  }

  absl::Status ReadOutput(json::object object) {
    std::string& name = *request_.add_outputs()->mutable_name();
    std::optional<bool> is_binary;
    KERF_RETURN_IF_ERROR(ForEachField(object, [&](const std::string& key, json::value value) {
      if (key == "name") name = value.get_string().value();
      return key == "parameters" ? ReadParameters(value, "binary_data", is_binary)
                                 : absl::OkStatus();
    }));
    if (is_binary) binary_.by_name[name] = *is_binary;
    return absl::OkStatus();
  }

  absl::Status ReadInput(json::object object) {
    Input& input = *request_.add_inputs();
    Elements elements;
    absl::Status status = ForEachField(object, [&](const std::string& key, json::value value) {
      if (key == "name") input.set_name(value.get_string().value());
      if (key == "datatype") input.set_datatype(value.get_string().value());
      if (key == "data" && !value.is_null())
        elements.data = value.get_array().value().raw_json().value();
      if (key == "parameters")
        return ReadParametersAs<uint64_t>(value, "binary_data_size", elements.binary_size);
      elements.has_shape |= key == "shape";
      return key == "shape" ? ReadShape(value.get_array(), input) : absl::OkStatus();
    });
    if (status.ok()) status = Pack(input, elements, *request_.add_raw_input_contents());
    return Within(input.name().empty() ? "an input" : "input " + Quote(input.name()), status);
  }

  static absl::Status ReadShape(json::array sizes, Input& input) {
    input.clear_shape();
    for (json::value size : sizes) {
      input.add_shape(size.get_int64());
      if (std::cmp_greater(input.shape_size(), kMaxRank))
        return Invalid("it has more than %d dimensions", kMaxRank);
    }
    return absl::OkStatus();
  }

  absl::Status Pack(const Input& input, const Elements& elements, std::string& packed) {
    if (input.name().empty() || input.datatype().empty() || !elements.has_shape)
      return Invalid("it needs a 'name', a 'datatype' and a 'shape'");
    if (elements.data.has_value() == elements.binary_size.has_value())
      return Invalid("it needs either 'data' or the parameter 'binary_data_size'");
    if (!elements.data) return TakeBinary(elements.binary_size.value_or(0), packed);
    const std::optional<DType> dtype = DTypeFromInferenceName(input.datatype());
    if (!dtype && input.datatype() != string_ops::kDatatype)
      return Invalid("%s is not a datatype, such as FP32, INT64 or BYTES", Quote(input.datatype()));
    const std::optional<int64_t> bytes = ByteSize(dtype.value_or(DType::kUInt32), input.shape());
    if (!bytes) return Invalid("its shape must have its real sizes, and no -1");
    if (*bytes > most_bytes_ - packed_bytes_) {
      return Error(
          absl::StatusCode::kResourceExhausted,
          "its shape takes the request past %d bytes, the limit for one run (limits.run_bytes)",
          most_bytes_);
    }
    packed_bytes_ += *bytes;
    json::document data =
        data_parser_.iterate(*elements.data, elements.data->size() + simdjson::SIMDJSON_PADDING);
    return DataReader(input, dtype, packed).Read(data.get_array());
  }

  absl::Status TakeBinary(uint64_t size, std::string& packed) {
    if (size > binary_data_.size()) {
      return Invalid("its binary_data_size is %d, but the body has only %s left after its JSON",
                     size, Count(std::ssize(binary_data_), "byte"));
    }
    packed = binary_data_.substr(0, size);
    binary_data_.remove_prefix(size);
    return absl::OkStatus();
  }

  std::string_view binary_data_;
  const int64_t most_bytes_;
  inference::ModelInferRequest& request_;
  BinaryOutputs& binary_;
  json::parser data_parser_;
  int64_t packed_bytes_ = 0;
  bool has_inputs_ = false;
};

}  // namespace

absl::Status ReadInfer(std::string& body, size_t json_bytes, int64_t most_bytes,
                       inference::ModelInferRequest& request, BinaryOutputs& binary) {
  const size_t size = body.size();
  body.append(simdjson::SIMDJSON_PADDING, ' ');  // The parser reads ahead.
  const std::string_view whole(body.data(), size);
  try {
    return RequestReader(whole.substr(json_bytes), most_bytes, request, binary)
        .Read(whole.substr(0, json_bytes));
  } catch (const simdjson::simdjson_error& error) {
    if (error.error() == simdjson::MEMALLOC) throw std::bad_alloc();
    return Invalid("the body is not a JSON object: %s", error.what());
  }
}

}  // namespace kerf::rest
