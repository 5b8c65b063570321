#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/api/client.h"
#include "client/cli/flags.h"
#include "client/cli/request.h"

namespace kerf::cli {

// A client of the given server or, if none is given, of a service in this process, which lasts as
// long as the client. Given a `folder`, that service keeps its store there, compiles, and listens
// at the client's address.
absl::StatusOr<std::shared_ptr<const Client>> OpenClient(const Flags& flags,
                                                         const std::filesystem::path& folder = {});

// Explains the bare UNIMPLEMENTED of a server that lacks a call. `purpose` is such as "to link
// from".
absl::Status ExplainIfTooOld(const absl::Status& error, const Client& client,
                             std::string_view purpose);
template <typename Response>
absl::StatusOr<Response> UnlessTooOld(absl::StatusOr<Response> response, const Client& client,
                                      std::string_view purpose) {
  return response.ok() ? std::move(response) : ExplainIfTooOld(response.status(), client, purpose);
}

// Fails for a server that would ignore a request's tunings.
absl::StatusOr<v1::ListBackendsResponse> ListTunableBackends(const Client& client);

// Calls Transform, shows `activity` meanwhile, and writes what --debug asks for.
absl::StatusOr<v1::TransformResponse> Ask(const Client& client, const v1::TransformRequest& request,
                                          const Flags& flags,
                                          const std::string& activity = "transforming");

// What the runtimes' libraries need to reach the server.
std::map<std::string, std::string> VariablesFor(const Flags& flags, const Client& client);

// Where the calls that follow a transform should go.
std::string_view AffinityOf(const Job& job, const v1::Report& report);

struct Upload {
  int64_t held_bytes = 0;
  int64_t sent_bytes = 0;
};
// Sends those of the report's held weights that the service lacks.
absl::StatusOr<Upload> UploadHeldWeights(const Client& client, const Job& job,
                                         const v1::Report& report);
// Sends the net's other weights too, so that it can be linked by its name.
absl::Status UploadHostWeights(const Client& client, const Job& job, const v1::Report& report);

}  // namespace kerf::cli
