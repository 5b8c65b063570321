#include <iostream>
#include <map>
#include <set>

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
  return name.position() < 0 ? name.model_id()
                             : absl::StrCat(name.model_id(), ":", name.position());
}

std::string VersionOf(const Listing::Name& name) {
  if (name.latest()) return name.version();
  return name.version() + (name.staged() ? " (staged)" : " (older)");
}

std::string StateOf(const Listing::Graph& graph) {
  if (graph.quarantined()) return "quarantined";
  return graph.compiled() ? "compiled" : "stored";
}

void PrintHowItRuns(const Listing::Graph& graph) {
  const std::string id = Printable(graph.fingerprint().substr(0, 16));
  if (IsLowered(graph.precision()))
    std::cout << id << " is tuned to " << Printable(graph.precision()) << '\n';
  const std::map<std::string, int64_t> in_order(graph.provider_nodes().begin(),
                                                graph.provider_nodes().end());
  for (const auto& [provider, nodes] : in_order)
    std::cout << id << " has " << Count(nodes, "node") << " on " << Printable(provider) << '\n';
}

// A graph's further names go on lines of their own, below it.
void PrintListing(const Listing& listing) {
  std::vector<std::vector<std::string>> rows = {
      {"GRAPH", "BACKEND", "STATE", "WEIGHTS", "LEASES", "NAME", "VERSION"}};
  std::set<std::pair<std::string, std::string>> pending;
  for (const Listing::Unready& unready : listing.pending())
    pending.emplace(NameOf(unready.name()), unready.name().version());
  for (const Listing::Graph& graph : listing.graphs()) {
    std::vector<std::string> about = {graph.fingerprint().substr(0, 16), graph.backend(),
                                      StateOf(graph), FormatBytes(graph.weight_bytes()),
                                      absl::StrCat(graph.leases())};
    if (graph.names().empty()) {
      rows.push_back(about);
      rows.back().insert(rows.back().end(), {"-", "-"});
    }
    for (const Listing::Name& name : graph.names()) {
      if (!name.latest() && pending.contains({NameOf(name), name.version()})) continue;
      rows.push_back(std::exchange(about, std::vector<std::string>(about.size())));
      rows.back().push_back(NameOf(name));
      rows.back().push_back(VersionOf(name));
    }
  }
  for (const Listing::Name& name : listing.awaiting_weights()) {
    rows.push_back({"-", "-", "awaiting weights", "-", "-", NameOf(name), "-"});
  }
  for (const auto& [state, versions] :
       {std::pair("pending", &listing.pending()), std::pair("failed", &listing.failed())}) {
    for (const Listing::Unready& unready : *versions)
      rows.push_back({"-", "-", state, "-", "-", NameOf(unready.name()), unready.name().version()});
  }
  PrintTable(std::move(rows));
  std::set<std::string> engines;
  for (const Listing::Graph& graph : listing.graphs())
    engines.insert(EngineName(graph.backend(), graph.backend_version()));
  for (const std::string& engine : engines) std::cout << "Engine: " << engine << '\n';
  for (const Listing::Graph& graph : listing.graphs()) PrintHowItRuns(graph);
  for (const Listing::Unready& failed : listing.failed())
    std::cout << Printable(NameOf(failed.name())) << " failed: " << Printable(failed.error())
              << '\n';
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
