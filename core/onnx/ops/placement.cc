#include "core/onnx/ops/placement.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/string_ops.h"
#include "base/text.h"
#include "core/onnx/ops/schemas.h"

namespace kerf::onnx_ops {
namespace {

constexpr std::string_view kContribDomain = "com.microsoft";

bool IsRandom(const Graph& graph, const Node& node) {
  if (node.domain == kContribDomain) return node.op == "Sampling" || node.op.ends_with("Dropout");
  if (IsOneOf(node, {"Dropout"}) && node.inputs.size() > 2 && node.inputs[2] != kNoValue) {
    const Tensor* training = ConstantOf(graph, node.inputs[2]);
    return training == nullptr || training->bytes != std::string(1, '\0');
  }
  return IsOneOf(node, {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike",
                        "RandomUniform", "RandomUniformLike"});
}

}  // namespace

bool IsKnownDomain(const std::string& domain) {
  return domain.empty() || domain == "ai.onnx.ml" || domain == kContribDomain;
}

bool IsRuntimeOp(const std::string& domain, const std::string& op) {
  return domain == kContribDomain || (IsKnownDomain(domain) && HasSchema(domain, op));
}

std::string WhyPinned(const Graph& graph, const Node& node,
                      const std::map<std::string, int64_t>& opsets) {
  if (!IsKnownDomain(node.domain) && node.domain != string_ops::kDomain)
    return absl::StrCat("its domain ", Quote(node.domain), " is not known");
  if (!opsets.contains(node.domain))
    return absl::StrCat("the model does not import its domain ", Quote(node.domain));
  // Its attributes can name a file.
  if (node.domain == kContribDomain && node.op == "EPContext")
    return "it was compiled for the host";
  // A shared graph would draw one sequence for all its callers.
  if (IsRandom(graph, node)) return "it draws random numbers";
  for (const auto& [name, body] : node.bodies) {
    for (const Node& inner : body->nodes()) {
      if (inner.pinned.empty()) continue;
      return inner.bodies.empty()
                 ? absl::StrCat("it runs ", Describe(inner), ", and ", inner.pinned)
                 : inner.pinned;
    }
  }
  return "";
}

bool IsOneOf(const Node& node, std::initializer_list<std::string_view> ops) {
  return node.domain.empty() && std::ranges::count(ops, node.op) > 0;
}

const Tensor* ConstantOf(const Graph& graph, ValueId id) {
  const Value& value = graph.value(id);
  if (value.producer == kNoNode) return value.contents.get();
  const Node& producer = graph.node(value.producer);
  const auto attr = producer.attrs.find("value");
  if (!IsOneOf(producer, {"Constant"}) || attr == producer.attrs.end()) return nullptr;
  return std::get_if<Tensor>(&attr->second);
}

}  // namespace kerf::onnx_ops
