#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "server/names/record.h"

namespace kerf {

// One transform of a model.
struct Revision {
  // Whether its transform is done, and it has its weights. It may be staged.
  bool is_ready() const;
  // As in ListModelsResponse.
  std::string_view state() const;
  // Its stamp, or the one that it is to get.
  RevisionStamp stamp() const;

  int64_t number = 0;
  std::shared_ptr<const Record> record;
};

// One model's revisions. The *live* one is the newest that is done and not staged. It never
// changes.
class Revisions {
 public:
  Revisions() = default;
  // The oldest record is first. Those of the first release have no stamp, and count on in that
  // order.
  explicit Revisions(std::span<const std::shared_ptr<const Record>> records);

  // By number.
  const std::vector<Revision>& all() const { return all_; }
  int64_t last_number() const { return all_.empty() ? 0 : all_.back().number; }
  bool are_stamped() const;

  // Each of these may be null.
  const Revision* live() const { return Numbered(live_); }
  // The one that a rollback goes to.
  const Revision* previous() const { return Numbered(previous_); }
  const Revision* Numbered(int64_t number) const;
  const Revision* OfTransform(std::string_view transform_id) const;

  // Whether retention must spare the record: it is live, or was before that, or waits for a
  // promote.
  bool Protects(const Record& record) const;

  // Number 0 is the live one. NOT_FOUND says what there is instead.
  absl::StatusOr<const Revision*> Find(const std::string& model_id, int64_t number) const;

 private:
  std::vector<Revision> all_;
  int64_t live_ = 0;
  int64_t previous_ = 0;
};

// FAILED_PRECONDITION, which says why, unless it is.
absl::Status CheckIsReady(const Revision& revision);

}  // namespace kerf
