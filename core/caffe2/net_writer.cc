#include "core/caffe2/net_writer.h"

#include "absl/strings/str_cat.h"
#include "kerf/caffe2/netdef.pb.h"

namespace kerf::caffe2 {

NetWriter::NetWriter(NetDef& net, const Graph& graph) : net_(net), names_(graph.values().size()) {
  for (const Value& value : graph.values()) names_.Reserve(value.name);
}

void NetWriter::BeginGroup(std::string group, const OperatorDef& like) {
  group_ = std::move(group);
  like_ = &like;
}

OperatorDef& NetWriter::Append(std::string_view type, const std::vector<std::string>& inputs,
                               const std::vector<std::string>& outputs) {
  OperatorDef& op = *net_.add_op();
  op.set_type(type);
  op.mutable_input()->Assign(inputs.begin(), inputs.end());
  op.mutable_output()->Assign(outputs.begin(), outputs.end());
  if (like_ != nullptr && like_->has_device_option()) {
    *op.mutable_device_option() = like_->device_option();
  }
  // These ops all work on the CPU's tensors, whatever the net's default device is.
  if (net_.device_option().device_type() != 0) op.mutable_device_option()->set_device_type(0);
  return op;
}

std::string NetWriter::Scratch(std::string_view name) {
  return Blob(absl::StrCat("kerf/", group_, "/", name));
}

}  // namespace kerf::caffe2
