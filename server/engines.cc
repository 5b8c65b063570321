#include "server/engines.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "core/base/status.h"
#include "core/base/text.h"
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
    const absl::StatusOr<int64_t> bytes = store.Verify(Store::kWeights, version.weights[i]);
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

std::string Since(absl::Time start) {
  return absl::FormatDuration(absl::Trunc(absl::Now() - start, absl::Milliseconds(1)));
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
                                        const std::function<void(int64_t)>& make_room) {
  const absl::Time start = absl::Now();
  bool compiled = false;
  const auto with_weights = [&](const Compile& compile) {
    compiled = true;
    return WithWeights(version, store, compile);
  };
  BackendHost& host = *hosts_[std::ranges::find(backends_, &version.backend) - backends_.begin()];
  KERF_ASSIGN_OR_RETURN(Resident resident, host.Build({version.payload.graph, version.fingerprint,
                                                       store, with_weights, make_room}));
  if (!compiled) metrics_.CountLoad();
  Log(compiled ? "compiled" : "loaded", {{"model", version.name().ToString()},
                                         {"fingerprint", version.fingerprint.Short()},
                                         {"took", Since(start)}});
  return resident;
}

absl::Status Engines::WithWeights(const Version& version, const Store& store,
                                  const Compile& compile) {
  std::vector<std::string> paths;
  for (size_t i = 0; i < version.weights.size(); ++i) {
    const absl::StatusOr<FileInfo> file =
        FileInfo::Of(paths.emplace_back(store.PathOf(Store::kWeights, version.weights[i])));
    if (!file.ok() || file->bytes != version.signature.weights[i].type.MaxBytes())
      KERF_RETURN_IF_ERROR(CheckWeights(version, store));
  }
  absl::Status outcome = compile(paths);
  if (absl::IsCancelled(outcome)) return outcome;
  // Afterwards, so that the check also covers damage during the compile.
  KERF_RETURN_IF_ERROR(CheckWeights(version, store));
  if (!outcome.ok()) return Explain(version, outcome);
  metrics_.CountCompile();
  return outcome;
}

absl::Status Engines::Explain(const Version& version, const absl::Status& failure) const {
  std::string cause(failure.message());
  if (cause.starts_with(Gate::kOverloaded)) return failure;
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
  for (const auto& host : hosts_) host->Stop();
}

}  // namespace kerf
