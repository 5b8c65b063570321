#include "core/ir/text_form.h"
#include "core/passes/infer_shapes.h"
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
