#pragma once

#include <filesystem>
#include <string>

#include "artifact/manifest.h"
#include "server/common/config.h"
#include "server/store/store.h"
#include "server/worker/pool.h"

namespace kerf {

// Compiles whole models into linked ones, in kerf-linker processes that last as long as this does.
// Thread-safe.
class Linker {
 public:
  struct Job {
    const ArtifactId& id;
    // An ONNX model, and the folder that has its marked weights under their digests.
    const std::string& model;
    std::filesystem::path weights;
    LinkOptions options;
  };

  explicit Linker(const ServerLimits& limits);

  // Leaves the artifact in the store. INVALID_ARGUMENT means that the model is at fault.
  absl::StatusOr<Manifest> Compile(const Job& job, const Store& store,
                                   const Cancelled& cancelled = nullptr);

 private:
  absl::Status Explain(const absl::Status& failure) const;

  const ServerLimits limits_;
  WorkerPool pool_;
};

}  // namespace kerf
