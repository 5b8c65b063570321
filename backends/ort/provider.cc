// The bundled backend: ONNX Runtime's CPU kernels as an ONNXIFI library. kerfd gives it plain ONNX
// models or NetDefs, and checks the runs itself. Caffe2 gives it an Onnxifi op's payload, and
// checks nothing.

#include "backends/provider/provider.h"

#include <set>

#include "backends/ort/session.h"
#include "core/base/limits.h"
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

  void Run(std::span<const TensorView> inputs, const OutputSink& sink) override {
    inner_->Run(OrThrow(signature_.BindInputs(inputs), ONNXIFI_STATUS_MISMATCHING_SHAPE), sink);
  }

 private:
  Signature signature_;
  std::unique_ptr<Runnable> inner_;
};

std::vector<TensorView> Only(const std::set<std::string>& names, std::span<const TensorView> all) {
  std::vector<TensorView> kept;
  for (const TensorView& tensor : all) {
    if (names.contains(std::string(tensor.name))) kept.push_back(tensor);
  }
  return kept;
}

Graph LowerNetDef(std::string_view model) {
  const Graph source = OrThrow(ReadModel(model), ONNXIFI_STATUS_UNSUPPORTED_OPERATOR);
  return OrThrow(LowerModelToOnnx(source), ONNXIFI_STATUS_UNSUPPORTED_OPERATOR);
}

// Runs a NetDef as ONNX, which may need fewer of the inputs and weights.
class NetDefRunnable final : public Runnable {
 public:
  NetDefRunnable(std::string_view model, std::span<const TensorView> weights) {
    const Graph graph = LowerNetDef(model);
    for (const Value& value : graph.values()) {
      if (value.role != Value::Role::kResult) needed_.insert(value.name);
    }
    inner_ = ort::OpenSession(WriteModel(graph), Only(needed_, weights));
  }

  void Run(std::span<const TensorView> inputs, const OutputSink& sink) override {
    inner_->Run(Only(needed_, inputs), sink);
  }

 private:
  std::set<std::string> needed_;
  std::unique_ptr<Runnable> inner_;
};

std::unique_ptr<Runnable> Open(std::string_view model, std::span<const TensorView> weights) {
  if (FormatOf(model) == ModelFormat::kOnnx) return ort::OpenSession(model, weights);
  return std::make_unique<NetDefRunnable>(model, weights);
}

}  // namespace

Identity Identify() {
  // A net may have been planned for any of a server's backends, and all of those run here.
  return {"ort", "onnxruntime-" + ort::RuntimeVersion(), "CPU", kMaxBackends};
}

void CheckCompatibility(std::string_view model) {
  ort::CheckKernels(FormatOf(model) == ModelFormat::kOnnx ? std::string(model)
                                                          : WriteModel(LowerNetDef(model)));
}

std::string InferTypes(std::string_view model) { return ort::OutputTypes(model); }

std::unique_ptr<Runnable> InitGraph(std::string_view model, std::span<const TensorView> weights) {
  if (!Payload::Recognizes(model)) return Open(model, weights);
  const Payload payload = OrThrow(Payload::Parse(model), ONNXIFI_STATUS_INVALID_MODEL);
  if (!payload.held.empty()) {
    throw Failure(ONNXIFI_STATUS_INVALID_MODEL,
                  "kerfd holds this net's weights, so it needs the remote libonnxifi.so");
  }
  Signature signature = payload.signature();
  OrThrow(MatchPorts(signature.weights, weights, "weight"), ONNXIFI_STATUS_MISMATCHING_SHAPE);
  return std::make_unique<CheckedRunnable>(std::move(signature), Open(model, weights));
}

}  // namespace kerf::provider
