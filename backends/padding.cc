#include "backends/padding.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"
#include "core/batch/trace.h"

namespace kerf {
namespace {

class PaddedGraph final : public CompiledGraph {
 public:
  PaddedGraph(std::unique_ptr<CompiledGraph> fixed, Signature signature)
      : fixed_(std::move(fixed)), signature_(std::move(signature)) {}

  absl::Status Run(std::span<const TensorView> inputs, const RunControl& control,
                   OutputBuffers& outputs) const override {
    KERF_ASSIGN_OR_RETURN(const auto real_dims, signature_.OutputDims(inputs));
    std::vector<Tensor> padded(inputs.size());
    std::vector<TensorView> views;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const TensorType& type = signature_.inputs[i].type;
      padded[i] = {type.dtype, type.Bounds(), std::string(inputs[i].bytes)};
      padded[i].bytes.resize(type.MaxBytes());
      views.push_back({inputs[i].name, type.dtype, padded[i].dims, padded[i].bytes});
    }
    OutputTensors whole;
    KERF_RETURN_IF_ERROR(fixed_->Run(views, control, whole));
    for (const auto& [position, tensor] : whole.by_position) {
      KERF_ASSIGN_OR_RETURN(const std::span<char> rows,
                            outputs.Allocate(position, tensor.dtype, real_dims[position]));
      if (rows.size() > tensor.bytes.size())
        return absl::InternalError("the backend returned too few rows");
      std::copy_n(tensor.bytes.begin(), rows.size(), rows.begin());
    }
    return absl::OkStatus();
  }

  std::map<std::string, int64_t> NodesByProvider() const override {
    return fixed_->NodesByProvider();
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
      if (port.type.is_static() || batch::VariesByRows(port.type)) continue;
      return Invalid("%s, %s, cannot be padded", Quote(port.name), port.type.ToString());
    }
  }
  return std::make_unique<PaddedGraph>(std::move(fixed), std::move(signature));
}

}  // namespace kerf
