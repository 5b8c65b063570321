#include "client/cli/revision_name.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "base/status.h"
#include "base/suggest.h"
#include "client/cli/session.h"

namespace kerf::cli {

absl::StatusOr<RevisionName> RevisionName::Resolve(const Client& client, const std::string& text) {
  const size_t at = text.rfind('@');
  if (at == std::string::npos || at == 0) return RevisionName{text};
  const std::string digits = text.substr(at + 1);
  RevisionName name{text.substr(0, at)};
  if (!std::ranges::all_of(digits, absl::ascii_isdigit) ||
      !absl::SimpleAtoi(digits, &name.revision) || name.revision == 0)
    return RevisionName{text};
  const absl::StatusOr<v1::ListModelsResponse> exact = ListModels(client, text);
  if (absl::IsUnimplemented(exact.status())) return RevisionName{text};
  KERF_RETURN_IF_ERROR(exact.status());
  return exact->models().empty() ? name : RevisionName{text};
}

absl::StatusOr<v1::ListModelsResponse> ListModels(const Client& client,
                                                  const std::string& model_id) {
  v1::ListModelsRequest request;
  request.set_model_id(model_id);
  return UnlessTooOld(client.ListModels(request), client, "for revisions");
}

absl::Status WithSuggestion(const absl::Status& error, const Client& client,
                            const std::string& model_id) {
  if (!absl::IsNotFound(error)) return error;
  const v1::ListModelsResponse all = ListModels(client, "").value_or(v1::ListModelsResponse());
  const auto ids = all.models() | std::views::transform(&v1::ListModelsResponse::Model::model_id);
  if (std::ranges::count(ids, model_id) > 0) return error;
  return Reworded(error, std::string(error.message()) + DidYouMean(model_id, ids));
}

}  // namespace kerf::cli
