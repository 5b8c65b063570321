#include <algorithm>
#include <array>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "core/caffe2/ops/op_def.h"
#include "tests/unit/testing.h"

namespace kerf::caffe2_ops {
namespace {

// All of docs/ops.md after this line comes from the op table.
constexpr std::string_view kMarker = "<!-- `make docs` writes the rest from the op table. -->\n";

constexpr std::array kWhen = {"yes", "with others", "with the kernel", "on request"};

std::string Tables() {
  std::string text;
  for (const Family& family : AllFamilies()) {
    absl::StrAppend(&text, "\n## ", family.title,
                    "\n\n| Op | Offloaded | Except with |\n|---|---|---|\n");
    std::vector<OpDef> sorted = family.ops;
    std::ranges::sort(sorted, {}, &OpDef::name);
    for (const OpDef& def : sorted) {
      const char* const when = kWhen.at(static_cast<size_t>(def.offload));
      absl::StrAppend(&text, "| ", def.name, " | ", def.lower ? when : "no, shapes only", " | ",
                      def.limits, " |\n");
    }
  }
  return text;
}

TEST(OpsDocTest, MatchesTheOpTable) {
  const std::string page = Must(ReadFile(KERF_OPS_DOC));
  ASSERT_NE(page.find(kMarker), std::string::npos);
  const std::string expected = page.substr(0, page.find(kMarker) + kMarker.size()) + Tables();
  if (std::getenv("KERF_WRITE_DOCS") != nullptr) {  // NOLINT(concurrency-mt-unsafe)
    ASSERT_THAT(WriteFile(KERF_OPS_DOC, expected), IsOk());
  }
  EXPECT_EQ(Must(ReadFile(KERF_OPS_DOC)), expected) << "run 'make docs'";
}

}  // namespace
}  // namespace kerf::caffe2_ops
