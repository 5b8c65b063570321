#include "server/store/artifacts.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/parallel.h"
#include "base/status.h"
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

std::string EncodeManifest(const ArtifactId& id, std::span<const Part> parts) {
  store::v1::Manifest manifest;
  manifest.set_name(id.name);
  for (const Part& part : parts) {
    store::v1::Manifest::Part& out = *manifest.add_parts();
    out.set_sha256(part.digest.hex());
    out.set_bytes(part.bytes);
    out.set_crc32c(part.crc32c);
  }
  const std::string body = manifest.SerializeAsString();
  return Digest::Of(body).hex() + body;
}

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

// Gets the parts that the store lacks into it. `produce` leaves part i in the file that it returns.
absl::Status Install(const Store& store, const ArtifactId& id, std::span<const Part> parts,
                     const std::function<absl::StatusOr<fs::path>(size_t i)>& produce) {
  KERF_ASSIGN_OR_RETURN(const auto pinned, ScratchFolder::Create(store.volume().scratch()));
  std::vector<fs::path> files(parts.size());
  std::vector<size_t> lacking;
  int64_t bytes = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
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
    if (link(files[i].c_str(), path.c_str()) != 0 && errno != EEXIST)
      return absl::ErrnoToStatus(errno, "cannot write a part of an artifact");
  }
  room->Keep();
  KERF_RETURN_IF_ERROR(Sync(store.Folder(Store::kParts)));
  return WriteFile(store.Folder(Store::kArtifacts) / id.name, EncodeManifest(id, parts),
                   store.volume().scratch());
}

absl::Status Publish(const Remote& remote, const ArtifactId& id, std::span<const Part> parts,
                     const fs::path& folder) {
  KERF_RETURN_IF_ERROR(
      remote.WriteReferrer(remote.Key(Store::kArtifacts, id.name), EncodeManifest(id, parts)));
  return InParallel(std::views::iota(size_t{0}, parts.size()), [&](size_t i) {
    return remote.Upload(Store::kParts, parts[i].digest, folder / std::to_string(i));
  });
}

}  // namespace

ArtifactId ArtifactId::Of(const Digest& fingerprint) {
  return {fingerprint.hex() + "-" + Digest::Of(CpuFeatures()).Short()};
}

std::optional<std::vector<Part>> DecodeManifest(const ArtifactId& id, std::string_view bytes) {
  const std::string_view body = bytes.substr(std::min(Digest::kHexSize, bytes.size()));
  store::v1::Manifest manifest;
  if (!bytes.starts_with(Digest::Of(body).hex()) || !manifest.ParseFromString(body) ||
      manifest.name() != id.name || manifest.parts().empty())
    return std::nullopt;
  std::vector<Part> parts;
  for (const store::v1::Manifest::Part& part : manifest.parts()) {
    const std::optional<Digest> digest = Digest::Parse(part.sha256());
    if (!digest) return std::nullopt;
    parts.push_back({*digest, part.bytes(), part.crc32c()});
  }
  return parts;
}

absl::StatusOr<std::vector<Part>> ReadManifest(const Store& store, const ArtifactId& id) {
  const fs::path path = store.Folder(Store::kArtifacts) / id.name;
  KERF_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  std::optional<std::vector<Part>> parts = DecodeManifest(id, bytes);
  if (!parts) return store.SetAside(path);
  return *std::move(parts);
}

absl::Status FindArtifact(const Store& store, const ArtifactId& id,
                          const std::function<void(std::span<const Part>)>& meanwhile) {
  KERF_ASSIGN_OR_RETURN(const std::vector<Part> parts, ReadManifest(store, id));
  for (const Part& part : parts) KERF_RETURN_IF_ERROR(CheckSize(store, part));
  KERF_RETURN_IF_ERROR(CheckContents(store, parts[0]));
  std::future<absl::Status> others = std::async(std::launch::async, [&] {
    constexpr size_t kReaders = 2;  // Memory is the bottleneck soon after.
    return InParallel(std::span(parts).subspan(1), std::bind_front(CheckContents, std::cref(store)),
                      kReaders);
  });
  if (meanwhile) meanwhile(parts);
  Touch(store.Folder(Store::kArtifacts) / id.name);
  return others.get();
}

absl::StatusOr<std::vector<Part>> FetchArtifact(const Store& store, const ArtifactId& id) {
  const Remote& remote = *store.remote();
  const std::string key = remote.Key(Store::kArtifacts, id.name);
  KERF_ASSIGN_OR_RETURN(const std::string bytes, remote.bucket().Read(key, {}));
  const std::optional<std::vector<Part>> manifest = DecodeManifest(id, bytes);
  if (!manifest) return DamagedObject(key);
  const std::vector<Part>& parts = *manifest;
  KERF_ASSIGN_OR_RETURN(const auto folder, ScratchFolder::Create(store.volume().scratch()));
  KERF_RETURN_IF_ERROR(Install(store, id, parts, [&](size_t i) -> absl::StatusOr<fs::path> {
    fs::path path = folder->path() / std::to_string(i);
    KERF_RETURN_IF_ERROR(remote.Download(Store::kParts, parts[i].digest, parts[i].bytes, path,
                                         store.volume().scratch()));
    return path;
  }));
  return parts;
}

absl::StatusOr<std::vector<Part>> SaveArtifact(const Store& store, const ArtifactId& id,
                                               const fs::path& folder) {
  KERF_RETURN_IF_ERROR(store.Prepare());
  std::vector<Part> parts;
  const size_t count = ListFolder(folder).size();
  for (size_t i = 0; i < count; ++i) {
    KERF_ASSIGN_OR_RETURN(const HashedFile hashed, HashFile(folder / std::to_string(i)));
    KERF_ASSIGN_OR_RETURN(const uint32_t crc32c, Crc32cOfFile(folder / std::to_string(i)));
    parts.push_back({hashed.digest, hashed.bytes, crc32c});
  }
  // The bucket is first, since whatever is on disk counts as acknowledged.
  if (store.remote() != nullptr) KERF_RETURN_IF_ERROR(Publish(*store.remote(), id, parts, folder));
  KERF_RETURN_IF_ERROR(
      Install(store, id, parts, [&](size_t i) { return folder / std::to_string(i); }));
  return parts;
}

bool IsOnlyForOtherCpus(const Store& store, const Digest& fingerprint) {
  const std::string ours = ArtifactId::Of(fingerprint).name;
  if (FileInfo::Of(store.Folder(Store::kArtifacts) / ours).ok()) return false;
  std::set<std::string> names;
  if (const Remote* remote = store.remote()) {
    const auto objects = remote->bucket().List(remote->Key(Store::kArtifacts, fingerprint.hex()));
    if (!objects.ok()) return false;
    for (const Bucket::Object& object : *objects) names.insert(object.name());
  }
  std::error_code error;
  for (fs::directory_iterator entry(store.Folder(Store::kArtifacts), error), end; entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.starts_with(fingerprint.hex())) names.insert(name);
  }
  return !names.empty() && !names.contains(ours);
}

}  // namespace kerf
