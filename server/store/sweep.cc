#include "server/store/sweep.h"

#include "base/parallel.h"
#include "base/status.h"
#include "kerf/store/v1/record.pb.h"

namespace kerf {
namespace {

using Objects = std::vector<Bucket::Object>;

// Writers wait while the claim is held, so it is held for no more than this many removals.
constexpr size_t kRemovalsInATurn = 1000;
constexpr std::chrono::milliseconds kPauseForWriters(500);

class Sweeper {
 public:
  Sweeper(const Remote& remote, std::chrono::seconds grace, std::set<std::string> needed)
      : remote_(remote), grace_(grace), needed_(std::move(needed)) {}

  absl::StatusOr<Swept> Run() && {
    // Most of the reading is done here, while nobody waits.
    KERF_RETURN_IF_ERROR(ReadNewReferrers());
    Objects candidates;
    for (const char* kind : {Store::kArtifacts, Store::kParts, Store::kWeights}) {
      KERF_ASSIGN_OR_RETURN(const Objects objects, remote_.bucket().List(remote_.Key(kind)));
      for (const Bucket::Object& object : objects) {
        swept_.stored_bytes += object.bytes;
        if (IsGarbage(object)) candidates.push_back(object);
      }
    }
    for (std::span<const Bucket::Object> rest = candidates; !rest.empty();) {
      const size_t count = std::min(rest.size(), kRemovalsInATurn);
      KERF_RETURN_IF_ERROR(Remove(rest.first(count)));
      rest = rest.subspan(count);
      if (!rest.empty()) std::this_thread::sleep_for(kPauseForWriters);
    }
    return swept_;
  }

 private:
  // Leaves alone what has no digest for a name, since kerf did not write it.
  bool IsGarbage(const Bucket::Object& object) const {
    const std::string digest = object.name().substr(0, Digest::kHexSize);
    return Digest::Parse(digest) && !needed_.contains(digest) && object.age() >= grace_;
  }

  absl::Status Remove(std::span<const Bucket::Object> candidates) {
    KERF_ASSIGN_OR_RETURN(const auto claim, remote_.TakeClaim(Remote::kSweep));
    KERF_RETURN_IF_ERROR(ReadNewReferrers());
    Objects garbage;
    for (const Bucket::Object& object : candidates) {
      if (!IsGarbage(object)) continue;
      swept_.freed_bytes += garbage.emplace_back(object).bytes;
      swept_.stored_bytes -= object.bytes;
    }
    return InParallel(garbage, [&](const Bucket::Object& object) {
      if (!claim->is_held())
        return absl::UnavailableError("the bucket answers too slowly to be cleaned up safely");
      return remote_.bucket().Remove(object.key, {});
    });
  }

  absl::Status ReadNewReferrers() {
    KERF_RETURN_IF_ERROR(ReadNew(Store::kRecords, &Sweeper::NoteRecord));
    return ReadNew(Store::kArtifacts, &Sweeper::NoteManifest);
  }

  using Note = absl::Status (Sweeper::*)(const Bucket::Object&, std::string_view);

  absl::Status ReadNew(const char* kind, Note note) {
    KERF_ASSIGN_OR_RETURN(Objects objects, remote_.bucket().List(remote_.Key(kind)));
    std::erase_if(objects, [&](const Bucket::Object& object) {
      return (kind == Store::kArtifacts && IsGarbage(object)) ||
             read_.contains({object.key, object.etag});
    });
    Mutex noting;
    return InParallel(objects, [&](const Bucket::Object& object) {
      const absl::StatusOr<std::string> bytes = remote_.ReadWhole(object);
      if (!bytes.ok()) return UnlessNotFound(bytes.status());
      const MutexLock lock(noting);
      read_.emplace(object.key, object.etag);
      return (this->*note)(object, *bytes);
    });
  }

  absl::Status NoteRecord(const Bucket::Object& object, std::string_view bytes) {
    if (!Digest::Parse(object.name())) return absl::OkStatus();
    store::v1::Record record;
    if (!UnsealRecord(bytes, record)) {
      return Error(absl::StatusCode::kDataLoss,
                   "the bucket's record %s is damaged, so its weights would look unneeded; "
                   "transform its model again, or remove the object",
                   object.key);
    }
    needed_.merge(DigestsIn(record));
    return absl::OkStatus();
  }

  absl::Status NoteManifest(const Bucket::Object& object, std::string_view bytes) {
    const Manifest manifest = Manifest::Decode({object.name()}, bytes).value_or(Manifest());
    for (const Part& part : manifest.parts) needed_.insert(part.digest.hex());
    return absl::OkStatus();
  }

  const Remote& remote_;
  const std::chrono::seconds grace_;
  std::set<std::string> needed_;
  std::set<std::pair<std::string, std::string>> read_;  // Keys and ETags.
  Swept swept_;
};

}  // namespace

absl::StatusOr<Swept> Sweep(const Remote& remote, std::chrono::seconds grace,
                            std::set<std::string> needed) {
  return Sweeper(remote, grace, std::move(needed)).Run();
}

}  // namespace kerf
