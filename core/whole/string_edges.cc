#include "core/whole/string_edges.h"

#include "absl/container/flat_hash_map.h"
#include "base/name_pool.h"
#include "base/string_ops.h"

namespace kerf {
namespace {

const TensorType kBytesType{.dtype = DType::kUInt8, .ranked = false};
const TensorType kShapeType{.dtype = DType::kInt64, .ranked = false};

using ByPort = absl::flat_hash_map<std::string, ModelTensor*>;

ByPort StringsAmong(std::vector<ModelTensor>& tensors) {
  ByPort strings;
  for (ModelTensor& tensor : tensors) {
    if (tensor.is_strings()) strings[tensor.port] = &tensor;
  }
  return strings;
}

class Packer {
 public:
  explicit Packer(const Graph& source) : source_(source), copies_(source.values().size()) {
    for (const Value& value : source.values()) names_.Reserve(value.name);
    for (const auto& [domain, version] : source.opsets()) graph_.SetOpset(domain, version);
    graph_.SetOpset(string_ops::kDomain, string_ops::kVersion);
  }

  Graph Pack(ByPort inputs, ByPort outputs) && {
    for (const ValueId id : source_.inputs()) AddInput(id, inputs[source_.value(id).name]);
    for (const ValueId id : source_.weights()) Copy(id, graph_.AddWeight("", std::nullopt));
    for (Node node : source_.nodes()) {
      for (ValueId& input : node.inputs) input = input == kNoValue ? input : copies_[input];
      const std::vector<ValueId> results = std::exchange(node.outputs, {});
      const Node& added = graph_.AddNode(std::move(node), results.size());
      for (size_t i = 0; i < results.size(); ++i) Copy(results[i], added.outputs[i]);
    }
    for (const ValueId id : source_.outputs()) AddOutput(id, outputs[source_.value(id).name]);
    return std::move(graph_);
  }

 private:
  void Copy(ValueId original, ValueId copy) {
    const NodeId producer = graph_.value(copy).producer;
    graph_.value(copy) = source_.value(original);
    graph_.value(copy).producer = producer;
    copies_[original] = copy;
  }

  void NamePorts(ModelTensor& strings) {
    strings.shape_port = names_.Take(strings.port + ".shape");
    strings.port = names_.Take(strings.port + ".bytes");
  }

  void AddInput(ValueId id, ModelTensor* strings) {
    if (strings == nullptr) {
      Copy(id, graph_.AddInput(""));
      return;
    }
    NamePorts(*strings);
    Node unpack{.domain = string_ops::kDomain,
                .op = string_ops::kUnpack,
                .inputs = {graph_.AddInput(strings->port, kBytesType),
                           graph_.AddInput(strings->shape_port, kShapeType)}};
    copies_[id] = graph_.AddNode(std::move(unpack), {source_.value(id).name}).outputs[0];
  }

  void AddOutput(ValueId id, ModelTensor* strings) {
    if (strings == nullptr) {
      graph_.AddOutput(copies_[id]);
      return;
    }
    NamePorts(*strings);
    const Node& pack = graph_.AddNode(
        {.domain = string_ops::kDomain, .op = string_ops::kPack, .inputs = {copies_[id]}},
        std::vector{strings->port, strings->shape_port});
    graph_.value(pack.outputs[0]).type = kBytesType;
    graph_.value(pack.outputs[1]).type = kShapeType;
    for (const ValueId output : pack.outputs) graph_.AddOutput(output);
  }

  const Graph& source_;
  std::vector<ValueId> copies_;
  NamePool names_;
  Graph graph_;
};

}  // namespace

Graph WithPackedStrings(const Graph& graph, ModelInterface& interface) {
  return Packer(graph).Pack(StringsAmong(interface.inputs), StringsAmong(interface.outputs));
}

}  // namespace kerf
