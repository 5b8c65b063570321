// The bundled backend: ONNX Runtime's CPU kernels as an ONNXIFI library. kerfd gives it plain ONNX
// models and checks the runs itself. Caffe2 gives it an Onnxifi op's payload, and checks nothing.

#include "backends/provider/provider.h"

#include "backends/ort/session.h"
#include "core/ir/signature.h"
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

  void Run(std::span<const TensorView> inputs, const OutputSink& sink) override {
    inner_->Run(OrThrow(signature_.BindInputs(inputs), ONNXIFI_STATUS_MISMATCHING_SHAPE), sink);
  }

 private:
  Signature signature_;
  std::unique_ptr<Runnable> inner_;
};

}  // namespace

Identity Identify() {
  return {.name = "ort", .version = "onnxruntime-" + ort::RuntimeVersion(), .device = "CPU"};
}

void CheckCompatibility(std::string_view model) { ort::CheckKernels(model); }

std::unique_ptr<Runnable> InitGraph(std::string_view model, std::span<const TensorView> weights) {
  if (!Payload::Recognizes(model)) return ort::OpenSession(model, weights);
  const Payload payload = OrThrow(Payload::Parse(model), ONNXIFI_STATUS_INVALID_MODEL);
  Signature signature = Signature::Of(payload.graph);
  OrThrow(MatchPorts(signature.weights, weights, "weight"), ONNXIFI_STATUS_MISMATCHING_SHAPE);
  return std::make_unique<CheckedRunnable>(std::move(signature), ort::OpenSession(model, weights));
}

}  // namespace kerf::provider
