#include "server/config.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/json.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"
#include "core/payload.h"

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

absl::StatusOr<bool> Switch(const Json& object, const std::string& key, bool otherwise) {
  const Json value = object.value(key, Json(otherwise));
  if (!value.is_boolean()) return Invalid("\"%s\" must be true or false", key);
  return value.get<bool>();
}

absl::Status ParseLibrary(const Json& entry, const std::filesystem::path& folder,
                          Config::Backend& backend) {
  KERF_ASSIGN_OR_RETURN(backend.in_process,
                        Switch(entry, "in_process", !entry.contains("library")));
  if (!entry.contains("library") && !entry.contains("layout")) return absl::OkStatus();
  // A wrong guess would crash the library, and nothing in it tells.
  const Json layout = entry.value("layout", Json());
  if (!entry.value("library", Json()).is_string() || (layout != "onnx" && layout != "foxi")) {
    return Invalid(R"("library" must be a path, and come with a "layout" of "onnx" or "foxi")");
  }
  backend.library = folder / entry["library"].get<std::string>();
  backend.layout = layout == "onnx" ? onnxifi::Layout::kOnnx : onnxifi::Layout::kFoxi;
  return absl::OkStatus();
}

struct Setting {
  const char* key;
  int64_t& value;
  int64_t least = 1;
  int64_t most = int64_t{1} << 60;
};

absl::Status Apply(const Json& object, const Setting& setting) {
  if (!object.contains(setting.key)) return absl::OkStatus();
  KERF_ASSIGN_OR_RETURN(setting.value, SizeOf(object[setting.key], setting.key, setting.least));
  return setting.value <= setting.most
             ? absl::OkStatus()
             : Invalid("\"%s\" can be at most %d", setting.key, setting.most);
}

// Longer than any process lives, and short of overflowing a clock.
constexpr int64_t kMostSeconds = int64_t{100} * 365 * 24 * 3600;

absl::Status ParseLimits(const Json& object, ServerLimits& limits) {
  const auto settings = std::to_array<Setting>({
      {"net_bytes", limits.net_bytes, 1, kMaxMessageBytes},
      {"run_bytes", limits.run_bytes, 1, kMaxMessageBytes},
      {"ops", limits.ops, 1, 100'000'000},
      {"nesting", limits.nesting, 0, kMaxNesting},
      {"rank", limits.rank, 1, kMaxRank},
      {"weight_bytes", limits.weight_bytes},
      {"graph_memory_bytes", limits.graph_memory_bytes},
      {"store_bytes", limits.store_bytes},
      {"compile_seconds", limits.compile_seconds, 1, kMostSeconds},
      {"compile_memory_bytes", limits.compile_memory_bytes, 0},
      {"run_seconds", limits.run_seconds, 1, kMostSeconds},
      {"run_memory_bytes", limits.run_memory_bytes, 0},
      {"compiles", limits.compiles},
      {"transforms", limits.transforms},
      {"runs", limits.runs},
      {"calls", limits.calls},
      {"queue", limits.queue, 0},
  });
  std::vector<std::string_view> keys;
  keys.reserve(settings.size());
  for (const Setting& setting : settings) keys.emplace_back(setting.key);
  KERF_RETURN_IF_ERROR(CheckKeys(object, keys));
  for (const Setting& setting : settings) KERF_RETURN_IF_ERROR(Apply(object, setting));
  return absl::OkStatus();
}

absl::StatusOr<Config::Backend> ParseBackend(const Json& entry,
                                             const std::filesystem::path& folder) {
  KERF_RETURN_IF_ERROR(CheckKeys(entry, {"name", "payload", "op_types", "dtypes", "fixed_shapes",
                                         "max_graph_bytes", "library", "layout", "in_process"}));
  const Json name = entry.value("name", Json());
  if (!name.is_string()) return Invalid("it needs a \"name\"");
  Config::Backend backend{.name = name.get<std::string>()};
  KERF_RETURN_IF_ERROR(CheckId("its name", backend.name));
  KERF_RETURN_IF_ERROR(ParseLibrary(entry, folder, backend));
  BackendTraits& traits = backend.traits;

  const Json payload = entry.value("payload", Json("onnx"));
  if (payload != "onnx" && payload != "netdef")
    return Invalid(R"("payload" must be "onnx" or "netdef")");
  traits.format = payload == "onnx" ? ModelFormat::kOnnx : ModelFormat::kNetDef;
  KERF_ASSIGN_OR_RETURN(traits.fixed_shapes, Switch(entry, "fixed_shapes", false));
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

}  // namespace

absl::StatusOr<Config> ParseConfig(std::string_view text, const std::filesystem::path& folder) {
  KERF_ASSIGN_OR_RETURN(const Json json, ParseJson(text));
  KERF_RETURN_IF_ERROR(CheckKeys(json, {"backends", "limits", "retention_seconds",
                                        "keepalive_seconds", "sync_seconds", "log_runs"}));
  Config config{.text = std::string(text), .folder = folder};
  KERF_RETURN_IF_ERROR(
      Within("limits", ParseLimits(json.value("limits", Json::object()), config.limits)));
  KERF_RETURN_IF_ERROR(
      Apply(json, {"retention_seconds", config.retention_seconds, 0, kMostSeconds}));
  KERF_RETURN_IF_ERROR(Apply(json, {"keepalive_seconds", config.keepalive_seconds, 1, 86'400}));
  KERF_RETURN_IF_ERROR(Apply(json, {"sync_seconds", config.sync_seconds, 1, 86'400}));
  KERF_ASSIGN_OR_RETURN(config.log_runs, Switch(json, "log_runs", false));
  if (!json.contains("backends")) return config;
  const Json& entries = json["backends"];
  if (!entries.is_array() || entries.empty() || entries.size() > kMaxBackends) {
    return Invalid("\"backends\" must be a list of 1 to %d objects", kMaxBackends);
  }
  config.backends.clear();
  for (const Json& entry : entries) {
    absl::StatusOr<Config::Backend> backend = ParseBackend(entry, folder);
    if (!backend.ok())
      return Within(absl::StrCat("backend ", config.backends.size()), backend.status());
    if (std::ranges::count(config.backends, backend->name, &Config::Backend::name) > 0) {
      return Invalid("two backends are called %s", Quote(backend->name));
    }
    config.backends.push_back(*std::move(backend));
  }
  return config;
}

std::filesystem::path BundledFile(const char* name) {
  std::error_code error;  // Loading the file will fail, and name it.
  return std::filesystem::read_symlink("/proc/self/exe", error).parent_path().parent_path() / name;
}

absl::StatusOr<Config> ReadConfig(const std::filesystem::path& path) {
  KERF_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  absl::StatusOr<Config> config = ParseConfig(text, std::filesystem::absolute(path).parent_path());
  if (!config.ok()) return Within(Quote(path.string()), config.status());
  return config;
}

}  // namespace kerf
