#include <random>

#include "absl/strings/str_replace.h"
#include "core/ir/rewrite.h"
#include "core/ir/signature.h"
#include "core/ir/text_form.h"
#include "core/ir/verify.h"
#include "tests/unit/testing.h"

namespace kerf {
namespace {

Dim Batch() { return Dim(Symbol{"batch", 20}); }
Dim Seq() { return Dim(Symbol{"seq0", 1000}); }

TEST(DimTest, HasBoundsAndKinds) {
  const Dim rows = Batch() + Batch();
  EXPECT_EQ(rows.ToString(), "2*batch");
  EXPECT_EQ(rows.bound(), 40);
  EXPECT_EQ(rows.kind(), DimKind::kBatch);
  EXPECT_EQ(((Batch() + 1) * Seq()).ToString(), "batch*seq0+seq0");
  EXPECT_EQ((Batch() * Seq()).kind(), DimKind::kSeq);
  EXPECT_EQ(Batch() * 0, 0);
  EXPECT_EQ((Batch() * (int64_t{1} << 62)).bound(), kUnbounded);
}

TEST(DimTest, GivesUpOnAProductOfManySums) {
  Shape sums;
  for (int i = 0; i < 32; ++i) sums.push_back(Dim(Symbol{"s" + std::to_string(i), 1}) + Batch());
  EXPECT_EQ(Product(sums).bound(), kUnbounded);
}

TEST(DimTest, DividesOnlyExactly) {
  EXPECT_EQ(Divide((Batch() * Seq() * 6) + (Batch() * 3), Batch() * 3), (Seq() * 2) + 1);
  EXPECT_EQ(Divide(Batch() * 6, 4), std::nullopt);
  EXPECT_EQ(Divide(Batch(), Seq()), std::nullopt);
  EXPECT_EQ(Divide(Batch(), 0), std::nullopt);
}

TEST(DimTest, AgreesWithArithmeticAndRoundTrips) {
  std::mt19937 random(1);
  const auto at_point = [](const Symbol& symbol) { return Dim(symbol.name == "batch" ? 3 : 7); };
  for (int trial = 0; trial < 200; ++trial) {
    Dim dim = 1;
    int64_t number = 1;
    for (int step = 0; step < 6; ++step) {
      const std::array<Dim, 3> choices = {Batch(), Seq(), static_cast<int64_t>(random() % 4)};
      const Dim& operand = choices.at(random() % 3);
      const int64_t value = operand.Substitute(at_point).bound();
      const bool add = random() % 2 == 0;
      dim = add ? operand + dim : operand * dim;
      number = add ? value + number : value * number;
    }
    ASSERT_EQ(dim.Substitute(at_point), number) << dim.ToString();
    ASSERT_EQ(ParseDim(dim.ToString(), {{"batch", 20}, {"seq0", 1000}}), dim) << dim.ToString();
  }
}

TEST(TextFormTest, PrintsWhatItParsed) {
  const std::string text = R"(opset "" 17
dim batch <= 32
input %x: float32[2*batch+1,4]
input %"odd \"name\"\n"
weight %w: int64[2] is [-1,8]
%x#1: float32[], %s: int32[1] is [batch] = caffe2::Op(%x, _, %w) {a=-3, b=1e-05f, c="\000\377", d=[], e=floats[inff,-0f], f=strings["x",""], g=int32[2]{4,6}, h=uint8[1]{"\001"}, i=float32[]{0.1f}} @7
call "my domain"::"Print it"(%x#1) pinned "why"
return %x#1, %x
)";
  EXPECT_EQ(PrintGraph(GraphOf(text)), text);
}

TEST(TextFormTest, NamesTheLineOfAFault) {
  EXPECT_THAT(ParseGraph("input %x\n%y = Relu(%z)\nreturn"),
              FailsWith("line 2: 'z' is not defined"));
  EXPECT_THAT(ParseGraph("input %x input %x return"), FailsWith("defined twice"));
  EXPECT_THAT(ParseGraph("input %x: float32[n] return"), FailsWith("declared dims"));
  EXPECT_THAT(ParseGraph("weight %w return"), FailsWith("without a static type"));
  EXPECT_THAT(ParseGraph("%c = C() {v=int32[2]{1}} return"), FailsWith("do not fill"));
}

TEST(TextFormTest, RefusesEveryTruncation) {
  const std::string text = R"(input %"x": int8[1] %y = A::B(%x) {k=strings["a"]} return)";
  for (size_t size = 0; size < text.size(); ++size) {
    EXPECT_FALSE(ParseGraph(text.substr(0, size)).ok()) << size;
  }
}

TEST(VerifyTest, FindsAUseBeforeItsDefinition) {
  Graph graph = GraphOf("input %x %a = F(%x) @0 %b = G(%a) return %b");
  graph.node(0).inputs = graph.node(1).outputs;
  EXPECT_THAT(Verify(graph), FailsWith("F (op 0): reads 'b' before it is defined"));
}

TEST(VerifyTest, FindsASymbolWithTwoBounds) {
  Graph graph = GraphOf("dim batch <= 4 input %x: float32[batch] return");
  graph.AddInput("y", TensorType{DType::kFloat32, {Batch()}});
  EXPECT_THAT(Verify(graph), FailsWith("a second bound"));
}

TEST(RewriteTest, PrunesWhatNoOutputNeeds) {
  const Graph graph = GraphOf("input %x input %y %a, %b = F(%x) %c = G(%y, %a) return %b");
  EXPECT_EQ(PrintGraph(Pruned(graph, NeededValues(graph))),
            "input %x\n%a, %b = F(%x)\nreturn %b\n");
}

TEST(RewriteTest, AnonymizesValuesAndSymbols) {
  const Graph graph = GraphOf("dim seq7 <= 9 input %ids: int64[seq7] %y = F(%ids) @3 return %y");
  EXPECT_EQ(PrintGraph(Anonymized(graph)),
            "dim d0 <= 9\ninput %v0: int64[d0]\n%v1 = F(%v0)\nreturn %v1\n");
}

class SignatureTest : public testing::Test {
 protected:
  absl::StatusOr<std::vector<TensorView>> Bind(int64_t a_rows, int64_t b_rows) {
    dims_ = {a_rows, b_rows};
    const std::string_view bytes = "0123456789";
    return signature_.BindInputs(
        {{{"b", DType::kUInt8, {&dims_[1], 1}, bytes.substr(0, b_rows)},
          {"a", DType::kUInt8, {dims_.data(), 1}, bytes.substr(0, a_rows)}}});
  }

