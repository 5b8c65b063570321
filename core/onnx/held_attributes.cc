#include "core/onnx/held_attributes.h"

#include "base/status.h"
#include "core/ir/rewrite.h"
#include "core/onnx/graph_reader.h"
#include "core/onnx/model.h"
#include "core/onnx/tensors.h"
#include "core/passes/lower.h"
#include "onnx/onnx_pb.h"

namespace kerf {
namespace {

// The op's attribute that has the weight's index. The weight is a NodeProto with only attributes.
constexpr std::string_view kHeldAttribute = "kerf.attributes";
// Shorter lists are structure, such as a kernel's shape.
constexpr size_t kLeastListBytes = 256;
constexpr size_t kLeastHeldBytes = 4096;

onnx::NodeProto LargeAttributesOf(const Node& node) {
  onnx::NodeProto large;
  for (const auto& [name, attr] : node.attrs) {
    if (std::holds_alternative<OpaqueAttr>(attr)) continue;
    onnx::AttributeProto written;
    WriteAttr(name, attr, written);
    if (written.ByteSizeLong() >= kLeastListBytes) *large.add_attribute() = std::move(written);
  }
  return large;
}

}  // namespace

std::map<std::string, std::string> HoldAttributes(Graph& lowered, NamePool& names) {
  std::map<std::string, std::string> held;
  for (NodeId id = 0; id < lowered.node_count(); ++id) {
    Node& node = lowered.node(id);
    if (node.op == "Constant") continue;
    const onnx::NodeProto large = LargeAttributesOf(node);
    if (large.ByteSizeLong() < kLeastHeldBytes) continue;
    for (const onnx::AttributeProto& attribute : large.attribute())
      node.attrs.erase(attribute.name());
    node.attrs[std::string(kHeldAttribute)] = int64_t{std::ssize(lowered.weights())};
    const std::string name = names.Take((node.name.empty() ? node.op : node.name) + ".attributes");
    const std::string& bytes = held[name] = large.SerializeAsString();
    lowered.AddWeight(name, TensorType{DType::kUInt8, {std::ssize(bytes)}});
  }
  return held;
}

absl::Status RestoreAttributes(Graph& graph, std::vector<std::string_view>& weights) {
  const std::vector<int> reads = CountReads(graph);
  std::vector<bool> kept(graph.values().size(), true);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    Node& node = graph.node(id);
    const auto entry = node.attrs.extract(std::string(kHeldAttribute));
    if (!entry) continue;
    const int64_t* index = std::get_if<int64_t>(&entry.mapped());
    onnx::NodeProto large;
    if (index == nullptr || *index < 0 || *index >= std::ssize(weights) ||
        reads[graph.weights()[*index]] > 0 || !large.ParseFromString(weights[*index])) {
      return Invalid("the attributes of %s are malformed", Describe(node));
    }
    KERF_RETURN_IF_ERROR(RefuseExternalData(large));
    for (const onnx::AttributeProto& attribute : large.attribute()) {
      KERF_ASSIGN_OR_RETURN(Attr attr, ReadAttr(attribute));
      // It could hide a graph, with ops that no backend may have.
      if (std::holds_alternative<OpaqueAttr>(attr))
        return Invalid("the attributes of %s are malformed", Describe(node));
      node.attrs[attribute.name()] = std::move(attr);
    }
    kept[graph.weights()[*index]] = false;
  }
  if (std::ranges::count(kept, false) == 0) return absl::OkStatus();
  std::vector<std::string_view> rest;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (kept[graph.weights()[i]]) rest.push_back(weights[i]);
  }
  weights = std::move(rest);
  graph = Pruned(std::move(graph), kept);
  return absl::OkStatus();
}

}  // namespace kerf
