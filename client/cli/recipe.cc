#include "client/cli/recipe.h"

#include <map>

#include "absl/strings/str_cat.h"
#include "base/digest.h"
#include "base/json.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/net_file.h"
#include "core/precision/tuning.h"

namespace kerf::cli {
namespace {

absl::StatusOr<std::string> TextOf(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found != object.end() && found->is_string() && IsValidName(found->get<std::string>()))
    return found->get<std::string>();
  return Invalid("\"%s\" must be a string", key);
}

absl::StatusOr<AccuracyLimit> LimitOf(const Json& json) {
  KERF_RETURN_IF_ERROR(CheckKeys(json, {"tolerance", "min_cosine"}));
  if (json.size() > 1) return Invalid(R"(it has "tolerance" or "min_cosine", but not both)");
  AccuracyLimit limit;
  for (const auto& entry : json.items()) {
    if (!entry.value().is_number() || entry.value() < 0 || entry.value() > 1)
      return Invalid("\"%s\" must be a number from 0 to 1", entry.key());
    (entry.key() == "tolerance" ? limit.tolerance : limit.min_cosine) = entry.value().get<double>();
  }
  return limit;
}

absl::StatusOr<v1::Tuning> TuningOf(const Json& json) {
  KERF_RETURN_IF_ERROR(CheckKeys(json, {"cut", "engine", "precision", "exact"}));
  v1::Tuning tuning;
  KERF_ASSIGN_OR_RETURN(*tuning.mutable_cut(), TextOf(json, "cut"));
  KERF_ASSIGN_OR_RETURN(*tuning.mutable_backend(), TextOf(json, "engine"));
  KERF_ASSIGN_OR_RETURN(*tuning.mutable_precision(), TextOf(json, "precision"));
  KERF_RETURN_IF_ERROR(ParsePrecisions(tuning.precision()).status());
  const Json exact = json.value("exact", Json::array());
  if (!exact.is_array()) return Invalid("\"exact\" must be a list");
  for (const Json& op : exact) {
    KERF_RETURN_IF_ERROR(Within("exact", CheckKeys(op, {"op", "name", "weight"})));
    KERF_ASSIGN_OR_RETURN(*tuning.add_exact_weights(), TextOf(op, "weight"));
  }
  return tuning;
}

absl::StatusOr<Recipe> Parse(std::string_view text) {
  KERF_ASSIGN_OR_RETURN(const Json json, ParseJson(text));
  const std::optional<int64_t> version =
      json.is_object() ? IntegerOf(json.value("version", Json())) : std::nullopt;
  if (!version || *version < 1) return Invalid("it is not a recipe that 'kerf tune' wrote");
  if (*version > Recipe::kVersion) {
    return Unsupported("it has version %d, and this kerf reads versions up to %d; upgrade kerf",
                       *version, Recipe::kVersion);
  }
  KERF_RETURN_IF_ERROR(
      CheckKeys(json, {"version", "model_sha256", "limit", "partitions", "measured"}));
  Recipe recipe;
  KERF_ASSIGN_OR_RETURN(recipe.model_sha256, TextOf(json, "model_sha256"));
  const absl::StatusOr<AccuracyLimit> limit = LimitOf(json.value("limit", Json::object()));
  if (!limit.ok()) return Within("limit", limit.status());
  recipe.limit = *limit;
  const Json partitions = json.value("partitions", Json());
  if (!partitions.is_array() || partitions.empty())
    return Invalid("\"partitions\" must be a list of one or more objects");
  for (const Json& partition : partitions) {
    absl::StatusOr<v1::Tuning> tuning = TuningOf(partition);
    if (!tuning.ok())
      return Within(absl::StrCat("partition ", recipe.partitions.size()), tuning.status());
    recipe.partitions.push_back(*std::move(tuning));
  }
  return recipe;
}

}  // namespace

absl::StatusOr<Recipe> Recipe::Read(const std::filesystem::path& path) {
  KERF_ASSIGN_OR_RETURN(const std::string text, ReadUsersFile(path));
  absl::StatusOr<Recipe> recipe = Parse(text);
  KERF_RETURN_IF_ERROR(Within(Quote(path.string()), recipe.status()));
  return recipe;
}

std::string ModelDigest(const v1::TransformRequest& request) {
  Hasher hasher;
  hasher.Field(request.has_onnx_model() ? request.onnx_model() : request.caffe2_net());
  std::map<std::string_view, std::string_view> digests;
  for (const v1::Weight& weight : request.weights()) digests[weight.name()] = weight.sha256();
  for (const auto& [name, digest] : digests) hasher.Field(name).Field(digest);
  return hasher.Finish().hex();
}

}  // namespace kerf::cli
