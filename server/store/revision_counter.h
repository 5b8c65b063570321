#pragma once

#include <string>

#include "server/store/remote.h"
#include "server/store/store.h"

// Each model has a counter, so that no two of its revisions get one number: not on two replicas at
// once, and not after the first was deleted.
namespace kerf::revision_counter {

// These bring the counter to at least `floor`, add `added`, and return the result.
absl::StatusOr<int64_t> Raise(const Store& store, const std::string& model_id, int64_t floor,
                              int64_t added);
absl::StatusOr<int64_t> Raise(const Remote& remote, const std::string& model_id, int64_t floor,
                              int64_t added);

absl::Status Remove(const Store& store, const std::string& model_id);
absl::Status Remove(const Remote& remote, const std::string& model_id);

}  // namespace kerf::revision_counter
