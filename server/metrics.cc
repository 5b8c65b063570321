#include "server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

namespace kerf {

struct Metrics::Families {
  template <typename T>
  prometheus::Family<T>& Add(prometheus::detail::Builder<T> builder, const std::string& name,
                             const std::string& help) {
    return builder.Name(name).Help(help).Register(registry);
  }

  prometheus::Registry registry;
  prometheus::Counter& compiles =
      Add(prometheus::BuildCounter(), "kerf_graph_compiles_total", "Graphs compiled.").Add({});
  prometheus::Counter& loads = Add(prometheus::BuildCounter(), "kerf_graph_loads_total",
                                   "Graphs loaded from saved artifacts.")
                                   .Add({});
  prometheus::Counter& evictions =
      Add(prometheus::BuildCounter(), "kerf_graph_evictions_total", "Graphs freed to make room.")
          .Add({});
  prometheus::Gauge& resident = Add(prometheus::BuildGauge(), "kerf_resident_bytes",
                                    "Memory of the graphs, as the budget counts it.")
                                    .Add({});
  prometheus::Gauge& stored =
      Add(prometheus::BuildGauge(), "kerf_stored_bytes", "Files in the store.").Add({});
  prometheus::Counter& uploaded =
      Add(prometheus::BuildCounter(), "kerf_uploaded_bytes_total", "Bytes of weights received.")
          .Add({});
  prometheus::Gauge& graphs =
      Add(prometheus::BuildGauge(), "kerf_graphs", "Compiled graphs in memory.").Add({});
  prometheus::Gauge& leases =
      Add(prometheus::BuildGauge(), "kerf_graph_leases", "Open leases on graphs.").Add({});
  prometheus::Family<prometheus::Counter>& calls =
      Add(prometheus::BuildCounter(), "kerf_calls_total", "Calls by method and status code.");
  prometheus::Family<prometheus::Histogram>& durations =
      Add(prometheus::BuildHistogram(), "kerf_call_duration_seconds", "Time to answer a call.");
};

Metrics::Metrics() : families_(std::make_unique<Families>()) {}
Metrics::~Metrics() = default;

void Metrics::CountCompile() { families_->compiles.Increment(); }

void Metrics::CountLoad() { families_->loads.Increment(); }

void Metrics::CountUpload(size_t bytes) {
  families_->uploaded.Increment(static_cast<double>(bytes));
}

void Metrics::CountCall(std::string_view method, absl::StatusCode code, double seconds) {
  static const prometheus::Histogram::BucketBoundaries kBuckets = {
      0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60};
  const std::string name(method);
  families_->calls.Add({{"method", name}, {"code", absl::StatusCodeToString(code)}}).Increment();
  families_->durations.Add({{"method", name}}, kBuckets).Observe(seconds);
}

std::string Metrics::Render(const Levels& levels) {
  families_->graphs.Set(static_cast<double>(levels.graphs));
  families_->leases.Set(static_cast<double>(levels.leases));
  families_->resident.Set(static_cast<double>(levels.resident_bytes));
  families_->stored.Set(static_cast<double>(levels.stored_bytes));
  families_->evictions.Increment(static_cast<double>(levels.evictions) -
                                 families_->evictions.Value());
  return prometheus::TextSerializer().Serialize(families_->registry.Collect());
}

}  // namespace kerf
