#include "core/onnx/unsigned_edges.h"

#include "absl/container/flat_hash_set.h"
#include "base/name_pool.h"
#include "core/onnx/ops/placement.h"
#include "core/onnx/scopes.h"
#include "core/onnx/tensors.h"
#include "onnx/onnx_pb.h"

namespace kerf {
namespace {

constexpr int kZeroPoint = 2;

// Null unless the node is an `op` with one constant zero point, which is int8.
const Tensor* SignedZeroPoint(const Graph& graph, const Node& node, std::string_view op) {
  if (node.op != op || node.inputs.size() != kZeroPoint + 1 || node.inputs[0] == kNoValue ||
      node.inputs[kZeroPoint] == kNoValue || node.outputs.size() != 1 || !node.pinned.empty())
    return nullptr;
  const Tensor* zero = onnx_ops::ConstantOf(graph, node.inputs[kZeroPoint]);
  return zero != nullptr && zero->dtype == DType::kInt8 && zero->bytes.size() == 1 ? zero : nullptr;
}

void MakeUnsigned(Value& value) {
  if (value.type) value.type->dtype = DType::kUInt8;
  if (!value.proven) return;
  value.proven =
      std::make_shared<TensorType>(DType::kUInt8, value.proven->dims, value.proven->ranked);
}

}  // namespace

std::vector<NodeId> SplitPairs(const Plan& plan, const Graph& graph) {
  std::vector<int> partition_of(graph.nodes().size(), kHost);
  for (int i = 0; i < std::ssize(plan.partitions); ++i) {
    for (const NodeId id : plan.partitions[i].nodes) partition_of[id] = i;
  }
  const std::vector<int> reads = CountReads(graph);
  std::vector<NodeId> pairs;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    const Tensor* zero = SignedZeroPoint(graph, node, "DequantizeLinear");
    if (zero == nullptr || reads[node.inputs[0]] != 1 || reads[node.outputs[0]] != 1) continue;
    const Value& quantized = graph.value(node.inputs[0]);
    if (!quantized.type || quantized.producer == kNoNode ||
        partition_of[quantized.producer] == partition_of[id])
      continue;
    const Node& quantize = graph.node(quantized.producer);
    const Tensor* other = SignedZeroPoint(graph, quantize, "QuantizeLinear");
    if (other != nullptr && other->bytes == zero->bytes && !quantize.attrs.contains("output_dtype"))
      pairs.push_back(id);
  }
  return pairs;
}

void MakePairsUnsigned(std::span<const NodeId> pairs, Graph& graph,
                       std::span<const int> node_protos, onnx::GraphProto& proto) {
  NamePool names = NamesIn(proto);
  for (const NodeId id : pairs) {
    const ValueId quantized = graph.node(id).inputs[0];
    Tensor zero = *onnx_ops::ConstantOf(graph, graph.node(id).inputs[kZeroPoint]);
    zero.dtype = DType::kUInt8;
    zero.bytes[0] = static_cast<char>(static_cast<uint8_t>(zero.bytes[0]) ^ 0x80U);
    onnx::TensorProto& initializer = *proto.add_initializer();
    initializer.set_name(names.Take(graph.value(quantized).name + "_zero_point"));
    WriteTensor(zero, initializer);
    const ValueId weight = graph.AddWeight(initializer.name(), zero.type());
    graph.value(weight).contents = std::make_shared<Tensor>(std::move(zero));
    for (const NodeId member : {graph.value(quantized).producer, id}) {
      graph.node(member).inputs[kZeroPoint] = weight;
      proto.mutable_node(node_protos[member])->set_input(kZeroPoint, initializer.name());
    }
    MakeUnsigned(graph.value(quantized));
  }
  absl::flat_hash_set<std::string_view> changed;
  for (const NodeId id : pairs) changed.insert(graph.value(graph.node(id).inputs[0]).name);
  for (onnx::ValueInfoProto& info : *proto.mutable_value_info()) {
    if (changed.contains(info.name()))
      info.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::UINT8);
  }
}

}  // namespace kerf
