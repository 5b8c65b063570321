#include "server/runtime/fault_ledger.h"

#include <algorithm>

namespace kerf {

void FaultLedger::Suspect(const GraphKey& key, Clock::time_point now) {
  const MutexLock lock(mutex_);
  Entry& entry = entries_[key];
  entry.isolated_until = std::max(entry.isolated_until, now + kProbation);
}

bool FaultLedger::Convict(const GraphKey& key, Clock::time_point now) {
  const MutexLock lock(mutex_);
  Entry& entry = entries_[key];
  if (now < entry.quarantined_until) return false;  // The run began before it.
  if (now >= entry.isolated_until) entry.faults = 0;
  const int doublings = ++entry.faults - kFaultsForQuarantine;
  if (doublings >= 0)
    entry.quarantined_until = now + first_quarantine_ * (1 << std::min(doublings, kMostDoublings));
  entry.isolated_until = std::max(now, entry.quarantined_until) + kMemory;
  return doublings >= 0;
}

void FaultLedger::Pardon(const GraphKey& key) {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return;
  found->second.faults = 0;
  found->second.quarantined_until = {};
}

void FaultLedger::Ration(const GraphKey& key, int share, Clock::time_point now) {
  const MutexLock lock(mutex_);
  Entry& entry = entries_[key];
  const bool is_raise = share > 0 && now < entry.rationed_until;
  entry.memory_share = is_raise ? std::max(entry.memory_share, share) : share;
  entry.rationed_until = now + kRationing;
}

int FaultLedger::MemoryShare(const GraphKey& key, Clock::time_point now) const {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end() || now >= found->second.rationed_until) return 0;
  return found->second.memory_share;
}

bool FaultLedger::IsIsolated(const GraphKey& key, Clock::time_point now) const {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(key);
  return found != entries_.end() && now < found->second.isolated_until;
}

std::optional<std::chrono::seconds> FaultLedger::QuarantineLeft(const GraphKey& key,
                                                                Clock::time_point now) const {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end() || now >= found->second.quarantined_until) return std::nullopt;
  return std::chrono::ceil<std::chrono::seconds>(found->second.quarantined_until - now);
}

int64_t FaultLedger::quarantined() const {
  const MutexLock lock(mutex_);
  return std::ranges::count_if(entries_, [now = Clock::now()](const auto& entry) {
    return now < entry.second.quarantined_until;
  });
}

void FaultLedger::DropExpired() {
  const MutexLock lock(mutex_);
  std::erase_if(entries_, [now = Clock::now()](const auto& entry) {
    return now >= std::max(entry.second.isolated_until, entry.second.rationed_until);
  });
}

}  // namespace kerf
