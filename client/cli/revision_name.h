#pragma once

#include <string>

#include "client/api/client.h"

namespace kerf::cli {

// What users write as ID or ID@REVISION.
struct RevisionName {
  // An id can itself end in "@7", so a model that has exactly the text as its id comes first.
  static absl::StatusOr<RevisionName> Resolve(const Client& client, const std::string& text);

  std::string model_id;
  // 0 if none is named.
  int64_t revision = 0;
};

// With an empty id, all. Fails for a server that has no revisions.
absl::StatusOr<v1::ListModelsResponse> ListModels(const Client& client,
                                                  const std::string& model_id);

// Adds the nearest id to the error for a model that is not known.
absl::Status WithSuggestion(const absl::Status& error, const Client& client,
                            const std::string& model_id);

}  // namespace kerf::cli
