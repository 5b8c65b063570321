#include "server/store/collect.h"

#include <algorithm>
#include <map>

#include "base/status.h"
#include "kerf/store/v1/record.pb.h"
#include "server/store/artifacts.h"

namespace kerf {
namespace {

struct Artifact {
  FileInfo file;
  Manifest manifest;
};

// What a tenant has after a collection.
struct Kept {
  std::vector<Artifact> artifacts;
  std::map<std::string, int> users;  // Of each part.
  std::map<std::string, FileInfo> parts;
};

int64_t Remove(const FileInfo& file) {
  std::error_code error;
  return std::filesystem::remove(file.path, error) ? file.bytes : 0;
}

class Collector {
 public:
  Collector(const Store& store, const Collection& collection, Kept& kept)
      : store_(store), collection_(collection), kept_(kept), needed_(collection.needed) {}

  absl::StatusOr<int64_t> Run() && {
    KERF_RETURN_IF_ERROR(ReadRecords());
    bool records_complete = true;
    for (const FileInfo& file : ListFolder(store_.Folder(Store::kDamaged))) {
      const bool is_record = file.name().starts_with(Store::kRecords);
      if (collection_.forget_damaged && (!is_record || file.age() >= collection_.grace)) {
        freed_ += Remove(file);
      } else if (is_record) {
        records_complete = false;
      }
    }
    for (const FileInfo& file : ListFolder(store_.Folder(Store::kWeights))) {
      if (records_complete && IsGarbage(file, file.name())) freed_ += Remove(file);
    }
    KERF_RETURN_IF_ERROR(CollectArtifacts());
    return freed_;
  }

 private:
  absl::Status ReadRecords() {
    for (const FileInfo& file : ListFolder(store_.Folder(Store::kRecords))) {
      store::v1::Record record;
      const absl::Status read = store_.ReadRecord(file.path, record).status();
      if (absl::IsNotFound(read)) continue;
      KERF_RETURN_IF_ERROR(read);
      needed_.merge(DigestsIn(record));
    }
    return absl::OkStatus();
  }

  bool IsGarbage(const FileInfo& file, const std::string& digest) const {
    return !needed_.contains(digest) &&
           (collection_.released.contains(digest) || file.age() >= collection_.grace);
  }

  absl::Status CollectArtifacts() {
    for (FileInfo& file : ListFolder(store_.Folder(Store::kArtifacts))) {
      const ArtifactId id{file.name()};
      absl::StatusOr<Manifest> manifest = ReadManifest(store_, id);
      if (absl::IsNotFound(manifest.status())) continue;
      KERF_RETURN_IF_ERROR(manifest.status());
      const bool outdated =
          id.compiler_version() < kCompilerVersion && file.age() >= collection_.grace;
      if (outdated || IsGarbage(file, id.fingerprint())) {
        freed_ += Remove(file);
        continue;
      }
      for (const Part& part : manifest->parts) ++kept_.users[part.digest.hex()];
      kept_.artifacts.push_back({std::move(file), *std::move(manifest)});
    }
    for (const FileInfo& file : ListFolder(store_.Folder(Store::kParts))) {
      if (kept_.users.contains(file.name())) {
        kept_.parts.emplace(file.name(), file);
      } else {
        freed_ += Remove(file);
      }
    }
    return absl::OkStatus();
  }

  const Store& store_;
  const Collection& collection_;
  Kept& kept_;
  std::set<std::string> needed_;
  int64_t freed_ = 0;
};

// A needed file that can be had again.
struct Evictable {
  // The files that go with it.
  std::vector<FileInfo> Take() const {
    std::vector<FileInfo> files = {file};
    if (manifest == nullptr) return files;
    for (const Part& part : manifest->parts) {
      const std::string& name = part.digest.hex();
      if (--kept->users[name] == 0 && kept->parts.contains(name))
        files.push_back(kept->parts.at(name));
    }
    return files;
  }

  const Share* share;
  Kept* kept;
  FileInfo file;
  const Manifest* manifest = nullptr;  // Null for a weight.
  bool chosen = false;
};

// In the order in which they go.
std::vector<Evictable> EvictableOf(std::span<const Share> shares, std::span<Kept> kept) {
  std::vector<Evictable> all;
  for (size_t i = 0; i < shares.size(); ++i) {
    const Store& store = shares[i].store;
    for (const Artifact& artifact : kept[i].artifacts)
      all.push_back({&shares[i], &kept[i], artifact.file, &artifact.manifest});
    if (!store.is_cache()) continue;
    for (const FileInfo& weight : ListFolder(store.Folder(Store::kWeights)))
      all.push_back({&shares[i], &kept[i], weight});
  }
  std::ranges::sort(all, {}, [](const Evictable& each) {
    return std::pair(each.manifest != nullptr, each.file.modified);
  });
  return all;
}

// Empty if all of them would not be enough.
std::vector<FileInfo> ChooseVictims(std::vector<Evictable> candidates, const std::string& tenant,
                                    Volume::Shortfall lack) {
  std::vector<FileInfo> victims;
  for (const bool for_own_budget : {true, false}) {
    for (Evictable& each : candidates) {
      const bool is_own = each.share->store.tenant() == tenant;
      const bool helps = for_own_budget ? is_own && lack.own > 0 : lack.total > 0;
      if (!helps || each.chosen || each.share->in_use(each.file.name().substr(0, Digest::kHexSize)))
        continue;
      each.chosen = true;
      for (FileInfo& file : each.Take()) {
        lack.total -= file.bytes;
        if (is_own && lack.own > 0) lack.own -= file.bytes;
        victims.push_back(std::move(file));
      }
    }
  }
  return lack.any() ? std::vector<FileInfo>() : victims;
}

}  // namespace

absl::StatusOr<int64_t> Collect(const Store& store, const Collection& collection) {
  KERF_ASSIGN_OR_RETURN(const FileDescriptor lock, store.volume().Lock(/*alone=*/true));
  store.volume().CleanScratch();
  Kept kept;
  absl::StatusOr<int64_t> freed = Collector(store, collection, kept).Run();
  store.volume().Measure();
  return freed;
}

absl::StatusOr<int64_t> MakeRoom(std::span<const Share> shares, const std::string& tenant,
                                 int64_t bytes) {
  Volume& volume = shares.front().store.volume();
  KERF_ASSIGN_OR_RETURN(const FileDescriptor lock, volume.Lock(/*alone=*/true));
  volume.CleanScratch();
  int64_t freed = 0;
  std::vector<Kept> kept(shares.size());
  for (size_t i = 0; i < shares.size(); ++i) {
    KERF_ASSIGN_OR_RETURN(const int64_t garbage,
                          Collector(shares[i].store, shares[i].collection, kept[i]).Run());
    freed += garbage;
  }
  volume.Measure();
  for (const FileInfo& file :
       ChooseVictims(EvictableOf(shares, kept), tenant, volume.ShortfallOf(tenant, bytes)))
    freed += Remove(file);
  volume.Measure();
  return freed;
}

}  // namespace kerf
