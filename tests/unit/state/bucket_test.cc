#include <fstream>
#include <future>

#include "base/status.h"
#include "kerf/store/v1/record.pb.h"
#include "server/store/artifacts.h"
#include "server/store/bucket_record_store.h"
#include "server/store/sweep.h"
#include "tests/unit/testing.h"

namespace kerf {
namespace {

using std::chrono::milliseconds;

constexpr std::chrono::seconds kNoGrace(0);
constexpr milliseconds kShortLifetime(50);

// A bucket whose requests a test can fail, hold up, or do something before. The tests under
// tests/fleet use a real one.
class FaultyBucket final : public Bucket {
 public:
  using Hook = std::function<absl::Status(std::string_view operation, const std::string& key)>;

  absl::StatusOr<std::vector<Object>> List(const std::string& prefix) override {
    KERF_RETURN_IF_ERROR(before("list", prefix));
    const MutexLock lock(mutex_);
    std::vector<Object> listed;
    for (const auto& [key, bytes] : objects_) {
      if (key.starts_with(prefix)) listed.push_back(Describe(key));
    }
    return listed;
  }

  absl::StatusOr<Object> Stat(const std::string& key) override {
    KERF_RETURN_IF_ERROR(before("stat", key));
    const MutexLock lock(mutex_);
    if (!objects_.contains(key)) return absl::NotFoundError(key);
    return Describe(key);
  }

  absl::StatusOr<std::string> Read(const std::string& key, std::optional<Range> range) override {
    KERF_RETURN_IF_ERROR(before("read", key));
    const MutexLock lock(mutex_);
    if (!objects_.contains(key)) return absl::NotFoundError(key);
    std::string bytes = range ? objects_[key].substr(range->offset, range->bytes) : objects_[key];
    if (garbled_reads > 0) bytes[0] = static_cast<char>(garbled_reads--);
    if (cuts_reads_short) bytes.resize(bytes.size() / 2);
    return bytes;
  }

  absl::StatusOr<std::string> Write(const std::string& key, std::string_view bytes,
                                    const Condition& condition) override {
    KERF_RETURN_IF_ERROR(before("write", key));
    const MutexLock lock(mutex_);
    if (condition && !ignores_conditions && *condition != Describe(key).etag)
      return absl::AbortedError(key);
    objects_[key] = bytes;
    if (const absl::StatusCode lost = next_reply.exchange(absl::StatusCode::kOk);
        lost != absl::StatusCode::kOk)
      return absl::Status(lost, key);
    return Describe(key).etag;
  }

  absl::Status Remove(const std::string& key, const Condition& condition) override {
    KERF_RETURN_IF_ERROR(before("remove", key));
    const MutexLock lock(mutex_);
    if (condition && *condition != Describe(key).etag) return absl::AbortedError(key);
    objects_.erase(key);
    return absl::OkStatus();
  }

  Hook before = [](std::string_view, const std::string&) { return absl::OkStatus(); };
  std::atomic<int> garbled_reads = 0;
  // What the next write fails with, though it takes effect.
  std::atomic<absl::StatusCode> next_reply = absl::StatusCode::kOk;
  bool cuts_reads_short = false;
  bool ignores_conditions = false;

 private:
  Object Describe(const std::string& key) KERF_REQUIRES(mutex_) {
    if (!objects_.contains(key)) return {};
    return {key, std::ssize(objects_[key]), Digest::Of(objects_[key]).hex()};
  }

  Mutex mutex_;
  std::map<std::string, std::string> objects_ KERF_GUARDED_BY(mutex_);
};

SealedRecord RecordOf(std::string_view weight, int64_t time = 1) {
  store::v1::Record record;
  record.add_entries()->add_weight_sha256(Digest::Of(weight).hex());
  return SealedRecord::Of(record, time);
}

class BucketTest : public testing::Test {
 protected:
  std::string KeyOf(std::string_view weight) const {
    return remote_.Key(Store::kWeights, Digest::Of(weight).hex());
  }
  void Upload(std::string_view weight) { Must(bucket_.Write(KeyOf(weight), weight, {})); }
  bool Has(std::string_view weight) { return bucket_.Stat(KeyOf(weight)).ok(); }
  absl::Status Register(std::string_view weight) {
    return records_.Write("m", RecordOf(weight), {{Digest::Of(weight)}});
  }