  Signature signature_ = Signature::Of(GraphOf(R"(
      dim batch <= 4
      input %a: uint8[batch]
      input %b: uint8[2*batch]
      %y: uint8[3*batch,batch] = F(%a, %b)
      return %y)"));
  std::array<int64_t, 2> dims_{};
};

TEST_F(SignatureTest, OrdersInputsAndWorksOutOutputSizes) {
  const std::vector<TensorView> bound = Must(Bind(3, 6));
  EXPECT_EQ(bound[0].name, "a");
  EXPECT_THAT(Must(signature_.OutputDims(bound))[0], testing::ElementsAre(9, 3));
}

TEST_F(SignatureTest, RefusesSizesThatDisagree) {
  EXPECT_THAT(Bind(5, 10), FailsWith("'a' has size 5 in dimension 0, beyond its bound of 4"));
  EXPECT_THAT(Bind(3, 4), FailsWith("'a' makes the size 'batch' 3, but input 'b' makes it 2"));
  EXPECT_THAT(Bind(3, 5), FailsWith("must be 2*batch"));
}

TEST(OpSignatureTest, CoversAllButNames) {
  const std::string text = R"(opset "" 17
      dim batch <= 4
      input %x: float32[batch,2]
      input %s: int64[1] is [2]
      weight %w: float32[2]
      %y: float32[batch,2], %z: int32[1] = F(%x, %s, %w, %x) {axis=1} @3
      return %y)";
  const auto signature = [&](std::string_view from, std::string_view to) {
    const Graph graph = GraphOf(absl::StrReplaceAll(text, {{from, to}}));
    return OpSignature(graph, graph.node(0), graph.outputs());
  };
  const std::optional<std::string> original = signature("%x", "%other");
  EXPECT_EQ(signature("@3", "@4"), original);
  for (const auto& [from, to] :
       std::vector<std::pair<std::string, std::string>>{{"17", "18"},
                                                        {"<= 4", "<= 5"},
                                                        {"is [2]", "is [3]"},
                                                        {"weight", "input"},
                                                        {"int32", "int8"},
                                                        {"F(", "G("},
                                                        {"F(", "other::F("},
                                                        {"%w, %x", "%w, %w"},
                                                        {"%w, %x", "%w, _"},
                                                        {"axis=1", "axis=0"},
                                                        {"return %y", "return %z"}}) {
    EXPECT_NE(signature(from, to), original) << to;
  }
}

}  // namespace
}  // namespace kerf
