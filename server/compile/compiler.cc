#include "server/compile/compiler.h"

#include "absl/strings/str_cat.h"
#include "base/reason.h"
#include "base/status.h"
#include "base/text.h"
#include "kerf/worker/v1/worker.pb.h"
#include "server/common/log.h"
#include "server/store/artifacts.h"
#include "server/tracing/span.h"

namespace kerf {
namespace {

using worker::v1::Request;
using worker::v1::Response;
using worker::v1::Source;

// An error lists no more of a partition's positions.
constexpr size_t kMostListedBytes = 200;

// The least that a graph is taken to need besides its weights.
int64_t StructureBytes(const ParsedPayload& source) {
  return (int64_t{64} << 10) + (int64_t{4096} * source.node_count);
}

// If so, it says nothing of the backend or the artifact.
bool IsTheServersOwn(const absl::Status& failure) {
  return absl::IsCancelled(failure) || !reason::Of(failure).empty();
}

std::string_view HowToUpload(const ParsedPayload& source, const std::string& weight) {
  if (source.name.is_whole()) return "run 'kerf transform' on its source without -o";
  if (!source.held.contains(weight)) return "create the net again in its host";
  return source.from_onnx
             ? "run 'kerf transform MODEL.onnx -o FILE.onnx' against this server"
             : "run 'kerf transform NET --weights INIT_NET --out-weights FILE' against this server";
}

// All are read before any is missed, so that one upload can replace all that are damaged.
absl::Status CheckWeights(const WeightedGraph& graph, const Store& store) {
  const ParsedPayload& source = *graph.source;
  absl::Status status;
  for (size_t i = 0; i < graph.weights.size(); ++i) {
    const Port& port = source.signature.weights[i];
    const absl::StatusOr<int64_t> bytes = store.VerifyWeight(graph.weights[i]);
    if (absl::IsNotFound(bytes.status())) {
      status.Update(MissingWeight(absl::StrFormat(
          "the store lacks weight %s of model %s; to upload it, %s", Quote(port.name),
          Quote(source.name.ToString()), HowToUpload(source, port.name))));
    } else if (bytes.ok() && *bytes != port.type.MaxBytes()) {
      status.Update(Invalid("weight %s is %s, but its digest names %d bytes", Quote(port.name),
                            port.type.ToString(), *bytes));
    }
    status.Update(bytes.status());
  }
  return status;
}

void LogAbout(const Executable& executable, std::string_view event, const absl::Status& error) {
  Log(event, {{"model", executable.graph.source->name.ToString()},
              {"fingerprint", executable.fingerprint.Short()},
              {"error", Describe(error)}});
}

}  // namespace

absl::StatusOr<std::vector<BackendInfo>> DescribeBackends(const Config& config, WorkerPool& pool,
                                                          bool warm_up) {
  std::vector<BackendInfo> backends;
  for (const Config::Backend& backend : config.backends) {
    Request request;
    request.mutable_describe()->set_backend(static_cast<int>(backends.size()));
    request.mutable_describe()->set_warm_up(warm_up);
    const absl::StatusOr<Response> response = pool.Call(request);
    if (!response.ok()) return Within("backend " + Quote(backend.name), response.status());
    backends.push_back({backends.size(),
                        backend.name,
                        response->version(),
                        backend.traits.fixed_shapes,
                        response->saves_artifacts(),
                        {response->precisions().begin(), response->precisions().end()}});
  }
  return backends;
}

absl::StatusOr<Semaphore::Permit> Compiler::TakeTurn(const std::string& tenant,
                                                     const Cancelled& cancelled) {
  return tracing::Traced("queue", [&] { return compiles_.Acquire(tenant, cancelled); });
}

absl::Status Compiler::Obtain(const Job& job) {
  if (watcher_ == nullptr)
    return absl::ResourceExhaustedError("cannot run a graph without an inotify instance");
  const Stopwatch watch;
  absl::StatusOr<Origin> origin = FindOrCompile(job);
  // A weight that was damaged on disk can be fetched again.
  if (IsMissingWeight(origin.status()) && job.store.is_cache()) origin = FindOrCompile(job);
  KERF_ASSIGN_OR_RETURN(const Origin tier, std::move(origin));

  metrics_.CountLookup(Tier::kDisk, tier == Tier::kDisk);
  if (tier != Tier::kDisk && job.store.is_cache())
    metrics_.CountLookup(Tier::kBucket, tier == Tier::kBucket);
  metrics_.ObserveBuild(tier, watch.seconds());
  Log(tier ? "loaded" : "compiled", {{"model", job.executable.graph.source->name.ToString()},
                                     {"from", std::string(tier ? Metrics::SourceName(tier) : "")},
                                     {"fingerprint", job.executable.fingerprint.Short()},
                                     {"seconds", absl::StrFormat("%.4f", watch.seconds())}});
  return absl::OkStatus();
}

absl::StatusOr<Compiler::Origin> Compiler::FindOrCompile(const Job& job) {
  if (!job.executable.backend.saves_artifacts) return CompileInRunner(job);
  const ArtifactId id = ArtifactId::Of(job.executable.fingerprint);
  KERF_RETURN_IF_ERROR(job.store.Prepare());
  for (const Tier tier : {Tier::kDisk, Tier::kBucket}) {
    absl::StatusOr<Origin> found = LoadFrom(tier, job, id);
    if (!absl::IsNotFound(found.status())) return found;
  }
  // Replicas that want the same graph at once wait for the first.
  KERF_ASSIGN_OR_RETURN(const auto claim, job.store.ClaimCompile(id, Stopping()));
  absl::StatusOr<Origin> found = LoadFrom(Tier::kBucket, job, id);
  if (!absl::IsNotFound(found.status())) return found;
  return CompileArtifact(job, id);
}

absl::StatusOr<Compiler::Origin> Compiler::LoadFrom(Tier tier, const Job& job,
                                                    const ArtifactId& id) {
  KERF_ASSIGN_OR_RETURN(const uint64_t mark, watcher_->Watch(job.store.Folder(Store::kParts)));
  absl::Status loaded;
  std::optional<Manifest> measured;
  const auto load = [&](Manifest manifest) {
    const bool was_measured = manifest.private_bytes.has_value();
    loaded = LoadArtifact(job, manifest, mark);
    if (!was_measured && manifest.private_bytes) measured = std::move(manifest);
  };
  if (tier == Tier::kBucket) {
    KERF_ASSIGN_OR_RETURN(Manifest manifest, job.store.FetchArtifact(id));
    load(std::move(manifest));
  } else if (const absl::Status found = FindArtifact(job.store, id, load); !found.ok()) {
    if (!absl::IsNotFound(found)) LogAbout(job.executable, "artifact_unreadable", found);
    return absl::NotFoundError("");
  }
  if (measured) LogFailureOf([&] { return WriteManifest(job.store, id, *measured); });
  if (loaded.ok()) return tier;
  if (IsTheServersOwn(loaded)) return loaded;
  LogAbout(job.executable, "artifact_unusable", loaded);
  return absl::NotFoundError("");
}

absl::Status Compiler::Precompile(const Job& job) {
  const ArtifactId id = ArtifactId::Of(job.executable.fingerprint);
  if (!job.executable.backend.saves_artifacts || ReadManifest(job.store, id).ok())
    return absl::OkStatus();
  KERF_RETURN_IF_ERROR(job.store.Prepare());
  KERF_ASSIGN_OR_RETURN(const auto folder, ScratchFolder::Create(job.store.volume().scratch()));
  const absl::StatusOr<int64_t> private_bytes = CompileInto(folder->path(), job);
  // The machine that serves it may have the memory, the time or the device that this one lacks.
  if (!private_bytes.ok())
    return IsTheServersOwn(private_bytes.status()) ? private_bytes.status() : absl::OkStatus();
  return SaveArtifact(job.store, id, folder->path(), *private_bytes).status();
}

absl::StatusOr<int64_t> Compiler::CompileInto(const std::filesystem::path& folder, const Job& job) {
  int64_t private_bytes = 0;
  KERF_RETURN_IF_ERROR(WithWeights(job, [&](const Source& source) {
    Request request;
    *request.mutable_compile()->mutable_source() = source;
    request.mutable_compile()->set_folder(folder.string());
    const absl::StatusOr<Response> compiled = pool_.Call(request);
    if (!compiled.ok()) KERF_RETURN_IF_ERROR(CheckRoomIsLeft(folder));
    if (compiled.ok()) private_bytes = compiled->private_bytes();
    return compiled.status();
  }));
  return private_bytes;
}

absl::StatusOr<Compiler::Origin> Compiler::CompileArtifact(const Job& job, const ArtifactId& id) {
  KERF_ASSIGN_OR_RETURN(const auto folder, ScratchFolder::Create(job.store.volume().scratch()));
  KERF_ASSIGN_OR_RETURN(const int64_t private_bytes, CompileInto(folder->path(), job));
  KERF_ASSIGN_OR_RETURN(const uint64_t mark, watcher_->Watch(job.store.Folder(Store::kParts)));
  KERF_ASSIGN_OR_RETURN(Manifest manifest,
                        SaveArtifact(job.store, id, folder->path(), private_bytes));
  absl::Status loaded = LoadArtifact(job, manifest, mark);
  if (loaded.ok()) return std::nullopt;
  if (IsTheServersOwn(loaded) || absl::IsUnavailable(loaded)) return loaded;
  return Error(absl::StatusCode::kInternal, "backend %s cannot load what it compiled: %s",
               Quote(job.executable.backend.name), loaded.message());
}

absl::StatusOr<Compiler::Origin> Compiler::CompileInRunner(const Job& job) {
  const ParsedPayload& payload = *job.executable.graph.source;
  KERF_RETURN_IF_ERROR(WithWeights(job, [&](const Source& source) {
    return job.load({source, {}, StructureBytes(payload) + payload.weight_bytes});
  }));
  return std::nullopt;
}

absl::Status Compiler::LoadArtifact(const Job& job, Manifest& manifest, uint64_t mark) {
  const ParsedPayload& payload = *job.executable.graph.source;
  Request request;
  Source& source = *request.mutable_measure();
  source.set_payload(payload.bytes);
  source.set_folder(job.store.Folder(Store::kParts).string());
  GraphFiles files{source};
  std::vector<std::string> names;
  for (const Part& part : manifest.parts) {
    source.add_files(names.emplace_back(part.digest.hex()));
    files.mapped[part.digest.hex()] = part.bytes;
  }
  if (!manifest.private_bytes) {
    KERF_ASSIGN_OR_RETURN(const Semaphore::Permit turn, TakeTurn(job.tenant, Stopping()));
    KERF_ASSIGN_OR_RETURN(const Response measured, pool_.Call(request));
    manifest.private_bytes = measured.private_bytes();
  }
  files.private_bytes = std::max(StructureBytes(payload), *manifest.private_bytes);
  files.are_unchanged = [watcher = watcher_, names, mark] {
    return watcher->Unchanged(names, mark);
  };
  const absl::Status loaded = job.load(files);
  return files.are_unchanged()
             ? loaded
             : absl::UnavailableError("a file of the graph changed while it was loading");
}

absl::Status Compiler::WithWeights(const Job& job,
                                   const std::function<absl::Status(const Source&)>& compile) {
  const WeightedGraph& graph = job.executable.graph;
  const std::string_view cause = job.cause();
  KERF_RETURN_IF_ERROR(job.store.FetchWeights(graph.weights));
  Source source;
  source.set_payload(graph.source->bytes);
  for (size_t i = 0; i < graph.weights.size(); ++i) {
    const std::filesystem::path path = job.store.PathOf(Store::kWeights, graph.weights[i]);
    source.add_weight_paths(path.string());
    const absl::StatusOr<FileInfo> file = FileInfo::Of(path);
    if (!file.ok() || file->bytes != graph.source->signature.weights[i].type.MaxBytes())
      KERF_RETURN_IF_ERROR(CheckWeights(graph, job.store));
  }
  KERF_ASSIGN_OR_RETURN(const Semaphore::Permit turn, TakeTurn(job.tenant, Stopping()));
  absl::Status outcome = tracing::Traced("compile", [&] {
    tracing::Span::Current().Set("kerf.graph", job.executable.fingerprint.Short());
    return compile(source);
  });
  if (IsTheServersOwn(outcome)) return outcome;
  // Afterwards, so that the check also covers damage during the compile.
  KERF_RETURN_IF_ERROR(CheckWeights(graph, job.store));
  if (!outcome.ok()) return Explain(job.executable, outcome);
  metrics_.CountCompile(cause);
  return outcome;
}

absl::Status Compiler::Explain(const Executable& executable, const absl::Status& failure) const {
  const ParsedPayload& source = *executable.graph.source;
  std::string cause = source.op_names.RestoreIn(failure.message());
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
  if (!source.name.is_whole()) {
    absl::StrAppend(&cause, "; to keep those ops on the host, transform the net with --block ",
                    source.ops.size() <= kMostListedBytes
                        ? Printable(source.ops)
                        : "and the positions that 'kerf explain --json' lists");
  }
  const absl::Status error =
      Error(code, "backend %s cannot compile model %s: %s", Quote(executable.backend.name),
            Quote(source.name.ToString()), cause);
  const bool would_again = absl::IsInternal(error) && !absl::IsUnavailable(failure);
  return would_again ? reason::With(reason::kCompileFailed, error) : error;
}

}  // namespace kerf
