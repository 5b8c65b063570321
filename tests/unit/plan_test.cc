#include "core/passes/plan.h"

#include <algorithm>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/ir/text_form.h"
#include "core/passes/cut.h"
#include "core/transform.h"
#include "tests/unit/testing.h"

namespace kerf {
namespace {

// One op a line, as "output = Type input...".
std::string Net(const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) {
    std::istringstream words(line);
    std::string output;
    std::string equals;
    std::string type;
    words >> output >> equals >> type;
    absl::StrAppend(&text, "op { type: '", type, "' output: '", output, "'");
    for (std::string input; words >> input;) absl::StrAppend(&text, " input: '", input, "'");
    text += "}";
  }
  return NetOf(text);
}

// Sigmoid stays on the host.
TransformOptions Options() {
  TransformOptions options;
  options.spec = {.max_batch_size = 4, .inputs = {{.name = "x", .dims = {4, 2}}}};
  options.blocklist.op_types = {"Sigmoid"};
  return options;
}

absl::StatusOr<Transformed> Transform(const std::vector<std::string>& lines,
                                      const Backend& backend = FakeBackend(),
                                      const TransformOptions& options = Options()) {
  return kerf::Transform({ModelFormat::kNetDef, Net(lines)}, options, {{&backend}});
}

// "[0 2] 1 [3]": partitions in brackets.
std::string Steps(const absl::StatusOr<Transformed>& result) {
  const Plan plan = Must(result).plan;
  return absl::StrJoin(plan.steps, " ", [&](std::string* out, const Step& step) {
    *out += step.partition ? "[" + absl::StrJoin(plan.partitions[step.index].nodes, " ") + "]"
                           : absl::StrCat(step.index);
  });
}

TEST(PlanTest, ADiamondThroughTheHostNeedsTwoPartitions) {
  EXPECT_EQ(Steps(Transform({"a = Relu x", "b = Sigmoid a", "c = Relu a", "d = Sum b c"})),
            "[0 2] 1 [3]");
}

TEST(PlanTest, ParallelBranchesSharePartitions) {
  EXPECT_EQ(Steps(Transform({"t = Relu x", "a = Sigmoid t", "a = Relu a",  //
                             "t = Relu x", "b = Sigmoid t", "b = Relu b", "y = Sum a b"})),
            "[0 3] 1 4 [2 5 6]");
}

TEST(PlanTest, HostOpsThatReuseANameKeepTheirOrder) {
  EXPECT_EQ(Steps(Transform({"a = Relu x", "t = Sigmoid a", "b = Relu t", "t = Sigmoid x"})),
            "[0] 1 3 [2]");
}

TEST(PlanTest, SmallPartitionsGoBackToTheHost) {
  TransformOptions options = Options();
  options.min_ops = 2;
  const auto result = Transform({"a = Relu x", "b = Sigmoid a", "c = Relu b", "d = Relu c"},
                                FakeBackend(), options);
  EXPECT_EQ(Steps(result), "0 1 [2 3]");
  EXPECT_EQ(Must(result).plan.placement[0].reason, "its partition has fewer than 2 ops");
}

TEST(PlanTest, ARefusedOpStaysOnTheHostWithTheBackendsReason) {
  const FakeBackend backend([](const Graph& graph) {
    const bool adds = std::ranges::count(graph.nodes(), "Add", &Node::op) > 0;
    return adds ? absl::UnimplementedError("no adder") : absl::OkStatus();
  });
  const auto result = Transform({"a = Relu x", "b = Sum a x", "c = Relu b"}, backend);
  EXPECT_EQ(Steps(result), "[0] 1 [2]");
  EXPECT_EQ(Must(result).plan.placement[1].reason, "backend 'fake': no adder");
}

TEST(PlanTest, ARefusedPartitionIsSplitIntoTheLargestPieces) {
  const FakeBackend backend([](const Graph& graph) {
    return graph.node_count() > 3 ? absl::UnimplementedError("too large") : absl::OkStatus();
  });
  EXPECT_EQ(Steps(Transform(std::vector<std::string>(7, "x = Relu x"), backend)),
            "[0 1 2] [3 4 5] [6]");
}

TEST(PlanTest, ABackendThatCannotAnswerFailsTheTransform) {
  const FakeBackend backend([](const Graph&) { return absl::UnavailableError("unplugged"); });
  EXPECT_THAT(Transform({"y = Relu x"}, backend), FailsWith("backend 'fake': unplugged"));
}

TEST(PlanTest, AsksOnceAboutEqualOpsAndPartitions) {
  std::vector<std::string> lines;
  for (int i = 0; i < 50; ++i)
    lines.insert(lines.end(), {"x = Relu x", "x = Relu x", "x = Sigmoid x"});
  const FakeBackend backend;
  EXPECT_EQ(Must(Transform(lines, backend)).plan.partitions.size(), 50);
  EXPECT_EQ(backend.questions(), 2);
}

TEST(PlanTest, RemembersAnswersBetweenTransformsButNotFailures) {
  bool plugged = false;
  const FakeBackend backend([&](const Graph& graph) {
    if (!plugged) return absl::UnavailableError("unplugged");
    return graph.node(0).op == "Tanh" ? absl::UnimplementedError("no Tanh") : absl::OkStatus();
  });
  EXPECT_THAT(Transform({"a = Relu x"}, backend), FailsWith("unplugged"));
  plugged = true;
  const Transformed first = Must(Transform({"a = Relu x", "b = Tanh a"}, backend));
  const int questions = backend.questions();
  EXPECT_EQ(Must(Transform({"a = Relu x", "b = Tanh a"}, backend)).net, first.net);
  EXPECT_EQ(Steps(Transform({"p = Relu x", "q = Tanh p"}, backend)), "[0] 1");
  EXPECT_EQ(backend.questions(), questions);
}

TEST(PlanTest, AnAnswerHoldsOnlyForItsBounds) {
  const FakeBackend backend([](const Graph& graph) {
    const bool small = graph.type(graph.inputs()[0]).dims[0].bound() <= 4;
    return small ? absl::OkStatus() : absl::UnimplementedError("too large");
  });
  EXPECT_EQ(Steps(Transform({"y = Relu x"}, backend)), "[0]");
  TransformOptions options = Options();
  options.spec = {.max_batch_size = 5, .inputs = {{.name = "x", .dims = {5, 2}}}};
  EXPECT_EQ(Steps(Transform({"y = Relu x"}, backend, options)), "0");
}

TEST(PlanTest, AVeryWideStageIsSplit) {
  const int64_t most = BackendTraits().max_graph_tensors;
  std::vector<std::string> lines;
  std::string join = "y = Sum";
  for (int i = 0; i < 2 * most; ++i) {
    lines.push_back(absl::StrCat("t", i, " = Relu x"));
    absl::StrAppend(&join, " t", i);
  }
  lines.push_back(join);
  const Plan plan = Must(Transform(lines)).plan;
  ASSERT_EQ(plan.partitions.size(), 3);
  EXPECT_EQ(plan.partitions[0].lowered.outputs.size(), most - 1);
  EXPECT_THAT(plan.placement.back().reason, ::testing::HasSubstr("at most 4096 inputs"));

  EXPECT_EQ(
      Must(Transform(std::vector<std::string>(2 * most, "x = Relu x"))).plan.partitions.size(), 1);
}

TEST(AnswersTest, StayWithinTheirBytes) {
  Answers answers(/*max_bytes=*/1000);
  for (int i = 0; i < 100; ++i) answers.Add(absl::StrCat("question ", i), absl::OkStatus());
  EXPECT_FALSE(answers.Find("question 0"));
  EXPECT_TRUE(answers.Find("question 99"));
}

TEST(PlanTest, LowersUnderTheCallersNames) {
  const Transformed result = Must(Transform({"x = Relu x", "y = Sum x", "z = Sum x y"}));
  EXPECT_EQ(PrintGraph(result.plan.partitions.at(0).lowered.graph), PrintGraph(GraphOf(R"(
      opset "" 17
      dim batch <= 4
      input %x: float32[batch,2]
      %x_1: float32[batch,2] = Relu(%x) @0
      %z: float32[batch,2] = Add(%x_1, %x_1) @2
      return %x_1, %z)")));
}

TEST(VerifyPlanTest, FindsStepsOutOfOrderOrMissing) {
  Transformed result = Must(Transform({"a = Relu x", "b = Sigmoid a"}));
  std::ranges::reverse(result.plan.steps);
  EXPECT_THAT(VerifyPlan(result.analysis.graph, result.plan), FailsWith("'a' is needed too early"));
  result.plan.steps.erase(result.plan.steps.begin());
  EXPECT_THAT(VerifyPlan(result.analysis.graph, result.plan), FailsWith("runs 0 times"));
}

// No cut can have fewer partitions than the most times that one path enters the backend.
TEST(CutTest, HasTheFewestPartitionsOnRandomGraphs) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 300; ++trial) {
    Graph graph;
    Placement placement;
    std::vector<int> entries;
    for (NodeId id = 0; id < 30; ++id) {
      const bool offloaded = random() % 3 != 0;
      Node node;
      int most = offloaded ? 1 : 0;
      for (int edge = 0; edge < 2 && id > 0; ++edge) {
        const auto source = static_cast<NodeId>(random() % id);
        node.inputs.push_back(graph.node(source).outputs[0]);
        const bool enters = offloaded && placement[source].backend == kHost;
        most = std::max(most, entries[source] + (enters ? 1 : 0));
      }
      const ValueId output = graph.AddNode(node, {absl::StrCat("v", id)}).outputs[0];
      graph.value(output).type = TensorType{};
      placement.push_back({.backend = offloaded ? 0 : kHost});
      entries.push_back(most);
    }
    ASSERT_EQ(std::ranges::count(Cut(graph, placement), 0, &Stage::backend),
              std::ranges::max(entries));
  }
}

}  // namespace
}  // namespace kerf
