#pragma once

#include <functional>
#include <optional>

#include "core/ops/op.h"

namespace kerf::ops {

// The ONNX opset that lowerings write.
inline constexpr int64_t kOpset = 17;

// Writes the ONNX nodes for one Caffe2 op whose shape rule has passed. Nodes that no output needs
// are dropped later, so a lowering can always set all its outputs.
class Lowering : public Op {
 public:
  // `translate` gives the value in `onnx` that stands for one of `graph`.
  Lowering(const Graph& graph, const Node& node, Graph& onnx,
           std::function<ValueId(ValueId)> translate);

  ValueId In(int input);
  std::vector<ValueId> AllInputs();
  const TensorType& OutputType(int output) const;
  void SetOutput(int output, ValueId value);
  // kNoValue for an output that the lowering did not set.
  const std::vector<ValueId>& outputs() const { return outputs_; }

  ValueId Emit(std::string op, std::vector<ValueId> inputs, Attrs attrs = {});
  std::vector<ValueId> EmitMany(std::string op, std::vector<ValueId> inputs, int outputs,
                                Attrs attrs = {});

  ValueId Constant(Tensor tensor);
  ValueId Scalar(float number);
  ValueId Index(int64_t number);  // An int64 scalar.
  ValueId List(const Ints& numbers);

  // An int64 vector of the sizes that `dims` have in a run, worked out from the inputs' shapes.
  ValueId Sizes(const Shape& dims);

  ValueId Cast(ValueId value, DType dtype);
  ValueId Reshape(ValueId value, const Shape& dims);
  // The input, reshaped unless it has those dimensions already.
  ValueId InAs(int input, const Shape& dims);
  ValueId Transpose(ValueId value, const Ints& permutation);
  // Between channels-last and channels-first; these do nothing unless the op's order is NHWC.
  ValueId ToChannelsFirst(ValueId value, int64_t rank);
  ValueId FromChannelsFirst(ValueId value, int64_t rank);

 private:
  ValueId Size(const Dim& dim);
  std::optional<ValueId> SizeOfInputAxis(const Dim& dim);
  ValueId SizeOfSymbol(const Symbol& symbol);

  Graph& onnx_;
  std::function<ValueId(ValueId)> translate_;
  std::vector<ValueId> outputs_;
};

}  // namespace kerf::ops
