#include "core/caffe2/edge_ops.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "kerf/caffe2/netdef.pb.h"

namespace kerf::caffe2 {
namespace {

// The blob of a Declare or an Export; null for other ops.
const std::string* EdgeOf(const OperatorDef& op) {
  if (op.type() == "Declare" && op.input().empty() && op.output_size() == 1) return &op.output(0);
  if (op.type() == "Export" && op.output().empty() && op.input_size() == 1) return &op.input(0);
  return nullptr;
}

absl::StatusOr<DeviceOption> ParseDevice(const std::string& blob, const std::string& bytes) {
  DeviceOption device;
  if (device.ParseFromString(bytes)) return device;
  return Invalid("the device of %s is not a DeviceOption", Quote(blob));
}

}  // namespace

void AddEdgeOps(NetDef& net, const Graph& graph) {
  if (net.external_input().empty()) {
    for (const Value& value : graph.values()) {
      if (value.role != Value::Role::kResult) net.add_external_input(value.name);
    }
  }
  if (net.external_output().empty()) {
    for (const ValueId id : graph.outputs()) net.add_external_output(graph.value(id).name);
  }
  const int count = net.op_size();
  for (const std::string& name : net.external_input()) {
    OperatorDef& op = *net.add_op();
    op.set_type("Declare");
    op.add_output(name);
  }
  auto& ops = *net.mutable_op();
  std::rotate(ops.pointer_begin(), ops.pointer_begin() + count, ops.pointer_end());
  for (const std::string& name : net.external_output()) {
    OperatorDef& op = *net.add_op();
    op.set_type("Export");
    op.add_input(name);
  }
  net.clear_external_input();
  net.clear_external_output();
}

absl::Status AssignDevices(NetDef& net, const Devices& devices) {
  std::map<std::string_view, std::string_view> used_by;
  for (OperatorDef& op : *net.mutable_op()) {
    const std::string* blob = EdgeOf(op);
    const auto device = blob == nullptr ? devices.end() : devices.find(*blob);
    if (device == devices.end()) continue;
    if (used_by.try_emplace(*blob, op.type()).first->second != op.type()) {
      return Invalid(
          "the device of %s is ambiguous, since the blob is both an input and an "
          "output; give the output another name",
          Quote(*blob));
    }
    KERF_ASSIGN_OR_RETURN(*op.mutable_device_option(), ParseDevice(*blob, device->second));
  }
  std::vector<std::string> unused;
  for (const auto& [blob, device] : devices) {
    if (!used_by.contains(blob)) unused.push_back(Quote(blob));
  }
  if (unused.empty()) return absl::OkStatus();
  return Invalid("there are devices for blobs that are not the net's inputs or outputs: %s",
                 absl::StrJoin(unused, ", "));
}

void RemoveEdgeOps(NetDef& net, Devices& devices) {
  for (const OperatorDef& op : net.op()) {
    const std::string* blob = EdgeOf(op);
    if (blob == nullptr) continue;
    *(op.input().empty() ? net.add_external_input() : net.add_external_output()) = *blob;
    if (op.has_device_option()) devices.try_emplace(*blob, op.device_option().SerializeAsString());
  }
  google::protobuf::erase_if(*net.mutable_op(),
                             [](const OperatorDef& op) { return EdgeOf(op) != nullptr; });
}

absl::Status PinOffCpuEdges(Graph& graph, const Devices& devices) {
  std::set<ValueId> off_cpu;
  for (const auto* ids : {&graph.inputs(), &graph.weights(), &graph.outputs()}) {
    for (const ValueId id : *ids) {
      const auto found = devices.find(graph.value(id).name);
      if (found == devices.end()) continue;
      KERF_ASSIGN_OR_RETURN(const DeviceOption device, ParseDevice(found->first, found->second));
      if (device.device_type() != 0) off_cpu.insert(id);
    }
  }
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    Node& node = graph.node(id);
    for (const auto* values : {&node.inputs, &node.outputs}) {
      for (const ValueId value : *values) {
        if (off_cpu.contains(value))
          node.pinned = Quote(graph.value(value).name) + " is not on the CPU";
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace kerf::caffe2
