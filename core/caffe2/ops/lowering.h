#pragma once

#include <functional>
#include <optional>

#include "core/caffe2/ops/op.h"

namespace kerf::caffe2_ops {

// The ONNX opset that lowerings write.
inline constexpr int64_t kOpset = 17;

// Writes the ONNX nodes for one Caffe2 op whose shape rule has passed. Nodes that no output needs
// are dropped later, so a lowering can always return all its outputs.
class Lowering : public Op {
 public:
  // `translate` gives the value in `onnx` that stands for one of `graph`.
  Lowering(const Graph& graph, const Node& node, Graph& onnx,
           std::function<ValueId(ValueId)> translate);

  ValueId In(int input);
  std::vector<ValueId> AllInputs();
  const TensorType& OutputType(int output) const;
  const Shape& OutputDims(int output = 0) const { return OutputType(output).dims; }

  ValueId Emit(std::string op, std::vector<ValueId> inputs, Attrs attrs = {});
  std::vector<ValueId> EmitMany(std::string op, std::vector<ValueId> inputs, int outputs,
                                Attrs attrs = {});

  ValueId Add(ValueId a, ValueId b) { return Emit("Add", {a, b}); }
  ValueId Sub(ValueId a, ValueId b) { return Emit("Sub", {a, b}); }
  ValueId Mul(ValueId a, ValueId b) { return Emit("Mul", {a, b}); }
  ValueId Div(ValueId a, ValueId b) { return Emit("Div", {a, b}); }
  // `kind` is Sum, Mean, Max, Min, L1, L2 or SumSquare. No axes means no reduction.
  ValueId Reduce(const std::string& kind, ValueId value, const Ints& axes, bool keep_dims);
  ValueId Slice(ValueId value, int64_t axis, const Dim& begin, const Dim& end);
  ValueId Gather(ValueId value, int64_t axis, ValueId indices);
  // A tensor whose elements are all `element`, a tensor of one.
  ValueId Filled(const Shape& dims, Tensor element);
  ValueId Filled(ValueId sizes, Tensor element);
  ValueId Zeros(const Shape& dims, DType dtype = DType::kFloat32);
  // 0, 1, ... up to `count`, an int64 vector of one, as int64.
  ValueId Counting(ValueId count);

  ValueId Constant(Tensor tensor);
  ValueId Scalar(float number);
  ValueId Index(int64_t number);  // An int64 scalar.
  ValueId List(const Ints& numbers);

  // An int64 vector of the sizes that `dims` have in a run, worked out from the inputs' shapes.
  ValueId Sizes(const Shape& dims);
  // The same for one input's first dimension, from that input itself.
  ValueId Length(int input);

  ValueId Cast(ValueId value, DType dtype);
  ValueId Reshape(ValueId value, const Shape& dims);
  // The input, reshaped unless it has those dimensions already.
  ValueId InAs(int input, const Shape& dims);
  ValueId Transpose(ValueId value, const Ints& permutation);
  // An input of one value for each channel, shaped to broadcast against an image of `rank`.
  ValueId PerChannel(int input, int64_t rank);
  // An input of indices as int64. ONNX counts a negative index from the back, where Caffe2 refuses
  // it, so such an index is pushed out of range.
  ValueId StrictIndices(int input);
  // The same for a value that is int64.
  ValueId Strict(ValueId indices);
  // Between channels-last and channels-first; these do nothing unless the op's order is NHWC.
  ValueId ToChannelsFirst(ValueId value, int64_t rank);
  ValueId FromChannelsFirst(ValueId value, int64_t rank);

 private:
  ValueId Size(const Dim& dim);
  std::optional<ValueId> SizeOfInputAxis(const Dim& dim);
  ValueId SizeOfSymbol(const Symbol& symbol);

  Graph& onnx_;
  std::function<ValueId(ValueId)> translate_;
};

}  // namespace kerf::caffe2_ops
