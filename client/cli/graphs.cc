#include <iostream>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/session.h"

namespace kerf::cli {
namespace {

using Listing = v1::ListGraphsResponse;

std::string NameOf(const Listing::Name& name) {
  return absl::StrCat(name.model_id(), ":", name.position());
}

// A graph's further names go on lines of their own, below it.
void PrintListing(const Listing& listing) {
  std::vector<std::vector<std::string>> rows = {
      {"GRAPH", "BACKEND", "STATE", "WEIGHTS", "LEASES", "NAME", "VERSION"}};
  for (const Listing::Graph& graph : listing.graphs()) {
    std::vector<std::string> about = {graph.fingerprint().substr(0, 16), graph.backend(),
                                      graph.compiled() ? "compiled" : "stored",
                                      FormatBytes(graph.weight_bytes()),
                                      absl::StrCat(graph.leases())};
    for (const Listing::Name& name : graph.names()) {
      rows.push_back(std::exchange(about, std::vector<std::string>(about.size())));
      rows.back().push_back(NameOf(name));
      rows.back().push_back(name.version() + (name.latest() ? "" : " (older)"));
    }
  }
  for (const Listing::Name& name : listing.awaiting_weights()) {
    rows.push_back({"-", "-", "awaiting weights", "-", "-", NameOf(name), "-"});
  }
  PrintTable(std::move(rows));
  if (listing.shared_bytes() > 0)
    std::cout << "Sharing saves " << FormatBytes(listing.shared_bytes()) << " of memory\n";
}

}  // namespace

absl::Status Graphs(const Flags& flags) {
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags));
  KERF_ASSIGN_OR_RETURN(const Listing listing, client->ListGraphs());
  if (flags.json) return PrintJson(listing);
  PrintListing(listing);
  return absl::OkStatus();
}

}  // namespace kerf::cli
