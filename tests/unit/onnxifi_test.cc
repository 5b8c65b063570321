#include <algorithm>
#include <cstddef>
#include <future>

#include "backends/onnxifi/loader.h"
#include "core/onnx/model.h"
#include "tests/unit/testing.h"

namespace kerf::onnxifi {
namespace {

// The offsets on x86-64 in ONNX 1.12's header, and those observed in Caffe2 1.8.
static_assert(sizeof(onnxTensorDescriptorV1) == 56 &&
              offsetof(onnxTensorDescriptorV1, buffer) == 48);
static_assert(sizeof(foxiTensorDescriptorV1) == 96 &&
              offsetof(foxiTensorDescriptorV1, buffer) == 88);
static_assert(sizeof(onnxMemoryFenceV1) == 24 && offsetof(onnxMemoryFenceV1, event) == 16);

// A weight too large to go inside the model.
constexpr int64_t kWidth = 300;
constexpr std::string_view kScale = R"(
    opset "" 17
    dim batch <= 4
    input %x: float32[batch,300]
    weight %w: float32[300]
    %y: float32[batch,300] = Mul(%x, %w)
    return %y)";

Tensor Filled(std::vector<int64_t> dims, float number) {
  const auto count = Product(Shape(dims.begin(), dims.end())).bound();
  return Tensor::Of(DType::kFloat32, std::move(dims), std::vector<float>(count, number));
}

TensorView ViewOf(const Tensor& tensor, std::string_view name = "") {
  return {name, tensor.dtype, tensor.dims, tensor.bytes};
}

Tensor Answer(const CompiledGraph& graph, const Tensor& input) {
  OutputTensors outputs;
  EXPECT_THAT(graph.Run({{ViewOf(input)}}, {}, outputs), IsOk());
  EXPECT_EQ(outputs.by_position.size(), 1);
  return outputs.by_position[0];
}

struct LibraryCase {
  const char* name;
  const char* path;
  Layout layout;
};

class EngineTest : public testing::TestWithParam<LibraryCase> {
 protected:
  std::unique_ptr<Engine> engine_ = Must(LoadEngine("e", GetParam().path, GetParam().layout));
};

TEST_P(EngineTest, RunsAtEverySizeOnItsOwnCopyOfTheWeights) {
  Tensor weight = Filled({kWidth}, 2);
  const auto graph = Must(engine_->Compile(GraphOf(kScale), {{weight.bytes}}));
  std::ranges::fill(weight.bytes, 0);
  for (const int64_t rows : {4, 1, 0}) {
    const Tensor x = Filled({rows, kWidth}, 3);
    EXPECT_EQ(Answer(*graph, x), Filled({rows, kWidth}, 6));
  }
}

TEST_P(EngineTest, ConcurrentRunsGetTheirOwnAnswers) {
  const auto graph = Must(engine_->Compile(GraphOf(kScale), {{Filled({kWidth}, 2).bytes}}));
  std::vector<std::future<void>> threads;
  for (int64_t rows = 1; rows <= 4; ++rows) {
    threads.push_back(std::async(std::launch::async, [&graph, rows] {
      const auto number = static_cast<float>(rows);
      const Tensor x = Filled({rows, kWidth}, number);
      for (int i = 0; i < 200; ++i) {
        ASSERT_EQ(Answer(*graph, x), Filled({rows, kWidth}, 2 * number));
      }
    }));
  }
  for (auto& thread : threads) thread.get();
}

TEST_P(EngineTest, RefusesAnOpThatItLacks) {
  EXPECT_THAT(engine_->Supports(WriteOnnx(GraphOf(kScale))), IsOk());
  Graph unknown = GraphOf(kScale);
  unknown.node(0).op = "Frobnicate";
  EXPECT_TRUE(absl::IsUnimplemented(engine_->Supports(WriteOnnx(unknown))));
}

INSTANTIATE_TEST_SUITE_P(Libraries, EngineTest,
                         testing::Values(LibraryCase{"Bundled", KERF_ORT_BACKEND, Layout::kFoxi},
                                         LibraryCase{"Plain", KERF_PLAIN_BACKEND, Layout::kOnnx}),
                         [](const auto& info) { return info.param.name; });

TEST(LoaderTest, SaysWhyALibraryIsUnusable) {
  EXPECT_THAT(LoadEngine("e", "/no/such.so", Layout::kOnnx), FailsWith("No such file"));
  EXPECT_THAT(LoadEngine("e", "libm.so.6", Layout::kOnnx), FailsWith("not an ONNXIFI library"));
}

// The calls of a host that has no extensions, in Caffe2's order.
TEST(ProviderTest, ARunWaitsForItsInputEventWithoutBlocking) {
  const Library lib = Must(Library::Load(KERF_ORT_BACKEND, Layout::kFoxi));
  size_t count = 0;
  ASSERT_EQ(lib.onnxGetBackendIDs(nullptr, &count), ONNXIFI_STATUS_FALLBACK);
  std::vector<onnxBackendID> ids(count);
  ASSERT_EQ(lib.onnxGetBackendIDs(ids.data(), &count), ONNXIFI_STATUS_SUCCESS);
  onnxBackend backend = nullptr;
  ASSERT_EQ(lib.onnxInitBackend(ids.at(0), nullptr, &backend), ONNXIFI_STATUS_SUCCESS);
  const Tensor weight = Filled({kWidth}, 2);
  onnxGraph graph = nullptr;
  ASSERT_EQ(lib.InitGraph(backend, WriteOnnx(GraphOf(kScale)),
                          {{{ViewOf(weight, "w")}}, lib.layout}, &graph),
            ONNXIFI_STATUS_SUCCESS);

  const auto run = [&](const Tensor& x, Tensor& y) {
    const Descriptors inputs({{ViewOf(x, "x")}}, lib.layout);
    const Descriptors outputs({{ViewOf(y, "y")}}, lib.layout);
    lib.onnxSetGraphIO(graph, 1, inputs.data(), 1, outputs.data());
    onnxMemoryFenceV1 start{ONNXIFI_TAG_MEMORY_FENCE_V1, ONNXIFI_SYNCHRONIZATION_EVENT, nullptr};
    onnxMemoryFenceV1 done = start;
    lib.onnxInitEvent(backend, &start.event);
    lib.onnxRunGraph(graph, &start, &done);
    int32_t state = 0;
    lib.onnxGetEventState(done.event, &state);
    EXPECT_EQ(state, ONNXIFI_EVENT_STATE_NONSIGNALLED);
    lib.onnxSignalEvent(start.event);
    const onnxStatus status = lib.onnxWaitEvent(done.event);
    lib.onnxReleaseEvent(start.event);
    lib.onnxReleaseEvent(done.event);
    return status;
  };
  Tensor y = Filled({2, kWidth}, 0);
  EXPECT_EQ(run(Filled({3, kWidth}, 3), y), ONNXIFI_STATUS_MISMATCHING_SHAPE);
  EXPECT_EQ(y, Filled({2, kWidth}, 0));
  EXPECT_EQ(run(Filled({2, kWidth}, 3), y), ONNXIFI_STATUS_SUCCESS);
  EXPECT_EQ(y, Filled({2, kWidth}, 6));
  EXPECT_EQ(lib.onnxReleaseGraph(graph), ONNXIFI_STATUS_SUCCESS);
}

}  // namespace
}  // namespace kerf::onnxifi
