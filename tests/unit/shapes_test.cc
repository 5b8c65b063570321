#include "core/caffe2/infer_shapes.h"
#include "core/ir/text_form.h"
#include "tests/unit/testing.h"

namespace kerf {
namespace {

absl::StatusOr<ShapeGaps> Infer(Graph& graph, const Spec& spec) {
  return InferShapes(graph, spec, std::vector<bool>(graph.nodes().size()));
}

// `typed` is the expected result; the input is the same graph without the types to be inferred.
ShapeGaps ExpectTypes(const Spec& spec, std::string_view typed) {
  const Graph expected = GraphOf(typed);
  Graph graph = expected;
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    if (graph.value(id).role == Value::Role::kWeight) continue;
    graph.value(id).type.reset();
    graph.value(id).elements.reset();
  }
  ShapeGaps gaps = Must(Infer(graph, spec));
  EXPECT_EQ(PrintGraph(graph), PrintGraph(expected));
  EXPECT_THAT(VerifyShapes(graph), IsOk());
  return gaps;
}

TEST(InferShapesTest, OnlyAFirstDimensionOfTheMaximumSizeIsTheBatch) {
  ExpectTypes({.max_batch_size = 4,
               .inputs = {{.name = "a", .dims = {4, 4}}, {.name = "b", .dims = {3, 4}}}},
              R"(dim batch <= 4
                 input %a: float32[batch,4]
                 input %b: float32[3,4]
                 %y: float32[batch+3,4], %s: int32[2] is [batch,3] = caffe2::Concat(%a, %b) {axis=0}
                 return %y)");
}

TEST(InferShapesTest, AnIndexListIsASequenceEvenAtTheSizeOfTheBatch) {
  ExpectTypes({.max_batch_size = 4, .inputs = {{"ids", DType::kInt32, {4}}}},
              R"(dim batch <= 4
                 dim seq0 <= 4
                 input %ids: int32[seq0]
                 input %lengths: int32[batch]
                 weight %table: float32[9,2]
                 %y: float32[batch,2] = caffe2::SparseLengthsSum(%table, %ids, %lengths)
                 return %y)");
}

TEST(InferShapesTest, AnInputThatALaterOpDeterminesReachesEarlierOnes) {
  ExpectTypes({.max_batch_size = 20}, R"(
      dim batch <= 20
      input %x: float32[batch,1024]
      weight %w: float32[16,1024]
      weight %b: float32[16]
      %r: float32[batch,1024] = caffe2::Relu(%x)
      %y: float32[batch,16] = caffe2::FC(%x, %w, %b)
      return %r, %y)");
}

TEST(InferShapesTest, AReshapeKeepsTheBatchOrGivesItsReason) {
  const ShapeGaps gaps = ExpectTypes({.max_batch_size = 20, .max_seq_size = 1000}, R"(
      dim batch <= 20
      input %X0: float32[batch,1024]
      weight %W0: float32[16,1024]
      weight %B0: float32[16]
      %X1: float32[batch,16] = caffe2::FC(%X0, %W0, %B0)
      %Y1: float32[2*batch,8], %s1: int64[2] is [batch,16] = caffe2::Reshape(%X1) {shape=[-1,8]}
      %Y2, %s2 = caffe2::Reshape(%X1) {shape=[2,8]}
      %Y3: float32[batch,16], %s3: int64[2] is [batch,16] = caffe2::Reshape(%X1) {shape=[0,-1]}
      return %Y1, %Y2)");
  EXPECT_THAT(gaps.of_node[2],
              testing::HasSubstr("320 elements, which do not fill the shape [2,8]"));
}

TEST(InferShapesTest, SparseInputsNeedNoHints) {
  ExpectTypes({.max_batch_size = 20, .max_seq_size = 1000}, R"(
      dim batch <= 20
      dim seq0 <= 1000
      dim seq1 <= 1000
      dim seq7 <= 1000
      input %scores: float32[seq0]
      input %ids: int64[seq1]
      input %lengths: int32[batch]
      input %counts: int32[batch]
      input %other: float32[batch,50]
      weight %table: uint8[9,58]
      %y: float32[batch,50] =
          caffe2::SparseLengthsWeightedSumFused8BitRowwise(%table, %scores, %ids, %lengths)
      %at: int32[seq7] = caffe2::LengthsRangeFill(%counts) {kerf_max_seq_size=1000}
      %z: float32[batch,2,50], %s: int32[2] is [1,1] =
          caffe2::Concat(%other, %y) {add_axis=1, axis=1}
      return %z, %at)");
}

TEST(InferShapesTest, ALoopKeepsOnlyTheShapesThatSettle) {
  ExpectTypes({.inputs = {{.name = "a", .dims = {2}}, {.name = "b", .dims = {2}}}}, R"(
      input %a: float32[2]
      input %b: float32[2]
      %a#1: float32[2], %b#1, %s: int32[2] = caffe2::While(%a, %b) pinned "nets" body loop_net {
        input %a
        input %b
        %a#1 = caffe2::Relu(%a)
        %b#1, %s = caffe2::Concat(%a, %a) {axis=0}
        return %a#1, %b#1, %s
      }
      return %a#1, %b#1)");
}

TEST(InferShapesTest, AFailureCostsOnlyWhatDependsOnIt) {
  const ShapeGaps gaps = ExpectTypes({.inputs = {{.name = "x", .dims = {2, 3}}}}, R"(
      input %x: float32[2,3]
      %a = caffe2::Softmax(%x) {axis=5} @0
      %b = caffe2::Relu(%a) @1
      %c: float32[2,3] = caffe2::Relu(%x) @2
      return %b, %c)");
  EXPECT_THAT(gaps.of_node,
              testing::ElementsAre("axis 5 is out of range for 2 dimensions",
                                   "the shape of 'a' is not known: Softmax (op 0): axis 5 is out "
                                   "of range for 2 dimensions",
                                   ""));
}

TEST(InferShapesTest, ABlockedOpMayLackItsShape) {
  Graph graph = GraphOf("input %x %y = caffe2::Relu(%x) return %y");
  EXPECT_THAT(Infer(graph, {}), FailsWith("reads 'x', which has no shape"));
  EXPECT_THAT(InferShapes(graph, {}, {true}), IsOk());
}

TEST(VerifyShapesTest, FindsATypeThatTheRuleDoesNotGive) {
  const Graph graph = GraphOf("input %x: float32[2] %y: float32[3] = caffe2::Relu(%x) return %y");
  EXPECT_THAT(VerifyShapes(graph), FailsWith("'y' should be float32[2]"));
}

}  // namespace
}  // namespace kerf
