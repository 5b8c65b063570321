#pragma once

#include "server/tenant/call_stats.h"
#include "server/tenant/deployer.h"

namespace kerf {

// Chooses which of a model's revisions is live, and removes others. A switch is one write: the
// revision's record gets the newest time. Thread-safe.
class Promoter {
 public:
  struct Switch {
    int64_t revision = 0;
    int64_t previous = 0;
  };

  // All must outlive the promoter.
  Promoter(const Store& store, NameIndex& names, Deployer& deployer, const CallStats& stats)
      : store_(store), names_(names), deployer_(deployer), stats_(stats) {}

  // Number 0 is the highest.
  absl::StatusOr<Switch> Promote(const std::string& model_id, int64_t number,
                                 const Cancelled& cancelled);
  absl::StatusOr<Switch> Rollback(const std::string& model_id, const Cancelled& cancelled);
  absl::Status Remove(const std::string& model_id, int64_t number);

 private:
  absl::Status Load(const Revision& revision, const Cancelled& cancelled);
  // With `from`, the live revision must still have that number, and is then staged.
  absl::StatusOr<Switch> MakeLive(const std::string& model_id, int64_t number,
                                  std::optional<int64_t> from);
  absl::StatusOr<std::shared_ptr<const History>> PullAndStamp(const std::string& model_id);
  void WaitForOtherServers() const;

  const Store& store_;
  NameIndex& names_;
  Deployer& deployer_;
  const CallStats& stats_;
};

}  // namespace kerf
