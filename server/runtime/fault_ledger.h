#pragma once

#include <chrono>
#include <map>
#include <optional>

#include "base/mutex.h"
#include "server/common/graph_key.h"

namespace kerf {

// What executables have done to their runners, and what follows from it. One that is *isolated* has
// a runner to itself. One that is *quarantined* is not run at all. Thread-safe.
class FaultLedger {
 public:
  using Clock = std::chrono::steady_clock;

  // A suspect shares a runner again after this long.
  static constexpr std::chrono::minutes kProbation{1};
  // Faults count, and keep their executable isolated, until there has been none for this long.
  static constexpr std::chrono::hours kMemory{1};
  // Runs take turns for memory until none has run out of it for this long.
  static constexpr std::chrono::minutes kRationing{5};
  static constexpr int kFaultsForQuarantine = 3;
  // Each further fault doubles the quarantine, up to this many times.
  static constexpr int kMostDoublings = 5;

  explicit FaultLedger(std::chrono::seconds first_quarantine)
      : first_quarantine_(first_quarantine) {}

  void Suspect(const GraphKey& key, Clock::time_point now = Clock::now()) KERF_EXCLUDES(mutex_);
  // A run was shown to crash or hang. Returns whether that begins a quarantine.
  bool Convict(const GraphKey& key, Clock::time_point now = Clock::now()) KERF_EXCLUDES(mutex_);
  // Forgets its faults. It stays isolated, which costs others nothing.
  void Pardon(const GraphKey& key) KERF_EXCLUDES(mutex_);

  // Raises the share of the memory that each of its runs takes: see Scheduler. 0 ends that.
  void Ration(const GraphKey& key, int share, Clock::time_point now = Clock::now())
      KERF_EXCLUDES(mutex_);

  int MemoryShare(const GraphKey& key, Clock::time_point now = Clock::now()) const
      KERF_EXCLUDES(mutex_);
  bool IsIsolated(const GraphKey& key, Clock::time_point now = Clock::now()) const
      KERF_EXCLUDES(mutex_);
  // Nothing unless it is quarantined.
  std::optional<std::chrono::seconds> QuarantineLeft(const GraphKey& key,
                                                     Clock::time_point now = Clock::now()) const
      KERF_EXCLUDES(mutex_);
  int64_t quarantined() const KERF_EXCLUDES(mutex_);

  void DropExpired() KERF_EXCLUDES(mutex_);

 private:
  struct Entry {
    int faults = 0;
    Clock::time_point isolated_until;
    Clock::time_point quarantined_until;
    int memory_share = 0;
    Clock::time_point rationed_until;
  };

  const std::chrono::seconds first_quarantine_;
  mutable Mutex mutex_;
  std::map<GraphKey, Entry> entries_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf
