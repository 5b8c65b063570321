#include "backends/ort/link/shared_names.h"

#include <algorithm>
#include <map>

#include "core/onnx/scopes.h"
#include "onnx/onnx_pb.h"

namespace kerf::ort {
namespace {

// Returns whether a name was taken already.
bool TakeDimNames(onnx::ValueInfoProto& info, NamePool& names) {
  if (!info.type().tensor_type().has_shape()) return false;
  bool repeats = false;
  for (auto& dim : *info.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim()) {
    if (dim.dim_param().empty()) continue;
    const std::string name = names.Take(dim.dim_param());
    repeats |= name != dim.dim_param();
    dim.set_dim_param(name);
  }
  return repeats;
}

}  // namespace

void KeepSharedNamesApart(onnx::GraphProto& graph) {
  NamePool values = NamesIn(graph);
  NamePool dims;
  std::map<std::string, std::string> renames;
  for (onnx::ValueInfoProto input : graph.input()) {
    if (!TakeDimNames(input, dims)) continue;
    const std::string apart = renames[input.name()] = values.Take(input.name());
    input.set_name(apart);
    *graph.add_value_info() = std::move(input);
  }
  std::map<std::string, std::string> read;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for (std::string& name : *node.mutable_input()) {
      const auto renamed = renames.find(name);
      if (renamed != renames.end()) name = read.insert(*renamed).first->second;
    }
  }
  for (const auto& [input, apart] : read) {
    onnx::NodeProto& identity = *graph.add_node();
    identity.set_op_type("Identity");
    identity.add_input(input);
    identity.add_output(apart);
  }
  auto& nodes = *graph.mutable_node();
  std::rotate(nodes.pointer_begin(), nodes.pointer_end() - std::ssize(read), nodes.pointer_end());
}

}  // namespace kerf::ort
