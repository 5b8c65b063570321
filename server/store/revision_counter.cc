#include "server/store/revision_counter.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <random>

#include "base/status.h"
#include "base/text.h"
#include "kerf/store/v1/record.pb.h"

namespace kerf::revision_counter {
namespace {

constexpr int kFormat = 1;
// Each round has a winner, so this many deploys of one model can race.
constexpr int kMostRounds = 100;

using Counter = store::v1::RevisionCounter;

// One that is missing or damaged is empty, and starts again from the floor that the records give.
absl::StatusOr<Counter> Parse(const absl::StatusOr<std::string>& stored) {
  KERF_RETURN_IF_ERROR(UnlessNotFound(stored.status()));
  Counter counter;
  if (!counter.ParseFromString(stored.value_or(""))) counter.Clear();
  if (counter.format() > kFormat)
    return Unsupported("a later kerf has numbered this model's revisions; upgrade kerf");
  return counter;
}

void Advance(Counter& counter, int64_t floor, int64_t added) {
  counter.set_format(kFormat);
  counter.set_last(std::max(counter.last(), floor) + added);
}

std::string KeyOf(const Remote& remote, const std::string& model_id) {
  return remote.Key(Store::kRevisions, Digest::Of(model_id).hex());
}

}  // namespace

absl::StatusOr<int64_t> Raise(const Store& store, const std::string& model_id, int64_t floor,
                              int64_t added) {
  KERF_RETURN_IF_ERROR(store.Prepare());
  const std::filesystem::path folder = store.Folder(Store::kRevisions);
  const FileDescriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  while (flock(lock.get(), LOCK_EX) != 0) {
    if (errno != EINTR) return absl::ErrnoToStatus(errno, "cannot lock " + Quote(folder.string()));
  }
  const std::filesystem::path path = store.PathOf(Store::kRevisions, Digest::Of(model_id));
  KERF_ASSIGN_OR_RETURN(Counter counter, Parse(ReadFile(path)));
  Advance(counter, floor, added);
  KERF_RETURN_IF_ERROR(WriteFile(path, counter.SerializeAsString(), store.volume().scratch()));
  return counter.last();
}

absl::StatusOr<int64_t> Raise(const Remote& remote, const std::string& model_id, int64_t floor,
                              int64_t added) {
  const std::string key = KeyOf(remote, model_id);
  std::random_device random;
  const uint64_t writer = std::uniform_int_distribution<uint64_t>(1)(random);
  for (int round = 0; round < kMostRounds; ++round) {
    // The ETag comes first, so that it is never newer than the contents.
    const absl::StatusOr<Bucket::Object> object = remote.bucket().Stat(key);
    KERF_ASSIGN_OR_RETURN(Counter counter,
                          Parse(object.ok() ? remote.ReadWhole(*object) : object.status()));
    if (counter.writer() == writer) return counter.last();
    Advance(counter, floor, added);
    counter.set_writer(writer);
    absl::Status written =
        remote.bucket()
            .Write(key, counter.SerializeAsString(), object.ok() ? object->etag : "")
            .status();
    if (written.ok()) return counter.last();
    if (!absl::IsAborted(written) && !absl::IsNotFound(written)) return written;
  }
  return absl::UnavailableError("too many deploys of this model are running at once");
}

absl::Status Remove(const Store& store, const std::string& model_id) {
  return RemoveFile(store.PathOf(Store::kRevisions, Digest::Of(model_id)));
}

absl::Status Remove(const Remote& remote, const std::string& model_id) {
  return remote.bucket().Remove(KeyOf(remote, model_id), {});
}

}  // namespace kerf::revision_counter
