#include "client/cli/uncompilable.h"

#include "base/reason.h"
#include "base/status.h"

namespace kerf::cli {
namespace {

// With more than these, the fault is not in some ops.
constexpr size_t kMostCulprits = 64;
constexpr size_t kMostCulpritsBeforeASuccess = 2;

class Search {
 public:
  Search(const Flags& flags, const Job& job, const Client& client, const ScratchModel& scratch)
      : flags_(flags), job_(job), client_(client), request_(job.request) {
    request_.set_model_id(scratch.id());
    request_.clear_debug();
  }

  absl::StatusOr<std::set<int>> Run() && {
    KERF_RETURN_IF_ERROR(ListOffloaded());
    // The first `good` of those compile, without the culprits, and all of them do not.
    for (size_t good = 0; good < offloaded_.size() && HasHope();) {
      for (size_t bad = offloaded_.size(); bad - good > 1;) {
        const size_t count = good + ((bad - good) / 2);
        KERF_ASSIGN_OR_RETURN(const bool compiles, CompilesFirst(count));
        (compiles ? good : bad) = count;
      }
      culprits_.insert(offloaded_[good++]);
      KERF_ASSIGN_OR_RETURN(const bool compiles, CompilesFirst(offloaded_.size()));
      if (compiles) return has_compiled_any_ ? std::move(culprits_) : std::set<int>();
    }
    return std::set<int>();
  }

 private:
  bool HasHope() const {
    return culprits_.size() < (has_compiled_any_ ? kMostCulprits : kMostCulpritsBeforeASuccess);
  }

  absl::Status ListOffloaded() {
    v1::TransformRequest request = request_;
    request.set_goal(v1::GOAL_EXPLAIN);
    KERF_ASSIGN_OR_RETURN(const v1::TransformResponse explained, Ask(client_, request, flags_));
    std::set<int> seen;
    for (const v1::Explanation::Op& op : explained.report().explanation().ops()) {
      if (op.has_partition() && seen.insert(op.net_pos()).second)
        offloaded_.push_back(op.net_pos());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<bool> CompilesFirst(size_t count) {
    v1::TransformRequest request = request_;
    for (const int position : culprits_) Block(position, request);
    for (const int position : std::span(offloaded_).subspan(count)) Block(position, request);
    const absl::StatusOr<Deployed> deployed = Deploy(flags_, job_, client_, request);
    if (reason::Of(deployed.status()) == reason::kCompileFailed) return false;
    KERF_RETURN_IF_ERROR(deployed.status());
    has_compiled_any_ |= deployed->response.report().partitions_size() > 0;
    return true;
  }

  const Flags& flags_;
  const Job& job_;
  const Client& client_;
  v1::TransformRequest request_;
  std::vector<int> offloaded_;  // In an order in which they can run.
  std::set<int> culprits_;
  bool has_compiled_any_ = false;
};

}  // namespace

absl::StatusOr<std::set<int>> FindUncompilableOps(const Flags& flags, const Job& job,
                                                  const Client& client,
                                                  const ScratchModel& scratch) {
  return Search(flags, job, client, scratch).Run();
}

}  // namespace kerf::cli
