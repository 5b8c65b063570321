#include "server/link/machine_store.h"

#include <unistd.h>

#include "base/parallel.h"
#include "base/status.h"
#include "base/text.h"
#include "server/common/log.h"
#include "server/link/linker.h"
#include "server/store/artifacts.h"
#include "server/store/collect.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

// Links `file` to the weight in the store, which saves it from the collector.
absl::Status Pin(const Store& store, const Digest& digest, const fs::path& file,
                 const MachineStore::Provide& provide) {
  const fs::path stored = store.PathOf(Store::kWeights, digest);
  if (store.VerifyWeight(digest).ok() && link(stored.c_str(), file.c_str()) == 0)
    return absl::OkStatus();
  KERF_RETURN_IF_ERROR(provide(digest, file));
  KERF_ASSIGN_OR_RETURN(const FileInfo provided, FileInfo::Of(file));
  // It only saves a later fetch, so a store without room does without.
  const auto room = store.Reserve(provided.bytes);
  if (room.ok() && Sync(file).ok() && link(file.c_str(), stored.c_str()) == 0) (*room)->Keep();
  return absl::OkStatus();
}

}  // namespace

struct MachineStore::State {
  State(std::unique_ptr<Volume> opened, const ServerLimits& limits)
      : volume(std::move(opened)),
        store(*volume, "", [this](int64_t /*bytes*/) { Collect(store, {}).IgnoreError(); }),
        linker(limits) {}

  std::unique_ptr<Volume> volume;
  Store store;
  Linker linker;
};

MachineStore::MachineStore(std::unique_ptr<State> state) : state_(std::move(state)) {}
MachineStore::~MachineStore() = default;

absl::StatusOr<std::unique_ptr<MachineStore>> MachineStore::Open(const fs::path& root,
                                                                 const fs::path& config) {
  SilenceLog();
  KERF_ASSIGN_OR_RETURN(Config read, ReadConfig(config));
  // The default leaves room for a server's graphs, and here there are none.
  if (config.empty()) read.limits.compile_memory_bytes = 0;
  KERF_ASSIGN_OR_RETURN(auto volume, Volume::Open(root, read.limits.store_bytes));
  KERF_RETURN_IF_ERROR(MakeFolders(volume->scratch()));
  if (access(volume->scratch().c_str(), W_OK) != 0)
    return absl::ErrnoToStatus(errno, "cannot write " + Quote(root.string()));
  auto state = std::make_unique<State>(std::move(volume), read.limits);
  KERF_RETURN_IF_ERROR(state->store.Prepare());
  state->volume->CleanScratch();
  return std::unique_ptr<MachineStore>(new MachineStore(std::move(state)));
}

bool MachineStore::Has(const ArtifactId& id) const { return ReadManifest(state_->store, id).ok(); }

absl::StatusOr<bool> MachineStore::Use(
    const ArtifactId& id,
    const std::function<absl::Status(const Manifest&, const fs::path&)>& use) const {
  const Store& store = state_->store;
  KERF_ASSIGN_OR_RETURN(const FileDescriptor lock, store.volume().Lock(/*alone=*/false));
  Manifest manifest;
  const absl::Status found = FindArtifact(store, id, [&](const Manifest& its) { manifest = its; });
  KERF_RETURN_IF_ERROR(UnlessNotFound(found));
  KERF_RETURN_IF_ERROR(found.ok() ? use(manifest, store.Folder(Store::kParts))
                                  : RemoveFile(store.Folder(Store::kArtifacts) / id.name));
  return found.ok();
}

absl::Status MachineStore::Compile(const ArtifactId& id, const std::string& model,
                                   const Weights& weights, LinkOptions options) {
  const Store& store = state_->store;
  KERF_ASSIGN_OR_RETURN(const auto folder, ScratchFolder::Create(store.volume().scratch()));
  std::vector<Digest> all(weights.lent.begin(), weights.lent.end());
  all.insert(all.end(), weights.kept.begin(), weights.kept.end());
  KERF_RETURN_IF_ERROR(InParallel(all, [&](const Digest& digest) {
    const fs::path file = folder->path() / digest.hex();
    return weights.lent.contains(digest) ? weights.provide(digest, file)
                                         : Pin(store, digest, file, weights.provide);
  }));
  return state_->linker.Compile({id, model, folder->path(), options}, store).status();
}

absl::Status MachineStore::Install(const ArtifactId& id, const Manifest& manifest,
                                   const Provide& provide) {
  const Store& store = state_->store;
  KERF_ASSIGN_OR_RETURN(const auto folder, ScratchFolder::Create(store.volume().scratch()));
  return InstallArtifact(store, id, manifest, [&](size_t i) -> absl::StatusOr<fs::path> {
    fs::path file = folder->path() / std::to_string(i);
    KERF_RETURN_IF_ERROR(provide(manifest.parts[i].digest, file));
    return file;
  });
}

}  // namespace kerf
