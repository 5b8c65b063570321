// A whole ONNXIFI backend, which takes Relu and Sigmoid on float32. See docs/writing-a-backend.md.

#include <algorithm>
#include <cmath>

#include "backends/provider/provider.h"
#include "core/model.h"

namespace kerf::provider {
namespace {

float Relu(float x) { return std::max(x, 0.0F); }
float Sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

// The message becomes the op's reason in `kerf explain`.
Graph ReadOrRefuse(std::string_view model) {
  absl::StatusOr<Graph> graph = ReadModel(model);
  if (!graph.ok())
    throw Failure(ONNXIFI_STATUS_INVALID_MODEL, std::string(graph.status().message()));
  for (const Node& node : graph->nodes()) {
    if (!node.domain.empty() || (node.op != "Relu" && node.op != "Sigmoid"))
      throw Failure(ONNXIFI_STATUS_UNSUPPORTED_OPERATOR, "it has no kernel for " + node.op);
  }
  const auto is_float32 = [&](ValueId id) {
    const std::optional<TensorType>& type = graph->value(id).type;
    return type && type->dtype == DType::kFloat32;
  };
  if (!graph->weights().empty() || !std::ranges::all_of(graph->inputs(), is_float32))
    throw Failure(ONNXIFI_STATUS_UNSUPPORTED_DATATYPE, "it takes only float32 inputs");
  return *std::move(graph);
}

class Interpreter final : public Runnable {
 public:
  explicit Interpreter(Graph graph) : graph_(std::move(graph)) {}

  void Run(std::span<const TensorView> inputs, const RunControl& /*control*/,
           const OutputSink& sink) override {
    std::vector<Tensor> values(graph_.values().size());
    for (const ValueId id : graph_.inputs()) {
      const auto input = std::ranges::find(inputs, graph_.value(id).name, &TensorView::name);
      if (input == inputs.end())
        throw Failure(ONNXIFI_STATUS_UNIDENTIFIED_NAME, "an input is missing");
      values[id] = {
          input->dtype, {input->dims.begin(), input->dims.end()}, std::string(input->bytes)};
    }
    for (const Node& node : graph_.nodes()) {
      const Tensor& x = values[node.inputs[0]];
      std::vector<float> elements = x.Elements<float>();
      std::ranges::transform(elements, elements.begin(), node.op == "Relu" ? Relu : Sigmoid);
      values[node.outputs[0]] = Tensor::Of(x.dtype, x.dims, elements);
    }
    for (const ValueId id : graph_.outputs())
      sink({graph_.value(id).name, values[id].dtype, values[id].dims, values[id].bytes});
  }

 private:
  Graph graph_;
};

}  // namespace

Identity Identify() { return {.name = "toy", .version = "1", .device = "CPU"}; }

void CheckCompatibility(std::string_view model) { ReadOrRefuse(model); }

const Compiler* GetCompiler() { return nullptr; }

std::unique_ptr<Runnable> InitGraph(std::string_view model,
                                    std::span<const TensorView> /*weights*/) {
  return std::make_unique<Interpreter>(ReadOrRefuse(model));
}

}  // namespace kerf::provider
