#include <iostream>

#include "base/status.h"
#include "base/suggest.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/session.h"
#include "kerf/v1/compiler.pb.h"

namespace kerf::cli {
namespace {

std::vector<std::string> ModelIdsOf(const Client& client) {
  const v1::ListGraphsResponse listing = client.ListGraphs().value_or(v1::ListGraphsResponse());
  std::vector<std::string> ids;
  for (const auto& graph : listing.graphs()) {
    for (const auto& name : graph.names()) ids.emplace_back(name.model_id());
  }
  for (const auto& name : listing.awaiting_weights()) ids.emplace_back(name.model_id());
  for (const auto* versions : {&listing.pending(), &listing.failed()}) {
    for (const auto& unready : *versions) ids.emplace_back(unready.name().model_id());
  }
  return ids;
}

}  // namespace

absl::Status Delete(const Flags& flags) {
  v1::DeleteModelRequest request;
  request.set_model_id(flags.model_id);
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags));
  const absl::StatusOr<v1::DeleteModelResponse> response = client->DeleteModel(request);
  if (absl::IsNotFound(response.status())) {
    return Error(absl::StatusCode::kNotFound, "%s%s", response.status().message(),
                 DidYouMean(flags.model_id, ModelIdsOf(*client)));
  }
  KERF_RETURN_IF_ERROR(response.status());
  std::cout << Printable(flags.model_id) << ": deleted, which freed "
            << FormatBytes(response->freed_bytes()) << '\n';
  return absl::OkStatus();
}

absl::Status CollectGarbage(const Flags& flags) {
  v1::CollectGarbageRequest request;
  if (flags.grace) request.set_grace_seconds(*flags.grace);
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags));
  KERF_ASSIGN_OR_RETURN(const v1::CollectGarbageResponse response, client->CollectGarbage(request));
  std::cout << "freed " << FormatBytes(response.freed_bytes()) << "; the store has "
            << FormatBytes(response.stored_bytes()) << '\n';
  return absl::OkStatus();
}

}  // namespace kerf::cli
