#include "server/names/revisions.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"

namespace kerf {

using State = Record::State;

bool Revision::is_ready() const {
  return record->state == State::kReady && record->has_all_entries &&
         std::ranges::all_of(record->entries,
                             [](const auto& entry) { return entry.version != nullptr; });
}

std::string_view Revision::state() const {
  if (record->state == State::kFailed) return "failed";
  if (record->is_unready()) return "pending";
  if (!record->has_all_entries) return "unreadable";
  if (!is_ready()) return "awaiting weights";
  return record->stamp.staged ? "staged" : "ready";
}

RevisionStamp Revision::stamp() const {
  if (record->stamp.number > 0) return record->stamp;
  return {.number = number, .created_at = record->time};
}

Revisions::Revisions(std::span<const std::shared_ptr<const Record>> records) {
  // A transform has several records while it changes its state. The one that is done counts.
  std::map<std::string_view, const Record*> counted;
  int64_t last = 0;
  for (const auto& record : records) {
    if (!record->is_transform) continue;
    const Record*& chosen = counted[record->transform_id];
    if (chosen == nullptr || chosen->state != State::kReady) chosen = record.get();
    last = std::max(last, record->stamp.number);
  }
  for (const auto& record : records) {
    if (!record->is_transform || counted[record->transform_id] != record.get()) continue;
    const int64_t number = record->stamp.number > 0 ? record->stamp.number : ++last;
    all_.push_back({number, record});
    if (record->state == State::kReady && !record->stamp.staged)
      previous_ = std::exchange(live_, number);
  }
  std::ranges::stable_sort(all_, {}, &Revision::number);
}

bool Revisions::are_stamped() const {
  return std::ranges::all_of(all_,
                             [](const Revision& each) { return each.record->stamp.number > 0; });
}

const Revision* Revisions::Numbered(int64_t number) const {
  const auto found = std::ranges::lower_bound(all_, number, {}, &Revision::number);
  return found == all_.end() || found->number != number ? nullptr : &*found;
}

const Revision* Revisions::OfTransform(std::string_view transform_id) const {
  const auto found = std::ranges::find_if(
      all_, [&](const Revision& each) { return each.record->transform_id == transform_id; });
  return found == all_.end() ? nullptr : &*found;
}

bool Revisions::Protects(const Record& record) const {
  if (record.state == State::kReady && record.stamp.staged) return record.stamp.number > live_;
  const auto is_it = [&](const Revision* revision) {
    return revision != nullptr && revision->record.get() == &record;
  };
  return is_it(live()) || is_it(previous());
}

absl::StatusOr<const Revision*> Revisions::Find(const std::string& model_id, int64_t number) const {
  if (const Revision* found = number == 0 ? live() : Numbered(number)) return found;
  std::string problem = "is not known; 'kerf models' lists the models";
  if (!all_.empty() && number != 0) {
    problem = absl::StrCat("has no revision ", number, "; 'kerf models' lists its revisions");
  } else if (!all_.empty()) {
    const Revision& last = all_.back();
    problem = absl::StrCat("has no live revision; revision ", last.number, " is ", last.state(),
                           last.record->error.empty() ? "" : ": ", last.record->error);
  }
  return Error(absl::StatusCode::kNotFound, "model %s %s", Quote(model_id), problem);
}

absl::Status CheckIsReady(const Revision& revision) {
  if (revision.is_ready()) return absl::OkStatus();
  const Record& record = *revision.record;
  return Error(absl::StatusCode::kFailedPrecondition,
               "revision %d of model %s is not ready, but %s%s%s", revision.number,
               Quote(record.model_id), revision.state(), record.error.empty() ? "" : ": ",
               record.error);
}

}  // namespace kerf
