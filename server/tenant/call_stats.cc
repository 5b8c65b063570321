#include "server/tenant/call_stats.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace kerf {
namespace {

constexpr double kBucketsInADoubling = 8;
constexpr std::chrono::minutes kLately(10);

}  // namespace

void CallStats::Latencies::Add(std::chrono::nanoseconds time) {
  const auto nanoseconds = static_cast<double>(std::max<int64_t>(time.count(), 1));
  ++counts_[static_cast<int>(std::lround(std::log2(nanoseconds) * kBucketsInADoubling))];
}

void CallStats::Latencies::Add(const Latencies& other) {
  for (const auto& [bucket, count] : other.counts_) counts_[bucket] += count;
}

double CallStats::Latencies::Quantile(double share) const {
  int64_t total = 0;
  for (const auto& [bucket, count] : counts_) total += count;
  double left = share * static_cast<double>(total);
  for (const auto& [bucket, count] : counts_) {
    left -= static_cast<double>(count);
    if (left <= 0) return std::exp2(bucket / kBucketsInADoubling) / 1e9;
  }
  return 0;
}

void CallStats::Add(const GraphName& name, const std::string& version, bool succeeded,
                    const CallTimes& times) {
  const std::chrono::nanoseconds whole = times.answered - times.arrived;
  const std::chrono::nanoseconds running = times.run.ended - times.run.started;
  const MutexLock lock(mutex_);
  metrics_.CountModelCall(tenant_, name.model_id, succeeded,
                          std::chrono::duration<double>(whole).count());
  Totals& totals = models_[name.model_id][{name.position, version}];
  totals.last_call = std::chrono::system_clock::now();
  (succeeded ? totals.succeeded : totals.failed).Add(whole);
  if (!succeeded) return;
  totals.decoding.Add(times.submitted - times.arrived);
  totals.waiting.Add(times.run.started - times.submitted);
  totals.running.Add(running);
  totals.encoding.Add(times.answered - times.run.ended);
  if (times.run.is_first) totals.runs[times.run.requests].Add(running);
  totals.latencies.Add(whole);
}

CallStats::Totals CallStats::Of(const GraphName& name, const std::string& version) const {
  const MutexLock lock(mutex_);
  const auto model = models_.find(name.model_id);
  if (model == models_.end()) return {};
  const auto found = model->second.find({name.position, version});
  return found == model->second.end() ? Totals() : found->second;
}

bool CallStats::IsCalledWhole(const std::string& model_id) const {
  const MutexLock lock(mutex_);
  const auto model = models_.find(model_id);
  const auto since = std::chrono::system_clock::now() - kLately;
  return model != models_.end() && std::ranges::any_of(model->second, [&](const auto& entry) {
           return entry.first.first == Payload::kWhole && entry.second.last_call > since;
         });
}

void CallStats::Prune(const std::function<bool(const GraphName&, const std::string&)>& exists) {
  // A model at a time, so that no call waits for all of them.
  for (std::optional<std::string> last;;) {
    const MutexLock lock(mutex_);
    const auto model = last ? models_.upper_bound(*last) : models_.begin();
    if (model == models_.end()) return;
    last = model->first;
    std::erase_if(model->second, [&](const auto& entry) {
      return !exists({model->first, entry.first.first}, entry.first.second);
    });
    if (!model->second.empty()) continue;
    metrics_.ForgetModel(tenant_, model->first);
    models_.erase(model);
  }
}

}  // namespace kerf
