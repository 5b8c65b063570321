#include "server/catalog.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "server/changes.h"
#include "server/log.h"
#include "server/store/artifacts.h"

namespace kerf {
namespace {

// Checks the host's weights against the payload, and returns their digests in its order.
absl::StatusOr<std::vector<Digest>> MatchWeights(const ParsedPayload& source,
                                                 std::span<const WeightInfo> weights) {
  const std::map<std::string, Digest>& held = source.payload.held;
  std::vector<Port> expected;
  for (const Port& port : source.signature.weights) {
    if (!held.contains(port.name)) expected.push_back(port);
  }
  std::vector<TensorView> given;
  std::map<std::string_view, const Digest*> digests;
  for (const WeightInfo& weight : weights) {
    if (!weight.digest) return Invalid("weight %s has no digest", Quote(weight.name));
    given.push_back({weight.name, weight.dtype, weight.dims, {}});
    digests.emplace(weight.name, &*weight.digest);
  }
  KERF_RETURN_IF_ERROR(MatchPorts(expected, given, "weight").status());
  std::vector<Digest> ordered;
  ordered.reserve(source.signature.weights.size());
  for (const Port& port : source.signature.weights) {
    const auto found = held.find(port.name);
    ordered.push_back(found == held.end() ? *digests.at(port.name) : found->second);
  }
  return ordered;
}

std::optional<Remote> RemoteOf(Bucket* bucket, const std::string& tenant) {
  if (bucket == nullptr) return std::nullopt;
  return Remote(*bucket, tenant);
}

const Registry::Options& NoOptions() {
  static const Registry::Options kNone = std::make_shared<const std::vector<std::string>>();
  return kNone;
}

}  // namespace

Catalog::Catalog(const std::string& tenant, Shared shared)
    : tenant_(tenant),
      shared_(shared),
      store_(shared.volume, tenant, RemoteOf(shared.bucket, tenant),
             std::bind_front(&Catalog::MakeRoom, this)),
      registry_(store_, shared.engines.backends(), shared.config) {}

absl::StatusOr<std::vector<std::vector<std::string>>> Catalog::Register(
    std::span<const Registration> partitions, const std::vector<std::string>& options, bool compile,
    const Cancelled& cancelled) {
  std::vector<std::vector<std::string>> changes;
  if (partitions.empty()) return changes;
  const auto shared_options = std::make_shared<const std::vector<std::string>>(options);
  std::vector<Registry::Entry> entries;
  for (const Registration& partition : partitions) {
    KERF_ASSIGN_OR_RETURN(auto source, registry_.Parse(partition.payload));
    if (entries.empty()) KERF_RETURN_IF_ERROR(registry_.Pull(source->name.model_id));
    KERF_ASSIGN_OR_RETURN(Registry::Entry entry,
                          registry_.Resolve(std::move(source), partition.weights, shared_options));
    changes.push_back(ExplainMiss(entry));
    if (compile && entry.version) KERF_RETURN_IF_ERROR(CompileIfStored(*entry.version, cancelled));
    entries.push_back(std::move(entry));
  }
  KERF_RETURN_IF_ERROR(registry_.Add(std::move(entries), {}));
  return changes;
}

absl::Status Catalog::CompileIfStored(const Version& version, const Cancelled& cancelled) {
  KERF_ASSIGN_OR_RETURN(const std::vector<Digest> missing,
                        store_.FindMissingWeights(version.weights));
  if (!missing.empty()) return absl::OkStatus();
  const absl::Status built = GraphOf(version, cancelled).status();
  // A weight that turns out to be damaged counts as missing, and the caller uploads it next.
  return absl::IsFailedPrecondition(built) ? absl::OkStatus() : built;
}

absl::StatusOr<Registry::Entry> Catalog::Resolve(const std::string& payload,
                                                 std::span<const WeightInfo> weights,
                                                 bool only_if_registered) {
  KERF_ASSIGN_OR_RETURN(const auto source, registry_.Parse(payload));
  if (only_if_registered && !registry_.HasPayload(payload)) {
    KERF_RETURN_IF_ERROR(registry_.Pull(source->name.model_id));
    if (!registry_.HasPayload(payload)) {
      return Error(absl::StatusCode::kPermissionDenied,
                   "this partition of model %s is not registered, and the token has only the run "
                   "right; transform the net against this server",
                   Quote(source->name.model_id));
    }
  }
  KERF_ASSIGN_OR_RETURN(std::vector<Digest> digests, MatchWeights(*source, weights));
  return registry_.Resolve(source, std::move(digests), NoOptions());
}

absl::StatusOr<Catalog::Acquired> Catalog::Acquire(const std::string& payload,
                                                   std::span<const WeightInfo> weights,
                                                   bool only_if_registered,
                                                   const Cancelled& cancelled) {
  KERF_ASSIGN_OR_RETURN(const Registry::Entry entry, Resolve(payload, weights, only_if_registered));
  const Version& version = *entry.version;
  const auto is_registered = [&] { return registry_.Find(version.name(), version.id).ok(); };
  if (!is_registered()) KERF_RETURN_IF_ERROR(registry_.Pull(version.name().model_id));
  GraphCache::Lease graph_lease = shared_.graphs.TakeLease(KeyOf(version.fingerprint));
  if (!StateOf(version).compiled) ExplainMiss(entry);
  KERF_RETURN_IF_ERROR(GraphOf(version, cancelled).status());
  // A worker that starts on an old version must not make it the latest again.
  if (!is_registered()) KERF_RETURN_IF_ERROR(registry_.Add({entry}, version.weights));

  // A version's leases share a copy of it that the registry does not hold.
  const MutexLock lock(mutex_);
  std::weak_ptr<const Version>& first = leased_[{version.name(), version.id}];
  const auto lease = std::make_shared<std::pair<std::shared_ptr<const Version>, GraphCache::Lease>>(
      first.lock(), std::move(graph_lease));
  if (!lease->first) first = lease->first = std::make_shared<const Version>(version);
  return Acquired{lease->first, lease};
}

absl::StatusOr<std::shared_ptr<const Version>> Catalog::Find(const GraphName& name,
                                                             std::string_view id) {
  if (auto version = registry_.Find(name, id); version.ok()) return version;
  if (auto version = LeasedVersion({name, std::string(id)})) return version;
  KERF_RETURN_IF_ERROR(registry_.Pull(name.model_id));
  return registry_.Find(name, id);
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
  KERF_ASSIGN_OR_RETURN(const GraphCache::Handle resident, GraphOf(*version, cancelled));
  KERF_ASSIGN_OR_RETURN(const Gate::Ticket ticket, shared_.runs.Enter(cancelled));
  const Stopwatch watch;
  const auto overdue = [&] { return watch.elapsed() >= std::chrono::seconds(limits.run_seconds); };
  absl::StatusOr<std::vector<Tensor>> outputs =
      resident->graph->Run(bound, {static_cast<uint64_t>(limits.run_memory_bytes),
                                   [&] { return overdue() || IsSet(cancelled); }});
  shared_.metrics.ObserveRun(watch.seconds());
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
  if (StateOf(version).compiled) return true;
  const absl::StatusOr<std::vector<Digest>> missing = FindMissingWeights(version.weights);
  return missing.ok() && missing->empty();
}

int64_t Catalog::SharedBytes() const {
  std::vector<Digest> keys;
  for (const auto& [name, versions] : registry_.Snapshot()) {
    for (const auto& version : versions) keys.push_back(KeyOf(version->fingerprint));
  }
  return shared_.graphs.SharedBytes(keys);
}

// A host asks this before each acquire, so for cached graphs the answer cannot need the bucket.
// Only a graph shows that weights have arrived: a version is registered before they do.
absl::StatusOr<std::vector<Digest>> Catalog::FindMissingWeights(
    std::span<const Digest> digests) const {
  const auto has_graph = [this](const Version& version) {
    return StateOf(version).compiled ||
           ReadManifest(store_, ArtifactId::Of(version.fingerprint)).ok();
  };
  const auto all_are_in_graphs = [&] {
    std::set<Digest> unknown(digests.begin(), digests.end());
    const auto is_unknown = [&](const Digest& weight) { return unknown.contains(weight); };
    for (const auto& [name, versions] : registry_.Snapshot()) {
      for (const auto& version : versions) {
        if (std::ranges::none_of(version->weights, is_unknown) || !has_graph(*version)) continue;
        for (const Digest& weight : version->weights) unknown.erase(weight);
      }
    }
    return unknown.empty();
  };
  if (bucket_is_down_ && all_are_in_graphs()) return std::vector<Digest>();
  absl::StatusOr<std::vector<Digest>> missing = store_.FindMissingWeights(digests);
  if (!missing.ok() && all_are_in_graphs()) return std::vector<Digest>();
  return missing;
}

absl::StatusOr<GraphCache::Handle> Catalog::GraphOf(const Version& version,
                                                    const Cancelled& cancelled) {
  const Digest key = KeyOf(version.fingerprint);
  GraphCache::Handle resident = shared_.graphs.Find(key);
  shared_.metrics.CountLookup(Tier::kMemory, resident != nullptr);
  if (resident) return resident;
  // A copy, since a build that goes on alone must not keep the version leased.
  return shared_.graphs.GetOrBuild(key, [this, version] { return Build(version); }, cancelled);
}

absl::StatusOr<Resident> Catalog::Build(const Version& version) {
  std::list<const Version*>::iterator ours;
  {
    const MutexLock lock(mutex_);
    ours = building_.insert(building_.end(), &version);
  }
  const absl::Cleanup done = [&] {
    const MutexLock lock(mutex_);
    building_.erase(ours);
  };
  return shared_.engines.Build(version, store_, [&] { return CauseOfCompile(version); });
}

std::vector<std::string> Catalog::ExplainMiss(const Registry::Entry& entry) const {
  const std::optional<Registry::Entry> previous = registry_.FindClosest(entry);
  if (!previous) return {};
  std::vector<std::string> changes = ChangesBetween(*previous, entry);
  if (changes.empty() && entry.version && !StateOf(*entry.version).compiled &&
      IsOnlyForOtherCpus(store_, entry.version->fingerprint))
    changes.emplace_back("CPU");
  if (!changes.empty())
    Log("miss",
        {{"model", entry.source->name.ToString()}, {"changed", absl::StrJoin(changes, ", ")}});
  return changes;
}

// The version may be registered by now, since a transform comes before its weights.
std::string Catalog::CauseOfCompile(const Version& version) const {
  if (IsOnlyForOtherCpus(store_, version.fingerprint)) return "cpu";
  const Registry::Entry entry{.source = version.source,
                              .version = std::make_shared<const Version>(version),
                              .options = NoOptions()};
  for (const auto& previous : {registry_.FindClosest(entry), registry_.FindPrevious(version)}) {
    if (!previous) continue;
    const std::vector<std::string> changes = ChangesBetween(*previous, entry);
    if (!changes.empty()) return changes[0].substr(0, changes[0].find(' '));
  }
  return "new";
}

absl::StatusOr<int64_t> Catalog::Delete(const std::string& model_id) {
  KERF_ASSIGN_OR_RETURN(Registry::Released released, registry_.Delete(model_id));
  return Collect({.released = std::move(released)});
}

absl::StatusOr<Swept> Catalog::CollectGarbage(std::chrono::seconds grace) {
  KERF_ASSIGN_OR_RETURN(Registry::Released released, Update(Mirror::Models::kAll));
  KERF_ASSIGN_OR_RETURN(
      const int64_t freed,
      Collect({.grace = grace, .released = std::move(released), .forget_damaged = true}));
  if (store_.remote() == nullptr) return Swept{freed, store_.volume().bytes()};
  return Sweep(*store_.remote(), grace, Fingerprints());
}

absl::Status Catalog::PullAll() { return Release(registry_.Pull(Mirror::Models::kAll)); }

absl::Status Catalog::Tend() {
  {
    const MutexLock lock(mutex_);
    std::erase_if(leased_, [](const auto& entry) { return entry.second.expired(); });
  }
  return store_.remote() == nullptr ? Release(Update(Mirror::Models::kOnDisk))
                                    : registry_.Refresh();
}

absl::Status Catalog::FollowBucket() {
  absl::StatusOr<Registry::Released> released = Update(Mirror::Models::kOnDisk);
  bucket_is_down_ = absl::IsUnavailable(released.status());
  return Release(std::move(released));
}

absl::StatusOr<Registry::Released> Catalog::Update(Mirror::Models models) {
  KERF_ASSIGN_OR_RETURN(Registry::Released released, registry_.Pull(models));
  KERF_ASSIGN_OR_RETURN(Registry::Released expired,
                        registry_.Expire([this](const Version& version) {
                          return LeasedVersion({version.name(), version.id}) != nullptr;
                        }));
  released.merge(expired);
  return released;
}

absl::Status Catalog::Release(absl::StatusOr<Registry::Released> released) {
  if (!released.ok() || released->empty()) return released.status();
  return Collect({.released = *std::move(released)}).status();
}

std::set<std::string> Catalog::Fingerprints() const {
  std::set<std::string> fingerprints;
  for (const auto& [name, versions] : registry_.Snapshot()) {
    for (const auto& version : versions) fingerprints.insert(version->fingerprint.hex());
  }
  return fingerprints;
}

bool Catalog::IsInUse(const Digest& digest) {
  shared_.graphs.Discard(KeyOf(digest));
  if (shared_.graphs.StateOf(KeyOf(digest)).compiled) return true;
  const MutexLock lock(mutex_);
  return std::ranges::any_of(building_, [&](const Version* version) {
    return version->fingerprint == digest || std::ranges::count(version->weights, digest) > 0;
  });
}

absl::StatusOr<int64_t> Catalog::Collect(Collection collection) {
  collection.fingerprints = Fingerprints();
  for (const std::string& hex : collection.released) {
    const std::optional<Digest> digest = Digest::Parse(hex);
    if (digest && !collection.fingerprints.contains(hex)) shared_.graphs.Discard(KeyOf(*digest));
  }
  collection.in_use = [this](const std::string& hex) {
    const std::optional<Digest> digest = Digest::Parse(hex);
    return digest && IsInUse(*digest);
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
