#include "server/common/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>
#include <unistd.h>

#include <array>
#include <span>
#include <utility>

#include "base/mutex.h"
#include "server/common/process_usage.h"

namespace kerf {
namespace {

using prometheus::Counter;
using prometheus::Gauge;
using prometheus::Histogram;
using Values = std::span<const std::string_view>;

constexpr auto kMethods = std::to_array<std::string_view>({"Transform",
                                                           "FinishTransform",
                                                           "FindMissingWeights",
                                                           "UploadWeights",
                                                           "AcquireGraph",
                                                           "ListGraphs",
                                                           "ListBackends",
                                                           "Link",
                                                           "FetchFile",
                                                           "DeleteModel",
                                                           "CollectGarbage",
                                                           "ServerLive",
                                                           "ServerReady",
                                                           "ServerMetadata",
                                                           "ModelReady",
                                                           "ModelMetadata",
                                                           "ModelInfer",
                                                           "ModelConfig",
                                                           "ModelStatistics",
                                                           "RepositoryIndex",
                                                           "CheckPartitions",
                                                           "ListModels",
                                                           "Promote",
                                                           "Rollback",
                                                           "DeleteRevision"});
constexpr auto kPasses =
    std::to_array<std::string_view>({"import", "shapes", "place", "cut", "label", "export"});
constexpr auto kQueues = std::to_array<std::string_view>({"runs", "transforms", "compiles"});
constexpr auto kTiers = std::to_array<std::string_view>({"memory", "disk", "bucket"});
constexpr auto kSources = std::to_array<std::string_view>({"compile", "disk", "bucket"});
constexpr auto kCauses =
    std::to_array<std::string_view>({"new", "graph", "bound", "weight", "backend", "cpu", "link"});
constexpr auto kOperations =
    std::to_array<std::string_view>({"list", "stat", "read", "write", "remove"});
constexpr auto kExits = std::to_array<std::string_view>({"crash", "hang", "memory", "signal"});
constexpr size_t kCodes = static_cast<size_t>(absl::StatusCode::kUnauthenticated) + 1;

// The series of one metric, by the value of its one label.
template <typename T>
using By = std::map<std::string_view, T*>;

// Registers metrics, each with all its series.
class Exporter {
 public:
  template <typename T>
  prometheus::Family<T>& Family(const std::string& name, const std::string& help) {
    return prometheus::detail::Builder<T>().Name(name).Help(help).Register(registry_);
  }

  template <typename T>
  T& One(const std::string& name, const std::string& help) {
    return Add(Family<T>(name, help), {});
  }

  template <typename T>
  By<T> Each(const std::string& label, Values values, const std::string& name,
             const std::string& help) {
    prometheus::Family<T>& family = Family<T>(name, help);
    By<T> series;
    for (const std::string_view value : values)
      series[value] = &Add(family, {{label, std::string(value)}});
    return series;
  }

  std::string Render() const { return prometheus::TextSerializer().Serialize(registry_.Collect()); }

  template <typename T>
  static T& Add(prometheus::Family<T>& family, const prometheus::Labels& labels) {
    return family.Add(labels);
  }
  static Histogram& Add(prometheus::Family<Histogram>& family, const prometheus::Labels& labels) {
    return family.Add(
        labels, Histogram::BucketBoundaries{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01,
                                            0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600});
  }

 private:
  prometheus::Registry registry_;
};

// Models past the limit share the series whose labels are empty. Thread-safe.
class ModelSeries {
 public:
  ModelSeries(Exporter& exporter, int64_t most_models)
      : most_models_(most_models),
        times_(exporter.Family<Histogram>(
            "kerf_model_call_duration_seconds",
            "Time of a model's runs that have succeeded, as callers see it.")),
        failures_(exporter.Family<Counter>("kerf_model_failures_total",
                                           "A model's runs that have failed.")) {}

  void Count(const std::string& tenant, const std::string& model_id, bool succeeded,
             double seconds) {
    if (most_models_ == 0) return;
    Key key(tenant, model_id);
    const MutexLock lock(mutex_);
    if (!models_.contains(key) &&
        std::cmp_greater_equal(models_.size() - models_.count(Key()), most_models_))
      key = {};
    const auto [model, is_new] = models_.try_emplace(key);
    if (is_new) {
      const prometheus::Labels labels = {{"tenant", key.first}, {"model", key.second}};
      model->second = {&Exporter::Add(times_, labels), &failures_.Add(labels)};
    }
    succeeded ? model->second.time->Observe(seconds) : model->second.failures->Increment();
  }

  void Forget(const std::string& tenant, const std::string& model_id) {
    const MutexLock lock(mutex_);
    const auto model = models_.extract({tenant, model_id});
    if (!model) return;
    times_.Remove(model.mapped().time);
    failures_.Remove(model.mapped().failures);
  }

 private:
  using Key = std::pair<std::string, std::string>;
  struct OfModel {
    Histogram* time = nullptr;
    Counter* failures = nullptr;
  };

