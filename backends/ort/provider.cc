// The bundled backend: ONNX Runtime's CPU kernels as an ONNXIFI library. kerfd gives it plain ONNX
// models or NetDefs, and checks the runs itself. Caffe2 gives it an Onnxifi op's payload, and
// checks nothing.

#include "backends/provider/provider.h"

#include <set>

#include "backends/ort/session.h"
#include "base/limits.h"
#include "core/ir/signature.h"
#include "core/model.h"
#include "core/payload.h"

namespace kerf::provider {
namespace {

template <typename T>
T OrThrow(absl::StatusOr<T> result, onnxStatus status) {
  if (!result.ok()) throw Failure(status, std::string(result.status().message()));
  return *std::move(result);
}

class CheckedRunnable final : public Runnable {
 public:
  CheckedRunnable(Signature signature, std::unique_ptr<Runnable> inner)
      : signature_(std::move(signature)), inner_(std::move(inner)) {}

  void Run(std::span<const TensorView> inputs, const RunControl& control,
           const OutputSink& sink) override {
    inner_->Run(OrThrow(signature_.BindInputs(inputs), ONNXIFI_STATUS_MISMATCHING_SHAPE), control,
                sink);
  }

 private:
  Signature signature_;
  std::unique_ptr<Runnable> inner_;
};

Graph LowerNetDef(std::string_view model) {
  const Graph source = OrThrow(ReadModel(model), ONNXIFI_STATUS_UNSUPPORTED_OPERATOR);
  return OrThrow(LowerModelToOnnx(source), ONNXIFI_STATUS_UNSUPPORTED_OPERATOR);
}

// A NetDef runs as ONNX, which may need fewer of its inputs and weights.
ort::Model AsOnnx(std::string_view model, std::span<const TensorView> weights) {
  ort::Model onnx{std::string(model), {weights.begin(), weights.end()}};
  if (FormatOf(model) == ModelFormat::kOnnx) return onnx;
  const Graph graph = LowerNetDef(model);
  onnx.bytes = WriteModel(graph);
  std::set<std::string_view> needed;
  for (const ValueId id : graph.weights()) needed.insert(graph.value(id).name);
  std::erase_if(onnx.weights,
                [&](const TensorView& weight) { return !needed.contains(weight.name); });
  return onnx;
}

void SaveArtifact(std::string_view model, std::span<const TensorView> weights, const char* folder) {
  ort::SaveArtifact(AsOnnx(model, weights), folder);
}

}  // namespace

Identity Identify() {
  // A net may have been planned for any of a server's backends, and all of those run here.
  return {"ort", "onnxruntime-" + ort::RuntimeVersion(), "CPU", kMaxBackends};
}

void CheckCompatibility(std::string_view model) { ort::CheckKernels(AsOnnx(model, {}).bytes); }

const Compiler* GetCompiler() {
  static constexpr Compiler kCompiler{ort::OutputTypes, SaveArtifact, ort::LoadArtifact};
  return &kCompiler;
}

std::unique_ptr<Runnable> InitGraph(std::string_view model, std::span<const TensorView> weights) {
  if (!Payload::Recognizes(model)) return ort::OpenSession(AsOnnx(model, weights));
  const Payload payload = OrThrow(Payload::Parse(model), ONNXIFI_STATUS_INVALID_MODEL);
  if (!payload.held.empty()) {
    throw Failure(ONNXIFI_STATUS_INVALID_MODEL,
                  "kerfd holds this net's weights, so it needs the remote libonnxifi.so");
  }
  Signature signature = payload.signature();
  OrThrow(MatchPorts(signature.weights, weights, "weight"), ONNXIFI_STATUS_MISMATCHING_SHAPE);
  return std::make_unique<CheckedRunnable>(std::move(signature),
                                           ort::OpenSession(AsOnnx(model, weights)));
}

}  // namespace kerf::provider
