#include <algorithm>

#include "base/status.h"
#include "core/precision/tuning.h"
#include "kerf/v1/compiler.pb.h"
#include "server/rpc/calls.h"

namespace kerf::calls {
namespace {

using Listing = v1::ListGraphsResponse;

void Encode(const Record::Entry& entry, Listing::Name& out) {
  out.set_model_id(entry.source->name.model_id);
  out.set_position(entry.source->name.position);
  if (entry.version) out.set_version(entry.version->id);
}

bool IsStaged(const Record::Entry& entry, const History& history) {
  return std::ranges::any_of(history.records(), [&](const auto& record) {
    return record->stamp.staged &&
           std::ranges::count(record->entries, entry.version, &Record::Entry::version) > 0;
  });
}

class Lister {
 public:
  Lister(const GraphLoader& loader, Listing& listing) : loader_(loader), listing_(listing) {}

  void Add(const History& history) {
    for (const auto& [position, name] : history.names()) {
      if (name.versions.empty() && name.newest_entry != nullptr)
        Encode(*name.newest_entry, *listing_.add_awaiting_weights());
      for (const Record::Entry& entry : name.versions) Add(entry, &entry == &name.versions.back());
      for (const Record::Entry& entry : name.by_id)
        Add(entry, /*latest=*/false).set_staged(IsStaged(entry, history));
    }
    for (const Revision& revision : history.revisions().all()) AddWhole(revision, history);
    for (const Record* record : history.unready()) {
      for (const Record::Entry& entry : record->entries) {
        Listing::Unready& out = record->state == Record::State::kFailed ? *listing_.add_failed()
                                                                        : *listing_.add_pending();
        Encode(entry, *out.mutable_name());
        out.set_error(record->error);
        // A host will bring its weights, and its graph has always been listed until then.
        if (record->state == Record::State::kPending && entry.version &&
            !history.Find(entry.source->name.position, entry.version->id))
          Add(entry, /*latest=*/false);
      }
    }
  }

  Listing::Graph& GraphOf(const Version& version) {
    Listing::Graph*& graph = graphs_[version.fingerprint()];
    if (graph != nullptr) return *graph;
    const GraphCache::State state = loader_.StateOf(version);
    graph = listing_.add_graphs();
    graph->set_fingerprint(version.fingerprint().hex());
    graph->set_graph_id(version.executable.graph.id.hex());
    graph->set_backend(version.executable.backend.name);
    graph->set_backend_version(version.executable.backend.version);
    graph->set_compiled(state.loaded);
    graph->set_leases(state.leases);
    graph->set_quarantined(loader_.IsQuarantined(version));
    graph->set_weight_bytes(version.source().weight_bytes);
    graph->set_precision(FormatPrecisions(version.source().precisions));
    graph->set_memory_bytes(state.bytes);
    graph->mutable_provider_nodes()->insert(state.provider_nodes.begin(),
                                            state.provider_nodes.end());
    return *graph;
  }

 private:
  Listing::Name& Add(const Record::Entry& entry, bool latest) {
    Listing::Name& name = *GraphOf(*entry.version).add_names();
    Encode(entry, name);
    name.set_latest(latest);
    return name;
  }

  // Most such graphs are never compiled, since most models with several partitions are thin ones.
  void AddWhole(const Revision& revision, const History& history) {
    const std::optional<Record::Entry>& whole = revision.record->whole_entry;
    if (!whole || !whole->version || !loader_.StateOf(*whole->version).loaded) return;
    Listing::Name& name = Add(*whole, &revision == history.revisions().live());
    name.set_version(std::to_string(revision.number));
    name.set_staged(revision.record->stamp.staged);
  }

  const GraphLoader& loader_;
  Listing& listing_;
  std::map<Digest, Listing::Graph*> graphs_;
};

}  // namespace

absl::Status ListGraphs(const Call& call, const v1::ListGraphsRequest& /*request*/,
                        v1::ListGraphsResponse& response) {
  Tenant& tenant = call.tenant;
  KERF_RETURN_IF_ERROR(tenant.names().Pull(RecordStore::Scope::kAll));
  response.set_shared_bytes(tenant.SharedBytes());
  Lister lister(tenant.loader(), response);
  for (const auto& history : tenant.names().Histories()) lister.Add(*history);
  for (const auto& version : tenant.usage().LeasedVersions()) {
    // One that has expired, or whose record is damaged, takes memory all the same.
    if (tenant.loader().StateOf(*version).loaded) lister.GraphOf(*version);
  }
  return absl::OkStatus();
}

}  // namespace kerf::calls
