#include "server/service.h"

#include "core/base/status.h"
#include "server/log.h"

namespace kerf {
namespace {

void LogFailureOf(const std::function<absl::Status()>& chore) {
  try {
    if (const absl::Status status = chore(); !status.ok())
      Log("upkeep_failed", {{"error", status.ToString()}});
  } catch (const std::exception& error) {
    Log("upkeep_failed", {{"error", error.what()}});
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Service>> Service::Open(const ServiceOptions& options) {
  KERF_ASSIGN_OR_RETURN(Config config,
                        options.config.empty() ? Config() : ReadConfig(options.config));
  std::unique_ptr<Service> service(new Service(std::move(config), options));
  KERF_RETURN_IF_ERROR(service->access.Reload());
  KERF_ASSIGN_OR_RETURN(service->engines_, Engines::Load(service->config, service->metrics));
  KERF_ASSIGN_OR_RETURN(std::filesystem::path root,
                        options.store.empty() ? Volume::DefaultRoot() : options.store);
  KERF_ASSIGN_OR_RETURN(service->volume_,
                        Volume::Open(std::move(root), service->limits().store_bytes));
  if (options.embedded) return service;
  KERF_RETURN_IF_ERROR(Store(*service->volume_).Prepare());
  service->volume_->Measure();
  return service;
}

Service::~Service() {
  if (engines_) engines_->Stop();
}

absl::StatusOr<Catalog*> Service::CatalogOf(const std::string& tenant) {
  Catalog* catalog = nullptr;
  {
    const MutexLock lock(mutex_);
    const auto [entry, is_new] = catalogs_.try_emplace(
        tenant, tenant, Catalog::Shared{config, *volume_, *engines_, graphs_, runs_});
    catalog = &entry->second;
    // A command reads the records only when it is asked for them.
    if (!is_new || embedded) return catalog;
  }
  KERF_RETURN_IF_ERROR(catalog->registry().Refresh());
  return catalog;
}

void Service::Tend() {
  constexpr std::chrono::seconds kLongestIdle(1);
  engines_->RetireWorkers(kLongestIdle);
  planners.Retire(kLongestIdle);
  LogFailureOf([this] {
    volume_->CleanScratch();
    return access.Reload();
  });
  std::vector<Catalog*> catalogs;
  {
    const MutexLock lock(mutex_);
    for (auto& [tenant, catalog] : catalogs_) catalogs.push_back(&catalog);
  }
  for (Catalog* catalog : catalogs) LogFailureOf([catalog] { return catalog->Tend(); });
}

std::string Service::RenderMetrics() {
  const GraphCache::Totals totals = graphs_.totals();
  return metrics.Render(
      {totals.graphs, totals.leases, totals.bytes, totals.evictions, volume_->bytes()});
}

}  // namespace kerf
