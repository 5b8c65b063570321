// The bundled backend: ONNX Runtime's CPU kernels as an ONNXIFI library. kerfd gives it plain ONNX
// models or NetDefs, and checks the runs itself. Caffe2 gives it an Onnxifi op's payload, and
// checks nothing.

#include "backends/provider/provider.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "backends/ort/prepared_model.h"
#include "backends/ort/providers/runtime.h"
#include "backends/ort/session.h"
#include "base/limits.h"
#include "base/lookup_op.h"
#include "base/size_outputs.h"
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

// Takes the payload's lent tables as inputs, after its own.
class CheckedRunnable final : public Runnable {
 public:
  CheckedRunnable(const Payload& payload, std::unique_ptr<Runnable> inner)
      : signature_(payload.signature()),
        own_inputs_(signature_.inputs.size()),
        inner_(std::move(inner)) {
    for (const Port& weight : signature_.weights) {
      if (payload.lent.contains(weight.name))
        signature_.inputs.push_back(
            {size_outputs::Name(size_outputs::kLentPrefix, weight.name), weight.type});
    }
  }

  void Run(std::span<const TensorView> inputs, const RunControl& control,
           const OutputSink& sink) override {
    std::vector<TensorView> bound =
        OrThrow(signature_.BindInputs(inputs), ONNXIFI_STATUS_MISMATCHING_SHAPE);
    for (TensorView& table : std::span(bound).subspan(own_inputs_))
      table.name.remove_prefix(size_outputs::kLentPrefix.size());
    inner_->Run(bound, control, sink);
  }

 private:
  Signature signature_;
  size_t own_inputs_;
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

class WithProviders final : public Configured {
 public:
  explicit WithProviders(std::string_view options) : runtime_(options) {}

  Identity Identify() const override {
    return {"ort", runtime_.version(), "any", 1, ort::PrecisionExtensions()};
  }
  void CheckCompatibility(std::string_view model) const override {
    runtime_.CheckKernels(AsOnnx(model, {}).bytes);
  }
  std::unique_ptr<Runnable> InitGraph(std::string_view model,
                                      std::span<const TensorView> weights) const override {
    return runtime_.OpenSession(AsOnnx(model, weights));
  }

 private:
  ort::Runtime runtime_;
};

std::unique_ptr<Configured> Configure(std::string_view options) {
  return std::make_unique<WithProviders>(options);
}

}  // namespace

Identity Identify() {
  // A net may have been planned for any of a server's backends, and all of those run here.
  return {"ort", "onnxruntime-" + ort::RuntimeVersion(), "CPU", kMaxBackends,
          absl::StrCat(lookup_op::kExtension, " ", ort::PrecisionExtensions(), " ",
                       kPrecisionExtensionPrefix, Info(Precision::kRows8).name)};
}

void CheckCompatibility(std::string_view model) { ort::CheckKernels(AsOnnx(model, {}).bytes); }

const Compiler* GetCompiler() {
  static constexpr Compiler kCompiler{ort::OutputTypes, SaveArtifact, ort::LoadArtifact, Configure};
  return &kCompiler;
}

std::unique_ptr<Runnable> InitGraph(std::string_view model, std::span<const TensorView> weights) {
  if (!Payload::Recognizes(model)) return ort::OpenSession(AsOnnx(model, weights));
  const Payload payload = OrThrow(Payload::Parse(model), ONNXIFI_STATUS_INVALID_MODEL);
  if (!payload.held.empty()) {
    throw Failure(ONNXIFI_STATUS_INVALID_MODEL,
                  "kerfd holds this net's weights, so it needs the remote libonnxifi.so");
  }
  std::vector<TensorView> copied = OrThrow(
      MatchPorts(payload.signature().weights, weights, "weight"), ONNXIFI_STATUS_MISMATCHING_SHAPE);
  std::erase_if(copied, [&](const TensorView& weight) {
    return payload.lent.contains(std::string(weight.name));
  });
  return std::make_unique<CheckedRunnable>(payload, ort::OpenSession(AsOnnx(model, copied)));
}

}  // namespace kerf::provider
