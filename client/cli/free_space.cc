#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/session.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "kerf/v1/compiler.pb.h"

namespace kerf::cli {

absl::Status Delete(const Flags& flags) {
  v1::DeleteModelRequest request;
  request.set_model_id(flags.model_id);
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags));
  KERF_ASSIGN_OR_RETURN(const v1::DeleteModelResponse response, client->DeleteModel(request));
  std::cout << Printable(flags.model_id) << ": deleted, which freed "
            << FormatBytes(response.freed_bytes()) << '\n';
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
