#include "core/caffe2/onnxifi_op.h"

#include <algorithm>

#include "base/size_outputs.h"
#include "base/status.h"
#include "core/caffe2/arguments.h"
#include "core/caffe2/data_types.h"
#include "core/caffe2/net_writer.h"
#include "core/ir/signature.h"
#include "core/model.h"
#include "kerf/caffe2/netdef.pb.h"

namespace kerf::caffe2 {
namespace {

using Strings = std::vector<std::string>;

Strings NamesOf(const std::vector<Port>& ports) {
  Strings names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

class OutputWriter {
 public:
  OutputWriter(OperatorDef& op, NetWriter& net) : op_(op), net_(net) {}

  // The backend writes packed elements into a buffer of the bounds' size. If only the first
  // dimension varies, they are the buffer's first rows. Otherwise the buffer is flat.
  void Write(const Port& port, const std::string& blob) {
    namespace sizes = size_outputs;
    const TensorType& type = port.type;
    if (type.is_static()) {
      Declare(port.name, type, blob);
      return;
    }
    if (zero_.empty()) zero_ = DeclareSizes(std::string(sizes::kZero), 1);
    const std::string buffer = net_.Scratch(port.name + "_bounded");
    if (std::all_of(type.dims.begin() + 1, type.dims.end(), std::mem_fn(&Dim::is_constant))) {
      Declare(port.name, type, buffer);
      net_.Append("Slice", {buffer, zero_, DeclareSizes(sizes::Name(sizes::kRows, port.name), 1)},
                  {blob});
      return;
    }
    Declare(port.name, {type.dtype, {Product(type.dims)}}, buffer);
    const std::string count = DeclareSizes(sizes::Name(sizes::kCount, port.name), 1);
    const std::string shape =
        DeclareSizes(sizes::Name(sizes::kShape, port.name), std::ssize(type.dims));
    net_.Append("Slice", {buffer, zero_, count}, {blob});
    net_.Append("Reshape", {blob, shape}, {blob, net_.Scratch(port.name + "_flat_shape")});
  }

  void Finish() && {
    AddArgument(op_, "output_names", names_);
    shapes_.set_name("output_shape_info");
    *op_.add_arg() = std::move(shapes_);
  }

 private:
  void Declare(const std::string& name, const TensorType& type, const std::string& blob) {
    op_.add_output(blob);
    names_.push_back(name);
    DescribeTensor(name, type, *shapes_.add_tensors());
  }

  std::string DeclareSizes(const std::string& name, int64_t count) {
    std::string blob = net_.Scratch(name);
    Declare(name, {DType::kInt64, {count}}, blob);
    return blob;
  }

  OperatorDef& op_;
  NetWriter& net_;
  Strings names_;
  Argument shapes_;
  std::string zero_;
};

}  // namespace

absl::Status CheckCrossesEdge(const TensorType& type, Direction direction) {
  if (type.dtype == DType::kBool || type.dtype == DType::kFloat64 || !ToDataType(type.dtype)) {
    return Unsupported("Caffe2's Onnxifi op passes no %s tensors", Info(type.dtype).name);
  }
  if (type.dims.empty() && direction == Direction::kOut)
    return Unsupported("Caffe2's Onnxifi op returns no scalars");
  if (type.MaxBytes() == 0) return Unsupported("it is always empty");
  if (type.MaxBytes() == kUnbounded) return Unsupported("its size has no bound");
  return absl::OkStatus();
}

void AppendOnnxifiOp(const Partition& partition, const Wiring& wiring, NetWriter& net) {
  const Graph& graph = partition.lowered.graph;
  const Signature signature = Signature::Of(graph);
  Strings initializers = NamesOf(signature.weights);
  std::erase_if(initializers,
                [&](const std::string& name) { return partition.held.contains(name); });
  Strings blobs = wiring.inputs;
  Strings input_names = NamesOf(signature.inputs);
  for (const std::string& table : partition.lent) {
    blobs.push_back(table);
    input_names.push_back(size_outputs::Name(size_outputs::kLentPrefix, table));
  }
  OperatorDef& op = net.Append("Onnxifi", blobs, {});
  AddArgument(op, "model_id", partition.model_id);
  AddArgument(op, "net_pos", partition.net_pos);
  AddArgument(op, "backend_id", int64_t{partition.backend});
  AddArgument(op, "use_onnx", int64_t{FormatOf(graph) == ModelFormat::kOnnx ? 1 : 0});
  AddArgument(op, "onnx_model", partition.payload);
  AddArgument(op, "input_names", input_names);
  AddArgument(op, "initializers", initializers);
  OutputWriter outputs(op, net);
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    outputs.Write(signature.outputs[i], wiring.outputs[i]);
  }
  std::move(outputs).Finish();
}

}  // namespace kerf::caffe2
