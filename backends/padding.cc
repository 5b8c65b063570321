#include "backends/padding.h"

#include "base/status.h"
#include "base/text.h"
#include "core/passes/padding.h"

namespace kerf {
namespace {

class PaddedGraph final : public CompiledGraph {
 public:
  PaddedGraph(std::unique_ptr<CompiledGraph> fixed, Signature signature)
      : fixed_(std::move(fixed)), signature_(std::move(signature)) {}

  absl::StatusOr<std::vector<Tensor>> Run(std::span<const TensorView> inputs,
                                          const RunControl& control) const override {
    KERF_ASSIGN_OR_RETURN(auto real_dims, signature_.OutputDims(inputs));
    std::vector<Tensor> padded(inputs.size());
    std::vector<TensorView> views;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const TensorType& type = signature_.inputs[i].type;
      padded[i] = {type.dtype, type.Bounds(), std::string(inputs[i].bytes)};
      padded[i].bytes.resize(type.MaxBytes());
      views.push_back({inputs[i].name, type.dtype, padded[i].dims, padded[i].bytes});
    }
    KERF_ASSIGN_OR_RETURN(std::vector<Tensor> outputs, fixed_->Run(views, control));
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i].dims = std::move(real_dims[i]);
      outputs[i].bytes.resize(outputs[i].type().MaxBytes());
    }
    return outputs;
  }

 private:
  std::unique_ptr<CompiledGraph> fixed_;
  Signature signature_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CompiledGraph>> WithPadding(std::unique_ptr<CompiledGraph> fixed,
                                                           Signature signature) {
  for (const auto* ports : {&signature.inputs, &signature.outputs}) {
    for (const Port& port : *ports) {
      if (port.type.is_static() || VariesByRows(port.type)) continue;
      return Invalid("%s, %s, cannot be padded", Quote(port.name), port.type.ToString());
    }
  }
  return std::make_unique<PaddedGraph>(std::move(fixed), std::move(signature));
}

}  // namespace kerf
