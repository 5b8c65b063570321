#include "core/passes/estimate.h"

#include "absl/strings/str_cat.h"
#include "core/transform.h"
#include "tests/unit/testing.h"

namespace kerf {
namespace {

using ::testing::Contains;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

Span WorkOfLastOp(std::string_view text) {
  const Graph graph = GraphOf(absl::StrCat("dim batch <= 4\n", text, "\nreturn %y"));
  return WorkOf(graph, graph.nodes().back());
}

TEST(EstimateTest, AProductCountsItsMultipliesAndAddsInBothFormats) {
  for (const char* op : {"caffe2::FC(%x, %w, %b)", "Gemm(%x, %w, %b) {transB=1}"}) {
    EXPECT_THAT(WorkOfLastOp(absl::StrCat("input %x: float32[batch,5]\nweight %w: float32[3,5]\n"
                                          "weight %b: float32[3]\n%y: float32[batch,3] = ",
                                          op)),
                FieldsAre(2 * 5 * 3, 4 * 2 * 5 * 3));
  }
  EXPECT_THAT(WorkOfLastOp("input %x: float32[5,2]\nweight %w: float32[5,3]\n"
                           "%y: float32[2,3] = Gemm(%x, %w) {transA=1}"),
              FieldsAre(60, 60));
}

TEST(EstimateTest, AConvolutionCountsOnlyItsGroupsChannels) {
  for (const std::string_view op : {"caffe2::Conv", "caffe2::Int8Conv", "Conv"}) {
    EXPECT_EQ(WorkOfLastOp(absl::StrCat(op == "Conv" ? "opset \"\" 17\n" : "",
                                        "input %x: float32[1,8,6,6]\nweight %w: float32[4,2,3,3]\n"
                                        "%y: float32[1,4,4,4] = ",
                                        op, "(%x, %w) {group=4}"))
                  .most,
              2 * (2 * 3 * 3) * (4 * 4 * 4));
  }
}

TEST(EstimateTest, ARecurrentOpCountsEveryGate) {
  EXPECT_EQ(WorkOfLastOp("opset \"\" 17\ninput %x: float32[7,1,5]\nweight %w: float32[1,12,5]\n"
                         "weight %r: float32[1,12,3]\n%y: float32[7,1,1,3] = LSTM(%x, %w, %r)")
                .most,
            2 * 7 * 12 * (5 + 3));
}

TEST(EstimateTest, ALookupDoesNotCountItsTable) {
  EXPECT_THAT(WorkOfLastOp("input %i: int64[batch]\nweight %t: float32[1000000,8]\n"
                           "%y: float32[batch,8] = Gather(%t, %i)"),
              FieldsAre(8, 32));
}

// One FC of `width` inputs and outputs, on up to 1,024 rows.
Transformed Layer(int64_t width, bool only_worthwhile) {
  TransformOptions options{.only_worthwhile = only_worthwhile, .weights_version = "1"};
  options.spec = {
      .max_batch_size = 1024,
      .weights = {{.name = "w", .dims = {width, width}}, {.name = "b", .dims = {width}}}};
  const FakeBackend backend;
  const std::string net = NetOf("op { type: 'FC' input: ['x', 'w', 'b'] output: 'y' }");
  return Must(Transform({ModelFormat::kNetDef, net}, options, {{&backend}}));
}

TEST(EstimateTest, ASmallPartitionGetsAWarningOrStaysOnTheHost) {
  const Transformed all = Layer(16, false);
  ASSERT_EQ(all.plan.partitions.size(), 1);
  EXPECT_THAT(all.plan.partitions[0].estimate.traffic_bytes, FieldsAre(128, 128 * 1024));
  EXPECT_THAT(all.analysis.warnings, Contains(HasSubstr("partition 0 costs more than it saves")));

  const Transformed choosy = Layer(16, true);
  EXPECT_THAT(choosy.plan.partitions, IsEmpty());
  EXPECT_THAT(choosy.plan.placement[0].reason, HasSubstr("not worthwhile"));
  EXPECT_THAT(choosy.analysis.warnings, IsEmpty());
}

TEST(EstimateTest, APartitionMustPayAtEverySize) {
  const Estimate when_full{.work = {1e6, 1e10}, .traffic_bytes = {1e2, 1e6}};
  EXPECT_FALSE(when_full.is_worthwhile());
  EXPECT_THAT(when_full.WhyNotWorthwhile(), HasSubstr("at the smallest sizes"));
  EXPECT_FALSE((Estimate{.work = {1e9, 1e10}, .traffic_bytes = {1e2, 1e8}}.is_worthwhile()));

  const Transformed large = Layer(8192, true);
  EXPECT_EQ(large.plan.partitions.size(), 1);
  EXPECT_THAT(large.analysis.warnings, IsEmpty());
}

}  // namespace
}  // namespace kerf
