#include "server/tenant/usage.h"

#include "base/status.h"

namespace kerf {

const Version& Usage::Lease::version() const { return *leased_->version; }

Usage::Lease Usage::TakeLease(std::shared_ptr<const Version> version, GraphCache::Lease memory) {
  const MutexLock lock(mutex_);
  std::weak_ptr<Leased>& entry = leased_[{version->name(), version->id}];
  std::shared_ptr<Leased> leased = entry.lock();
  if (!leased) entry = leased = std::make_shared<Leased>(std::move(version));
  used_.insert(leased->version);
  return {std::move(leased), std::move(memory)};
}

std::shared_ptr<const Version> Usage::FindLeased(const GraphName& name, std::string_view id) const {
  const MutexLock lock(mutex_);
  const auto found = leased_.find({name, std::string(id)});
  const std::shared_ptr<Leased> leased = found == leased_.end() ? nullptr : found->second.lock();
  return leased ? leased->version : nullptr;
}

std::vector<std::shared_ptr<Usage::Leased>> Usage::AllLeased() const {
  std::vector<std::shared_ptr<Leased>> all;
  for (const auto& [key, entry] : leased_) {
    if (std::shared_ptr<Leased> leased = entry.lock()) all.push_back(std::move(leased));
  }
  return all;
}

Usage::Versions Usage::LeasedVersions() const {
  Versions versions;
  const MutexLock lock(mutex_);
  for (const auto& leased : AllLeased()) {
    if (!leased->pinned) versions.push_back(leased->version);
  }
  return versions;
}

void Usage::NoteUse(const std::shared_ptr<const Version>& version) {
  const MutexLock lock(mutex_);
  used_.insert(version);
}

Usage::Versions Usage::TakeUsed() {
  const MutexLock lock(mutex_);
  std::erase_if(leased_, [](const auto& entry) { return entry.second.expired(); });
  // A lease that ends before the next call has been a use until then.
  std::set<std::shared_ptr<const Version>> leased;
  for (const auto& each : AllLeased()) leased.insert(each->version);
  used_.insert(leased.begin(), leased.end());
  Versions versions(used_.begin(), used_.end());
  used_ = std::move(leased);
  return versions;
}

absl::Status Usage::PinFilesOf(const std::string& model_id, const Store& store) {
  std::vector<std::shared_ptr<Leased>> all;
  {
    const MutexLock lock(mutex_);
    all = AllLeased();
    std::erase_if(all, [&](const auto& leased) {
      return leased->pinned || leased->version->name().model_id != model_id;
    });
  }
  for (const auto& leased : all) {
    const Version& version = *leased->version;
    KERF_ASSIGN_OR_RETURN(auto pinned,
                          PinnedFiles::Of(store, version.fingerprint(), version.weights()));
    const MutexLock lock(mutex_);
    leased->pinned = std::move(pinned);
  }
  return absl::OkStatus();
}

absl::Status Usage::RestoreFilesOf(const Digest& fingerprint) const {
  std::shared_ptr<const PinnedFiles> pinned;
  {
    const MutexLock lock(mutex_);
    for (const auto& leased : AllLeased()) {
      if (leased->pinned && leased->version->fingerprint() == fingerprint) pinned = leased->pinned;
    }
  }
  return pinned ? pinned->Restore() : absl::OkStatus();
}

std::set<std::string> Usage::NeededDigests() const {
  std::set<std::string> digests;
  const MutexLock lock(mutex_);
  for (const auto& leased : AllLeased()) {
    if (leased->pinned) continue;
    digests.insert(leased->version->fingerprint().hex());
    for (const Digest& weight : leased->version->weights()) digests.insert(weight.hex());
  }
  return digests;
}

}  // namespace kerf