  const int64_t most_models_;
  prometheus::Family<Histogram>& times_;
  prometheus::Family<Counter>& failures_;
  Mutex mutex_;
  std::map<Key, OfModel> models_ KERF_GUARDED_BY(mutex_);
};

void Set(Gauge& gauge, int64_t value) { gauge.Set(static_cast<double>(value)); }

// For a total that something else keeps.
void Advance(Counter& counter, double total) { counter.Increment(total - counter.Value()); }

}  // namespace

struct Metrics::Series : Exporter {
  explicit Series(int64_t most_models) : models(*this, most_models) {
    Family<Gauge>("kerf_build_info", "Always 1.").Add({{"version", KERF_VERSION}}).Set(1);
    One<Gauge>("process_start_time_seconds", "When the process started.").SetToCurrentTime();
    auto& family = Family<Counter>("kerf_calls_total", "Calls that have been answered.");
    for (const std::string_view method : kMethods) {
      for (size_t code = 0; code < kCodes; ++code) {
        calls[method][code] =
            &family.Add({{"method", std::string(method)},
                         {"code", absl::StatusCodeToString(static_cast<absl::StatusCode>(code))}});
      }
    }
  }

  ModelSeries models;
  prometheus::Family<Gauge>& backends = Family<Gauge>("kerf_backend_info", "Always 1.");
  Counter& cpu_time = One<Counter>("process_cpu_seconds_total", "CPU time, without the workers'.");
  Gauge& process_memory = One<Gauge>("process_resident_memory_bytes", "Memory of the process.");
  Counter& child_cpu_time =
      One<Counter>("kerf_child_cpu_seconds_total", "CPU time of the workers and runners.");
  Gauge& child_memory = One<Gauge>("kerf_child_resident_memory_bytes",
                                   "The sum of the workers' and runners' resident memory.");
  Gauge& runners = One<Gauge>("kerf_runners", "Processes that hold graphs.");
  By<Counter> runner_exits =
      Each<Counter>("cause", kExits, "kerf_runner_exits_total", "Runners that were lost.");
  Counter& retried =
      One<Counter>("kerf_run_retries_total", "Runs that the server has started again.");
  Gauge& quarantined = One<Gauge>("kerf_quarantined_graphs", "Graphs whose runs are refused.");

  std::map<std::string_view, std::array<Counter*, kCodes>> calls;
  By<Histogram> call_time =
      Each<Histogram>("method", kMethods, "kerf_call_duration_seconds", "Time to answer a call.");
  By<Histogram> pass_time =
      Each<Histogram>("pass", kPasses, "kerf_pass_duration_seconds", "Time of a transform's pass.");
  Histogram& run_time =
      One<Histogram>("kerf_run_duration_seconds", "Time of a run in its backend.");
  Histogram& batch_size =
      Family<Histogram>("kerf_batch_requests", "Requests that a run has joined.")
          .Add({}, Histogram::BucketBoundaries{1, 2, 4, 8, 16, 32, 64, 128, 256});
  Counter& batch_splits =
      One<Counter>("kerf_batch_splits_total", "Joined runs that failed, and were run apart.");
  Counter& batch_stops = One<Counter>("kerf_batch_stops_total",
                                      "Times that joining stopped for a graph, for lack of gain.");
  By<Histogram> queue_time = Each<Histogram>("queue", kQueues, "kerf_queue_duration_seconds",
                                             "Time spent waiting for a turn.");
  By<Gauge> waiting = Each<Gauge>("queue", kQueues, "kerf_queue_length", "Waiting for a turn now.");

  By<Counter> hits =
      Each<Counter>("tier", kTiers, "kerf_cache_hits_total", "Graphs that a tier had.");
  By<Counter> misses =
      Each<Counter>("tier", kTiers, "kerf_cache_misses_total", "Graphs that a tier lacked.");
  By<Counter> causes = Each<Counter>("cause", kCauses, "kerf_cache_miss_causes_total",
                                     "Graphs that all tiers lacked, by what had changed.");
  Counter& compiles = One<Counter>("kerf_graph_compiles_total", "Graphs compiled.");
  Counter& loads = One<Counter>("kerf_graph_loads_total", "Graphs loaded from saved artifacts.");
  By<Histogram> build_time = Each<Histogram>(
      "source", kSources, "kerf_graph_build_duration_seconds", "Time to get a graph into memory.");
  Counter& evictions = One<Counter>("kerf_graph_evictions_total", "Graphs freed to make room.");
  Gauge& graphs = One<Gauge>("kerf_graphs", "Compiled graphs in memory.");
  Gauge& leases = One<Gauge>("kerf_graph_leases", "Open leases on graphs.");

