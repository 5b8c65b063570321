#include "backends/ort/saved_model.h"

#include <map>
#include <set>

#include "core/onnx/scopes.h"
#include "core/onnx/tensors.h"
#include "onnx/onnx_pb.h"

namespace kerf::ort {
namespace {

// ONNX Runtime writes a subgraph's initializers twice, first as it holds them and then as it saved
// them. It may also leave the Constant op that one was made from.
void DropRepeatedInitializers(onnx::GraphProto& graph) {
  std::map<std::string, int> repeats;
  for (const onnx::TensorProto& tensor : graph.initializer()) ++repeats[tensor.name()];
  for (onnx::TensorProto& tensor : std::exchange(*graph.mutable_initializer(), {})) {
    if (--repeats[tensor.name()] == 0) *graph.add_initializer() = std::move(tensor);
  }
  google::protobuf::erase_if(*graph.mutable_node(), [&](const onnx::NodeProto& node) {
    return IsConstantOp(node) && repeats.contains(node.output(0));
  });
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for (onnx::GraphProto* subgraph : SubgraphsOf(node)) DropRepeatedInitializers(*subgraph);
  }
}

void ForgetNames(onnx::GraphProto& graph) {
  for (auto* infos : {graph.mutable_value_info(), graph.mutable_output()}) {
    for (onnx::ValueInfoProto& info : *infos) {
      if (!info.type().tensor_type().has_shape()) continue;
      for (auto& dim : *info.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim())
        dim.clear_dim_param();
    }
  }
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for (onnx::GraphProto* subgraph : SubgraphsOf(node)) ForgetNames(*subgraph);
  }
}

// Its optimizers make up names that are new to one graph, but may be an outer one's too.
class Unshadower {
 public:
  explicit Unshadower(const onnx::GraphProto& top) : names_(NamesIn(top)) {}

  void Visit(onnx::GraphProto& graph, std::map<std::string, std::string> renames) {
    std::vector<std::string> own;
    const auto define = [&](const std::string& name) {
      if (!name.empty() && visible_.insert(name).second) own.push_back(name);
    };
    for (const onnx::NodeProto& node : graph.node()) {
      for (const std::string& name : node.output()) {
        if (visible_.contains(name)) renames[name] = names_.Take(name);
        define(name);
      }
    }
    for (const onnx::ValueInfoProto& input : graph.input()) {
      renames.erase(input.name());
      define(input.name());
    }
    for (const onnx::TensorProto& tensor : graph.initializer()) {
      renames.erase(tensor.name());
      define(tensor.name());
    }
    const auto rename = [&](std::string& name) {
      if (const auto found = renames.find(name); found != renames.end()) name = found->second;
    };
    for (auto* infos : {graph.mutable_value_info(), graph.mutable_output()}) {
      for (onnx::ValueInfoProto& info : *infos) rename(*info.mutable_name());
    }
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      std::ranges::for_each(*node.mutable_input(), rename);
      std::ranges::for_each(*node.mutable_output(), rename);
      for (onnx::GraphProto* subgraph : SubgraphsOf(node)) Visit(*subgraph, renames);
    }
    for (const std::string& name : own) visible_.erase(name);
  }

 private:
  NamePool names_;
  std::set<std::string> visible_;  // In the graph being visited.
};

}  // namespace

void NameDimensionsApart(onnx::GraphProto& graph) {
  NamePool names;
  for (onnx::ValueInfoProto& input : *graph.mutable_input()) {
    if (!input.type().tensor_type().has_shape()) continue;
    for (auto& dim : *input.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim()) {
      if (!dim.has_dim_param()) continue;
      dim.set_dim_param(names.Take(dim.dim_param()));
    }
  }
  ForgetNames(graph);
}

void MendSavedGraph(onnx::GraphProto& graph) {
  DropRepeatedInitializers(graph);
  Unshadower(graph).Visit(graph, {});
}

}  // namespace kerf::ort
