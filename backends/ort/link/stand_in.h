#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "onnx/onnx_pb.h"

namespace kerf::ort {

// What the bundled ONNX Runtime is given in place of a model that is beyond it. Opsets that are too
// new are lowered. Ops that it does not know are cut out: what they read becomes an output, and
// what they write an input.
class StandIn {
 public:
  // `source` must outlive it.
  explicit StandIn(const onnx::ModelProto& source);

  const onnx::ModelProto& model() const { return model_; }
  bool differs() const { return differs_; }
  // If not empty, why the model may not mean what its source does.
  const std::string& doubt() const { return doubt_; }

  // Puts the ops that were cut out into what has become of the model.
  absl::Status PutBack(onnx::ModelProto& optimized) const;

 private:
  void LowerOpset(const std::string& domain);
  void CutOutForeignOps();
  void ExposeEdges();

  const onnx::ModelProto& source_;
  onnx::ModelProto model_;
  std::vector<onnx::NodeProto> foreign_;
  google::protobuf::RepeatedPtrField<onnx::FunctionProto> foreign_functions_;
  bool differs_ = false;
  std::string doubt_;
};

}  // namespace kerf::ort
