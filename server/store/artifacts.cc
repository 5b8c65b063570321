#include "server/store/artifacts.h"

#include <algorithm>

#include "core/base/status.h"
#include "kerf/store/v1/record.pb.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

// The instruction sets by which backends choose kernels and the layouts of packed weights.
std::string CpuFeatures() {
  std::string features;
#define KERF_NOTE(feature) features += __builtin_cpu_supports(feature) ? feature " " : ""
  KERF_NOTE("sse4.2");
  KERF_NOTE("avx");
  KERF_NOTE("avx2");
  KERF_NOTE("fma");
  KERF_NOTE("f16c");
  KERF_NOTE("avxvnni");
  KERF_NOTE("avxvnniint8");
  KERF_NOTE("avx512f");
  KERF_NOTE("avx512bw");
  KERF_NOTE("avx512dq");
  KERF_NOTE("avx512vl");
  KERF_NOTE("avx512vnni");
  KERF_NOTE("avx512bf16");
  KERF_NOTE("avx512fp16");
  KERF_NOTE("amx-int8");
#undef KERF_NOTE
  return features;
}

absl::Status MoveIn(const Store& store, const fs::path& file, const Part& part) {
  // Graphs in memory map the one that is there.
  if (store.Verify(Store::kParts, part.digest).ok()) return absl::OkStatus();
  KERF_ASSIGN_OR_RETURN(const auto room, store.volume().Reserve(part.bytes));
  KERF_RETURN_IF_ERROR(SyncAndRename(file, store.PathOf(Store::kParts, part.digest)));
  room->Keep();
  return absl::OkStatus();
}

}  // namespace

ArtifactId ArtifactId::Of(const Digest& fingerprint) {
  return {fingerprint.hex() + "-" + Digest::Of(CpuFeatures()).Short()};
}

absl::StatusOr<std::vector<Digest>> ReadManifest(const Store& store, const ArtifactId& id) {
  const fs::path path = store.Folder(Store::kArtifacts) / id.name;
  KERF_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  const std::string body = bytes.substr(std::min(Digest::kHexSize, bytes.size()));
  store::v1::Manifest manifest;
  if (!bytes.starts_with(Digest::Of(body).hex()) || !manifest.ParseFromString(body) ||
      manifest.name() != id.name) {
    store.SetAside(path);
    return absl::NotFoundError("the artifact's manifest was damaged");
  }
  std::vector<Digest> digests;
  for (const std::string& hex : manifest.part_sha256()) {
    if (const std::optional<Digest> digest = Digest::Parse(hex)) digests.push_back(*digest);
  }
  return digests;
}

absl::StatusOr<std::vector<Part>> FindArtifact(const Store& store, const ArtifactId& id) {
  KERF_ASSIGN_OR_RETURN(const std::vector<Digest> digests, ReadManifest(store, id));
  std::vector<Part> parts;
  for (const Digest& digest : digests) {
    KERF_ASSIGN_OR_RETURN(const int64_t bytes, store.Verify(Store::kParts, digest));
    parts.push_back({digest, bytes});
  }
  Touch(store.Folder(Store::kArtifacts) / id.name);
  return parts;
}

absl::StatusOr<std::vector<Part>> SaveArtifact(const Store& store, const ArtifactId& id,
                                               const fs::path& folder) {
  KERF_RETURN_IF_ERROR(store.Prepare());
  KERF_ASSIGN_OR_RETURN(const FileDescriptor lock, store.volume().Lock(/*alone=*/false));
  std::vector<Part> parts;
  store::v1::Manifest manifest;
  manifest.set_name(id.name);
  const size_t count = ListFolder(folder).size();
  for (size_t i = 0; i < count; ++i) {
    const fs::path file = folder / std::to_string(i);
    KERF_ASSIGN_OR_RETURN(const HashedFile hashed, HashFile(file));
    KERF_RETURN_IF_ERROR(MoveIn(store, file, parts.emplace_back(hashed.digest, hashed.bytes)));
    manifest.add_part_sha256(hashed.digest.hex());
  }
  KERF_RETURN_IF_ERROR(SyncFolder(store.Folder(Store::kParts)));
  const std::string body = manifest.SerializeAsString();
  KERF_RETURN_IF_ERROR(WriteFile(store.Folder(Store::kArtifacts) / id.name,
                                 Digest::Of(body).hex() + body, store.volume().scratch()));
  return parts;
}

bool IsOnlyForOtherCpus(const Store& store, const Digest& fingerprint) {
  std::error_code error;
  if (fs::exists(store.Folder(Store::kArtifacts) / ArtifactId::Of(fingerprint).name, error))
    return false;
  for (fs::directory_iterator entry(store.Folder(Store::kArtifacts), error), end; entry != end;
       entry.increment(error)) {
    if (entry->path().filename().string().starts_with(fingerprint.hex())) return true;
  }
  return false;
}

}  // namespace kerf
