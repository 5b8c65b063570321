#pragma once

#include <map>
#include <memory>

#include "server/worker/backend_set.h"
#include "server/worker/lane.h"

// What a worker does with executables: worker.proto says what each call is for.
namespace kerf::executables {

absl::Status Compile(BackendSet& backends, const worker::v1::Request::Compile& call,
                     worker::v1::Response& response);
absl::Status Measure(BackendSet& backends, const worker::v1::Source& source,
                     worker::v1::Response& response);

// The onnxGraph handles that a runner holds. Thread-safe.
class Table {
 public:
  absl::Status Load(BackendSet& backends, const worker::v1::Source& source,
                    worker::v1::Response& response) KERF_EXCLUDES(mutex_);
  absl::Status Run(const worker::v1::RunRequest& request, std::span<const TensorView> inputs,
                   const RunControl& control, Lane& lane, worker::v1::RunResponse& response)
      KERF_EXCLUDES(mutex_);
  void Release(uint64_t id) KERF_EXCLUDES(mutex_);

 private:
  Mutex mutex_;
  uint64_t last_id_ KERF_GUARDED_BY(mutex_) = 0;
  std::map<uint64_t, std::shared_ptr<const CompiledGraph>> graphs_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf::executables
