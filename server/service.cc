#include "server/service.h"

#include <algorithm>

#include "base/status.h"
#include "server/common/log.h"
#include "server/store/bucket_record_store.h"
#include "server/store/open_bucket.h"
#include "server/worker/programs.h"

namespace kerf {
namespace {

using std::chrono::seconds;

constexpr seconds kLongestIdleWorker(60);
// How long after a start the clients get to take their leases again.
constexpr seconds kLeastStartUp(5);
constexpr seconds kMostStartUp(600);

}  // namespace

Service::Service(Config config, const ServiceOptions& options)
    : config(std::move(config)),
      embedded(options.embedded),
      metrics(this->config.model_metrics),
      access(options.tokens),
      workers_(PooledWorker(this->config), seconds(limits().compile_seconds)),
      planner_(this->config, workers_, metrics) {}

absl::StatusOr<std::unique_ptr<Service>> Service::Open(const ServiceOptions& options) {
  KERF_ASSIGN_OR_RETURN(Config config, ReadConfig(options.config));
  std::unique_ptr<Service> service(new Service(std::move(config), options));
  KERF_RETURN_IF_ERROR(service->access.Reload());
  if (!options.embedded) {
    KERF_ASSIGN_OR_RETURN(service->tracer_, tracing::OpenTracer());
  }
  KERF_ASSIGN_OR_RETURN(service->backends_, DescribeBackends(service->config, service->workers_,
                                                             /*warm_up=*/!options.embedded));
  for (const BackendInfo& backend : service->backends_)
    service->metrics.NoteBackend(backend.name, backend.version);
  KERF_RETURN_IF_ERROR(service->OpenStore(options));
  KERF_RETURN_IF_ERROR(service->StartRuntime());
  if (options.embedded) return service;
  KERF_RETURN_IF_ERROR(service->TenantNamed("").names().Refresh());
  KERF_RETURN_IF_ERROR(service->runtime_->WarmUp());
  service->StartUpkeep();
  if (const int64_t limit = service->limits().memory_bytes; limit > 0)
    service->memory_guard_.emplace(limit);
  return service;
}

Service::~Service() {
  workers_.Stop();
  if (runtime_) runtime_->Stop();
  upkeep_.clear();
  // A load that makes room in the store reaches the runtime through its tenant.
  if (runtime_) runtime_->graphs().WaitForLoads();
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
  for (const auto& [tenant, bytes] : config.tenants.store_bytes)
    volume_->SetBudget(Volume::TenantId(tenant), bytes);
  if (embedded) {
    // A command needs one only to try out --pad.
    watcher_ = Watcher::Create().value_or(nullptr);
    return absl::OkStatus();
  }
  KERF_ASSIGN_OR_RETURN(watcher_, Watcher::Create());
  journal_ = std::make_unique<ChangeJournal>();
  if (address) {
    KERF_ASSIGN_OR_RETURN(bucket_, OpenBucket(*address, metrics));
    // Only a replica with a cache is of use without its bucket.
    if (!volume_->exists()) KERF_RETURN_IF_ERROR(Remote(*bucket_, "").Probe());
  }
  const Store store(*volume_);
  KERF_RETURN_IF_ERROR(store.Prepare());
  volume_->Measure();
  return watcher_->Watch(store.Folder(Store::kParts)).status();
}

absl::Status Service::StartRuntime() {
  compiler_ = std::make_unique<Compiler>(config, workers_, watcher_.get(), metrics);
  linker_ = std::make_unique<SharedLinker>(config, *compiler_, metrics);
  Runtime::Options options{
      .threads = std::clamp(UsableCpus(), 2, 8),
      .runs = limits().runs,
      .joining_runs = config.batching ? UsableCpus() : 0,
      .queue = {limits().queue, config.tenants.queue},
      .graph_memory_bytes = {limits().graph_memory_bytes, config.tenants.graph_memory_bytes},
      .run_memory_bytes = limits().run_memory_bytes,
      .run_timeout = seconds(limits().run_seconds),
      .load_timeout = seconds(limits().compile_seconds),
      .first_quarantine = seconds(config.quarantine_seconds)};
  for (const BackendInfo& backend : backends_)
    options.backends.push_back({backend.name, RunnerWorker(config, !backend.saves_artifacts)});
  KERF_ASSIGN_OR_RETURN(runtime_, Runtime::Start(std::move(options), metrics));
  return absl::OkStatus();
}

// On threads of their own, so that neither the bucket nor a compile holds up the rest.
void Service::StartUpkeep() {
  upkeep_.emplace_back(seconds(1), [this] {
    workers_.Shrink(kLongestIdleWorker);
    runtime_->Maintain();
    LogFailureOf([this] {
      volume_->CleanScratch();
      return access.Reload();
    });
  });
  upkeep_.emplace_back(SyncInterval(), [this] {
    for (Tenant* tenant : Tenants()) LogFailureOf([tenant] { return tenant->Sync(); });
  });
  upkeep_.emplace_back(SwitchInterval(bucket_ != nullptr), [this] {
    for (Tenant* tenant : Tenants()) tenant->FollowSwitches();
  });
  upkeep_.emplace_back(seconds(config.sync_seconds), [this] {
    for (Tenant* tenant : Tenants()) tenant->FinishRecentPending();
  });
}

seconds Service::SyncInterval() const { return seconds(bucket_ ? config.sync_seconds : 1); }

std::pair<std::unique_ptr<const Store>, std::unique_ptr<RecordStore>> Service::StoresOf(
    const std::string& id) {
  const auto make_room = std::bind_front(&Service::MakeRoom, this, id);
  if (bucket_) {
    auto store = std::make_unique<BucketStore>(*volume_, id, Remote(*bucket_, id), make_room);
    auto records = std::make_unique<BucketRecordStore>(*store);
    return {std::move(store), std::move(records)};
  }
  auto store = std::make_unique<Store>(*volume_, id, make_room);
  auto records = std::make_unique<DiskRecordStore>(*store);
  return {std::move(store), std::move(records)};
}

Tenant& Service::TenantNamed(const std::string& name) {
  const MutexLock lock(mutex_);
  std::unique_ptr<Tenant>& tenant = tenants_[name];
  if (tenant) return *tenant;
  const seconds retention(config.retention_seconds);
  const GarbageCollector::Policy policy{
      retention, SyncInterval(),
      embedded ? seconds(0) : std::clamp(retention, kLeastStartUp, kMostStartUp)};
  auto [store, records] = StoresOf(Volume::TenantId(name));
  tenant =
      std::make_unique<Tenant>(name, std::move(store), std::move(records),
                               Tenant::Shared{config, backends_, *compiler_, *runtime_, metrics,
                                              journal_.get(), policy, /*runs=*/!embedded});
  return *tenant;
}

std::vector<Tenant*> Service::Tenants() {
  std::vector<Tenant*> tenants;
  const MutexLock lock(mutex_);
  tenants.reserve(tenants_.size());
  for (const auto& [name, tenant] : tenants_) tenants.push_back(tenant.get());
  return tenants;
}

void Service::MakeRoom(const std::string& id, int64_t bytes) {
  std::vector<Share> shares;
  std::set<std::string> open;
  for (Tenant* tenant : Tenants()) {
    shares.push_back(tenant->collector().ShareInMakingRoom());
    open.insert(tenant->store().tenant());
  }
  // Those that have not called since the start have nothing in use.
  std::vector<std::unique_ptr<const Store>> idle;
  for (const std::string& other : volume_->Tenants()) {
    if (open.contains(other)) continue;
    shares.push_back({*idle.emplace_back(StoresOf(other).first),
                      {},
                      [](const std::string& /*digest*/) { return false; }});
  }
  const absl::StatusOr<int64_t> freed = kerf::MakeRoom(shares, id, bytes);
  if (!freed.ok()) Log("collection_failed", {{"error", Describe(freed.status())}});
  if (freed.value_or(0) > 0) Log("collected", {{"bytes", std::to_string(*freed)}});
}

absl::Status Service::CheckReady() const {
  return phase == Phase::kStopping ? absl::UnavailableError("it is stopping") : volume_->Probe();
}

std::string Service::RenderMetrics() {
  const ChildProcess::Usage children = ChildProcess::TotalUsage();
  Metrics::Levels levels{
      .child_cpu_seconds = children.cpu_seconds,
      .child_resident_bytes = children.resident_bytes,
      .stored_bytes = volume_->bytes(),
      .store_budget = volume_->budget(),
      .waiting = {{"transforms", planner_.waiting()}, {"compiles", compiler_->waiting()}}};
  runtime_->ReadLevels(levels);
  for (const Tenant* tenant : Tenants()) levels.shared_bytes += tenant->SharedBytes();
  return metrics.Render(levels);
}

}  // namespace kerf
