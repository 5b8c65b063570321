#include "core/answers.h"

namespace kerf {

std::optional<absl::Status> Answers::Find(std::string_view question) const {
  const MutexLock lock(mutex_);
  const auto found = answers_.find(question);
  return found == answers_.end() ? std::nullopt : std::optional(found->second);
}

void Answers::Add(std::string question, const absl::Status& answer) {
  const size_t bytes =
      sizeof(decltype(answers_)::value_type) + question.capacity() + answer.message().size();
  if ((!answer.ok() && !absl::IsUnimplemented(answer)) || bytes > max_bytes_) return;
  const MutexLock lock(mutex_);
  if (bytes_ + bytes > max_bytes_) {
    answers_.clear();
    bytes_ = 0;
  }
  if (answers_.insert({std::move(question), answer}).second) bytes_ += bytes;
}

}  // namespace kerf
