#include "server/common/config.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/json.h"
#include "base/status.h"
#include "base/text.h"
#include "core/payload.h"
#include "kerf/config/v1/config.pb.h"
#include "server/common/json_schema.h"

// Replaces a default with the file's value, if that has one.
#define KERF_OVERRIDE(target, file, key) \
  (target).key = (file).has_##key() ? (file).key() : (target).key

namespace kerf {
namespace {

constexpr std::string_view kOpenVino = "openvino";

void Override(ServerLimits& limits, const config::v1::Limits& file) {
  KERF_OVERRIDE(limits, file, net_bytes);
  KERF_OVERRIDE(limits, file, run_bytes);
  KERF_OVERRIDE(limits, file, ops);
  KERF_OVERRIDE(limits, file, nesting);
  KERF_OVERRIDE(limits, file, rank);
  KERF_OVERRIDE(limits, file, weight_bytes);
  KERF_OVERRIDE(limits, file, memory_bytes);
  if (limits.memory_bytes > 0) limits.graph_memory_bytes = limits.memory_bytes / 2;
  KERF_OVERRIDE(limits, file, graph_memory_bytes);
  KERF_OVERRIDE(limits, file, store_bytes);
  KERF_OVERRIDE(limits, file, compile_seconds);
  KERF_OVERRIDE(limits, file, compile_memory_bytes);
  KERF_OVERRIDE(limits, file, run_seconds);
  KERF_OVERRIDE(limits, file, run_memory_bytes);
  KERF_OVERRIDE(limits, file, compiles);
  KERF_OVERRIDE(limits, file, transforms);
  KERF_OVERRIDE(limits, file, runs);
  KERF_OVERRIDE(limits, file, calls);
  KERF_OVERRIDE(limits, file, queue);
}

Config::TenantLimits TenantLimitsOf(const config::v1::Config& file) {
  Config::TenantLimits limits;
  for (const auto& [tenant, own] : file.tenants()) {
    if (own.has_graph_memory_bytes()) limits.graph_memory_bytes[tenant] = own.graph_memory_bytes();
    if (own.has_store_bytes()) limits.store_bytes[tenant] = own.store_bytes();
    if (own.has_queue()) limits.queue[tenant] = own.queue();
  }
  return limits;
}

// The backend's library looks for OpenVINO in the same two places.
bool HasOpenVino() {
  return std::ranges::any_of(
      std::array{"../../openvino/libs", "lib/kerf/openvino"}, [](const char* folder) {
        std::error_code error;
        return std::filesystem::exists(BundledFile(folder) / KERF_OPENVINO_LIBRARY, error);
      });
}

// What backends/ort/providers/runtime.h reads.
absl::StatusOr<std::string> RuntimeOptionsOf(const config::v1::Backend& entry,
                                             const std::filesystem::path& folder) {
  if (entry.has_library())
    return Invalid(R"("runtime" and "providers" are for ONNX Runtime, and not for a "library")");
  Json options = {{"runtime", entry.has_runtime() ? folder / entry.runtime() : ""},
                  {"providers", Json::array()}};
  for (const config::v1::Provider& provider : entry.providers()) {
    if (provider.name().empty()) return Invalid("each provider needs a \"name\"");
    options["providers"].push_back(
        {{"name", provider.name()},
         {"library", provider.has_library() ? folder / provider.library() : ""},
         {"options", std::map<std::string, std::string>(provider.options().begin(),
                                                        provider.options().end())}});
  }
  return options.dump(-1, ' ', false, Json::error_handler_t::replace);
}

absl::Status ChooseLibrary(const config::v1::Backend& entry, const std::filesystem::path& folder,
                           Config::Backend& backend) {
  backend.library = BundledFile("lib/kerf/libkerf_ort_backend.so");
  if (entry.has_runtime() || !entry.providers().empty()) {
    KERF_ASSIGN_OR_RETURN(backend.options, RuntimeOptionsOf(entry, folder));
  } else if (entry.has_library()) {
    backend.library = folder / entry.library();
  } else if (entry.name() == kOpenVino) {
    if (!HasOpenVino())
      return Invalid("OpenVINO %s is not installed; install kerf with its extra [openvino]",
                     KERF_OPENVINO_VERSION);
    backend.library = BundledFile("lib/kerf/libkerf_openvino_backend.so");
  }
  return absl::OkStatus();
}

absl::StatusOr<Config::Backend> BackendOf(const config::v1::Backend& entry,
                                          const std::filesystem::path& folder) {
  if (!entry.has_name()) return Invalid("it needs a \"name\"");
  KERF_RETURN_IF_ERROR(CheckId("its name", entry.name()));
  // A wrong guess would crash the library, and nothing in it tells.
  if (entry.has_library() != entry.has_layout())
    return Invalid(R"("library" must be a path, and come with a "layout" of "onnx" or "foxi")");
  Config::Backend backend;
  backend.name = entry.name();
  KERF_RETURN_IF_ERROR(ChooseLibrary(entry, folder, backend));
  if (entry.layout() == "onnx") backend.layout = onnxifi::Layout::kOnnx;
  BackendTraits& traits = backend.traits;
  traits.format = entry.payload() == "netdef" ? ModelFormat::kNetDef : ModelFormat::kOnnx;
  traits.fixed_shapes = entry.fixed_shapes();
  traits.ignores_bounds = !entry.has_library() && traits.format == ModelFormat::kOnnx;
  KERF_OVERRIDE(traits, entry, max_graph_bytes);
  traits.op_types = {entry.op_types().begin(), entry.op_types().end()};
  for (const std::string& name : entry.dtypes()) {
    const std::optional<DType> dtype = DTypeNamed(name);
    if (!dtype) return Invalid("%s is not a dtype, such as float32", Quote(name));
    traits.dtypes.insert(*dtype);
  }
  return backend;
}

}  // namespace

absl::StatusOr<Config> ParseConfig(std::string_view text, const std::filesystem::path& folder) {
  config::v1::Config file;
  KERF_RETURN_IF_ERROR(ParseJsonInto(text, file));
  Config config{.tenants = TenantLimitsOf(file),
                .log_runs = file.log_runs(),
                .text = std::string(text),
                .folder = folder};
  Override(config.limits, file.limits());
  KERF_OVERRIDE(config, file, retention_seconds);
  KERF_OVERRIDE(config, file, keepalive_seconds);
  KERF_OVERRIDE(config, file, sync_seconds);
  KERF_OVERRIDE(config, file, quarantine_seconds);
  KERF_OVERRIDE(config, file, batching);
  KERF_OVERRIDE(config, file, model_metrics);
  const bool finds_openvino = file.backends().empty() && HasOpenVino();
  if (file.backends().empty()) file.add_backends()->set_name("ort");
  if (finds_openvino) file.add_backends()->set_name(kOpenVino);
  if (std::cmp_greater(file.backends_size(), kMaxBackends))
    return Invalid("\"backends\" must be a list of 1 to %d objects", kMaxBackends);
  for (const config::v1::Backend& entry : file.backends()) {
    absl::StatusOr<Config::Backend> backend = BackendOf(entry, folder);
    if (!backend.ok())
      return Within(absl::StrCat("backend ", config.backends.size()), backend.status());
    if (std::ranges::count(config.backends, backend->name, &Config::Backend::name) > 0)
      return Invalid("two backends are called %s", Quote(backend->name));
    config.backends.push_back(*std::move(backend));
  }
  // Installing it must not change what a transform returns.
  config.backends.back().traits.only_by_name = finds_openvino;
  return config;
}

absl::StatusOr<Config> ReadConfig(const std::filesystem::path& path) {
  if (path.empty()) return ParseConfig("{}", {});
  KERF_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  absl::StatusOr<Config> config = ParseConfig(text, std::filesystem::absolute(path).parent_path());
  if (!config.ok()) return Within(Quote(path.string()), config.status());
  return config;
}

}  // namespace kerf
