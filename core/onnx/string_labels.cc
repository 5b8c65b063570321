#include "core/onnx/string_labels.h"

#include <algorithm>
#include <optional>

#include "core/onnx/scopes.h"
#include "onnx/onnx_pb.h"

namespace kerf {
namespace {

// Null for another op. With one label, a classifier makes up a second.
onnx::AttributeProto* StringLabelsOf(onnx::NodeProto& node) {
  const bool classifies = node.op_type() == "TreeEnsembleClassifier" ||
                          node.op_type() == "LinearClassifier" || node.op_type() == "SVMClassifier";
  if (node.domain() != "ai.onnx.ml" || !classifies || node.output().empty() ||
      node.output(0).empty())
    return nullptr;
  onnx::AttributeProto* labels = nullptr;
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.name() == "classlabels_strings") {
      labels = &attribute;
    } else if (attribute.name().starts_with("classlabels_")) {
      return nullptr;
    }
  }
  return labels != nullptr && labels->strings_size() >= 2 ? labels : nullptr;
}

}  // namespace

std::vector<int> SplitOffStringLabels(onnx::GraphProto& graph) {
  std::vector<int> classifiers;
  std::optional<NamePool> names;
  for (int i = 0, count = graph.node_size(); i < count; ++i) {
    onnx::NodeProto& node = *graph.mutable_node(i);
    onnx::AttributeProto* labels = StringLabelsOf(node);
    if (labels == nullptr) continue;
    if (!names) names = NamesIn(graph);
    onnx::NodeProto& lookup = *graph.add_node();
    lookup.set_domain(node.domain());
    lookup.set_op_type("CategoryMapper");
    lookup.add_output(node.output(0));
    node.set_output(0, names->Take(node.output(0) + "_class"));
    lookup.add_input(node.output(0));
    (*lookup.add_attribute() = *labels).set_name("cats_strings");

    const int classes = labels->strings_size();
    labels->clear_strings();
    labels->set_type(onnx::AttributeProto::INTS);
    labels->set_name(node.op_type() == "TreeEnsembleClassifier" ? "classlabels_int64s"
                                                                : "classlabels_ints");
    for (int number = 0; number < classes; ++number) labels->add_ints(number);
    (*lookup.add_attribute() = *labels).set_name("cats_int64s");
    classifiers.push_back(i);
  }
  return classifiers;
}

}  // namespace kerf
