#include "backends/resources.h"

#include <fstream>

#include "tests/unit/testing.h"

namespace kerf {
namespace {

class ResourcesTest : public testing::Test {
 protected:
  void Write(const std::string& path, std::string_view text) const {
    std::filesystem::create_directories((root_.path() / path).parent_path());
    std::ofstream(root_.path() / path) << text << '\n';
  }

  TemporaryFolder root_;
};

TEST_F(ResourcesTest, TheTightestGroupAboveTheProcessCounts) {
  const int all = UsableCpus(root_.path());
  Write("proc/self/cgroup", "0::/pod/container");
  Write("sys/fs/cgroup/pod/container/cpu.max", "max 100000");
  Write("sys/fs/cgroup/pod/container/memory.max", "max");
  EXPECT_EQ(UsableCpus(root_.path()), all);
  Write("sys/fs/cgroup/pod/cpu.max", "50000 100000");
  Write("sys/fs/cgroup/pod/memory.max", "1000000");
  EXPECT_EQ(UsableCpus(root_.path()), 1);
  EXPECT_EQ(UsableMemory(root_.path()), 1'000'000);
}

TEST_F(ResourcesTest, ReadsTheFirstVersionOfControlGroups) {
  Write("proc/self/cgroup", "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc");
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000");
  Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "2000000");
  EXPECT_EQ(UsableCpus(root_.path()), 1);
  EXPECT_EQ(UsableMemory(root_.path()), 2'000'000);
}

}  // namespace
}  // namespace kerf
