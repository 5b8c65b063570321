#include "server/store/artifacts.h"

#include <algorithm>

#include "base/parallel.h"
#include "base/reason.h"
#include "base/status.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

// These two return NOT_FOUND if it is missing, or damaged and so set aside.
absl::Status CheckSize(const Store& store, const Part& part) {
  KERF_ASSIGN_OR_RETURN(const FileInfo file,
                        FileInfo::Of(store.PathOf(Store::kParts, part.digest)));
  return file.bytes == part.bytes ? absl::OkStatus() : store.SetAside(file.path);
}

absl::Status CheckContents(const Store& store, const Part& part) {
  const fs::path path = store.PathOf(Store::kParts, part.digest);
  KERF_ASSIGN_OR_RETURN(const uint32_t crc32c, Crc32cOfFile(path));
  return crc32c == part.crc32c ? absl::OkStatus() : store.SetAside(path);
}

}  // namespace

absl::Status InstallArtifact(const Store& store, const ArtifactId& id, const Manifest& manifest,
                             const std::function<absl::StatusOr<fs::path>(size_t i)>& produce) {
  const std::vector<Part>& parts = manifest.parts;
  KERF_ASSIGN_OR_RETURN(const auto pinned, ScratchFolder::Create(store.volume().scratch()));
  std::vector<fs::path> files(parts.size());
  std::vector<size_t> lacking;
  int64_t bytes = 0;
  std::set<Digest> seen;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!seen.insert(parts[i].digest).second) continue;
    // Graphs in memory map the one that is there. The link saves it from the collector.
    files[i] = pinned->path() / std::to_string(i);
    if (CheckSize(store, parts[i]).ok() && CheckContents(store, parts[i]).ok() &&
        link(store.PathOf(Store::kParts, parts[i].digest).c_str(), files[i].c_str()) == 0)
      continue;
    lacking.push_back(i);
    bytes += parts[i].bytes;
  }
  KERF_ASSIGN_OR_RETURN(const auto room, store.Reserve(bytes));
  KERF_RETURN_IF_ERROR(InParallel(lacking, [&](size_t i) {
    KERF_ASSIGN_OR_RETURN(files[i], produce(i));
    return Sync(files[i]);
  }));
  KERF_ASSIGN_OR_RETURN(const FileDescriptor lock, store.volume().Lock(/*alone=*/false));
  for (size_t i = 0; i < parts.size(); ++i) {
    const fs::path path = store.PathOf(Store::kParts, parts[i].digest);
    if (!files[i].empty() && link(files[i].c_str(), path.c_str()) != 0 && errno != EEXIST)
      return absl::ErrnoToStatus(errno, "cannot write a part of an artifact");
  }
  room->Keep();
  KERF_RETURN_IF_ERROR(Sync(store.Folder(Store::kParts)));
  return WriteManifest(store, id, manifest);
}

absl::Status WriteManifest(const Store& store, const ArtifactId& id, const Manifest& manifest) {
  return WriteFile(store.Folder(Store::kArtifacts) / id.name, manifest.Encode(id),
                   store.volume().scratch());
}

absl::StatusOr<Manifest> ReadManifest(const Store& store, const ArtifactId& id) {
  const fs::path path = store.Folder(Store::kArtifacts) / id.name;
  KERF_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  std::optional<Manifest> manifest = Manifest::Decode(id, bytes);
  if (!manifest) return store.SetAside(path);
  return *std::move(manifest);
}

absl::Status FindArtifact(const Store& store, const ArtifactId& id,
                          const std::function<void(const Manifest&)>& meanwhile) {
  KERF_ASSIGN_OR_RETURN(const Manifest manifest, ReadManifest(store, id));
  const std::span<const Part> parts = manifest.parts;
  for (const Part& part : parts) KERF_RETURN_IF_ERROR(CheckSize(store, part));
  KERF_RETURN_IF_ERROR(CheckContents(store, parts[0]));
  std::future<absl::Status> others = std::async(std::launch::async, [&] {
    constexpr size_t kReaders = 2;  // Memory is the bottleneck soon after.
    return InParallel(parts.subspan(1), std::bind_front(CheckContents, std::cref(store)), kReaders);
  });
  if (meanwhile) meanwhile(manifest);
  Touch(store.Folder(Store::kArtifacts) / id.name).IgnoreError();
  return others.get();
}

absl::StatusOr<Manifest> SaveArtifact(const Store& store, const ArtifactId& id,
                                      const fs::path& folder,
                                      std::optional<int64_t> private_bytes) {
  KERF_RETURN_IF_ERROR(store.Prepare());
  Manifest manifest{.private_bytes = private_bytes};
  const size_t count = ListFolder(folder).size();
  for (size_t i = 0; i < count; ++i) {
    KERF_ASSIGN_OR_RETURN(const HashedFile hashed, HashFile(folder / std::to_string(i)));
    KERF_ASSIGN_OR_RETURN(const uint32_t crc32c, Crc32cOfFile(folder / std::to_string(i)));
    manifest.parts.push_back({hashed.digest, hashed.bytes, crc32c});
  }
  KERF_RETURN_IF_ERROR(store.PublishArtifact(id, manifest, folder));
  KERF_RETURN_IF_ERROR(
      InstallArtifact(store, id, manifest, [&](size_t i) { return folder / std::to_string(i); }));
  return manifest;
}

absl::Status CheckRoomIsLeft(const fs::path& folder) {
  constexpr size_t kProbeBytes = size_t{1} << 20;
  const absl::Status written = WriteFile(folder / "probe", std::string(kProbeBytes, 'x'));
  return absl::IsResourceExhausted(written) ? DiskFilledUp() : absl::OkStatus();
}

absl::Status DiskFilledUp() {
  return reason::With(
      reason::kNoRoom,
      absl::ResourceExhaustedError("the store's disk filled up during a compile; free some of it, "
                                   "as 'kerf gc' does, or give the store a larger one"));
}

bool IsOnlyForOtherCpus(const Store& store, const Digest& fingerprint) {
  const std::string ours = ArtifactId::Of(fingerprint).name;
  if (FileInfo::Of(store.Folder(Store::kArtifacts) / ours).ok()) return false;
  const auto names = store.ArtifactsOf(fingerprint).value_or(std::set<std::string>());
  return !names.contains(ours) && std::ranges::any_of(names, [](const std::string& name) {
    return ArtifactId{name}.compiler_version() == kCompilerVersion;
  });
}

}  // namespace kerf
