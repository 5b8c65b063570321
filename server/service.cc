#include "server/service.h"

#include "base/status.h"
#include "server/log.h"
#include "server/open_bucket.h"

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
  for (const Backend* backend : service->backends())
    service->metrics.NoteBackend(backend->name(), backend->version());
  KERF_RETURN_IF_ERROR(service->OpenStore(options));
  return service;
}

absl::Status Service::OpenStore(const ServiceOptions& options) {
  std::optional<BucketAddress> address;
  if (!options.remote_store.empty()) {
    KERF_ASSIGN_OR_RETURN(address,
                          ParseBucketAddress(options.remote_store, options.remote_endpoint));
  }
  KERF_ASSIGN_OR_RETURN(std::filesystem::path root,
                        options.store.empty() ? Volume::DefaultRoot() : options.store);
  // Commands without a server use the default store itself.
  if (address && options.store.empty()) root += "-" + Digest::Of(address->ToString()).Short();
  KERF_ASSIGN_OR_RETURN(volume_, Volume::Open(std::move(root), limits().store_bytes,
                                              address ? address->ToString() : ""));
  if (embedded) return absl::OkStatus();
  if (address) {
    KERF_ASSIGN_OR_RETURN(bucket_, OpenBucket(*address, metrics));
    // Only a replica with a cache is of use without its bucket.
    if (!volume_->exists()) KERF_RETURN_IF_ERROR(Remote(*bucket_, "").Probe());
    follower_ = std::make_unique<Repeater>(std::chrono::seconds(config.sync_seconds), [this] {
      for (Catalog* catalog : Catalogs())
        LogFailureOf([catalog] { return catalog->FollowBucket(); });
    });
  }
  KERF_RETURN_IF_ERROR(Store(*volume_).Prepare());
  volume_->Measure();
  return absl::OkStatus();
}

Service::~Service() {
  if (engines_) engines_->Stop();
}

absl::StatusOr<Catalog*> Service::CatalogOf(const std::string& tenant) {
  Catalog* catalog = nullptr;
  {
    const MutexLock lock(mutex_);
    const auto [entry, is_new] = catalogs_.try_emplace(
        tenant, tenant,
        Catalog::Shared{config, *volume_, *engines_, graphs_, runs_, metrics, bucket_.get()});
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
  for (Catalog* catalog : Catalogs()) LogFailureOf([catalog] { return catalog->Tend(); });
}

std::vector<Catalog*> Service::Catalogs() {
  std::vector<Catalog*> catalogs;
  const MutexLock lock(mutex_);
  catalogs.reserve(catalogs_.size());
  for (auto& [tenant, catalog] : catalogs_) catalogs.push_back(&catalog);
  return catalogs;
}

std::string Service::RenderMetrics() {
  Metrics::Levels levels{.cache = graphs_.totals(),
                         .memory_budget = limits().graph_memory_bytes,
                         .stored_bytes = volume_->bytes(),
                         .store_budget = volume_->budget(),
                         .waiting = {{"runs", runs_.waiting()},
                                     {"transforms", transforms.waiting()},
                                     {"compiles", engines_->waiting()}}};
  for (const Catalog* catalog : Catalogs()) levels.shared_bytes += catalog->SharedBytes();
  return metrics.Render(levels);
}

}  // namespace kerf
