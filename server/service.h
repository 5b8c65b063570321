#pragma once

#include <atomic>
#include <filesystem>
#include <list>
#include <map>
#include <memory>
#include <optional>

#include "server/common/periodic_task.h"
#include "server/link/shared_linker.h"
#include "server/planning/planner.h"
#include "server/rpc/access.h"
#include "server/runtime/memory_guard.h"
#include "server/tenant/tenant.h"
#include "server/tracing/span.h"

namespace kerf {

struct ServiceOptions {
  // Empty for the default.
  std::filesystem::path store;
  // s3://BUCKET/PREFIX, of which the store is then a cache, and the URL of a server other than
  // Amazon's.
  std::string remote_store;
  std::string remote_endpoint;
  // JSON files, or empty.
  std::filesystem::path config;
  std::filesystem::path tokens;
  // Whether the service runs inside a command, for one call. Nobody could use what it compiled, so
  // a transform loads nothing, and registers only what it was given weights to hold.
  bool embedded = false;
};

// All that the RPC handlers work on. Thread-safe.
class Service {
 public:
  enum class Phase : uint8_t {
    kServing,
    kStopping,
    // It is stopping, but another process serves on its sockets.
    kReplaced,
  };

  // Has a worker try the backends, and opens the store.
  static absl::StatusOr<std::unique_ptr<Service>> Open(const ServiceOptions& options);
  // Cancels the compiles that are running.
  ~Service();

  // Never blocks.
  Tenant& TenantNamed(const std::string& name) KERF_EXCLUDES(mutex_);
  std::vector<Tenant*> Tenants() KERF_EXCLUDES(mutex_);
  std::string RenderMetrics() KERF_EXCLUDES(mutex_);
  // Says why callers should go elsewhere, if they should. The text has no path and no name.
  absl::Status CheckReady() const;
  // Never blocks.
  absl::Status CheckMemory() const {
    return memory_guard_ ? memory_guard_->Admit() : absl::OkStatus();
  }

  const ServerLimits& limits() const { return config.limits; }
  const std::filesystem::path& store_folder() const { return volume_->root(); }
  std::span<const BackendInfo> backends() const { return backends_; }
  // Null without traces.
  tracing::Tracer* tracer() const { return tracer_.get(); }
  Planner& planner() { return planner_; }
  SharedLinker& linker() { return *linker_; }
  Runtime& runtime() { return *runtime_; }

  const Config config;
  const bool embedded;
  Metrics metrics;
  Access access;
  std::atomic<Phase> phase = Phase::kServing;

 private:
  Service(Config config, const ServiceOptions& options);

  absl::Status OpenStore(const ServiceOptions& options);
  absl::Status StartRuntime();
  void StartUpkeep();
  std::chrono::seconds SyncInterval() const;
  // `id` is a Volume::TenantId.
  std::pair<std::unique_ptr<const Store>, std::unique_ptr<RecordStore>> StoresOf(
      const std::string& id);
  void MakeRoom(const std::string& id, int64_t bytes);

  // Each uses only those above it, but for the runtime's loads, which use the tenants.
  std::unique_ptr<tracing::Tracer> tracer_;
  std::unique_ptr<Bucket> bucket_;
  std::unique_ptr<Volume> volume_;
  std::unique_ptr<ChangeJournal> journal_;
  std::unique_ptr<Watcher> watcher_;
  WorkerPool workers_;
  std::vector<BackendInfo> backends_;
  Planner planner_;
  std::unique_ptr<Compiler> compiler_;
  std::unique_ptr<SharedLinker> linker_;
  Mutex mutex_;
  std::map<std::string, std::unique_ptr<Tenant>> tenants_ KERF_GUARDED_BY(mutex_);
  std::unique_ptr<Runtime> runtime_;
  std::list<PeriodicTask> upkeep_;
  std::optional<MemoryGuard> memory_guard_;
};

}  // namespace kerf
