#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace kerf {

// The places in which a graph is looked for, in order.
enum class Tier : uint8_t { kMemory, kDisk, kBucket };

// All of kerfd's metrics: see docs/operations.md. Each series but a model's exists from the start,
// so a label's value must be one of those listed in metrics.cc. Thread-safe.
class Metrics {
 public:
  // What is read when the metrics are.
  struct Levels {
    int64_t graphs = 0;
    int64_t leases = 0;
    int64_t evictions = 0;
    int64_t graph_bytes = 0;
    int64_t runners = 0;
    int64_t quarantined = 0;
    double child_cpu_seconds = 0;
    int64_t child_resident_bytes = 0;
    int64_t memory_budget = 0;
    int64_t shared_bytes = 0;
    int64_t stored_bytes = 0;
    int64_t store_budget = 0;
    std::map<std::string_view, int64_t> waiting;  // By queue.
  };

  // The first `most_models` that are called get series of their own.
  explicit Metrics(int64_t most_models = 0);
  ~Metrics();

  // Where a graph came from.
  static std::string_view SourceName(std::optional<Tier> found_in);

  void NoteBackend(const std::string& name, const std::string& version);

  void CountCall(std::string_view method, absl::StatusCode code, double seconds);
  void CountModelCall(const std::string& tenant, const std::string& model_id, bool succeeded,
                      double seconds);
  // Frees its place for another.
  void ForgetModel(const std::string& tenant, const std::string& model_id);
  void ObservePass(std::string_view pass, double seconds);
  void ObserveRun(double seconds, size_t requests);
  void CountBatchSplit();
  void CountBatchStop();
  // Takes the seconds that a caller has waited. Must not outlive this.
  std::function<void(double)> QueueObserver(std::string_view queue);
  void CountRunnerExit(std::string_view cause);
  void CountRetriedRun();

  void CountLookup(Tier tier, bool hit);
  void CountCompile(std::string_view cause);
  void ObserveBuild(std::optional<Tier> found_in, double seconds);

  void CountUpload(size_t bytes);
  void CountFetch(size_t bytes);
  void CountBucketRequest(std::string_view operation, bool failed, size_t bytes, double seconds);

  // In Prometheus's text format.
  std::string Render(const Levels& levels);

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace kerf
