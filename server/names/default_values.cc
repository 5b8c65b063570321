#include "server/names/default_values.h"

#include "base/status.h"

namespace kerf {

absl::Status DefaultValues::Load(const Store& store) {
  const MutexLock lock(loading_);
  if (is_loaded_) return absl::OkStatus();
  KERF_RETURN_IF_ERROR(store.FetchWeights(digests_));
  for (const Digest& digest : digests_) {
    const std::filesystem::path path = store.PathOf(Store::kWeights, digest);
    absl::StatusOr<std::string> bytes = ReadFile(path);
    if (bytes.ok() && Digest::Of(*bytes) != digest) bytes = store.SetAside(path);
    if (absl::IsNotFound(bytes.status()))
      return MissingWeight("the store lacks the default of an input; transform the model again");
    KERF_ASSIGN_OR_RETURN(contents_[digest.hex()], std::move(bytes));
  }
  is_loaded_ = true;
  return absl::OkStatus();
}

}  // namespace kerf
