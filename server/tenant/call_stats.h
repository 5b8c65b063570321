#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <string>

#include "base/mutex.h"
#include "server/common/metrics.h"
#include "server/names/version.h"
#include "server/runtime/runtime.h"

namespace kerf {

// When a ModelInfer call reached each of its steps.
struct CallTimes {
  using Clock = std::chrono::steady_clock;

  Clock::time_point arrived = Clock::now();
  Clock::time_point submitted;
  RunTimes run;
  Clock::time_point answered;
};

// What a tenant's ModelInfer calls have taken on this server, by name and version. Thread-safe.
class CallStats {
 public:
  struct Duration {
    void Add(std::chrono::nanoseconds more) {
      ++count;
      total += more;
    }

    int64_t count = 0;
    std::chrono::nanoseconds total{};
  };

  // The times of calls that have succeeded, in buckets that are an eighth of a doubling wide.
  class Latencies {
   public:
    void Add(std::chrono::nanoseconds time);
    void Add(const Latencies& other);
    // In seconds. 0 if there are none.
    double Quantile(double share) const;

   private:
    std::map<int, int64_t> counts_;
  };

  struct Totals {
    Duration succeeded;
    Duration failed;
    // The steps of those that have succeeded.
    Duration decoding;
    Duration waiting;
    Duration running;
    Duration encoding;
    // The runs, by how many requests they joined.
    std::map<size_t, Duration> runs;
    Latencies latencies;
    std::chrono::system_clock::time_point last_call;
  };

  // Both must outlive this.
  CallStats(const std::string& tenant, Metrics& metrics) : tenant_(tenant), metrics_(metrics) {}

  void Add(const GraphName& name, const std::string& version, bool succeeded,
           const CallTimes& times) KERF_EXCLUDES(mutex_);
  Totals Of(const GraphName& name, const std::string& version) const KERF_EXCLUDES(mutex_);
  // Whether anyone has lately called the model by its id alone.
  bool IsCalledWhole(const std::string& model_id) const KERF_EXCLUDES(mutex_);
  // Forgets the versions that `exists` denies. That must not call back.
  void Prune(const std::function<bool(const GraphName&, const std::string&)>& exists)
      KERF_EXCLUDES(mutex_);

 private:
  // By position and version.
  using OfModel = std::map<std::pair<int, std::string>, Totals>;

  const std::string& tenant_;
  Metrics& metrics_;
  mutable Mutex mutex_;
  std::map<std::string, OfModel> models_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf
