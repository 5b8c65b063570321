#pragma once

#include <condition_variable>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "server/compile/compiler.h"

namespace kerf {

// A whole ONNX model whose weights are marked by their digests.
struct MarkedModel {
  std::string bytes;
  std::vector<Digest> weights;
};

// kerfd's way to a linked model: from its disk, from the bucket, or by one compile for all the
// callers and replicas that want it. Thread-safe.
class SharedLinker {
 public:
  struct Job {
    const Digest& source;
    LinkOptions options;
    const std::string& model_id;
    const Store& store;
    const std::string& tenant;
    // Called only for a compile.
    std::function<absl::StatusOr<MarkedModel>()> read_source;
  };

  // All three must outlive it.
  SharedLinker(const Config& config, Compiler& compiler, Metrics& metrics)
      : limits_(config.limits), compiler_(compiler), metrics_(metrics) {}

  // Its parts are then on disk, and were whole a moment ago.
  absl::StatusOr<Manifest> Obtain(const Job& job, const Cancelled& cancelled) KERF_EXCLUDES(mutex_);

 private:
  absl::StatusOr<Manifest> FetchOrCompile(const Job& job, const ArtifactId& id,
                                          const Cancelled& cancelled);

  const ServerLimits& limits_;
  Compiler& compiler_;
  Metrics& metrics_;
  Mutex mutex_;
  std::condition_variable_any ended_;
  // Each is a tenant and an artifact's name.
  std::set<std::pair<std::string, std::string>> in_progress_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf
