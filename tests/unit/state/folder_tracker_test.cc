#include "server/store/folder_tracker.h"

#include <fstream>
#include <random>

#include "tests/unit/testing.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Optional;

TEST(ChangeJournalTest, NamesWhatHasChangedInEachFolderOnce) {
  const TemporaryFolder first;
  const TemporaryFolder second;
  ChangeJournal journal;
  EXPECT_FALSE(journal.Take(first.path()));
  EXPECT_FALSE(journal.Take(second.path()));
  std::ofstream(first.path() / "a") << "a";
  std::ofstream(first.path() / "b") << "b";
  fs::rename(first.path() / "b", second.path() / "c");
  EXPECT_THAT(journal.Take(first.path()), Optional(ElementsAre("a", "b")));
  EXPECT_THAT(journal.Take(second.path()), Optional(ElementsAre("c")));
  EXPECT_THAT(journal.Take(first.path()), Optional(IsEmpty()));
  fs::remove_all(first.path());
  fs::create_directory(first.path());
  EXPECT_FALSE(journal.Take(first.path()));
}

TEST(ChangeJournalTest, AdmitsThatItHasLostChanges) {
  const TemporaryFolder folder;
  ChangeJournal journal;
  std::ofstream(folder.path() / "0") << "";
  std::ofstream(folder.path() / "1") << "";
  EXPECT_FALSE(journal.Take(folder.path()));
  const int room = std::stoi(Must(ReadFile("/proc/sys/fs/inotify/max_queued_events")));
  // The kernel joins equal events that follow each other.
  for (int i = 0; i <= room; ++i) ASSERT_THAT(Touch(folder.path() / std::to_string(i % 2)), IsOk());
  EXPECT_FALSE(journal.Take(folder.path()));
  EXPECT_THAT(journal.Take(folder.path()), Optional(IsEmpty()));
}

using Sizes = std::map<std::string, int64_t>;

// Each write has a size of its own, since two may have the same time.
void ChangeAtRandom(const fs::path& folder, int64_t size, std::mt19937& random, Sizes& sizes) {
  const std::string name = std::to_string(random() % 8);
  const auto kind = random() % 20;
  if (kind == 0) {
    fs::remove_all(folder);
    fs::create_directory(folder);
    sizes.clear();
  } else if (kind < 8) {
    fs::remove(folder / name);
    sizes.erase(name);
  } else {
    std::ofstream(folder / "new") << std::string(sizes[name] = size, 'x');
    fs::rename(folder / "new", folder / name);
  }
}

class FolderTrackerTest : public testing::TestWithParam<bool> {};

TEST_P(FolderTrackerTest, ItsReaderEndsUpWithTheFolderEvenAfterFailures) {
  const TemporaryFolder folder;
  ChangeJournal journal;
  FolderTracker tracker(folder.path(), GetParam() ? &journal : nullptr);
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): to be repeatable.
  Sizes written;
  Sizes read;
  const auto fail = [](auto /*changes*/) { return absl::InternalError(""); };
  const auto note = [&](std::span<const FolderTracker::Change> changes) {
    for (const auto& [name, file] : changes) {
      EXPECT_NE(read[name], file ? file->bytes : 0) << name << " has not changed";
      read.erase(name);
      if (file) read[name] = file->bytes;
    }
    return absl::OkStatus();
  };
  for (int step = 1; step <= 1000; ++step) {
    ChangeAtRandom(folder.path(), step, random, written);
    if (random() % 4 == 0) tracker.CatchUp("", fail).IgnoreError();
    if (random() % 2 == 0) continue;
    ASSERT_THAT(tracker.CatchUp("", note), IsOk());
    ASSERT_EQ(read, written) << "at step " << step;
  }
}

INSTANTIATE_TEST_SUITE_P(WithAndWithoutAJournal, FolderTrackerTest, testing::Bool());

}  // namespace
}  // namespace kerf
