#include "server/scheduling/scheduler.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "server/scheduling/overloaded.h"

namespace kerf {

void Scheduler::Enqueue(Job job) {
  absl::Status refusal;
  bool waits = false;
  {
    const MutexLock lock(mutex_);
    Tenant& tenant = tenants_[job.key.tenant];
    const auto [entry, is_new] = tenant.queues.try_emplace(job.key.fingerprint);
    Queue& queue = entry->second;
    if (is_new) queue.load.last_turn = turns_;
    if (queue.jobs.empty() && job.memory_share == 0 && MayStart(tenant, queue, job)) {
      Occupy(tenant, queue, job);
    } else if (!job.has_waited && IsFull(job.key.tenant, tenant, queue)) {
      refusal = Overloaded("runs", running_, tenant.waiting);
      if (is_new) tenant.queues.erase(entry);
    } else {
      ++tenant.waiting;
      const bool may_start_a_run = job.filling_runs > 0 || job.memory_share > 0;
      queue.jobs.push_back({std::move(job)});
      if (!may_start_a_run) return;
      waits = true;
    }
  }
  // NOLINTBEGIN(bugprone-use-after-move): only one that waits was moved.
  if (waits) {
    StartAllThatMay();
  } else if (refusal.ok()) {
    Start(std::move(job), 0);
  } else {
    job.start(refusal);
  }
  // NOLINTEND(bugprone-use-after-move)
}

bool Scheduler::MayStart(const Tenant& tenant, const Queue& queue, const Job& job) const {
  if (queue.load.running == 0) return running_ < 2 * slots_ || tenant.load.running == 0;
  if (running_ >= slots_ || job.exclusive || queue.runs_exclusive_job) return false;
  if (job.filling_runs == 0 || 2 * queue.load.running < job.filling_runs) return true;
  // A lone run holds nobody up, and after a large one the first to return would start a tiny one.
  return queue.load.running < job.filling_runs &&
         (queue.last_size == 1 || std::ssize(queue.jobs) >= 2 * queue.last_size);
}

// When one executable has filled the tenant's queue, the others still get an equal share of it.
bool Scheduler::IsFull(const std::string& name, const Tenant& tenant, const Queue& queue) const {
  const int64_t limit = queue_.Of(name);
  if (tenant.waiting < limit) return false;
  const int64_t others = std::ranges::count_if(tenant.queues, [&](const auto& entry) {
    return &entry.second != &queue && !entry.second.jobs.empty();
  });
  return std::ssize(queue.jobs) >= limit / (others + 1);
}

void Scheduler::Occupy(Tenant& tenant, Queue& queue, const Job& job) {
  ++running_;
  memory_taken_ += job.memory_share;
  ++tenant.load.running;
  ++queue.load.running;
  tenant.load.last_turn = queue.load.last_turn = ++turns_;
  queue.runs_exclusive_job = job.exclusive;
  queue.last_size = 1;
}

void Scheduler::Candidate::Consider(const Candidate& other) {
  if (queue == nullptr ||
      std::tie(other.tenant->load, other.queue->load) < std::tie(tenant->load, queue->load))
    *this = other;
}

std::optional<Scheduler::Waiting> Scheduler::TakeNext() {
  const MutexLock lock(mutex_);
  Candidate best;
  // Only the first in line may take a share of the memory, or small shares would starve large ones.
  Candidate for_memory;
  for (auto& [name, tenant] : tenants_) {
    if (tenant.waiting == 0) continue;
    for (auto& [fingerprint, queue] : tenant.queues) {
      if (queue.jobs.empty() || !MayStart(tenant, queue, queue.jobs.front().job)) continue;
      (queue.jobs.front().job.memory_share > 0 ? for_memory : best).Consider({&tenant, &queue});
    }
  }
  if (for_memory.queue != nullptr &&
      memory_taken_ + for_memory.queue->jobs.front().job.memory_share <= kWholeMemory)
    best.Consider(for_memory);
  if (best.queue == nullptr) return std::nullopt;
  Waiting next = std::move(best.queue->jobs.front());
  best.queue->jobs.pop_front();
  --best.tenant->waiting;
  Occupy(*best.tenant, *best.queue, next.job);
  return next;
}

void Scheduler::Start(Job job, double waited_seconds) {
  if (observer_) observer_(waited_seconds);
  job.start(Slot(this, {std::move(job.key), job.memory_share}));
}

void Scheduler::StartAllThatMay() {
  // A job may free its slot as it starts. The loop then goes on, in place of a recursion as deep as
  // the queue is long.
  thread_local const Scheduler* starting = nullptr;
  if (starting == this) return;
  const absl::Cleanup done = [outer = std::exchange(starting, this)] { starting = outer; };
  while (std::optional<Waiting> next = TakeNext())
    Start(std::move(next->job), next->watch.seconds());
}

void Scheduler::Release(const GraphKey& key, int memory_share) {
  {
    const MutexLock lock(mutex_);
    Tenant& tenant = tenants_.at(key.tenant);
    const auto entry = tenant.queues.find(key.fingerprint);
    Queue& queue = entry->second;
    --running_;
    memory_taken_ -= memory_share;
    --tenant.load.running;
    queue.runs_exclusive_job = false;
    if (--queue.load.running == 0 && queue.jobs.empty()) tenant.queues.erase(entry);
  }
  StartAllThatMay();
}

std::vector<std::any> Scheduler::TakeWaiting(const GraphKey& key, const Chooser& choose) {
  // So that a long queue does not make each run slower.
  constexpr size_t kMostOffered = 256;
  std::vector<Waiting> taken;
  {
    const MutexLock lock(mutex_);
    Tenant& tenant = tenants_.at(key.tenant);
    Queue& queue = tenant.queues.at(key.fingerprint);
    std::deque<Waiting>& jobs = queue.jobs;
    if (jobs.empty()) return {};
    std::vector<const std::any*> tags;
    for (const Waiting& waiting : jobs | std::views::take(kMostOffered))
      tags.push_back(&waiting.job.tag);
    std::vector<size_t> chosen = choose(tags);
    for (const size_t position : chosen) taken.push_back(std::move(jobs[position]));
    std::ranges::sort(chosen, std::greater());
    for (const size_t position : chosen)
      jobs.erase(jobs.begin() + static_cast<ptrdiff_t>(position));
    tenant.waiting -= std::ssize(chosen);
    queue.last_size += std::ssize(chosen);
  }
  std::vector<std::any> tags;
  for (Waiting& waiting : taken) {
    if (observer_) observer_(waiting.watch.seconds());
    tags.push_back(std::move(waiting.job.tag));
  }
  return tags;
}

void Scheduler::DropCancelled() {
  std::vector<Job> dropped;
  {
    const MutexLock lock(mutex_);
    for (auto& [name, tenant] : tenants_) {
      for (auto& [fingerprint, queue] : tenant.queues) {
        for (auto waiting = queue.jobs.begin(); waiting != queue.jobs.end();) {
          if (!IsSet(waiting->job.cancelled)) {
            ++waiting;
            continue;
          }
          dropped.push_back(std::move(waiting->job));
          waiting = queue.jobs.erase(waiting);
          --tenant.waiting;
        }
      }
      std::erase_if(tenant.queues, [](const auto& entry) {
        return entry.second.load.running == 0 && entry.second.jobs.empty();
      });
    }
  }
  for (const Job& job : dropped) job.start(LeftTheQueue());
  // An exclusive one may have held up those behind it.
  if (!dropped.empty()) StartAllThatMay();
}

int64_t Scheduler::waiting() const {
  const MutexLock lock(mutex_);
  int64_t total = 0;
  for (const auto& [name, tenant] : tenants_) total += tenant.waiting;
  return total;
}

}  // namespace kerf
