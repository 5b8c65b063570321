#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/progress.h"
#include "client/cli/revision_name.h"
#include "client/cli/session.h"

namespace kerf::cli {
namespace {

using Listing = v1::ListModelsResponse;

std::string OrDash(std::string text) { return text.empty() ? "-" : std::move(text); }

std::string FormatTime(double seconds) {
  if (seconds == 0) return "-";
  return seconds < 1 ? absl::StrFormat("%.3g ms", seconds * 1000)
                     : absl::StrFormat("%.3g s", seconds);
}

std::vector<std::string> RowOf(const Listing::Model& model, const Listing::Revision& revision) {
  std::string engine = absl::StrJoin(revision.engines(), ", ");
  if (IsLowered(revision.precision())) absl::StrAppend(&engine, " ", revision.precision());
  std::string calls = absl::StrCat(revision.calls());
  if (revision.failures() > 0) absl::StrAppend(&calls, " (", revision.failures(), " failed)");
  const bool is_just_ready = revision.state() == "ready";
  return {model.model_id(),
          absl::StrCat(revision.number()),
          revision.live() ? absl::StrCat("live", is_just_ready ? "" : ", " + revision.state())
                          : revision.state(),
          revision.created(),
          OrDash(revision.source_sha256().substr(0, 12)),
          OrDash(std::move(engine)),
          revision.memory_bytes() > 0 ? FormatBytes(revision.memory_bytes()) : "-",
          std::move(calls),
          FormatTime(revision.median_seconds()),
          FormatTime(revision.p99_seconds())};
}

void PrintListing(const Listing& listing) {
  std::vector<std::vector<std::string>> rows = {{"MODEL", "REVISION", "STATE", "CREATED", "SOURCE",
                                                 "ENGINE", "MEMORY", "CALLS", "MEDIAN", "P99"}};
  std::vector<std::string> notes;
  for (const Listing::Model& model : listing.models()) {
    if (model.revisions().empty()) rows.push_back({model.model_id(), "-", "from hosts"});
    for (const Listing::Revision& revision : model.revisions()) {
      rows.push_back(RowOf(model, revision));
      const std::string name = absl::StrCat(model.model_id(), "@", revision.number());
      if (!revision.error().empty()) {
        notes.push_back(absl::StrCat(name, " failed: ", revision.error()));
      } else if (!revision.whole_obstacle().empty()) {
        notes.push_back(absl::StrCat(name, " does not run whole: ", revision.whole_obstacle()));
      }
    }
  }
  PrintTable(std::move(rows));
  for (const std::string& note : notes) std::cout << Printable(note) << '\n';
}

template <typename Response>
absl::Status PrintSwitch(const Flags& flags, const Client& client, const std::string& model_id,
                         absl::StatusOr<Response> answer) {
  answer = UnlessTooOld(std::move(answer), client, "for revisions");
  KERF_RETURN_IF_ERROR(WithSuggestion(answer.status(), client, model_id));
  if (flags.json) return PrintJson(*answer);
  std::cout << Printable(model_id) << ": revision " << answer->revision() << " is live";
  if (answer->previous() == answer->revision()) {
    std::cout << " already";
  } else if (answer->previous() > 0) {
    std::cout << ", in place of revision " << answer->previous();
  }
  std::cout << '\n';
  return absl::OkStatus();
}

}  // namespace

absl::Status Models(const Flags& flags) {
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags));
  KERF_ASSIGN_OR_RETURN(const Listing listing, ListModels(*client, flags.model_id));
  if (!flags.model_id.empty() && listing.models().empty()) {
    return WithSuggestion(
        Error(absl::StatusCode::kNotFound, "model %s is not known", Quote(flags.model_id)), *client,
        flags.model_id);
  }
  if (flags.json) return PrintJson(listing);
  PrintListing(listing);
  return absl::OkStatus();
}

absl::Status Promote(const Flags& flags) {
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags));
  KERF_ASSIGN_OR_RETURN(const RevisionName name, RevisionName::Resolve(*client, flags.model_id));
  v1::PromoteRequest request;
  request.set_model_id(name.model_id);
  request.set_revision(name.revision);
  const auto promote = [&] {
    const Progress progress("loading");
    return client->Promote(request);
  };
  return PrintSwitch(flags, *client, name.model_id, promote());
}

absl::Status Rollback(const Flags& flags) {
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags));
  v1::RollbackRequest request;
  request.set_model_id(flags.model_id);
  const auto roll_back = [&] {
    const Progress progress("loading");
    return client->Rollback(request);
  };
  return PrintSwitch(flags, *client, flags.model_id, roll_back());
}

}  // namespace kerf::cli