  Gauge& resident =
      One<Gauge>("kerf_resident_bytes", "Memory of the graphs, as the budget counts it.");
  Gauge& memory_budget = One<Gauge>("kerf_resident_limit_bytes", "limits.graph_memory_bytes.");
  Gauge& shared = One<Gauge>("kerf_shared_bytes", "Memory that is saved by sharing.");
  Gauge& stored = One<Gauge>("kerf_stored_bytes", "Files in the store.");
  Gauge& store_budget = One<Gauge>("kerf_stored_limit_bytes", "limits.store_bytes.");
  Counter& uploaded = One<Counter>("kerf_uploaded_bytes_total", "Bytes of weights received.");
  Counter& fetched = One<Counter>("kerf_fetched_bytes_total", "Bytes of parts and weights sent.");

  By<Histogram> bucket_time =
      Each<Histogram>("operation", kOperations, "kerf_bucket_request_duration_seconds",
                      "Time of a request to the bucket, with its retries, pages or parts.");
  By<Counter> bucket_failures = Each<Counter>(
      "operation", kOperations, "kerf_bucket_failures_total", "Requests that the bucket failed.");
  By<Counter> bucket_bytes = Each<Counter>("operation", kOperations, "kerf_bucket_bytes_total",
                                           "Bytes of objects sent or received.");
};

Metrics::Metrics(int64_t most_models) : series_(std::make_unique<Series>(most_models)) {}
Metrics::~Metrics() = default;

std::string_view Metrics::SourceName(std::optional<Tier> found_in) {
  return found_in ? kTiers[static_cast<size_t>(*found_in)] : kSources[0];
}

void Metrics::NoteBackend(const std::string& name, const std::string& version) {
  series_->backends.Add({{"backend", name}, {"version", version}}).Set(1);
}

void Metrics::CountCall(std::string_view method, absl::StatusCode code, double seconds) {
  series_->calls.at(method).at(static_cast<size_t>(code))->Increment();
  series_->call_time.at(method)->Observe(seconds);
}

void Metrics::CountModelCall(const std::string& tenant, const std::string& model_id, bool succeeded,
                             double seconds) {
  series_->models.Count(tenant, model_id, succeeded, seconds);
}

void Metrics::ForgetModel(const std::string& tenant, const std::string& model_id) {
  series_->models.Forget(tenant, model_id);
}

void Metrics::ObservePass(std::string_view pass, double seconds) {
  series_->pass_time.at(pass)->Observe(seconds);
}

void Metrics::ObserveRun(double seconds, size_t requests) {
  series_->run_time.Observe(seconds);
  series_->batch_size.Observe(static_cast<double>(requests));
}

void Metrics::CountBatchSplit() { series_->batch_splits.Increment(); }

void Metrics::CountBatchStop() { series_->batch_stops.Increment(); }

void Metrics::CountRunnerExit(std::string_view cause) {
  series_->runner_exits.at(cause)->Increment();
}

void Metrics::CountRetriedRun() { series_->retried.Increment(); }

std::function<void(double)> Metrics::QueueObserver(std::string_view queue) {
  return std::bind_front(&Histogram::Observe, series_->queue_time.at(queue));
}

void Metrics::CountLookup(Tier tier, bool hit) {
  (hit ? series_->hits : series_->misses).at(kTiers[static_cast<size_t>(tier)])->Increment();
}

void Metrics::CountCompile(std::string_view cause) {
  series_->compiles.Increment();
  series_->causes.at(cause)->Increment();
}

void Metrics::ObserveBuild(std::optional<Tier> found_in, double seconds) {
  if (found_in) series_->loads.Increment();
  series_->build_time.at(SourceName(found_in))->Observe(seconds);
}

void Metrics::CountUpload(size_t bytes) { series_->uploaded.Increment(static_cast<double>(bytes)); }

void Metrics::CountFetch(size_t bytes) { series_->fetched.Increment(static_cast<double>(bytes)); }

void Metrics::CountBucketRequest(std::string_view operation, bool failed, size_t bytes,
                                 double seconds) {
  series_->bucket_time.at(operation)->Observe(seconds);
  if (failed) series_->bucket_failures.at(operation)->Increment();
  series_->bucket_bytes.at(operation)->Increment(static_cast<double>(bytes));
}

std::string Metrics::Render(const Levels& levels) {
  Series& series = *series_;
  Set(series.graphs, levels.graphs);
  Set(series.leases, levels.leases);
  Set(series.resident, levels.graph_bytes);
  Advance(series.evictions, static_cast<double>(levels.evictions));
  Set(series.memory_budget, levels.memory_budget);
  Set(series.shared, levels.shared_bytes);
  Set(series.stored, levels.stored_bytes);
  Set(series.store_budget, levels.store_budget);
  for (const auto& [queue, length] : levels.waiting) Set(*series.waiting.at(queue), length);
  Set(series.runners, levels.runners);
  Set(series.quarantined, levels.quarantined);
  Advance(series.cpu_time, CpuSecondsOf(getpid()));
  Set(series.process_memory, MemoryUsage::Of(getpid()).resident_bytes);
  Advance(series.child_cpu_time, levels.child_cpu_seconds);
  Set(series.child_memory, levels.child_resident_bytes);
  return series.Render();
}

}  // namespace kerf
