#include <iostream>

#include "base/status.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/revision_name.h"
#include "client/cli/session.h"
#include "kerf/v1/compiler.pb.h"

namespace kerf::cli {
namespace {

absl::StatusOr<int64_t> Remove(const Client& client, const RevisionName& name) {
  if (name.revision == 0) {
    v1::DeleteModelRequest request;
    request.set_model_id(name.model_id);
    KERF_ASSIGN_OR_RETURN(const v1::DeleteModelResponse response, client.DeleteModel(request));
    return response.freed_bytes();
  }
  v1::DeleteRevisionRequest request;
  request.set_model_id(name.model_id);
  request.set_revision(name.revision);
  KERF_ASSIGN_OR_RETURN(const v1::DeleteRevisionResponse response, client.DeleteRevision(request));
  return response.freed_bytes();
}

}  // namespace

absl::Status Delete(const Flags& flags) {
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags));
  KERF_ASSIGN_OR_RETURN(const RevisionName name, RevisionName::Resolve(*client, flags.model_id));
  const absl::StatusOr<int64_t> freed = Remove(*client, name);
  KERF_RETURN_IF_ERROR(WithSuggestion(freed.status(), *client, name.model_id));
  std::cout << Printable(flags.model_id) << ": deleted, which freed " << FormatBytes(*freed)
            << '\n';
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
