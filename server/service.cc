#include "server/service.h"

#include "backends/onnxifi/loader.h"
#include "core/base/status.h"
#include "server/config.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

// Programs are in bin/ and libraries in lib/kerf/, wherever the tree is.
absl::StatusOr<fs::path> BundledBackend() {
  std::error_code error;
  const fs::path program = fs::read_symlink("/proc/self/exe", error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot find this program's folder");
  return program.parent_path().parent_path() / "lib/kerf/libkerf_ort_backend.so";
}

}  // namespace

absl::StatusOr<std::unique_ptr<Service>> Service::Open(const ServiceOptions& options) {
  KERF_ASSIGN_OR_RETURN(const fs::path library, BundledBackend());
  std::vector<std::unique_ptr<Engine>> engines;
  KERF_ASSIGN_OR_RETURN(const Config config,
                        options.config.empty() ? Config() : ReadConfig(options.config));
  for (const auto& [name, traits] : config.backends) {
    KERF_ASSIGN_OR_RETURN(engines.emplace_back(),
                          onnxifi::LoadEngine(name, library, onnxifi::Layout::kFoxi, traits));
  }
  KERF_ASSIGN_OR_RETURN(fs::path root,
                        options.store.empty() ? Store::DefaultRoot() : options.store);
  KERF_ASSIGN_OR_RETURN(Store store, Store::Open(std::move(root)));
  if (!options.embedded) KERF_RETURN_IF_ERROR(store.Prepare());
  return std::make_unique<Service>(std::move(engines), std::move(store), options.embedded);
}

std::string Service::RenderMetrics() {
  return metrics.Render({catalog.graphs().CompiledCount(), catalog.graphs().LeaseCount()});
}

}  // namespace kerf
