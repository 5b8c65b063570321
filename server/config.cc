#include "server/config.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/payload.h"
#include "server/files.h"
#include "server/json.h"

namespace kerf {
namespace {

// An empty list would read as "none" and mean "all".
absl::StatusOr<std::set<std::string>> Names(const Json& entry, const std::string& key) {
  if (!entry.contains(key)) return std::set<std::string>();
  const Json& list = entry[key];
  if (!list.is_array() || list.empty() || !std::ranges::all_of(list, &Json::is_string)) {
    return Invalid("\"%s\" must be a list of one or more names", key);
  }
  return list.get<std::set<std::string>>();
}

absl::StatusOr<Config::Backend> ParseBackend(const Json& entry) {
  KERF_RETURN_IF_ERROR(CheckKeys(
      entry, {"name", "payload", "op_types", "dtypes", "fixed_shapes", "max_graph_bytes"}));
  const Json name = entry.value("name", Json());
  if (!name.is_string()) return Invalid("it needs a \"name\"");
  Config::Backend backend{.name = name.get<std::string>()};
  KERF_RETURN_IF_ERROR(CheckId("its name", backend.name));
  BackendTraits& traits = backend.traits;

  const Json payload = entry.value("payload", Json("onnx"));
  if (payload != "onnx" && payload != "netdef")
    return Invalid(R"("payload" must be "onnx" or "netdef")");
  traits.format = payload == "onnx" ? ModelFormat::kOnnx : ModelFormat::kNetDef;
  const Json fixed = entry.value("fixed_shapes", Json(false));
  if (!fixed.is_boolean()) return Invalid("\"fixed_shapes\" must be true or false");
  traits.fixed_shapes = fixed.get<bool>();
  KERF_ASSIGN_OR_RETURN(
      traits.max_graph_bytes,
      SizeOf(entry.value("max_graph_bytes", Json(traits.max_graph_bytes)), "max_graph_bytes", 0));
  KERF_ASSIGN_OR_RETURN(traits.op_types, Names(entry, "op_types"));
  KERF_ASSIGN_OR_RETURN(const std::set<std::string> dtypes, Names(entry, "dtypes"));
  for (const std::string& dtype_name : dtypes) {
    const std::optional<DType> dtype = DTypeNamed(dtype_name);
    if (!dtype) return Invalid("%s is not a dtype, such as float32", Quote(dtype_name));
    traits.dtypes.insert(*dtype);
  }
  return backend;
}

absl::StatusOr<Config> ParseConfig(std::string_view text) {
  KERF_ASSIGN_OR_RETURN(const Json json, ParseJson(text));
  KERF_RETURN_IF_ERROR(CheckKeys(json, {"backends"}));
  Config config;
  if (!json.contains("backends")) return config;
  const Json& entries = json["backends"];
  if (!entries.is_array() || entries.empty() || entries.size() > kMaxBackends) {
    return Invalid("\"backends\" must be a list of 1 to %d objects", kMaxBackends);
  }
  config.backends.clear();
  for (const Json& entry : entries) {
    absl::StatusOr<Config::Backend> backend = ParseBackend(entry);
    if (!backend.ok())
      return Within(absl::StrCat("backend ", config.backends.size()), backend.status());
    if (std::ranges::count(config.backends, backend->name, &Config::Backend::name) > 0) {
      return Invalid("two backends are called %s", Quote(backend->name));
    }
    config.backends.push_back(*std::move(backend));
  }
  return config;
}

}  // namespace

absl::StatusOr<Config> ReadConfig(const std::filesystem::path& path) {
  KERF_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  absl::StatusOr<Config> config = ParseConfig(text);
  if (!config.ok()) return Within(Quote(path.string()), config.status());
  return config;
}

}  // namespace kerf
