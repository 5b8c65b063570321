#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/onnxifi/library.h"
#include "backends/resources.h"
#include "base/limits.h"
#include "core/backend.h"

namespace kerf {

// docs/operations.md describes each.
struct ServerLimits : Limits {
  int64_t memory_bytes = UsableMemory();
  int64_t graph_memory_bytes = UsableMemory() / 2;
  int64_t store_bytes = int64_t{100} << 30;
  int64_t compile_seconds = 600;
  int64_t compile_memory_bytes = UsableMemory() / 2;
  int64_t run_seconds = 600;
  int64_t run_memory_bytes = UsableMemory() / 4;
  // How many of each can be in progress.
  int64_t compiles = std::max(UsableCpus(), 4);
  int64_t transforms = std::max(UsableCpus(), 4);
  int64_t runs = int64_t{4} * UsableCpus();
  int64_t calls = 1024;
  // How many of a tenant's compiles, transforms or runs can wait.
  int64_t queue = 256;
};

struct Config {
  struct Backend {
    std::string name;
    BackendTraits traits;
    std::filesystem::path library;
    onnxifi::Layout layout = onnxifi::Layout::kFoxi;
    // For kerfConfigureFunction, or empty.
    std::string options;
  };

  // By the names of the tenants that have their own.
  struct TenantLimits {
    std::map<std::string, int64_t> graph_memory_bytes;
    std::map<std::string, int64_t> store_bytes;
    std::map<std::string, int64_t> queue;
  };

  // In order of priority.
  std::vector<Backend> backends;
  ServerLimits limits;
  TenantLimits tenants;
  // 0 keeps versions until they are deleted.
  int64_t retention_seconds = 0;
  int64_t keepalive_seconds = 20;
  int64_t sync_seconds = 10;
  int64_t quarantine_seconds = 30;
  bool log_runs = false;
  bool batching = true;
  // How many models get metrics of their own.
  int64_t model_metrics = 0;

  // What it was parsed from.
  std::string text;
  std::filesystem::path folder;
};

// Paths in `text` start from `folder`.
absl::StatusOr<Config> ParseConfig(std::string_view text, const std::filesystem::path& folder);
// Reads a JSON file, or gives the defaults for an empty path. Errors name the file and the key.
absl::StatusOr<Config> ReadConfig(const std::filesystem::path& path);

}  // namespace kerf
