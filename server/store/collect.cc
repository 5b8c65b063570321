#include "server/store/collect.h"

#include <algorithm>
#include <map>

#include "base/status.h"
#include "kerf/store/v1/record.pb.h"
#include "server/store/artifacts.h"

namespace kerf {
namespace {

class Collector {
 public:
  Collector(const Store& store, const Collection& collection)
      : store_(store), collection_(collection), needed_(collection.fingerprints) {}

  absl::StatusOr<int64_t> Run() && {
    KERF_RETURN_IF_ERROR(ReadRecords());
    bool records_complete = true;
    for (const FileInfo& file : ListFolder(store_.Folder(Store::kDamaged))) {
      if (collection_.forget_damaged) {
        Remove(file);
      } else if (file.name().starts_with(Store::kRecords)) {
        records_complete = false;
      }
    }
    for (const FileInfo& file : ListFolder(store_.Folder(Store::kWeights))) {
      if (records_complete && IsGarbage(file, file.name())) Remove(file);
    }
    KERF_RETURN_IF_ERROR(CollectArtifacts());
    return freed_;
  }

 private:
  struct Artifact {
    FileInfo manifest;
    std::vector<Part> parts;
  };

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
    std::vector<Artifact> kept;
    for (FileInfo& file : ListFolder(store_.Folder(Store::kArtifacts))) {
      absl::StatusOr<std::vector<Part>> parts = ReadManifest(store_, {file.name()});
      if (absl::IsNotFound(parts.status())) continue;
      KERF_RETURN_IF_ERROR(parts.status());
      if (IsGarbage(file, ArtifactId{file.name()}.fingerprint())) {
        Remove(file);
        continue;
      }
      for (const Part& part : *parts) ++users_[part.digest.hex()];
      kept.push_back({std::move(file), *std::move(parts)});
    }
    for (const FileInfo& file : ListFolder(store_.Folder(Store::kParts))) {
      if (users_.contains(file.name())) {
        parts_.emplace(file.name(), file);
      } else {
        Remove(file);
      }
    }
    if (collection_.make_room > 0) MakeRoom(std::move(kept));
    return absl::OkStatus();
  }

  void MakeRoom(std::vector<Artifact> artifacts) {
    std::ranges::sort(artifacts, {},
                      [](const Artifact& artifact) { return artifact.manifest.modified; });
    int64_t lacking =
        collection_.make_room - (store_.volume().budget() - store_.volume().Measure());
    std::vector<FileInfo> files;
    for (const FileInfo& weight : CachedWeights()) {
      if (lacking > 0 && !collection_.in_use(weight.name()))
        lacking -= files.emplace_back(weight).bytes;
    }
    for (const Artifact& artifact : artifacts) {
      if (lacking <= 0 || collection_.in_use(ArtifactId{artifact.manifest.name()}.fingerprint()))
        continue;
      lacking -= files.emplace_back(artifact.manifest).bytes;
      for (const Part& part : artifact.parts) {
        const std::string& name = part.digest.hex();
        if (--users_[name] == 0 && parts_.contains(name))
          lacking -= files.emplace_back(parts_.at(name)).bytes;
      }
    }
    if (lacking > 0) return;  // It would not help.
    for (const FileInfo& file : files) Remove(file);
  }

  // The oldest is first.
  std::vector<FileInfo> CachedWeights() const {
    if (store_.remote() == nullptr) return {};
    std::vector<FileInfo> weights = ListFolder(store_.Folder(Store::kWeights));
    std::ranges::sort(weights, {}, &FileInfo::modified);
    return weights;
  }

  void Remove(const FileInfo& file) {
    if (std::error_code error; std::filesystem::remove(file.path, error)) freed_ += file.bytes;
  }

  const Store& store_;
  const Collection& collection_;
  std::set<std::string> needed_;
  std::map<std::string, int> users_;  // Of each part.
  std::map<std::string, FileInfo> parts_;
  int64_t freed_ = 0;
};

}  // namespace

absl::StatusOr<int64_t> Collect(const Store& store, const Collection& collection) {
  KERF_ASSIGN_OR_RETURN(const FileDescriptor lock, store.volume().Lock(/*alone=*/true));
  store.volume().CleanScratch();
  absl::StatusOr<int64_t> freed = Collector(store, collection).Run();
  store.volume().Measure();
  return freed;
}

}  // namespace kerf
