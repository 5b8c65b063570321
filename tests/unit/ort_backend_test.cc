#include "backends/ort/errors.h"
#include "backends/ort/session.h"
#include "base/files.h"
#include "core/ir/text_form.h"
#include "core/model.h"
#include "tests/unit/testing.h"

namespace kerf::ort {
namespace {

TEST(OrtErrorsTest, LoseTheirSourceCode) {
  EXPECT_EQ(
      WithoutSourceCode(
          "Name:'a' Status Message: /x/ops.h:540 void onnxruntime::It::Init(long, "
          "std::function<void(int)>) const [with T = int[2]] a == 1 || f(b) was false. 8 by 9\n"),
      "Name:'a' Status Message: 8 by 9");
  EXPECT_EQ(WithoutSourceCode("helper.h:59 Compute MatMul dimension mismatch"),
            "MatMul dimension mismatch");
  EXPECT_EQ(WithoutSourceCode("/x/q.cc:5 void onnxruntime::F() rank > 1 was false. "),
            "rank > 1 was false.");
  EXPECT_EQ(WithoutSourceCode("index 7 (of 3) is out of range"), "index 7 (of 3) is out of range");
}

TEST(OrtArtifactTest, AnUnoptimizedOneLoadsAndRuns) {
  constexpr int64_t kWidth = 512;
  const auto graph = ParseGraph(R"(opset "" 17 input %x: float32[512] weight %w: float32[512]
                                   %y: float32[512] = Add(%x, %w) return %y)");
  ASSERT_TRUE(graph.ok()) << graph.status();
  const Tensor twos = Tensor::Of(DType::kFloat32, {kWidth}, std::vector(kWidth, 2.0F));
  const auto folder = ScratchFolder::Create(std::filesystem::temp_directory_path());
  ASSERT_TRUE(folder.ok());
  const std::string path = (*folder)->path();
  const Model model{WriteModel(*graph), {{"w", twos.dtype, twos.dims, twos.bytes}}};
  SaveArtifact(model, path.c_str());
  SaveUnoptimizedArtifact(model, path.c_str());

  const std::array files = {"0", "1"};
  const std::array inputs = {TensorView{"x", twos.dtype, twos.dims, twos.bytes}};
  Tensor sum;
  LoadArtifact(path.c_str(), files)->Run(inputs, {}, [&](const TensorView& y) {
    sum.bytes = y.bytes;
  });
  EXPECT_EQ(sum.Elements<float>(), std::vector(kWidth, 4.0F));
}

}  // namespace
}  // namespace kerf::ort
