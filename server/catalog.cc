#include "server/catalog.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "server/changes.h"
#include "server/log.h"
#include "server/store/artifacts.h"

namespace kerf {
namespace {

// Checks the host's weights against the payload, and returns their digests in its order.
absl::StatusOr<std::vector<Digest>> MatchWeights(const Payload& payload,
                                                 std::vector<WeightInfo> weights) {
  const std::vector<Port> ports = Signature::Of(payload.graph).weights;
  for (const Port& port : ports) {
    const auto held = payload.held.find(port.name);
    if (held == payload.held.end()) continue;
    weights.push_back({port.name, port.type.dtype, port.type.Bounds(), held->second});
  }
  std::vector<TensorView> given;
  std::map<std::string_view, Digest> digests;
  for (const WeightInfo& weight : weights) {
    if (!weight.digest) return Invalid("weight %s has no digest", Quote(weight.name));
    given.push_back({weight.name, weight.dtype, weight.dims, {}});
    digests.emplace(weight.name, *weight.digest);
  }
  KERF_ASSIGN_OR_RETURN(const std::vector<TensorView> matched, MatchPorts(ports, given, "weight"));
  std::vector<Digest> ordered;
  ordered.reserve(matched.size());
  for (const TensorView& weight : matched) ordered.push_back(digests.at(weight.name));
  return ordered;
}

}  // namespace

absl::StatusOr<std::vector<std::vector<std::string>>> Catalog::Register(
    std::span<const Registration> partitions, const std::vector<std::string>& options, bool compile,
    const Cancelled& cancelled) {
  std::vector<std::vector<std::string>> changes;
  if (partitions.empty()) return changes;
  std::vector<Registry::Entry> entries;
  for (const Registration& partition : partitions) {
    KERF_ASSIGN_OR_RETURN(Registry::Entry entry, registry_.Resolve(partition));
    entry.options = options;
    changes.push_back(ExplainMiss(entry));
    const auto stored = [this](const Digest& weight) { return store_.ClaimWeight(weight); };
    if (compile && entry.has_weights && std::ranges::all_of(entry.version->weights, stored)) {
      // A weight that turns out to be damaged counts as missing, and the caller uploads it next.
      const absl::Status built = GraphOf(entry.version, cancelled).status();
      if (!absl::IsFailedPrecondition(built)) KERF_RETURN_IF_ERROR(built);
    }
    entries.push_back(std::move(entry));
  }
  absl::Status added = registry_.Add(partitions, entries, {});
  if (absl::IsResourceExhausted(added)) {
    int64_t bytes = 0;
    for (const Registration& partition : partitions) bytes += 2 * std::ssize(partition.payload);
    MakeRoom(bytes);
    added = registry_.Add(partitions, std::move(entries), {});
  }
  KERF_RETURN_IF_ERROR(added);
  return changes;
}

absl::StatusOr<Catalog::Acquired> Catalog::Acquire(const std::string& payload,
                                                   std::span<const WeightInfo> weights,
                                                   bool only_if_registered,
                                                   const Cancelled& cancelled) {
  Registration partition{payload};
  KERF_ASSIGN_OR_RETURN(Registry::Entry entry, registry_.Resolve(partition));
  if (!registry_.HasPayloadOf(entry)) KERF_RETURN_IF_ERROR(registry_.Refresh());
  if (only_if_registered && !registry_.HasPayloadOf(entry)) {
    return Error(absl::StatusCode::kPermissionDenied,
                 "this partition of model %s is not registered, and the token has only the run "
                 "right; transform the net against this server",
                 Quote(entry.version->payload.model_id));
  }
  KERF_ASSIGN_OR_RETURN(std::vector<Digest> digests,
                        MatchWeights(entry.version->payload, {weights.begin(), weights.end()}));
  partition.weights = digests;
  const auto version = std::make_shared<const Version>(entry.version->payload, std::move(digests),
                                                       entry.version->backend);
  entry = {version, true, entry.payload_digest, version->fingerprint.hex()};
  GraphCache::Lease graph_lease = shared_.graphs.TakeLease(KeyOf(entry.fingerprint));
  if (!StateOf(*version).compiled) ExplainMiss(entry);
  KERF_RETURN_IF_ERROR(GraphOf(version, cancelled).status());
  // A worker that starts on an old version must not make it the latest again.
  if (!registry_.Find(version->name(), version->id).ok())
    KERF_RETURN_IF_ERROR(registry_.Add({&partition, 1}, {entry}, version->weights));

  // A version's leases share a copy of it that the registry does not hold.
  const MutexLock lock(mutex_);
  std::weak_ptr<const Version>& first = leased_[{version->name(), version->id}];
  const auto lease = std::make_shared<std::pair<std::shared_ptr<const Version>, GraphCache::Lease>>(
      first.lock(), std::move(graph_lease));
  if (!lease->first) first = lease->first = std::make_shared<const Version>(*version);
  return Acquired{lease->first, lease};
}

absl::StatusOr<std::shared_ptr<const Version>> Catalog::Find(const GraphName& name,
                                                             std::string_view id) {
  if (auto version = LeasedVersion({name, std::string(id)})) return version;
  if (!registry_.Find(name, id).ok()) KERF_RETURN_IF_ERROR(registry_.Refresh());
  KERF_ASSIGN_OR_RETURN(Registry::Entry entry, registry_.Find(name, id));
  return std::move(entry.version);
}

std::shared_ptr<const Version> Catalog::LeasedVersion(const VersionKey& key) const {
  const MutexLock lock(mutex_);
  const auto found = leased_.find(key);
  return found == leased_.end() ? nullptr : found->second.lock();
}

absl::StatusOr<std::vector<Tensor>> Catalog::Run(const std::shared_ptr<const Version>& version,
                                                 std::span<const TensorView> inputs,
                                                 const Cancelled& cancelled) {
  const ServerLimits& limits = shared_.config.limits;
  KERF_ASSIGN_OR_RETURN(const std::vector<TensorView> bound, version->signature.BindInputs(inputs));
  KERF_ASSIGN_OR_RETURN(const GraphCache::Handle resident, GraphOf(version, cancelled));
  KERF_ASSIGN_OR_RETURN(const Gate::Ticket ticket, shared_.runs.Enter(cancelled));
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(limits.run_seconds);
  const auto overdue = [deadline] { return std::chrono::steady_clock::now() >= deadline; };
  absl::StatusOr<std::vector<Tensor>> outputs =
      resident->graph->Run(bound, {static_cast<uint64_t>(limits.run_memory_bytes),
                                   [&] { return overdue() || IsSet(cancelled); }});
  if (!outputs.ok() && IsSet(cancelled))
    return absl::CancelledError("the caller gave up on the run");
  if (!outputs.ok() && overdue()) {
    return Error(absl::StatusCode::kDeadlineExceeded,
                 "the run took more than %s (limits.run_seconds)",
                 Count(limits.run_seconds, "second"));
  }
  // The next attempt gets the graph anew.
  if (!resident->is_intact()) {
    return Error(absl::StatusCode::kUnavailable, "the graph was lost during the run: %s",
                 outputs.ok() ? "its files changed" : outputs.status().message());
  }
  if (!absl::IsResourceExhausted(outputs.status())) return outputs;
  return Error(absl::StatusCode::kResourceExhausted,
               "%s; the limit is %s (limits.run_memory_bytes)", outputs.status().message(),
               FormatBytes(limits.run_memory_bytes));
}

bool Catalog::CanRun(const Version& version) const {
  return StateOf(version).compiled ||
         std::ranges::all_of(version.weights, [&](const Digest& d) { return store_.HasWeight(d); });
}

absl::StatusOr<GraphCache::Handle> Catalog::GraphOf(const std::shared_ptr<const Version>& version,
                                                    const Cancelled& cancelled) {
  const Digest key = KeyOf(version->fingerprint.hex());
  if (GraphCache::Handle resident = shared_.graphs.Find(key)) return resident;
  // A copy, since a build that goes on alone must not keep the version leased.
  const auto build = [this, version = *version] {
    return shared_.engines.Build(version, store_, std::bind_front(&Catalog::MakeRoom, this));
  };
  return shared_.graphs.GetOrBuild(key, build, cancelled);
}

std::vector<std::string> Catalog::ExplainMiss(const Registry::Entry& entry) const {
  const Version& version = *entry.version;
  absl::StatusOr<Registry::Entry> previous = registry_.Find(version.name(), version.id);
  if (!previous.ok()) previous = registry_.Find(version.name(), "");
  if (!previous.ok()) return {};
  std::vector<std::string> changes = ChangesBetween(*previous, entry);
  if (changes.empty() && !StateOf(version).compiled &&
      IsOnlyForOtherCpus(store_, version.fingerprint))
    changes.emplace_back("CPU");
  if (!changes.empty())
    Log("miss", {{"model", version.name().ToString()}, {"changed", absl::StrJoin(changes, ", ")}});
  return changes;
}

absl::StatusOr<WeightUpload> Catalog::BeginUpload(const Digest& digest, int64_t size) {
  absl::StatusOr<WeightUpload> upload = store_.BeginUpload(digest, size);
  if (!absl::IsResourceExhausted(upload.status())) return upload;
  MakeRoom(size);
  return store_.BeginUpload(digest, size);
}

absl::StatusOr<int64_t> Catalog::Delete(const std::string& model_id) {
  KERF_ASSIGN_OR_RETURN(std::set<std::string> released, registry_.Delete(model_id));
  if (released.empty())
    return Error(absl::StatusCode::kNotFound,
                 "model %s is not known; 'kerf graphs' lists the names", Quote(model_id));
  return Collect({.released = std::move(released)});
}

absl::StatusOr<int64_t> Catalog::CollectGarbage(std::chrono::seconds grace) {
  KERF_RETURN_IF_ERROR(registry_.Refresh());
  KERF_ASSIGN_OR_RETURN(std::set<std::string> released, Expire());
  return Collect({.grace = grace, .released = std::move(released), .forget_damaged = true});
}

absl::Status Catalog::Tend() {
  {
    const MutexLock lock(mutex_);
    std::erase_if(leased_, [](const auto& entry) { return entry.second.expired(); });
  }
  KERF_RETURN_IF_ERROR(registry_.Refresh());
  KERF_ASSIGN_OR_RETURN(std::set<std::string> released, Expire());
  return released.empty() ? absl::OkStatus() : Collect({.released = std::move(released)}).status();
}

absl::StatusOr<std::set<std::string>> Catalog::Expire() {
  const std::chrono::seconds retention(shared_.config.retention_seconds);
  if (retention.count() == 0) return std::set<std::string>();
  return registry_.Expire(retention, [this](const Version& version) {
    return LeasedVersion({version.name(), version.id}) != nullptr;
  });
}

absl::StatusOr<int64_t> Catalog::Collect(Collection collection) {
  for (const auto& [name, versions] : registry_.Snapshot()) {
    for (const auto& version : versions) collection.fingerprints.insert(version->fingerprint.hex());
  }
  for (const std::string& digest : collection.released) {
    if (!collection.fingerprints.contains(digest)) shared_.graphs.Discard(KeyOf(digest));
  }
  collection.in_use = [this](const std::string& fingerprint) {
    shared_.graphs.Discard(KeyOf(fingerprint));
    return shared_.graphs.StateOf(KeyOf(fingerprint)).compiled;
  };
  KERF_ASSIGN_OR_RETURN(const int64_t freed, kerf::Collect(store_, collection));
  if (freed > 0) Log("collected", {{"bytes", std::to_string(freed)}});
  return freed;
}

void Catalog::MakeRoom(int64_t bytes) {
  const absl::Status status = Collect({.make_room = bytes}).status();
  if (!status.ok()) Log("collection_failed", {{"error", status.ToString()}});
}

}  // namespace kerf
