#include <fstream>
#include <future>

#include "absl/crc/crc32c.h"
#include "base/status.h"
#include "kerf/store/v1/record.pb.h"
#include "server/store/artifacts.h"
#include "server/store/collect.h"
#include "server/store/watcher.h"
#include "tests/unit/testing.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kNoGrace(0);

absl::Status Upload(const Store& store, std::string_view bytes) {
  KERF_ASSIGN_OR_RETURN(WeightUpload upload,
                        store.BeginUpload(Digest::Of(bytes), std::ssize(bytes)));
  KERF_RETURN_IF_ERROR(upload.Append(bytes));
  return upload.Commit();
}

bool HasWeight(const Store& store, std::string_view bytes) {
  return fs::exists(store.PathOf(Store::kWeights, Digest::Of(bytes)));
}

// The weight also stands for the fingerprint.
absl::StatusOr<FileInfo> Register(const Store& store, std::string_view weight) {
  store::v1::Record record;
  record.add_entries()->add_weight_sha256(Digest::Of(weight).hex());
  record.mutable_entries(0)->set_fingerprint(Digest::Of(weight).hex());
  return store.WriteRecord(SealedRecord::Of(record, 1), {{Digest::Of(weight)}});
}

ArtifactId Save(const Store& store, std::string_view weight, const std::vector<std::string>& parts,
                int compiler = kCompilerVersion) {
  const auto folder = Must(ScratchFolder::Create(store.volume().scratch()));
  for (size_t i = 0; i < parts.size(); ++i)
    std::ofstream(folder->path() / std::to_string(i)) << parts[i];
  ArtifactId id = ArtifactId::Of(Digest::Of(weight), compiler);
  Must(SaveArtifact(store, id, folder->path()));
  return id;
}

void FlipABit(const fs::path& path, int64_t at) {
  std::fstream file(path);
  const int byte = file.seekg(at).get();
  file.seekp(at).put(static_cast<char>(byte ^ 1));
}

class StoreTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_THAT(store_.Prepare(), IsOk()); }

  TemporaryFolder folder_;
  std::unique_ptr<Volume> volume_ = Must(Volume::Open(folder_.path(), 100'000));
  Store store_{*volume_};
};

TEST_F(StoreTest, UploadsInProgressCountAgainstTheBudget) {
  {
    const WeightUpload first = Must(store_.BeginUpload(Digest::Of("a"), 60'000));
    EXPECT_THAT(store_.BeginUpload(Digest::Of("b"), 60'000), FailsWith("the store is full"));
  }
  EXPECT_THAT(Upload(store_, std::string(60'000, 'b')), IsOk());
  EXPECT_THAT(Upload(Store(*volume_, "other"), std::string(60'000, 'c')),
              FailsWith("limits.store_bytes"));
}

TEST_F(StoreTest, CollectionKeepsWhatIsNeededOrYoung) {
  for (const char* weight : {"needed", "orphan"}) ASSERT_THAT(Upload(store_, weight), IsOk());
  Must(Register(store_, "needed"));
  const ArtifactId needed = Save(store_, "needed", {"shared", "own"});
  const ArtifactId orphan = Save(store_, "orphan", {"shared", "other"});
  EXPECT_EQ(Must(Collect(store_, {})), 0);
  EXPECT_GT(Must(Collect(store_, {.grace = kNoGrace})), 0);
  EXPECT_TRUE(HasWeight(store_, "needed"));
  EXPECT_FALSE(HasWeight(store_, "orphan"));
  EXPECT_THAT(FindArtifact(store_, needed), IsOk());
  EXPECT_TRUE(absl::IsNotFound(FindArtifact(store_, orphan)));
  EXPECT_EQ(ListFolder(store_.Folder(Store::kParts)).size(), 2);
}

TEST_F(StoreTest, ArtifactsMakeRoomOnlyIfThatHelps) {
  ASSERT_THAT(Upload(store_, "w"), IsOk());
  Must(Register(store_, "w"));
  const ArtifactId id = Save(store_, "w", {std::string(50'000, 'p')});
  const auto make_room = [&](int64_t bytes, bool in_use) {
    Must(MakeRoom({{{store_, {}, [=](const std::string&) { return in_use; }}}}, "", bytes));
    return FindArtifact(store_, id).ok();
  };
  EXPECT_TRUE(make_room(200'000, false));
  EXPECT_TRUE(make_room(70'000, true));
  EXPECT_FALSE(make_room(70'000, false));
  EXPECT_TRUE(HasWeight(store_, "w"));
}

TEST_F(StoreTest, AnyTenantMakesRoomInTheStoreButOnlyItselfInItsOwnBudget) {
  const Store other(*volume_, "other");
  ASSERT_THAT(Upload(other, "w"), IsOk());
  Must(Register(other, "w"));
  const ArtifactId id = Save(other, "w", {std::string(50'000, 'p')});
  const auto idle = [](const std::string& /*digest*/) { return false; };
  const std::vector<Share> shares = {{store_, {}, idle}, {other, {}, idle}};
  volume_->SetBudget("", 65'000);
  Must(MakeRoom(shares, "", 70'000));
  EXPECT_THAT(FindArtifact(other, id), IsOk());
  EXPECT_THAT(store_.Reserve(70'000), FailsWith("this tenant has"));
  Must(MakeRoom(shares, "", 60'000));
  EXPECT_TRUE(absl::IsNotFound(FindArtifact(other, id)));
  EXPECT_THAT(store_.Reserve(60'000), IsOk());
}

TEST_F(StoreTest, AnArtifactOfAnotherCompilerIsNotUsedAndGoesIfItIsOlder) {
  ASSERT_THAT(Upload(store_, "w"), IsOk());
  Must(Register(store_, "w"));
  const ArtifactId older = Save(store_, "w", {"old"}, kCompilerVersion - 1);
  const ArtifactId newer = Save(store_, "w", {"new"}, kCompilerVersion + 1);
  EXPECT_TRUE(absl::IsNotFound(FindArtifact(store_, ArtifactId::Of(Digest::Of("w")))));
  EXPECT_FALSE(IsOnlyForOtherCpus(store_, Digest::Of("w")));
  Must(Collect(store_, {.grace = kNoGrace}));
  EXPECT_TRUE(absl::IsNotFound(FindArtifact(store_, older)));
  EXPECT_THAT(FindArtifact(store_, newer), IsOk());
}

TEST_F(StoreTest, AFileThatCannotBeReadIsNotTakenForAMissingOne) {
  ASSERT_THAT(Upload(store_, "w"), IsOk());
  const fs::path record = Must(Register(store_, "w")).path;
  for (const fs::path& path : {record, store_.PathOf(Store::kWeights, Digest::Of("loop"))}) {
    fs::remove(path);
    fs::create_symlink(path, path);
  }
  EXPECT_THAT(store_.FindMissingWeights({{Digest::Of("loop")}}), FailsWith("symbolic links"));
  EXPECT_ANY_THROW(Must(Collect(store_, {.grace = kNoGrace})));
  EXPECT_TRUE(HasWeight(store_, "w"));
}

TEST_F(StoreTest, AnyFlippedBitOfARecordOrAManifestIsNoticed) {
  ASSERT_THAT(Upload(store_, "w"), IsOk());
  for (int64_t at = 0; at < Must(Register(store_, "w")).bytes; at += 3) {
    const fs::path path = Must(Register(store_, "w")).path;
    FlipABit(path, at);
    store::v1::Record record;
    EXPECT_TRUE(absl::IsNotFound(store_.ReadRecord(path, record).status())) << at;
  }
  for (int64_t at = 0; at < 200; at += 7) {
    const ArtifactId id = Save(store_, "w", {"part"});
    FlipABit(store_.Folder(Store::kArtifacts) / id.name, at);
    EXPECT_TRUE(absl::IsNotFound(FindArtifact(store_, id))) << at;
  }
}

TEST_F(StoreTest, AnyFlippedBitOfAPartIsNoticedAndADamagedModelIsNeverLoaded) {
  const std::vector<std::string> parts = {"the model", "a weight of 20 bytes"};
  for (size_t part = 0; part < parts.size(); ++part) {
    for (int64_t at = 0; at < std::ssize(parts[part]); ++at) {
      const ArtifactId id = Save(store_, "w", parts);
      FlipABit(store_.PathOf(Store::kParts, Digest::Of(parts[part])), at);
      const auto load = [&](const Manifest& /*manifest*/) { EXPECT_NE(part, 0); };
      EXPECT_TRUE(absl::IsNotFound(FindArtifact(store_, id, load))) << part << " " << at;
    }
  }
}

TEST_F(StoreTest, TheChecksumIsCrc32c) {
  std::ofstream(folder_.path() / "file") << "123456789";
  EXPECT_EQ(Must(Crc32cOfFile(folder_.path() / "file")), 0xE3069283);
  for (const size_t size : {0, 23, 24, 25, 1000, 65'536, 200'003}) {
    std::string bytes(size, '\0');
    for (size_t i = 0; i < size; ++i) bytes[i] = static_cast<char>(i * i % 251);
    ASSERT_THAT(WriteFile(folder_.path() / "file", bytes), IsOk());
    EXPECT_EQ(absl::crc32c_t(Must(Crc32cOfFile(folder_.path() / "file"))),
              absl::ComputeCrc32c(bytes));
  }
}

TEST_F(StoreTest, ADamagedRecordsWeightsStayUntilAskedFor) {
  ASSERT_THAT(Upload(store_, "w"), IsOk());
  FlipABit(Must(Register(store_, "w")).path, 10);
  Must(Collect(store_, {.grace = kNoGrace}));
  EXPECT_TRUE(HasWeight(store_, "w"));
  Must(Collect(store_, {.grace = kNoGrace, .forget_damaged = true}));
  EXPECT_FALSE(HasWeight(store_, "w"));
}

TEST_F(StoreTest, TheWatcherNoticesAWriteIntoAPublishedFile) {
  const std::unique_ptr<Watcher> watcher = Must(Watcher::Create());
  const uint64_t mark = Must(watcher->Watch(store_.Folder(Store::kParts)));
  Save(store_, "w", {"one", "two"});
  const std::vector names = {Digest::Of("one").hex(), Digest::Of("two").hex()};
  EXPECT_TRUE(watcher->Unchanged(names, mark));
  FlipABit(store_.Folder(Store::kParts) / names[1], 0);
  EXPECT_FALSE(watcher->Unchanged(names, mark));
  EXPECT_TRUE(watcher->Unchanged(std::span(names).first(1), mark));
}

TEST_F(StoreTest, ARegisteredWeightSurvivesConcurrentCollections) {
  // A second volume on the folder is as another process would be.
  const std::unique_ptr<Volume> other = Must(Volume::Open(folder_.path(), 100'000));
  std::atomic<bool> done = false;
  auto collector = std::async(std::launch::async, [&] {
    for (int i = 0; i < 500 && !done; ++i) Must(Collect(Store(*other), {.grace = kNoGrace}));
  });
  const auto write = [&](int first) {
    for (int i = first; i < first + 10; ++i) {
      const std::string weight = std::to_string(i);
      while (!Register(store_, weight).ok()) EXPECT_THAT(Upload(store_, weight), IsOk());
    }
  };
  auto second = std::async(std::launch::async, write, 10);
  write(0);
  second.get();
  done = true;
  collector.get();
  for (int i = 0; i < 20; ++i)
    EXPECT_THAT(store_.VerifyWeight(Digest::Of(std::to_string(i))), IsOk());
}

}  // namespace
}  // namespace kerf
