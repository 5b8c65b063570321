#include <algorithm>

#include "base/status.h"
#include "base/text.h"
#include "core/passes/check_limits.h"
#include "kerf/v1/compiler.pb.h"
#include "server/planning/bounds.h"
#include "server/rpc/calls.h"

namespace kerf::calls {
namespace {

using Checked = v1::CheckPartitionsResponse::Partition;

void Describe(const Payload& payload, Checked& out) {
  const Graph& graph = payload.graph;
  out.mutable_name()->set_model_id(payload.model_id);
  out.mutable_name()->set_position(payload.position);
  out.set_backend(Printable(payload.backend));
  out.set_weight_bytes(WeightBytes(graph));
  for (const ValueId id : graph.inputs())
    planning::EncodeBounds(graph.value(id), *out.add_inputs());
  for (const ValueId id : graph.outputs())
    planning::EncodeBounds(graph.value(id), *out.add_outputs());
}

// Where the host has the weights, those that it was last registered with. Null if there are none.
absl::StatusOr<std::shared_ptr<const Version>> VersionOf(
    const std::shared_ptr<const ParsedPayload>& source, const History& history,
    const NameIndex& names) {
  if (!source->has_host_weights()) {
    std::vector<Digest> weights;
    for (const Port& weight : source->signature.weights) {
      const auto held = source->held.find(weight.name);
      if (held != source->held.end()) weights.push_back(held->second);
    }
    KERF_ASSIGN_OR_RETURN(const Record::Entry entry, names.Resolve(source, std::move(weights)));
    return entry.version;
  }
  std::shared_ptr<const Version> last;
  for (const auto& record : history.records()) {
    for (const Record::Entry& entry : record->entries) {
      if (entry.version && entry.source->bytes == source->bytes)
        last = history.FindEqual(*entry.version);
    }
  }
  return last;
}

// Returns what would keep an acquire from succeeding, as far as that shows without a compile.
absl::StatusOr<std::string> Check(const Call& call, const std::string& payload, Checked& out) {
  Tenant& tenant = call.tenant;
  const absl::StatusOr<std::shared_ptr<const ParsedPayload>> parsed = tenant.names().Parse(payload);
  if (!parsed.ok()) return std::string(parsed.status().message());
  const ParsedPayload& source = **parsed;
  KERF_ASSIGN_OR_RETURN(const auto history, tenant.names().Pull(source.name.model_id));
  KERF_ASSIGN_OR_RETURN(const auto version, VersionOf(*parsed, *history, tenant.names()));
  if (version) {
    const auto latest = history->Find(source.name.position, "");
    out.set_fingerprint(version->fingerprint().hex());
    out.mutable_name()->set_version(version->id);
    out.mutable_name()->set_latest(latest && latest->current_id == version->current_id);
    out.set_compiled(tenant.loader().StateOf(*version).loaded);
    if (tenant.loader().IsQuarantined(*version)) return "it is quarantined";
  }
  std::vector<Digest> held;
  held.reserve(source.held.size());
  for (const auto& [name, digest] : source.held) held.push_back(digest);
  KERF_ASSIGN_OR_RETURN(const std::vector<Digest> missing, tenant.FindMissingWeights(held));
  if (!missing.empty() && !out.compiled())
    return "the store lacks " + Count(std::ssize(missing), "weight") +
           "; transform the source against this server";
  if (call.rights < Rights::kTransform && !history->HasPayload(source))
    return "it is not registered, and this token cannot do that; transform the source against this "
           "server";
  return "";
}

}  // namespace

absl::Status CheckPartitions(const Call& call, const v1::CheckPartitionsRequest& request,
                             v1::CheckPartitionsResponse& response) {
  KERF_RETURN_IF_ERROR(CheckNetSize(request.ByteSizeLong(), call.service.limits()));
  for (const std::string& bytes : request.payloads()) {
    KERF_ASSIGN_OR_RETURN(const Payload payload, Payload::Parse(bytes));
    Checked& out = *response.add_partitions();
    Describe(payload, out);
    KERF_ASSIGN_OR_RETURN(*out.mutable_problem(), Check(call, bytes, out));
  }
  response.set_runnable(std::ranges::all_of(
      response.partitions(), [](const Checked& each) { return each.problem().empty(); }));
  return absl::OkStatus();
}

}  // namespace kerf::calls
