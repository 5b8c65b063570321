#include "backends/onnxifi/loader.h"
#include "base/status.h"
#include "base/text.h"
#include "server/log.h"
#include "server/store/artifacts.h"
#include "server/store/watcher.h"
#include "server/workers/host.h"
#include "server/workers/pool.h"
#include "server/workers/protocol.h"

namespace kerf {
namespace {

class InProcess final : public BackendHost {
 public:
  InProcess(std::unique_ptr<Engine> engine, Command command, const ServerLimits& limits,
            WorkerPool& pool, Watcher& watcher)
      : engine_(std::move(engine)),
        command_(std::move(command)),
        limits_(limits),
        pool_(pool),
        watcher_(watcher) {}

  const Backend& backend() const override { return *engine_; }
  void Stop() override { pool_.Stop(); }

  absl::StatusOr<Resident> Build(const BuildJob& job) override {
    const ArtifactId id = ArtifactId::Of(job.fingerprint);
    KERF_RETURN_IF_ERROR(job.store.Prepare());
    absl::StatusOr<Resident> found = LoadFrom(Tier::kDisk, job, id);
    const Remote* remote = job.store.remote();
    if (!absl::IsNotFound(found.status())) return found;
    if (remote == nullptr) return Compile(job, id);
    found = LoadFrom(Tier::kBucket, job, id);
    if (!absl::IsNotFound(found.status())) return found;
    // Replicas that want the same graph at once wait for the first.
    KERF_ASSIGN_OR_RETURN(const auto claim, remote->TakeClaim(id.name, job.cancelled));
    found = LoadFrom(Tier::kBucket, job, id);
    return absl::IsNotFound(found.status()) ? Compile(job, id) : std::move(found);
  }

 private:
  // NOT_FOUND if the tier has no artifact that is of use.
  absl::StatusOr<Resident> LoadFrom(Tier tier, const BuildJob& job, const ArtifactId& id) const {
    KERF_ASSIGN_OR_RETURN(const uint64_t mark, watcher_.Watch(job.store.Folder(Store::kParts)));
    absl::StatusOr<Resident> loaded;
    const auto load = [&](std::span<const Part> parts) { loaded = Load(job, parts, mark); };
    if (tier == Tier::kBucket) {
      KERF_ASSIGN_OR_RETURN(const std::vector<Part> parts, FetchArtifact(job.store, id));
      load(parts);
    } else if (!FindArtifact(job.store, id, load).ok()) {
      return absl::NotFoundError("");
    }
    if (loaded.ok()) {
      loaded->found_in = tier;
      return loaded;
    }
    Log("artifact_unusable",
        {{"fingerprint", job.fingerprint.Short()}, {"error", loaded.status().ToString()}});
    return absl::NotFoundError("");
  }

  absl::StatusOr<Resident> Compile(const BuildJob& job, const ArtifactId& id) const {
    KERF_ASSIGN_OR_RETURN(const auto folder, ScratchFolder::Create(job.store.volume().scratch()));
    KERF_RETURN_IF_ERROR(job.with_weights([&](std::span<const std::string> paths) {
      KERF_ASSIGN_OR_RETURN(const std::string response,
                            pool_.Call(command_, CompileRequest(job.graph, paths, folder->path()),
                                       std::chrono::seconds(limits_.compile_seconds), IsSuccess));
      return ParseResponse(response).status();
    }));
    KERF_ASSIGN_OR_RETURN(const uint64_t mark, watcher_.Watch(job.store.Folder(Store::kParts)));
    KERF_ASSIGN_OR_RETURN(const std::vector<Part> saved,
                          SaveArtifact(job.store, id, folder->path()));
    absl::StatusOr<Resident> loaded = Load(job, saved, mark);
    if (loaded.ok() || absl::IsUnavailable(loaded.status())) return loaded;
    return Error(absl::StatusCode::kInternal, "backend %s cannot load what it compiled: %s",
                 Quote(engine_->name()), loaded.status().message());
  }

  // `mark` is from before the parts were checked.
  absl::StatusOr<Resident> Load(const BuildJob& job, std::span<const Part> parts,
                                uint64_t mark) const {
    const std::filesystem::path folder = job.store.Folder(Store::kParts);
    Resident resident{.memory = {{folder / job.fingerprint.hex(), StructureBytes(job.graph)}}};
    std::vector<std::string> names;
    for (const Part& part : parts)
      resident.memory[folder / names.emplace_back(part.digest.hex())] = part.bytes;
    absl::StatusOr<std::unique_ptr<CompiledGraph>> graph =
        engine_->LoadArtifact(job.graph, folder, names);
    resident.is_intact = [&watcher = watcher_, names, mark] {
      return watcher.Unchanged(names, mark);
    };
    if (!resident.is_intact())
      return absl::UnavailableError("a file of the graph changed while it was loading");
    KERF_ASSIGN_OR_RETURN(resident.graph, std::move(graph));
    return resident;
  }

  std::unique_ptr<Engine> engine_;
  Command command_;
  const ServerLimits& limits_;
  WorkerPool& pool_;
  Watcher& watcher_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<BackendHost>> HostInProcess(const Config::Backend& backend,
                                                           const ServerLimits& limits,
                                                           WorkerPool& pool, Watcher& watcher) {
  KERF_ASSIGN_OR_RETURN(
      std::unique_ptr<Engine> engine,
      onnxifi::LoadEngine(backend.name, backend.library, backend.layout, backend.traits));
  if (!engine->saves_artifacts())
    return Invalid("it cannot save compiled graphs, which \"in_process\" needs");
  return std::make_unique<InProcess>(std::move(engine),
                                     WorkerCommand(backend, limits.compile_memory_bytes), limits,
                                     pool, watcher);
}

}  // namespace kerf
