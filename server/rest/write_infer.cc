#include "server/rest/write_infer.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/json.h"
#include "base/status.h"
#include "base/string_ops.h"
#include "base/text.h"
#include "inference/inference.pb.h"
#include "server/rest/elements.h"

namespace kerf::rest {
namespace {

using Output = inference::ModelInferResponse::InferOutputTensor;

// Throws unless it is UTF-8.
std::string Quoted(std::string_view text) { return Json(text).dump(); }

absl::Status PrintData(const Output& output, std::string_view packed, std::string& json) {
  if (const std::optional<DType> dtype = DTypeFromInferenceName(output.datatype())) {
    PrintElements(*dtype, packed, json);
    return absl::OkStatus();
  }
  try {
    for (const char* comma = ""; const auto element = string_ops::Take(packed); comma = ",")
      absl::StrAppend(&json, comma, Quoted(*element));
  } catch (const Json::type_error&) {
    return Invalid(
        "output %s is not UTF-8, so JSON cannot hold it; ask for it with the parameter "
        "'binary_data'",
        Quote(output.name()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Response> WriteInfer(inference::ModelInferResponse& answer,
                                    const BinaryOutputs& binary) {
  std::string json = absl::StrCat(R"({"model_name":)", Quoted(answer.model_name()),
                                  R"(,"model_version":)", Quoted(answer.model_version()));
  if (!answer.id().empty()) absl::StrAppend(&json, R"(,"id":)", Quoted(answer.id()));
  json += R"(,"outputs":[)";
  Response response{.pieces = {""}};
  for (int i = 0; i < answer.outputs_size(); ++i) {
    const Output& output = answer.outputs(i);
    std::string& packed = *answer.mutable_raw_output_contents(i);
    absl::StrAppend(&json, i > 0 ? "," : "", R"({"name":)", Quoted(output.name()),
                    R"(,"datatype":)", Quoted(output.datatype()), R"(,"shape":[)",
                    absl::StrJoin(output.shape(), ","), "],");
    if (binary.Has(output.name())) {
      absl::StrAppend(&json, R"("parameters":{"binary_data_size":)", packed.size(), "}}");
      response.pieces.push_back(std::move(packed));
    } else {
      json += R"("data":[)";
      KERF_RETURN_IF_ERROR(PrintData(output, packed, json));
      json += "]}";
    }
  }
  json += "]}";
  const bool has_binary = response.pieces.size() > 1;
  response.headers.emplace_back("Content-Type",
                                has_binary ? "application/octet-stream" : "application/json");
  if (has_binary) response.headers.emplace_back(kJsonLengthHeader, std::to_string(json.size()));
  response.pieces[0] = std::move(json);
  return response;
}

}  // namespace kerf::rest
