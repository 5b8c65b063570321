#pragma once

#include <atomic>
#include <filesystem>
#include <map>
#include <memory>

#include "server/access.h"
#include "server/catalog.h"
#include "server/repeater.h"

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
  // a transform compiles nothing, and registers only what it was given weights to hold.
  bool embedded = false;
};

// All that the RPC handlers work on. Thread-safe.
class Service {
 public:
  // Loads the backends and opens the store.
  static absl::StatusOr<std::unique_ptr<Service>> Open(const ServiceOptions& options);
  // Cancels the compiles that are running.
  ~Service();

  // Reads the tenant's records at its first use.
  absl::StatusOr<Catalog*> CatalogOf(const std::string& tenant) KERF_EXCLUDES(mutex_);

  // The upkeep of a daemon, for about every second.
  void Tend() KERF_EXCLUDES(mutex_);

  std::string RenderMetrics() KERF_EXCLUDES(mutex_);

  const ServerLimits& limits() const { return config.limits; }
  std::span<const Backend* const> backends() const { return engines_->backends(); }

  const Config config;
  const bool embedded;
  Metrics metrics;
  Access access;
  Gate calls{"calls", config.limits.calls, 0};
  Gate transforms{"transforms", config.limits.transforms, config.limits.queue,
                  metrics.QueueObserver("transforms")};
  WorkerPool planners{config.limits.transforms, 0};  // For those that have passed that gate.
  std::atomic<bool> ready = false;

 private:
  Service(Config config, const ServiceOptions& options)
      : config(std::move(config)), embedded(options.embedded), access(options.tokens) {}

  absl::Status OpenStore(const ServiceOptions& options);
  std::vector<Catalog*> Catalogs() KERF_EXCLUDES(mutex_);

  Gate runs_{"runs", config.limits.runs, config.limits.queue, metrics.QueueObserver("runs")};
  std::unique_ptr<Bucket> bucket_;
  std::unique_ptr<Volume> volume_;
  std::unique_ptr<Engines> engines_;
  Mutex mutex_;
  std::map<std::string, Catalog> catalogs_ KERF_GUARDED_BY(mutex_);
  // These two are last, since their threads use all of the above.
  GraphCache graphs_{config.limits.graph_memory_bytes};
  std::unique_ptr<Repeater> follower_;
};

}  // namespace kerf