  // Runs `action` before the first such request.
  void Once(std::string_view operation, const std::string& key,
            const std::function<void()>& action) {
    bucket_.before = [=, this](std::string_view actual, const std::string& actual_key) {
      if (actual == operation && actual_key == key && !acted_.exchange(true)) action();
      return absl::OkStatus();
    };
  }

  TemporaryFolder folder_;
  FaultyBucket bucket_;
  std::unique_ptr<Volume> volume_ = Must(Volume::Open(folder_.path(), 100'000));
  Remote remote_{bucket_, "", std::chrono::seconds(10)};
  BucketStore store_{*volume_, "", remote_};
  BucketRecordStore records_{store_};
  std::atomic<bool> acted_ = false;
};

TEST_F(BucketTest, AClaimHasOneHolderAtATime) {
  int inside = 0;
  const auto work = [&] {
    const auto claim = Must(remote_.TakeClaim("job"));
    EXPECT_EQ(++inside, 1);
    std::this_thread::sleep_for(milliseconds(5));
    --inside;
  };
  std::vector<std::future<void>> threads(4);
  for (auto& thread : threads) thread = std::async(std::launch::async, work);
  for (auto& thread : threads) thread.get();
  EXPECT_TRUE(Must(bucket_.List("")).empty());
}

TEST_F(BucketTest, AClaimThatIsRenewedOutlastsItsLifetime) {
  constexpr milliseconds kLifetime(1000);
  const auto held = Must(Claim::Take(bucket_, "job", kLifetime, nullptr));
  const Stopwatch watch;
  const auto second =
      Claim::Take(bucket_, "job", kLifetime, [&] { return watch.elapsed() > 1.5 * kLifetime; });
  EXPECT_TRUE(absl::IsCancelled(second.status()));
}

TEST_F(BucketTest, AClaimDoesNotWaitForItselfAfterALostReply) {
  bucket_.next_reply = absl::StatusCode::kAborted;
  const auto claim = Claim::Take(bucket_, "job", kClaimLifetime, /*cancelled=*/[] { return true; });
  ASSERT_THAT(claim, IsOk());
  EXPECT_TRUE((*claim)->is_held());
}

TEST_F(BucketTest, AClaimIsStillRenewedAfterALostReply) {
  constexpr milliseconds kLifetime(1000);
  for (const auto lost : {absl::StatusCode::kAborted, absl::StatusCode::kUnavailable}) {
    const auto held = Must(Claim::Take(bucket_, "job", kLifetime, nullptr));
    bucket_.next_reply = lost;
    const Stopwatch watch;
    const auto second =
        Claim::Take(bucket_, "job", kLifetime, [&] { return watch.elapsed() > 1.5 * kLifetime; });
    EXPECT_TRUE(absl::IsCancelled(second.status()));
  }
}

TEST_F(BucketTest, AClaimThatWasLeftBehindIsTakenOver) {
  Must(bucket_.Write("job", "of a replica that was killed", {}));
  const Stopwatch watch;
  EXPECT_THAT(Claim::Take(bucket_, "job", kShortLifetime, nullptr), IsOk());
  EXPECT_GT(watch.elapsed(), kShortLifetime);
}

TEST_F(BucketTest, ARecordThatArrivesBeforeTheSweepsClaimSavesItsWeight) {
  for (const char* weight : {"late", "orphan"}) Upload(weight);
  Once("write", remote_.Key("claims", Remote::kSweep),
       [&] { EXPECT_THAT(Register("late"), IsOk()); });
  const Swept swept = Must(Sweep(remote_, kNoGrace, {}));
  EXPECT_EQ(std::pair(swept.freed_bytes, swept.stored_bytes), std::pair(6L, 4L));
  EXPECT_TRUE(Has("late"));
}

TEST_F(BucketTest, ARecordThatArrivesDuringARemovalHearsOfIt) {
  Upload("w");
  std::future<absl::Status> registered;
  Once("remove", KeyOf("w"), [&] {
    registered = std::async(std::launch::async, [&] { return Register("w"); });
    registered.wait_for(milliseconds(100));
  });
  Must(Sweep(remote_, kNoGrace, {}));
  EXPECT_TRUE(absl::IsFailedPrecondition(registered.get()));
}

TEST_F(BucketTest, ASweepThatCannotKeepItsClaimRemovesNothing) {
  Upload("w");
  std::atomic<bool> claimed = false;
  bucket_.before = [&](std::string_view operation, const std::string& /*key*/) {
    if (operation == "write" && claimed.exchange(true)) return absl::UnavailableError("");
    if (claimed) std::this_thread::sleep_for(kShortLifetime);
    return absl::OkStatus();
  };
  EXPECT_THAT(Sweep(Remote(bucket_, "", kShortLifetime), kNoGrace, {}), FailsWith("too slowly"));
  EXPECT_TRUE(Has("w"));
}

TEST_F(BucketTest, AServerWithoutConditionalWritesIsNotSwept) {
  Upload("w");
  bucket_.ignores_conditions = true;
  EXPECT_THAT(Sweep(remote_, kNoGrace, {}), FailsWith("ignores If-None-Match"));
  EXPECT_TRUE(Has("w"));
}

TEST_F(BucketTest, ADamagedRecordStopsTheSweep) {
  Upload("w");
  ASSERT_THAT(Register("w"), IsOk());
  bucket_.garbled_reads = 1;
  EXPECT_THAT(Sweep(remote_, kNoGrace, {}), FailsWith("is damaged"));
  EXPECT_TRUE(Has("w"));
}

TEST_F(BucketTest, AWeightThatTheNetworkGarblesIsNeitherUsedNorRemoved) {
  Upload("weight");
  const std::vector digests = {Digest::Of("weight")};
  bucket_.garbled_reads = 2;
  EXPECT_THAT(store_.FetchWeights(digests), FailsWith("reads differently"));
  EXPECT_TRUE(absl::IsNotFound(store_.VerifyWeight(digests[0]).status()));
  bucket_.garbled_reads = 1;
  EXPECT_THAT(store_.FetchWeights(digests), IsOk());
  EXPECT_THAT(store_.VerifyWeight(digests[0]), IsOk());
}

TEST_F(BucketTest, AnswersThatAreAlwaysCutShortShowNoDamage) {
  Upload("weight");
  ASSERT_THAT(Register("weight"), IsOk());
  bucket_.cuts_reads_short = true;
  EXPECT_THAT(store_.FetchWeights({{Digest::Of("weight")}}), FailsWith("3 bytes of its object"));
  EXPECT_TRUE(absl::IsUnavailable(Sweep(remote_, kNoGrace, {}).status()));
  EXPECT_TRUE(Has("weight"));
}

TEST_F(BucketTest, AnArtifactIsOnDiskOnlyOnceAllOfItIsInTheBucket) {
  ASSERT_THAT(store_.Prepare(), IsOk());
  const auto compiled = Must(ScratchFolder::Create(volume_->scratch()));
  for (const char* part : {"0", "1"}) std::ofstream(compiled->path() / part) << part;
  const ArtifactId id = ArtifactId::Of(Digest::Of("graph"));
  std::atomic<int> left = 0;
  bucket_.before = [&](std::string_view /*operation*/, const std::string& /*key*/) {
    return --left < 0 ? absl::UnavailableError("") : absl::OkStatus();
  };
  for (int requests = 0; !SaveArtifact(store_, id, compiled->path()).ok(); left = ++requests)
    EXPECT_TRUE(absl::IsNotFound(FindArtifact(store_, id))) << requests;
  left = 100;
  EXPECT_THAT(BucketStore(*volume_, "elsewhere", remote_).FetchArtifact(id), IsOk());
}

TEST_F(BucketTest, APullKeepsWhatIsRegisteredWhileItRuns) {
  ASSERT_THAT(records_.Write("m", RecordOf("old", 2), {}), IsOk());
  for (const char* weight : {"old", "deleted"}) Must(store_.WriteRecord(RecordOf(weight)));
  Once("read", Must(bucket_.List("")).at(0).key, [&] {
    Must(store_.WriteRecord(RecordOf("old", 3)));
    Must(store_.WriteRecord(RecordOf("new")));
  });
  ASSERT_THAT(records_.Fetch(RecordStore::Scope::kThoseOnDisk), IsOk());
  EXPECT_FALSE(std::filesystem::exists(store_.PathOf(Store::kRecords, RecordOf("deleted").name)));
  EXPECT_TRUE(std::filesystem::exists(store_.PathOf(Store::kRecords, RecordOf("new").name)));
  store::v1::Record record;
  EXPECT_EQ(Must(store_.ReadRecord(store_.PathOf(Store::kRecords, RecordOf("old").name), record)),
            3);
}

}  // namespace
}  // namespace kerf
