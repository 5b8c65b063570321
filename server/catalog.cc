#include "server/catalog.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "kerf/store/v1/record.pb.h"
#include "server/log.h"

namespace kerf {
namespace {

using Registration = Catalog::Registration;

std::string EncodeRecord(std::span<const Registration> partitions) {
  store::v1::Record record;
  for (const Registration& partition : partitions) {
    store::v1::Record::Entry& entry = *record.add_entries();
    entry.set_payload(partition.payload);
    if (!partition.weights) continue;
    entry.set_weights_known(true);
    for (const Digest& digest : *partition.weights) entry.add_weight_sha256(digest.hex());
  }
  return record.SerializeAsString();
}

absl::StatusOr<std::vector<Registration>> DecodeRecord(const std::string& bytes) {
  store::v1::Record record;
  if (!record.ParseFromString(bytes)) return absl::DataLossError("the store has a bad record");
  std::vector<Registration> partitions;
  for (const store::v1::Record::Entry& entry : record.entries()) {
    Registration& partition = partitions.emplace_back(entry.payload());
    if (!entry.weights_known()) continue;
    std::vector<Digest>& weights = partition.weights.emplace();
    for (const std::string& hex : entry.weight_sha256()) {
      if (const std::optional<Digest> digest = Digest::Parse(hex)) weights.push_back(*digest);
    }
  }
  return partitions;
}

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

std::string_view HowToUpload(const Payload& payload, const std::string& weight) {
  if (!payload.held.contains(weight)) return "create the net again in its host";
  return payload.from_onnx
             ? "run 'kerf transform MODEL.onnx -o FILE.onnx' against this server"
             : "run 'kerf transform NET --weights INIT_NET --out-weights FILE' against this server";
}

}  // namespace

absl::Status Catalog::Restore() {
  KERF_ASSIGN_OR_RETURN(const std::vector<std::string> records, store_.ReadRecords());
  for (const std::string& record : records) {
    KERF_ASSIGN_OR_RETURN(const std::vector<Registration> partitions, DecodeRecord(record));
    for (const Registration& partition : partitions) {
      // The record stays on disk: its backend may be back after the next start.
      const absl::StatusOr<Entry> entry = Resolve(partition);
      if (entry.ok()) {
        Publish(*entry);
      } else {
        Log("record_skipped", {{"error", std::string(entry.status().message())}});
      }
    }
  }
  return absl::OkStatus();
}

absl::Status Catalog::Register(std::span<const Registration> partitions, bool compile) {
  if (partitions.empty()) return absl::OkStatus();
  std::vector<Entry> entries;
  for (const Registration& partition : partitions) {
    KERF_ASSIGN_OR_RETURN(entries.emplace_back(), Resolve(partition));
    const Version* version = entries.back().version.get();
    if (compile && version != nullptr && CanRun(*version))
      KERF_RETURN_IF_ERROR(GraphOf(*version).status());
  }
  KERF_RETURN_IF_ERROR(store_.WriteRecord(EncodeRecord(partitions)));
  for (const Entry& entry : entries) Publish(entry);
  return absl::OkStatus();
}

absl::StatusOr<Catalog::Acquired> Catalog::Acquire(const std::string& payload,
                                                   std::span<const WeightInfo> weights) {
  KERF_ASSIGN_OR_RETURN(Payload parsed, Payload::Parse(payload));
  KERF_ASSIGN_OR_RETURN(const std::vector<Digest> digests,
                        MatchWeights(parsed, {weights.begin(), weights.end()}));
  KERF_ASSIGN_OR_RETURN(const Entry entry, Resolve(std::move(parsed), digests));
  Acquired acquired{entry.version, graphs_.TakeLease(entry.version->fingerprint)};
  KERF_RETURN_IF_ERROR(GraphOf(*entry.version).status());
  // A worker that starts on an old version must not make it the latest again.
  if (!names_.Find(entry.name, entry.version->id).ok()) {
    KERF_RETURN_IF_ERROR(store_.WriteRecord(EncodeRecord({{Registration{payload, digests}}})));
    Publish(entry);
  }
  return acquired;
}

absl::StatusOr<std::vector<Tensor>> Catalog::Run(const Version& version,
                                                 std::span<const TensorView> inputs) {
  KERF_ASSIGN_OR_RETURN(const std::vector<TensorView> bound, version.signature.BindInputs(inputs));
  KERF_ASSIGN_OR_RETURN(const GraphCache::Handle graph, GraphOf(version));
  return graph->Run(bound);
}

bool Catalog::CanRun(const Version& version) const {
  return graphs_.StateOf(version.fingerprint).compiled ||
         std::ranges::all_of(version.weights, [&](const Digest& d) { return store_.HasWeight(d); });
}

absl::StatusOr<Catalog::Entry> Catalog::Resolve(Payload payload,
                                                std::optional<std::vector<Digest>> weights) const {
  const auto engine = std::ranges::find(engines_, payload.backend, &Engine::name);
  if (engine == engines_.end()) {
    return Invalid("the net was transformed for backend %s, which this server does not have",
                   Quote(payload.backend));
  }
  Entry entry{.name = {payload.model_id, payload.position}};
  if (!weights) return entry;
  if (weights->size() != payload.graph.weights().size()) {
    return Invalid("model %s has the wrong number of weights", Quote(entry.name.ToString()));
  }
  entry.version = std::make_shared<Version>(std::move(payload), *std::move(weights), **engine);
  return entry;
}

absl::StatusOr<Catalog::Entry> Catalog::Resolve(const Registration& partition) const {
  KERF_ASSIGN_OR_RETURN(Payload payload, Payload::Parse(partition.payload));
  return Resolve(std::move(payload), partition.weights);
}

void Catalog::Publish(const Entry& entry) {
  if (entry.version) {
    names_.Add(entry.version);
  } else {
    names_.Announce(entry.name);
  }
}

absl::StatusOr<GraphCache::Handle> Catalog::GraphOf(const Version& version) {
  return graphs_.GetOrBuild(version.fingerprint, [&] { return Compile(version); });
}

absl::StatusOr<GraphCache::Handle> Catalog::Compile(const Version& version) {
  const absl::Time start = absl::Now();
  const std::string name = version.name().ToString();
  // All are read before any is missed, so that one upload can replace all that are damaged.
  std::vector<absl::StatusOr<std::unique_ptr<MappedFile>>> files;
  files.reserve(version.weights.size());
  for (const Digest& digest : version.weights) files.push_back(store_.MapWeight(digest));
  std::vector<std::string_view> weights;
  for (size_t i = 0; i < version.weights.size(); ++i) {
    const Port& port = version.signature.weights[i];
    if (absl::IsNotFound(files[i].status())) {
      return Error(absl::StatusCode::kFailedPrecondition,
                   "the store lacks weight %s of model %s; to upload it, %s", Quote(port.name),
                   Quote(name), HowToUpload(version.payload, port.name));
    }
    KERF_RETURN_IF_ERROR(files[i].status());
    if (std::ssize(weights.emplace_back((*files[i])->bytes())) != port.type.MaxBytes()) {
      return Invalid("weight %s is %s, but its digest names %d bytes", Quote(port.name),
                     port.type.ToString(), weights.back().size());
    }
  }
  auto graph = version.engine.Compile(version.payload.graph, weights);
  if (!graph.ok()) {
    return Error(absl::StatusCode::kInternal,
                 "backend %s cannot compile model %s: %s; to keep those ops on the host, transform "
                 "the net with --block %s",
                 Quote(version.engine.name()), Quote(name), graph.status().message(),
                 Printable(version.payload.ops));
  }
  metrics_.CountCompile();
  Log("compiled",
      {{"model", name},
       {"fingerprint", version.fingerprint.Short()},
       {"took", absl::FormatDuration(absl::Trunc(absl::Now() - start, absl::Milliseconds(1)))}});
  return GraphCache::Handle(*std::move(graph));
}

}  // namespace kerf
