#include "server/engines.h"

#include <algorithm>

#include "base/status.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "server/log.h"

namespace kerf {
namespace {

std::string_view HowToUpload(const Payload& payload, const std::string& weight) {
  if (!payload.held.contains(weight)) return "create the net again in its host";
  return payload.from_onnx
             ? "run 'kerf transform MODEL.onnx -o FILE.onnx' against this server"
             : "run 'kerf transform NET --weights INIT_NET --out-weights FILE' against this server";
}

// All are read before any is missed, so that one upload can replace all that are damaged.
absl::Status CheckWeights(const Version& version, const Store& store) {
  absl::Status status;
  for (size_t i = 0; i < version.weights.size(); ++i) {
    const Port& port = version.signature.weights[i];
    const absl::StatusOr<int64_t> bytes = store.VerifyWeight(version.weights[i]);
    if (absl::IsNotFound(bytes.status())) {
      status.Update(Error(absl::StatusCode::kFailedPrecondition,
                          "the store lacks weight %s of model %s; to upload it, %s",
                          Quote(port.name), Quote(version.name().ToString()),
                          HowToUpload(version.payload, port.name)));
    } else if (bytes.ok() && *bytes != port.type.MaxBytes()) {
      status.Update(Invalid("weight %s is %s, but its digest names %d bytes", Quote(port.name),
                            port.type.ToString(), *bytes));
    }
    status.Update(bytes.status());
  }
  return status;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engines>> Engines::Load(const Config& config, Metrics& metrics) {
  std::unique_ptr<Engines> engines(new Engines(config.limits, metrics));
  for (const Config::Backend& backend : config.backends) {
    absl::StatusOr<std::unique_ptr<BackendHost>> host =
        backend.in_process
            ? HostInProcess(backend, config.limits, engines->pool_, engines->watcher_)
            : HostInChild(backend, config.limits);
    if (!host.ok()) return Within("backend " + Quote(backend.name), host.status());
    engines->backends_.push_back(&engines->hosts_.emplace_back(*std::move(host))->backend());
  }
  return engines;
}

absl::StatusOr<Resident> Engines::Build(const Version& version, const Store& store,
                                        const std::function<std::string()>& cause) {
  const Stopwatch watch;
  const auto with_weights = [&](const Compile& compile) {
    const std::string why = cause();
    KERF_RETURN_IF_ERROR(WithWeights(version, store, compile));
    metrics_.CountCompile(why);
    return absl::OkStatus();
  };
  const BuildJob job{version.payload.graph, version.fingerprint, store, with_weights,
                     [this] { return stopped_.load(); }};
  BackendHost& host = *hosts_[std::ranges::find(backends_, &version.backend) - backends_.begin()];
  absl::StatusOr<Resident> resident = host.Build(job);
  // A weight that was damaged on disk can be fetched again.
  if (absl::IsFailedPrecondition(resident.status()) && store.remote() != nullptr)
    resident = host.Build(job);
  if (!resident.ok()) return resident;

  const std::optional<Tier> tier = resident->found_in;
  metrics_.CountLookup(Tier::kDisk, tier == Tier::kDisk);
  if (tier != Tier::kDisk && store.remote() != nullptr)
    metrics_.CountLookup(Tier::kBucket, tier == Tier::kBucket);
  metrics_.ObserveBuild(tier, watch.seconds());
  Log(tier ? "loaded" : "compiled", {{"model", version.name().ToString()},
                                     {"from", std::string(tier ? Metrics::SourceName(tier) : "")},
                                     {"fingerprint", version.fingerprint.Short()},
                                     {"seconds", absl::StrFormat("%.4f", watch.seconds())}});
  return resident;
}

absl::Status Engines::WithWeights(const Version& version, const Store& store,
                                  const Compile& compile) {
  KERF_RETURN_IF_ERROR(store.FetchWeights(version.weights));
  std::vector<std::string> paths;
  for (size_t i = 0; i < version.weights.size(); ++i) {
    const absl::StatusOr<FileInfo> file =
        FileInfo::Of(paths.emplace_back(store.PathOf(Store::kWeights, version.weights[i])));
    if (!file.ok() || file->bytes != version.signature.weights[i].type.MaxBytes())
      KERF_RETURN_IF_ERROR(CheckWeights(version, store));
  }
  KERF_ASSIGN_OR_RETURN(const Gate::Ticket turn,
                        compiles_.Enter([this] { return stopped_.load(); }));
  absl::Status outcome = compile(paths);
  if (absl::IsCancelled(outcome)) return outcome;
  // Afterwards, so that the check also covers damage during the compile.
  KERF_RETURN_IF_ERROR(CheckWeights(version, store));
  return outcome.ok() ? outcome : Explain(version, outcome);
}

absl::Status Engines::Explain(const Version& version, const absl::Status& failure) const {
  std::string cause(failure.message());
  absl::StatusCode code = failure.code();
  if (code == absl::StatusCode::kDeadlineExceeded) {
    cause = absl::StrFormat("it took more than %s (limits.compile_seconds)",
                            Count(limits_.compile_seconds, "second"));
  } else if (code == absl::StatusCode::kResourceExhausted || code == absl::StatusCode::kAborted) {
    absl::StrAppendFormat(&cause, " (a compile may use %s of memory: limits.compile_memory_bytes)",
                          FormatBytes(limits_.compile_memory_bytes));
  }
  if (code != absl::StatusCode::kDeadlineExceeded && code != absl::StatusCode::kResourceExhausted)
    code = absl::StatusCode::kInternal;
  return Error(code,
               "backend %s cannot compile model %s: %s; to keep those ops on the host, transform "
               "the net with --block %s",
               Quote(version.backend.name()), Quote(version.name().ToString()), cause,
               Printable(version.payload.ops));
}

void Engines::Stop() {
  stopped_ = true;
  for (const auto& host : hosts_) host->Stop();
}

}  // namespace kerf
