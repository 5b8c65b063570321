#include "core/caffe2/import.h"

#include "core/caffe2/netdef_io.h"
#include "core/ir/text_form.h"
#include "kerf/caffe2/netdef.pb.h"
#include "tests/unit/testing.h"

namespace kerf::caffe2 {
namespace {

absl::StatusOr<Graph> Import(std::string_view net, const std::vector<WeightInfo>& weights = {}) {
  return ImportNet(Must(ParseNetDef(net, Encoding::kText)), {.weights = weights});
}

void ExpectImport(std::string_view net, std::string_view graph,
                  const std::vector<WeightInfo>& weights = {}) {
  EXPECT_EQ(PrintGraph(Must(Import(net, weights))), PrintGraph(GraphOf(graph)));
}

TEST(ImportTest, GivesEachWriteItsOwnValueAndKeepsAnOverwrittenInput) {
  ExpectImport(R"(op { type: "Relu" input: "x" output: "x" }
                  op { type: "Sum" input: ["x", "x"] output: "h" }
                  op { type: "Relu" input: "h" output: "h" arg { name: "k" ints: [1, 2] } }
                  external_input: "x" external_output: "h")",
               R"(input %x
                  %x#1 = caffe2::Relu(%x) @0
                  %h = caffe2::Sum(%x#1, %x#1) @1
                  %h#1 = caffe2::Relu(%h) {k=[1,2]} @2
                  return %h#1, %x#1)");
}

TEST(ImportTest, FindsTheInputsAndOutputsOfANetThatDeclaresNone) {
  ExpectImport(R"(op { type: "Concat" input: ["x", "w"] output: ["y", "sizes"] })",
               R"(input %x
                  weight %w: float32[2]
                  %y, %sizes = caffe2::Concat(%x, %w) @0
                  return %y)",
               {{.name = "w", .dims = {2}}});
}

TEST(ImportTest, AWeightThatTheNetWritesIsState) {
  ExpectImport(R"(op { type: "Sum" input: ["w", "x"] output: "w" })",
               R"(input %w: float32[2]
                  input %x
                  %w#1 = caffe2::Sum(%w, %x) @0
                  return %w#1)",
               {{.name = "w", .dims = {2}}});
}

TEST(ImportTest, AnEngineThatQuantizesMakesAnotherOp) {
  ExpectImport(R"(op { type: "Relu" input: "x" output: "y" engine: "CUDNN" }
                  op { type: "Relu" input: "y" output: "z" engine: "DNNLOWP" })",
               R"(input %x
                  %y = caffe2::Relu(%x) @0
                  %z = caffe2.DNNLOWP::Relu(%y) @1
                  return %z)");
}

TEST(ImportTest, RefusesNamesThatCannotTravel) {
  EXPECT_THAT(Import(R"(op { type: "Relu" input: "x" output: "a\0b" })"), FailsWith("without NUL"));
  EXPECT_THAT(Import(R"(op { type: "Relu" input: "\377" output: "y" })"), FailsWith("UTF-8"));
}

TEST(ImportTest, LimitsNesting) {
  std::string net = R"(op { type: "Relu" input: "x" output: "y" })";
  const auto nest = [&] { net = R"(op { type: "If" arg { name: "then_net" n { )" + net + "}}}"; };
  for (int depth = 0; depth < 32; ++depth) nest();
  EXPECT_THAT(Import(net), IsOk());
  nest();
  EXPECT_THAT(Import(net), FailsWith("nested more than 32 deep"));
}

TEST(NetDefIoTest, TextDoesNotSilentlyDropUnknownFields) {
  const std::string bytes = NetOf(R"(op { type: "Relu" })") + "\xF8\x07\x01";
  const NetDef net = Must(ParseNetDef(bytes, Encoding::kBinary));
  EXPECT_EQ(Must(SerializeNetDef(net, Encoding::kBinary)), bytes);
  EXPECT_THAT(SerializeNetDef(net, Encoding::kText), FailsWith("use .pb"));
}

}  // namespace
}  // namespace kerf::caffe2
