#include "core/ir/dialect.h"

namespace kerf {

std::vector<ValueId> Dialect::Copy(const Graph& source, const Node& node,
                                   const Translate& translate, Graph& target) {
  Node copy = node;
  copy.device.clear();
  for (ValueId& input : copy.inputs) input = input == kNoValue ? kNoValue : translate(input);
  std::vector<ValueId> outputs = target.AddNode(std::move(copy), node.outputs.size()).outputs;
  for (size_t i = 0; i < outputs.size(); ++i)
    target.value(outputs[i]).role = source.value(node.outputs[i]).role;
  return outputs;
}

}  // namespace kerf
