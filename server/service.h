#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/engine.h"
#include "server/catalog.h"
#include "server/metrics.h"
#include "server/store.h"

namespace kerf {

struct ServiceOptions {
  // Empty for the default.
  std::filesystem::path store;
  // A JSON file that lists the backends. Empty for the bundled one alone.
  std::filesystem::path config;
  // Whether the service runs inside a command, for one call. Nobody could use what it compiled, so
  // a transform compiles nothing, and registers only what it was given weights to hold.
  bool embedded = false;
};

// All that the RPC handlers work on.
struct Service {
  // Loads the backends and opens the store.
  static absl::StatusOr<std::unique_ptr<Service>> Open(const ServiceOptions& options);

  Service(std::vector<std::unique_ptr<Engine>> engines, Store store, bool embedded)
      : engines(std::move(engines)), store(std::move(store)), embedded(embedded) {}

  std::string RenderMetrics();

  const std::vector<std::unique_ptr<Engine>> engines;
  const Store store;
  const bool embedded;
  Metrics metrics;
  Catalog catalog{store, engines, metrics};
  std::atomic<bool> ready = false;
};

}  // namespace kerf
