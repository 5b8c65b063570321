#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/ir/precision.h"
#include "core/ir/tensor.h"
#include "onnx/onnx_pb.h"

namespace kerf::ort {

// A model that kerf wrote, as any release of ONNX Runtime is to get it. Throws a provider::Failure.
class PreparedModel {
 public:
  // Lowers the precisions that the model asks for. `weights` must outlive this.
  PreparedModel(std::string_view model, std::span<const TensorView> weights);

  onnx::ModelProto& proto() { return proto_; }

  // Makes the weights initializers. Returns the large ones, which bypass the protobuf since that
  // holds 2 GiB at most. Small ones go inside, where ONNX's shape inference can read them.
  std::vector<TensorView> MakeInitializers();

 private:
  void LowerPrecisions();

  onnx::ModelProto proto_;
  std::vector<TensorView> weights_;
  std::map<std::string, Tensor> derived_;
};

// The ONNXIFI extensions for the precisions that ONNX Runtime's own ops compute on this CPU.
std::string PrecisionExtensions();

}  // namespace kerf::ort
